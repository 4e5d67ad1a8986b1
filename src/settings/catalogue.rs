//! Every setting, once. A test holds `docs/configuration.md` and the example file to this list.

use crate::job_types::{JobType, JobTypeHelper};

pub(super) const OWN_PREFIX: &str = "JOB_PROCESSOR_";

#[derive(Debug, Clone)]
pub struct Setting {
    /// The name in the file, as `section.name`.
    pub key: String,
    /// Names that other software gave it, strongest first.
    pub inherited_variables: Vec<&'static str>,
    /// Empty if there is none.
    pub default: &'static str,
}

impl Setting {
    /// The environment variables that set it, strongest first.
    pub fn variables(&self) -> Vec<String> {
        let own = format!("{OWN_PREFIX}{}", self.key.replace('.', "_").to_uppercase());
        [own]
            .into_iter()
            .chain(self.inherited_variables.iter().map(|&name| name.to_owned()))
            .collect()
    }
}

const FIXED: &[(&str, &[&str], &str)] = &[
    (
        "database.url",
        &["SPRING_DATASOURCE_URL"],
        "jdbc:postgresql://localhost:6432/rm",
    ),
    ("database.username", &["SPRING_DATASOURCE_USERNAME"], ""),
    ("database.password", &["SPRING_DATASOURCE_PASSWORD"], ""),
    ("database.password_file", &[], ""),
    (
        "database.schema",
        &["SPRING_JPA_PROPERTIES_HIBERNATE_DEFAULT_SCHEMA"],
        "casev3",
    ),
    (
        "database.max_connections",
        &["SPRING_DATASOURCE_HIKARI_MAXIMUMPOOLSIZE"],
        "50",
    ),
    ("database.timeout_seconds", &[], "30"),
    (
        "pubsub.project",
        &["SPRING_CLOUD_GCP_PUBSUB_PROJECT_ID"],
        "",
    ),
    (
        "pubsub.emulator_host",
        &[
            "SPRING_CLOUD_GCP_PUBSUB_EMULATOR_HOST",
            "PUBSUB_EMULATOR_HOST",
        ],
        "",
    ),
    ("pubsub.endpoint", &[], "https://pubsub.googleapis.com"),
    (
        "pubsub.timeout_seconds",
        &["QUEUECONFIG_PUBLISHTIMEOUT"],
        "30",
    ),
    ("engine.poll_interval_ms", &[], "250"),
    ("engine.chunk_rows", &[], "2000"),
    ("engine.workers", &[], "0"),
    ("engine.buffer_mb", &[], "50"),
    ("engine.max_events_per_second", &[], "0"),
    ("engine.max_backoff_seconds", &[], "10"),
    ("engine.lease_seconds", &[], "8"),
    ("engine.shutdown_seconds", &[], "25"),
    ("consumer.follow", &[], "true"),
    ("consumer.window", &[], "10000"),
    ("consumer.patience_seconds", &[], "300"),
    (
        "health.file",
        &["HEALTHCHECK_FILENAME"],
        "/tmp/job-processor-healthy",
    ),
    ("health.interval_ms", &["HEALTHCHECK_FREQUENCY"], "15000"),
    ("health.port", &["SERVER_PORT"], "8080"),
    ("logging.profile", &["LOGGING_PROFILE"], "DEV"),
    ("logging.level", &["LOGGING_LEVEL_ROOT"], "INFO"),
    ("logging.progress_seconds", &[], "10"),
    ("export.part_mb", &[], "50"),
];

pub fn catalogue() -> Vec<Setting> {
    let fixed = FIXED.iter().map(|&(key, variables, default)| Setting {
        key: key.to_owned(),
        inherited_variables: variables.to_vec(),
        default,
    });
    let topics = JobTypeHelper::all().iter().map(|kind| Setting {
        key: topic_key(kind),
        inherited_variables: vec![kind.topic_variable],
        default: kind.default_topic,
    });
    fixed.chain(topics).collect()
}

pub(super) fn topic_key(job_type: &JobType) -> String {
    format!("topics.{}", job_type.name.to_lowercase())
}
