//! Connections on which every wait has a deadline, at both ends.

mod pool;
mod relay;
mod tls;

use std::ops::ControlFlow;
use std::sync::Arc;
use std::time::Duration;

use futures_util::TryStreamExt;
use sqlx::postgres::{PgConnectOptions, PgRow, PgSslMode};
use sqlx::{ConnectOptions, PgConnection};

pub use pool::Pool;

use super::{Query, heap, identifier};
use crate::error::{Error, Result};
use crate::settings::{DatabaseSettings, TlsMode};
use relay::Relay;

/// A scan gets one more time-out for every so many blocks (256 MB).
const SCAN_BLOCKS_PER_TIMEOUT: u32 = 32_768;

#[derive(Clone)]
pub struct Connector {
    options: PgConnectOptions,
    schema: String,
    timeout: Duration,
    _relay: Option<Arc<Relay>>,
}

impl Connector {
    /// Checks the TLS files, and connects to nothing yet.
    pub fn new(settings: &DatabaseSettings) -> Result<Self> {
        let url = &settings.url;
        let relay = match url.socket_folder.is_none() && url.tls != TlsMode::Disable {
            true => Some(Arc::new(Relay::start(url, settings.timeout)?)),
            false => None,
        };
        let options = PgConnectOptions::new_without_pgpass()
            .host(&url.host)
            .port(url.port)
            .database(&url.database)
            .username(&settings.username)
            .password(&settings.password)
            .ssl_mode(PgSslMode::Disable)
            .application_name("job-processor")
            .disable_statement_logging();
        let options = match relay
            .as_deref()
            .map(Relay::folder)
            .or(url.socket_folder.as_deref())
        {
            Some(folder) => options.socket(folder),
            None => options,
        };
        Ok(Self {
            options,
            schema: settings.schema.clone(),
            timeout: settings.timeout,
            _relay: relay,
        })
    }

    pub fn schema(&self) -> &str {
        &self.schema
    }

    pub fn timeout(&self) -> Duration {
        self.timeout
    }

    pub async fn connect(&self) -> Result<Connection> {
        let raw = within(self.timeout, self.options.connect()).await?;
        let mut db = Connection {
            raw,
            usual_timeout: self.timeout,
            timeout: self.timeout,
            sound: true,
            scanning: false,
        };
        let timeout = self.timeout.as_millis().to_string();
        db.set(&[
            ("search_path", &identifier(&self.schema)),
            // The server lets go of whatever a vanished or frozen client holds.
            ("tcp_user_timeout", &timeout),
            ("tcp_keepalives_idle", "30"),
            ("tcp_keepalives_interval", "10"),
            ("idle_in_transaction_session_timeout", &timeout),
            // A row that someone else has locked should not keep a worker from other jobs.
            ("lock_timeout", &(self.timeout / 6).as_millis().to_string()),
            // Counters rely on re-reading a row that another chunk has just changed.
            ("default_transaction_isolation", "read committed"),
            // A plan must see a chunk's own bounds and lists.
            ("plan_cache_mode", "force_custom_plan"),
            ("jit", "off"),
        ])
        .await?;
        db.plan_for_chunks().await?;
        Ok(db)
    }
}

pub struct Connection {
    raw: PgConnection,
    usual_timeout: Duration,
    timeout: Duration,
    /// False from the start of a query until it has ended well, so that a connection whose query
    /// failed, timed out or was abandoned is never used again.
    sound: bool,
    scanning: bool,
}

impl Connection {
    /// Passes each row of the result to `visit`. Breaking off spends the connection.
    pub(super) async fn for_each(
        &mut self,
        query: Query<'_>,
        mut visit: impl FnMut(PgRow) -> Result<ControlFlow<()>>,
    ) -> Result<()> {
        self.sound = false;
        let mut rows = query.fetch(&mut self.raw);
        // The server's time-out comes first when it can, as it says more.
        self.sound = within(self.timeout + Duration::from_secs(1), async {
            while let Some(row) = rows.try_next().await? {
                if visit(row)?.is_break() {
                    return Ok(false);
                }
            }
            Ok::<_, Error>(true)
        })
        .await?;
        Ok(())
    }

    pub(super) async fn all(&mut self, query: Query<'_>) -> Result<Vec<PgRow>> {
        let mut rows = Vec::new();
        let keep = |row| {
            rows.push(row);
            Ok(ControlFlow::Continue(()))
        };
        self.for_each(query, keep).await?;
        Ok(rows)
    }

    pub(super) async fn typed<T>(&mut self, query: Query<'_>) -> Result<Vec<T>>
    where
        T: for<'r> sqlx::FromRow<'r, PgRow>,
    {
        Ok(self
            .all(query)
            .await?
            .iter()
            .map(T::from_row)
            .collect::<Result<_, _>>()?)
    }

    pub(super) async fn one<T>(&mut self, query: Query<'_>) -> Result<T>
    where
        T: for<'r> sqlx::FromRow<'r, PgRow>,
    {
        self.typed(query)
            .await?
            .pop()
            .ok_or(Error::Database("an expected row is missing".into()))
    }

    pub(super) async fn execute(&mut self, query: Query<'_>) -> Result<()> {
        self.all(query).await.map(drop)
    }

    pub(super) async fn set(&mut self, settings: &[(&str, &str)]) -> Result<()> {
        let (names, values): (Vec<&str>, Vec<&str>) = settings.iter().copied().unzip();
        let sql = "select set_config(name, value, false) from unnest($1::text[], $2::text[]) s (name, value)";
        self.execute(sqlx::query(sql).bind(names).bind(values))
            .await
    }

    /// Chunks are read and written by position. Statistics are often stale just after staging, and
    /// must not tempt the planner into scanning the table for each one.
    pub(super) async fn plan_for_chunks(&mut self) -> Result<()> {
        self.plan(false, self.usual_timeout).await
    }

    /// Lets the next queries read all of `job_row`, for as long as its size calls for.
    pub(super) async fn plan_for_scans(&mut self) -> Result<()> {
        self.plan_for_slow_scans(1).await
    }

    pub(super) async fn plan_for_slow_scans(&mut self, patience: u32) -> Result<()> {
        let blocks = heap::blocks(self, "job_row").await?;
        self.plan(
            true,
            self.usual_timeout * patience * (1 + blocks / SCAN_BLOCKS_PER_TIMEOUT),
        )
        .await
    }

    async fn plan(&mut self, scanning: bool, timeout: Duration) -> Result<()> {
        let milliseconds = timeout.as_millis().min(i32::MAX as u128).to_string();
        self.set(&[
            ("statement_timeout", &milliseconds),
            ("enable_seqscan", if scanning { "on" } else { "off" }),
            ("work_mem", if scanning { "64MB" } else { "16MB" }),
        ])
        .await?;
        (self.scanning, self.timeout) = (scanning, timeout);
        Ok(())
    }

    /// For a command that a person watches and can interrupt, and that lasts as long as its data.
    pub(super) async fn without_deadlines(&mut self) -> Result<()> {
        self.set(&[
            ("idle_in_transaction_session_timeout", "0"),
            ("tcp_user_timeout", "0"),
            ("lock_timeout", "0"),
        ])
        .await?;
        self.plan(true, Duration::from_secs(7 * 86_400)).await
    }

    /// For what is not a query. It has no deadline on our side.
    pub(super) fn raw(&mut self) -> &mut PgConnection {
        &mut self.raw
    }

    pub(super) fn is_sound(&self) -> bool {
        self.sound
    }
}

async fn within<T, E: Into<Error>>(
    limit: Duration,
    work: impl Future<Output = Result<T, E>>,
) -> Result<T> {
    match tokio::time::timeout(limit, work).await {
        Ok(outcome) => outcome.map_err(Into::into),
        Err(_) => Err(Error::Database(format!(
            "no answer within {} s",
            limit.as_secs()
        ))),
    }
}
