//! Questions about topics, which the daemon itself never asks.

use google_cloud_gax::error::rpc::Code;
use google_cloud_gax::retry_policy::NeverRetry;
use google_cloud_pubsub::client::{SchemaService, SubscriptionAdmin, TopicAdmin};

use super::access::access;
use super::pubsub::{explain, within};
use crate::settings::PubSubSettings;

const PUBLISH: &str = "pubsub.topics.publish";

/// One of Google's administrative clients, whose builders share no trait.
macro_rules! client {
    ($client:ty, $settings:expr) => {{
        let (endpoint, credentials) = access($settings).map_err(|error| error.to_string())?;
        let builder = <$client>::builder()
            .with_endpoint(endpoint)
            .with_credentials(credentials);
        builder
            .with_retry_policy(NeverRetry)
            .build()
            .await
            .map_err(|error| error.to_string())?
    }};
}

/// Whether we may publish to the topic, found out without publishing.
pub async fn check(settings: &PubSubSettings, topic: &str) -> Result<(), String> {
    within(settings, async {
        // An emulator has no permissions; a real publisher may not look at a topic.
        if settings.emulator_host.is_some() {
            let request = client!(TopicAdmin, settings).get_topic().set_topic(topic);
            return request
                .send()
                .await
                .map(drop)
                .map_err(|error| explain(&error));
        }
        // The crate puts the calls about any resource's permissions on this client.
        let request = client!(SchemaService, settings).test_iam_permissions();
        let answer = request
            .set_resource(topic)
            .set_permissions([PUBLISH])
            .send()
            .await;
        match answer
            .map_err(|error| explain(&error))?
            .permissions
            .contains(&PUBLISH.into())
        {
            true => Ok(()),
            false => Err(format!(
                "{PUBLISH} is not granted: grant roles/pubsub.publisher on the topic"
            )),
        }
    })
    .await
}

/// Creates the topic and a subscription of the same name, without which events are discarded.
pub async fn create(settings: &PubSubSettings, topic: &str) -> Result<(), String> {
    let unless_there = |outcome: google_cloud_pubsub::Result<()>| match outcome {
        Err(error)
            if error
                .status()
                .is_none_or(|status| status.code != Code::AlreadyExists) =>
        {
            Err(explain(&error))
        }
        _ => Ok(()),
    };
    within(settings, async {
        unless_there(
            client!(TopicAdmin, settings)
                .create_topic()
                .set_name(topic)
                .send()
                .await
                .map(drop),
        )?;
        let request = client!(SubscriptionAdmin, settings).create_subscription();
        let name = topic.replacen("/topics/", "/subscriptions/", 1);
        unless_there(
            request
                .set_name(name)
                .set_topic(topic)
                .send()
                .await
                .map(drop),
        )
    })
    .await
}
