//! Finds where a job's remaining rows are. Only this, from one snapshot, says that a job is done.
//!
//! Without an index it takes a scan of the table, so jobs that ask at the same time share one.

use std::sync::Mutex;

use tokio::sync::oneshot;
use uuid::Uuid;

use super::job_rows::awaits;
use crate::db::heap::{self, Span, Tid};
use crate::db::{Connection, Pool, query};
use crate::domain::Phase;
use crate::error::Result;

#[derive(Debug, Default)]
pub struct Remaining {
    pub spans: Vec<Span>,
    pub rows: u64,
    /// Looked for in validation only.
    pub has_rejected_rows: bool,
}

impl Remaining {
    /// About so many rows, anywhere in a table of so many blocks.
    pub fn anywhere(rows: u64, blocks: u32) -> Self {
        Self {
            spans: heap::spans(blocks),
            rows,
            has_rejected_rows: false,
        }
    }
}

pub struct Locator {
    pool: Pool,
    waiting: Mutex<Vec<Request>>,
}

struct Request {
    job: Uuid,
    phase: Phase,
    reply: oneshot::Sender<Result<Remaining>>,
}

impl Locator {
    pub fn new(pool: Pool) -> Self {
        Self {
            pool,
            waiting: Mutex::default(),
        }
    }

    pub async fn remaining(&self, job: Uuid, phase: Phase) -> Result<Remaining> {
        loop {
            let (reply, mut answer) = oneshot::channel();
            self.waiting
                .lock()
                .expect("not poisoned")
                .push(Request { job, phase, reply });
            let answer = tokio::select! {
                biased;
                answer = &mut answer => answer,
                db = self.pool.acquire() => {
                    self.answer_all(&mut *db?).await;
                    answer.await
                }
            };
            // No answer means that the job which took our request along was stopped.
            if let Ok(answer) = answer {
                return answer;
            }
        }
    }

    async fn answer_all(&self, db: &mut Connection) {
        let requests = std::mem::take(&mut *self.waiting.lock().expect("not poisoned"));
        if requests.is_empty() {
            return;
        }
        let found = scan(db, &requests).await;
        for Request { job, phase, reply } in requests {
            let _ = reply.send(
                found
                    .as_ref()
                    .map(|found| remaining(found, job, phase))
                    .map_err(Clone::clone),
            );
        }
    }
}

/// A job, whether these rows await publishing, whether they are rejected, and their first and last
/// position and their number within one span.
type Group = (Uuid, bool, bool, Tid, Tid, i64);

async fn scan(db: &mut Connection, requests: &[Request]) -> Result<Vec<Group>> {
    let jobs_in = |phase| {
        requests
            .iter()
            .filter(|r| r.phase == phase)
            .map(|r| r.job)
            .collect::<Vec<_>>()
    };
    let (staged, sendable) = (awaits(Phase::Validation), awaits(Phase::Publishing));
    let span = heap::span_number();
    let sql = format!(
        "select job_id, {sendable}, job_row_status = 'VALIDATED_ERROR', min(ctid), max(ctid), count(*)
         from job_row
         where job_id = any($1) and ({staged} or job_row_status = 'VALIDATED_ERROR')
            or job_id = any($2) and {sendable}
         group by 1, 2, 3, case when job_row_status <> 'VALIDATED_ERROR' then {span} end"
    );
    db.plan_for_scans("job_row", 1).await?;
    let mut groups: Vec<Group> = db
        .all(
            query(sql)
                .bind(jobs_in(Phase::Validation))
                .bind(jobs_in(Phase::Publishing)),
        )
        .await?;
    groups.sort_unstable();
    Ok(groups)
}

fn remaining(groups: &[Group], job: Uuid, phase: Phase) -> Remaining {
    let mut remaining = Remaining::default();
    for &(_, _, rejected, first, last, rows) in groups
        .iter()
        .filter(|group| group.0 == job && group.1 == (phase == Phase::Publishing))
    {
        if rejected {
            remaining.has_rejected_rows = true;
        } else {
            remaining.spans.push(first..last.next());
            remaining.rows += rows as u64;
        }
    }
    remaining
}
