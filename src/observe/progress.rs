//! One job's course through one phase, as the log tells it.

use std::sync::{Mutex, MutexGuard};
use std::time::{Duration, Instant};

use serde_json::{Value, json};
use uuid::Uuid;

use crate::domain::{Job, Phase};
use crate::validation::Tally;

pub struct Progress {
    pub job_id: Uuid,
    pub job_type: String,
    pub phase: Phase,
    began: Instant,
    state: Mutex<State>,
}

struct State {
    /// Rows done before this run and rows in all, once the job has started.
    scope: Option<(u64, u64)>,
    rows: u64,
    advanced: Instant,
    rejections: Tally,
}

/// Logs at the level, with the fields that say which job it is about.
#[macro_export]
macro_rules! job_event {
    ($level:ident, $progress:expr, $($fields:tt)+) => {
        tracing::$level!(
            job_id = %$progress.job_id,
            job_type = $progress.job_type,
            phase = $progress.phase.name(),
            $($fields)+
        )
    };
}

impl Progress {
    pub fn new(job_id: Uuid, job_type: &str, phase: Phase) -> Self {
        let began = Instant::now();
        let state = State {
            scope: None,
            rows: 0,
            advanced: began,
            rejections: Tally::default(),
        };
        Self {
            job_id,
            job_type: job_type.to_owned(),
            phase,
            began,
            state: Mutex::new(state),
        }
    }

    /// Only the first call counts: a retry is not a new start.
    pub fn start(&self, job: &Job) {
        let (done, total) = job.progress(self.phase);
        if self.state().scope.is_none() {
            self.state().scope = Some((done, total));
            job_event!(info, self, done, total, "Job started");
        }
    }

    pub fn advance(&self, rows: u64) {
        if rows > 0 {
            let mut state = self.state();
            state.rows += rows;
            state.advanced = Instant::now();
        }
    }

    pub fn count_rejections(&self, tally: &Tally) {
        let mut state = self.state();
        tally
            .iter()
            .for_each(|(column, rule, count)| *state.rejections.entry(column, rule) += count);
    }

    /// The rows that this run has dealt with.
    pub fn rows(&self) -> u64 {
        self.state().rows
    }

    pub fn idle_for(&self) -> Duration {
        self.state().advanced.elapsed()
    }

    pub fn report(&self) {
        let Some((before, total)) = self.state().scope else {
            return;
        };
        let (done, rate) = (before + self.rows(), self.rate());
        let seconds_left = total.saturating_sub(done).checked_div(rate);
        job_event!(
            info,
            self,
            done,
            total = total.max(done),
            rows_per_second = rate,
            seconds_left,
            "Job progress"
        );
    }

    pub fn finish(&self, job: &Job) {
        let entry =
            |(column, rule, count)| json!({ "column": column, "rule": rule, "count": count });
        let rejections: Value = self.state().rejections.iter().map(entry).collect();
        job_event!(
            info,
            self,
            status = %job.job_status,
            validated = job.validating_row_number,
            rejected = job.error_row_count,
            published = job.processing_row_number,
            seconds = self.began.elapsed().as_secs_f64(),
            rows_per_second = self.rate(),
            json.rejections = %rejections,
            "Job finished"
        );
    }

    pub fn leave(&self) {
        let Some((before, _)) = self.state().scope else {
            return;
        };
        job_event!(
            info,
            self,
            done = before + self.rows(),
            "Job left: its status changed, or this instance is stopping"
        );
    }

    fn rate(&self) -> u64 {
        (self.rows() as f64 / self.began.elapsed().as_secs_f64()).ceil() as u64
    }

    fn state(&self) -> MutexGuard<'_, State> {
        self.state.lock().expect("not poisoned")
    }
}
