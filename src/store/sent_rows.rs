//! What becomes of a row once its event is acknowledged: it is deleted, at once or when applied.
//!
//! A row that waits to be applied is `PROCESSED`, with a note in `validation_error_descriptions`
//! that tells it from one that the Java service sent. As with verdicts, rows and counters change in
//! one statement, and the counters add what really changed.

use uuid::Uuid;

use super::job_rows::{Lookup, RowKey, unzip};
use crate::db::{Connection, query};
use crate::error::{Error, Result};
use crate::validation::{CASE_ID, java};

/// A row whose event is about this case.
#[derive(Debug, Clone, Copy)]
pub struct SentRow {
    pub id: Uuid,
    pub case: Uuid,
}

/// What an acknowledgement does to its row.
#[derive(Clone, Copy)]
pub enum Fate {
    Delete,
    Wait,
}

/// Returns how many rows changed, and how many of those were counted as published just now. Fails
/// if the database has kept a row unsent, as it would be sent again.
pub async fn record(
    db: &mut Connection,
    job: Uuid,
    keys: &[RowKey],
    fate: Fate,
) -> Result<(u64, u64)> {
    let ((tids, ids), mut total) = (unzip(keys.iter().copied()), (0, 0));
    for lookup in [Lookup::Position, Lookup::PrimaryKey] {
        let is_listed = lookup.condition();
        let change = match fate {
            Fate::Delete => format!(
                "delete from job_row
                 where {is_listed} and (job_row_status in ('VALIDATED_OK', 'PROCESSED')) is true
                 returning job_row_status = 'VALIDATED_OK' as counts"
            ),
            Fate::Wait => format!(
                "update job_row set job_row_status = 'PROCESSED', validation_error_descriptions = 'sent'
                 where {is_listed} and (job_row_status = 'VALIDATED_OK') is true
                 returning nullif(job_row_status = 'PROCESSED', false) as counts"
            ),
        };
        let sql = format!(
            "with changing as ({change}),
             changed as materialized (
                 select count(counts) as rows, count(*) filter (where counts) as published from changing)
             update job set processing_row_number = processing_row_number + published,
                 last_updated_at = clock_timestamp()
             from changed where id = $1 and rows > 0
             returning rows, published"
        );
        let write = query(sql).bind(job).bind(&tids[..]).bind(&ids[..]);
        let (rows, published): (i64, i64) = db.optional(write).await?.unwrap_or_default();
        total = (total.0 + rows as u64, total.1 + published as u64);
        if total.0 == keys.len() as u64 {
            return Ok(total);
        }
    }
    ensure_none_left(db, &ids, "VALIDATED_OK").await?;
    Ok(total)
}

/// A trigger or a rule can skip a row without an error.
async fn ensure_none_left(db: &mut Connection, ids: &[Uuid], status: &str) -> Result<()> {
    let sql = "select count(*) from job_row where id = any($1) and (job_row_status = $2) is true";
    match db.one(query(sql).bind(ids).bind(status)).await? {
        (0_i64,) => Ok(()),
        (left,) => Err(Error::Database(format!(
            "{left} published rows were left unchanged; look for a trigger or rule on job_row"
        ))),
    }
}

/// The rows of these jobs that wait to be applied, each with its job.
pub async fn waiting(
    db: &mut Connection,
    jobs: &[Uuid],
    changes_cases: bool,
) -> Result<Vec<(Uuid, SentRow)>> {
    db.plan_for_scans("job_row", 1).await?;
    let sql = "select job_id, id, row_data ->> $2 from job_row
               where job_id = any($1) and job_row_status = 'PROCESSED'
                   and validation_error_descriptions <> ''";
    let select = query(sql).bind(jobs).bind(changes_cases.then_some(CASE_ID));
    let rows: Vec<(Uuid, Uuid, Option<String>)> = db.all(select).await?;
    let sent = rows.into_iter().map(|(job, id, case)| {
        // A new case has its row's ID.
        let case = case.as_deref().and_then(java::parse_uuid).unwrap_or(id);
        (job, SentRow { id, case })
    });
    Ok(sent.collect())
}

pub struct WaitingRow {
    pub id: Uuid,
    pub job: Uuid,
    pub was_sent_again: bool,
}

/// Those of the rows that still wait.
pub async fn still_waiting(db: &mut Connection, ids: &[Uuid]) -> Result<Vec<WaitingRow>> {
    let sql = "select id, job_id, coalesce(validation_error_descriptions = 'sent again', false) from job_row
               where id = any($1) and (job_row_status = 'PROCESSED') is true";
    let row = |(id, job, was_sent_again)| WaitingRow {
        id,
        job,
        was_sent_again,
    };
    Ok(db
        .all(query(sql).bind(ids))
        .await?
        .into_iter()
        .map(row)
        .collect())
}

pub async fn note_sent_again(db: &mut Connection, ids: &[Uuid]) -> Result<()> {
    let sql = "update job_row set validation_error_descriptions = 'sent again'
               where id = any($1) and (job_row_status = 'PROCESSED') is true";
    db.execute(query(sql).bind(ids)).await
}

/// Deletes rows that need wait no longer, and returns how many of them were this job's.
pub async fn delete(db: &mut Connection, job: Uuid, ids: &[Uuid]) -> Result<u64> {
    let sql = "with gone as (
                   delete from job_row where id = any($2) and (job_row_status = 'PROCESSED') is true
                   returning job_id)
               select count(*), count(*) filter (where job_id = $1) from gone";
    let (all, own): (i64, i64) = db.one(query(sql).bind(job).bind(ids)).await?;
    if all < ids.len() as i64 {
        ensure_none_left(db, ids, "PROCESSED").await?;
    }
    Ok(own as u64)
}

/// Deletes waiting rows whose events are lost, and no longer counts them as published.
pub async fn forget(db: &mut Connection, job: Uuid, ids: &[Uuid]) -> Result<()> {
    let sql = "with gone as (
                   delete from job_row where id = any($2) and (job_row_status = 'PROCESSED') is true
                   returning true)
               update job set processing_row_number = processing_row_number - (select count(*) from gone),
                   last_updated_at = clock_timestamp()
               where id = $1";
    db.execute(query(sql).bind(job).bind(ids)).await
}

/// Rejects rows that can never be sent or, if they `were_sent`, were never applied. Those no longer
/// count as published. Returns how many changed.
pub async fn reject(
    db: &mut Connection,
    job: Uuid,
    rows: &[(Uuid, String)],
    were_sent: bool,
) -> Result<u64> {
    let sql = "with rejecting as (
                   update job_row r
                   set job_row_status = 'VALIDATED_ERROR', validation_error_descriptions = v.reason
                   from unnest($2, $3) v (id, reason)
                   where r.id = v.id
                       and (job_row_status = case when $4 then 'PROCESSED' else 'VALIDATED_OK' end) is true
                   returning true),
               changed as materialized (select count(*) as rows from rejecting)
               update job set error_row_count = error_row_count + rows,
                   processing_row_number = processing_row_number - rows * $4::int,
                   last_updated_at = clock_timestamp()
               from changed where id = $1 and rows > 0
               returning rows";
    let (ids, reasons): (Vec<_>, Vec<_>) =
        rows.iter().map(|(id, why)| (*id, why.as_bytes())).unzip();
    let update = query(sql).bind(job).bind(ids).bind(reasons).bind(were_sent);
    let (rejected,): (i64,) = db.optional(update).await?.unwrap_or_default();
    Ok(rejected as u64)
}
