//! The rows that stay after the daemon is done with them: read for a report, or deleted.

use std::ops::ControlFlow;

use sqlx::Row;
use uuid::Uuid;

use super::{Connection, composed, heap};
use crate::error::Result;

pub struct RejectedRow<'a> {
    pub number: i32,
    /// Empty if the row has none.
    pub row_data: &'a str,
    pub reasons: &'a [u8],
}

/// Streams a job's rejected rows in the file's order, until `visit` breaks off.
pub async fn rejected(
    db: &mut Connection,
    job: Uuid,
    mut visit: impl FnMut(RejectedRow) -> ControlFlow<()>,
) -> Result<()> {
    db.without_deadlines().await?;
    let sql = "select original_row_line_number, coalesce(row_data::text, ''), coalesce(validation_error_descriptions, '')
               from job_row where job_id = $1 and job_row_status = 'VALIDATED_ERROR'
               order by original_row_line_number, id";
    db.for_each(sqlx::query(sql).bind(job), |row| {
        Ok(visit(RejectedRow {
            number: row.try_get(0)?,
            row_data: row.try_get(1)?,
            reasons: row.try_get(2)?,
        }))
    })
    .await
}

/// Deletes all of a job's rows, one span to a transaction, and returns how many.
pub async fn delete(db: &mut Connection, job: Uuid, on_progress: impl Fn(u64, u64)) -> Result<u64> {
    let mut deleted = 0;
    loop {
        db.plan_for_scans().await?;
        let sql = format!(
            "select {}, count(*) from job_row where job_id = $1 group by 1 order by 1",
            heap::span_number()
        );
        let spans: Vec<(i64, i64)> = db.typed(composed(sql).bind(job)).await?;
        let (before, total) = (
            deleted,
            deleted + spans.iter().map(|&(_, rows)| rows as u64).sum::<u64>(),
        );
        db.plan_for_chunks().await?;
        for span in spans
            .into_iter()
            .map(|(number, _)| heap::span(number as u32))
        {
            let sql = "with gone as (
                           delete from job_row where ctid >= $2 and ctid < $3 and (job_id = $1) is true returning true)
                       select count(*) from gone";
            let (rows,): (i64,) = db
                .one(sqlx::query(sql).bind(job).bind(span.start).bind(span.end))
                .await?;
            deleted += rows as u64;
            on_progress(deleted, total);
        }
        if deleted == before {
            return Ok(deleted);
        }
    }
}
