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

impl From<std::io::Error> for Error {
    fn from(error: std::io::Error) -> Self {
        Self::File(error.to_string())
    }
}

pub async fn unless_stopped<T>(
    stop: &CancellationToken,
    work: impl Future<Output = T>,
) -> Result<T> {
    stop.run_until_cancelled(work).await.ok_or(Error::Withdrawn)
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
