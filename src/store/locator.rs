//! Finds where a job's remaining rows are. Only this, from one snapshot, says that a job is done.
//!
//! Without an index it takes a scan of the table, so jobs that ask at the same time share one. A
//! crowd of jobs ends at about the same time, so there the first to ask waits a little for the rest.

use std::sync::{Arc, Mutex};
use std::time::Duration;

use tokio::sync::{oneshot, watch};
use tokio::time::{Instant, timeout};
use uuid::Uuid;

use super::job_rows::awaits;
use crate::db::heap::{self, Span, Tid};
use crate::db::{Connection, Pool, query};
use crate::domain::Phase;
use crate::error::Result;

/// So many running jobs are worth waiting for.
const CROWD: usize = 8;
const LONGEST_WAIT: Duration = Duration::from_secs(2);
/// What a scan is taken to last until one has been timed.
const FIRST_GUESS: Duration = Duration::from_millis(20);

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
    crowd: watch::Sender<Crowd>,
    last_scan: Mutex<Duration>,
}

#[derive(Default)]
struct Crowd {
    members: usize,
    requests: Vec<Request>,
}

struct Request {
    job: Uuid,
    phase: Phase,
    reply: oneshot::Sender<Result<Remaining>>,
}

/// A running job's use of the locator.
pub struct Member {
    locator: Arc<Locator>,
    job: Uuid,
    phase: Phase,
}

impl Member {
    pub async fn remaining(&self) -> Result<Remaining> {
        let (locator, job, phase) = (&*self.locator, self.job, self.phase);
        loop {
            let (reply, mut answer) = oneshot::channel();
            let request = Request { job, phase, reply };
            (locator.crowd).send_modify(|crowd| crowd.requests.push(request));
            let turn = async {
                _ = timeout(LONGEST_WAIT, locator.wait_for_company()).await;
                locator.pool.acquire().await
            };
            let answer = tokio::select! {
                biased;
                answer = &mut answer => answer,
                db = turn => {
                    locator.answer_all(&mut *db?).await;
                    answer.await
                }
            };
            // No answer means that the job which took our request along was stopped.
            if let Ok(answer) = answer {
                return answer;
            }
        }
    }
}

impl Drop for Member {
    fn drop(&mut self) {
        self.locator.crowd.send_modify(|crowd| crowd.members -= 1);
    }
}

impl Locator {
    pub fn new(pool: Pool) -> Self {
        Self {
            pool,
            crowd: watch::Sender::default(),
            last_scan: Mutex::new(FIRST_GUESS),
        }
    }

    pub fn join(self: &Arc<Self>, job: Uuid, phase: Phase) -> Member {
        self.crowd.send_modify(|crowd| crowd.members += 1);
        let locator = self.clone();
        Member {
            locator,
            job,
            phase,
        }
    }

    async fn answer_all(&self, db: &mut Connection) {
        let mut requests = Vec::new();
        (self.crowd).send_modify(|crowd| requests = std::mem::take(&mut crowd.requests));
        if requests.is_empty() {
            return;
        }
        let began = Instant::now();
        let found = scan(db, &requests).await;
        if found.is_ok() {
            *self.last_scan.lock().expect("not poisoned") = began.elapsed();
        }
        for Request { job, phase, reply } in requests {
            let _ = reply.send(
                found
                    .as_ref()
                    .map(|found| remaining(found, job, phase))
                    .map_err(Clone::clone),
            );
        }
    }

    /// Ends once every job has asked, or none has for as long as a scan takes.
    async fn wait_for_company(&self) {
        let mut crowd = self.crowd.subscribe();
        let patience = *self.last_scan.lock().expect("not poisoned");
        let expects_more = |it: &Crowd| it.members >= CROWD && it.requests.len() < it.members;
        while expects_more(&crowd.borrow_and_update()) {
            if timeout(patience, crowd.changed()).await.is_err() {
                return;
            }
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
    db.expect_few_rows().await?;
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
