//! The lock that makes one instance the leader: an advisory lock, held by a session of its own.

use std::sync::Arc;
use std::time::Duration;

use tokio::sync::Mutex;

use super::notices::NoticeBoard;
use crate::db::{Connection, query};
use crate::error::{Error, Result};

/// A replica has locks of its own, so an instance could lead there beside the real leader.
pub(super) const READ_ONLY: &str = "the database is read-only: it is a replica, or is set to be";

pub struct LeaderLock(Arc<Mutex<Connection>>);

impl LeaderLock {
    /// The server ends the session, and so frees the lock, once it has been silent for `lease`.
    pub async fn new(mut db: Connection, lease: Duration) -> Result<Self> {
        let lease = lease.as_millis().to_string();
        db.set(&[
            ("idle_session_timeout", &lease),
            ("application_name", "job-processor lock"),
        ])
        .await?;
        Ok(Self(Arc::new(Mutex::new(db))))
    }

    pub async fn try_take(&self) -> Result<bool> {
        self.ask("pg_try_advisory_lock(hashtextextended('job-processor ' || current_schema(), 0))")
            .await
    }

    /// Asking also renews the lease.
    pub async fn is_held(&self) -> Result<bool> {
        self.ask(
            "exists (select from pg_locks
                     where locktype = 'advisory' and objsubid = 1 and pid = pg_backend_pid())",
        )
        .await
    }

    /// Its notices last no longer than the lock.
    pub fn notice_board(&self) -> NoticeBoard {
        NoticeBoard::new(self.0.clone())
    }

    async fn ask(&self, question: &str) -> Result<bool> {
        let sql = format!(
            "select case when current_setting('transaction_read_only') = 'off' then {question} end"
        );
        let (answer,): (Option<bool>,) = self.0.lock().await.one(query(sql)).await?;
        answer.ok_or_else(|| Error::Database(READ_ONLY.into()))
    }
}
