//! Reads a chunk of a job's rows.
//!
//! `(…) is true` around a condition keeps the planner off any index on it.

use std::collections::HashSet;

use sqlx::Row as _;
use uuid::Uuid;

use super::heap::{self, Allowance, Filled, Span, Tid};
use super::{Connection, Query, composed, jobs};
use crate::domain::{Columns, MAX_ROW_BYTES, Phase, Row, UnreadableRow};
use crate::error::{Error, Result};

/// What a row in flight costs beside its JSON: its event's header, and the client's bookkeeping.
const ROW_OVERHEAD_BYTES: usize = 1024;

/// A row's identity, and a hint at where to find it again.
#[derive(Debug, Clone, Copy)]
pub struct RowKey {
    pub id: Uuid,
    pub(super) tid: Tid,
}

pub struct JobRow {
    pub key: RowKey,
    /// Published by the Java service, which deletes only at the end of a job.
    pub already_published: bool,
    row_data: Result<String, UnreadableRow>,
}

impl JobRow {
    pub fn cells<'a>(&'a self, columns: &Columns) -> Result<Row<'a>, UnreadableRow> {
        columns.read(self.row_data.as_ref().map_err(|unreadable| *unreadable)?)
    }
}

/// Some of a job's rows. No row is in two slices of one pass.
#[derive(Debug)]
pub enum Slice {
    /// The rows in a span whose line number leaves remainder `stripe` when divided by `stripes`.
    Striped {
        span: Span,
        stripe: i32,
        stripes: i32,
    },
    Listed(Vec<Uuid>),
    /// No rows, but a look at a span that was written a moment ago. That has the server prune its
    /// pages while they are still in its cache and dirty. Left to the last scan of the job, pruning
    /// would write the whole table out once more.
    Tidy(Span),
}

impl Slice {
    pub fn whole(span: Span) -> Self {
        Self::Striped {
            span,
            stripe: 0,
            stripes: 1,
        }
    }

    /// Shrinks the slice to what was read, and returns the rest of it.
    pub fn split(&mut self, read: &[JobRow], filled: &Filled) -> Vec<Self> {
        match self {
            Self::Striped {
                span,
                stripe,
                stripes,
            } => filled
                .split(span)
                .into_iter()
                .map(|span| Self::Striped {
                    span,
                    stripe: *stripe,
                    stripes: *stripes,
                })
                .collect(),
            Self::Listed(ids) if filled.cut_short && read.len() < ids.len() => {
                let read: HashSet<Uuid> = read.iter().map(|row| row.key.id).collect();
                vec![Self::Listed(
                    ids.extract_if(.., |id| !read.contains(id)).collect(),
                )]
            }
            Self::Listed(_) | Self::Tidy(_) => Vec::new(),
        }
    }
}

/// The condition on a row that still has this phase ahead of it.
pub(super) fn awaits(phase: Phase) -> &'static str {
    match phase {
        Phase::Validation => "job_row_status = 'STAGED'",
        Phase::Publishing => "job_row_status in ('VALIDATED_OK', 'PROCESSED')",
    }
}

/// Reads nothing, and fails with [`Error::Withdrawn`], once the job has left the phase.
pub async fn read(
    db: &mut Connection,
    job: Uuid,
    phase: Phase,
    slice: &Slice,
    allowance: Allowance,
) -> Result<(Vec<JobRow>, Filled)> {
    let query = match slice {
        Slice::Striped {
            span,
            stripe,
            stripes,
        } => {
            let (within, among) = (
                "ctid >= $4 and ctid < $5",
                "abs(original_row_line_number % $6) = $7",
            );
            select(job, phase, allowance, within, among)
                .bind(span.start)
                .bind(span.end)
                .bind(stripes)
                .bind(stripe)
        }
        Slice::Listed(ids) => select(job, phase, allowance, "id = any($4)", "true").bind(ids),
        Slice::Tidy(span) => {
            return heap::prune(db, "job_row", span)
                .await
                .map(|()| Default::default());
        }
    };

    let mut rows = Vec::new();
    let filled = heap::fill(db, query, allowance, |row, room| {
        let json: Option<&str> = row.try_get_unchecked(4)?;
        let size = json.map_or_else(
            || row.try_get_unchecked(3).map(|size: i32| size as usize),
            |json| Ok(json.len()),
        )?;
        let bytes = ROW_OVERHEAD_BYTES + if size > MAX_ROW_BYTES { 0 } else { size };
        if bytes <= room {
            rows.push(JobRow {
                key: RowKey {
                    tid: row.try_get_unchecked(0)?,
                    id: row.try_get_unchecked(1)?,
                },
                already_published: row.try_get_unchecked::<Option<bool>, _>(2)?.is_some(),
                row_data: json.map(String::from).ok_or(UnreadableRow::TooLarge),
            });
        }
        Ok(bytes)
    })
    .await?;
    if rows.is_empty() && !filled.cut_short && !jobs::is_wanted(db, job, phase).await? {
        return Err(Error::Withdrawn);
    }
    Ok((rows, filled))
}

/// `within` says where to look, and `among` which of the rows there to take. The server keeps back
/// JSON that could not fit, and tells us only its size. What is usually null costs nothing to send.
fn select<'a>(
    job: Uuid,
    phase: Phase,
    allowance: Allowance,
    within: &str,
    among: &str,
) -> Query<'a> {
    let (awaits, wanted) = (awaits(phase), jobs::wanted(phase));
    composed(format!(
        "select ctid, id, nullif(published, false), case when octet_length(json) > $3 then octet_length(json) end,
             case when octet_length(json) <= $3 then json end
         from (select ctid, id, job_row_status = 'PROCESSED' as published, coalesce(row_data::text, '') as json
               from job_row
               where {within} and ({among} and job_id = $1 and {awaits}) is true and {wanted}
               limit $2) chunk"
    ))
    .bind(job)
    .bind(allowance.rows as i64)
    .bind(allowance.bytes.min(MAX_ROW_BYTES) as i32)
}
