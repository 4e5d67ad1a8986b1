use std::process::ExitCode;

use crate::daemon::Daemon;
use crate::observe::logs;
use crate::publish::{PubSub, Publisher};
use crate::settings::Sources;

pub async fn run(sources: &Sources) -> anyhow::Result<ExitCode> {
    let stop = super::stop_on_signal()?;
    let logging = sources.logging()?;
    logs::init(&logging);
    let serve = async {
        let settings = sources.settings()?;
        let publisher = Publisher::PubSub(PubSub::new(&settings.pubsub)?);
        Daemon::new(settings, publisher)?.serve(&stop).await
    };
    match serve.await {
        Ok(()) => Ok(ExitCode::SUCCESS),
        Err(error) if logging.structured && tracing::enabled!(tracing::Level::ERROR) => {
            tracing::error!(cause = format!("{error:#}"), "Cannot start");
            Ok(ExitCode::from(super::FAILURE))
        }
        Err(error) => Err(error),
    }
}
