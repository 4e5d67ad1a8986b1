//! Walking a table by physical position: linear, in need of no index, and disjoint without locks.

use std::ops::{ControlFlow, Range};

use sqlx::encode::IsNull;
use sqlx::error::BoxDynError;
use sqlx::postgres::types::Oid;
use sqlx::postgres::{PgArgumentBuffer, PgHasArrayType, PgRow, PgTypeInfo, PgValueRef};
use sqlx::{Decode, Encode, Postgres, Row, Type};

use super::{Connection, Query, composed, identifier};
use crate::error::Result;

/// 4 MB of table.
pub const SPAN_BLOCKS: u32 = 512;

const HEAVY_ROW_BYTES: usize = 64 << 10;

/// SQL for the number of the [`span`] that a row is in.
pub(super) fn span_number() -> String {
    format!("(ctid::text::point)[0]::int8 / {SPAN_BLOCKS}")
}

/// Where a row is, for now: a table rewrite moves it.
#[derive(Debug, Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
pub struct Tid {
    block: u32,
    offset: u16,
}

impl Tid {
    pub(super) fn next(self) -> Self {
        Self {
            offset: self.offset + 1,
            ..self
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
    let sql = "select pg_relation_size($1::text::regclass) / current_setting('block_size')::int";
    let (blocks,): (i64,) = db.one(sqlx::query(sql).bind(identifier(table))).await?;
    Ok(blocks as u32)
}

/// A scan has the server prune the dead rows from each page that it passes.
pub(super) async fn prune(db: &mut Connection, table: &str, span: &Span) -> Result<()> {
    let sql = format!(
        "select count(*) from {} where ctid >= $1 and ctid < $2",
        identifier(table)
    );
    db.execute(composed(sql).bind(span.start).bind(span.end))
        .await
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
pub struct Filled {
    pub rows: usize,
    pub bytes: usize,
    /// The size of the row that did not fit, or 0.
    pub refused_bytes: usize,
    /// Whether the allowance ended the read, so that more rows may follow.
    pub cut_short: bool,
    furthest: Option<Tid>,
}

impl Filled {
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
pub(super) async fn fill(
    db: &mut Connection,
    query: Query<'_>,
    allowance: Allowance,
    mut take: impl FnMut(&PgRow, usize) -> Result<usize>,
) -> Result<Filled> {
    let (mut filled, mut discarded) = (Filled::default(), 0);
    db.for_each(query, |row| {
        let room = if filled.cut_short {
            0
        } else {
            allowance.bytes - filled.bytes
        };
        let bytes = take(&row, room)?;
        if bytes <= room {
            filled.rows += 1;
            filled.bytes += bytes;
            filled.furthest = filled.furthest.max(Some(row.try_get_unchecked(0)?));
        } else if filled.cut_short {
            discarded += bytes;
        } else {
            (filled.cut_short, filled.refused_bytes) = (true, bytes);
        }
        // The server sends the whole result regardless; past a point, reconnecting is cheaper.
        Ok(if discarded > 4 * allowance.bytes {
            ControlFlow::Break(())
        } else {
            ControlFlow::Continue(())
        })
    })
    .await?;
    filled.cut_short |= filled.rows == allowance.rows;
    Ok(filled)
}

impl Type<Postgres> for Tid {
    fn type_info() -> PgTypeInfo {
        PgTypeInfo::with_oid(Oid(27))
    }
}

impl PgHasArrayType for Tid {
    fn array_type_info() -> PgTypeInfo {
        PgTypeInfo::with_oid(Oid(1010))
    }
}

impl Encode<'_, Postgres> for Tid {
    fn encode_by_ref(&self, buffer: &mut PgArgumentBuffer) -> Result<IsNull, BoxDynError> {
        buffer.extend_from_slice(&self.block.to_be_bytes());
        buffer.extend_from_slice(&self.offset.to_be_bytes());
        Ok(IsNull::No)
    }
}

impl Decode<'_, Postgres> for Tid {
    fn decode(value: PgValueRef<'_>) -> Result<Self, BoxDynError> {
        let [block @ .., high, low]: [u8; 6] = value.as_bytes()?.try_into()?;
        Ok(Self {
            block: u32::from_be_bytes(block),
            offset: u16::from_be_bytes([high, low]),
        })
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    /// A chunk that failed is read again from a span that ends in the middle of a block.
    #[test]
    fn the_rest_of_a_span_of_heavy_rows_stays_within_it() {
        let tid = |block, offset| Tid { block, offset };
        let filled = Filled {
            rows: 1,
            bytes: 1 << 20,
            cut_short: true,
            furthest: Some(tid(3, 1)),
            ..Default::default()
        };
        let rest = |end| filled.split(&mut (tid(3, 0)..end));
        assert_eq!(
            rest(tid(9, 0)),
            [tid(3, 2)..tid(4, 0), tid(4, 0)..tid(9, 0)]
        );
        assert_eq!(rest(tid(3, 5)), [tid(3, 2)..tid(3, 5)]);
        assert_eq!(rest(tid(3, 2)), []);
    }
}
