//! Holds all publishing together under `max_events_per_second`.

use std::sync::Mutex;
use std::time::Duration;

use tokio::time::Instant;

pub struct Pacer {
    per_second: u32,
    next_turn: Mutex<Instant>,
}

impl Pacer {
    pub fn new(per_second: u32) -> Self {
        Self {
            per_second,
            next_turn: Mutex::new(Instant::now()),
        }
    }

    /// A chunk goes out at once, so it is the largest burst: a tenth of a second's worth.
    pub fn chunk_rows(&self) -> usize {
        (self.per_second as usize / 10).max(1)
    }

    pub async fn wait(&self, events: usize) {
        let turn = {
            let mut next_turn = self.next_turn.lock().expect("not poisoned");
            let turn = Instant::now().max(*next_turn);
            *next_turn = turn + Duration::from_secs(events as u64) / self.per_second;
            turn
        };
        tokio::time::sleep_until(turn).await;
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[tokio::test(start_paused = true)]
    async fn an_idle_spell_earns_no_burst() {
        let pacer = Pacer::new(1000);
        tokio::time::advance(Duration::from_secs(60)).await;
        let began = Instant::now();
        futures_util::future::join_all((0..21).map(|_| pacer.wait(pacer.chunk_rows()))).await;
        assert_eq!(began.elapsed(), Duration::from_secs(2));
    }
}
