//! One instance works; another stands by and takes over.

use nix::sys::signal::Signal;

use crate::crashes::{SMALL_CHUNKS, assert_nothing_lost, stalled_midway};
use crate::support::process::Running;
use crate::support::proxy::Proxy;
use crate::support::support_tool::summary;
use crate::support::world::World;
use crate::support::*;

const SHORT_LEASE: (&str, &str) = ("JOB_PROCESSOR_ENGINE_LEASE_SECONDS", "3");

async fn standby(world: &World) -> Running {
    let standby = world.daemon_with(&[SHORT_LEASE]);
    standby.until_logged("Standing by").await;
    standby
}

#[tokio::test]
async fn a_standby_is_ready_does_nothing_and_takes_over_after_a_kill() {
    let world = World::new().await;
    let leader = world.daemon();
    leader.until_logged("Leading").await;
    let standby = standby(&world).await;
    assert_eq!(
        (
            standby.get("/readyz").await.0,
            standby.get("/healthz").await.0
        ),
        (200, 200)
    );
    assert_eq!(
        (
            leader.metric("leader").await,
            standby.metric("leader").await
        ),
        (1.0, 0.0)
    );

    let (job, ids) = world.publishing_sample(3_000).await;
    assert_nothing_lost(&world, job, &ids).await;
    assert_eq!(
        (world.broker.counts().accepted, standby.logged("Job").len()),
        (3_000, 0)
    );

    leader.kill().await;
    let job = world
        .tool
        .stage(world.exercise, "SAMPLE", &sample_rows(1))
        .await;
    assert_eq!(world.tool.run(job).await, summary("PROCESSED", 1, 0, 1));
}

#[tokio::test]
async fn a_frozen_leader_is_replaced_and_stands_by_when_it_wakes() {
    let world = World::new().await;
    let (leader, job, ids) = stalled_midway(&world, &[SHORT_LEASE]).await;
    let _standby = standby(&world).await;
    leader.signal(Signal::SIGSTOP);
    world.broker.recover();
    assert_nothing_lost(&world, job, &ids).await;

    leader.signal(Signal::SIGCONT);
    leader.until_logged("Standing by").await;
    assert_eq!(
        (
            leader.logged("Lost the lock").len(),
            leader.metric("leader").await
        ),
        (1, 0.0)
    );
    assert_nothing_lost(&world, job, &ids).await;
}

#[tokio::test]
async fn a_leader_whose_network_goes_silent_steps_down_before_it_is_replaced() {
    let world = World::new().await;
    let proxy = Proxy::to(world.port()).await;
    let (leader, job, ids) = stalled_midway(
        &world,
        &[
            SHORT_LEASE,
            ("SPRING_DATASOURCE_URL", &world.url(proxy.port)),
        ],
    )
    .await;
    let standby = standby(&world).await;
    proxy.freeze();
    world.broker.recover();

    let (took_over, stepped_down) = (
        standby.until_logged("Leading").await,
        leader.until_logged("Lost the lock").await,
    );
    assert!(stepped_down["created"].as_str() < took_over["created"].as_str());
    assert_nothing_lost(&world, job, &ids).await;
}

#[tokio::test]
async fn counters_stay_exact_when_two_instances_overlap() {
    let world = World::new().await;
    // With so long a lease, the first does not notice that its lock is gone.
    let first = world.daemon_with(&[SMALL_CHUNKS, ("JOB_PROCESSOR_ENGINE_LEASE_SECONDS", "3600")]);
    first.until_logged("Leading").await;
    let holders = format!(
        "pg_stat_activity where usename = '{}' and application_name like '%lock'",
        world.name
    );
    let renewed = format!("{holders} and query like '%pg_locks%' and state = 'idle'");
    until("the first renewal", async || {
        world.tool.count(&renewed).await == 1
    })
    .await;
    world
        .tool
        .sql(format!(
            "select pg_terminate_backend(pid, 60000) from {holders}"
        ))
        .await;
    let second = world.daemon_with(&[SMALL_CHUNKS]);
    second.until_logged("Leading").await;

    let rows = flawed_sample_rows(12_000, 4);
    let job = world.tool.stage(world.exercise, "SAMPLE", &rows).await;
    assert_eq!(
        world.tool.run(job).await,
        summary("PROCESSED", 12_000, 3_000, 9_000)
    );
    assert_eq!(world.distinct_new_case_ids().len(), 9_000);
    assert!(!first.logged("Job started").is_empty() && !second.logged("Job started").is_empty());
}
