//! Where events go.

mod access;
mod pubsub;
pub mod topics;

use async_trait::async_trait;
use bytes::Bytes;

pub use pubsub::PubSub;

use crate::error::Result;

#[async_trait]
pub trait Publisher: Send + Sync {
    /// Sets one flag for each event that is acknowledged, and fails unless all are. One that is not
    /// may have arrived all the same.
    async fn publish(
        &self,
        topic: &str,
        events: Vec<Bytes>,
        acknowledged: &mut [bool],
    ) -> Result<()>;
}
