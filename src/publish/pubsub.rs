//! Google's client, with the deadline and the recovery that it lacks.

use std::collections::HashMap;
use std::sync::Mutex;

use async_trait::async_trait;
use bytes::Bytes;
use google_cloud_gax::error::rpc::Code;
use google_cloud_gax::retry_policy::{NeverRetry, RetryPolicyExt};
use google_cloud_pubsub::client::BasePublisher;
use google_cloud_pubsub::error::PublishError;
use google_cloud_pubsub::model::Message;

use super::Publisher;
use super::access::access;
use crate::error::{Error, Result};
use crate::settings::PubSubSettings;

const BATCH_MESSAGES: u32 = 1_000;
/// Well under the service's 10 MB, as the client's count leaves out framing. A larger event goes alone.
const BATCH_BYTES: u32 = 3_000_000;

pub struct PubSub {
    settings: PubSubSettings,
    /// A connection for each topic, so that calls stalled on one take no streams from another.
    clients: Mutex<HashMap<String, BasePublisher>>,
}

#[async_trait]
impl Publisher for PubSub {
    async fn publish(
        &self,
        topic: &str,
        events: Vec<Bytes>,
        acknowledged: &mut [bool],
    ) -> Result<()> {
        let outcome = within(&self.settings, self.send(topic, events, acknowledged)).await;
        if outcome.is_err() {
            // The client notices neither a dead connection nor credentials that have stopped renewing.
            self.clients.lock().expect("not poisoned").remove(topic);
        }
        outcome.map_err(|cause| Error::PubSub(format!("{topic}: {cause}")))
    }
}

impl PubSub {
    /// Fails if there are no usable credentials, and connects to nothing yet.
    pub fn new(settings: &PubSubSettings) -> Result<Self> {
        access(settings)?;
        Ok(Self {
            settings: settings.clone(),
            clients: Mutex::default(),
        })
    }

    async fn send(
        &self,
        topic: &str,
        events: Vec<Bytes>,
        acknowledged: &mut [bool],
    ) -> Result<(), String> {
        // A publisher for each chunk: dropping it sends the last batch at once, and batches never mix jobs.
        let publisher = (self.client(topic).await?.publisher(topic))
            .set_message_count_threshold(BATCH_MESSAGES)
            .set_byte_threshold(BATCH_BYTES)
            .set_delay_threshold(self.settings.timeout)
            .build();
        let sends: Vec<_> = events
            .into_iter()
            .map(|data| publisher.publish(Message::new().set_data(data)))
            .collect();
        drop(publisher);

        let mut first_error = None;
        for (send, acknowledged) in sends.into_iter().zip(acknowledged) {
            match send.await {
                Ok(_) => *acknowledged = true,
                Err(error) => _ = first_error.get_or_insert(error),
            }
        }
        match first_error {
            None => Ok(()),
            Some(PublishError::Rpc(error)) => Err(explain(&error)),
            Some(other) => Err(other.to_string()),
        }
    }

    async fn client(&self, topic: &str) -> Result<BasePublisher, String> {
        if let Some(client) = self.clients.lock().expect("not poisoned").get(topic) {
            return Ok(client.clone());
        }
        let (endpoint, credentials) = access(&self.settings).map_err(|error| error.to_string())?;
        // The engine does the retrying. The limit ends a call that we have stopped waiting for.
        let client = BasePublisher::builder()
            .with_endpoint(endpoint)
            .with_credentials(credentials)
            .with_retry_policy(NeverRetry.with_time_limit(self.settings.timeout))
            .build()
            .await
            .map_err(|error| root_cause(&error))?;
        self.clients
            .lock()
            .expect("not poisoned")
            .insert(topic.to_owned(), client.clone());
        Ok(client)
    }
}

pub(super) async fn within<T>(
    settings: &PubSubSettings,
    call: impl Future<Output = Result<T, String>>,
) -> Result<T, String> {
    let outcome = tokio::time::timeout(settings.timeout, call).await;
    outcome.unwrap_or_else(|_| Err(format!("no answer within {} s", settings.timeout.as_secs())))
}

/// The service's own words are left out, as they can quote a message.
pub(super) fn explain(error: &google_cloud_pubsub::Error) -> String {
    let Some(status) = error.status() else {
        let kind = if error.is_authentication() {
            "no access token"
        } else {
            "the call failed"
        };
        return format!("{kind}: {}", root_cause(error));
    };
    let meaning = match status.code {
        Code::NotFound => {
            "the topic does not exist; create it, or correct the setting that names it"
        }
        Code::PermissionDenied => "grant roles/pubsub.publisher on the topic",
        Code::Unauthenticated => "the credentials were refused",
        Code::InvalidArgument => "check the topic's name and schema",
        Code::ResourceExhausted => "a quota is used up",
        _ => "the service did not take the call",
    };
    format!("{}: {meaning}", status.code.name())
}

fn root_cause(error: &(dyn std::error::Error + 'static)) -> String {
    error.source().map_or_else(|| error.to_string(), root_cause)
}
