//! Opens sessions, and sets each up so that trouble shows as an error, and soon.

use std::sync::Arc;
use std::time::Duration;

use tokio::sync::OnceCell;

use super::{Connection, identifier, query, tls};
use crate::error::{Error, Result};
use crate::settings::{DatabaseSettings, TlsMode};

#[derive(Clone)]
pub struct Connector {
    settings: Arc<DatabaseSettings>,
    lock_timeout: Duration,
    keeps_sessions: Arc<OnceCell<()>>,
}

impl Connector {
    /// Checks the TLS files, and connects to nothing yet.
    pub fn new(settings: &DatabaseSettings) -> Result<Self> {
        let url = &settings.url;
        if url.socket_folder.is_none() && url.tls != TlsMode::Disable {
            tls::session(url).map_err(|error| Error::Database(error.to_string()))?;
        }
        Ok(Self {
            settings: Arc::new(settings.clone()),
            lock_timeout: settings.timeout / 6,
            keeps_sessions: Arc::default(),
        })
    }

    /// The same, but its sessions wait at most so long for a lock.
    pub fn waiting_for_locks(&self, at_most: Duration) -> Self {
        Self {
            lock_timeout: self.lock_timeout.min(at_most),
            ..self.clone()
        }
    }

    pub fn schema(&self) -> &str {
        &self.settings.schema
    }

    pub fn max_connections(&self) -> usize {
        self.settings.max_connections
    }

    pub fn timeout(&self) -> Duration {
        self.settings.timeout
    }

    pub async fn connect(&self) -> Result<Connection> {
        let mut db = Connection::open(&self.settings).await?;
        (self.keeps_sessions)
            .get_or_try_init(|| self.refuse_transaction_pooling(&mut db))
            .await?;

        let timeout = self.timeout().as_millis().to_string();
        db.set(&[
            ("search_path", &identifier(self.schema())),
            ("timezone", "UTC"),
            // A policy that would hide rows gives an error, in place of a job that looks finished.
            ("row_security", "off"),
            // The server lets go of whatever a vanished or frozen client holds.
            ("tcp_user_timeout", &timeout),
            ("tcp_keepalives_idle", "30"),
            ("tcp_keepalives_interval", "10"),
            ("idle_in_transaction_session_timeout", &timeout),
            ("lock_timeout", &self.lock_timeout.as_millis().to_string()),
            // Counters rely on re-reading a row that another chunk has just changed.
            ("default_transaction_isolation", "read committed"),
            ("jit", "off"),
        ])
        .await?;
        // A statement ends once we have hung up on it. Other systems may refuse the setting.
        let sql = "select set_config('client_connection_check_interval', '500', false)
                   where version() like '%linux%'";
        db.execute(query(sql)).await?;
        db.plan_for_chunks().await?;
        Ok(db)
    }

    /// Such a pooler moves a client between server processes, and gives one process to several
    /// clients. Our locks would mean nothing, and our settings would leak into others' work.
    async fn refuse_transaction_pooling(&self, db: &mut Connection) -> Result<()> {
        let process = || query("select pg_backend_pid()");
        let mut other = Connection::open(&self.settings).await?;
        let first: (i32,) = db.one(process()).await?;
        if first == db.one(process()).await? && first != other.one(process()).await? {
            return Ok(());
        }
        Err(Error::Database(
            "the connection is pooled by transaction, which breaks locks and session settings; \
             connect directly, or through a pool with pool_mode = session"
                .into(),
        ))
    }
}
