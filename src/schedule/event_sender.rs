//! Turns one job's rows into events, and hands them to Pub/Sub as fast as is allowed and wise.

use std::sync::Arc;

use bytes::Bytes;
use chrono::Utc;
use tokio::time::Instant;
use tokio_util::sync::CancellationToken;
use uuid::Uuid;

use super::Lease;
use crate::domain::{Columns, Envelope, Job, MAX_EVENT_BYTES};
use crate::error::{Error, Result, unless_stopped};
use crate::job_types::{JobType, Transformer};
use crate::observe::TypeMetrics;
use crate::pipeline::{Pacer, Share, Throttle};
use crate::publish::Publisher;
use crate::store::job_rows::{JobRow, RowKey};
use crate::store::sent_rows::SentRow;
use crate::validation::{Failure, SurveyRules, Tally, describe};

/// What the jobs of one type publish through.
pub struct Topic {
    pub name: String,
    pub share: Share,
    pub throttle: Throttle,
    pub pacer: Option<Arc<Pacer>>,
    pub publisher: Arc<dyn Publisher>,
    pub lease: Lease,
    pub metrics: TypeMetrics,
}

pub struct EventSender {
    pub job_type: &'static JobType,
    pub topic: Arc<Topic>,
    job: Job,
    columns: Columns,
    transformer: Box<dyn Transformer>,
    stop: CancellationToken,
}

/// A row, and the case that its event makes or changes.
#[derive(Debug, Clone, Copy)]
pub struct CaseRow {
    pub key: RowKey,
    pub case: Uuid,
}

impl CaseRow {
    pub fn sent(&self) -> SentRow {
        SentRow {
            id: self.key.id,
            case: self.case,
        }
    }
}

pub struct Event {
    pub row: CaseRow,
    json: Bytes,
}

/// The rows that can never be sent, with their reasons.
#[derive(Default)]
pub struct Unsendable {
    pub rows: Vec<(Uuid, String)>,
    pub tally: Tally,
}

impl EventSender {
    pub fn new(
        job: &Job,
        job_type: &'static JobType,
        rules: &SurveyRules,
        topic: Arc<Topic>,
        stop: &CancellationToken,
    ) -> Result<Self> {
        Ok(Self {
            job_type,
            topic,
            job: job.clone(),
            columns: job_type.columns(rules)?,
            transformer: (job_type.transformer)(rules, job.collection_exercise_id)?,
            stop: stop.clone(),
        })
    }

    /// Takes the rows, so that their memory is free before the wait for Pub/Sub.
    pub fn transform(&self, rows: Vec<JobRow>) -> (Vec<Event>, Unsendable) {
        let envelope = Envelope::new(&self.job, &self.topic.name, Utc::now());
        let (mut events, mut unsendable) = (Vec::with_capacity(rows.len()), Unsendable::default());
        let mut json = Vec::new();
        for row in rows {
            let (key, cells) = (row.key, row.cells(&self.columns));
            json.clear();
            let written =
                (cells.as_ref().map_err(|&unreadable| unreadable.into())).and_then(|cells| {
                    let payload = |out: &mut _| self.transformer.transform(key.id, cells, out);
                    envelope.write(key.id, &mut json, payload)?;
                    within_limit(&json)?;
                    // A new case has its row's ID.
                    Ok(self.job_type.case_in(cells).unwrap_or(key.id))
                });
            match written {
                Ok(case) => events.push(Event {
                    row: CaseRow { key, case },
                    json: Bytes::copy_from_slice(&json),
                }),
                Err(failure) => {
                    let failures = [failure];
                    unsendable.tally.count(&failures);
                    unsendable.rows.push((key.id, describe(&failures)));
                }
            }
        }
        (events, unsendable)
    }

    /// Takes as many of the first events as may go at once, and sends them. The rows of those that
    /// were acknowledged are added to `acknowledged`, also if others were not.
    pub async fn send_some(
        &self,
        events: &mut Vec<Event>,
        acknowledged: &mut Vec<CaseRow>,
    ) -> Result<()> {
        let topic = &*self.topic;
        let sizes = Vec::from_iter(events.iter().map(|event| event.json.len()));
        let flight = unless_stopped(&self.stop, topic.throttle.admit(&sizes)).await?;
        let late = || Error::PubSub(format!("{}: an earlier call got no answer", topic.name));
        let flight = flight.ok_or_else(late)?;
        if Instant::now() >= topic.lease.expiry() {
            return Err(Error::Withdrawn);
        }

        let going = events.drain(..flight.messages);
        let (rows, jsons): (Vec<_>, Vec<_>) = going.map(|event| (event.row, event.json)).unzip();
        let mut flags = vec![false; rows.len()];
        let outcome = topic
            .publisher
            .publish(&topic.name, jsons, &mut flags)
            .await;
        let took = flight.land(outcome.is_ok());
        match outcome {
            Ok(()) => topic.metrics.publish_seconds.observe(took.as_secs_f64()),
            Err(_) => _ = topic.metrics.publish_errors.inc(),
        }
        let flagged = rows.into_iter().zip(flags);
        acknowledged.extend(flagged.filter_map(|(row, flag)| flag.then_some(row)));
        outcome
    }

    /// Waits until the cap on events a second allows so many more.
    pub async fn pace(&self, events: usize) -> Result<()> {
        match &self.topic.pacer {
            Some(pacer) if events > 0 => unless_stopped(&self.stop, pacer.wait(events)).await,
            _ => Ok(()),
        }
    }
}

fn within_limit<'a>(event: &[u8]) -> Result<(), Failure<'a>> {
    if event.len() <= MAX_EVENT_BYTES {
        return Ok(());
    }
    let too_large = format!("Event is larger than the limit of {MAX_EVENT_BYTES} bytes");
    Err(Failure::of_row("Sendable", too_large))
}
