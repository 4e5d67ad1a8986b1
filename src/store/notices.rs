//! How the leader tells commands which jobs it is publishing, and how far they have been applied.
//!
//! We may add no table, and counting a job's waiting rows takes a scan. But every session can read
//! `pg_locks`. So a notice is a shared advisory lock with two keys: the first bits of the job's ID,
//! and the news. It costs no write, and vanishes with the leader.

use std::collections::HashSet;
use std::sync::Arc;

use tokio::sync::Mutex;
use uuid::Uuid;

use crate::db::{Connection, query};
use crate::domain::{Following, Stall};
use crate::error::Result;

/// The low bits of the news are 0 for a job that is not followed, 1 for one that moves, and higher
/// for each kind of stall. The others count the rows applied.
const STATE_BITS: u32 = 3;
const FIRST_STALL: u32 = 2;

/// That the leader may be sending a job's events.
#[derive(Debug, Clone, Copy, PartialEq)]
pub struct Notice(pub Option<Following>);

type Keys = (i32, i32);

pub struct NoticeBoard {
    session: Arc<Mutex<Connection>>,
    shown: HashSet<Keys>,
}

impl NoticeBoard {
    pub(super) fn new(session: Arc<Mutex<Connection>>) -> Self {
        Self {
            session,
            shown: HashSet::new(),
        }
    }

    /// Puts these up, and then takes the others down.
    pub async fn show(&mut self, notices: impl IntoIterator<Item = (Uuid, Notice)>) -> Result<()> {
        let keys = |(job, notice): (Uuid, Notice)| (job_key(job), notice.encode());
        let wanted: HashSet<Keys> = notices.into_iter().map(keys).collect();
        if wanted == self.shown {
            return Ok(());
        }
        let new = wanted.difference(&self.shown).map(|&(a, b)| (a, b, true));
        let old = self.shown.difference(&wanted).map(|&(a, b)| (a, b, false));
        let (jobs, news, goes_up): (Vec<_>, Vec<_>, Vec<_>) = new.chain(old).collect();
        let sql = "select case when goes_up then pg_try_advisory_lock_shared(job, news)
                               else pg_advisory_unlock_shared(job, news) end
                   from unnest($1, $2, $3) notice (job, news, goes_up)";
        let change = query(sql).bind(jobs).bind(news).bind(goes_up);
        self.session.lock().await.execute(change).await?;
        self.shown = wanted;
        Ok(())
    }
}

/// The leader's notice about the job, if there is one.
pub async fn read(db: &mut Connection, job: Uuid) -> Result<Option<Notice>> {
    let sql = "select max(objid::int8) from pg_locks
               where locktype = 'advisory' and objsubid = 2 and mode = 'ShareLock' and classid = $1::oid
                   and database = (select oid from pg_database where datname = current_database())";
    let (news,): (Option<i64>,) = db.one(query(sql).bind(job_key(job))).await?;
    Ok(news.map(|news| Notice::decode(news as u32)))
}

fn job_key(job: Uuid) -> i32 {
    job.as_fields().0 as i32
}

impl Notice {
    fn encode(self) -> i32 {
        let Some(Following { applied, stall }) = self.0 else {
            return 0;
        };
        let applied = applied.min(u64::from(u32::MAX >> STATE_BITS)) as u32;
        (applied << STATE_BITS | stall.map_or(1, |stall| FIRST_STALL + stall as u32)) as i32
    }

    fn decode(news: u32) -> Self {
        let state = news % (1 << STATE_BITS);
        let is_it = |stall: &Stall| FIRST_STALL + *stall as u32 == state;
        Self((state > 0).then(|| Following {
            applied: (news >> STATE_BITS).into(),
            stall: Stall::ALL.into_iter().find(is_it),
        }))
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn every_notice_reads_as_it_was_written() {
        let stalls = Stall::ALL.map(Some).into_iter().chain([None]);
        let followed = stalls.flat_map(|stall| {
            [0, 1, 30_000_000, 536_870_911].map(|applied| Some(Following { applied, stall }))
        });
        for notice in followed.chain([None]).map(Notice) {
            assert_eq!(Notice::decode(notice.encode() as u32), notice);
        }
    }
}
