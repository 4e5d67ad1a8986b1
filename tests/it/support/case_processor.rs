//! A stand-in for the Case Processor, which applies the broker's events slowly and in no order.

use std::collections::{HashMap, HashSet};
use std::sync::{Arc, Mutex, MutexGuard};
use std::time::Duration;

use rand::prelude::*;
use serde_json::Value;
use sqlx::PgPool;
use tokio_util::task::AbortOnDropHandle;

use super::world::World;

pub const TABLES: &str = include_str!("../../../src/commands/demo/case_processor.sql");
const APPLY: &str = include_str!("../../../src/commands/demo/apply_events.sql");
const TICK: Duration = Duration::from_millis(10);

pub struct CaseProcessor {
    state: Arc<Mutex<State>>,
    _working: AbortOnDropHandle<()>,
}

pub struct State {
    pub is_alive: bool,
    pub is_subscribed: bool,
    /// How many more events it applies.
    pub allowance: usize,
    /// Events about these cases are dropped, as bad messages are.
    pub refuses: HashSet<String>,
    pub applied: usize,
    pub largest_backlog: usize,
    /// Events that came while another about their case waited in the same topic.
    pub collisions: usize,
    backlog: Vec<Value>,
    /// The cases and topics in the backlog.
    busy: HashMap<(String, String), usize>,
    /// A second copy of an event is dropped. The real one applies it, which is a stated limit.
    received: HashSet<String>,
    random: StdRng,
}

pub fn case_of(event: &Value) -> String {
    let (_, body) = event["payload"].as_object().unwrap().iter().next().unwrap();
    body["caseId"].as_str().unwrap().into()
}

fn lane(event: &Value) -> (String, String) {
    (case_of(event), event["header"]["topic"].to_string())
}

impl CaseProcessor {
    pub async fn start(world: &World) -> Self {
        let grant = format!("grant select on event, cluster_leader to {}", world.name);
        world.tool.sql(format!("{TABLES}; {grant}")).await;
        let state = Arc::new(Mutex::new(State {
            is_alive: true,
            is_subscribed: true,
            allowance: usize::MAX,
            refuses: HashSet::new(),
            applied: 0,
            largest_backlog: 0,
            collisions: 0,
            backlog: Vec::new(),
            busy: HashMap::new(),
            received: HashSet::new(),
            random: StdRng::seed_from_u64(1),
        }));
        let (shared, db, mut news) = (
            state.clone(),
            world.tool.0.clone(),
            world.broker.subscribe(),
        );
        let working = tokio::spawn(async move {
            loop {
                tokio::time::sleep(TICK).await;
                let (is_alive, events) = shared.lock().unwrap().take(news());
                // The database may be down for a while.
                while apply(&db, is_alive, &events).await.is_err() {
                    tokio::time::sleep(TICK).await;
                }
                shared.lock().unwrap().applied += events.len();
            }
        });
        Self {
            state,
            _working: AbortOnDropHandle::new(working),
        }
    }

    pub fn state(&self) -> MutexGuard<'_, State> {
        self.state.lock().unwrap()
    }
}

impl State {
    /// Receives the news, and returns the events to apply now, at most one about each case.
    fn take(&mut self, news: Vec<Value>) -> (bool, Vec<Value>) {
        for event in news {
            if self.is_subscribed
                && !self.refuses.contains(&case_of(&event))
                && self
                    .received
                    .insert(event["header"]["messageId"].to_string())
            {
                let waiting = self.busy.entry(lane(&event)).or_default();
                self.collisions += usize::from(*waiting > 0);
                *waiting += 1;
                self.backlog.push(event);
            }
        }
        self.largest_backlog = self.largest_backlog.max(self.backlog.len());

        let (mut cases, mut events) = (HashSet::new(), Vec::new());
        for _ in 0..self.allowance.min(self.backlog.len()).min(200) * usize::from(self.is_alive) {
            let index = self.random.random_range(0..self.backlog.len());
            if cases.insert(case_of(&self.backlog[index])) {
                let event = self.backlog.swap_remove(index);
                *self.busy.get_mut(&lane(&event)).unwrap() -= 1;
                events.push(event);
            }
        }
        self.allowance -= events.len();
        (self.is_alive, events)
    }
}

async fn apply(db: &PgPool, is_alive: bool, events: &[Value]) -> sqlx::Result<()> {
    let beat = "update cluster_leader set host_last_seen_alive_at = now() - interval '1 hour' * (not $1)::int";
    sqlx::query(beat).bind(is_alive).execute(db).await?;
    if !events.is_empty() {
        let events = Vec::from_iter(events.iter().map(|event| event.to_string().into_bytes()));
        sqlx::query(APPLY).bind(events).execute(db).await?;
    }
    Ok(())
}
