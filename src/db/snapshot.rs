//! One snapshot of the database, which several connections share.

use std::sync::Mutex;

use chrono::{DateTime, Utc};
use serde::{Deserialize, Serialize};
use tokio::sync::Semaphore;

use super::heap::{self, Allowance, Usage};
use super::{Connection, Connector, Query, Row, identifier, query};
use crate::error::{Error, Result};

const BEGIN: &str = "begin isolation level repeatable read read only;
                     set local idle_in_transaction_session_timeout = 0";

/// A snapshot, as far as a later one can be compared with it.
#[derive(Debug, Clone, Serialize, Deserialize)]
pub struct Snapshot {
    pub time: DateTime<Utc>,
    /// The cluster, its timeline and the database: transaction IDs mean nothing outside them.
    pub history: String,
    /// Every transaction before this one had ended.
    pub xmin: i64,
    /// No transaction from this one on had ended.
    pub xmax: i64,
}

#[derive(Debug, Clone, PartialEq, Serialize, Deserialize)]
pub struct Column {
    pub name: String,
    #[serde(rename = "type")]
    pub sql_type: String,
}

/// Connections that stay inside the snapshot. Their locks let every writer through, and keep out
/// only a rewrite, which would move rows between spans.
pub struct Readers {
    idle: Mutex<Vec<Connection>>,
    free: Semaphore,
}

/// Takes a snapshot, and returns it with the connection that keeps it and its readers.
///
/// Every reader takes its locks now. Later, it would queue behind a `vacuum full` that waits for us.
pub async fn take(
    connector: &Connector,
    tables: &[&str],
    readers: usize,
) -> Result<(Snapshot, Connection, Readers)> {
    let tables = Vec::from_iter(tables.iter().map(|table| identifier(table))).join(", ");
    let lock = format!("lock table {tables} in access share mode");
    let mut idle = Vec::new();
    for _ in 0..readers {
        idle.push(connector.connect().await?);
    }
    let mut keeper = connector.connect().await?;
    keeper.script(&format!("{BEGIN}; {lock}")).await?;
    let (name, snapshot) = export(&mut keeper).await?;

    let enter = format!("{BEGIN}; set transaction snapshot '{name}'; {lock}");
    for reader in &mut idle {
        reader.script(&enter).await?;
        reader.is_irreplaceable = true;
    }
    let readers = Readers {
        free: Semaphore::new(idle.len()),
        idle: Mutex::new(idle),
    };
    Ok((snapshot, keeper, readers))
}

/// The name by which others can enter the connection's snapshot, and the snapshot.
async fn export(db: &mut Connection) -> Result<(String, Snapshot)> {
    let sql = "select pg_export_snapshot(), statement_timestamp(),
                   concat_ws('/', (pg_control_system()).system_identifier,
                       case when pg_is_in_recovery() then (pg_control_checkpoint()).timeline_id
                            else ('x' || left(pg_walfile_name(pg_current_wal_lsn()), 8))::bit(32)::int end,
                       (select oid from pg_database where datname = current_database())),
                   pg_snapshot_xmin(pg_current_snapshot())::text::int8,
                   pg_snapshot_xmax(pg_current_snapshot())::text::int8";
    let (name, time, history, xmin, xmax) = db.one(query(sql)).await?;
    let snapshot = Snapshot {
        time,
        history,
        xmin,
        xmax,
    };
    Ok((name, snapshot))
}

impl Readers {
    /// [`heap::fill`], on the first reader that comes free. One that fails is not used again.
    pub async fn fill(
        &self,
        query: Query<'_>,
        allowance: Allowance,
        take: impl FnMut(&Row, usize) -> Result<usize>,
    ) -> Result<Usage> {
        let _turn = self.free.acquire().await.expect("never closed");
        let reader = self.idle.lock().expect("not poisoned").pop();
        let mut reader = reader.ok_or_else(|| Error::Database("a reader has failed".into()))?;
        let usage = heap::fill(&mut reader, query, allowance, take).await?;
        self.idle.lock().expect("not poisoned").push(reader);
        Ok(usage)
    }
}

/// The table's OID, which a table that was dropped and made again does not keep, and its columns.
pub async fn describe(db: &mut Connection, table: &str) -> Result<(i64, Vec<Column>)> {
    let sql =
        "select attrelid::int8, attname::text, format_type(atttypid, atttypmod) from pg_attribute
               join pg_class c on c.oid = attrelid and relkind = 'r' and not relhassubclass
               where attrelid = $1::regclass and attnum > 0 and not attisdropped order by attnum";
    let rows: Vec<(i64, String, String)> = db.all(query(sql).bind(identifier(table))).await?;
    // A view or a partitioned table has no blocks of its own, and would come out empty.
    let oid = rows
        .first()
        .ok_or_else(|| Error::Database(format!("{table} is not a plain table")))?
        .0;
    Ok((
        oid,
        rows.into_iter()
            .map(|(_, name, sql_type)| Column { name, sql_type })
            .collect(),
    ))
}
