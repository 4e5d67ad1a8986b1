//! One job's course through one phase, as the log tells it.

use std::sync::{Mutex, MutexGuard};
use std::time::{Duration, Instant};

use serde_json::{Value, json};

use super::rate::{Rate, seconds_left};
use crate::domain::{Following, Job, JobStatus, Phase, Stall};
use crate::validation::Tally;

pub struct Progress {
    pub phase: Phase,
    began: Instant,
    state: Mutex<State>,
}

#[derive(Default)]
struct State {
    /// Rows done before this run and rows in all, once the job has started.
    scope: Option<(u64, u64)>,
    rows: u64,
    sent: u64,
    following: Option<Following>,
    /// Grows whenever a row moves on.
    changes: u64,
    changed: Option<Instant>,
    rate: Rate,
    rejections: Tally,
    is_finished: bool,
}

impl Progress {
    pub fn new(phase: Phase) -> Self {
        Self {
            phase,
            began: Instant::now(),
            state: Mutex::default(),
        }
    }

    /// Only the first call counts: a retry is not a new start.
    pub fn start(&self, job: &Job) {
        let ((done, total), mut state) = (job.progress(self.phase), self.state());
        if state.scope.is_none() {
            state.scope = Some((done, total));
            state.rate();
            tracing::info!(done, total, "Job started");
        }
    }

    /// From now on, a row is through once it is applied.
    pub fn follow(&self, sent: u64, waiting: u64) {
        let (applied, mut state) = (sent.saturating_sub(waiting), self.state());
        state.following = Some(Following {
            applied,
            stall: None,
        });
        (state.sent, state.rate) = (sent, Rate::default());
        state.rate();
        tracing::debug!(sent, applied, "Following the Case Processor");
    }

    pub fn advance(&self, rows: u64) {
        let mut state = self.state();
        state.rows += rows;
        state.change(rows);
    }

    /// A row that was never applied is taken off again.
    pub fn count_sent(&self, rows: i64) {
        let mut state = self.state();
        state.sent = state.sent.saturating_add_signed(rows);
        state.change(rows.unsigned_abs());
    }

    pub fn count_applied(&self, rows: u64) {
        let mut state = self.state();
        if let Some(following) = &mut state.following {
            following.applied += rows;
        }
        state.change(rows);
    }

    pub fn count_rejections(&self, tally: &Tally) {
        let mut state = self.state();
        for (column, rule, count) in tally.iter() {
            *state.rejections.entry(column, rule) += count;
        }
    }

    pub fn set_stall(&self, stall: Option<Stall>, waiting: usize) {
        if let Some(following) = &mut self.state().following {
            following.stall = stall;
        }
        if let Some(stall) = stall {
            let (kind, advice) = (stall.name(), stall.advice());
            tracing::warn!(kind, waiting, advice, "Job stalled");
        }
    }

    pub fn following(&self) -> Option<Following> {
        self.state().following
    }

    pub fn changes(&self) -> u64 {
        self.state().changes
    }

    pub fn idle_for(&self) -> Duration {
        self.state().changed.unwrap_or(self.began).elapsed()
    }

    pub fn is_finished(&self) -> bool {
        self.state().is_finished
    }

    pub fn report(&self) {
        let mut state = self.state();
        let Some((_, total)) = state.scope else {
            return;
        };
        let (done, rate) = (state.done(), state.rate());
        tracing::info!(
            done,
            total = total.max(done),
            sent = state.following.map(|_| state.sent),
            applied = state.following.map(|following| following.applied),
            rows_per_second = rate.ceil() as u64,
            seconds_left = seconds_left(total.saturating_sub(state.through()), rate),
            "Job progress"
        );
    }

    pub fn finish(&self, job: &Job) {
        let ran_its_course =
            !job.is_cancelled() && job.job_status != JobStatus::ValidatedTotalFailure;
        if let Some((expected, found)) = job.shortfall(self.phase).filter(|_| ran_its_course) {
            tracing::warn!(
                expected,
                found,
                "The job had fewer rows than its counts promised"
            );
        }
        let (mut state, seconds) = (self.state(), self.began.elapsed().as_secs_f64());
        state.is_finished = true;
        let entry =
            |(column, rule, count)| json!({ "column": column, "rule": rule, "count": count });
        let rejections: Value = state.rejections.iter().map(entry).collect();
        tracing::info!(
            status = %job.job_status,
            validated = job.validating_row_number,
            rejected = job.error_row_count,
            published = job.processing_row_number,
            applied = state.following.map(|following| following.applied),
            seconds,
            rows_per_second = (state.rows as f64 / seconds).ceil() as u64,
            json.rejections = %rejections,
            "Job finished"
        );
    }

    pub fn leave(&self) {
        let state = self.state();
        if state.scope.is_some() {
            tracing::info!(
                done = state.done(),
                "Job left: its status changed, it gave way, or this instance is stopping"
            );
        }
    }

    fn state(&self) -> MutexGuard<'_, State> {
        self.state.lock().expect("not poisoned")
    }
}

impl State {
    fn done(&self) -> u64 {
        self.scope.map_or(0, |(before, _)| before) + self.rows
    }

    fn through(&self) -> u64 {
        (self.following).map_or(self.done(), |following| following.applied)
    }

    fn change(&mut self, rows: u64) {
        if rows > 0 {
            self.changes += rows;
            self.changed = Some(Instant::now());
            self.rate();
        }
    }

    fn rate(&mut self) -> f64 {
        self.rate.update(Instant::now(), self.through())
    }
}
