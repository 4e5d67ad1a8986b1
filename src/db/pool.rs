//! Connections that several uses share, each within a quota. The pool never talks to an idle
//! connection, so a peer that froze cannot take its slots.

use std::ops::{Deref, DerefMut};
use std::sync::{Arc, Mutex};
use std::time::{Duration, Instant};

use tokio::sync::{Semaphore, SemaphorePermit};

use super::{Connection, Connector};
use crate::error::Result;

/// An idle connection is closed after this long, before a firewall can forget it.
const MAX_IDLE: Duration = Duration::from_secs(60);

/// One use's quota of a common set of connections. Waiters are served in order of arrival.
pub struct Pool {
    common: Arc<Common>,
    quota: Semaphore,
}

struct Common {
    connector: Connector,
    slots: Semaphore,
    idle: Mutex<Vec<(Connection, Instant)>>,
}

impl Pool {
    pub fn new(connector: Connector, connections: usize) -> Self {
        let common = Common {
            connector,
            slots: Semaphore::new(connections),
            idle: Mutex::default(),
        };
        Self {
            common: Arc::new(common),
            quota: Semaphore::new(connections),
        }
    }

    /// A view of the same connections that takes at most `quota` of them at once.
    pub fn limited_to(&self, quota: usize) -> Self {
        Self {
            common: self.common.clone(),
            quota: Semaphore::new(quota),
        }
    }

    pub async fn acquire(&self) -> Result<Pooled<'_>> {
        let quota = self.quota.acquire().await.expect("never closed");
        let slot = self.common.slots.acquire().await.expect("never closed");
        let idle = {
            let mut idle = self.common.idle.lock().expect("not poisoned");
            idle.retain(|(_, since)| since.elapsed() < MAX_IDLE);
            idle.pop()
        };
        let connection = match idle {
            Some((connection, _)) => connection,
            None => self.common.connector.connect().await?,
        };
        let mut pooled = Pooled {
            connection: Some(connection),
            common: &self.common,
            _permits: [quota, slot],
        };
        if pooled.is_set_for_scans {
            pooled.plan_for_chunks().await?;
        }
        Ok(pooled)
    }
}

pub struct Pooled<'a> {
    connection: Option<Connection>,
    common: &'a Common,
    _permits: [SemaphorePermit<'a>; 2],
}

impl Deref for Pooled<'_> {
    type Target = Connection;

    fn deref(&self) -> &Connection {
        self.connection.as_ref().expect("held until dropped")
    }
}

impl DerefMut for Pooled<'_> {
    fn deref_mut(&mut self) -> &mut Connection {
        self.connection.as_mut().expect("held until dropped")
    }
}

impl Drop for Pooled<'_> {
    fn drop(&mut self) {
        let mut idle = self.common.idle.lock().expect("not poisoned");
        match self.connection.take() {
            Some(connection) if connection.is_reusable() => {
                idle.push((connection, Instant::now()));
            }
            // What broke this one has probably broken the others, and each would cost a time-out.
            _ => idle.clear(),
        }
    }
}
