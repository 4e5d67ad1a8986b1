//! Stands in for the Case Processor: passes each event on, and applies it to the cases.

use std::collections::HashMap;
use std::fs::File;
use std::io::{BufWriter, Write};
use std::sync::Mutex;

use async_trait::async_trait;
use bytes::Bytes;
use serde_json::Value;
use uuid::Uuid;

use crate::db::{Connector, Pool, query};
use crate::error::Result;
use crate::publish::Publisher;

const CONNECTIONS: usize = 2;
const APPLY: &str = include_str!("apply_events.sql");

pub struct StandIn {
    next: Box<dyn Publisher>,
    pool: Pool,
    first_events: Mutex<HashMap<String, Bytes>>,
}

pub struct Case {
    pub id: Uuid,
    pub refusal: Option<String>,
    pub is_invalid: bool,
    pub sample: Value,
    pub sensitive: Value,
}

impl StandIn {
    pub async fn start(connector: &Connector, next: Box<dyn Publisher>) -> Result<Self> {
        let pool = Pool::new(connector.clone(), CONNECTIONS);
        (pool
            .acquire()
            .await?
            .script(include_str!("case_processor.sql")))
        .await?;
        Ok(Self {
            next,
            pool,
            first_events: Mutex::default(),
        })
    }

    pub fn first_event(&self, topic: &str) -> Option<Bytes> {
        (self.first_events.lock().expect("not poisoned").get(topic)).cloned()
    }

    /// How many cases there are, and the first that were made.
    pub async fn cases(&self, limit: i64) -> Result<(u64, Vec<Case>)> {
        let mut db = self.pool.acquire().await?;
        db.without_deadlines().await?;
        let (count,): (i64,) = db.one(query("select count(*) from cases")).await?;
        let sql = "select id, refusal_received, invalid, sample, sample_sensitive from cases
                   order by secret_sequence_number limit $1";
        let case = |(id, refusal, is_invalid, sample, sensitive)| Case {
            id,
            refusal,
            is_invalid,
            sample,
            sensitive,
        };
        let first = db.all(query(sql).bind(limit)).await?;
        Ok((count as u64, first.into_iter().map(case).collect()))
    }
}

#[async_trait]
impl Publisher for StandIn {
    async fn publish(
        &self,
        topic: &str,
        events: Vec<Bytes>,
        acknowledged: &mut [bool],
    ) -> Result<()> {
        (self
            .first_events
            .lock()
            .expect("not poisoned")
            .entry(topic.into()))
        .or_insert_with(|| events[0].clone());
        let bytes = Vec::from_iter(events.iter().map(|event| &event[..]));
        (self.pool.acquire().await?.execute(query(APPLY).bind(bytes))).await?;
        self.next.publish(topic, events, acknowledged).await
    }
}

/// Takes the place of Pub/Sub, with a line for each event.
pub struct EventFile(Mutex<BufWriter<File>>);

impl EventFile {
    pub fn new(file: File) -> Self {
        Self(Mutex::new(BufWriter::with_capacity(256 << 10, file)))
    }
}

#[async_trait]
impl Publisher for EventFile {
    async fn publish(&self, _: &str, events: Vec<Bytes>, acknowledged: &mut [bool]) -> Result<()> {
        let mut file = self.0.lock().expect("not poisoned");
        for event in events {
            file.write_all(&event)?;
            file.write_all(b"\n")?;
        }
        file.flush()?;
        acknowledged.fill(true);
        Ok(())
    }
}
