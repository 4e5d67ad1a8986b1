//! Sent rows in, applied rows out: looks the waiting rows up, and deletes those that are applied.

use std::sync::Arc;
use std::time::Duration;

use tokio::time::{Instant, sleep};
use uuid::Uuid;

use super::event_sender::EventSender;
use super::job_run::JobRun;
use super::stalls::Stalls;
use super::waiting::Waiting;
use super::workers::Workers;
use crate::db::Pool;
use crate::error::{Error, Result};
use crate::observe::{Progress, TypeMetrics};
use crate::pipeline::Retry;
use crate::store::{case_processor, jobs, sent_rows};

const ROWS_PER_LOOK_UP: usize = 2_500;
const SHORTEST_PAUSE: Duration = Duration::from_millis(10);
const LONGEST_PAUSE: Duration = Duration::from_secs(5);

pub struct Follower {
    job: Uuid,
    changes_cases: bool,
    waiting: Arc<Waiting>,
    stalls: Stalls,
    workers: Arc<Workers>,
    progress: Arc<Progress>,
    metrics: TypeMetrics,
}

impl Follower {
    pub fn new(run: &JobRun, sender: &EventSender, waiting: &Arc<Waiting>, stalls: Stalls) -> Self {
        Self {
            job: run.id,
            changes_cases: sender.job_type.changes_cases(),
            waiting: waiting.clone(),
            stalls,
            workers: run.workers.clone(),
            progress: run.progress.clone(),
            metrics: sender.topic.metrics.clone(),
        }
    }

    /// Takes on the rows that wait from an earlier run. A bulk job also takes on those of cancelled
    /// jobs, or its correction could be overtaken by the mistake.
    pub async fn adopt(&self, scans: &Pool) -> Result<()> {
        let mut db = self.workers.reader().await?;
        let job = jobs::get(&mut db, self.job)
            .await?
            .ok_or(Error::Withdrawn)?;
        let mut senders = match self.changes_cases {
            true => {
                jobs::cancelled_in_flight(&mut db, job.collection_exercise_id, &job.job_type)
                    .await?
            }
            false => Vec::new(),
        };
        drop(db);
        // A job's first pass over rows that nobody has sent needs no scan.
        senders.extend(
            (job.processing_row_number > 0 || self.progress.following().is_some())
                .then_some(job.id),
        );
        let mut rows = Vec::new();
        if !senders.is_empty() {
            let mut db = scans.acquire().await?;
            rows = sent_rows::waiting(&mut db, &senders, self.changes_cases).await?;
        }
        let own = rows.iter().filter(|(sender, _)| *sender == job.id).count();
        self.progress.follow(job.processing_row_number, own as u64);
        (self.waiting).adopt(&Vec::from_iter(rows.into_iter().map(|(_, row)| row)));
        Ok(())
    }

    /// Goes on until it is dropped.
    pub async fn follow<Never>(mut self, retry: &Retry) -> Never {
        let (mut pause, mut looked) = (SHORTEST_PAUSE, Instant::now());
        loop {
            if self.waiting.count() == 0 {
                self.waiting.until_some().await;
                self.stalls.start_over();
                (pause, looked) = (SHORTEST_PAUSE, Instant::now());
            }
            sleep(pause).await;
            let since = std::mem::replace(&mut looked, Instant::now()).elapsed();
            pause = match self.look().await {
                Ok((waited, applied)) => {
                    next_pause(since, waited, applied).min(self.stalls.longest_pause())
                }
                Err(Error::Withdrawn) => LONGEST_PAUSE,
                Err(error) => retry.failed("Following the Case Processor", &error),
            };
        }
    }

    /// Returns how many rows waited, and how many of them had been applied.
    async fn look(&mut self) -> Result<(usize, usize)> {
        let (rows, mut applied) = (self.waiting.rows(), Vec::new());
        for batch in rows.chunks(ROWS_PER_LOOK_UP) {
            let mut db = self.workers.reader().await?;
            applied.extend(case_processor::applied(&mut db, batch, self.changes_cases).await?);
        }
        for batch in applied.chunks(ROWS_PER_LOOK_UP) {
            let mut db = self.workers.writer().await?;
            let deleted = sent_rows::delete(&mut db, self.job, batch).await;
            let deleted = db.note(deleted)?;
            self.progress.count_applied(deleted);
            self.metrics.applied.inc_by(deleted);
            self.waiting.remove(batch);
        }
        match applied.len() {
            0 => self.stalls.nothing_moved().await?,
            _ => self.stalls.rows_moved(),
        }
        Ok((rows.len(), applied.len()))
    }
}

/// Long enough for a tenth of the waiting rows to be applied, so that a row is looked up about ten
/// times and the window stays nearly full. Few rows are cheap to look up, so they never wait long
/// while any of them moves. When none does, each pause is twice the last.
fn next_pause(since_last_look: Duration, waited: usize, applied: usize) -> Duration {
    let per_row = |micros: u64| SHORTEST_PAUSE + Duration::from_micros(micros * waited as u64);
    let pause = match applied {
        0 => 2 * since_last_look,
        _ => (since_last_look * waited as u32 / (10 * applied as u32)).min(per_row(400)),
    };
    pause.max(per_row(10)).min(LONGEST_PAUSE)
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn looks_keep_step_with_the_case_processor() {
        let after_a_second = |waited, applied| next_pause(Duration::from_secs(1), waited, applied);
        let milliseconds = [
            (10_000, 5_000),
            (10_000, 500),
            (10_000, 1),
            (100, 1),
            (10_000, 0),
        ]
        .map(|(waited, applied)| after_a_second(waited, applied).as_millis());
        assert_eq!(milliseconds, [200, 2_000, 4_010, 50, 2_000]);
        assert_eq!(next_pause(LONGEST_PAUSE, 1, 0), LONGEST_PAUSE);
    }
}
