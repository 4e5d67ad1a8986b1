//! One job's way to the workers' connections, which keeps its blocked writes out of others' way.

use std::ops::{Deref, DerefMut};
use std::sync::{Arc, Mutex};
use std::time::Instant;

use tokio::sync::{Semaphore, SemaphorePermit};
use uuid::Uuid;

use crate::db::heap::Allowance;
use crate::db::{Connection, Pool, Pooled};
use crate::domain::Phase;
use crate::error::{Error, Result};
use crate::pipeline::Read;
use crate::store::job_rows::{self, JobRow, Slice};

pub struct Workers {
    shared: Arc<Pool>,
    /// For jobs whose last write failed, as the next may well wait for a lock again.
    for_troubled: Arc<Pool>,
    /// One fewer than the workers, so that a job whose writes are blocked leaves one to the others.
    writers: Semaphore,
    last_write: Mutex<Result<(), (Instant, Error)>>,
}

pub struct Writer<'a> {
    db: Pooled<'a>,
    workers: &'a Workers,
    _turn: SemaphorePermit<'a>,
}

impl Workers {
    pub fn new(shared: Arc<Pool>, for_troubled: Arc<Pool>, workers: usize) -> Self {
        Self {
            shared,
            for_troubled,
            writers: Semaphore::new((workers - 1).max(1)),
            last_write: Mutex::new(Ok(())),
        }
    }

    pub async fn reader(&self) -> Result<Pooled<'_>> {
        self.shared.acquire().await
    }

    pub async fn read(
        &self,
        job: Uuid,
        phase: Phase,
        slice: &mut Slice,
        allowance: Allowance,
    ) -> Result<Read<Slice, Vec<JobRow>>> {
        let mut db = self.reader().await?;
        let (chunk, usage) = job_rows::read(&mut db, job, phase, slice, allowance).await?;
        let rest = slice.split(&chunk, &usage);
        Ok(Read { chunk, usage, rest })
    }

    /// A write that queued behind one that failed fails with it, and so frees its chunk at once.
    pub async fn writer(&self) -> Result<Writer<'_>> {
        let asked = Instant::now();
        let turn = self.writers.acquire().await.expect("never closed");
        let pool = match &*self.last_write.lock().expect("not poisoned") {
            Ok(()) => &self.shared,
            Err((failed, error)) if *failed > asked => return Err(error.clone()),
            Err(_) => &self.for_troubled,
        };
        Ok(Writer {
            db: pool.acquire().await?,
            workers: self,
            _turn: turn,
        })
    }
}

impl Writer<'_> {
    /// Gives the connection back, and passes on how its write went.
    pub fn note<T>(self, outcome: Result<T>) -> Result<T> {
        let failure = |error: &Error| (Instant::now(), error.clone());
        let noted = outcome.as_ref().map(drop).map_err(failure);
        *self.workers.last_write.lock().expect("not poisoned") = noted;
        outcome
    }
}

impl Deref for Writer<'_> {
    type Target = Connection;

    fn deref(&self) -> &Connection {
        &self.db
    }
}

impl DerefMut for Writer<'_> {
    fn deref_mut(&mut self) -> &mut Connection {
        &mut self.db
    }
}
