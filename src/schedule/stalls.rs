//! What to do when none of a job's waiting rows has been applied for a whole spell of patience.

use std::collections::HashSet;
use std::sync::Arc;
use std::time::Duration;

use tokio::time::Instant;
use tokio_util::sync::CancellationToken;
use uuid::Uuid;

use super::event_sender::EventSender;
use super::job_run::JobRun;
use super::waiting::Waiting;
use super::workers::Workers;
use crate::db::heap::Allowance;
use crate::domain::{Phase, Stall, message_id};
use crate::error::{Error, Result};
use crate::observe::Progress;
use crate::pipeline::{self, Limits, Pipeline, Read, Work};
use crate::store::job_rows::{JobRow, Slice};
use crate::store::{case_processor, jobs, sent_rows};
use crate::validation::{Failure, Tally};

pub struct Stalls {
    resender: Resender,
    limits: Limits,
    waiting: Arc<Waiting>,
    progress: Arc<Progress>,
    stop: CancellationToken,
    patience: Duration,
    quiet_since: Instant,
    /// The row that was last sent again as a probe, and those that waited beside it.
    probe: Option<(Uuid, Vec<Uuid>)>,
}

impl Stalls {
    pub fn new(
        run: &JobRun,
        sender: &Arc<EventSender>,
        waiting: &Arc<Waiting>,
        limits: Limits,
        patience: Duration,
    ) -> Self {
        Self {
            resender: Resender {
                job: run.id,
                sender: sender.clone(),
                workers: run.workers.clone(),
            },
            limits,
            waiting: waiting.clone(),
            progress: run.progress.clone(),
            stop: run.stop.clone(),
            patience,
            quiet_since: Instant::now(),
            probe: None,
        }
    }

    /// A stall is noticed no later than this.
    pub fn longest_pause(&self) -> Duration {
        self.patience / 4
    }

    pub fn start_over(&mut self) {
        self.quiet_since = Instant::now();
        self.progress.set_stall(None, 0);
    }

    pub async fn nothing_moved(&mut self) -> Result<()> {
        match &self.probe {
            // The way is open, and the others have not come through: their events were lost.
            Some((probe, others)) if !self.waiting.contains(probe) => {
                let lost = others.iter().filter(|id| self.waiting.contains(id));
                self.send_again(Vec::from_iter(lost.copied())).await?;
                self.probe = None;
            }
            _ if self.quiet_since.elapsed() >= self.patience => self.act().await?,
            _ => return Ok(()),
        }
        self.quiet_since = Instant::now();
        Ok(())
    }

    async fn act(&mut self) -> Result<()> {
        let Resender { job, workers, .. } = &self.resender;
        let ids = Vec::from_iter(self.waiting.rows().iter().map(|row| row.id));
        let mut db = workers.reader().await?;
        let is_alive = case_processor::is_alive(&mut db).await?;
        let own = sent_rows::still_waiting(&mut db, *job, &ids).await?;
        let job = jobs::get(&mut db, *job).await?.ok_or(Error::Withdrawn)?;
        drop(db);

        let last = self
            .progress
            .following()
            .and_then(|following| following.stall);
        if is_alive && (last == Some(Stall::ConsumerDown) || own.len() < ids.len()) {
            // One that has only just come back gets a whole spell, as do rows that were held up.
            self.progress.set_stall(None, 0);
            return self.give_up_on_others(ids, &own).await;
        }
        let stall = Stall::diagnose(is_alive, job.processing_row_number, own.len() as u64);
        self.progress.set_stall(Some(stall), ids.len());
        match stall {
            Stall::ConsumerDown => Ok(()),
            Stall::RowsRefused => self.try_once_more(&own).await,
            Stall::NothingApplied => {
                // Any one row may be a bad one.
                let probe = ids[rand::random_range(0..ids.len())];
                self.send_again(vec![probe]).await?;
                self.probe = Some((probe, ids));
                Ok(())
            }
        }
    }

    /// Stops waiting for the rows of cancelled jobs, and for any that someone else has removed.
    async fn give_up_on_others(&self, mut ids: Vec<Uuid>, own: &[(Uuid, bool)]) -> Result<()> {
        let own: HashSet<_> = own.iter().map(|&(id, _)| id).collect();
        ids.retain(|id| !own.contains(id));
        let mut db = self.resender.workers.writer().await?;
        let deleted = sent_rows::delete(&mut db, self.resender.job, &ids).await;
        db.note(deleted)?;
        self.waiting.remove(&ids);
        Ok(())
    }

    /// Rejects the rows that were already sent again, and sends the others again.
    async fn try_once_more(&mut self, rows: &[(Uuid, bool)]) -> Result<()> {
        let those = |wanted| {
            rows.iter()
                .filter(move |row| row.1 == wanted)
                .map(|row| row.0)
        };
        let (refused, doubted) = (Vec::from_iter(those(true)), Vec::from_iter(those(false)));
        self.probe = None;
        self.reject(&refused).await?;
        self.send_again(doubted.clone()).await?;
        let mut db = self.resender.workers.writer().await?;
        let noted = sent_rows::note_sent_again(&mut db, &doubted).await;
        db.note(noted)
    }

    async fn reject(&self, ids: &[Uuid]) -> Result<()> {
        let reason = |&id: &Uuid| {
            let message = message_id(id);
            let reason =
                format!("The Case Processor did not apply the event with messageId {message}");
            (id, reason)
        };
        let rows = Vec::from_iter(ids.iter().map(reason));
        let mut db = self.resender.workers.writer().await?;
        let rejected = sent_rows::reject(&mut db, self.resender.job, &rows, true).await;
        let rejected = db.note(rejected)?;

        if rejected > 0 {
            let mut tally = Tally::default();
            *tally.entry(Failure::WHOLE_ROW, "Applied") += rejected;
            self.progress.count_rejections(&tally);
            self.progress.count_sent(-(rejected as i64));
            self.resender.sender.topic.metrics.rejected.inc_by(rejected);
            tracing::warn!(rows = rejected, "Rejected rows that were never applied");
        }
        self.waiting.remove(ids);
        Ok(())
    }

    async fn send_again(&self, ids: Vec<Uuid>) -> Result<()> {
        if ids.is_empty() {
            return Ok(());
        }
        tracing::info!(rows = ids.len(), "Sending waiting rows again");
        let share = self.resender.sender.topic.share.clone();
        let mut pipeline = Pipeline::new(self.resender.clone(), share, self.limits);
        let mut slices = pipeline::slices(vec![Slice::Named(ids)]);
        pipeline.drain(&mut slices, &self.stop).await
    }
}

/// Sends rows that already count as sent, and so records nothing.
#[derive(Clone)]
struct Resender {
    job: Uuid,
    sender: Arc<EventSender>,
    workers: Arc<Workers>,
}

impl Work for Resender {
    type Slice = Slice;
    type Chunk = Vec<JobRow>;

    async fn read(&self, slice: &mut Slice, most: Allowance) -> Result<Read<Slice, Vec<JobRow>>> {
        (self.workers.read(self.job, Phase::Publishing, slice, most)).await
    }

    async fn handle(&self, rows: Vec<JobRow>) -> Result<()> {
        let (mut events, _) = self.sender.transform(rows);
        self.sender.pace(events.len()).await?;
        while !events.is_empty() {
            self.sender.send_some(&mut events, &mut Vec::new()).await?;
        }
        Ok(())
    }
}
