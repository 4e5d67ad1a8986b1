//! Acknowledgements that are not yet in the database.
//!
//! They are kept for as long as the process lives, through failed writes and lost leadership, and a
//! job records them before it reads another row. So we never send again what was acknowledged to
//! us, and they never add up to more than was in flight.

use std::collections::HashMap;
use std::sync::{Mutex, MutexGuard};

use uuid::Uuid;

use super::event_sender::CaseRow;

#[derive(Default)]
pub struct Receipts(Mutex<HashMap<Uuid, Vec<Vec<CaseRow>>>>);

/// Rows that are still on it when it is dropped count as unrecorded.
pub struct Receipt<'a> {
    pub rows: Vec<CaseRow>,
    job: Uuid,
    receipts: &'a Receipts,
}

impl Receipts {
    pub fn blank(&self, job: Uuid) -> Receipt<'_> {
        Receipt {
            rows: Vec::new(),
            job,
            receipts: self,
        }
    }

    pub fn unrecorded(&self, job: Uuid) -> Option<Receipt<'_>> {
        let mut receipt = self.blank(job);
        receipt.rows = self.by_job().get_mut(&job)?.pop()?;
        Some(receipt)
    }

    /// Forgets the jobs that will send nothing more.
    pub fn keep_only(&self, is_live: impl Fn(Uuid) -> bool) {
        for (job, left) in self
            .by_job()
            .extract_if(|&job, left| left.is_empty() || !is_live(job))
        {
            if let rows @ 1.. = left.iter().map(Vec::len).sum::<usize>() {
                tracing::warn!(job_id = %job, rows, "A job ended with events that were sent and never recorded");
            }
        }
    }

    fn by_job(&self) -> MutexGuard<'_, HashMap<Uuid, Vec<Vec<CaseRow>>>> {
        self.0.lock().expect("not poisoned")
    }
}

impl Drop for Receipt<'_> {
    fn drop(&mut self) {
        if !self.rows.is_empty() {
            let rows = std::mem::take(&mut self.rows);
            (self.receipts.by_job().entry(self.job).or_default()).push(rows);
        }
    }
}
