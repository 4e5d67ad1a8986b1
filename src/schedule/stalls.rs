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
use crate::store::sent_rows::{self, WaitingRow};
use crate::store::{case_processor, jobs};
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
    /// In case that could not be noted on the rows.
    sent_again: HashSet<Uuid>,
    has_seen_rows_move: bool,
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
            sent_again: HashSet::new(),
            has_seen_rows_move: false,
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

    pub fn rows_moved(&mut self) {
        self.has_seen_rows_move = true;
        self.start_over();
    }

    /// Whatever fails here is not tried again before the next stall, so it causes no flood.
    pub async fn nothing_moved(&mut self) -> Result<()> {
        if let Some((_, mut others)) = self
            .probe
            .take_if(|(probe, _)| !self.waiting.contains(probe))
        {
            // The way is open, and the others have not come through: their events were lost.
            others.retain(|id| self.waiting.contains(id));
            self.quiet_since = Instant::now();
            self.send_again(others).await?;
        } else if self.quiet_since.elapsed() >= self.patience {
            self.quiet_since = Instant::now();
            self.act().await?;
        } else {
            return Ok(());
        }
        self.quiet_since = Instant::now();
        Ok(())
    }

    async fn act(&mut self) -> Result<()> {
        let Resender { job, workers, .. } = &self.resender;
        let ids = Vec::from_iter(self.waiting.rows().iter().map(|row| row.id));
        let mut db = workers.reader().await?;
        let is_alive = case_processor::is_alive(&mut db).await?;
        let rows = sent_rows::still_waiting(&mut db, &ids).await?;
        let job = jobs::get(&mut db, *job).await?.ok_or(Error::Withdrawn)?;
        drop(db);

        // One that has only just come back gets a whole spell.
        let last = self.progress.following().and_then(|it| it.stall);
        if is_alive && last == Some(Stall::ConsumerDown) {
            self.start_over();
            return Ok(());
        }
        // A cancelled job's events are given up for lost only once others have come through.
        let keeps_others = !(is_alive && self.has_seen_rows_move);
        let awaited = rows.iter().filter(|row| row.job == job.id || keeps_others);
        let awaited: HashSet<_> = awaited.map(|row| row.id).collect();
        if awaited.len() < ids.len() {
            return self
                .give_up(ids.into_iter().filter(|id| !awaited.contains(id)).collect())
                .await;
        }

        let own = Vec::from_iter(rows.into_iter().filter(|row| row.job == job.id));
        let stall = Stall::diagnose(is_alive, job.processing_row_number, ids.len() as u64);
        self.progress.set_stall(Some(stall), ids.len());
        match stall {
            Stall::RowsRefused => self.try_once_more(&own).await,
            Stall::NothingApplied if !own.is_empty() => {
                // Any one row may be a bad one.
                let probe = own[rand::random_range(0..own.len())].id;
                self.probe = Some((probe, own.iter().map(|row| row.id).collect()));
                self.send_again(vec![probe]).await
            }
            _ => Ok(()),
        }
    }

    /// Stops waiting for rows of cancelled jobs, and for any that someone else has removed.
    async fn give_up(&mut self, ids: Vec<Uuid>) -> Result<()> {
        let mut db = self.resender.workers.writer().await?;
        let deleted = sent_rows::delete(&mut db, self.resender.job, &ids).await;
        db.note(deleted)?;
        self.waiting.remove(&ids);
        self.start_over();
        Ok(())
    }

    /// Rejects the rows that were already sent again, and sends the others again.
    async fn try_once_more(&mut self, rows: &[WaitingRow]) -> Result<()> {
        let those = |wanted| rows.iter().filter(move |row| row.was_sent_again == wanted);
        let [refused, doubted] =
            [true, false].map(|it| Vec::from_iter(those(it).map(|row| row.id)));
        self.probe = None;
        self.reject(&refused).await?;
        let unsent = doubted.iter().filter(|id| !self.sent_again.contains(id));
        self.send_again(unsent.copied().collect()).await?;
        self.sent_again = doubted.iter().copied().collect();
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
