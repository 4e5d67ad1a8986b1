//! Records what became of a chunk.
//!
//! Rows and counters change in one statement, so in one transaction that no frozen client can hold
//! open. Each write checks a row's ID and old status, and the counters add what really changed:
//! recording a chunk twice, or from two instances, counts it once.

use uuid::Uuid;

use super::job_rows::{RowKey, awaits};
use super::{Connection, composed, jobs};
use crate::domain::Phase;
use crate::error::Result;

#[derive(Debug, Default)]
pub struct Verdicts {
    /// Rows that were found valid, or whose events were acknowledged.
    pub accepted: Vec<RowKey>,
    pub rejected: Vec<(RowKey, String)>,
}

/// The rows whose state really changed.
#[derive(Debug, Default, Clone, Copy)]
pub struct Recorded {
    pub accepted: u64,
    pub rejected: u64,
    /// Rows deleted that the Java service had published and counted.
    pub swept: u64,
}

impl Recorded {
    pub fn rows(self) -> u64 {
        self.accepted + self.rejected + self.swept
    }
}

#[derive(Clone, Copy)]
enum Lookup {
    Position,
    PrimaryKey,
}

pub async fn record(
    db: &mut Connection,
    job: Uuid,
    phase: Phase,
    verdicts: &Verdicts,
) -> Result<Recorded> {
    let expected = (verdicts.accepted.len() + verdicts.rejected.len()) as u64;
    let mut total = Recorded::default();
    for lookup in [Lookup::Position, Lookup::PrimaryKey] {
        if total.rows() < expected {
            let changed = write(db, job, phase, verdicts, lookup).await?;
            total.accepted += changed.accepted;
            total.rejected += changed.rejected;
            total.swept += changed.swept;
        }
    }
    Ok(total)
}

async fn write(
    db: &mut Connection,
    job: Uuid,
    phase: Phase,
    verdicts: &Verdicts,
    lookup: Lookup,
) -> Result<Recorded> {
    // The subquery and `coalesce` keep the planner from weighing each element of the lists.
    let (is_accepted, is_rejected) = match lookup {
        Lookup::Position => (
            "ctid = any((select $2)::tid[]) and coalesce(id = any($3), false)",
            "r.ctid = v.tid and (r.id = v.id) is true",
        ),
        Lookup::PrimaryKey => ("id = any($3)", "r.id = v.id"),
    };
    let awaits = format!("({}) is true", awaits(phase));
    let (guard, accept, counter) = match phase {
        Phase::Validation => {
            let guard = format!("{awaits} and {}", jobs::wanted(phase));
            let accept = format!(
                "update job_row set job_row_status = 'VALIDATED_OK' where {is_accepted} and {guard}
                 returning true as counts"
            );
            (
                guard,
                accept,
                "validating_row_number = validating_row_number + accepted + rejected",
            )
        }
        // An acknowledged event is a fact, whatever has happened to its job since.
        Phase::Publishing => {
            let accept = format!(
                "delete from job_row where {is_accepted} and {awaits}
                 returning job_row_status = 'VALIDATED_OK' as counts"
            );
            (
                awaits,
                accept,
                "processing_row_number = processing_row_number + accepted",
            )
        }
    };
    let sql = format!(
        "with accepting as ({accept}),
         rejecting as (
             update job_row r set job_row_status = 'VALIDATED_ERROR', validation_error_descriptions = v.reason
             from unnest($4, $5, $6) v (tid, id, reason)
             where {is_rejected} and {guard}
             returning true),
         changed as materialized (
             select count(*) filter (where counts) as accepted, count(*) filter (where not counts) as swept,
                 (select count(*) from rejecting) as rejected
             from accepting)
         update job set {counter}, error_row_count = error_row_count + rejected, last_updated_at = clock_timestamp()
         from changed
         where id = $1 and accepted + rejected + swept > 0
         returning accepted, rejected, swept"
    );

    let (accepted_tids, accepted_ids): (Vec<_>, Vec<_>) = verdicts
        .accepted
        .iter()
        .map(|key| (key.tid, key.id))
        .unzip();
    let (tids, ids, reasons): (Vec<_>, Vec<_>, Vec<_>) = verdicts
        .rejected
        .iter()
        .map(|(key, reason)| (key.tid, key.id, reason.as_bytes()))
        .collect();
    let query = composed(sql)
        .bind(job)
        .bind(accepted_tids)
        .bind(accepted_ids)
        .bind(tids)
        .bind(ids)
        .bind(reasons);
    let (accepted, rejected, swept): (i64, i64, i64) =
        db.typed(query).await?.pop().unwrap_or_default();
    Ok(Recorded {
        accepted: accepted as u64,
        rejected: rejected as u64,
        swept: swept as u64,
    })
}
