//! The running service: stands by, leads, and stops cleanly.

mod leadership;

use std::net::Ipv4Addr;
use std::sync::Arc;

use anyhow::Context;
use tokio::net::TcpListener;
use tokio_util::sync::CancellationToken;

use crate::error::Error;
use crate::observe::{Health, Metrics, http};
use crate::publish::Publisher;
use crate::schedule::{Engine, Retry};
use crate::settings::Settings;
use crate::store::Connector;
use leadership::Candidate;

pub struct Daemon {
    settings: Arc<Settings>,
    connector: Connector,
    publisher: Arc<Publisher>,
    health: Arc<Health>,
    metrics: Arc<Metrics>,
}

impl Daemon {
    pub fn new(settings: Settings, publisher: Publisher) -> anyhow::Result<Self> {
        Ok(Self {
            connector: Connector::new(&settings.database)?,
            settings: Arc::new(settings),
            publisher: Arc::new(publisher),
            health: Arc::default(),
            metrics: Arc::default(),
        })
    }

    /// Works until `stop`, and answers probes meanwhile. The loops are all polled by this one
    /// future, so none can die and leave the process running without it.
    pub async fn serve(&self, stop: &CancellationToken) -> anyhow::Result<()> {
        let (health, engine) = (&self.settings.health, &self.settings.engine);
        let listener = TcpListener::bind((Ipv4Addr::UNSPECIFIED, health.port))
            .await
            .with_context(|| format!("health.port: cannot listen on port {}", health.port))?;
        (self.health.touch(&health.file).await)
            .with_context(|| format!("health.file: cannot write {}", health.file.display()))?;
        tracing::info!(
            version = env!("CARGO_PKG_VERSION"),
            port = listener.local_addr()?.port(),
            database = %self.settings.database.url,
            workers = engine.workers,
            buffer_bytes = engine.buffer_bytes,
            "Started"
        );
        tokio::select! {
            outcome = self.work(stop) => outcome,
            outcome = http::serve(listener, self.health.clone(), self.metrics.clone()) => Ok(outcome?),
            never = self.keep_health_file() => never,
        }
    }

    /// Works until `stop`, then gives the chunks in flight until the deadline to be recorded.
    pub async fn work(&self, stop: &CancellationToken) -> anyhow::Result<()> {
        let deadline = async {
            stop.cancelled().await;
            self.health.set_ready(false);
            tracing::info!("Stopping: recording the chunks in flight");
            tokio::time::sleep(self.settings.engine.shutdown_deadline).await;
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
        let mut candidate = Candidate::new(self);
        while let Some(term) = stop.run_until_cancelled(candidate.win()).await {
            let term = term?;
            let (settings, publisher) = (self.settings.clone(), self.publisher.clone());
            let engine = Engine::new(
                settings,
                self.connector.clone(),
                publisher,
                term.lease(),
                self.metrics.clone(),
            );
            tracing::info!("Leading");
            self.metrics.leader.set(1);
            // Whichever ends first drops the other: the lock goes last, or the work goes at once.
            tokio::select! {
                biased;
                cause = term.hold() => tracing::warn!(%cause, "Lost the lock; stopped work and will stand by"),
                () = engine.run(&self.health, stop) => {}
            }
            self.metrics.leader.set(0);
            stop.run_until_cancelled(candidate.rest()).await;
        }
        Ok(())
    }

    async fn keep_health_file(&self) -> anyhow::Result<()> {
        let (settings, retry) = (&self.settings.health, self.retry());
        loop {
            tokio::time::sleep(settings.interval).await;
            if let Err(error) = self.health.touch(&settings.file).await {
                retry.failed("Writing the health file", &Error::from(error), None);
            }
        }
    }

    fn retry(&self) -> Retry {
        Retry::new(
            self.settings.engine.max_backoff,
            self.metrics.retries.clone(),
        )
    }
}
