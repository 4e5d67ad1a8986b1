//! Reads a chunk of a job's rows.

use std::collections::HashSet;

use uuid::Uuid;

use super::jobs;
use crate::db::heap::{self, Allowance, Span, Tid, Usage};
use crate::db::{Connection, query};
use crate::domain::{Columns, MAX_ROW_BYTES, Phase, Row, UnreadableRow};
use crate::error::{Error, Result};

/// What a row in flight costs beside its JSON: its event's header, and the client's bookkeeping.
const ROW_OVERHEAD_BYTES: usize = 1024;

/// A row's identity, and a hint at where to find it again.
#[derive(Debug, Clone, Copy, PartialEq)]
pub struct RowKey {
    pub id: Uuid,
    pub tid: Tid,
}

pub struct JobRow {
    pub key: RowKey,
    pub sent_by: Option<Sender>,
    row_data: Result<String, UnreadableRow>,
}

#[derive(Clone, Copy, PartialEq)]
pub enum Sender {
    /// The row waits to be applied.
    Us,
    /// The Java service deletes only at the end of a job.
    Java,
}

impl JobRow {
    pub fn cells<'a>(&'a self, columns: &Columns) -> Result<Row<'a>, UnreadableRow> {
        columns.read(self.row_data.as_ref().map_err(|unreadable| *unreadable)?)
    }
}

/// Some of a job's rows.
#[derive(Debug, PartialEq)]
pub enum Slice {
    Within(Span),
    /// Rows by position. Those that have moved are left for a slice by ID.
    Placed(Vec<RowKey>),
    Named(Vec<Uuid>),
    /// No rows, but a look at a span that was written a moment ago. That has the server prune its
    /// pages while they are still in its cache and dirty. Left to the last scan of the job, pruning
    /// would write the whole table out once more.
    Tidy(Span),
}

impl Slice {
    /// Each span, and then its tidying once so many more have been begun.
    pub fn tidy_walk(spans: &[Span], lag: usize) -> Vec<Self> {
        let step = |front: usize| {
            let trailing = front.checked_sub(lag).map(|back| spans[back].clone());
            let leading = spans.get(front).cloned();
            leading
                .map(Self::Within)
                .into_iter()
                .chain(trailing.map(Self::Tidy))
        };
        (0..spans.len() + lag).flat_map(step).collect()
    }

    /// Shrinks the slice to what was read, and returns the rest of it.
    pub fn split(&mut self, read: &[JobRow], usage: &Usage) -> Vec<Self> {
        match self {
            Self::Within(span) => usage.split(span).into_iter().map(Self::Within).collect(),
            Self::Placed(keys) if read.len() < keys.len() => {
                let found = ids_of(read);
                let rest = keys.extract_if(.., |key| !found.contains(&key.id));
                vec![match usage.cut_short {
                    true => Self::Placed(rest.collect()),
                    false => Self::Named(rest.map(|key| key.id).collect()),
                }]
            }
            Self::Named(ids) if usage.cut_short && read.len() < ids.len() => {
                let found = ids_of(read);
                let rest = ids.extract_if(.., |id| !found.contains(id));
                vec![Self::Named(rest.collect())]
            }
            _ => Vec::new(),
        }
    }

    /// The rows that a slice by ID, once split, names and the table no longer has.
    pub fn missing(&self, read: &[JobRow]) -> Vec<Uuid> {
        match self {
            Self::Named(ids) if read.len() < ids.len() => {
                let found = ids_of(read);
                Vec::from_iter(ids.iter().copied().filter(|id| !found.contains(id)))
            }
            _ => Vec::new(),
        }
    }
}

fn ids_of(rows: &[JobRow]) -> HashSet<Uuid> {
    rows.iter().map(|row| row.key.id).collect()
}

/// How a statement finds the rows whose positions are `$2` and whose IDs are `$3`. Position is
/// twice as fast, and misses a row that a rewrite of the table has moved.
#[derive(Clone, Copy)]
pub(super) enum Lookup {
    Position,
    PrimaryKey,
}

impl Lookup {
    pub(super) fn condition(self) -> &'static str {
        match self {
            // The subquery and `coalesce` keep the planner from weighing each element of the lists.
            Self::Position => "ctid = any((select $2)::tid[]) and coalesce(id = any($3), false)",
            Self::PrimaryKey => "id = any($3)",
        }
    }
}

pub(super) fn unzip(keys: impl IntoIterator<Item = RowKey>) -> (Vec<Tid>, Vec<Uuid>) {
    keys.into_iter().map(|key| (key.tid, key.id)).unzip()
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
) -> Result<(Vec<JobRow>, Usage)> {
    // The server keeps back JSON that could not fit, and tells us only its size.
    let (awaits, wanted, rows) = (awaits(phase), jobs::wanted(phase), allowance.rows);
    let fits = allowance.bytes.min(MAX_ROW_BYTES);
    let select = |in_slice: &str| {
        query(format!(
            "select ctid, id, is_ours,
                 case when octet_length(json) > {fits} then octet_length(json) end,
                 case when octet_length(json) <= {fits} then json end
             from (select ctid, id, coalesce(row_data::text, '') as json,
                       case when job_row_status = 'PROCESSED'
                            then coalesce(validation_error_descriptions <> '', false) end as is_ours
                   from job_row
                   where {in_slice} and (job_id = $1 and {awaits}) is true and {wanted}
                   limit {rows}) chunk"
        ))
        .bind(job)
    };
    let select = match slice {
        Slice::Within(span) => select("ctid >= $2 and ctid < $3")
            .bind(span.start)
            .bind(span.end),
        Slice::Placed(keys) => {
            let (tids, ids) = unzip(keys.iter().copied());
            select(Lookup::Position.condition()).bind(tids).bind(ids)
        }
        Slice::Named(ids) => select("id = any($2)").bind(ids.as_slice()),
        Slice::Tidy(span) => {
            heap::prune(db, "job_row", std::slice::from_ref(span)).await?;
            return Ok(Default::default());
        }
    };

    let mut rows = Vec::new();
    let usage = heap::fill(db, select, allowance, |row, room| {
        let json: Option<&str> = row.try_get(4)?;
        let size = match json {
            Some(json) => json.len(),
            None => row.try_get::<_, i32>(3)? as usize,
        };
        let bytes = ROW_OVERHEAD_BYTES + if size > MAX_ROW_BYTES { 0 } else { size };
        if bytes <= room {
            let is_ours: Option<bool> = row.try_get(2)?;
            rows.push(JobRow {
                key: RowKey {
                    tid: row.try_get(0)?,
                    id: row.try_get(1)?,
                },
                sent_by: is_ours.map(|ours| if ours { Sender::Us } else { Sender::Java }),
                row_data: json.map(String::from).ok_or(UnreadableRow::TooLarge),
            });
        }
        Ok(bytes)
    })
    .await?;
    if rows.is_empty() && !usage.cut_short && !jobs::is_wanted(db, job, phase).await? {
        return Err(Error::Withdrawn);
    }
    Ok((rows, usage))
}

#[cfg(test)]
mod tests {
    use super::Slice::{self, Tidy, Within};
    use crate::db::heap::span;

    #[test]
    fn each_span_is_read_once_and_tidied_in_turn() {
        let expected = [
            Within(span(0)),
            Within(span(1)),
            Within(span(2)),
            Tidy(span(0)),
            Within(span(3)),
            Tidy(span(1)),
            Tidy(span(2)),
            Tidy(span(3)),
        ];
        assert_eq!(Slice::tidy_walk(&[0, 1, 2, 3].map(span), 2), expected);
    }
}
