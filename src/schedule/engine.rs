//! Shares out the connections and the buffer for one term of leadership.

use std::sync::Arc;
use std::time::Duration;

use tokio_util::sync::CancellationToken;

use super::event_sender::Topic;
use super::job_queue::JobQueue;
use super::job_run::Crew;
use super::receipts::Receipts;
use super::validated_job_processor::Publishing;
use super::{Lease, StagedJobValidator, ValidatedJobProcessor};
use crate::db::{Connector, Pool};
use crate::domain::Phase;
use crate::job_types::{JobType, JobTypeHelper};
use crate::observe::{Health, Metrics};
use crate::pipeline::{Buffer, Pacer, Throttle};
use crate::publish::Publisher;
use crate::settings::Settings;
use crate::store::locator::Locator;
use crate::store::notices::NoticeBoard;

/// How long a row that someone else has locked may keep a worker from other jobs.
const LOCK_WAIT: Duration = Duration::from_secs(1);
/// Ranking a census takes minutes, and must not hold up every other bulk job.
const JOB_SCANS_AT_ONCE: usize = 2;

/// What outlasts a term.
pub struct Lasting {
    pub settings: Settings,
    pub connector: Connector,
    pub metrics: Arc<Metrics>,
    publisher: Arc<dyn Publisher>,
    receipts: Arc<Receipts>,
}

impl Lasting {
    pub fn new(settings: Settings, connector: Connector, publisher: Arc<dyn Publisher>) -> Self {
        Self {
            settings,
            connector,
            publisher,
            metrics: Arc::default(),
            receipts: Arc::default(),
        }
    }
}

pub struct Engine {
    pub validator: StagedJobValidator,
    pub processor: ValidatedJobProcessor,
}

impl Engine {
    pub fn new(lasting: &Lasting, lease: Lease, board: NoticeBoard) -> Self {
        let (settings, metrics) = (&lasting.settings, &lasting.metrics);
        // One connection holds the leader's lock.
        let connector = lasting.connector.waiting_for_locks(LOCK_WAIT);
        let pool = Pool::new(connector, settings.database.max_connections - 1);
        let crew = Crew {
            workers: Arc::new(pool.limited_to(settings.engine.workers)),
            for_troubled: Arc::new(pool.limited_to(1)),
            // One scan at a time, so that more jobs share each.
            locator: Arc::new(Locator::new(pool.limited_to(1))),
            settings: settings.engine.clone(),
            report_interval: settings.logging.progress_interval,
            metrics: metrics.clone(),
        };
        // A poll never queues behind chunks, and has time to connect and to ask one thing.
        let poll_timeout = 2 * settings.database.timeout;
        let queue = |phase| JobQueue::new(phase, pool.limited_to(1), poll_timeout, crew.clone());

        let (job_types, in_flight) = (JobTypeHelper::all(), metrics.bytes_in_flight.clone());
        let buffer = Buffer::new(settings.engine.buffer_bytes, 1 + job_types.len(), in_flight);
        let pacer = (settings.engine.max_events_per_second).map(|cap| Arc::new(Pacer::new(cap)));
        let topic = |job_type: &'static JobType| {
            let topic = Topic {
                name: settings.pubsub.topic(job_type).to_owned(),
                share: buffer.share(),
                throttle: Throttle::new(settings.pubsub.timeout),
                pacer: pacer.clone(),
                publisher: lasting.publisher.clone(),
                lease: lease.clone(),
                metrics: metrics.of(job_type.name),
            };
            (job_type.name, Arc::new(topic))
        };
        let publishing = Publishing {
            topics: job_types.iter().map(topic).collect(),
            scans: pool.limited_to(JOB_SCANS_AT_ONCE),
            receipts: lasting.receipts.clone(),
            engine: settings.engine.clone(),
            consumer: settings.consumer.clone(),
        };
        Self {
            validator: StagedJobValidator::new(
                queue(Phase::Validation),
                buffer.share(),
                &settings.engine,
                metrics.clone(),
            ),
            processor: ValidatedJobProcessor::new(queue(Phase::Publishing), board, publishing),
        }
    }

    /// Works until `stop`, then records the events in flight. Dropping the future abandons them.
    pub async fn run(self, health: &Arc<Health>, stop: &CancellationToken) {
        tokio::join!(
            self.validator.run(health, stop),
            self.processor.run(health, stop),
        );
    }
}
