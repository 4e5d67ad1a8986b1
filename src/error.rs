//! What can go wrong while working on a job. A bad row is not among them: it is a verdict.
//!
//! Every message here is safe to log, so text from a peer is vetted on its way in.

use anyhow::Context;
use tokio_util::sync::CancellationToken;

use crate::validation::UnusableRules;

pub type Result<T, E = Error> = std::result::Result<T, E>;

#[derive(Debug, Clone, thiserror::Error)]
pub enum Error {
    #[error("database: {0}")]
    Database(String),
    #[error("Pub/Sub: {0}")]
    PubSub(String),
    #[error("file: {0}")]
    File(String),
    #[error("job type {0} is unknown to this version")]
    UnknownJobType(String),
    #[error("a task panicked")]
    Panic,
    #[error(transparent)]
    Rules(#[from] UnusableRules),
    /// The job's status was changed elsewhere, or this instance is stopping or lost its lock.
    #[error("the work was withdrawn")]
    Withdrawn,
}

/// What the engine does about an error.
#[derive(Debug, PartialEq)]
pub enum Action {
    /// Back off and try the same work again. Nothing else waits for it.
    Retry,
    FailJob,
    LeaveJob,
}

impl Error {
    pub fn action(&self) -> Action {
        match self {
            Self::Database(_)
            | Self::PubSub(_)
            | Self::File(_)
            | Self::UnknownJobType(_)
            | Self::Panic => Action::Retry,
            Self::Rules(_) => Action::FailJob,
            Self::Withdrawn => Action::LeaveJob,
        }
    }
}

/// SQLSTATE classes whose primary message names objects and never quotes data. Others, such as a
/// failed cast or a trigger's own error, may quote a cell. Details and hints are never used.
const QUOTES_NO_DATA: [&str; 14] = [
    "08", "0A", "23", "25", "28", "3D", "3F", "40", "42", "53", "54", "55", "57", "58",
];

impl From<sqlx::Error> for Error {
    fn from(error: sqlx::Error) -> Self {
        Self::Database(match error {
            sqlx::Error::Database(refusal) => {
                let code = refusal.code().unwrap_or_default();
                let vetted = QUOTES_NO_DATA.iter().any(|class| code.starts_with(class));
                let message = if vetted {
                    refusal.message()
                } else {
                    "see the server's log"
                };
                format!("{message} (SQLSTATE {code})")
            }
            sqlx::Error::Io(error) => error.to_string(),
            sqlx::Error::ColumnDecode { index, .. } => {
                format!("column {index} has an unexpected type or value")
            }
            _ => "an unexpected reply".into(),
        })
    }
}

impl From<std::io::Error> for Error {
    fn from(error: std::io::Error) -> Self {
        Self::File(error.to_string())
    }
}

/// A stop drops the work of a command, which removes its temporary files and ends its transactions.
pub async fn interruptible<T>(
    stop: &CancellationToken,
    work: impl Future<Output = anyhow::Result<T>>,
) -> anyhow::Result<T> {
    stop.run_until_cancelled(work)
        .await
        .context("interrupted")?
}
