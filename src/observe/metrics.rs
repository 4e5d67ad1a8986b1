//! Prometheus metrics. Labels are job types, phases and kinds of stall, so their number is fixed.

use std::sync::{Arc, Mutex, Weak};

use prometheus_client::metrics::counter::Counter;
use prometheus_client::metrics::family::Family;
use prometheus_client::metrics::gauge::Gauge;
use prometheus_client::metrics::histogram::{Histogram, exponential_buckets};
use prometheus_client::registry::{Metric, Registry};

use super::Progress;
use crate::domain::{Phase, Stall};
use crate::job_types::JobTypeHelper;

type Label = [(&'static str, &'static str); 1];

pub struct Metrics {
    registry: Registry,
    by_type: ByType,
    pub bytes_in_flight: Gauge,
    pub leader: Gauge,
    pub retries: Counter,
    jobs_waiting: Family<Label, Gauge>,
    jobs_running: Family<Label, Gauge>,
    jobs_stalled: Family<Label, Gauge>,
    stalled_seconds: Family<Label, Gauge>,
    running: Mutex<Vec<Weak<Progress>>>,
}

struct ByType {
    validated: Family<Label, Counter>,
    rejected: Family<Label, Counter>,
    published: Family<Label, Counter>,
    applied: Family<Label, Counter>,
    publish_errors: Family<Label, Counter>,
    publish_seconds: Family<Label, Histogram>,
}

/// One job type's series.
#[derive(Clone)]
pub struct TypeMetrics {
    pub validated: Counter,
    pub rejected: Counter,
    pub published: Counter,
    pub applied: Counter,
    pub publish_errors: Counter,
    pub publish_seconds: Histogram,
}

impl Default for Metrics {
    fn default() -> Self {
        fn add<M: Metric + Clone + Default>(registry: &mut Registry, name: &str, help: &str) -> M {
            let metric = M::default();
            registry.register(name, help, metric.clone());
            metric
        }
        let mut registry = Registry::with_prefix("job_processor");
        let r = &mut registry;
        let publish_seconds: Family<Label, Histogram> =
            Family::new_with_constructor(|| Histogram::new(exponential_buckets(0.005, 2.0, 14)));
        r.register(
            "publish_seconds",
            "Time until a chunk's events were acknowledged",
            publish_seconds.clone(),
        );
        let metrics = Self {
            by_type: ByType {
                validated: add(r, "rows_validated", "Rows validated, passed or not"),
                rejected: add(r, "rows_rejected", "Rows rejected, in either phase"),
                published: add(
                    r,
                    "rows_published",
                    "Rows whose events Pub/Sub acknowledged",
                ),
                applied: add(
                    r,
                    "rows_applied",
                    "Rows whose events the Case Processor applied",
                ),
                publish_errors: add(
                    r,
                    "publish_errors",
                    "Chunks that Pub/Sub did not wholly acknowledge",
                ),
                publish_seconds,
            },
            bytes_in_flight: add(r, "bytes_in_flight", "Bytes of the buffer that chunks hold"),
            leader: add(r, "leader", "1 on the instance that works, 0 on a standby"),
            retries: add(r, "retries", "Failures that were followed by a back-off"),
            jobs_waiting: add(
                r,
                "jobs_waiting",
                "Jobs that wait for their turn or for a place",
            ),
            jobs_running: add(r, "jobs_running", "Jobs being worked on"),
            jobs_stalled: add(r, "jobs_stalled", "Jobs whose events are not being applied"),
            stalled_seconds: add(
                r,
                "seconds_since_progress",
                "The longest that a running job has not advanced",
            ),
            running: Mutex::default(),
            registry,
        };
        // A series that starts at zero lets `increase()` see its first step.
        JobTypeHelper::all()
            .iter()
            .for_each(|job_type| drop(metrics.of(job_type.name)));
        Phase::ALL
            .into_iter()
            .for_each(|phase| metrics.set_waiting(phase, 0));
        metrics
    }
}

impl Metrics {
    pub fn of(&self, job_type: &'static str) -> TypeMetrics {
        let (families, label) = (&self.by_type, &[("job_type", job_type)]);
        TypeMetrics {
            validated: families.validated.get_or_create_owned(label),
            rejected: families.rejected.get_or_create_owned(label),
            published: families.published.get_or_create_owned(label),
            applied: families.applied.get_or_create_owned(label),
            publish_errors: families.publish_errors.get_or_create_owned(label),
            publish_seconds: families.publish_seconds.get_or_create_owned(label),
        }
    }

    pub fn set_waiting(&self, phase: Phase, jobs: usize) {
        self.jobs_waiting
            .get_or_create(&[("phase", phase.name())])
            .set(jobs as i64);
    }

    /// Counts the job as running until its progress is dropped.
    pub fn watch(&self, progress: &Arc<Progress>) {
        let mut running = self.running.lock().expect("not poisoned");
        running.retain(|job| job.strong_count() > 0);
        running.push(Arc::downgrade(progress));
    }

    pub fn render(&self) -> String {
        let running: Vec<_> = self
            .running
            .lock()
            .expect("not poisoned")
            .iter()
            .filter_map(Weak::upgrade)
            .collect();
        for phase in Phase::ALL {
            let label = [("phase", phase.name())];
            let idle = running
                .iter()
                .filter(|job| job.phase == phase)
                .map(|job| job.idle_for().as_secs() as i64);
            self.jobs_running
                .get_or_create(&label)
                .set(idle.clone().count() as i64);
            self.stalled_seconds
                .get_or_create(&label)
                .set(idle.max().unwrap_or(0));
        }
        let stalls = Vec::from_iter(running.iter().filter_map(|job| job.following()?.stall));
        for kind in Stall::ALL {
            let jobs = stalls.iter().filter(|&&stall| stall == kind).count();
            (self.jobs_stalled.get_or_create(&[("kind", kind.name())])).set(jobs as i64);
        }
        let mut text = String::new();
        prometheus_client::encoding::text::encode(&mut text, &self.registry)
            .expect("a string takes any write");
        text
    }
}
