//! A connection on which every wait has a deadline, at both ends.

use std::ops::ControlFlow;
use std::pin::pin;
use std::time::Duration;

use bytes::Bytes;
use futures_util::{SinkExt, TryStreamExt};
use tokio_postgres::config::SslMode;
use tokio_postgres::tls::NoTlsStream;
use tokio_postgres::{Client, Config, NoTls, Row};

use super::query::FromRow;
use super::transport::{self, Transport};
use super::{Query, heap, query, refusal};
use crate::error::{Error, Result};
use crate::settings::DatabaseSettings;

/// A scan gets one more time-out for every so many blocks (256 MB).
const SCAN_BLOCKS_PER_TIMEOUT: u32 = 32_768;

pub struct Connection {
    client: Client,
    wire: Wire,
    usual_timeout: Duration,
    pub(super) is_set_for_scans: bool,
    /// Holds locks or a snapshot that a new connection could not get back.
    pub(super) is_irreplaceable: bool,
}

/// The socket is polled by whoever waits for an answer. So rows cross no threads, and dropping the
/// connection hangs up at once.
struct Wire {
    socket: Option<Box<tokio_postgres::Connection<Box<dyn Transport>, NoTlsStream>>>,
    timeout: Duration,
    /// From the start of a statement until it has ended well.
    is_in_doubt: bool,
}

impl Connection {
    pub(super) async fn open(settings: &DatabaseSettings) -> Result<Self> {
        let mut config = Config::new();
        config
            .dbname(&settings.url.database)
            .user(&settings.username)
            .password(&settings.password)
            .application_name("job-processor")
            // The transport has seen to that.
            .ssl_mode(SslMode::Disable);
        let (client, socket) = within(settings.timeout, async {
            let transport = transport::open(&settings.url).await;
            let transport = transport.map_err(|error| Error::Database(error.to_string()))?;
            let session = config.connect_raw(transport, NoTls).await;
            session.map_err(|error| refusal::at_start(error, &settings.url))
        })
        .await?;
        Ok(Self {
            client,
            wire: Wire {
                socket: Some(Box::new(socket)),
                timeout: settings.timeout,
                is_in_doubt: false,
            },
            usual_timeout: settings.timeout,
            is_set_for_scans: false,
            is_irreplaceable: false,
        })
    }

    /// False once a statement has failed, timed out or been abandoned.
    pub(super) fn is_reusable(&self) -> bool {
        !self.wire.is_in_doubt
    }

    /// Passes each row of the result to `visit`. Breaking off spends the connection.
    pub async fn for_each(
        &mut self,
        query: Query<'_>,
        mut visit: impl FnMut(Row) -> Result<ControlFlow<()>>,
    ) -> Result<()> {
        let read = async {
            let rows = self.client.query_typed_raw(&query.sql, query.values);
            let mut rows = pin!(rows.await?);
            while let Some(row) = rows.try_next().await? {
                if visit(row)?.is_break() {
                    return Ok(ControlFlow::Break(()));
                }
            }
            Ok(ControlFlow::Continue(()))
        };
        if self.wire.carry(read).await?.is_break() {
            self.wire.is_in_doubt = true;
        }
        Ok(())
    }

    pub async fn all<T: FromRow>(&mut self, query: Query<'_>) -> Result<Vec<T>> {
        let mut rows = Vec::new();
        let keep = |row| {
            rows.push(T::from_row(&row)?);
            Ok(ControlFlow::Continue(()))
        };
        self.for_each(query, keep).await?;
        Ok(rows)
    }

    pub async fn optional<T: FromRow>(&mut self, query: Query<'_>) -> Result<Option<T>> {
        Ok(self.all(query).await?.pop())
    }

    pub async fn one<T: FromRow>(&mut self, query: Query<'_>) -> Result<T> {
        let row = self.optional(query).await?;
        row.ok_or_else(|| Error::Database("an expected row is missing".into()))
    }

    pub async fn execute(&mut self, query: Query<'_>) -> Result<()> {
        self.for_each(query, |_| Ok(ControlFlow::Continue(())))
            .await
    }

    /// Runs statements that take no values.
    pub async fn script(&mut self, sql: &str) -> Result<()> {
        let run = async { Ok(self.client.batch_execute(sql).await?) };
        self.wire.carry(run).await
    }

    /// Runs a `copy … from stdin` of the data.
    pub async fn copy(&mut self, sql: &str, data: impl IntoIterator<Item = Bytes>) -> Result<()> {
        let copy = async {
            let mut sink = pin!(self.client.copy_in(sql).await?);
            for part in data {
                sink.feed(part).await?;
            }
            Ok(sink.finish().await.map(drop)?)
        };
        self.wire.carry(copy).await
    }

    /// An empty value stands for the server's own.
    pub async fn set(&mut self, settings: &[(&str, &str)]) -> Result<()> {
        let (names, values): (Vec<&str>, Vec<&str>) = settings.iter().copied().unzip();
        let sql =
            "select set_config(name, nullif(value, ''), false) from unnest($1, $2) s (name, value)";
        self.execute(query(sql).bind(names).bind(values)).await
    }

    /// Chunks are read and written by position or key. Statistics are often stale just after
    /// staging, and must not tempt the planner into scanning a table for each one.
    pub async fn plan_for_chunks(&mut self) -> Result<()> {
        self.plan(false, self.usual_timeout).await
    }

    /// Lets the next statements read all of the table, for `patience` times as long as its size
    /// calls for.
    pub async fn plan_for_scans(&mut self, table: &str, patience: u32) -> Result<()> {
        let timeouts = 1 + heap::blocks(self, table).await? / SCAN_BLOCKS_PER_TIMEOUT;
        self.plan(true, self.usual_timeout * patience * timeouts)
            .await
    }

    /// Tells the planner that a scan will return little, whatever stale statistics say. It then
    /// shares the scan between processes.
    pub async fn expect_few_rows(&mut self) -> Result<()> {
        self.set(&[("parallel_tuple_cost", "0")]).await
    }

    /// For a command that a person watches and can interrupt, and that lasts as long as its data.
    pub async fn without_deadlines(&mut self) -> Result<()> {
        self.set(&[
            ("idle_in_transaction_session_timeout", "0"),
            ("idle_session_timeout", "0"),
            ("tcp_user_timeout", "0"),
            ("lock_timeout", "0"),
        ])
        .await?;
        self.plan(true, Duration::from_secs(7 * 86_400)).await
    }

    async fn plan(&mut self, scans: bool, timeout: Duration) -> Result<()> {
        let milliseconds = timeout.as_millis().min(i32::MAX as u128).to_string();
        self.set(&[
            ("statement_timeout", &milliseconds),
            ("enable_seqscan", if scans { "on" } else { "off" }),
            // Parallel workers would not return a span's rows in order.
            (
                "max_parallel_workers_per_gather",
                if scans { "" } else { "0" },
            ),
            ("parallel_tuple_cost", ""),
            ("work_mem", if scans { "64MB" } else { "16MB" }),
        ])
        .await?;
        (self.is_set_for_scans, self.wire.timeout) = (scans, timeout);
        Ok(())
    }
}

impl Wire {
    async fn carry<T>(&mut self, exchange: impl Future<Output = Result<T>>) -> Result<T> {
        let Some(socket) = &mut self.socket else {
            return Err(Error::Database("the connection is closed".into()));
        };
        self.is_in_doubt = true;
        let mut exchange = pin!(exchange);
        // The server's time-out comes first when it can, as it says more.
        let ended = within(self.timeout + Duration::from_secs(1), async {
            tokio::select! {
                biased;
                closed = socket => Ok(Err(closed.err())),
                answer = &mut exchange => answer.map(Ok),
            }
        });
        match ended.await? {
            Ok(answer) => {
                self.is_in_doubt = false;
                Ok(answer)
            }
            Err(cause) => {
                self.socket = None;
                // After a plain hang-up, the server's last words are with the exchange.
                let cause = cause.filter(|cause| !cause.is_closed()).map(Error::from);
                exchange.await.map_err(|error| cause.unwrap_or(error))
            }
        }
    }
}

async fn within<T>(limit: Duration, work: impl Future<Output = Result<T>>) -> Result<T> {
    let late = || Error::Database(format!("no answer within {} s", limit.as_secs()));
    let outcome = tokio::time::timeout(limit, work).await;
    outcome.unwrap_or_else(|_| Err(late()))
}
