//! Walking a table by physical position: linear, in need of no index, and disjoint without locks.

use std::ops::{ControlFlow, Range};

use bytes::{BufMut, BytesMut};
use tokio_postgres::types::{FromSql, IsNull, ToSql, Type, accepts, to_sql_checked};

use super::{Connection, Query, Row, identifier, query};
use crate::error::Result;

/// 4 MB of table.
pub const SPAN_BLOCKS: u32 = 512;

const HEAVY_ROW_BYTES: usize = 64 << 10;

/// SQL for the number of the [`span`] that a row is in.
pub fn span_number() -> String {
    format!("(ctid::text::point)[0]::int8 / {SPAN_BLOCKS}")
}

/// Where a row is, for now: a table rewrite moves it.
#[derive(Debug, Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
pub struct Tid {
    block: u32,
    offset: u16,
}

impl Tid {
    pub fn block(self) -> u32 {
        self.block
    }

    pub fn next(self) -> Self {
        Self {
            offset: self.offset + 1,
            ..self
        }
    }

    pub fn to_bytes(self) -> [u8; 6] {
        let ([a, b, c, d], [e, f]) = (self.block.to_be_bytes(), self.offset.to_be_bytes());
        [a, b, c, d, e, f]
    }

    pub fn from_bytes([block @ .., high, low]: [u8; 6]) -> Self {
        Self {
            block: u32::from_be_bytes(block),
            offset: u16::from_be_bytes([high, low]),
        }
    }
}

pub type Span = Range<Tid>;

pub fn span(number: u32) -> Span {
    let start = |number: u32| Tid {
        block: number.saturating_mul(SPAN_BLOCKS),
        offset: 0,
    };
    start(number)..start(number + 1)
}

/// The spans that cover a table of so many blocks.
pub fn spans(blocks: u32) -> Vec<Span> {
    (0..blocks.div_ceil(SPAN_BLOCKS)).map(span).collect()
}

pub fn blocks_in(span: &Span) -> u32 {
    span.end.block - span.start.block
}

pub async fn blocks(db: &mut Connection, table: &str) -> Result<u32> {
    let sql = "select pg_relation_size($1::regclass) / current_setting('block_size')::int";
    let (blocks,): (i64,) = db.one(query(sql).bind(identifier(table))).await?;
    Ok(blocks as u32)
}

/// A scan has the server prune the dead rows from each page that it passes.
pub async fn prune(db: &mut Connection, table: &str, spans: &[Span]) -> Result<()> {
    let sql = format!(
        "select (select count(*) from {} where ctid >= first and ctid < past)
         from unnest($1, $2) span (first, past)",
        identifier(table)
    );
    let (starts, ends): (Vec<_>, Vec<_>) = spans.iter().map(|it| (it.start, it.end)).unzip();
    db.execute(query(sql).bind(starts).bind(ends)).await
}

/// The most that one read may bring back. Blocks do not bound it: large values are compressed or
/// stored elsewhere.
#[derive(Debug, Clone, Copy)]
pub struct Allowance {
    pub rows: usize,
    pub bytes: usize,
}

/// How much of its allowance a read used.
#[derive(Debug, Default)]
pub struct Usage {
    pub rows: usize,
    pub bytes: usize,
    /// The size of the row that did not fit, or 0.
    pub refused_bytes: usize,
    /// Whether the allowance ended the read, so that more rows may follow.
    pub cut_short: bool,
    furthest: Option<Tid>,
}

impl Usage {
    /// Shortens the span to what was read, and returns the rest of it.
    pub fn split(&self, span: &mut Span) -> Vec<Span> {
        if !self.cut_short {
            return Vec::new();
        }
        let next = self.furthest.map_or(span.start, Tid::next);
        let end = std::mem::replace(&mut span.end, next);
        // Rows that are stored out of line can fill a great many chunks from one span. Parting the rest
        // at the next block lets several workers read them.
        let is_heavy = self.furthest.is_some() && self.bytes / self.rows > HEAVY_ROW_BYTES;
        let middle = if is_heavy {
            end.min(Tid {
                block: next.block + 1,
                offset: 0,
            })
        } else {
            end
        };
        [next..middle, middle..end]
            .into_iter()
            .filter(|part| !part.is_empty())
            .collect()
    }
}

/// Runs a query that selects `ctid` first and is limited to the allowance's rows. `take` is given
/// each row and the bytes that are left; it returns the row's size, and keeps the row if that fits.
///
/// A span's rows come in order only while the connection plans for chunks.
pub async fn fill(
    db: &mut Connection,
    query: Query<'_>,
    allowance: Allowance,
    mut take: impl FnMut(&Row, usize) -> Result<usize>,
) -> Result<Usage> {
    let (mut usage, mut discarded) = (Usage::default(), 0);
    let may_hang_up = !db.is_irreplaceable;
    db.for_each(query, |row| {
        let room = if usage.cut_short {
            0
        } else {
            allowance.bytes - usage.bytes
        };
        let bytes = take(&row, room)?;
        if bytes <= room {
            usage.rows += 1;
            usage.bytes += bytes;
            usage.furthest = usage.furthest.max(Some(row.try_get(0)?));
        } else if usage.cut_short {
            discarded += bytes;
        } else {
            (usage.cut_short, usage.refused_bytes) = (true, bytes);
        }
        // The server sends the whole result regardless; past a point, reconnecting is cheaper.
        Ok(if may_hang_up && discarded > 4 * allowance.bytes {
            ControlFlow::Break(())
        } else {
            ControlFlow::Continue(())
        })
    })
    .await?;
    usage.cut_short |= usage.rows == allowance.rows;
    Ok(usage)
}

type Coded<T> = Result<T, Box<dyn std::error::Error + Sync + Send>>;

impl ToSql for Tid {
    fn to_sql(&self, _: &Type, out: &mut BytesMut) -> Coded<IsNull> {
        out.put_slice(&self.to_bytes());
        Ok(IsNull::No)
    }

    accepts!(TID);
    to_sql_checked!();
}

impl FromSql<'_> for Tid {
    fn from_sql(_: &Type, bytes: &[u8]) -> Coded<Self> {
        Ok(Self::from_bytes(bytes.try_into()?))
    }

    accepts!(TID);
}

#[cfg(test)]
mod tests {
    use super::*;

    /// A chunk that failed is read again from a span that ends in the middle of a block.
    #[test]
    fn the_rest_of_a_span_of_heavy_rows_stays_within_it() {
        let tid = |block, offset| Tid { block, offset };
        let usage = Usage {
            rows: 1,
            bytes: 1 << 20,
            cut_short: true,
            furthest: Some(tid(3, 1)),
            ..Default::default()
        };
        let rest = |end| usage.split(&mut (tid(3, 0)..end));
        assert_eq!(
            rest(tid(9, 0)),
            [tid(3, 2)..tid(4, 0), tid(4, 0)..tid(9, 0)]
        );
        assert_eq!(rest(tid(3, 5)), [tid(3, 2)..tid(3, 5)]);
        assert_eq!(rest(tid(3, 2)), []);
    }
}
