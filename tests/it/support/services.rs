//! Other people's real servers. Their tests are `#[ignore]`d, so that where one is not installed they
//! show as skipped; `make test ALL=1` runs them.

use std::path::{Path, PathBuf};

use futures_util::{StreamExt, stream};
use google_cloud_auth::credentials::anonymous;
use google_cloud_pubsub::client::Subscriber;
use job_processor::publish::topics;
use job_processor::settings::Sources;
use serde_json::Value;
use tempfile::TempDir;
use tokio::process::Command;

use super::process::Running;
use super::world::{PASSWORD, World};
use super::{PATIENCE, free_port, until};

fn installed(name: &str) -> PathBuf {
    let path = std::env::var_os("PATH").unwrap();
    let folders = std::env::split_paths(&path).chain(["/usr/sbin".into()]);
    let mut programs = folders.map(|folder| folder.join(name));
    (programs.find(|program| program.exists())).unwrap_or_else(|| panic!("{name} is not installed"))
}

async fn serve(command: &mut Command, ready: String) -> Running {
    let running = Running::start(command.kill_on_drop(true));
    let client = reqwest::Client::builder().no_proxy().build().unwrap();
    until(&ready, async || {
        client
            .get(&ready)
            .send()
            .await
            .is_ok_and(|answer| answer.status().is_success())
    })
    .await;
    running
}

/// Google's Pub/Sub emulator.
pub struct Emulator {
    pub host: String,
    _running: Running,
}

impl Emulator {
    /// `None` if it is not installed.
    pub async fn start() -> Option<Self> {
        let sdks = [
            "/usr/lib/google-cloud-sdk",
            "/opt/homebrew/share/google-cloud-sdk",
        ];
        let files = sdks
            .iter()
            .flat_map(|sdk| {
                Path::new(sdk)
                    .join("platform/pubsub-emulator/lib")
                    .read_dir()
            })
            .flatten();
        let found = files
            .flatten()
            .map(|file| file.path())
            .find(|path| path.extension().is_some_and(|kind| kind == "jar"));
        let jar = std::env::var_os("PUBSUB_EMULATOR_JAR")
            .map(Into::into)
            .or(found)?;
        let (port, mut java) = (free_port(), Command::new("java"));
        java.arg("-jar")
            .arg(jar)
            .args(["--host=127.0.0.1", &format!("--port={port}")]);
        Some(Self {
            host: format!("127.0.0.1:{port}"),
            _running: serve(&mut java, format!("http://127.0.0.1:{port}/")).await,
        })
    }

    /// Creates a topic, and a subscription of the same name.
    pub async fn create(&self, project: &str, topic: &str) {
        let variables = [
            ("PUBSUB_EMULATOR_HOST", &*self.host),
            ("JOB_PROCESSOR_PUBSUB_PROJECT", project),
        ];
        let sources = Sources::defaults()
            .with_variables(variables.map(|(name, value)| (name.into(), value.into())));
        topics::create(
            &sources.unwrap().pubsub().unwrap(),
            &format!("projects/{project}/topics/{topic}"),
        )
        .await
        .unwrap();
    }

    /// Takes so many events out of a subscription.
    pub async fn receive(&self, subscription: &str, count: usize, mut visit: impl FnMut(Value)) {
        let client = Subscriber::builder().with_endpoint(format!("http://{}", self.host));
        let client = client
            .with_credentials(anonymous::Builder::new().build())
            .build()
            .await
            .unwrap();
        // The emulator gives each stream a hundred messages, then pauses it for 50 ms.
        let mut stream = stream::select_all((0..16).map(|_| {
            let messages = client.subscribe(subscription).build();
            stream::unfold(messages, async |mut messages| {
                messages.next().await.zip(Some(messages))
            })
            .boxed()
        }));
        for _ in 0..count {
            let (message, handler) = tokio::time::timeout(PATIENCE, stream.next())
                .await
                .unwrap()
                .unwrap()
                .unwrap();
            visit(serde_json::from_slice(&message.data).unwrap());
            handler.ack();
        }
    }
}

/// MinIO, with the bucket `warehouse`.
pub struct S3 {
    pub port: u16,
    _running: Running,
    pub data: TempDir,
}

impl S3 {
    pub const KEY: &str = "test-key";
    pub const SECRET: &str = "test-secret";

    pub async fn start() -> Self {
        let (mut minio, port, data) = (
            Command::new(installed("minio")),
            free_port(),
            tempfile::tempdir().unwrap(),
        );
        std::fs::create_dir(data.path().join("warehouse")).unwrap();
        minio.arg("server").arg(data.path()).args([
            "--quiet",
            "--address",
            &format!("127.0.0.1:{port}"),
        ]);
        minio.arg("--certs-dir").arg(data.path().join(".certs"));
        minio.envs([
            ("MINIO_ROOT_USER", Self::KEY),
            ("MINIO_ROOT_PASSWORD", Self::SECRET),
        ]);
        minio.envs([("MINIO_UPDATE", "off"), ("MINIO_BROWSER", "off")]);
        let running = serve(
            &mut minio,
            format!("http://127.0.0.1:{port}/minio/health/cluster"),
        )
        .await;
        Self {
            port,
            _running: running,
            data,
        }
    }
}

/// PgBouncer in front of a world's database, with two connections open to it.
pub struct PgBouncer {
    pub port: u16,
    _running: Running,
}

impl PgBouncer {
    pub async fn start(world: &World, pool_mode: &str, round_robin: bool) -> Self {
        let (port, name, target) = (free_port(), &world.name, world.port());
        let users = world.write("users.txt", format!(r#""{name}" "{PASSWORD}""#));
        let (users, round_robin) = (users.display(), u8::from(round_robin));
        let settings = format!(
            "[databases]\n{name} = host=127.0.0.1 port={target}\n\
             [pgbouncer]\nlisten_addr = 127.0.0.1\nlisten_port = {port}\nunix_socket_dir =\n\
             auth_type = scram-sha-256\nauth_file = {users}\npool_mode = {pool_mode}\n\
             server_round_robin = {round_robin}\nmin_pool_size = 2\n"
        );
        let mut command = Command::new(installed("pgbouncer"));
        command.arg(world.write("pgbouncer.ini", settings));
        if nix::unistd::Uid::effective().is_root() {
            command.args(["--user", "nobody"]);
        }
        let running = Running::start(command.kill_on_drop(true));
        until("PgBouncer", async || running.log().contains("process up")).await;
        Self {
            port,
            _running: running,
        }
    }
}
