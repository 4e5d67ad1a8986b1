//! One test's own database and broker, with production's schema and the app role's few rights.

use std::path::PathBuf;
use std::sync::{Arc, Mutex, Weak};

use job_processor::commands::demo::PrivatePostgres;
use sqlx::postgres::{PgConnectOptions, PgPoolOptions, PgSslMode};
use tempfile::TempDir;
use tokio::process::Command;
use uuid::Uuid;

use super::broker::Broker;
use super::process::{Finished, Running, finish, job_processor};
use super::support_tool::SupportTool;
use super::{sample_rows, survey_rules};

/// A number with leading zeros, and characters that URLs escape.
pub const PASSWORD: &str = "007 p@ss/word";
pub const PROJECT: &str = "our-project";

pub type Server = Arc<Mutex<PrivatePostgres>>;

pub struct World {
    pub tool: SupportTool,
    pub broker: Broker,
    /// Of a survey with [`survey_rules`].
    pub exercise: Uuid,
    /// The database's name, and the app role's.
    pub name: String,
    pub folder: TempDir,
    pub server: Server,
}

/// It offers TLS.
pub fn start_server(options: &[&str]) -> Server {
    let mut server = PrivatePostgres::create(&[options, &["ssl=on"]].concat()).unwrap();
    let identity = rcgen::generate_simple_self_signed(["localhost".into()]).unwrap();
    server
        .write("data/server.crt", &identity.cert.pem())
        .unwrap();
    server
        .write("data/server.key", &identity.signing_key.serialize_pem())
        .unwrap();
    server.start().unwrap();
    Arc::new(Mutex::new(server))
}

impl World {
    /// On a server that lives for as long as any test is using it.
    pub async fn new() -> Self {
        static SHARED: Mutex<Weak<Mutex<PrivatePostgres>>> = Mutex::new(Weak::new());
        let server = {
            let mut shared = SHARED.lock().unwrap();
            let server = shared
                .upgrade()
                .unwrap_or_else(|| start_server(&["max_connections=500", "fsync=off"]));
            *shared = Arc::downgrade(&server);
            server
        };
        Self::on(server).await
    }

    /// On a server that the test may crash, or whose transactions it must know.
    pub async fn alone() -> Self {
        Self::on(start_server(&["fsync=off", "autovacuum=off"])).await
    }

    pub async fn on(server: Server) -> Self {
        let name = format!("rm_{}", Uuid::new_v4().simple());
        let admin = {
            let server = server.lock().unwrap();
            let options = PgConnectOptions::new_without_pgpass()
                .host("127.0.0.1")
                .port(server.port);
            options
                .ssl_mode(PgSslMode::Disable)
                .username("postgres")
                .password(&server.password)
                .options([("search_path", "casev3")])
        };
        let connect = |database| {
            SupportTool(PgPoolOptions::new().connect_lazy_with(admin.clone().database(database)))
        };
        connect("postgres")
            .sql(format!("create database {name}"))
            .await;
        let (tool, tables) = (
            connect(&name),
            include_str!("../../../migrations/0001_tables.sql"),
        );
        tool.sql(format!(
            "create schema casev3; {tables}
             create role {name} login password '{PASSWORD}';
             grant usage on schema casev3 to {name};
             grant select on all tables in schema casev3 to {name};
             grant insert, update on job to {name};
             grant insert, update, delete on job_row to {name};"
        ))
        .await;
        let exercise = tool.exercise(survey_rules()).await;
        Self {
            tool,
            broker: Broker::start(),
            exercise,
            name,
            folder: tempfile::tempdir().unwrap(),
            server,
        }
    }

    pub fn port(&self) -> u16 {
        self.server.lock().unwrap().port
    }

    pub fn url(&self, port: u16) -> String {
        format!(
            "jdbc:postgresql://127.0.0.1:{port}/{}?sslmode=disable",
            self.name
        )
    }

    /// The binary, with an existing Deployment's variables and quick timers.
    pub fn command(&self, args: &[&str]) -> Command {
        let mut command = job_processor(self.folder.path());
        command.args(args).envs([
            ("SPRING_DATASOURCE_URL", self.url(self.port()).as_str()),
            ("SPRING_DATASOURCE_USERNAME", &self.name),
            ("SPRING_DATASOURCE_PASSWORD", PASSWORD),
            (
                "SPRING_CLOUD_GCP_PUBSUB_EMULATOR_HOST",
                &format!("127.0.0.1:{}", self.broker.port),
            ),
            ("SPRING_CLOUD_GCP_PUBSUB_PROJECT-ID", PROJECT),
            ("LOGGING_PROFILE", "STRUCTURED"),
            ("SERVER_PORT", "0"),
            ("JOB_PROCESSOR_ENGINE_POLL_INTERVAL_MS", "20"),
            ("JOB_PROCESSOR_ENGINE_MAX_BACKOFF_SECONDS", "1"),
            ("TMPDIR", self.folder.path().to_str().unwrap()),
        ]);
        command
    }

    pub async fn run(&self, args: &[&str]) -> Finished {
        finish(&mut self.command(args)).await
    }

    pub fn daemon(&self) -> Running {
        self.daemon_with(&[])
    }

    pub fn daemon_with(&self, variables: &[(&str, &str)]) -> Running {
        Running::start(self.command(&[]).envs(variables.iter().copied()))
    }

    pub fn write(&self, name: &str, content: impl AsRef<[u8]>) -> PathBuf {
        let path = self.folder.path().join(name);
        std::fs::write(&path, content).unwrap();
        path
    }

    pub fn read(&self, name: &str) -> String {
        std::fs::read_to_string(self.folder.path().join(name)).unwrap()
    }

    /// A sample job on which Process has been pressed, and the sorted IDs of the cases that it must create.
    pub async fn publishing_sample(&self, rows: usize) -> (Uuid, Vec<Uuid>) {
        let job = self
            .tool
            .passed(self.exercise, "SAMPLE", &sample_rows(rows))
            .await;
        let ids = super::sorted(self.tool.row_ids(job).await);
        self.tool.press_process(job).await;
        (job, ids)
    }

    /// Sorted, with any repeats.
    pub fn new_case_ids(&self) -> Vec<Uuid> {
        let events = self.broker.events("event_new-case");
        super::sorted(events.iter().map(|event| {
            event["payload"]["newCase"]["caseId"]
                .as_str()
                .unwrap()
                .parse()
                .unwrap()
        }))
    }

    pub fn distinct_new_case_ids(&self) -> Vec<Uuid> {
        let mut ids = self.new_case_ids();
        ids.dedup();
        ids
    }
}
