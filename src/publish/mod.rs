//! Where events go.

mod event_file;
mod pubsub;
pub mod topics;

use bytes::Bytes;

pub use event_file::EventFile;
pub use pubsub::PubSub;

use crate::error::Error;

pub enum Publisher {
    PubSub(PubSub),
    /// For the demonstration only.
    File(EventFile),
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
            Self::File(file) => file.append(&events).inspect(|()| acknowledged.fill(true)),
        };
        Delivery { acknowledged, error: outcome.err() }
    }
}
