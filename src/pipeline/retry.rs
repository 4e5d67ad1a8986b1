//! Capped, jittered back-off, which also keeps a repeating error from flooding the log.

use std::sync::Mutex;
use std::time::Duration;

use prometheus_client::metrics::counter::Counter;
use tokio::time::Instant;

use crate::error::Error;

const FIRST_DELAY: Duration = Duration::from_millis(200);
const LOG_INTERVAL: Duration = Duration::from_secs(30);

/// The run of failures of one piece of work.
pub struct Retry {
    cap: Duration,
    counter: Counter,
    state: Mutex<State>,
}

#[derive(Default)]
struct State {
    failures: u32,
    last_logged: Option<Instant>,
}

impl Retry {
    pub fn new(cap: Duration, counter: Counter) -> Self {
        Self {
            cap,
            counter,
            state: Mutex::default(),
        }
    }

    pub fn succeeded(&self) {
        self.state.lock().expect("not poisoned").failures = 0;
    }

    pub fn failures(&self) -> u32 {
        self.state.lock().expect("not poisoned").failures
    }

    /// Notes that `what` failed, and returns how long to wait before the next try.
    pub fn failed(&self, what: &str, error: &Error) -> Duration {
        self.counter.inc();
        let mut state = self.state.lock().expect("not poisoned");
        let ceiling = FIRST_DELAY
            .saturating_mul(2u32.saturating_pow(state.failures))
            .min(self.cap);
        let delay = ceiling.mul_f64(rand::random_range(0.5..=1.0));
        state.failures = state.failures.saturating_add(1);

        if state
            .last_logged
            .is_none_or(|at| at.elapsed() >= LOG_INTERVAL)
        {
            state.last_logged = Some(Instant::now());
            tracing::warn!(
                cause = %error,
                failures = state.failures,
                retry_in_seconds = delay.as_secs_f64(),
                "{what} failed; will retry until it works"
            );
        }
        delay
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn delays_double_up_to_the_cap_and_start_over_after_a_success() {
        let cap = Duration::from_secs(3);
        let retry = Retry::new(cap, Counter::default());
        let ceilings = [200, 400, 800, 1600]
            .map(Duration::from_millis)
            .into_iter()
            .chain([cap; 100]);
        for ceiling in ceilings {
            assert!((ceiling / 2..=ceiling).contains(&retry.failed("Work", &Error::Panic)));
        }
        retry.succeeded();
        assert!(retry.failed("Work", &Error::Panic) <= FIRST_DELAY);
    }
}
