//! One instance works at a time.
//!
//! The server frees the lock of a session that is silent for a whole lease. A leader counts on only
//! three quarters of a lease from when it *sent* its last answered renewal, so it has stopped
//! before anyone can take over. If its session is ended for it, it finds out within one beat, which
//! is why a standby waits that long before it starts. Counters do not rest on any of this.

use std::sync::Arc;
use std::time::Duration;

use anyhow::bail;
use tokio::time::{Instant, sleep, timeout_at};

use super::preflight;
use crate::db::Connector;
use crate::error::{Error, Result};
use crate::observe::{Health, Heartbeat};
use crate::pipeline::Retry;
use crate::schedule::{Lasting, Lease};
use crate::store::leader::LeaderLock;
use crate::store::notices::NoticeBoard;

const BEATS_PER_LEASE: u32 = 8;
const BEATS_TRUSTED: u32 = 6;

pub struct Candidate<'a> {
    connector: &'a Connector,
    health: &'a Health,
    follows: bool,
    heartbeat: Heartbeat,
    retry: Retry,
    beat: Duration,
    has_checked: bool,
    has_rival: bool,
}

pub struct Term<'a> {
    candidate: &'a Candidate<'a>,
    lock: LeaderLock,
    lease: Lease,
}

impl<'a> Candidate<'a> {
    pub fn new(lasting: &'a Lasting, health: &'a Arc<Health>, retry: Retry) -> Self {
        Self {
            connector: &lasting.connector,
            health,
            follows: lasting.settings.consumer.follow,
            heartbeat: health.heartbeat("leadership"),
            retry,
            beat: lasting.settings.engine.lease / BEATS_PER_LEASE,
            has_checked: false,
            has_rival: false,
        }
    }

    /// Waits for the database, then for the lock. Fails only if the schema is not one that we can use.
    pub async fn win(&mut self) -> anyhow::Result<Term<'_>> {
        loop {
            let outcome = match self.check_database().await {
                Ok(unfit) if unfit.is_empty() => self.stand_by().await,
                Ok(unfit) => bail!("{}", unfit.join("; ")),
                Err(error) => Err(error),
            };
            match outcome {
                Ok((lock, lease)) => {
                    return Ok(Term {
                        candidate: self,
                        lock,
                        lease,
                    });
                }
                Err(error) => {
                    self.health.set_ready(false);
                    // Soon enough to take over within seconds of the database's return.
                    let delay = self
                        .retry
                        .failed("Reaching the database", &error)
                        .min(2 * self.beat);
                    self.heartbeat.promise(delay);
                    sleep(delay).await;
                }
            }
        }
    }

    /// A pause after a term, so that a lock which cannot be held is not taken again in a tight loop.
    pub async fn rest(&self) {
        self.heartbeat.promise(self.beat);
        sleep(self.beat).await;
    }

    /// Returns what waiting cannot mend.
    async fn check_database(&mut self) -> Result<Vec<String>> {
        if self.has_checked {
            return Ok(Vec::new());
        }
        self.allow_queries(20);
        let unfit = preflight::check(self.connector, self.follows).await?;
        self.has_checked = true;
        Ok(unfit)
    }

    async fn stand_by(&mut self) -> Result<(LeaderLock, Lease)> {
        self.allow_queries(10);
        let lock =
            LeaderLock::new(self.connector.connect().await?, self.beat * BEATS_PER_LEASE).await?;
        loop {
            let lease = Lease::until(Instant::now() + self.beat * BEATS_TRUSTED);
            let taken = answer(&lease, lock.try_take()).await?;
            self.retry.succeeded();
            self.health.set_ready(true);
            self.heartbeat.promise(self.beat * BEATS_PER_LEASE);
            if taken && !self.has_rival {
                return Ok((lock, lease));
            }
            if !std::mem::replace(&mut self.has_rival, !taken) {
                tracing::info!("Standing by: another instance holds the lock");
            }
            sleep(self.beat).await;
            if taken {
                return Ok((lock, lease));
            }
        }
    }

    fn allow_queries(&self, count: u32) {
        self.heartbeat
            .promise((self.connector.timeout() + Duration::from_secs(1)) * count);
    }
}

impl Term<'_> {
    pub fn lease(&self) -> Lease {
        self.lease.clone()
    }

    pub fn notice_board(&self) -> NoticeBoard {
        self.lock.notice_board()
    }

    /// Renews the lease until that fails, and returns why.
    pub async fn hold(self) -> Error {
        let Candidate {
            beat, heartbeat, ..
        } = self.candidate;
        loop {
            heartbeat.promise(*beat * BEATS_PER_LEASE);
            let asked = Instant::now();
            match answer(&self.lease, self.lock.is_held()).await {
                Ok(true) => self.lease.extend(asked + *beat * BEATS_TRUSTED),
                Ok(false) => {
                    return Error::Database(
                        "the lock is gone; is the connection pooled by transaction?".into(),
                    );
                }
                Err(error) => return error,
            }
            sleep(*beat).await;
        }
    }
}

async fn answer(lease: &Lease, question: impl Future<Output = Result<bool>>) -> Result<bool> {
    let answer = timeout_at(lease.expiry(), question).await;
    answer.unwrap_or_else(|_| Err(Error::Database("no answer before the lease ran out".into())))
}
