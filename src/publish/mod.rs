//! Where events go.

mod access;
mod pubsub;
mod showcase;
pub mod topics;

use std::sync::Arc;

use bytes::Bytes;

pub use pubsub::PubSub;
pub use showcase::Showcase;

use crate::error::Error;

pub enum Publisher {
    PubSub(PubSub),
    Showcase(Arc<Showcase>),
}

/// What became of a chunk's events.
pub struct Delivery {
    /// One flag for each event. One that is not acknowledged may have arrived all the same.
    pub acknowledged: Vec<bool>,
    pub error: Option<Error>,
}

impl Publisher {
    pub async fn publish(&self, topic: &str, events: Vec<Bytes>) -> Delivery {
        let mut acknowledged = vec![false; events.len()];
        let outcome = match self {
            _ if events.is_empty() => Ok(()),
            Self::PubSub(pubsub) => pubsub.publish(topic, events, &mut acknowledged).await,
            Self::Showcase(showcase) => showcase.publish(topic, events, &mut acknowledged).await,
        };
        Delivery {
            acknowledged,
            error: outcome.err(),
        }
    }
}
