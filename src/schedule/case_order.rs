//! Gives the rows about one case their turns in file order, and holds up no other case.
//!
//! The ranked list comes first: every row that a later one must wait for. A row whose case is busy
//! is parked behind it. A walk of the table then finds each case's last row, and most often its only
//! one. All of this is rebuilt from the rows at each start.

use std::collections::VecDeque;
use std::collections::hash_map::Entry;
use std::sync::{Mutex, MutexGuard};
use std::task::{Poll, Waker};

use foldhash::{HashMap, HashSet};
use futures_util::StreamExt;
use futures_util::stream::{self, FusedStream};
use uuid::Uuid;

use super::event_sender::Event;
use crate::error::Result;
use crate::store::job_rows::{RowKey, Slice};
use crate::store::repeats::Ranked;

/// One request to Pub/Sub.
const ROWS_PER_SLICE: usize = 1_000;
/// Bounds the memory. Past it, the list is read only as parked rows get their turns.
const MOST_PARKED: usize = 100_000;

#[derive(Default)]
pub struct CaseOrder(Mutex<State>);

#[derive(Default)]
struct State {
    /// Each row that has its turn, and its case.
    turns: HashMap<Uuid, Uuid>,
    /// Each busy case, and the rows behind the one that has the turn.
    behind: HashMap<Uuid, VecDeque<RowKey>>,
    parked: usize,
    /// Rows that have their turn and are yet to be read.
    ready: VecDeque<RowKey>,
    /// The rows that the walk must leave alone, even if it read them just before they were done.
    not_for_walk: HashSet<Uuid>,
    waker: Option<Waker>,
}

impl CaseOrder {
    /// What to read, in order. It ends once no case is busy.
    pub fn slices(
        &self,
        mut ranked: Option<Ranked>,
        walk: Vec<Slice>,
    ) -> impl FusedStream<Item = Result<Slice>> + Send {
        let mut walk = walk.into_iter();
        let slices = stream::poll_fn(move |context| {
            let mut state = self.state();
            state.take_from(&mut ranked)?;
            let ready = state.ready.len().min(ROWS_PER_SLICE);
            if ready > 0 {
                let keys = state.ready.drain(..ready).collect();
                return Poll::Ready(Some(Ok(Slice::Placed(keys))));
            }
            if ranked.is_none() && (walk.len() > 0 || state.behind.is_empty()) {
                return Poll::Ready(walk.next().map(Ok));
            }
            state.waker = Some(context.waker().clone());
            Poll::Pending
        });
        slices.fuse()
    }

    /// Makes the case busy with a row that was sent earlier.
    pub fn occupy(&self, case: Uuid, row: Uuid) {
        self.state().occupy(case, row);
    }

    /// Takes out the events, found by the walk, that may not go yet.
    pub fn hold_back(&self, events: &mut Vec<Event>) {
        let state = &mut *self.state();
        events.retain(|Event { row, .. }| {
            if state.not_for_walk.contains(&row.key.id) {
                return false;
            }
            if !state.behind.contains_key(&row.case) {
                return true;
            }
            state.not_for_walk.insert(row.key.id);
            state.offer(row.key, row.case);
            false
        });
    }

    /// These rows are done with, so their cases' next rows may go.
    pub fn release(&self, rows: impl IntoIterator<Item = Uuid>) {
        let state = &mut *self.state();
        for row in rows {
            let Some(case) = state.turns.remove(&row) else {
                continue;
            };
            match state.behind.get_mut(&case).and_then(VecDeque::pop_front) {
                Some(next) => {
                    state.parked -= 1;
                    state.turns.insert(next.id, case);
                    state.ready.push_back(next);
                }
                None => _ = state.behind.remove(&case),
            }
        }
        state.waker.take().into_iter().for_each(Waker::wake);
    }

    fn state(&self) -> MutexGuard<'_, State> {
        self.0.lock().expect("not poisoned")
    }
}

impl State {
    /// Reads on in the list until a slice is ready, and sets it to `None` at its end.
    fn take_from(&mut self, ranked: &mut Option<Ranked>) -> Result<()> {
        while let Some(list) = ranked
            && self.ready.len() < ROWS_PER_SLICE
            && self.parked < MOST_PARKED
        {
            if let Some((key, case)) = list.pop()? {
                self.offer(key, case);
            } else {
                let parked = self.behind.values().flatten().map(|key| key.id);
                self.not_for_walk = self.turns.keys().copied().chain(parked).collect();
                *ranked = None;
            }
        }
        Ok(())
    }

    fn offer(&mut self, key: RowKey, case: Uuid) {
        if let Some(behind) = self.behind.get_mut(&case) {
            behind.push_back(key);
            self.parked += 1;
        } else {
            self.occupy(case, key.id);
            self.ready.push_back(key);
        }
    }

    fn occupy(&mut self, case: Uuid, row: Uuid) {
        if let Entry::Vacant(free) = self.behind.entry(case) {
            free.insert(VecDeque::new());
            self.turns.insert(row, case);
        }
    }
}
