//! Matches a sample's rows, one for one, with the households that an exercise already has.
//!
//! The server sorts digests of theirs into a temporary file, and each row of ours is looked up in it
//! as it is read. So the user's file is read once, in any order, and memory stays flat.

mod index;
mod keys;

use std::collections::BTreeSet;
use std::io;
use std::sync::{Mutex, MutexGuard};

use anyhow::{Context, bail};
use uuid::Uuid;

pub use crate::store::households::Known;

use crate::db::Connection;
use crate::domain::{Columns, Job, JobStatus, Row};
use crate::job_types::JobType;
use crate::store::households::{self, Digester, Sources};
use crate::store::jobs;
use crate::validation::UnusableRules;
use index::{Index, IndexWriter};
use keys::Keys;

pub struct Comparison {
    /// The columns to match on, each with its slot.
    columns: Vec<(usize, String)>,
    digester: Digester,
    /// `None` while there is nothing to compare with.
    index: Option<Mutex<Index>>,
    keys: Option<Mutex<Keys>>,
}

/// The rows of a file that are there already.
#[derive(Debug, Default, Clone)]
pub struct Overlap {
    pub cases: u64,
    pub in_jobs: u64,
    pub jobs: BTreeSet<Uuid>,
}

impl Comparison {
    /// On the `key` column, or else on all.
    pub fn new(columns: &Columns, key: Option<&str>) -> anyhow::Result<Self> {
        let mut matched = Vec::from_iter(columns.names().iter().cloned().enumerate());
        if let Some(key) = key {
            let slot = columns.slot(key).with_context(|| {
                let names = columns.names().join(", ");
                format!("--key: the survey has no column {key}, only {names}")
            })?;
            matched = vec![matched.swap_remove(slot)];
        }
        Ok(Self {
            columns: matched,
            digester: Digester::default(),
            index: None,
            keys: key.map(|_| Mutex::default()),
        })
    }

    /// Reads the exercise's cases, and the rows that wait in its jobs.
    pub async fn learn(
        &mut self,
        db: &mut Connection,
        exercise: Uuid,
        job_type: &JobType,
    ) -> anyhow::Result<()> {
        let jobs = jobs::of_exercise(db, exercise, job_type.name).await?;
        let unfinished = jobs.iter().filter(|job| may_yet_publish(job));
        let sources = Sources {
            exercise,
            unfinished: &Vec::from_iter(unfinished.map(|job| job.id)),
            cancelled: &jobs::cancelled_in_flight(db, exercise, job_type.name).await?,
        };
        let names = Vec::from_iter(self.columns.iter().map(|(_, name)| name.as_str()));
        let mut writer = IndexWriter::default();
        let push = |digest, known| Ok(writer.push(digest, known)?);
        (households::sorted(db, sources, &names, &self.digester, push).await)
            .context("cannot compare with the exercise's cases")?;
        self.index = writer.finish()?.map(Mutex::new);
        Ok(())
    }

    pub fn has_work(&self) -> bool {
        self.index.is_some() || self.keys.is_some()
    }

    /// The household that the row matches. No other row gets the same one.
    pub fn claim(&self, row: &Row, line: u64) -> io::Result<Option<Known>> {
        if !self.has_work() {
            return Ok(None);
        }
        let cells = self
            .columns
            .iter()
            .map(|&(slot, _)| row.get(slot).unwrap_or_default());
        let digest = self.digester.digest(cells);
        lock(&self.keys).map_or(Ok(()), |mut keys| keys.add(digest, line))?;
        lock(&self.index).map_or(Ok(None), |mut index| index.claim(digest))
    }

    /// To be called once every row has been seen.
    pub fn ensure_keys_differ(&self) -> anyhow::Result<()> {
        let keys = lock(&self.keys).map(|mut keys| std::mem::take(&mut *keys));
        if let Some(repeats) = keys.map(Keys::repeats).transpose()?.flatten() {
            let (key, (line, earlier)) = (&self.columns[0].1, repeats.first);
            bail!(
                "line {line} has the same {key} as line {earlier}, so it is no key; \
                 rows that repeat one: {}",
                repeats.count
            );
        }
        Ok(())
    }

    /// For another reading of the same file.
    pub fn start_over(&self) {
        lock(&self.index)
            .into_iter()
            .for_each(|mut index| index.unclaim_all());
    }
}

fn lock<T>(shared: &Option<Mutex<T>>) -> Option<MutexGuard<'_, T>> {
    (shared.as_ref()).map(|shared| shared.lock().expect("not poisoned"))
}

/// A job that failed on its rules can be retried. A load that was killed never goes on.
fn may_yet_publish(job: &Job) -> bool {
    match job.job_status {
        _ if job.is_cancelled() || job.is_unfinished_load() => false,
        JobStatus::Processed => false,
        JobStatus::ValidatedTotalFailure => UnusableRules::failed(job),
        _ => true,
    }
}

impl Overlap {
    pub fn rows(&self) -> u64 {
        self.cases + self.in_jobs
    }

    pub fn count(&mut self, known: Option<Known>) {
        match known {
            Some(Known::Case(_)) => self.cases += 1,
            Some(Known::InJob(job)) => {
                self.in_jobs += 1;
                self.jobs.insert(job);
            }
            None => {}
        }
    }

    pub fn merge(&mut self, other: Self) {
        self.cases += other.cases;
        self.in_jobs += other.in_jobs;
        self.jobs.extend(other.jobs);
    }
}
