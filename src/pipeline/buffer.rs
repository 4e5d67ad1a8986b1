//! The bytes that chunks in flight may hold.
//!
//! Half of the buffer is split evenly into shares, one for each kind of work that can stall by
//! itself: validation, and each topic. The other half goes to whoever asks first. So stalled work
//! can take its own share and the common half, but never another's share.

use std::sync::Arc;

use prometheus_client::metrics::gauge::Gauge;
use tokio::sync::{OwnedSemaphorePermit, Semaphore};

const MAX_CHUNK_BYTES: usize = 4_000_000;

pub struct Buffer {
    common: Part,
    share_bytes: usize,
    in_flight: Gauge,
}

#[derive(Clone)]
pub struct Share {
    own: Part,
    common: Part,
    in_flight: Gauge,
}

#[derive(Clone)]
struct Part {
    free: Arc<Semaphore>,
    bytes: usize,
}

/// Room in the buffer, until it is dropped.
pub struct Reservation {
    permit: OwnedSemaphorePermit,
    in_flight: Gauge,
}

impl Buffer {
    pub fn new(bytes: usize, shares: usize, in_flight: Gauge) -> Self {
        Self {
            common: Part::new(bytes / 2),
            share_bytes: bytes / 2 / shares,
            in_flight,
        }
    }

    /// To be called once for each of the shares.
    pub fn share(&self) -> Share {
        Share {
            own: Part::new(self.share_bytes),
            common: self.common.clone(),
            in_flight: self.in_flight.clone(),
        }
    }
}

impl Share {
    /// The size of an ordinary chunk. A share holds two, so that its work still overlaps.
    pub fn chunk_bytes(&self) -> usize {
        (self.own.bytes / 2).min(MAX_CHUNK_BYTES)
    }

    /// Waiters are served in order of arrival. A row that is larger than the share takes all of it
    /// and overhangs, so that no row is too large to pass.
    pub async fn reserve(&self, bytes: usize) -> Reservation {
        let permit = tokio::select! {
            biased;
            permit = self.common.take(bytes), if bytes <= self.common.bytes => permit,
            permit = self.own.take(bytes.min(self.own.bytes)) => permit,
        };
        self.in_flight.inc_by(permit.num_permits() as i64);
        Reservation {
            permit,
            in_flight: self.in_flight.clone(),
        }
    }
}

impl Part {
    fn new(bytes: usize) -> Self {
        Self {
            free: Arc::new(Semaphore::new(bytes)),
            bytes,
        }
    }

    async fn take(&self, bytes: usize) -> OwnedSemaphorePermit {
        self.free
            .clone()
            .acquire_many_owned(bytes as u32)
            .await
            .expect("never closed")
    }
}

impl Reservation {
    pub fn shrink_to(&mut self, bytes: usize) {
        let spare = self.permit.num_permits().saturating_sub(bytes);
        drop(self.permit.split(spare));
        self.in_flight.dec_by(spare as i64);
    }
}

impl Drop for Reservation {
    fn drop(&mut self) {
        self.shrink_to(0);
    }
}

#[cfg(test)]
mod tests {
    use futures_util::FutureExt;

    use super::*;

    #[test]
    fn a_stalled_share_leaves_the_others_their_own() {
        let in_flight = Gauge::default();
        let buffer = Buffer::new(1200, 3, in_flight.clone());
        let (stalled, other) = (buffer.share(), buffer.share());
        let grab = |share: &Share| {
            Vec::from_iter(std::iter::from_fn(|| share.reserve(100).now_or_never()))
        };

        let (held, also_held) = (grab(&stalled), grab(&other));
        assert_eq!((held.len(), also_held.len(), in_flight.get()), (8, 2, 1000));
        drop((held, also_held));
        assert_eq!(in_flight.get(), 0);
    }

    #[test]
    fn rows_larger_than_the_buffer_pass_one_at_a_time() {
        let share = Buffer::new(1200, 3, Gauge::default()).share();
        let first = share.reserve(5000).now_or_never();
        assert!(first.is_some() && share.reserve(5000).now_or_never().is_none());
    }
}
