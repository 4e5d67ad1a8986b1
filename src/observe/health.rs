//! Liveness and readiness.
//!
//! Every wait in a loop has a deadline, so a loop keeps its promises through any outage. One that
//! misses a promise is wedged or dead, which is what a restart can mend.

use std::collections::HashMap;
use std::path::Path;
use std::sync::atomic::{AtomicBool, Ordering};
use std::sync::{Arc, Mutex};
use std::time::Duration;

use tokio::time::Instant;

/// Room for a busy machine, on top of each promise.
const SLACK: Duration = Duration::from_secs(10);

#[derive(Default)]
pub struct Health {
    promises: Mutex<HashMap<&'static str, Instant>>,
    ready: AtomicBool,
}

impl Health {
    pub fn heartbeat(self: &Arc<Self>, name: &'static str) -> Heartbeat {
        Heartbeat {
            health: self.clone(),
            name,
        }
    }

    /// A loop that is overdue, if there is one.
    pub fn wedged(&self) -> Option<&'static str> {
        let promises = self.promises.lock().expect("not poisoned");
        promises
            .iter()
            .find(|(_, due)| **due < Instant::now())
            .map(|(&name, _)| name)
    }

    pub fn is_ready(&self) -> bool {
        self.ready.load(Ordering::Relaxed)
    }

    pub fn set_ready(&self, ready: bool) {
        self.ready.store(ready, Ordering::Relaxed);
    }

    /// Rewrites the health file with the time, unless a loop is wedged.
    pub async fn touch(&self, file: &Path) -> std::io::Result<()> {
        match self.wedged() {
            None => tokio::fs::write(file, chrono::Utc::now().to_rfc3339()).await,
            Some(name) => Err(std::io::Error::other(format!("the {name} loop is wedged"))),
        }
    }
}

/// A loop's part in liveness, for as long as it runs.
pub struct Heartbeat {
    health: Arc<Health>,
    name: &'static str,
}

impl Heartbeat {
    /// Promises to be back within so long.
    pub fn promise(&self, within: Duration) {
        self.health
            .promises
            .lock()
            .expect("not poisoned")
            .insert(self.name, Instant::now() + within + SLACK);
    }
}

impl Drop for Heartbeat {
    fn drop(&mut self) {
        // A loop that panicked leaves its promise to be broken.
        if !std::thread::panicking() {
            self.health
                .promises
                .lock()
                .expect("not poisoned")
                .remove(self.name);
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[tokio::test(start_paused = true)]
    async fn a_broken_promise_stops_the_health_file() {
        let (health, folder) = (Arc::new(Health::default()), tempfile::tempdir().unwrap());
        let file = folder.path().join("healthy");
        let heartbeat = health.heartbeat("validation");
        heartbeat.promise(Duration::from_secs(1));
        tokio::time::advance(SLACK + Duration::from_secs(2)).await;
        assert_eq!(health.wedged(), Some("validation"));
        assert!(health.touch(&file).await.is_err() && !file.exists());

        heartbeat.promise(Duration::from_secs(1));
        assert!(health.touch(&file).await.is_ok() && file.exists());
    }

    #[tokio::test(start_paused = true)]
    async fn a_loop_that_ends_is_forgotten_and_one_that_panics_is_not() {
        let health = Arc::new(Health::default());
        health.heartbeat("ended").promise(Duration::ZERO);
        let dying = health.heartbeat("dead");
        let outcome = std::panic::catch_unwind(move || {
            let owned = dying;
            owned.promise(Duration::ZERO);
            panic!("scripted");
        });
        assert!(outcome.is_err());
        tokio::time::advance(2 * SLACK).await;
        assert_eq!(health.wedged(), Some("dead"));
        assert_eq!(health.promises.lock().unwrap().len(), 1);
    }
}
