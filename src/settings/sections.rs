//! Every setting, once. A test holds `docs/configuration.md` to these declarations.

use std::collections::HashMap;
use std::path::PathBuf;
use std::time::Duration;

use tracing::level_filters::LevelFilter;

use super::declaration::{Setting, sections};
use super::values::*;
use super::{JdbcUrl, SettingError, Sources};
use crate::job_types::{JobType, JobTypeHelper};

sections! {
    // No `Debug`: it holds a password.
    #[derive(Clone)]
    DatabaseSettings {
        pub url: JdbcUrl = JdbcUrl::parse, "database.url" = "jdbc:postgresql://localhost:6432/rm",
            or "SPRING_DATASOURCE_URL", shown by url_without_credentials;
        pub username: String = any_text, "database.username", or "SPRING_DATASOURCE_USERNAME";
        pub password: String = any_text, "database.password",
            or "SPRING_DATASOURCE_PASSWORD", shown by nothing;
        password_in_file: Option<String> = optional(file_content), "database.password_file";
        pub schema: String = text, "database.schema" = "casev3",
            or "SPRING_JPA_PROPERTIES_HIBERNATE_DEFAULT_SCHEMA";
        pub max_connections: usize = number(2..=10_000), "database.max_connections" = "50",
            or "SPRING_DATASOURCE_HIKARI_MAXIMUMPOOLSIZE";
        pub timeout: Duration = seconds(DAY), "database.timeout_seconds" = "30";
    }

    #[derive(Debug, Clone)]
    PubSubSettings {
        pub project: String = project, "pubsub.project", or "SPRING_CLOUD_GCP_PUBSUB_PROJECT_ID";
        pub emulator_host: Option<String> = emulator, "pubsub.emulator_host",
            or "SPRING_CLOUD_GCP_PUBSUB_EMULATOR_HOST" or "PUBSUB_EMULATOR_HOST";
        pub endpoint: String = endpoint, "pubsub.endpoint" = "https://pubsub.googleapis.com",
            or "SPRING_CLOUD_GCP_PUBSUB_PUBLISHER_ENDPOINT";
        pub credentials_file: Option<PathBuf> = optional(resource), "pubsub.credentials_file",
            or "SPRING_CLOUD_GCP_PUBSUB_CREDENTIALS_LOCATION"
            or "SPRING_CLOUD_GCP_CREDENTIALS_LOCATION", shown by resource_path;
        pub credentials_json: Option<Secret> = optional(base64), "pubsub.credentials_base64",
            or "SPRING_CLOUD_GCP_PUBSUB_CREDENTIALS_ENCODED_KEY"
            or "SPRING_CLOUD_GCP_CREDENTIALS_ENCODED_KEY", shown by nothing;
        pub timeout: Duration = seconds(DAY), "pubsub.timeout_seconds" = "30",
            or "QUEUECONFIG_PUBLISHTIMEOUT";
        ..topics: HashMap<&'static str, String>;
    }

    #[derive(Debug, Clone)]
    EngineSettings {
        pub poll_interval: Duration = milliseconds, "engine.poll_interval_ms" = "250";
        pub chunk_rows: usize = number(1..=100_000), "engine.chunk_rows" = "2000";
        pub workers: usize = workers(0..=1_000), "engine.workers" = "0";
        pub buffer_bytes: usize = megabytes(1..=4_000), "engine.buffer_mb" = "50";
        pub max_events_per_second: Option<u32> = cap, "engine.max_events_per_second" = "0";
        pub max_backoff: Duration = seconds(DAY), "engine.max_backoff_seconds" = "10";
        pub lease: Duration = seconds(DAY), "engine.lease_seconds" = "8";
        pub shutdown_deadline: Duration = seconds(DAY), "engine.shutdown_seconds" = "25";
    }

    #[derive(Debug, Clone)]
    ConsumerSettings {
        pub follow: bool = flag, "consumer.follow" = "true";
        pub window: usize = number(1..=1_000_000), "consumer.window" = "10000";
        pub patience: Duration = seconds(DAY), "consumer.patience_seconds" = "300";
    }

    #[derive(Debug, Clone)]
    HealthSettings {
        pub file: PathBuf = text, "health.file" = "/tmp/job-processor-healthy",
            or "HEALTHCHECK_FILENAME";
        pub interval: Duration = milliseconds, "health.interval_ms" = "15000",
            or "HEALTHCHECK_FREQUENCY";
        pub port: u16 = number(0..=u16::MAX), "health.port" = "8080", or "SERVER_PORT";
    }

    #[derive(Debug, Clone)]
    LoggingSettings {
        pub structured: bool = is_structured, "logging.profile" = "DEV", or "LOGGING_PROFILE";
        pub level: LevelFilter = level, "logging.level" = "INFO", or "LOGGING_LEVEL_ROOT";
        pub progress_interval: Duration = seconds(DAY), "logging.progress_seconds" = "10";
    }

    #[derive(Debug, Clone)]
    ExportSettings {
        // S3 and Cloud Storage take no part under 5 MiB.
        pub part_bytes: usize = megabytes(6..=4_000), "export.part_mb" = "50";
        pub timeout: Duration = seconds(Self::LONGEST_TIMEOUT), "export.timeout_seconds" = "120";
    }
}

/// Two ways to give one thing. The one from the stronger source counts, or the first if they tie.
pub(super) const RIVALS: [&str; 2] = ["pubsub.credentials_file", "pubsub.credentials_base64"];

/// The declared settings, and a topic for each job type.
pub fn catalogue() -> Vec<Setting> {
    let topics = JobTypeHelper::all().iter().map(|kind| Setting {
        key: topic_key(kind),
        inherited_variables: vec![kind.topic_variable],
        default: kind.default_topic,
        shown: None,
    });
    declared().into_iter().chain(topics).collect()
}

fn topic_key(job_type: &JobType) -> String {
    format!("topics.{}", job_type.name.to_lowercase())
}

/// All that the daemon needs. Other commands read only the sections that they use.
pub struct Settings {
    pub database: DatabaseSettings,
    pub pubsub: PubSubSettings,
    pub engine: EngineSettings,
    pub consumer: ConsumerSettings,
    pub health: HealthSettings,
    pub logging: LoggingSettings,
}

impl PubSubSettings {
    /// The topic's full name, `projects/…/topics/…`.
    pub fn topic(&self, job_type: &JobType) -> &str {
        &self.topics[job_type.name]
    }

    /// The URL that events go to: the emulator's if there is one, or else the endpoint.
    pub fn address(&self) -> String {
        match &self.emulator_host {
            Some(host) => format!("http://{host}"),
            None => self.endpoint.clone(),
        }
    }
}

impl ExportSettings {
    /// The export's retries must outlast this, and end before a request's credentials do.
    pub const LONGEST_TIMEOUT: Duration = Duration::from_secs(240);
}

type Checked<T> = Result<T, SettingError>;

impl Sources {
    pub fn settings(&self) -> Checked<Settings> {
        Ok(Settings {
            pubsub: self.pubsub()?,
            database: self.database()?,
            engine: self.engine()?,
            consumer: self.consumer()?,
            health: self.health()?,
            logging: self.logging()?,
        })
    }

    pub fn database(&self) -> Checked<DatabaseSettings> {
        let mut database = DatabaseSettings::read(self)?;
        database.username = match &database.url.user {
            Some(user) => user.clone(),
            None => self.parse("database.username", text)?,
        };
        let stronger = database.url.password.clone();
        if let Some(password) = stronger.or(database.password_in_file.take()) {
            database.password = password;
        }
        Ok(database)
    }

    pub fn pubsub(&self) -> Checked<PubSubSettings> {
        let mut pubsub = PubSubSettings::read(self)?;
        for kind in JobTypeHelper::all() {
            let topic = self.parse(&topic_key(kind), |name| full_topic(&pubsub.project, name))?;
            pubsub.topics.insert(kind.name, topic);
        }
        Ok(pubsub)
    }

    pub fn engine(&self) -> Checked<EngineSettings> {
        EngineSettings::read(self)
    }

    pub fn consumer(&self) -> Checked<ConsumerSettings> {
        ConsumerSettings::read(self)
    }

    pub fn health(&self) -> Checked<HealthSettings> {
        HealthSettings::read(self)
    }

    pub fn logging(&self) -> Checked<LoggingSettings> {
        LoggingSettings::read(self)
    }

    pub fn export(&self) -> Checked<ExportSettings> {
        ExportSettings::read(self)
    }
}
