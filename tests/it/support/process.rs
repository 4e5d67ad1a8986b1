//! The built binary, run as its users run it.

use std::fs::{self, File};
use std::path::{Path, PathBuf};
use std::process::Stdio;

use nix::sys::signal::{Signal, kill};
use nix::unistd::Pid;
use serde_json::Value;
use tempfile::TempDir;
use tokio::process::{Child, Command};

use super::{PATIENCE, found};

/// The binary, in the folder, with nothing of the developer's environment that it would read.
pub fn job_processor(folder: &Path) -> Command {
    let mut command = Command::new(env!("CARGO_BIN_EXE_job-processor"));
    command
        .current_dir(folder)
        .env_clear()
        .env("PATH", std::env::var_os("PATH").unwrap())
        .env("HOME", folder);
    // Should a client ever look for a metadata server, it finds a closed port on this machine.
    command
        .env("GCE_METADATA_HOST", "127.0.0.1:9")
        .env("AWS_METADATA_ENDPOINT", "http://127.0.0.1:9");
    command.stdin(Stdio::null()).kill_on_drop(true);
    command
}

#[derive(Debug)]
pub struct Finished {
    pub code: i32,
    pub stdout: String,
    pub stderr: String,
}

pub async fn finish(command: &mut Command) -> Finished {
    let output = tokio::time::timeout(PATIENCE, command.output())
        .await
        .expect("the command hung")
        .unwrap();
    let text = |bytes| String::from_utf8(bytes).unwrap();
    Finished {
        code: output.status.code().unwrap(),
        stdout: text(output.stdout),
        stderr: text(output.stderr),
    }
}

impl Finished {
    #[track_caller]
    pub fn exits(self, code: i32) -> Self {
        assert_eq!(self.code, code, "{self:#?}");
        self
    }

    #[track_caller]
    pub fn says(self, text: &str) -> Self {
        assert!(
            self.stdout.contains(text) || self.stderr.contains(text),
            "no {text:?} in {self:#?}"
        );
        self
    }

    pub fn json(&self) -> Value {
        serde_json::from_str(&self.stdout).unwrap()
    }
}

/// A running process, killed when dropped.
pub struct Running {
    child: Child,
    home: TempDir,
}

impl Running {
    pub fn start(command: &mut Command) -> Self {
        let home = tempfile::tempdir().unwrap();
        let log = File::create(home.path().join("log")).unwrap();
        command
            .env("HEALTHCHECK_FILENAME", home.path().join("healthy"))
            .stdout(log.try_clone().unwrap())
            .stderr(log);
        Self {
            child: command.spawn().unwrap(),
            home,
        }
    }

    pub fn health_file(&self) -> PathBuf {
        self.home.path().join("healthy")
    }

    pub fn log(&self) -> String {
        fs::read_to_string(self.home.path().join("log")).unwrap()
    }

    /// The structured lines whose `event` starts so.
    pub fn logged(&self, event: &str) -> Vec<Value> {
        let lines = self.log();
        let lines = lines
            .lines()
            .filter_map(|line| serde_json::from_str::<Value>(line).ok());
        lines
            .filter(|line| line["event"].as_str().unwrap().starts_with(event))
            .collect()
    }

    pub async fn until_logged(&self, event: &str) -> Value {
        found(event, async || self.logged(event).pop()).await
    }

    pub async fn get(&self, path: &str) -> (u16, String) {
        let port = &self.until_logged("Started").await["data"]["port"];
        let client = reqwest::Client::builder().no_proxy().build().unwrap();
        let response = client
            .get(format!("http://127.0.0.1:{port}{path}"))
            .send()
            .await
            .unwrap();
        (response.status().as_u16(), response.text().await.unwrap())
    }

    /// A series' value, by its name without the prefix and with its labels.
    pub async fn metric(&self, series: &str) -> f64 {
        let (_, text) = self.get("/metrics").await;
        let value = text
            .lines()
            .find_map(|line| line.strip_prefix(&format!("job_processor_{series} ")));
        value
            .unwrap_or_else(|| panic!("no {series} in {text}"))
            .parse()
            .unwrap()
    }

    pub async fn until_metric(&self, series: &str, holds: impl Fn(f64) -> bool) {
        super::until(series, async || holds(self.metric(series).await)).await;
    }

    pub fn signal(&self, signal: Signal) {
        kill(Pid::from_raw(self.child.id().unwrap() as i32), signal).unwrap();
    }

    pub async fn kill(mut self) {
        self.child.kill().await.unwrap();
    }

    pub fn is_running(&mut self) -> bool {
        self.child.try_wait().unwrap().is_none()
    }

    pub async fn exit_code(&mut self) -> Option<i32> {
        tokio::time::timeout(PATIENCE, self.child.wait())
            .await
            .expect("the process hung")
            .unwrap()
            .code()
    }

    /// The most memory that it has held, in MB, where the system tells.
    pub fn peak_megabytes(&self) -> Option<u64> {
        let status = fs::read_to_string(format!("/proc/{}/status", self.child.id()?)).ok()?;
        Some(
            status
                .split_once("VmHWM:")?
                .1
                .split_whitespace()
                .next()?
                .parse::<u64>()
                .ok()?
                / 1024,
        )
    }
}

impl Drop for Running {
    fn drop(&mut self) {
        if std::thread::panicking() {
            let log = self.log();
            eprintln!(
                "{}",
                &log[log.floor_char_boundary(log.len().saturating_sub(4000))..]
            );
        }
    }
}
