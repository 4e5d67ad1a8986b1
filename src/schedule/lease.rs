use std::sync::{Arc, Mutex};

use tokio::time::Instant;

/// Until when this instance is sure that it leads. A process that was frozen wakes with chunks in
/// hand and its timers yet to fire, so each chunk looks at the clock itself before it is sent.
#[derive(Clone)]
pub struct Lease(Arc<Mutex<Instant>>);

impl Lease {
    pub fn until(expiry: Instant) -> Self {
        Self(Arc::new(Mutex::new(expiry)))
    }

    pub fn extend(&self, expiry: Instant) {
        *self.0.lock().expect("not poisoned") = expiry;
    }

    pub fn expiry(&self) -> Instant {
        *self.0.lock().expect("not poisoned")
    }
}
