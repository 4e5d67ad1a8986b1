//! Kills, stops and things that change under the daemon: nothing is lost, and counters stay exact.

use std::collections::HashSet;

use nix::sys::signal::Signal;

use crate::support::process::Running;
use crate::support::support_tool::summary;
use crate::support::world::World;
use crate::support::*;

const ROWS: usize = 6_000;
pub const SMALL_CHUNKS: (&str, &str) = ("JOB_PROCESSOR_ENGINE_CHUNK_ROWS", "50");
/// Four workers, with four chunks each.
const MOST_IN_FLIGHT: usize = 16 * 50;

/// A daemon whose job is a third published, with events accepted and not yet acknowledged.
pub async fn stalled_midway(
    world: &World,
    variables: &[(&str, &str)],
) -> (Running, uuid::Uuid, Vec<uuid::Uuid>) {
    let (job, ids) = world.publishing_sample(ROWS).await;
    world.broker.stall_after(ROWS / 3);
    let daemon = world.daemon_with(
        &[
            &[SMALL_CHUNKS, ("JOB_PROCESSOR_ENGINE_WORKERS", "4")],
            variables,
        ]
        .concat(),
    );
    world.broker.until_stalled().await;
    (daemon, job, ids)
}

pub async fn assert_nothing_lost(world: &World, job: uuid::Uuid, ids: &[uuid::Uuid]) {
    assert_eq!(
        world.tool.settled(job).await,
        summary("PROCESSED", ids.len(), 0, ids.len())
    );
    assert_eq!(world.distinct_new_case_ids(), ids);
    assert!(world.tool.row_ids(job).await.is_empty());
}

#[tokio::test]
async fn after_a_kill_only_what_was_in_flight_repeats_and_keeps_its_message_id() {
    let world = World::new().await;
    let (daemon, job, ids) = stalled_midway(&world, &[]).await;
    daemon.kill().await;
    world.broker.recover();
    let _daemon = world.daemon();

    assert_nothing_lost(&world, job, &ids).await;
    let events = world.broker.events("event_new-case");
    assert!(
        (ROWS + 1..=ROWS + MOST_IN_FLIGHT).contains(&events.len()),
        "{}",
        events.len()
    );
    assert_eq!(
        events
            .iter()
            .map(|event| &event["header"]["messageId"])
            .collect::<HashSet<_>>()
            .len(),
        ROWS
    );
}

#[tokio::test]
async fn kills_during_validation_keep_the_counts_exact() {
    let world = World::new().await;
    let rows = flawed_sample_rows(20_000, 100);
    let job = world.tool.stage(world.exercise, "SAMPLE", &rows).await;
    for _ in 0..4 {
        let (before, daemon) = (
            world.tool.summary(job).await.1,
            world.daemon_with(&[SMALL_CHUNKS]),
        );
        until("progress", async || {
            world.tool.summary(job).await.1 > before.min(rows.len() - 1)
        })
        .await;
        daemon.kill().await;
    }
    let _daemon = world.daemon();

    assert_eq!(
        world.tool.settled(job).await,
        summary("VALIDATED_WITH_ERRORS", 20_000, 200, 0)
    );
    assert!(
        world
            .tool
            .errors(job)
            .await
            .into_keys()
            .eq((100..=20_000).step_by(100))
    );
}

#[tokio::test]
async fn a_signal_records_the_chunks_in_flight_and_nothing_repeats() {
    for signal in [Signal::SIGTERM, Signal::SIGINT] {
        let world = World::new().await;
        let (mut daemon, job, ids) = stalled_midway(&world, &[]).await;
        daemon.signal(signal);
        daemon.until_logged("Stopping").await;
        assert_eq!(daemon.get("/readyz").await.0, 503);
        world.broker.recover();
        assert_eq!(daemon.exit_code().await, Some(0));
        let sent = world.broker.counts().accepted;
        assert!(sent < ROWS);
        assert_eq!(
            world.tool.summary(job).await,
            summary("PROCESSING_IN_PROGRESS", ROWS, 0, sent)
        );

        let _daemon = world.daemon();
        assert_nothing_lost(&world, job, &ids).await;
        assert_eq!(world.broker.counts().accepted, ROWS);
    }
}

#[tokio::test]
async fn a_stop_waits_no_longer_than_its_deadline() {
    let world = World::new().await;
    let patient = ("QUEUECONFIG_PUBLISHTIMEOUT", "3600");
    let (mut daemon, ..) = stalled_midway(
        &world,
        &[patient, ("JOB_PROCESSOR_ENGINE_SHUTDOWN_SECONDS", "1")],
    )
    .await;
    daemon.signal(Signal::SIGTERM);
    assert_eq!(daemon.exit_code().await, Some(0));
    assert_eq!(daemon.logged("Gave up on chunks in flight").len(), 1);
}

#[tokio::test]
async fn a_database_crash_is_ridden_out() {
    let world = World::alone().await;
    let (mut daemon, job, ids) = stalled_midway(&world, &[]).await;
    world.server.lock().unwrap().crash();
    world.broker.recover();
    daemon.until_logged("Reaching the database failed").await;
    world.server.lock().unwrap().start().unwrap();

    assert_nothing_lost(&world, job, &ids).await;
    assert!(daemon.is_running());
}

#[tokio::test]
async fn a_status_set_elsewhere_stops_the_job_and_stays() {
    let world = World::new().await;
    let (daemon, job, _) = stalled_midway(&world, &[]).await;
    world.tool.set(job, "job_status = 'CANCELLED'").await;
    world.broker.recover();
    daemon.until_logged("Job left").await;

    let sent = world.broker.counts().accepted;
    assert!(sent <= ROWS / 3 + 50 + MOST_IN_FLIGHT);
    assert_eq!(
        world.tool.summary(job).await,
        summary("CANCELLED", ROWS, 0, sent)
    );
}

#[tokio::test]
async fn a_table_rewrite_loses_no_row_and_touches_no_other_job() {
    let world = World::new().await;
    let filler = world
        .tool
        .passed(world.exercise, "SAMPLE", &sample_rows(ROWS))
        .await;
    let (_daemon, job, ids) = stalled_midway(&world, &[]).await;
    let bystander = world
        .tool
        .passed(world.exercise, "SAMPLE", &sample_rows(3 * ROWS))
        .await;
    let untouched = world.tool.row_ids(bystander).await;
    world
        .tool
        .sql(format!("delete from job_row where job_id = '{filler}'"))
        .await;
    world.tool.sql("vacuum full job_row").await;
    world.broker.recover();

    assert_nothing_lost(&world, job, &ids).await;
    assert_eq!(world.tool.row_ids(bystander).await, untouched);
}
