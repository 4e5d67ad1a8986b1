//! The poll loop that takes jobs from `PROCESSING_IN_PROGRESS` to `PROCESSED`.

use std::collections::HashMap;
use std::pin::pin;
use std::sync::Arc;

use tokio_util::sync::CancellationToken;

use super::case_order::CaseOrder;
use super::event_sender::{EventSender, Topic};
use super::follower::Follower;
use super::job_queue::{Activity, JobQueue};
use super::job_run::{JobRun, Passes};
use super::receipts::Receipts;
use super::row_chunk_processor::RowChunkProcessor;
use super::stalls::Stalls;
use super::waiting::Waiting;
use crate::db::Pool;
use crate::domain::{Job, JobStatus, Phase};
use crate::error::{Result, unless_stopped};
use crate::observe::Health;
use crate::pipeline::{Limits, Pipeline};
use crate::settings::{ConsumerSettings, EngineSettings};
use crate::store::case_processor::{self, Presence};
use crate::store::job_rows::Slice;
use crate::store::jobs::Remark;
use crate::store::locator::Remaining;
use crate::store::notices::{Notice, NoticeBoard};
use crate::store::repeats;

/// A chunk that waits for Pub/Sub holds no worker, so several are in flight for each.
const CHUNKS_PER_WORKER: usize = 4;

pub struct ValidatedJobProcessor {
    queue: JobQueue,
    board: NoticeBoard,
    publishing: Arc<Publishing>,
}

pub(super) struct Publishing {
    pub topics: HashMap<&'static str, Arc<Topic>>,
    /// For queries that read all of one job's rows.
    pub scans: Pool,
    pub receipts: Arc<Receipts>,
    pub engine: EngineSettings,
    pub consumer: ConsumerSettings,
}

impl ValidatedJobProcessor {
    pub(super) fn new(queue: JobQueue, board: NoticeBoard, publishing: Publishing) -> Self {
        Self {
            queue,
            board,
            publishing: Arc::new(publishing),
        }
    }

    pub(super) async fn run(mut self, health: &Arc<Health>, stop: &CancellationToken) {
        let poll = async {
            let heartbeat = health.heartbeat(Phase::Publishing.name());
            loop {
                let step = self.step(stop).await;
                self.queue.rest(step, &heartbeat).await;
            }
        };
        stop.run_until_cancelled(poll).await;
        self.queue.finish().await;
    }

    /// Starts the jobs that are due. They go on in the background, until done or told to `stop`.
    pub async fn step(&mut self, stop: &CancellationToken) -> Result<Activity> {
        let due = self.queue.due().await?;
        self.publishing
            .receipts
            .keep_only(|job| self.queue.has(job));

        // A job's notice goes up before it reads its status. So whoever changes that status, and
        // then finds no notice, knows that nothing more is sent.
        let running = self.queue.running();
        let running = running.map(|run| (run.id, Notice(run.progress.following())));
        let starting = due.iter().map(|job| (job.id, Notice(None)));
        let notices = Vec::from_iter(running.chain(starting));
        self.board.show(notices).await?;

        for job in due {
            let publishing = self.publishing.clone();
            self.queue.start(job, stop, |run| async move {
                while run.needs_another(publishing.attempt(&run)).await {}
            });
        }
        Ok(self.queue.activity())
    }
}

impl Publishing {
    async fn attempt(&self, run: &JobRun) -> Result<Job> {
        let job = run.begin().await?;
        // The automatic loader presses Process without looking at the status.
        if job.cancelled_at.is_some() {
            return run.conclude(JobStatus::Cancelled, Remark::None).await;
        }
        let (job_type, exercise) = run.context(&job).await?;
        let topic = self.topics[job_type.name].clone();
        let sender = EventSender::new(&job, job_type, &exercise.survey.rules, topic, &run.stop)?;
        let (sender, follows) = (Arc::new(sender), self.follows(run).await?);

        let mut passes = Passes::default();
        while let Some(remaining) = run.next_pass(&job, &mut passes).await? {
            self.pass(run, &sender, follows, remaining).await?;
        }
        run.conclude(JobStatus::Processed, Remark::None).await
    }

    async fn follows(&self, run: &JobRun) -> Result<bool> {
        if !self.consumer.follow {
            return Ok(false);
        }
        let presence = case_processor::presence(&mut *run.workers.reader().await?).await?;
        if let Presence::Unreadable { remedy } = &presence {
            tracing::warn!(
                remedy,
                "Not following: the Case Processor's tables cannot be read"
            );
        }
        Ok(presence == Presence::Followable)
    }

    /// Sends the rows that remain and, if it `follows`, waits until they are applied.
    async fn pass(
        &self,
        run: &JobRun,
        sender: &Arc<EventSender>,
        follows: bool,
        remaining: Remaining,
    ) -> Result<()> {
        let order = Arc::<CaseOrder>::default();
        let waiting = follows.then(|| Arc::new(Waiting::new(order.clone())));
        let processor = Arc::new(RowChunkProcessor {
            job: run.id,
            sender: sender.clone(),
            order,
            waiting: waiting.clone(),
            receipts: self.receipts.clone(),
            workers: run.workers.clone(),
            progress: run.progress.clone(),
            stop: run.stop.clone(),
        });
        processor.catch_up().await?;
        let Some(waiting) = waiting else {
            return self.send(run, &processor, remaining).await;
        };

        let patience = self.consumer.patience;
        let stalls = Stalls::new(run, sender, &waiting, self.limits(sender), patience);
        let follower = Follower::new(run, sender, &waiting, stalls);
        unless_stopped(&run.stop, follower.adopt(&self.scans)).await??;
        let send_and_wait = async {
            self.send(run, &processor, remaining).await?;
            unless_stopped(&run.stop, waiting.until_none()).await
        };
        tokio::select! {
            outcome = send_and_wait => outcome,
            never = follower.follow(&run.retry) => never,
        }
    }

    async fn send(
        &self,
        run: &JobRun,
        processor: &Arc<RowChunkProcessor>,
        remaining: Remaining,
    ) -> Result<()> {
        let (sender, failures) = (&processor.sender, run.retry.failures());
        let rank =
            async { repeats::rank(&mut *self.scans.acquire().await?, run.id, failures).await };
        let ranked = match sender.job_type.changes_cases() {
            true => Some(unless_stopped(&run.stop, rank).await??),
            false => None,
        };
        let limits = self.limits(sender);
        let walk = Slice::tidy_walk(&remaining.spans, limits.chunks_in_flight);
        let mut slices = pin!(processor.order.slices(ranked, walk));

        let mut pipeline = Pipeline::new(processor.clone(), sender.topic.share.clone(), limits);
        if let Some(waiting) = &processor.waiting {
            pipeline.bound_by(waiting.window(self.consumer.window));
        }
        loop {
            let outcome = pipeline.drain(&mut slices, &run.stop).await;
            // No row is read again until all that Pub/Sub acknowledged has been recorded.
            while let Err(error) = processor.catch_up().await {
                if let Err(dismissed) = run.insist(error).await {
                    // Whoever changed the job's status may have been holding its lock.
                    _ = processor.catch_up().await;
                    return Err(dismissed);
                }
            }
            match outcome {
                Ok(()) => return Ok(()),
                Err(error) => run.back_off(error).await?,
            }
        }
    }

    fn limits(&self, sender: &EventSender) -> Limits {
        let paced = sender.topic.pacer.as_ref().map(|pacer| pacer.chunk_rows());
        Limits {
            chunk_rows: self.engine.chunk_rows.min(paced.unwrap_or(usize::MAX)),
            chunks_in_flight: CHUNKS_PER_WORKER * self.engine.workers,
        }
    }
}
