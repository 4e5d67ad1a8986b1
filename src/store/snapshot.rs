//! Reads whole tables as JSON, from one snapshot that many connections share.

use chrono::{DateTime, Utc};
use serde::{Deserialize, Serialize};
use sqlx::Row;
use sqlx::postgres::PgRow;
use uuid::Uuid;

use super::heap::{self, Allowance, Filled, Span};
use super::{Connection, composed, identifier};
use crate::domain::{ObjectKeys, write_json};
use crate::error::{Error, Result};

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
    #[serde(skip)]
    name: String,
}

#[derive(Debug, Clone, PartialEq, Serialize, Deserialize)]
pub struct Column {
    pub name: String,
    #[serde(rename = "type")]
    pub sql_type: String,
}

/// Takes a snapshot that lasts as long as the connection. The lock lets every writer through, and
/// keeps out only a rewrite, which would move rows between spans.
pub async fn take(db: &mut Connection, tables: &[&str]) -> Result<Snapshot> {
    let tables: Vec<_> = tables.iter().map(|table| identifier(table)).collect();
    db.set(&[("idle_in_transaction_session_timeout", "0")])
        .await?;
    db.execute(sqlx::query(
        "begin isolation level repeatable read read only",
    ))
    .await?;
    db.execute(composed(format!(
        "lock table {} in access share mode",
        tables.join(", ")
    )))
    .await?;
    let sql = "select pg_export_snapshot(), statement_timestamp(),
                   concat_ws('/', (pg_control_system()).system_identifier,
                       case when pg_is_in_recovery() then (pg_control_checkpoint()).timeline_id
                            else ('x' || left(pg_walfile_name(pg_current_wal_lsn()), 8))::bit(32)::int end,
                       (select oid from pg_database where datname = current_database())),
                   pg_snapshot_xmin(pg_current_snapshot())::text::int8,
                   pg_snapshot_xmax(pg_current_snapshot())::text::int8";
    let (name, time, history, xmin, xmax) = db.one(sqlx::query(sql)).await?;
    Ok(Snapshot {
        time,
        history,
        xmin,
        xmax,
        name,
    })
}

/// The table's OID, which a table that was dropped and made again does not keep, and its columns.
pub async fn describe(db: &mut Connection, table: &str) -> Result<(i64, Vec<Column>)> {
    let sql = "select attrelid::int8, attname::text, format_type(atttypid, atttypmod) from pg_attribute
               join pg_class c on c.oid = attrelid and relkind = 'r' and not relhassubclass
               where attrelid = $1::text::regclass and attnum > 0 and not attisdropped order by attnum";
    let rows: Vec<(i64, String, String)> =
        db.typed(sqlx::query(sql).bind(identifier(table))).await?;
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

/// How a column gets to JSON. The commonest types travel in binary and are written here, which
/// takes the larger part of the work off the database.
#[derive(Clone, Copy)]
enum Rendering {
    Uuid,
    Integer,
    Text,
    Bytes,
    Json,
    ByServer,
}

impl Rendering {
    fn of(column: &Column) -> Self {
        match column.sql_type.split('(').next() {
            _ if column.sql_type.ends_with(']') => Self::ByServer,
            Some("uuid") => Self::Uuid,
            Some("integer" | "bigint") => Self::Integer,
            Some("text" | "character varying") => Self::Text,
            Some("bytea") => Self::Bytes,
            Some("jsonb") => Self::Json,
            _ => Self::ByServer,
        }
    }

    fn write(self, row: &PgRow, index: usize, out: &mut Vec<u8>) -> Result<()> {
        match self {
            Self::Uuid => write_json(out, &row.try_get_unchecked::<Option<Uuid>, _>(index)?),
            Self::Integer => write_json(out, &row.try_get_unchecked::<Option<i64>, _>(index)?),
            Self::Text => write_json(out, &row.try_get_unchecked::<Option<&str>, _>(index)?),
            Self::Bytes => match row.try_get_unchecked::<Option<&[u8]>, _>(index)? {
                Some(bytes) => write_hex(bytes, out),
                None => out.extend_from_slice(b"null"),
            },
            Self::Json | Self::ByServer => out.extend_from_slice(
                row.try_get_unchecked::<Option<&[u8]>, _>(index)?
                    .unwrap_or(b"null"),
            ),
        }
        Ok(())
    }
}

/// As the server writes `bytea` in JSON.
fn write_hex(bytes: &[u8], out: &mut Vec<u8>) {
    let digit = |nibble: u8| b"0123456789abcdef"[usize::from(nibble)];
    out.extend_from_slice(br#""\\x"#);
    out.extend(
        bytes
            .iter()
            .flat_map(|byte| [digit(byte >> 4), digit(byte & 15)]),
    );
    out.push(b'"');
}

/// Reads spans of one table as JSON Lines.
pub struct TableReader {
    enter_snapshot: String,
    select: String,
    keys: ObjectKeys,
    renderings: Vec<Rendering>,
}

impl TableReader {
    /// With `since`, only rows written by transactions that the earlier snapshot may not have seen.
    pub fn new(
        snapshot: &Snapshot,
        table: &str,
        columns: &[Column],
        since: Option<&Snapshot>,
    ) -> Self {
        let selected = columns.iter().map(|column| match Rendering::of(column) {
            Rendering::Json => format!(", {}::text", identifier(&column.name)),
            Rendering::ByServer => format!(", to_jsonb({})::text", identifier(&column.name)),
            _ => format!(", {}", identifier(&column.name)),
        });
        // `age` compares across wraparound. Counting from the oldest transaction that was running
        // also catches its subtransactions, which a snapshot does not list.
        let changed = since.map(|since| {
            format!(
                "and age(xmin) between 0 and age('{}'::xid)",
                since.xmin as u32
            )
        });
        Self {
            enter_snapshot: format!(
                "set transaction snapshot '{}'",
                snapshot.name.replace('\'', "''")
            ),
            select: format!(
                "select ctid{} from {} where ctid >= $1 and ctid < $2 {} limit $3",
                String::from_iter(selected),
                identifier(table),
                changed.unwrap_or_default()
            ),
            keys: ObjectKeys::new(columns.iter().map(|column| &column.name)),
            renderings: columns.iter().map(Rendering::of).collect(),
        }
    }

    pub async fn read(
        &self,
        db: &mut Connection,
        span: &Span,
        allowance: Allowance,
    ) -> Result<(Vec<u8>, Filled)> {
        db.execute(sqlx::query(
            "begin isolation level repeatable read read only",
        ))
        .await?;
        db.execute(composed(self.enter_snapshot.clone())).await?;
        let query = composed(self.select.clone())
            .bind(span.start)
            .bind(span.end)
            .bind(allowance.rows as i64);
        let mut lines = Vec::new();
        let filled = heap::fill(db, query, allowance, |row, room| {
            let start = lines.len();
            let mut decoded = Ok(());
            self.keys.write(
                &mut lines,
                self.renderings.iter().zip(1..),
                |out, (rendering, index)| {
                    if let Err(error) = rendering.write(row, index, out) {
                        decoded = Err(error);
                    }
                },
            );
            decoded?;
            lines.push(b'\n');
            let bytes = lines.len() - start;
            lines.truncate(if bytes <= room { start + bytes } else { start });
            Ok(bytes)
        })
        .await?;
        if db.is_sound() {
            db.execute(sqlx::query("commit")).await?;
        }
        Ok((lines, filled))
    }
}
