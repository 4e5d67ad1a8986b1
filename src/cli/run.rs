use tokio_util::sync::CancellationToken;

use super::Exit;
use crate::commands::daemon::Daemon;
use crate::observe::logs;
use crate::settings::Sources;

pub async fn run(sources: &Sources, stop: &CancellationToken) -> anyhow::Result<Exit> {
    let logging = sources.logging()?;
    let log = logs::init(&logging);
    let serve = async { Daemon::new(sources.settings()?)?.serve(stop).await };
    let exit = match serve.await {
        Ok(()) => Ok(Exit::Clean),
        Err(error) if logging.structured && tracing::enabled!(tracing::Level::ERROR) => {
            tracing::error!(cause = format!("{error:#}"), "Cannot start");
            Ok(Exit::Failed)
        }
        Err(error) => Err(error),
    };
    log.close().await;
    exit
}
