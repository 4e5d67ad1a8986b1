//! The jobs that await one phase: which of them run, and which are due to start.

use std::collections::{HashMap, HashSet};
use std::sync::Arc;
use std::time::Duration;

use tokio::task::{Id, JoinError, JoinSet};
use tokio::time::{Instant, sleep_until, timeout};
use tokio_util::sync::CancellationToken;
use uuid::Uuid;

use super::job_run::{Crew, JobRun};
use crate::db::Pool;
use crate::domain::Phase;
use crate::error::{Error, Result};
use crate::job_types::JobTypeHelper;
use crate::observe::Heartbeat;
use crate::pipeline::Retry;
use crate::store::jobs::{self, QueuedJob};

/// How many jobs of one type run at once. A topic in trouble fills only its own type's places.
const PLACES: usize = 100;

/// What a step of a poll loop found.
#[derive(Debug, PartialEq, Eq, PartialOrd, Ord)]
pub enum Activity {
    Idle,
    Working,
}

pub struct JobQueue {
    phase: Phase,
    pool: Pool,
    poll_timeout: Duration,
    crew: Crew,
    retry: Retry,
    queued: Vec<QueuedJob>,
    next_poll: Instant,
    tasks: JoinSet<()>,
    running: HashMap<Id, (QueuedJob, Arc<JobRun>)>,
    /// When a stuck job last gave up its place, which put it at the back of the line.
    gave_way: HashMap<Uuid, Instant>,
}

impl JobQueue {
    pub fn new(phase: Phase, pool: Pool, poll_timeout: Duration, crew: Crew) -> Self {
        Self {
            phase,
            pool,
            poll_timeout,
            retry: crew.retry(),
            crew,
            queued: Vec::new(),
            next_poll: Instant::now(),
            tasks: JoinSet::new(),
            running: HashMap::new(),
            gave_way: HashMap::new(),
        }
    }

    /// Polls if it is time to, and returns the jobs that should start now.
    pub async fn due(&mut self) -> Result<Vec<QueuedJob>> {
        while let Some(ended) = self.tasks.try_join_next_with_id() {
            self.forget(ended);
        }
        if self.queued.is_empty() || self.next_poll <= Instant::now() {
            self.poll().await?;
        }
        let (mut candidates, awaiting_turn) = self.candidates();
        candidates.sort_by_key(|job| self.gave_way.get(&job.id));

        let mut wanted = HashMap::new();
        let mut has_place = |job: &&QueuedJob| {
            let places: &mut usize = wanted.entry(job.job_type.clone()).or_default();
            *places += 1;
            *places <= PLACES
        };
        (self.running.values()).for_each(|(job, _)| _ = has_place(&job));
        let (due, crowded_out): (Vec<_>, Vec<_>) = candidates.into_iter().partition(has_place);
        (self.crew.metrics).set_waiting(self.phase, awaiting_turn + crowded_out.len());
        let due = due.into_iter().cloned().collect();
        self.make_way(wanted);
        Ok(due)
    }

    /// Dismisses a stuck job for each place that is `wanted` and not there.
    fn make_way(&mut self, mut wanted: HashMap<String, usize>) {
        for (job, run) in self.running.values() {
            if let Some(places) = wanted.get_mut(&job.job_type)
                && *places > PLACES
                && run.is_stuck()
            {
                *places -= 1;
                self.gave_way.insert(job.id, Instant::now());
                run.dismiss();
            }
        }
    }

    /// Reads the queue, and dismisses the jobs that have left it or changed.
    async fn poll(&mut self) -> Result<()> {
        let ask = async { jobs::queue(&mut *self.pool.acquire().await?, self.phase).await };
        let no_connection = |_| Error::Database("no connection came free".into());
        self.queued = (timeout(self.poll_timeout, ask).await).map_err(no_connection)??;
        self.next_poll = Instant::now() + self.crew.settings.poll_interval;

        let by_id: HashMap<_, _> = self.queued.iter().map(|job| (job.id, job)).collect();
        self.gave_way.retain(|id, _| by_id.contains_key(id));
        for (job, run) in self.running.values() {
            if by_id.get(&job.id) != Some(&job) {
                run.dismiss();
            }
        }
        Ok(())
    }

    /// The jobs that could start, and how many wait for an earlier one. Two bulk jobs of one type
    /// and exercise may be about the same case, so they publish in turn. A paused job keeps its turn.
    fn candidates(&self) -> (Vec<&QueuedJob>, usize) {
        fn turn(job: &QueuedJob, phase: Phase) -> Option<(&str, Uuid)> {
            let is_bulk = JobTypeHelper::changes_cases(&job.job_type);
            (is_bulk && phase == Phase::Publishing).then_some((&job.job_type, job.exercise))
        }
        let running = || self.running.values().map(|(job, _)| job);
        let ids: HashSet<_> = running().map(|job| job.id).collect();
        let mut turns: HashSet<_> = running().filter_map(|job| turn(job, self.phase)).collect();

        let (mut candidates, mut waiting) = (Vec::new(), 0);
        for job in self.queued.iter().filter(|job| !ids.contains(&job.id)) {
            let has_turn = turn(job, self.phase).is_none_or(|turn| turns.insert(turn));
            match has_turn {
                _ if job.is_paused => {}
                true => candidates.push(job),
                false => waiting += 1,
            }
        }
        (candidates, waiting)
    }

    pub fn start<F>(
        &mut self,
        job: QueuedJob,
        stop: &CancellationToken,
        work: impl FnOnce(Arc<JobRun>) -> F,
    ) where
        F: Future<Output = ()> + Send + 'static,
    {
        let run = Arc::new(JobRun::new(&job, self.phase, &self.crew, stop));
        let task = self.tasks.spawn(run.reported(work(run.clone())));
        self.running.insert(task.id(), (job, run));
    }

    fn forget(&mut self, ended: Result<(Id, ()), JoinError>) {
        let task = ended.map_or_else(|panic| panic.id(), |(task, ())| task);
        match self.running.remove(&task) {
            Some((job, run)) if run.progress.is_finished() => {
                self.queued.retain(|other| other.id != job.id)
            }
            _ => self.next_poll = Instant::now(),
        }
    }

    /// Whether the job is queued, paused or still winding down.
    pub fn has(&self, id: Uuid) -> bool {
        self.running().any(|run| run.id == id) || self.queued.iter().any(|job| job.id == id)
    }

    pub fn running(&self) -> impl Iterator<Item = &JobRun> {
        self.running.values().map(|(_, run)| &**run)
    }

    pub fn activity(&self) -> Activity {
        match self.running.is_empty() {
            true => Activity::Idle,
            false => Activity::Working,
        }
    }

    /// Waits after a step: until the next poll or the end of a job, or longer if the step failed.
    pub async fn rest(&mut self, step: Result<Activity>, heartbeat: &Heartbeat) {
        match step {
            Ok(_) => self.retry.succeeded(),
            Err(error) => {
                self.next_poll = Instant::now() + self.retry.failed("Polling for jobs", &error);
            }
        }
        heartbeat.promise(self.next_poll - Instant::now() + 2 * self.poll_timeout);
        tokio::select! {
            () = sleep_until(self.next_poll) => {}
            Some(ended) = self.tasks.join_next_with_id() => self.forget(ended),
        }
    }

    /// Waits for the jobs that were told to stop.
    pub async fn finish(mut self) {
        while self.tasks.join_next().await.is_some() {}
    }
}
