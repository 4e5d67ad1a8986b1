use tokio_util::sync::CancellationToken;

use super::Exit;
use crate::daemon::Daemon;
use crate::observe::logs;
use crate::publish::{PubSub, Publisher};
use crate::settings::Sources;

pub async fn run(sources: &Sources, stop: &CancellationToken) -> anyhow::Result<Exit> {
    let logging = sources.logging()?;
    logs::init(&logging);
    let serve = async {
        let settings = sources.settings()?;
        let publisher = Publisher::PubSub(PubSub::new(&settings.pubsub)?);
        Daemon::new(settings, publisher)?.serve(stop).await
    };
    match serve.await {
        Ok(()) => Ok(Exit::Clean),
        Err(error) if logging.structured && tracing::enabled!(tracing::Level::ERROR) => {
            tracing::error!(cause = format!("{error:#}"), "Cannot start");
            Ok(Exit::Failed)
        }
        Err(error) => Err(error),
    }
}
