//! Reads spans of one table as JSON Lines.

use uuid::Uuid;

use crate::db::heap::{Allowance, Span, Usage};
use crate::db::snapshot::{Column, Readers, Snapshot};
use crate::db::{RawValue, Row, identifier, query};
use crate::domain::{ObjectKeys, write_json};
use crate::error::Result;

pub struct TableReader {
    select: String,
    keys: ObjectKeys,
    renderings: Vec<Rendering>,
}

impl TableReader {
    /// With `since`, only rows written by transactions that the earlier snapshot may not have seen.
    pub fn new(table: &str, columns: &[Column], since: Option<&Snapshot>) -> Self {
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
        readers: &Readers,
        span: &Span,
        allowance: Allowance,
    ) -> Result<(Vec<u8>, Usage)> {
        let select = query(&self.select).bind(span.start).bind(span.end);
        let mut lines = Vec::new();
        let take = |row: &Row, room| {
            let start = lines.len();
            self.write_line(row, &mut lines)?;
            let bytes = lines.len() - start;
            lines.truncate(if bytes <= room { start + bytes } else { start });
            Ok(bytes)
        };
        let select = select.bind(allowance.rows as i64);
        let usage = readers.fill(select, allowance, take).await?;
        Ok((lines, usage))
    }

    fn write_line(&self, row: &Row, out: &mut Vec<u8>) -> Result<()> {
        let mut decoded = Ok(());
        let columns = self.renderings.iter().zip(1..);
        self.keys.write(out, columns, |out, (rendering, index)| {
            if let Err(error) = rendering.write(row, index, out) {
                decoded = Err(error);
            }
        });
        out.push(b'\n');
        decoded
    }
}

/// How a column gets to JSON. The commonest types travel in binary and are written here, which
/// takes the larger part of the work off the database.
#[derive(Clone, Copy)]
enum Rendering {
    Uuid,
    Integer,
    BigInteger,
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
            Some("integer") => Self::Integer,
            Some("bigint") => Self::BigInteger,
            Some("text" | "character varying") => Self::Text,
            Some("bytea") => Self::Bytes,
            Some("jsonb") => Self::Json,
            _ => Self::ByServer,
        }
    }

    fn write(self, row: &Row, index: usize, out: &mut Vec<u8>) -> Result<()> {
        match self {
            Self::Uuid => write_json(out, &row.try_get::<_, Option<Uuid>>(index)?),
            Self::Integer => write_json(out, &row.try_get::<_, Option<i32>>(index)?),
            Self::BigInteger => write_json(out, &row.try_get::<_, Option<i64>>(index)?),
            Self::Text => write_json(out, &row.try_get::<_, Option<&str>>(index)?),
            Self::Bytes => match row.try_get::<_, Option<&[u8]>>(index)? {
                Some(bytes) => write_hex(bytes, out),
                None => out.extend_from_slice(b"null"),
            },
            Self::Json | Self::ByServer => out.extend_from_slice(
                row.try_get::<_, Option<RawValue>>(index)?
                    .map_or(b"null", |json| json.0),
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
