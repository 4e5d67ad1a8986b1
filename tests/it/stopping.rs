//! `jobs pause`, `jobs cancel`, `jobs purge`, and Ctrl-C.

use nix::sys::signal::Signal;
use serde_json::json;
use uuid::Uuid;

use crate::crashes::{assert_nothing_lost, stalled_midway};
use crate::following::{SMALL_WINDOW, followed_world, shown};
use crate::support::process::{Finished, Running, finish};
use crate::support::support_tool::{OPERATOR, summary};
use crate::support::world::World;
use crate::support::*;

/// By the start of the job's ID, and with the user in the environment.
async fn decide(world: &World, command: &str, job: Uuid) -> Finished {
    let mut command = world.command(&["jobs", command, &job.to_string()[..8]]);
    finish(command.env("JOB_PROCESSOR_USER", OPERATOR)).await
}

#[tokio::test]
async fn pause_returns_only_once_the_chunks_in_flight_are_recorded() {
    let world = World::new().await;
    let (daemon, job, ids) = stalled_midway(&world, &[]).await;
    let release = async {
        until("the pause", async || {
            world.tool.job(job).await["job_status"] == "VALIDATED_WITH_ERRORS"
        })
        .await;
        world.broker.recover();
    };
    let (paused, ()) = tokio::join!(decide(&world, "pause", job), release);
    let sent = world.broker.counts().accepted;
    paused.exits(0).says(&format!(
        "Paused, with {} rows sent",
        indicatif::HumanCount(sent as u64)
    ));
    assert!(sent < ids.len());

    daemon.kill().await;
    let _daemon = world.daemon();
    let other = world.tool.stage(world.exercise, "BULK_INVALID", &[]).await;
    world.tool.run(other).await;
    assert_eq!(world.broker.counts().accepted, sent);
    assert_eq!(shown(&world, job).await["paused"], true);

    decide(&world, "process", job).await.exits(0);
    assert_nothing_lost(&world, job, &ids).await;
    assert_eq!(world.broker.counts().accepted, ids.len());
    decide(&world, "pause", job)
        .await
        .exits(2)
        .says("is PROCESSED");
}

#[tokio::test]
async fn a_paused_bulk_job_keeps_its_turn() {
    let world = World::new().await;
    let mut jobs = Vec::new();
    for value in 0..2 {
        let rows = [update("1-1-1-1-1", "ref", value)];
        jobs.push(
            world
                .tool
                .passed(world.exercise, "BULK_UPDATE_SAMPLE", &rows)
                .await,
        );
        // As the automatic loader presses Process.
        world
            .tool
            .set(jobs[value], "job_status = 'PROCESSING_IN_PROGRESS'")
            .await;
    }
    decide(&world, "pause", jobs[0]).await.exits(0);
    let daemon = world.daemon();
    daemon
        .until_metric(r#"jobs_waiting{phase="publishing"}"#, |jobs| jobs == 1.0)
        .await;
    assert_eq!(shown(&world, jobs[1]).await["waits_for"], json!(jobs[0]));

    decide(&world, "process", jobs[0]).await.exits(0);
    world.tool.settled(jobs[1]).await;
    let values = world
        .broker
        .events("")
        .into_iter()
        .map(|mut event| event["payload"]["updateSample"]["sample"]["ref"].take());
    assert_eq!(Vec::from_iter(values), ["0", "1"]);
}

#[tokio::test]
async fn cancel_stops_a_running_job_and_sees_its_last_events_out() {
    let (world, consumer) = followed_world().await;
    consumer.state().allowance = 0;
    let ((job, _), _daemon) = (
        world.publishing_sample(1_000).await,
        world.daemon_with(&[SMALL_WINDOW]),
    );
    until("a full window", async || {
        world.tool.summary(job).await.3 == 100
    })
    .await;
    let release = async {
        until("the unsent rows to go", async || {
            world.tool.count("job_row").await == 100
        })
        .await;
        consumer.state().allowance = usize::MAX;
    };
    let (cancelled, ()) = tokio::join!(decide(&world, "cancel", job), release);

    cancelled
        .exits(0)
        .says("Cancelled, with 100 rows sent. Deleted 900 rows.");
    assert_eq!(
        world.tool.summary(job).await,
        summary("CANCELLED", 1_000, 0, 100)
    );
    assert_eq!(
        (
            world.tool.count("job_row").await,
            world.tool.count("cases").await
        ),
        (0, 100)
    );
}

#[tokio::test]
async fn ctrl_c_says_that_the_job_goes_on_and_how_to_stop_it() {
    let world = World::new().await;
    let (job, _) = world.publishing_sample(1).await;
    let mut watch = Running::start(&mut world.command(&["jobs", "watch", &job.to_string()]));
    let looking = format!(
        "pg_stat_activity where usename = '{}' and query like '%pg_locks%'",
        world.name
    );
    until("a look at the job", async || {
        world.tool.count(&looking).await > 0
    })
    .await;
    watch.signal(Signal::SIGINT);
    assert_eq!(watch.exit_code().await, Some(2));
    assert!(watch.log().contains(&format!(
        "the job goes on. To stop it: job-processor jobs pause {job}"
    )));
}

#[tokio::test]
async fn a_prefix_must_name_one_job() {
    let world = World::new().await;
    for last in 1..=2 {
        let job = world.tool.upload(world.exercise, "SAMPLE", &[]).await;
        world
            .tool
            .set(
                job,
                &format!("id = 'abcd{last}000-0000-0000-0000-000000000000'"),
            )
            .await;
    }
    for (prefix, code, said) in [
        ("ABCD2", 0, "abcd2000-"),
        ("abcd", 2, "the IDs of 2 jobs start with abcd"),
        ("", 2, "at least the first 4"),
        ("abc_", 2, "there is no job"),
    ] {
        world
            .run(&["jobs", "show", prefix])
            .await
            .exits(code)
            .says(said);
    }
}

#[tokio::test]
async fn purge_keeps_rows_whose_events_may_yet_be_applied_however_their_job_was_cancelled() {
    let (world, rows) = (World::new().await, flawed_sample_rows(10, 5));
    let job = world.tool.stage(world.exercise, "SAMPLE", &rows).await;
    let send_three =
        "update job_row set job_row_status = 'PROCESSED', validation_error_descriptions = 'sent'
                      where original_row_line_number <= 3";
    world.tool.sql(send_three).await;

    for (days_ago, rows_left) in [(2, 3), (8, 0)] {
        let by_hand = format!(
            "job_status = 'CANCELLED', processing_row_number = 3, created_at = '2020-01-01',
             last_updated_at = now() - interval '{days_ago} days'"
        );
        world.tool.set(job, &by_hand).await;
        let purge = ["jobs", "purge", "--older-than", "1d", "--yes"];
        world.run(&purge).await.exits(0);
        assert_eq!(world.tool.count("job_row").await, rows_left);
    }
}

#[tokio::test]
async fn purge_shows_and_then_deletes_the_rejected_rows_of_old_finished_jobs() {
    let (world, rows) = (World::new().await, flawed_sample_rows(10, 5));
    let stage = async || world.tool.stage(world.exercise, "SAMPLE", &rows).await;
    let (old, recent, undecided, _daemon) =
        (stage().await, stage().await, stage().await, world.daemon());
    world.tool.run(old).await;
    world.tool.run(recent).await;
    world.tool.settled(undecided).await;
    for job in [old, undecided] {
        let long_ago =
            "created_at = '2020-01-01', processed_at = null, last_updated_at = '2020-01-02'";
        world.tool.set(job, long_ago).await;
    }

    let purge = ["jobs", "purge", "--older-than", "30d", "--yes"];
    world
        .run(&purge[..4])
        .await
        .exits(0)
        .says(&old.to_string())
        .says("Would delete 2 rows");
    assert_eq!(world.tool.count("job_row").await, 14);
    world.run(&purge).await.exits(0).says("Deleted 2 rows");
    assert_eq!(
        (
            world.tool.row_ids(old).await,
            world.tool.count("job_row").await
        ),
        (vec![], 12)
    );
}
