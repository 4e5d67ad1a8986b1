//! What all jobs share during one term of leadership.

use std::collections::HashMap;
use std::sync::Arc;
use std::time::Duration;

use tokio_util::sync::CancellationToken;

use super::pacer::Pacer;
use super::staged_job_validator::StagedJobValidator;
use super::validated_job_processor::ValidatedJobProcessor;
use super::{Buffer, Lease, Retry, Share, poll};
use crate::job_types::JobTypeHelper;
use crate::observe::{Health, Metrics};
use crate::publish::Publisher;
use crate::settings::Settings;
use crate::store::locator::Locator;
use crate::store::{Connector, Pool};

/// Ranking a census takes minutes, and must not hold up every other bulk job.
const RANKINGS_AT_ONCE: usize = 2;

pub struct Engine {
    pub(super) settings: Arc<Settings>,
    pub(super) workers: Pool,
    /// Polls and changes of status, which must not queue behind chunks.
    pub(super) control: Pool,
    pub(super) ranking: Pool,
    pub(super) locator: Locator,
    pub(super) validation_share: Share,
    pub(super) topic_shares: HashMap<&'static str, Share>,
    pub(super) publisher: Arc<Publisher>,
    pub(super) pacer: Option<Pacer>,
    pub(super) lease: Lease,
    pub(super) metrics: Arc<Metrics>,
}

impl Engine {
    pub fn new(
        settings: Arc<Settings>,
        connector: Connector,
        publisher: Arc<Publisher>,
        lease: Lease,
        metrics: Arc<Metrics>,
    ) -> Self {
        // One connection holds the leader's lock.
        let pool = Pool::new(connector, settings.database.max_connections - 1);
        let job_types = JobTypeHelper::all();
        let buffer = Buffer::new(
            settings.engine.buffer_bytes,
            1 + job_types.len(),
            metrics.bytes_in_flight.clone(),
        );
        Self {
            workers: pool.limited_to(settings.engine.workers),
            control: pool.limited_to(2),
            ranking: pool.limited_to(RANKINGS_AT_ONCE),
            // One scan at a time, so that more jobs share each.
            locator: Locator::new(pool.limited_to(1)),
            validation_share: buffer.share(),
            topic_shares: job_types
                .iter()
                .map(|job_type| (job_type.name, buffer.share()))
                .collect(),
            pacer: settings.engine.max_events_per_second.map(Pacer::new),
            settings,
            publisher,
            lease,
            metrics,
        }
    }

    /// Works until `stop`, then records the chunks in flight. Dropping the future abandons them.
    pub async fn run(self, health: &Arc<Health>, stop: &CancellationToken) {
        let engine = Arc::new(self);
        tokio::join!(
            poll::run::<StagedJobValidator>(&engine, health, stop),
            poll::run::<ValidatedJobProcessor>(&engine, health, stop),
        );
    }

    pub(super) fn retry(&self) -> Retry {
        Retry::new(
            self.settings.engine.max_backoff,
            self.metrics.retries.clone(),
        )
    }

    /// Enough to connect and to ask one thing.
    pub(super) fn poll_timeout(&self) -> Duration {
        2 * self.settings.database.timeout
    }
}
