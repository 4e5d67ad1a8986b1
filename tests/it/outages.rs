//! A peer in trouble: the affected work backs off and recovers, and the rest goes on.

use std::time::{Duration, Instant};

use tonic::Code;

use crate::crashes::{assert_nothing_lost, stalled_midway};
use crate::support::broker::Reaction;
use crate::support::proxy::Proxy;
use crate::support::support_tool::summary;
use crate::support::world::World;
use crate::support::*;

#[tokio::test]
async fn no_answer_from_pubsub_rejects_a_row() {
    let codes = [
        Code::Unavailable,
        Code::PermissionDenied,
        Code::Unauthenticated,
        Code::InvalidArgument,
        Code::NotFound,
    ];
    let world = World::new().await;
    world.broker.script(move |_| Reaction::Fail(codes[0]));
    let ((job, ids), daemon) = (world.publishing_sample(50).await, world.daemon());
    for code in codes {
        world.broker.script(move |_| Reaction::Fail(code));
        let calls = world.broker.counts().calls;
        until("another try", async || world.broker.counts().calls > calls).await;
    }
    assert_eq!(
        world.tool.summary(job).await,
        summary("PROCESSING_IN_PROGRESS", 50, 0, 0)
    );
    // Each failure is followed by a back-off, and only the first is logged.
    assert!(world.broker.counts().calls as f64 <= daemon.metric("retries_total").await + 2.0);
    let [warning] = &daemon.logged("Work on a job failed; will retry")[..] else {
        panic!("{}", daemon.log())
    };
    assert!(
        warning["data"]["cause"]
            .as_str()
            .unwrap()
            .contains("event_new-case: UNAVAILABLE")
    );
    assert!(
        warning["data"]["job_id"] == job.to_string()
            && warning["data"]["retry_in_seconds"].is_f64()
    );

    world.broker.recover();
    assert_nothing_lost(&world, job, &ids).await;
    assert_eq!(world.broker.counts().accepted, 50);
}

#[tokio::test]
async fn a_pubsub_connection_that_goes_silent_is_replaced() {
    let world = World::new().await;
    let proxy = Proxy::to(world.broker.port).await;
    let host = format!("127.0.0.1:{}", proxy.port);
    let variables = [
        ("SPRING_CLOUD_GCP_PUBSUB_EMULATOR_HOST", &*host),
        ("QUEUECONFIG_PUBLISHTIMEOUT", "2"),
    ];
    let (daemon, job, ids) = stalled_midway(&world, &variables).await;
    proxy.freeze();
    world.broker.recover();
    daemon
        .until_metric(r#"publish_errors_total{job_type="SAMPLE"}"#, |errors| {
            errors > 0.0
        })
        .await;
    proxy.restore();
    assert_nothing_lost(&world, job, &ids).await;
}

#[tokio::test]
async fn database_connections_that_freeze_or_are_cut_are_replaced() {
    for fault in [Proxy::freeze, Proxy::cut] {
        let world = World::new().await;
        let proxy = Proxy::to(world.port()).await;
        let url = world.url(proxy.port);
        let quick = [
            ("JOB_PROCESSOR_DATABASE_TIMEOUT_SECONDS", "2"),
            ("JOB_PROCESSOR_ENGINE_LEASE_SECONDS", "3"),
        ];
        let (daemon, job, ids) = stalled_midway(
            &world,
            &[("SPRING_DATASOURCE_URL", &url), quick[0], quick[1]],
        )
        .await;
        fault(&proxy);
        world.broker.recover();
        daemon.until_logged("Reaching the database failed").await;
        assert_eq!(
            (
                daemon.get("/healthz").await.0,
                daemon.get("/readyz").await.0
            ),
            (200, 503)
        );
        proxy.restore();
        assert_nothing_lost(&world, job, &ids).await;
    }
}

#[tokio::test]
async fn starting_while_the_database_is_down_waits_for_it() {
    let world = World::alone().await;
    let (job, ids) = world.publishing_sample(5).await;
    world.server.lock().unwrap().crash();
    let daemon = world.daemon_with(&[("HEALTHCHECK_FREQUENCY", "20")]);
    daemon.until_logged("Reaching the database failed").await;
    std::fs::remove_file(daemon.health_file()).unwrap();
    until("a fresh health file", async || {
        daemon.health_file().exists()
    })
    .await;
    world.server.lock().unwrap().start().unwrap();
    assert_nothing_lost(&world, job, &ids).await;
}

#[tokio::test]
async fn a_denied_delete_is_waited_out_without_sending_anything_twice() {
    let world = World::new().await;
    world
        .tool
        .sql(format!("revoke delete on job_row from {}", world.name))
        .await;
    let ((job, ids), daemon) = (world.publishing_sample(20).await, world.daemon());
    daemon
        .until_metric("retries_total", |retries| retries >= 2.0)
        .await;
    assert_eq!(daemon.logged("A database right is missing").len(), 1);
    let other = world
        .tool
        .stage(world.exercise, "SAMPLE", &sample_rows(3))
        .await;
    assert_eq!(
        world.tool.settled(other).await,
        summary("VALIDATED_OK", 3, 0, 0)
    );

    world
        .tool
        .sql(format!("grant delete on job_row to {}", world.name))
        .await;
    assert_nothing_lost(&world, job, &ids).await;
    assert_eq!(world.broker.counts().accepted, 20);
}

#[tokio::test]
async fn stalled_topics_leave_the_others_their_buffer_workers_and_connections() {
    let world = World::new().await;
    let cases = world.tool.cases(world.exercise, 5).await;
    let wide: Vec<_> = (1..=200)
        .map(|n| with(sample_row(n), "notes", "n".repeat(20_000)))
        .collect();
    let mut stuck = Vec::new();
    for _ in 0..8 {
        stuck.push(world.tool.passed(world.exercise, "SAMPLE", &wide).await);
    }
    world.broker.script(|call| {
        if call.topic == "event_new-case" {
            Reaction::Stall
        } else {
            Reaction::Accept
        }
    });
    let daemon = world.daemon_with(&[
        ("JOB_PROCESSOR_ENGINE_BUFFER_MB", "1"),
        ("JOB_PROCESSOR_ENGINE_WORKERS", "1"),
        ("SPRING_DATASOURCE_HIKARI_MAXIMUMPOOLSIZE", "2"),
        ("QUEUECONFIG_PUBLISHTIMEOUT", "3600"),
    ]);
    for &job in &stuck {
        world.tool.press_process(job).await;
    }
    daemon
        .until_metric("bytes_in_flight", |bytes| bytes > 150_000.0)
        .await;
    daemon
        .until_metric(r#"jobs_running{phase="publishing"}"#, |jobs| jobs == 8.0)
        .await;
    world.broker.until_stalled().await;

    let other = world
        .tool
        .stage(
            world.exercise,
            "BULK_INVALID",
            &Vec::from_iter(cases.iter().map(invalidation)),
        )
        .await;
    assert_eq!(world.tool.run(other).await, summary("PROCESSED", 5, 0, 5));
    assert!((1.0..=1e6).contains(&daemon.metric("bytes_in_flight").await));
    assert!(
        world
            .tool
            .count(format!("pg_stat_activity where usename = '{}'", world.name))
            .await
            <= 2
    );
    world.broker.recover();
    for job in stuck {
        assert_eq!(
            world.tool.settled(job).await,
            summary("PROCESSED", 200, 0, 200)
        );
    }
}

#[tokio::test]
async fn a_job_of_an_unknown_type_is_left_alone_and_holds_up_nothing() {
    let world = World::new().await;
    world
        .tool
        .sql("alter table job drop constraint job_job_type_check")
        .await;
    let unknown = world
        .tool
        .stage(world.exercise, "BULK_FUTURE", &sample_rows(1))
        .await;
    let ((job, ids), daemon) = (world.publishing_sample(3).await, world.daemon());
    assert_nothing_lost(&world, job, &ids).await;
    let warning = daemon.until_logged("Work on a job failed").await;
    assert_eq!(
        warning["data"]["cause"],
        "job type BULK_FUTURE is unknown to this version"
    );
    assert_eq!(
        world.tool.summary(unknown).await,
        summary("VALIDATION_IN_PROGRESS", 0, 0, 0)
    );
}

#[tokio::test]
async fn the_rate_cap_holds_and_a_small_job_gets_its_turn_under_it() {
    let world = World::new().await;
    let ((large, _), began) = (world.publishing_sample(20_000).await, Instant::now());
    let _daemon = world.daemon_with(&[("JOB_PROCESSOR_ENGINE_MAX_EVENTS_PER_SECOND", "100")]);
    until("the large job to get going", async || {
        world.broker.counts().accepted >= 50
    })
    .await;
    let (small, _) = world.publishing_sample(10).await;

    assert_eq!(
        world.tool.settled(small).await,
        summary("PROCESSED", 10, 0, 10)
    );
    assert_eq!(world.tool.summary(large).await.0, "PROCESSING_IN_PROGRESS");
    // A slow machine can only make this hold more easily.
    let (sent, burst) = (world.broker.counts().accepted as u32, 10);
    assert!(began.elapsed() >= Duration::from_millis(10) * (sent - burst));
}
