//! Spreads a chunk's updates over several writes, so that most of its rows are updated in place.
//!
//! Freshly staged pages are full, so an update moves its row and inserts into the random primary
//! key. Once a few rows have moved out of a page and it has been pruned, as many more fit in their
//! place, again and again. A stripe is so many rows of each page.
//!
//! Stripes that are lost cost only time: their rows are still `STAGED`, and the next pass finds them.

use std::collections::VecDeque;
use std::sync::atomic::{AtomicUsize, Ordering::Relaxed};
use std::sync::{Arc, Mutex, MutexGuard};

use crate::db::heap::Span;
use crate::store::job_rows::RowKey;

const STRIPES: usize = 7;
/// A smaller job would not repay the extra writes.
const FEWEST_ROWS: u64 = 2_000;
/// A write adds at most one chunk, which needs `STRIPES` more turns. Taking more keeps the queue short.
const CHUNKS_PER_WRITE: usize = STRIPES + 2;

/// Counts the writes of all jobs. A page can be pruned only when every older transaction has ended,
/// which is likely once each worker has written twice more.
#[derive(Clone)]
pub struct WriteClock {
    writes: Arc<AtomicUsize>,
    lag: usize,
}

impl WriteClock {
    pub fn new(workers: usize) -> Self {
        Self {
            writes: Arc::default(),
            lag: 2 * workers,
        }
    }
}

/// What is left to write of one chunk. After its last stripe it takes one more turn, just to be
/// pruned while it is cached and dirty: a later scan would have it written out twice.
pub struct Striped {
    pub span: Span,
    stripes: VecDeque<Vec<RowKey>>,
}

impl Striped {
    fn split_off(rows: &mut Vec<RowKey>) -> Option<Self> {
        let span = rows.first()?.tid..rows.last()?.tid.next();
        let mut stripes = VecDeque::from(vec![Vec::new(); STRIPES]);
        for page in rows.chunk_by(|a, b| a.tid.block() == b.tid.block()) {
            let parts = page.chunks(page.len().div_ceil(STRIPES));
            (stripes.iter_mut().zip(parts)).for_each(|(stripe, part)| stripe.extend(part));
        }
        stripes.retain(|stripe| !stripe.is_empty());
        *rows = stripes.pop_front()?;
        Some(Self { span, stripes })
    }

    /// Moves the next stripe to `rows`. Returns itself if there was one.
    pub fn advance(mut self, rows: &mut Vec<RowKey>) -> Option<Self> {
        rows.extend(self.stripes.pop_front()?);
        Some(self)
    }
}

/// One job's chunks that wait for their next turn, each with the time when it is due.
pub struct StripeQueue {
    clock: WriteClock,
    job_rows: u64,
    waiting: Mutex<VecDeque<(usize, Striped)>>,
}

impl StripeQueue {
    pub fn new(clock: WriteClock, job_rows: u64) -> Self {
        Self {
            clock,
            job_rows,
            waiting: Mutex::default(),
        }
    }

    /// Leaves the first stripe in `rows`, which are in order of position, and returns the others.
    pub fn split(&self, rows: &mut Vec<RowKey>) -> Option<Striped> {
        (self.job_rows >= FEWEST_ROWS).then(|| Striped::split_off(rows))?
    }

    /// To be called after each write, with the chunks that it left unfinished.
    pub fn wrote(&self, unfinished: impl IntoIterator<Item = Striped>) {
        let due = self.clock.writes.fetch_add(1, Relaxed) + self.clock.lag;
        (self.waiting()).extend(unfinished.into_iter().map(|chunk| (due, chunk)));
    }

    /// As many of the chunks that are due as one write should take.
    pub fn take_due(&self) -> Vec<Striped> {
        let (now, mut waiting) = (self.clock.writes.load(Relaxed), self.waiting());
        let due = std::iter::from_fn(|| waiting.pop_front_if(|(due, _)| *due <= now));
        Vec::from_iter(due.take(CHUNKS_PER_WRITE).map(|(_, chunk)| chunk))
    }

    /// Every chunk, in a group for each write. It is for when the job has no write under way.
    pub fn take_all(&self) -> Vec<Vec<Striped>> {
        let mut waiting = self.waiting();
        let mut chunks = waiting.drain(..).map(|(_, chunk)| chunk);
        let group = || Some(Vec::from_iter(chunks.by_ref().take(CHUNKS_PER_WRITE)));
        Vec::from_iter(std::iter::from_fn(group).take_while(|group| !group.is_empty()))
    }

    fn waiting(&self) -> MutexGuard<'_, VecDeque<(usize, Striped)>> {
        self.waiting.lock().expect("not poisoned")
    }
}

#[cfg(test)]
mod tests {
    use uuid::Uuid;

    use super::*;
    use crate::db::heap::Tid;

    fn rows(pages: u8, rows_a_page: u8) -> Vec<RowKey> {
        let key = |page, row| RowKey {
            id: Uuid::new_v4(),
            tid: Tid::from_bytes([0, 0, 0, page, 0, row]),
        };
        Vec::from_iter((0..pages).flat_map(|page| (1..=rows_a_page).map(move |row| key(page, row))))
    }

    #[test]
    fn every_row_is_in_one_stripe_and_no_stripe_outgrows_the_room_that_the_first_made() {
        for rows_a_page in 2..=60 {
            let all = rows(200, rows_a_page);
            let mut written = all.clone();
            let mut rest = Striped::split_off(&mut written);
            let first = written.len();
            assert_eq!(first, 200 * usize::from(rows_a_page).div_ceil(STRIPES));
            while let Some(chunk) = rest {
                let before = written.len();
                rest = chunk.advance(&mut written);
                assert!(written.len() - before <= first);
            }
            written.sort_by_key(|row| row.tid);
            assert_eq!(written, all);
        }
    }

    #[test]
    fn a_chunk_is_due_after_the_writes_of_any_job() {
        let clock = WriteClock::new(2);
        let [ours, other] = [(); 2].map(|()| StripeQueue::new(clock.clone(), FEWEST_ROWS));
        ours.wrote(ours.split(&mut rows(100, 10)));
        for _ in 1..4 {
            assert!(ours.take_due().is_empty());
            other.wrote([]);
        }
        assert_eq!((other.take_due().len(), ours.take_due().len()), (0, 1));
    }
}
