//! Publishes one chunk of rows, and deletes those that Pub/Sub acknowledged.

use std::sync::Arc;

use bytes::Bytes;
use chrono::Utc;
use futures_util::FutureExt;
use tokio::time::Instant;

use super::job_run::JobRun;
use super::pipeline::{Read, Stage};
use crate::domain::{Columns, Envelope, Job, MAX_EVENT_BYTES};
use crate::error::{Error, Result};
use crate::job_types::{JobType, Transformer};
use crate::observe::TypeMetrics;
use crate::store::heap::Allowance;
use crate::store::job_rows::{JobRow, RowKey, Slice};
use crate::store::verdicts::Verdicts;
use crate::validation::{Failure, SurveyRules, Tally, describe};

pub struct RowChunkProcessor {
    run: Arc<JobRun>,
    job: Job,
    topic: String,
    columns: Columns,
    transformer: Box<dyn Transformer>,
    metrics: TypeMetrics,
}

/// A chunk as events, and the rows that need none.
#[derive(Default)]
struct Outgoing {
    keys: Vec<RowKey>,
    events: Vec<Bytes>,
    verdicts: Verdicts,
    rejections: Tally,
}

impl RowChunkProcessor {
    pub fn new(
        run: Arc<JobRun>,
        job: &Job,
        job_type: &'static JobType,
        rules: &SurveyRules,
    ) -> Result<Self> {
        Ok(Self {
            columns: job_type.columns(rules)?,
            transformer: (job_type.transformer)(rules, job.collection_exercise_id)?,
            topic: run.engine.settings.pubsub.topic(job_type).to_owned(),
            metrics: run.engine.metrics.of(job_type.name),
            job: job.clone(),
            run,
        })
    }

    /// Takes the rows, so that their memory is free before the wait for Pub/Sub.
    fn transform(&self, chunk: Vec<JobRow>) -> Outgoing {
        let envelope = Envelope::new(&self.job, &self.topic, Utc::now());
        let (mut outgoing, mut scratch) = (Outgoing::default(), Vec::new());
        for row in chunk {
            if row.already_published {
                outgoing.verdicts.accepted.push(row.key);
                continue;
            }
            scratch.clear();
            let cells = row.cells(&self.columns);
            let written = cells
                .as_ref()
                .map_err(|&unreadable| unreadable.into())
                .and_then(|cells| {
                    envelope.write(row.key.id, &mut scratch, |out| {
                        self.transformer.transform(row.key.id, cells, out)
                    })
                });
            match written.and_then(|()| within_limit(&scratch)) {
                Ok(()) => {
                    outgoing.keys.push(row.key);
                    outgoing.events.push(Bytes::copy_from_slice(&scratch));
                }
                Err(failure) => {
                    *outgoing.rejections.entry(failure.column, failure.rule) += 1;
                    outgoing
                        .verdicts
                        .rejected
                        .push((row.key, describe(&[failure])));
                }
            }
        }
        outgoing
    }
}

fn within_limit<'a>(event: &[u8]) -> Result<(), Failure<'a>> {
    let too_large = || format!("Event is larger than the limit of {MAX_EVENT_BYTES} bytes");
    if event.len() <= MAX_EVENT_BYTES {
        Ok(())
    } else {
        Err(Failure::of_row("Sendable", too_large()))
    }
}

impl Stage for RowChunkProcessor {
    type Slice = Slice;
    type Chunk = Vec<JobRow>;

    async fn read(&self, slice: &mut Slice, allowance: Allowance) -> Result<Read<Self>> {
        self.run.read(slice, allowance).await
    }

    async fn handle(&self, chunk: Vec<JobRow>) -> Result<()> {
        let engine = &self.run.engine;
        let events = chunk.iter().filter(|row| !row.already_published).count();
        if let Some(pacer) = engine.pacer.as_ref().filter(|_| events > 0) {
            self.run.unless_stopped(pacer.wait(events).map(Ok)).await?;
        }
        let Outgoing {
            keys,
            events,
            mut verdicts,
            rejections,
        } = self.transform(chunk);

        let began = Instant::now();
        if began >= engine.lease.expiry() {
            return Err(Error::Withdrawn);
        }
        let delivery = engine.publisher.publish(&self.topic, events).await;
        match delivery.error {
            None => self
                .metrics
                .publish_seconds
                .observe(began.elapsed().as_secs_f64()),
            Some(_) => _ = self.metrics.publish_errors.inc(),
        }

        verdicts.accepted.extend(
            keys.iter()
                .zip(delivery.acknowledged)
                .filter_map(|(key, sent)| sent.then_some(key)),
        );
        let recorded = self.run.record(&verdicts, &rejections).await;
        self.metrics.published.inc_by(recorded.accepted);
        self.metrics.rejected.inc_by(recorded.rejected);
        delivery.error.map_or(Ok(()), Err)
    }
}
