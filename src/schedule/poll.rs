//! A poll loop: keeps one task running for each job that is due in a phase.

use std::collections::HashMap;
use std::sync::Arc;

use tokio::task::{Id, JoinSet};
use tokio_util::sync::CancellationToken;

use super::Engine;
use super::job_run::{Driver, JobRun};
use crate::error::{Error, Result};
use crate::observe::Health;
use crate::store::jobs::{self, QueuedJob};

#[derive(Default)]
struct Running {
    tasks: JoinSet<()>,
    jobs: HashMap<Id, (QueuedJob, CancellationToken)>,
}

pub async fn run<D: Driver>(engine: &Arc<Engine>, health: &Arc<Health>, stop: &CancellationToken) {
    let (heartbeat, retry) = (health.heartbeat(D::PHASE.name()), engine.retry());
    let mut running = Running::default();
    loop {
        heartbeat.promise(engine.poll_timeout());
        let pause = match stop.run_until_cancelled(queue::<D>(engine)).await {
            None => break,
            Some(Err(error)) => retry.failed("Polling for jobs", &error, None),
            Some(Ok(queue)) => {
                retry.succeeded();
                running.follow::<D>(&queue, engine, stop);
                engine.settings.engine.poll_interval
            }
        };
        heartbeat.promise(pause);
        tokio::select! {
            () = stop.cancelled() => break,
            () = tokio::time::sleep(pause) => {}
            // Another job may have been waiting for this one.
            Some(ended) = running.tasks.join_next_with_id() => {
                running.jobs.remove(&ended.map_or_else(|panic| panic.id(), |(task, ())| task));
            }
        }
    }
    drop(heartbeat);
    while running.tasks.join_next().await.is_some() {}
}

async fn queue<D: Driver>(engine: &Engine) -> Result<Vec<QueuedJob>> {
    let ask = async { jobs::queue(&mut *engine.control.acquire().await?, D::PHASE).await };
    let answer = tokio::time::timeout(engine.poll_timeout(), ask).await;
    answer.unwrap_or_else(|_| Err(Error::Database("no connection came free".into())))
}

impl Running {
    /// Stops the jobs that have left the queue or changed, and starts those whose turn it is.
    fn follow<D: Driver>(
        &mut self,
        queue: &[QueuedJob],
        engine: &Arc<Engine>,
        stop: &CancellationToken,
    ) {
        for (_, leave) in self.jobs.values().filter(|(job, _)| !queue.contains(job)) {
            leave.cancel();
        }
        let mut waiting = 0;
        for job in queue {
            let running = || self.jobs.values().map(|(job, _)| job);
            if running().any(|other| other.id == job.id) {
                continue;
            }
            if running().any(|other| D::must_wait_for(job, other)) {
                waiting += 1;
                continue;
            }
            let leave = stop.child_token();
            let task = self
                .tasks
                .spawn(JobRun::new(engine.clone(), job, D::PHASE, leave.clone()).run::<D>());
            self.jobs.insert(task.id(), (job.clone(), leave));
        }
        engine.metrics.set_waiting(D::PHASE, waiting);
    }
}
