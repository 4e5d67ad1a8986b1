//! The real engine on a private database, with stand-ins for its neighbours.

pub mod example;
mod postgres;
mod stand_in;

use std::fs::File;
use std::ops::ControlFlow;
use std::sync::Arc;
use std::time::Duration;

use anyhow::{Context, anyhow};
use bytes::Bytes;
use tokio::time::{Instant, sleep};
use tokio_util::sync::CancellationToken;
use uuid::Uuid;

pub use postgres::PrivatePostgres;
pub use stand_in::Case;

use super::jobs::{Jobs, Report};
use crate::db::{Connection, Connector, query};
use crate::job_types::{JobType, JobTypeHelper};
use crate::publish::{PubSub, Publisher, topics};
use crate::schedule::{Activity, Engine, Lasting, Lease};
use crate::settings::{PubSubSettings, Settings, Sources};
use crate::store::leader::LeaderLock;
use crate::store::surveys::{self, CollectionExercise};
use crate::store::{leftovers, migrations};
use crate::validation::SurveyRules;
use stand_in::{EventFile, StandIn};

/// No other instance can reach the database.
const LEASE: Duration = Duration::from_secs(7 * 86_400);
const BETWEEN_STEPS: Duration = Duration::from_millis(20);

pub struct Demo {
    pub exercise: CollectionExercise,
    pub jobs: Jobs,
    pub lasting: Lasting,
    engine: Engine,
    stand_in: Arc<StandIn>,
    postgres: PrivatePostgres,
}

/// Where the events go.
pub enum Destination {
    File(File),
    Emulator(String),
}

impl Demo {
    pub async fn start(
        rules: &SurveyRules,
        destination: Destination,
        events_per_second: Option<u32>,
    ) -> anyhow::Result<Self> {
        let mut postgres = PrivatePostgres::create(&["shared_buffers=256MB", "max_wal_size=4GB"])?;
        postgres.start()?;
        let mut settings = settings(&postgres, &destination)?;
        settings.engine.max_events_per_second = events_per_second;
        let connector = Connector::new(&settings.database)?;
        let mut db = connector.connect().await?;
        migrations::migrate(&mut db, connector.schema()).await?;
        let exercise = create_exercise(&mut db, rules).await?;

        let publisher = publisher(&settings.pubsub, destination).await?;
        let stand_in = Arc::new(StandIn::start(&connector, publisher).await?);
        let board = LeaderLock::new(db, LEASE).await?.notice_board();
        let jobs = Jobs::new(&connector, true);
        let lasting = Lasting::new(settings, connector, stand_in.clone());
        Ok(Self {
            exercise,
            jobs,
            engine: Engine::new(&lasting, Lease::until(Instant::now() + LEASE), board),
            lasting,
            stand_in,
            postgres,
        })
    }

    /// What other commands need in their environment to reach the database.
    pub fn variables(&self) -> [(&'static str, String); 3] {
        database_variables(&self.postgres)
    }

    /// Takes one step of each poll loop, and then rests.
    pub async fn step(&mut self) -> anyhow::Result<Activity> {
        let never = CancellationToken::new();
        let validator = self.engine.validator.step(&never).await?;
        let processor = self.engine.processor.step(&never).await?;
        sleep(BETWEEN_STEPS).await;
        Ok(validator.max(processor))
    }

    /// Steps the engine until it has nothing left to do.
    pub async fn settle(
        &mut self,
        job: Uuid,
        mut on_progress: impl FnMut(&Report),
    ) -> anyhow::Result<Report> {
        loop {
            let activity = self.step().await?;
            let report = self.jobs.glance(self.jobs.get(job).await?).await?;
            match activity {
                Activity::Idle => return Ok(report),
                Activity::Working => on_progress(&report),
            }
        }
    }

    /// The numbers and reasons of the job's first rejected rows.
    pub async fn rejections(&self, job: Uuid, limit: usize) -> anyhow::Result<Vec<(i32, String)>> {
        let (mut db, mut found) = (self.lasting.connector.connect().await?, Vec::new());
        leftovers::rejected(&mut db, job, |row| {
            found.push((row.number, String::from_utf8_lossy(row.reasons).into()));
            match found.len() < limit {
                true => ControlFlow::Continue(()),
                false => ControlFlow::Break(()),
            }
        })
        .await?;
        Ok(found)
    }

    pub fn first_event(&self, job_type: &JobType) -> Option<Bytes> {
        (self.stand_in).first_event(self.lasting.settings.pubsub.topic(job_type))
    }

    pub async fn cases(&self, limit: i64) -> anyhow::Result<(u64, Vec<Case>)> {
        Ok(self.stand_in.cases(limit).await?)
    }
}

/// Nothing of the environment is read, so the demonstration cannot reach a real system.
fn settings(postgres: &PrivatePostgres, destination: &Destination) -> anyhow::Result<Settings> {
    let emulator = match destination {
        Destination::Emulator(host) => host.clone(),
        Destination::File(_) => String::new(),
    };
    let variables = [
        ("JOB_PROCESSOR_PUBSUB_PROJECT", "demo".into()),
        ("JOB_PROCESSOR_LOGGING_LEVEL", "WARN".into()),
        ("PUBSUB_EMULATOR_HOST", emulator),
    ];
    let variables = database_variables(postgres).into_iter().chain(variables);
    let variables = variables.map(|(name, value)| (name.into(), value));
    Ok(Sources::defaults().with_variables(variables)?.settings()?)
}

fn database_variables(postgres: &PrivatePostgres) -> [(&'static str, String); 3] {
    [
        ("JOB_PROCESSOR_DATABASE_URL", postgres.jdbc_url("postgres")),
        ("JOB_PROCESSOR_DATABASE_USERNAME", "postgres".into()),
        ("JOB_PROCESSOR_DATABASE_PASSWORD", postgres.password.clone()),
    ]
}

async fn publisher(
    settings: &PubSubSettings,
    destination: Destination,
) -> anyhow::Result<Box<dyn Publisher>> {
    let host = match destination {
        Destination::File(file) => return Ok(Box::new(EventFile::new(file))),
        Destination::Emulator(host) => host,
    };
    for job_type in JobTypeHelper::all() {
        (topics::create(settings, settings.topic(job_type)).await)
            .map_err(|cause| anyhow!("the emulator at {host} (PUBSUB_EMULATOR_HOST): {cause}"))?;
    }
    Ok(Box::new(PubSub::new(settings)?))
}

/// A survey with one collection exercise, as the Support Tool would make them.
async fn create_exercise(
    db: &mut Connection,
    rules: &SurveyRules,
) -> anyhow::Result<CollectionExercise> {
    let sql = "with survey as (
                   insert into survey values (gen_random_uuid(), 'Demonstration', $1, true, ',', '')
                   returning id)
               insert into collection_exercise
               select gen_random_uuid(), id, 'Wave 1', 'W1', now(), now() + interval '1 year', '[]' from survey";
    db.execute(query(sql).bind(&rules.0)).await?;
    (surveys::exercises(db).await?.pop()).context("the exercise was not created")
}
