//! A throwaway PostgreSQL cluster, run from the installed binaries on a loopback port.

use std::fs::{self, File};
use std::net::{Ipv4Addr, TcpListener};
use std::os::unix::fs::{PermissionsExt, chown};
use std::os::unix::process::CommandExt;
use std::path::{Path, PathBuf};
use std::process::{Child, Command, Stdio};
use std::time::{Duration, Instant};

use anyhow::{Context, bail, ensure};
use nix::sys::signal::{Signal, kill};
use nix::unistd::{Pid, Uid, User};
use tempfile::TempDir;

const START_TIMEOUT: Duration = Duration::from_secs(120);

/// Stopped and deleted when dropped.
pub struct PrivatePostgres {
    pub port: u16,
    /// Of the superuser `postgres`. Other users of this machine can reach the port too.
    pub password: String,
    binaries: PathBuf,
    options: Vec<String>,
    owner: Option<User>,
    server: Option<Child>,
    home: TempDir,
}

impl PrivatePostgres {
    fn without_data(options: Vec<String>, password: String) -> anyhow::Result<Self> {
        let owner = match Uid::effective().is_root() {
            true => Some(
                User::from_name("nobody")?
                    .context("PostgreSQL will not run as root, and there is no user nobody")?,
            ),
            false => None,
        };
        let private = fs::Permissions::from_mode(0o700);
        let cluster = Self {
            port: TcpListener::bind((Ipv4Addr::LOCALHOST, 0))?
                .local_addr()?
                .port(),
            password,
            binaries: find_binaries()?,
            options,
            owner,
            server: None,
            home: tempfile::Builder::new()
                .prefix("job-processor-db-")
                .permissions(private)
                .tempdir()?,
        };
        cluster.hand_over(cluster.home.path())?;
        Ok(cluster)
    }

    /// Creates the cluster, with these `name=value` server settings, and does not start it yet.
    pub fn create(options: &[&str]) -> anyhow::Result<Self> {
        let options = options.iter().map(|&option| option.to_owned()).collect();
        let cluster = Self::without_data(options, uuid::Uuid::new_v4().simple().to_string())?;
        let password_file = cluster.write("password", &cluster.password)?;
        let mut initdb = cluster.command("initdb");
        initdb.args([
            "-D",
            "data",
            "-U",
            "postgres",
            "-A",
            "scram-sha-256",
            "-E",
            "UTF8",
            "--locale=C",
            "--no-sync",
        ]);
        run(initdb.arg("--pwfile").arg(password_file))?;
        Ok(cluster)
    }

    /// A read-only standby of this running server, not yet started.
    pub fn replica(&self) -> anyhow::Result<Self> {
        let replica = Self::without_data(self.options.clone(), self.password.clone())?;
        let source = format!("host=127.0.0.1 port={} user=postgres", self.port);
        let mut backup = replica.command("pg_basebackup");
        backup.args(["-D", "data", "-R", "-N", "-c", "fast", "-d", &source]);
        run(backup.env("PGPASSWORD", &self.password))?;
        Ok(replica)
    }

    /// Starts the server, or starts it again after a [`crash`](Self::crash), and waits for it.
    pub fn start(&mut self) -> anyhow::Result<()> {
        let log_path = self.home.path().join("log");
        let mut postgres = self.command("postgres");
        postgres.args([
            "-D",
            "data",
            "-h",
            "127.0.0.1",
            "-k",
            "",
            "-p",
            &self.port.to_string(),
        ]);
        postgres.args(self.options.iter().flat_map(|option| ["-c", option]));
        let server = self.server.insert(
            postgres
                .stdout(Stdio::null())
                .stderr(File::create(&log_path)?)
                .spawn()?,
        );

        let (began, pid) = (Instant::now(), server.id().to_string());
        loop {
            // The server's own record of its state, which `pg_ctl` also reads.
            let state = fs::read_to_string(self.home.path().join("data/postmaster.pid"))
                .unwrap_or_default();
            if state.lines().next() == Some(&pid)
                && state.lines().nth(7).map(str::trim) == Some("ready")
            {
                return Ok(());
            }
            if server.try_wait()?.is_some() || began.elapsed() > START_TIMEOUT {
                bail!(
                    "PostgreSQL did not start: {}",
                    fs::read_to_string(log_path)?.trim()
                );
            }
            std::thread::sleep(Duration::from_millis(10));
        }
    }

    /// Stops the server at once, with no checkpoint.
    pub fn crash(&mut self) {
        if let Some(mut server) = self.server.take()
            && matches!(server.try_wait(), Ok(None))
        {
            let _ = kill(Pid::from_raw(server.id() as i32), Signal::SIGQUIT);
            let _ = server.wait();
        }
    }

    pub fn jdbc_url(&self, database: &str) -> String {
        format!(
            "jdbc:postgresql://127.0.0.1:{}/{database}?sslmode=disable",
            self.port
        )
    }

    pub fn program(&self, name: &str) -> PathBuf {
        self.binaries.join(name)
    }

    /// Writes a file that only the server can read, beside or in its `data` folder.
    pub fn write(&self, name: &str, content: &str) -> std::io::Result<PathBuf> {
        let path = self.home.path().join(name);
        fs::write(&path, content)?;
        fs::set_permissions(&path, fs::Permissions::from_mode(0o600))?;
        self.hand_over(&path).map(|()| path)
    }

    fn hand_over(&self, path: &Path) -> std::io::Result<()> {
        self.owner.as_ref().map_or(Ok(()), |owner| {
            chown(path, Some(owner.uid.as_raw()), Some(owner.gid.as_raw()))
        })
    }

    /// In a process group of its own, so that Ctrl-C reaches only us and we stop things in order.
    fn command(&self, program: &str) -> Command {
        let mut command = Command::new(self.program(program));
        command
            .current_dir(self.home.path())
            .env("LC_ALL", "C")
            .stdin(Stdio::null())
            .process_group(0);
        if let Some(owner) = &self.owner {
            command.uid(owner.uid.as_raw()).gid(owner.gid.as_raw());
        }
        command
    }
}

impl Drop for PrivatePostgres {
    fn drop(&mut self) {
        self.crash();
    }
}

fn run(command: &mut Command) -> anyhow::Result<()> {
    let program = command.get_program().display().to_string();
    let output = command
        .output()
        .with_context(|| format!("cannot run {program}"))?;
    let complaint = String::from_utf8_lossy(&output.stderr);
    ensure!(
        output.status.success(),
        "{program} failed: {}",
        complaint.trim()
    );
    Ok(())
}

/// Debian and Homebrew keep the server's programs off the path.
fn find_binaries() -> anyhow::Result<PathBuf> {
    let mut installed: Vec<PathBuf> =
        ["/usr/lib/postgresql", "/opt/homebrew/opt", "/usr/local/opt"]
            .into_iter()
            .flat_map(|parent| fs::read_dir(parent).into_iter().flatten().flatten())
            .map(|entry| entry.path().join("bin"))
            .collect();
    installed.sort_by(|a, b| b.cmp(a));
    let path = std::env::var_os("PATH").unwrap_or_default();
    let folders = std::env::split_paths(&path)
        .filter(|folder| folder.is_absolute())
        .chain(installed);
    // `initdb` may be a link from a folder that lacks the other programs.
    let mut homes = folders.filter_map(|folder| {
        Some(
            folder
                .join("initdb")
                .canonicalize()
                .ok()?
                .parent()?
                .to_owned(),
        )
    });
    homes.find(|home| home.join("postgres").exists()).context(
        "PostgreSQL's server programs were not found: run `apt-get install postgresql` or `brew install postgresql@17`",
    )
}
