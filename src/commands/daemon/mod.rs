//! The running service: stands by, leads, and stops cleanly.

mod leadership;
mod preflight;

use std::net::Ipv4Addr;
use std::sync::Arc;

use anyhow::Context;
use tokio::net::TcpListener;
use tokio_util::sync::CancellationToken;

use crate::db::Connector;
use crate::error::Error;
use crate::job_types::JobTypeHelper;
use crate::observe::{Health, http};
use crate::pipeline::Retry;
use crate::publish::PubSub;
use crate::schedule::{Engine, Lasting};
use crate::settings::Settings;
use leadership::Candidate;

pub struct Daemon {
    lasting: Lasting,
    health: Arc<Health>,
}

impl Daemon {
    pub fn new(settings: Settings) -> anyhow::Result<Self> {
        let publisher = Arc::new(PubSub::new(&settings.pubsub)?);
        let connector = Connector::new(&settings.database)?;
        Ok(Self {
            lasting: Lasting::new(settings, connector, publisher),
            health: Arc::default(),
        })
    }

    /// Works until `stop`, and answers probes meanwhile. The loops are all polled by this one
    /// future, so none can die and leave the process running without it.
    pub async fn serve(&self, stop: &CancellationToken) -> anyhow::Result<()> {
        let Settings {
            database,
            pubsub,
            engine,
            health,
            ..
        } = &self.lasting.settings;
        let listener = TcpListener::bind((Ipv4Addr::UNSPECIFIED, health.port))
            .await
            .with_context(|| format!("health.port: cannot listen on port {}", health.port))?;
        (self.health.touch(&health.file).await)
            .with_context(|| format!("health.file: cannot write {}", health.file.display()))?;
        let topics = JobTypeHelper::all().iter().map(|kind| pubsub.topic(kind));
        tracing::info!(
            version = env!("CARGO_PKG_VERSION"),
            port = listener.local_addr()?.port(),
            database = %database.url,
            schema = database.schema,
            endpoint = pubsub.address(),
            project = pubsub.project,
            json.topics = %serde_json::Value::from_iter(topics),
            workers = engine.workers,
            buffer_bytes = engine.buffer_bytes,
            "Started"
        );
        tokio::select! {
            outcome = self.work(stop) => outcome,
            outcome = http::serve(listener, self.health.clone(), self.lasting.metrics.clone()) => Ok(outcome?),
            never = self.keep_health_file() => never,
        }
    }

    /// Works until `stop`, then gives the chunks in flight until the deadline to be recorded.
    async fn work(&self, stop: &CancellationToken) -> anyhow::Result<()> {
        let deadline = async {
            stop.cancelled().await;
            self.health.set_ready(false);
            tracing::info!("Stopping: recording the chunks in flight");
            tokio::time::sleep(self.lasting.settings.engine.shutdown_deadline).await;
        };
        tokio::select! {
            biased;
            () = deadline => tracing::warn!("Gave up on chunks in flight; their events may be sent again"),
            outcome = self.lead_when_possible(stop) => outcome?,
        }
        tracing::info!("Stopped");
        Ok(())
    }

    async fn lead_when_possible(&self, stop: &CancellationToken) -> anyhow::Result<()> {
        let mut candidate = Candidate::new(&self.lasting, &self.health, self.retry());
        while let Some(term) = stop.run_until_cancelled(candidate.win()).await {
            let term = term?;
            let engine = Engine::new(&self.lasting, term.lease(), term.notice_board());
            tracing::info!("Leading");
            self.lasting.metrics.leader.set(1);
            // Whichever ends first drops the other: the lock goes last, or the work goes at once.
            tokio::select! {
                biased;
                cause = term.hold() => tracing::warn!(%cause, "Lost the lock; stopped work and will stand by"),
                () = engine.run(&self.health, stop) => {}
            }
            self.lasting.metrics.leader.set(0);
            stop.run_until_cancelled(candidate.rest()).await;
        }
        Ok(())
    }

    async fn keep_health_file(&self) -> anyhow::Result<()> {
        let (settings, retry) = (&self.lasting.settings.health, self.retry());
        loop {
            tokio::time::sleep(settings.interval).await;
            if let Err(error) = self.health.touch(&settings.file).await {
                retry.failed("Writing the health file", &Error::from(error));
            }
        }
    }

    fn retry(&self) -> Retry {
        Retry::new(
            self.lasting.settings.engine.max_backoff,
            self.lasting.metrics.retries.clone(),
        )
    }
}
