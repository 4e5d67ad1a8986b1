//! `demo`, and the whole path from a file to Google's emulator.

use std::collections::HashSet;
use std::fs;
use std::os::unix::fs::PermissionsExt;

use nix::sys::signal::Signal;
use serde_json::Value;
use tempfile::TempDir;
use tokio::process::Command;

use crate::support::process::{Running, finish, job_processor};
use crate::support::services::Emulator;
use crate::support::*;

/// In an empty folder that is also its folder for temporary files.
fn demo(args: &[&str]) -> (Command, TempDir) {
    let folder = tempfile::Builder::new()
        .permissions(fs::Permissions::from_mode(0o755))
        .tempdir()
        .unwrap();
    let mut command = job_processor(folder.path());
    command
        .arg("demo")
        .args(args)
        .env("TMPDIR", folder.path())
        .env("SPRING_DATASOURCE_URL", "ignored");
    (command, folder)
}

fn contents(folder: &TempDir) -> Vec<String> {
    sorted(
        folder
            .path()
            .read_dir()
            .unwrap()
            .map(|entry| entry.unwrap().file_name().into_string().unwrap()),
    )
}

#[tokio::test]
async fn it_runs_every_job_type_and_leaves_only_its_events() {
    let (mut command, folder) = demo(&["--rows", "500"]);
    finish(&mut command)
        .await
        .exits(0)
        .says("Row 6 is rejected")
        .says("500 rows validated, 3 rejected, 497 published, 497 applied")
        .says("Cases: 497")
        .says(", HARD_REFUSAL, invalid");
    assert_eq!(contents(&folder), ["demo-events.jsonl"]);
    let events = fs::read_to_string(folder.path().join("demo-events.jsonl")).unwrap();
    let topics: Vec<_> = events
        .lines()
        .map(|line| line.parse::<Value>().unwrap()["header"]["topic"].take())
        .collect();
    assert_eq!(
        (topics.len(), topics.iter().collect::<HashSet<_>>().len()),
        (497 + 4, 5)
    );
}

#[tokio::test]
async fn it_runs_a_users_own_file() {
    let (mut command, folder) = demo(&[
        "mine.csv",
        "--rules",
        "rules.json",
        "--no-header",
        "--separator",
        ":",
    ]);
    fs::write(folder.path().join("rules.json"), survey_rules().to_string()).unwrap();
    fs::write(
        folder.path().join("mine.csv"),
        "1:Bala::07700900123\n\x1b[2J:Bala::07700900123\n",
    )
    .unwrap();
    finish(&mut command)
        .await
        .exits(0)
        .says(r"value '\u001b[2J'")
        .says("2 rows validated, 1 rejected, 1 published");
}

#[tokio::test]
async fn it_cleans_up_after_ctrl_c() {
    let (mut command, folder) = demo(&["--rows", "300000"]);
    let mut running = Running::start(&mut command);
    until("the sample job", async || running.log().contains("SAMPLE")).await;
    let cluster = contents(&folder)
        .into_iter()
        .find(|name| name.starts_with("job-processor-db"))
        .unwrap();
    let state =
        fs::read_to_string(folder.path().join(cluster).join("data/postmaster.pid")).unwrap();
    running.signal(Signal::SIGINT);

    assert_eq!(running.exit_code().await, Some(2));
    assert_eq!(contents(&folder), [""; 0]);
    assert!(
        std::net::TcpStream::connect(format!("127.0.0.1:{}", state.lines().nth(3).unwrap()))
            .is_err()
    );
}

#[tokio::test]
#[ignore = "needs Google's Pub/Sub emulator"]
async fn events_can_be_read_back_from_googles_emulator() {
    let emulator = Emulator::start()
        .await
        .expect("the emulator is not installed");
    let (mut command, folder) = demo(&["--rows", "2500"]);
    finish(command.env("PUBSUB_EMULATOR_HOST", &emulator.host))
        .await
        .exits(0)
        .says("Every event is in the emulator");
    assert_eq!(contents(&folder), [""; 0]);

    let mut references = Vec::new();
    let reference = |event: Value| {
        event["payload"]["newCase"]["sample"]["reference"]
            .as_str()
            .unwrap()
            .parse::<u32>()
            .unwrap()
    };
    emulator
        .receive(
            "projects/demo/subscriptions/event_new-case",
            2497,
            |event| references.push(reference(event)),
        )
        .await;
    assert_eq!(
        sorted(references),
        Vec::from_iter((1..=2500).filter(|row| ![6, 8, 9].contains(row)))
    );
    let is_refusal = |event: Value| assert_eq!(event["payload"]["refusal"]["type"], "HARD_REFUSAL");
    emulator
        .receive("projects/demo/subscriptions/event_refusal", 1, is_refusal)
        .await;

    emulator.create("demo", "renamed").await;
    let mut doctor = job_processor(folder.path());
    doctor.arg("doctor").envs([
        ("PUBSUB_EMULATOR_HOST", &*emulator.host),
        ("JOB_PROCESSOR_PUBSUB_PROJECT", "demo"),
    ]);
    doctor.env("QUEUECONFIG_NEW_CASE_TOPIC", "renamed");
    let report = finish(doctor.env("QUEUECONFIG_REFUSAL_EVENT_TOPIC", "absent"))
        .await
        .exits(1);
    report
        .says("may publish to projects/demo/topics/renamed")
        .says("absent: NOT_FOUND");
}

#[tokio::test]
async fn it_serves_other_commands_until_ctrl_c_and_keeps_a_file_of_the_users() {
    let (mut command, folder) = demo(&["--serve", "--events", "mine.jsonl"]);
    let mut serving = Running::start(&mut command);
    until("the variables", async || {
        serving.log().contains("exercise=")
    })
    .await;
    let (log, mut load) = (serving.log(), job_processor(folder.path()));
    let assignments = log
        .lines()
        .filter_map(|line| line.trim_start_matches("export ").split_once('='));
    let mut variables =
        Vec::from_iter(assignments.map(|(name, value)| (name, value.trim_matches('\''))));
    let (_, exercise) = variables.pop().unwrap();
    let file = concat!(env!("CARGO_MANIFEST_DIR"), "/examples/households.csv");
    load.args([
        "load",
        file,
        "--collection-exercise",
        exercise,
        "--user",
        "me",
    ]);
    finish(load.args(["--process", "--allow-errors"]).envs(variables))
        .await
        .exits(1)
        .says("7 applied");

    serving.signal(Signal::SIGINT);
    assert_eq!(serving.exit_code().await, Some(0));
    assert_eq!(contents(&folder), ["mine.jsonl"]);
    finish(job_processor(folder.path()).args(["demo", "--events", "mine.jsonl"]))
        .await
        .exits(2)
        .says("pass --force");
}
