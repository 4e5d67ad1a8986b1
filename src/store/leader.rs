//! The lock that makes one instance the leader: an advisory lock, held by a session of its own.

use std::time::Duration;

use super::Connection;
use crate::error::Result;

pub struct LeaderLock(Connection);

impl LeaderLock {
    /// The server ends the session, and so frees the lock, once it has been silent for `lease`.
    pub async fn new(mut db: Connection, lease: Duration) -> Result<Self> {
        let lease = lease.as_millis().to_string();
        db.set(&[
            ("idle_session_timeout", &lease),
            ("application_name", "job-processor lock"),
        ])
        .await?;
        Ok(Self(db))
    }

    pub async fn try_take(&mut self) -> Result<bool> {
        let sql = "select pg_try_advisory_lock(hashtextextended('job-processor ' || current_schema(), 0))";
        let (taken,) = self.0.one(sqlx::query(sql)).await?;
        Ok(taken)
    }

    /// Asking also renews the lease.
    pub async fn is_held(&mut self) -> Result<bool> {
        let sql = "select exists (select from pg_locks where locktype = 'advisory' and pid = pg_backend_pid())";
        let (held,) = self.0.one(sqlx::query(sql)).await?;
        Ok(held)
    }
}
