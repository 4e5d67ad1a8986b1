//! Turns slices of a table into chunks, and keeps a bounded number of them in flight.
//!
//! A pipeline asks for one chunk's room at a time, and the buffer and the workers serve in order of
//! arrival. That is all it takes for pipelines to take turns.

use std::collections::VecDeque;
use std::panic::AssertUnwindSafe;
use std::sync::atomic::{AtomicUsize, Ordering::Relaxed};
use std::sync::{Arc, Mutex, MutexGuard};

use futures_util::stream::{self, FusedStream};
use futures_util::{FutureExt, StreamExt};
use tokio::sync::{Notify, watch};
use tokio::task::{JoinError, JoinSet};
use tokio_util::sync::CancellationToken;
use tracing::Instrument;

use super::buffer::{Reservation, Share};
use crate::db::heap::{Allowance, Usage};
use crate::error::{Error, Result};

/// How many rows to ask for while their size is unknown.
const FIRST_READ_ROWS: usize = 32;

/// What is done with every chunk.
pub trait Work: Send + Sync + 'static {
    type Slice: Send + 'static;
    type Chunk: Send;

    /// Reads as much of the slice as the allowance admits, and shrinks the slice to that.
    fn read(
        &self,
        slice: &mut Self::Slice,
        allowance: Allowance,
    ) -> impl Future<Output = Result<Read<Self::Slice, Self::Chunk>>> + Send;

    /// After an error, the next [`Pipeline::drain`] reads the chunk's slice again.
    fn handle(&self, chunk: Self::Chunk) -> impl Future<Output = Result<()>> + Send;
}

pub struct Read<Slice, Chunk> {
    pub chunk: Chunk,
    pub usage: Usage,
    pub rest: Vec<Slice>,
}

#[derive(Clone, Copy)]
pub struct Limits {
    pub chunk_rows: usize,
    pub chunks_in_flight: usize,
}

/// A bound on the rows in flight together with those that are `taken` further on. No chunk is read
/// until it fits, so a full window holds none of the buffer.
pub struct Window {
    pub rows: usize,
    pub taken: watch::Receiver<usize>,
}

/// Slices that are all known beforehand.
pub fn slices<S>(all: Vec<S>) -> impl FusedStream<Item = Result<S>> + Unpin {
    stream::iter(all).map(Ok).fuse()
}

pub struct Pipeline<W: Work> {
    shared: Arc<Shared<W>>,
    limits: Limits,
    window: Window,
    /// How many chunks may be in flight. It starts at one and grows with each success, so a peer in
    /// trouble is probed, not flooded.
    width: usize,
    rows_in_flight: usize,
}

struct Shared<W: Work> {
    work: W,
    share: Share,
    /// Slices to read next, each with the size of its first row if that is known to be large.
    backlog: Mutex<VecDeque<(W::Slice, usize)>>,
    backlog_grew: Notify,
    /// How many rows are expected to fill a chunk.
    rows_per_read: AtomicUsize,
}

struct Ended<Slice> {
    slice: Slice,
    allowance: Allowance,
    outcome: Result<()>,
}

impl<W: Work> Pipeline<W> {
    pub fn new(work: W, share: Share, limits: Limits) -> Self {
        let shared = Shared {
            work,
            share,
            backlog: Mutex::default(),
            backlog_grew: Notify::new(),
            rows_per_read: FIRST_READ_ROWS.into(),
        };
        let unbounded = Window {
            rows: usize::MAX,
            taken: watch::channel(0).1,
        };
        Self {
            shared: Arc::new(shared),
            limits,
            window: unbounded,
            width: 1,
            rows_in_flight: 0,
        }
    }

    pub fn bound_by(&mut self, window: Window) {
        // Small chunks keep the window nearly full.
        self.limits.chunk_rows = self.limits.chunk_rows.min(window.rows.div_ceil(10));
        self.window = window;
    }

    /// Works off the slices. An error or a stop admits no more chunks, and lets those in flight
    /// finish. What failed is kept, so another call carries on where this one ended.
    pub async fn drain(
        &mut self,
        slices: &mut (impl FusedStream<Item = Result<W::Slice>> + Unpin),
        stop: &CancellationToken,
    ) -> Result<()> {
        let mut chunks = JoinSet::new();
        let admitted = stop.run_until_cancelled(self.admit(slices, &mut chunks));
        let mut outcome = admitted.await.unwrap_or(Err(Error::Withdrawn));
        while let Some(ended) = chunks.join_next().await {
            outcome = outcome.and(self.collect(ended));
        }
        outcome.inspect_err(|_| self.width = 1)
    }

    async fn admit(
        &mut self,
        slices: &mut (impl FusedStream<Item = Result<W::Slice>> + Unpin),
        chunks: &mut JoinSet<Ended<W::Slice>>,
    ) -> Result<()> {
        let shared = self.shared.clone();
        loop {
            while let Some(ended) = chunks.try_join_next() {
                self.collect(ended)?;
            }
            let next = shared.backlog().front().map(|&(_, first_row)| first_row);
            if next.is_none() && chunks.is_empty() && slices.is_terminated() {
                return Ok(());
            }
            let taken = *self.window.taken.borrow_and_update() + self.rows_in_flight;
            let free = self.window.rows.saturating_sub(taken);
            let wanted = (shared.rows_per_read.load(Relaxed)).min(self.limits.chunk_rows);
            // While a chunk is in flight, it is worth waiting for room for a whole one.
            let rows = if chunks.is_empty() {
                wanted.min(free)
            } else {
                wanted
            };
            let has_room = chunks.len() < self.width && (1..=free).contains(&rows);

            if has_room && let Some(first_row_bytes) = next {
                let bytes = first_row_bytes.max(shared.share.chunk_bytes());
                let room = shared.share.reserve(bytes).await;
                let (slice, _) = shared.backlog().pop_front().expect("only we take from it");
                let chunk = shared.clone().run(slice, Allowance { rows, bytes }, room);
                chunks.spawn(chunk.in_current_span());
                self.rows_in_flight += rows;
                continue;
            }
            tokio::select! {
                biased;
                Some(ended) = chunks.join_next() => self.collect(ended)?,
                slice = slices.next(), if next.is_none() && !slices.is_terminated() => {
                    shared.backlog().extend(slice.transpose()?.map(|slice| (slice, 0)));
                }
                Ok(()) = self.window.taken.changed() => {}
                () = shared.backlog_grew.notified() => {}
            }
        }
    }

    fn collect(&mut self, ended: Result<Ended<W::Slice>, JoinError>) -> Result<()> {
        let ended = ended.map_err(|_| Error::Withdrawn)?;
        self.rows_in_flight -= ended.allowance.rows;
        if ended.outcome.is_ok() {
            self.width = (self.width + 1).min(self.limits.chunks_in_flight);
        } else {
            // The chunk may have been too large to finish in time.
            self.shared.rows_per_read.store(1, Relaxed);
            self.shared.backlog().push_front((ended.slice, 0));
        }
        ended.outcome
    }
}

impl<W: Work> Shared<W> {
    fn backlog(&self) -> MutexGuard<'_, VecDeque<(W::Slice, usize)>> {
        self.backlog.lock().expect("not poisoned")
    }

    async fn run(
        self: Arc<Self>,
        mut slice: W::Slice,
        allowance: Allowance,
        room: Reservation,
    ) -> Ended<W::Slice> {
        let attempt = AssertUnwindSafe(self.read_and_handle(&mut slice, allowance, room));
        let outcome = attempt.catch_unwind().await.unwrap_or(Err(Error::Panic));
        Ended {
            slice,
            allowance,
            outcome,
        }
    }

    async fn read_and_handle(
        &self,
        slice: &mut W::Slice,
        allowance: Allowance,
        mut room: Reservation,
    ) -> Result<()> {
        let Read { chunk, usage, rest } = self.work.read(slice, allowance).await?;
        room.shrink_to(usage.bytes);
        self.learn(&usage);
        for rest in rest.into_iter().rev() {
            self.backlog().push_front((rest, usage.refused_bytes));
            self.backlog_grew.notify_one();
        }
        match usage.rows {
            0 => Ok(()),
            _ => self.work.handle(chunk).await,
        }
    }

    /// Aims a little short of a full chunk, as rows that do not fit were sent in vain.
    fn learn(&self, usage: &Usage) {
        let rows = usage.rows + usize::from(usage.refused_bytes > 0);
        if let Some(average) = (usage.bytes + usage.refused_bytes).checked_div(rows) {
            let fitting = self.share.chunk_bytes() * 15 / 16 / average.max(1);
            self.rows_per_read.store(fitting.max(1), Relaxed);
        }
    }
}

#[cfg(test)]
mod tests {
    use std::sync::atomic::AtomicBool;
    use std::time::Duration;

    use super::*;
    use crate::pipeline::Buffer;

    /// Each slice is one row, which is taken further on; row 7 panics the first time.
    struct Fragile {
        has_panicked: AtomicBool,
        handled: Arc<Mutex<Vec<u32>>>,
        taken: watch::Sender<usize>,
    }

    impl Work for Fragile {
        type Slice = u32;
        type Chunk = u32;

        async fn read(&self, slice: &mut u32, _: Allowance) -> Result<Read<u32, u32>> {
            let mut usage = Usage::default();
            (usage.rows, usage.bytes) = (1, 10);
            Ok(Read {
                chunk: *slice,
                usage,
                rest: Vec::new(),
            })
        }

        async fn handle(&self, row: u32) -> Result<()> {
            let survives = row != 7 || self.has_panicked.swap(true, Relaxed);
            assert!(survives, "scripted");
            self.handled.lock().unwrap().push(row);
            self.taken.send_modify(|taken| *taken += 1);
            Ok(())
        }
    }

    fn pipeline(taken: &watch::Sender<usize>) -> (Pipeline<Fragile>, Arc<Mutex<Vec<u32>>>) {
        let handled = Arc::<Mutex<_>>::default();
        let work = Fragile {
            has_panicked: false.into(),
            handled: handled.clone(),
            taken: taken.clone(),
        };
        let limits = Limits {
            chunk_rows: 1,
            chunks_in_flight: 4,
        };
        let share = Buffer::new(1000, 1, Default::default()).share();
        (Pipeline::new(work, share, limits), handled)
    }

    #[tokio::test]
    async fn a_panic_is_an_error_and_its_chunk_is_done_on_the_next_try() {
        let (mut pipeline, handled) = pipeline(&watch::Sender::new(0));
        let (mut rows, stop) = (slices(Vec::from_iter(0..20)), CancellationToken::new());

        let first = pipeline.drain(&mut rows, &stop).await;
        assert!(matches!(first, Err(Error::Panic)));
        pipeline.drain(&mut rows, &stop).await.unwrap();
        handled.lock().unwrap().sort_unstable();
        assert_eq!(*handled.lock().unwrap(), Vec::from_iter(0..20));
    }

    #[tokio::test(start_paused = true)]
    async fn a_full_window_admits_only_what_has_left_it() {
        let taken = watch::Sender::new(0);
        let (mut pipeline, handled) = pipeline(&taken);
        pipeline.bound_by(Window {
            rows: 5,
            taken: taken.subscribe(),
        });
        let (mut rows, stop) = (slices(Vec::from_iter(10..30)), CancellationToken::new());
        let mut drain = std::pin::pin!(pipeline.drain(&mut rows, &stop));

        for expected in [5, 8, 11] {
            let waited = tokio::time::timeout(Duration::from_secs(1), &mut drain).await;
            assert!(waited.is_err());
            assert_eq!(handled.lock().unwrap().len(), expected);
            taken.send_modify(|taken| *taken -= 3);
        }
    }
}
