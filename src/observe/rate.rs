//! How fast a count has grown in the last minute.

use std::collections::VecDeque;
use std::time::{Duration, Instant};

const SPAN: Duration = Duration::from_secs(60);
const BETWEEN_SAMPLES: Duration = Duration::from_secs(1);

#[derive(Default)]
pub struct Rate {
    samples: VecDeque<(Instant, u64)>,
}

impl Rate {
    /// Notes the count, and returns its growth in a second.
    pub fn update(&mut self, now: Instant, count: u64) -> f64 {
        if (self.samples.back()).is_none_or(|&(at, _)| now - at >= BETWEEN_SAMPLES) {
            self.samples.push_back((now, count));
        }
        while (self.samples.get(1)).is_some_and(|&(at, _)| now - at >= SPAN) {
            self.samples.pop_front();
        }
        let (then, before) = self.samples[0];
        match count.saturating_sub(before) {
            0 => 0.0,
            growth => growth as f64 / (now - then).as_secs_f64(),
        }
    }
}

/// `None` while nothing moves.
pub fn seconds_left(rows: u64, per_second: f64) -> Option<u64> {
    (per_second > 0.0).then(|| (rows as f64 / per_second).round() as u64)
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_fast_start_is_forgotten_after_a_minute() {
        let (mut rate, began) = (Rate::default(), Instant::now());
        let mut at = |second, count| rate.update(began + Duration::from_secs(second), count);
        assert_eq!((at(0, 0), at(1, 10_000)), (0.0, 10_000.0));
        let slow = (2..=90)
            .map(|second| at(second, 10_000 + 5 * second))
            .last();
        assert_eq!(slow, Some(5.0));
        assert_eq!([at(150, 10_450), at(160, 10_450)], [0.0, 0.0]);
    }
}
