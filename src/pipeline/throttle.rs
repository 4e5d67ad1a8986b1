//! Keeps no more bytes on their way to a peer than it answers in good time.
//!
//! A request that times out may still arrive, and is sent again. On a slow link, sending more would
//! only make more requests late. So the limit starts small, doubles while answers are prompt, and
//! falls when they are late.

use std::time::Duration;

use tokio::sync::{Mutex, watch};
use tokio::time::Instant;

const FIRST_LIMIT_BYTES: usize = 128 << 10;

pub struct Throttle {
    deadline: Duration,
    /// Waiters are served in order of arrival.
    turn: Mutex<()>,
    state: watch::Sender<State>,
}

struct State {
    limit: usize,
    in_flight: usize,
    timeouts: u64,
}

/// Messages that are on their way, until this is dropped.
pub struct Flight<'a> {
    pub messages: usize,
    throttle: &'a Throttle,
    bytes: usize,
    /// The bytes in flight at the start, these included.
    load: usize,
    began: Instant,
}

impl Throttle {
    pub fn new(deadline: Duration) -> Self {
        Self {
            deadline,
            turn: Mutex::default(),
            state: watch::Sender::new(State {
                limit: FIRST_LIMIT_BYTES,
                in_flight: 0,
                timeouts: 0,
            }),
        }
    }

    /// Waits for room for the first of the messages, and takes as many as fit. Returns `None` if a
    /// request timed out meanwhile, so that a queue for a silent peer does not wait one by one.
    pub async fn admit(&self, sizes: &[usize]) -> Option<Flight<'_>> {
        let mut state = self.state.subscribe();
        let (wanted, timeouts) = (sizes.iter().sum::<usize>(), state.borrow().timeouts);
        let _turn = self.turn.lock().await;
        let ready = |state: &State| {
            state.timeouts > timeouts
                || state.in_flight + wanted.min(state.limit.div_ceil(2)) <= state.limit
        };
        let room = match &*state.wait_for(ready).await.expect("we hold the sender") {
            state if state.timeouts > timeouts => return None,
            state => state.limit - state.in_flight,
        };

        let (mut messages, mut bytes, mut load) = (0, 0, 0);
        for size in sizes {
            if messages > 0 && bytes + size > room {
                break;
            }
            (messages, bytes) = (messages + 1, bytes + size);
        }
        self.state.send_modify(|state| {
            state.in_flight += bytes;
            load = state.in_flight;
        });
        Some(Flight {
            messages,
            throttle: self,
            bytes,
            load,
            began: Instant::now(),
        })
    }
}

impl Flight<'_> {
    /// Returns how long it took.
    pub fn land(self, was_answered: bool) -> Duration {
        let (took, deadline) = (self.began.elapsed(), self.throttle.deadline);
        self.throttle.state.send_modify(|state| {
            if took >= deadline {
                state.limit = state.limit.min(self.load / 8).max(1);
                state.timeouts += 1;
            } else if took > deadline / 2 {
                state.limit = state.limit.min(self.load / 2).max(1);
            } else if was_answered && took < deadline / 4 {
                state.limit = state.limit.saturating_add(self.bytes);
            }
        });
        took
    }
}

impl Drop for Flight<'_> {
    fn drop(&mut self) {
        (self.throttle.state).send_modify(|state| state.in_flight -= self.bytes);
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[tokio::test(start_paused = true)]
    async fn the_limit_follows_how_soon_answers_come() {
        let (throttle, mut kilobytes) = (Throttle::new(Duration::from_secs(20)), Vec::new());
        for seconds in [1, 1, 7, 15, 20, 20, 20, 20, 1, 1, 1] {
            let flight = throttle.admit(&[1 << 10; 1000]).await.unwrap();
            kilobytes.push(flight.messages);
            tokio::time::advance(Duration::from_secs(seconds)).await;
            flight.land(seconds < 20);
        }
        assert_eq!(kilobytes, [128, 256, 512, 512, 256, 32, 4, 1, 1, 1, 2]);
    }

    #[tokio::test(start_paused = true)]
    async fn a_time_out_sends_away_those_who_wait() {
        let throttle = Throttle::new(Duration::from_secs(20));
        let flight = throttle.admit(&[FIRST_LIMIT_BYTES]).await.unwrap();
        let (waiter, ()) = tokio::join!(throttle.admit(&[1]), async {
            tokio::time::sleep(Duration::from_secs(20)).await;
            flight.land(false);
        });
        assert!(waiter.is_none());
    }
}
