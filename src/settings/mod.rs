//! Settings: built-in defaults, then a file, then the environment.

mod catalogue;
mod jdbc_url;
mod sources;

use std::collections::HashMap;
use std::ops::RangeInclusive;
use std::path::PathBuf;
use std::time::Duration;

use tracing::level_filters::LevelFilter;

pub use catalogue::{Setting, catalogue};
pub use jdbc_url::{JdbcUrl, TlsMode};
pub use sources::{DEFAULT_FILE, SettingError, Sources};

use crate::job_types::{JobType, JobTypeHelper};

const MB: usize = 1_000_000;
const DAY: u64 = 86_400;

type Checked<T> = Result<T, SettingError>;

/// All that the daemon needs. Other commands read only the sections that they use.
pub struct Settings {
    pub database: DatabaseSettings,
    pub pubsub: PubSubSettings,
    pub engine: EngineSettings,
    pub consumer: ConsumerSettings,
    pub health: HealthSettings,
    pub logging: LoggingSettings,
}

// No `Debug`: it holds a password.
#[derive(Clone)]
pub struct DatabaseSettings {
    pub url: JdbcUrl,
    pub username: String,
    pub password: String,
    pub schema: String,
    pub max_connections: usize,
    pub timeout: Duration,
}

#[derive(Debug, Clone)]
pub struct PubSubSettings {
    pub emulator_host: Option<String>,
    pub endpoint: String,
    pub timeout: Duration,
    topics: HashMap<&'static str, String>,
}

#[derive(Debug, Clone)]
pub struct EngineSettings {
    pub poll_interval: Duration,
    pub chunk_rows: usize,
    pub workers: usize,
    pub buffer_bytes: usize,
    pub max_events_per_second: Option<u32>,
    pub max_backoff: Duration,
    pub lease: Duration,
    pub shutdown_deadline: Duration,
}

#[derive(Debug, Clone)]
pub struct ConsumerSettings {
    pub follow: bool,
    pub window: usize,
    pub patience: Duration,
}

#[derive(Debug, Clone)]
pub struct HealthSettings {
    pub file: PathBuf,
    pub interval: Duration,
    pub port: u16,
}

#[derive(Debug, Clone)]
pub struct LoggingSettings {
    pub structured: bool,
    pub level: LevelFilter,
    pub progress_interval: Duration,
}

impl PubSubSettings {
    /// The topic's full name, `projects/…/topics/…`.
    pub fn topic(&self, job_type: &JobType) -> &str {
        &self.topics[job_type.name]
    }
}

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
        let url = self.required("database.url", JdbcUrl::parse)?;
        let from_file = self.optional("database.password_file", |path| {
            let text = std::fs::read_to_string(path)
                .map_err(|error| format!("cannot be read: {error}"))?;
            Ok(text.trim_end_matches(['\r', '\n']).to_owned())
        })?;
        let password = url
            .password
            .clone()
            .or(from_file)
            .or(self.optional("database.password", text)?);
        Ok(DatabaseSettings {
            username: url
                .user
                .clone()
                .map_or_else(|| self.required("database.username", text), Ok)?,
            password: password.unwrap_or_default(),
            url,
            schema: self.required("database.schema", text)?,
            max_connections: self.number("database.max_connections", 2..=10_000)?,
            timeout: self.seconds("database.timeout_seconds")?,
        })
    }

    pub fn pubsub(&self) -> Checked<PubSubSettings> {
        let project = self.required("pubsub.project", |project| {
            let plain = project
                .chars()
                .all(|c| c.is_ascii_alphanumeric() || "-_.:".contains(c));
            plain
                .then(|| project.to_owned())
                .ok_or("must be a project ID".into())
        })?;
        let topic = |kind: &JobType| {
            self.required(&catalogue::topic_key(kind), |name| {
                full_topic(&project, name)
            })
        };
        Ok(PubSubSettings {
            emulator_host: self.optional("pubsub.emulator_host", |host| {
                let valid =
                    !host.contains('/') && url::Url::parse(&format!("http://{host}")).is_ok();
                valid
                    .then(|| host.to_owned())
                    .ok_or("must be host:port".into())
            })?,
            endpoint: self.required("pubsub.endpoint", endpoint)?,
            timeout: self.seconds("pubsub.timeout_seconds")?,
            topics: JobTypeHelper::all()
                .iter()
                .map(|kind| Ok((kind.name, topic(kind)?)))
                .collect::<Checked<_>>()?,
        })
    }

    pub fn engine(&self) -> Checked<EngineSettings> {
        let cores = std::thread::available_parallelism().map_or(1, usize::from);
        Ok(EngineSettings {
            poll_interval: self.milliseconds("engine.poll_interval_ms")?,
            chunk_rows: self.number("engine.chunk_rows", 1..=100_000)?,
            workers: match self.number("engine.workers", 0..=1_000)? {
                0 => (2 * cores).clamp(4, 16),
                workers => workers,
            },
            buffer_bytes: self.number("engine.buffer_mb", 1..=4_000)? * MB,
            max_events_per_second: Some(self.number("engine.max_events_per_second", 0..=u32::MAX)?)
                .filter(|&cap| cap > 0),
            max_backoff: self.seconds("engine.max_backoff_seconds")?,
            lease: self.seconds("engine.lease_seconds")?,
            shutdown_deadline: self.seconds("engine.shutdown_seconds")?,
        })
    }

    pub fn consumer(&self) -> Checked<ConsumerSettings> {
        Ok(ConsumerSettings {
            follow: self.required("consumer.follow", |flag| {
                flag.to_lowercase()
                    .parse()
                    .map_err(|_| "must be true or false".into())
            })?,
            window: self.number("consumer.window", 1..=1_000_000)?,
            patience: self.seconds("consumer.patience_seconds")?,
        })
    }

    pub fn health(&self) -> Checked<HealthSettings> {
        Ok(HealthSettings {
            file: self.required("health.file", text)?.into(),
            interval: self.milliseconds("health.interval_ms")?,
            port: self.number("health.port", 0..=u16::MAX)?,
        })
    }

    pub fn logging(&self) -> Checked<LoggingSettings> {
        Ok(LoggingSettings {
            structured: self.required("logging.profile", |profile| {
                match &*profile.to_ascii_uppercase() {
                    "STRUCTURED" => Ok(true),
                    "DEV" => Ok(false),
                    _ => Err("must be STRUCTURED or DEV".into()),
                }
            })?,
            level: self.required("logging.level", |level| {
                match &*level.to_ascii_uppercase() {
                    "FATAL" => Ok(LevelFilter::ERROR),
                    level => level
                        .parse()
                        .map_err(|_| "must be TRACE, DEBUG, INFO, WARN, ERROR or OFF".into()),
                }
            })?,
            progress_interval: self.seconds("logging.progress_seconds")?,
        })
    }

    /// The size of an export's parts. S3 and Cloud Storage take none under 5 MiB.
    pub fn export_part_bytes(&self) -> Checked<usize> {
        Ok(self.number("export.part_mb", 6..=4_000)? * MB)
    }

    fn number<T>(&self, key: &str, range: RangeInclusive<T>) -> Checked<T>
    where
        T: std::str::FromStr + PartialOrd + std::fmt::Display,
    {
        self.required(key, |text| {
            let number = text
                .trim()
                .parse()
                .ok()
                .filter(|number| range.contains(number));
            number.ok_or_else(|| {
                format!(
                    "must be a whole number from {} to {}",
                    range.start(),
                    range.end()
                )
            })
        })
    }

    fn seconds(&self, key: &str) -> Checked<Duration> {
        self.number(key, 1..=DAY).map(Duration::from_secs)
    }

    fn milliseconds(&self, key: &str) -> Checked<Duration> {
        self.number(key, 1..=DAY * 1000).map(Duration::from_millis)
    }
}

fn text(value: &str) -> Result<String, String> {
    Ok(value.to_owned())
}

fn full_topic(project: &str, name: &str) -> Result<String, String> {
    let legal = |part: &str| {
        (1..=255).contains(&part.len())
            && part
                .chars()
                .all(|c| c.is_ascii_alphanumeric() || "-_.~+%:".contains(c))
    };
    match name.split('/').collect::<Vec<_>>()[..] {
        [topic] if legal(topic) => Ok(format!("projects/{project}/topics/{topic}")),
        ["projects", project, "topics", topic] if legal(project) && legal(topic) => {
            Ok(name.to_owned())
        }
        _ => Err("must be a topic's name, or projects/<project>/topics/<topic>".into()),
    }
}

/// Tokens and personal data go to this address, so it is encrypted unless it is on this host.
fn endpoint(address: &str) -> Result<String, String> {
    let safe = url::Url::parse(address).is_ok_and(|url| {
        url.scheme() == "https"
            || url.scheme() == "http" && matches!(url.host_str(), Some("127.0.0.1" | "localhost"))
    });
    safe.then(|| address.to_owned())
        .ok_or("must be an https:// URL".into())
}
