//! Rows in, events out, acknowledgements back.

use std::sync::Arc;

use tokio_util::sync::CancellationToken;
use uuid::Uuid;

use super::case_order::CaseOrder;
use super::event_sender::{CaseRow, Event, EventSender, Unsendable};
use super::receipts::{Receipt, Receipts};
use super::waiting::Waiting;
use super::workers::Workers;
use crate::db::heap::Allowance;
use crate::domain::Phase;
use crate::error::{Result, unless_stopped};
use crate::observe::Progress;
use crate::pipeline::{Read, Work};
use crate::store::case_processor;
use crate::store::job_rows::{JobRow, RowKey, Sender, Slice};
use crate::store::sent_rows::{self, Fate};

pub struct RowChunkProcessor {
    pub job: Uuid,
    pub sender: Arc<EventSender>,
    pub order: Arc<CaseOrder>,
    /// `None` if the Case Processor is not followed, so that a row is done once acknowledged.
    pub waiting: Option<Arc<Waiting>>,
    pub receipts: Arc<Receipts>,
    pub workers: Arc<Workers>,
    pub progress: Arc<Progress>,
    pub stop: CancellationToken,
}

pub struct Chunk {
    rows: Vec<JobRow>,
    /// Whether the rows were found by walking the table, and not given their turn by the order.
    were_found: bool,
}

impl Work for Arc<RowChunkProcessor> {
    type Slice = Slice;
    type Chunk = Chunk;

    async fn read(&self, slice: &mut Slice, most: Allowance) -> Result<Read<Slice, Chunk>> {
        let read = self.workers.read(self.job, Phase::Publishing, slice, most);
        let Read { chunk, usage, rest } = unless_stopped(&self.stop, read).await??;
        // A row that is gone holds up its case no longer.
        self.order.release(slice.missing(&chunk));
        let chunk = Chunk {
            rows: chunk,
            were_found: matches!(slice, Slice::Within(_)),
        };
        Ok(Read { chunk, usage, rest })
    }

    async fn handle(&self, Chunk { rows, were_found }: Chunk) -> Result<()> {
        let (sent, unsent) = rows.into_iter().partition(|row| row.sent_by.is_some());
        self.pass_over(sent, were_found).await?;
        let (mut events, unsendable) = self.sender.transform(unsent);
        self.reject(unsendable).await?;
        if were_found {
            self.order.hold_back(&mut events);
        }
        self.skip_applied(&mut events).await?;

        self.sender.pace(events.len()).await?;
        while !events.is_empty() {
            let mut receipt = self.receipts.blank(self.job);
            let sent = self.sender.send_some(&mut events, &mut receipt.rows).await;
            self.record(receipt).await?;
            sent?;
        }
        Ok(())
    }
}

impl RowChunkProcessor {
    /// Records the acknowledgements that could not be recorded when they came.
    pub async fn catch_up(&self) -> Result<()> {
        while let Some(receipt) = self.receipts.unrecorded(self.job) {
            self.record(receipt).await?;
        }
        Ok(())
    }

    async fn record(&self, mut receipt: Receipt<'_>) -> Result<()> {
        let keys = Vec::from_iter(receipt.rows.iter().map(|row| row.key));
        match &self.waiting {
            Some(waiting) => {
                self.write(&keys, Fate::Wait).await?;
                waiting.add(receipt.rows.iter().map(CaseRow::sent));
            }
            None => self.write(&keys, Fate::Delete).await?,
        }
        receipt.rows.clear();
        Ok(())
    }

    async fn write(&self, keys: &[RowKey], fate: Fate) -> Result<()> {
        if keys.is_empty() {
            return Ok(());
        }
        let mut db = self.workers.writer().await?;
        let recorded = sent_rows::record(&mut db, self.job, keys, fate).await;
        let (rows, published) = db.note(recorded)?;
        self.progress.advance(rows);
        self.progress.count_sent(published as i64);
        self.sender.topic.metrics.published.inc_by(published);
        if let Fate::Delete = fate {
            self.order.release(keys.iter().map(|key| key.id));
        }
        Ok(())
    }

    /// Rows that were sent before are never sent again. Ours wait if we follow; the rest are done.
    async fn pass_over(&self, mut rows: Vec<JobRow>, were_found: bool) -> Result<()> {
        if let Some(waiting) = &self.waiting {
            let ours = Vec::from_iter(rows.extract_if(.., |row| row.sent_by == Some(Sender::Us)));
            // The last leader may have recorded one late, and its case must not wait for ever.
            if !were_found {
                let (events, _) = self.sender.transform(ours);
                waiting.add(events.iter().map(|event| event.row.sent()));
            }
        }
        let keys = Vec::from_iter(rows.iter().map(|row| row.key));
        self.write(&keys, Fate::Delete).await
    }

    async fn reject(&self, Unsendable { rows, tally }: Unsendable) -> Result<()> {
        if rows.is_empty() {
            return Ok(());
        }
        let mut db = self.workers.writer().await?;
        let rejected = sent_rows::reject(&mut db, self.job, &rows, false).await;
        let rejected = db.note(rejected)?;
        self.progress.advance(rejected);
        self.progress.count_rejections(&tally);
        self.sender.topic.metrics.rejected.inc_by(rejected);
        self.order.release(rows.iter().map(|&(id, _)| id));
        Ok(())
    }

    /// An event may have gone out before a crash, or in a call that failed. If its change has been
    /// applied, the next one follows at once, and a second copy could land after that.
    async fn skip_applied(&self, events: &mut Vec<Event>) -> Result<()> {
        if self.waiting.is_none() || !self.sender.job_type.changes_cases() || events.is_empty() {
            return Ok(());
        }
        let rows = Vec::from_iter(events.iter().map(|event| event.row.sent()));
        let applied =
            case_processor::applied(&mut *self.workers.reader().await?, &rows, true).await?;
        let mut receipt = self.receipts.blank(self.job);
        let skipped = events.extract_if(.., |event| applied.contains(&event.row.key.id));
        receipt.rows.extend(skipped.map(|event| event.row));
        self.record(receipt).await
    }
}
