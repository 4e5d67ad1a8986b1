//! The rows that stay after the daemon is done with them: read for a report, or deleted.

use std::collections::HashMap;
use std::ops::ControlFlow;

use uuid::Uuid;

use crate::db::{Connection, Query, heap, query};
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
    db.for_each(query(sql).bind(job), |row| {
        Ok(visit(RejectedRow {
            number: row.try_get(0)?,
            row_data: row.try_get(1)?,
            reasons: row.try_get(2)?,
        }))
    })
    .await
}

/// The rows to delete, by their jobs.
#[derive(Default)]
pub struct Unwanted {
    pub all_of: Vec<Uuid>,
    pub rejected_of: Vec<Uuid>,
    /// All but the rows that were sent and wait to be applied.
    pub unsent_of: Vec<Uuid>,
}

const IS_UNWANTED: &str = "job_id = any($1)
    or job_id = any($2) and job_row_status = 'VALIDATED_ERROR'
    or job_id = any($3) and (job_row_status = 'PROCESSED' and validation_error_descriptions <> '') is not true";

impl Unwanted {
    /// How many there are of each job.
    pub async fn count(&self, db: &mut Connection) -> Result<HashMap<Uuid, i64>> {
        db.plan_for_scans("job_row", 1).await?;
        let sql = format!("select job_id, count(*) from job_row where {IS_UNWANTED} group by 1");
        Ok(db.all(self.bound(sql)).await?.into_iter().collect())
    }

    /// Deletes them, one span to a transaction, and returns how many.
    pub async fn delete(&self, db: &mut Connection, on_progress: impl Fn(u64, u64)) -> Result<u64> {
        let find = format!(
            "select {}, count(*) from job_row where {IS_UNWANTED} group by 1 order by 1",
            heap::span_number()
        );
        let delete = format!(
            "with gone as (
                 delete from job_row where ctid >= $4 and ctid < $5 and ({IS_UNWANTED}) is true
                 returning true)
             select count(*) from gone"
        );
        let mut deleted = 0;
        loop {
            db.plan_for_scans("job_row", 1).await?;
            let spans: Vec<(i64, i64)> = db.all(self.bound(find.clone())).await?;
            let found = spans.iter().map(|&(_, rows)| rows as u64).sum::<u64>();
            let (before, total) = (deleted, deleted + found);
            db.plan_for_chunks().await?;
            for span in spans.iter().map(|&(number, _)| heap::span(number as u32)) {
                let delete = self.bound(delete.clone()).bind(span.start).bind(span.end);
                let (rows,): (i64,) = db.one(delete).await?;
                deleted += rows as u64;
                on_progress(deleted, total);
            }
            // Rows that were missed have moved, unless none can be deleted at all.
            if deleted == total || deleted == before {
                return Ok(deleted);
            }
        }
    }

    fn bound(&self, sql: String) -> Query<'_> {
        (query(sql).bind(&self.all_of[..]))
            .bind(&self.rejected_of[..])
            .bind(&self.unsent_of[..])
    }
}
