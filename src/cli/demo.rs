//! `demo`: plays the Support Tool, the operator and the Case Processor around the real daemon.

use std::fs::File;
use std::io::BufWriter;
use std::ops::ControlFlow;
use std::path::{Path, PathBuf};
use std::sync::Arc;

use anyhow::{Context, anyhow, ensure};
use tokio_util::sync::CancellationToken;
use uuid::Uuid;

use super::file_options::{FileOptions, ForceOption, read_rules};
use super::{Exit, follow, jobs, load};
use crate::daemon::Daemon;
use crate::demo::{PrivatePostgres, example};
use crate::domain::JobStatus;
use crate::files::load::Load;
use crate::files::{Dialect, Output};
use crate::job_types::JobTypeHelper;
use crate::observe::logs;
use crate::publish::{PubSub, Publisher, Showcase, topics};
use crate::settings::{PubSubSettings, Sources};
use crate::store::surveys::{self, Survey};
use crate::store::{Connector, Pool, cases, leftovers, schema};
use crate::validation::SurveyRules;

const USER: &str = "demo@example.com";
const EVENTS: &str = "demo-events.jsonl";
const REJECTIONS_SHOWN: usize = 10;

#[derive(clap::Args)]
pub struct Args {
    /// A sample file of your own [default: an example, then a bulk job of each type]
    #[arg(requires = "rules")]
    file: Option<PathBuf>,
    /// The rules for your file
    #[arg(long, value_name = "RULES.json", requires = "file")]
    rules: Option<PathBuf>,
    /// How many rows the example has
    #[arg(long, value_name = "N", default_value_t = 10, conflicts_with = "file", value_parser = clap::value_parser!(u32).range(1..))]
    rows: u32,
    /// Where the events go, unless PUBSUB_EMULATOR_HOST is set
    #[arg(long, value_name = "OUT.jsonl", default_value = EVENTS)]
    events: PathBuf,
    #[command(flatten)]
    overwrite: ForceOption,
    #[command(flatten)]
    options: FileOptions,
}

struct Demo {
    connector: Connector,
    pool: Pool,
    survey: Survey,
    exercise: Uuid,
    pubsub: PubSubSettings,
    showcase: Arc<Showcase>,
}

pub async fn run(args: Args) -> anyhow::Result<Exit> {
    let rules = match &args.rules {
        Some(path) => read_rules(path).await?,
        None => SurveyRules(serde_json::from_str(example::RULES)?),
    };
    say!("Starting a private PostgreSQL.");
    let mut postgres = PrivatePostgres::create(&["shared_buffers=256MB", "max_wal_size=4GB"])?;
    postgres.start()?;

    // Nothing else of the environment is read, so the demonstration cannot reach a real system.
    let variables = [
        ("JOB_PROCESSOR_DATABASE_URL", postgres.jdbc_url("postgres")),
        ("JOB_PROCESSOR_DATABASE_USERNAME", "postgres".into()),
        ("JOB_PROCESSOR_DATABASE_PASSWORD", postgres.password.clone()),
        ("JOB_PROCESSOR_PUBSUB_PROJECT", "demo".into()),
        ("JOB_PROCESSOR_ENGINE_POLL_INTERVAL_MS", "50".into()),
        ("JOB_PROCESSOR_LOGGING_LEVEL", "WARN".into()),
        (
            "PUBSUB_EMULATOR_HOST",
            std::env::var("PUBSUB_EMULATOR_HOST").unwrap_or_default(),
        ),
    ];
    let settings = Sources::defaults()
        .with_variables(variables.map(|(name, value)| (name.into(), value)))?
        .settings()?;
    logs::init(&settings.logging);
    let (showcase, event_file) = showcase(&settings.pubsub, &args).await?;

    let connector = Connector::new(&settings.database)?;
    schema::migrate(&mut connector.connect().await?, connector.schema()).await?;
    let survey = Survey {
        id: Uuid::new_v4(),
        name: "Demonstration".into(),
        rules,
        has_header_row: true,
        separator: ',',
    };
    let exercise =
        surveys::create_exercise(&mut connector.connect().await?, &survey, "Wave 1").await?;
    let (pool, pubsub) = (Pool::new(connector.clone(), 1), settings.pubsub.clone());
    let demo = Demo {
        connector,
        pool,
        survey,
        exercise,
        pubsub,
        showcase: Arc::new(showcase),
    };

    let (daemon, never) = (
        Daemon::new(settings, Publisher::Showcase(demo.showcase.clone()))?,
        CancellationToken::new(),
    );
    tokio::select! {
        outcome = daemon.work(&never) => outcome?,
        outcome = demo.script(&args) => outcome?,
    }
    say!("");
    match event_file {
        Some(file) => {
            file.finish()?;
            say!("Every event is in {}.", args.events.display());
        }
        None => {
            say!(
                "Every event is in the emulator: project demo, in a subscription named after its topic."
            )
        }
    }
    Ok(Exit::Clean)
}

async fn showcase(
    settings: &PubSubSettings,
    args: &Args,
) -> anyhow::Result<(Showcase, Option<Output>)> {
    let Some(host) = &settings.emulator_host else {
        // The default file is the demonstration's own, so that it can be run again.
        let force = args.overwrite.force || args.events == Path::new(EVENTS);
        let inputs = Vec::from_iter(args.file.iter().chain(&args.rules).map(PathBuf::as_path));
        let output = Output::create(&args.events, force, &inputs)?;
        return Ok((Showcase::to_file(output.file.try_clone()?), Some(output)));
    };
    for job_type in JobTypeHelper::all() {
        let created = topics::create(settings, settings.topic(job_type)).await;
        created
            .map_err(|cause| anyhow!("the emulator at {host} (PUBSUB_EMULATOR_HOST): {cause}"))?;
    }
    Ok((Showcase::to_emulator(PubSub::new(settings)?), None))
}

impl Demo {
    async fn script(&self, args: &Args) -> anyhow::Result<()> {
        if let Some(file) = &args.file {
            let job = self
                .validate("SAMPLE", file, args.options.dialect(None))
                .await?;
            return self.publish("SAMPLE", job).await;
        }
        let (folder, plain) = (
            tempfile::tempdir()?,
            Dialect {
                separator: None,
                has_header: true,
                encoding: None,
            },
        );
        let file = folder.path().join("example.csv");
        example::write_sample(args.rows as usize, BufWriter::new(File::create(&file)?))?;
        let job = self.validate("SAMPLE", &file, plain).await?;
        // What the Case Processor would do with the first event, so that bulk jobs have a case to change.
        let case = cases::create_from_first_row(&mut *self.pool.acquire().await?, job).await?;
        self.publish("SAMPLE", job).await?;

        for (job_type, content) in example::bulk_files(case) {
            std::fs::write(&file, content)?;
            let job = self.validate(job_type, &file, plain).await?;
            self.publish(job_type, job).await?;
        }
        Ok(())
    }

    async fn validate(
        &self,
        job_type: &str,
        path: &Path,
        dialect: Dialect,
    ) -> anyhow::Result<Uuid> {
        say!("");
        say!("{job_type}");
        let job_type = JobTypeHelper::get(job_type).context("unknown job type")?;
        let load = Load {
            path,
            dialect,
            job_type,
            exercise: self.exercise,
            survey: &self.survey,
            user: USER,
            again: false,
        };
        let id = load::stage(&load, self.connector.connect().await?).await?;
        let job = follow::until_settled(&self.pool, id).await?;
        ensure!(
            job.job_status != JobStatus::ValidatedTotalFailure,
            "{}",
            follow::outcome(&job)
        );

        let mut shown = Vec::new();
        leftovers::rejected(&mut self.connector.connect().await?, id, |row| {
            shown.push(format!(
                "  Row {} is rejected: {}",
                row.number,
                String::from_utf8_lossy(row.reasons)
            ));
            if shown.len() < REJECTIONS_SHOWN {
                ControlFlow::Continue(())
            } else {
                ControlFlow::Break(())
            }
        })
        .await?;
        shown
            .iter()
            .try_for_each(|line| super::terminal::say(line))?;
        Ok(id)
    }

    async fn publish(&self, job_type: &str, id: Uuid) -> anyhow::Result<()> {
        jobs::process(&mut *self.pool.acquire().await?, id, USER).await?;
        say!(
            "  {}",
            follow::outcome(&follow::until_settled(&self.pool, id).await?)
        );
        let topic = self
            .pubsub
            .topic(JobTypeHelper::get(job_type).context("unknown job type")?);
        if let Some(event) = self.showcase.first_event(topic) {
            say!("  An event: {}", String::from_utf8_lossy(&event));
        }
        Ok(())
    }
}
