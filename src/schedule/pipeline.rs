//! Turns slices of a table into chunks, and keeps a bounded number of them in flight.
//!
//! A pipeline asks for one chunk's room at a time, and the buffer and the workers serve in order of
//! arrival. That is all it takes for jobs to take turns.

use std::collections::VecDeque;
use std::panic::AssertUnwindSafe;
use std::sync::atomic::{AtomicUsize, Ordering::Relaxed};
use std::sync::{Arc, Mutex};

use futures_util::FutureExt;
use tokio::sync::Notify;
use tokio::task::JoinSet;
use tokio_util::sync::CancellationToken;

use super::buffer::{Reservation, Share};
use crate::error::{Error, Result};
use crate::store::heap::{Allowance, Filled};

/// How many rows to ask for while their size is unknown.
const FIRST_READ_ROWS: usize = 32;

/// The work to be done on every chunk.
pub trait Stage: Send + Sync + 'static {
    type Slice: Send + 'static;
    type Chunk: Send;

    /// Reads as much of the slice as the allowance admits, and shrinks the slice to that.
    fn read(
        &self,
        slice: &mut Self::Slice,
        allowance: Allowance,
    ) -> impl Future<Output = Result<Read<Self>>> + Send;

    /// After an error, the chunk's slice is read again.
    fn handle(&self, chunk: Self::Chunk) -> impl Future<Output = Result<()>> + Send;
}

pub struct Read<S: Stage + ?Sized> {
    pub chunk: S::Chunk,
    pub filled: Filled,
    pub rest: Vec<S::Slice>,
}

#[derive(Clone, Copy)]
pub struct Limits {
    pub chunk_rows: usize,
    pub chunks_in_flight: usize,
}

pub struct Pipeline<S: Stage> {
    shared: Arc<Shared<S>>,
    /// Starts at one and widens with each success, so a peer in trouble is probed, not flooded.
    window: usize,
}

struct Shared<S: Stage> {
    stage: S,
    share: Share,
    limits: Limits,
    /// Slices to read, each with the size of its first row if that is known to be large.
    backlog: Mutex<VecDeque<(S::Slice, usize)>>,
    backlog_grew: Notify,
    /// How many rows are expected to fill a chunk.
    rows_per_read: AtomicUsize,
}

impl<S: Stage> Pipeline<S> {
    pub fn new(stage: S, share: Share, limits: Limits) -> Self {
        let (backlog, backlog_grew) = Default::default();
        let rows_per_read = FIRST_READ_ROWS.into();
        Self {
            shared: Arc::new(Shared {
                stage,
                share,
                limits,
                backlog,
                backlog_grew,
                rows_per_read,
            }),
            window: 1,
        }
    }

    pub fn stage(&self) -> &S {
        &self.shared.stage
    }

    pub fn limits(&self) -> Limits {
        self.shared.limits
    }

    pub fn extend(&mut self, slices: impl IntoIterator<Item = S::Slice>) {
        self.shared
            .backlog
            .lock()
            .expect("not poisoned")
            .extend(slices.into_iter().map(|slice| (slice, 0)));
    }

    /// Works off the backlog. An error or a stop admits no more chunks, and lets those in flight
    /// finish. What failed stays in the backlog, so another call carries on where this one ended.
    pub async fn drain(&mut self, stop: &CancellationToken) -> Result<()> {
        let mut chunks = JoinSet::new();
        let mut outcome = self.admit(&mut chunks, stop).await;
        while let Some(ended) = chunks.join_next().await {
            outcome = outcome.and(ended.unwrap_or(Err(Error::Panic)));
        }
        outcome.inspect_err(|_| self.window = 1)
    }

    async fn admit(
        &mut self,
        chunks: &mut JoinSet<Result<()>>,
        stop: &CancellationToken,
    ) -> Result<()> {
        let shared = &self.shared;
        loop {
            let ended = if let Some(ended) = chunks.try_join_next() {
                ended
            } else if chunks.len() < self.window
                && let Some((slice, first_row_bytes)) = shared.next()
            {
                let bytes = first_row_bytes.max(shared.share.chunk_bytes());
                let Some(room) = stop.run_until_cancelled(shared.share.reserve(bytes)).await else {
                    shared.put_back(slice, first_row_bytes);
                    return Err(Error::Withdrawn);
                };
                chunks.spawn(shared.clone().run(slice, bytes, room));
                continue;
            } else {
                tokio::select! {
                    biased;
                    ended = chunks.join_next() => match ended {
                        Some(ended) => ended,
                        None => return Ok(()),
                    },
                    () = shared.backlog_grew.notified() => continue,
                }
            };
            ended.unwrap_or(Err(Error::Panic))?;
            self.window = (self.window + 1).min(shared.limits.chunks_in_flight);
        }
    }
}

impl<S: Stage> Shared<S> {
    fn next(&self) -> Option<(S::Slice, usize)> {
        self.backlog.lock().expect("not poisoned").pop_front()
    }

    fn put_back(&self, slice: S::Slice, first_row_bytes: usize) {
        self.backlog
            .lock()
            .expect("not poisoned")
            .push_front((slice, first_row_bytes));
    }

    async fn run(
        self: Arc<Self>,
        mut slice: S::Slice,
        bytes: usize,
        room: Reservation,
    ) -> Result<()> {
        let attempt =
            AssertUnwindSafe(self.read_and_handle(&mut slice, bytes, room)).catch_unwind();
        attempt.await.unwrap_or(Err(Error::Panic)).inspect_err(|_| {
            // The chunk may have been too large to finish in time.
            self.rows_per_read.store(1, Relaxed);
            self.put_back(slice, 0);
        })
    }

    async fn read_and_handle(
        &self,
        slice: &mut S::Slice,
        bytes: usize,
        mut room: Reservation,
    ) -> Result<()> {
        let rows = self.rows_per_read.load(Relaxed).min(self.limits.chunk_rows);
        let Read {
            chunk,
            filled,
            rest,
        } = self.stage.read(slice, Allowance { rows, bytes }).await?;
        room.shrink_to(filled.bytes);
        self.learn(&filled);
        for rest in rest.into_iter().rev() {
            self.put_back(rest, filled.refused_bytes);
            self.backlog_grew.notify_one();
        }
        match filled.rows {
            0 => Ok(()),
            _ => self.stage.handle(chunk).await,
        }
    }

    /// Aims a little short of a full chunk, as rows that do not fit were sent in vain.
    fn learn(&self, filled: &Filled) {
        let rows = filled.rows + usize::from(filled.refused_bytes > 0);
        if let Some(average) = (filled.bytes + filled.refused_bytes).checked_div(rows) {
            let fitting = self.share.chunk_bytes() * 15 / 16 / average.max(1);
            self.rows_per_read.store(fitting.max(1), Relaxed);
        }
    }
}

#[cfg(test)]
mod tests {
    use std::sync::atomic::AtomicBool;

    use super::*;
    use crate::schedule::Buffer;

    /// Each slice is one row; row 7 panics the first time.
    #[derive(Default)]
    struct Fragile {
        has_panicked: AtomicBool,
        handled: Mutex<Vec<u32>>,
    }

    impl Stage for Fragile {
        type Slice = u32;
        type Chunk = u32;

        async fn read(&self, slice: &mut u32, _: Allowance) -> Result<Read<Self>> {
            let mut filled = Filled::default();
            (filled.rows, filled.bytes) = (1, 10);
            Ok(Read {
                chunk: *slice,
                filled,
                rest: Vec::new(),
            })
        }

        async fn handle(&self, row: u32) -> Result<()> {
            assert!(
                row != 7 || self.has_panicked.swap(true, Relaxed),
                "scripted"
            );
            self.handled.lock().unwrap().push(row);
            Ok(())
        }
    }

    #[tokio::test]
    async fn a_panic_is_an_error_and_its_chunk_is_done_on_the_next_try() {
        let share = Buffer::new(1000, 1, Default::default()).share();
        let mut pipeline = Pipeline::new(
            Fragile::default(),
            share,
            Limits {
                chunk_rows: 1,
                chunks_in_flight: 4,
            },
        );
        pipeline.extend(0..20);
        let stop = CancellationToken::new();

        assert!(matches!(pipeline.drain(&stop).await, Err(Error::Panic)));
        pipeline.drain(&stop).await.unwrap();
        let mut handled = pipeline.stage().handled.lock().unwrap().clone();
        handled.sort_unstable();
        assert_eq!(handled, Vec::from_iter(0..20));
    }
}
