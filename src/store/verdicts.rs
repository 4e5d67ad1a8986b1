//! Records the verdicts on a chunk.
//!
//! Rows and counters change in one statement, so in one transaction that no frozen client can hold
//! open. Each write checks a row's ID and old status, and the counters add what really changed:
//! recording a chunk twice, or from two instances, counts it once.

use uuid::Uuid;

use super::job_rows::{Lookup, RowKey, unzip};
use super::jobs;
use crate::db::{Connection, query};
use crate::domain::Phase;
use crate::error::Result;

#[derive(Debug, Default)]
pub struct Verdicts {
    pub valid: Vec<RowKey>,
    pub rejected: Vec<(RowKey, String)>,
}

/// The rows whose status really changed.
#[derive(Debug, Default, Clone, Copy)]
pub struct Recorded {
    pub rows: u64,
    pub rejected: u64,
}

pub async fn record(db: &mut Connection, job: Uuid, verdicts: &Verdicts) -> Result<Recorded> {
    let mut total = Recorded::default();
    for lookup in [Lookup::Position, Lookup::PrimaryKey] {
        if total.rows < (verdicts.valid.len() + verdicts.rejected.len()) as u64 {
            let (valid, rejected) = write(db, job, verdicts, lookup).await?;
            total.rows += (valid + rejected) as u64;
            total.rejected += rejected as u64;
        }
    }
    Ok(total)
}

async fn write(
    db: &mut Connection,
    job: Uuid,
    verdicts: &Verdicts,
    lookup: Lookup,
) -> Result<(i64, i64)> {
    let (is_valid, wanted) = (lookup.condition(), jobs::wanted(Phase::Validation));
    let is_rejected = match lookup {
        Lookup::Position => "r.ctid = v.tid and (r.id = v.id) is true",
        Lookup::PrimaryKey => "r.id = v.id",
    };
    let sql = format!(
        "with passing as (
             update job_row set job_row_status = 'VALIDATED_OK'
             where {is_valid} and (job_row_status = 'STAGED') is true and {wanted}
             returning true),
         rejecting as (
             update job_row r
             set job_row_status = 'VALIDATED_ERROR', validation_error_descriptions = v.reason
             from unnest($4, $5, $6) v (tid, id, reason)
             where {is_rejected} and (job_row_status = 'STAGED') is true and {wanted}
             returning true),
         changed as materialized (
             select (select count(*) from passing) as valid,
                 (select count(*) from rejecting) as rejected)
         update job set validating_row_number = validating_row_number + valid + rejected,
             error_row_count = error_row_count + rejected, last_updated_at = clock_timestamp()
         from changed
         where id = $1 and valid + rejected > 0
         returning valid, rejected"
    );
    let (valid_tids, valid_ids) = unzip(verdicts.valid.iter().copied());
    let (tids, ids) = unzip(verdicts.rejected.iter().map(|(key, _)| *key));
    let reasons = Vec::from_iter(verdicts.rejected.iter().map(|(_, why)| why.as_bytes()));
    let update = query(sql).bind(job).bind(valid_tids).bind(valid_ids);
    let changed = db.optional(update.bind(tids).bind(ids).bind(reasons));
    Ok(changed.await?.unwrap_or_default())
}
