//! Behind a Case Processor, a job ends when its cases are right.

use nix::sys::signal::Signal;
use serde_json::{Value, json};
use uuid::Uuid;

use crate::support::case_processor::{CaseProcessor, TABLES, case_of};
use crate::support::process::Running;
use crate::support::support_tool::{OPERATOR, summary};
use crate::support::world::World;
use crate::support::*;

pub const SMALL_WINDOW: (&str, &str) = ("JOB_PROCESSOR_CONSUMER_WINDOW", "100");
const IMPATIENT: (&str, &str) = ("JOB_PROCESSOR_CONSUMER_PATIENCE_SECONDS", "2");

pub async fn followed_world() -> (World, CaseProcessor) {
    let world = World::new().await;
    let consumer = CaseProcessor::start(&world).await;
    (world, consumer)
}

pub async fn shown(world: &World, job: Uuid) -> Value {
    (world
        .run(&["jobs", "show", &job.to_string(), "--json"])
        .await)
        .json()
}

async fn publishing(world: &World, job_type: &str, rows: &[Value]) -> Uuid {
    let job = world.tool.passed(world.exercise, job_type, rows).await;
    world.tool.press_process(job).await;
    job
}

async fn until_sent(world: &World, job: Uuid, rows: usize) {
    until("rows to be sent", async || {
        world.tool.summary(job).await.3 == rows
    })
    .await;
}

/// Waits until the log, the metrics and `jobs show` all name this stall, for the second time.
async fn until_stalled(world: &World, daemon: &Running, job: Uuid, kind: &str) {
    let of_kind =
        |line: &&Value| line["data"]["kind"] == kind && line["data"]["job_id"] == json!(job);
    until(kind, async || {
        daemon.logged("Job stalled").iter().filter(of_kind).count() >= 2
    })
    .await;
    assert_eq!(
        daemon
            .metric(&format!(r#"jobs_stalled{{kind="{kind}"}}"#))
            .await,
        1.0
    );
    assert_eq!(shown(world, job).await["stall"], kind);
}

#[tokio::test]
async fn processed_means_that_the_cases_exist_and_the_window_bounds_the_backlog() {
    let (world, consumer) = followed_world().await;
    consumer.state().allowance = 130;
    let (job, ids) = world.publishing_sample(1_000).await;
    let daemon = world.daemon_with(&[
        SMALL_WINDOW,
        ("JOB_PROCESSOR_LOGGING_PROGRESS_SECONDS", "1"),
    ]);

    let is_caught_up = |line: &Value| line["data"]["applied"] == 130 && line["data"]["sent"] == 230;
    until("progress", async || {
        daemon.logged("Job progress").iter().any(is_caught_up)
    })
    .await;
    assert_eq!(
        daemon
            .metric(r#"rows_applied_total{job_type="SAMPLE"}"#)
            .await,
        130.0
    );
    (world.run(&["jobs", "show", &job.to_string()]).await)
        .says("Published            230 rows")
        .says("Applied              130 rows");

    consumer.state().allowance = usize::MAX;
    let watched = world
        .run(&["jobs", "watch", &job.to_string(), "--json"])
        .await;
    assert_eq!(watched.exits(0).json()["applied_row_number"], 1_000);
    assert_eq!(world.tool.count("cases").await, 1_000);
    assert_eq!(
        (world.new_case_ids(), world.tool.count("job_row").await),
        (ids, 0)
    );
    assert_eq!(consumer.state().largest_backlog, 100);
}

#[tokio::test]
async fn the_last_row_and_the_last_job_win_and_nothing_collides() {
    let (world, consumer) = followed_world().await;
    let cases = world.tool.cases(world.exercise, 400).await;
    let changes = [("town", "Typo"), ("notes", "moved"), ("town", "Bala")];
    let of_case = |case| changes.map(|(field, value)| update(case, field, value));
    let first = Vec::from_iter(cases.iter().flat_map(of_case));
    let second = Vec::from_iter(cases.iter().map(|case| update(case, "notes", "")));
    publishing(&world, "BULK_UPDATE_SAMPLE", &first).await;
    let last = publishing(&world, "BULK_UPDATE_SAMPLE", &second).await;

    let daemon = world.daemon_with(&[SMALL_WINDOW]);
    until("half the changes", async || consumer.state().applied > 600).await;
    daemon.kill().await;
    let _daemon = world.daemon();

    assert_eq!(
        world.tool.settled(last).await,
        summary("PROCESSED", 400, 0, 400)
    );
    let right = r#"cases where sample = '{"town": "Bala", "notes": ""}'"#;
    assert_eq!(
        (world.tool.count(right).await, consumer.state().collisions),
        (400, 0)
    );
}

#[tokio::test]
async fn a_case_that_is_stuck_holds_up_no_other_and_a_full_window_no_other_job() {
    let (world, consumer) = followed_world().await;
    let cases = world.tool.cases(world.exercise, 300).await;
    let rows = (0..3).flat_map(|round| cases.iter().map(move |case| update(case, "ref", round)));
    let (sample, ids) = world.publishing_sample(500).await;
    consumer.state().refuses = ids.iter().chain(&cases[..1]).map(Uuid::to_string).collect();
    let updates = publishing(&world, "BULK_UPDATE_SAMPLE", &Vec::from_iter(rows)).await;
    let _daemon = world.daemon_with(&[SMALL_WINDOW]);

    let done = "cases where sample ->> 'ref' = '2'";
    until("the other cases", async || {
        world.tool.count(done).await == 299
    })
    .await;
    until_sent(&world, updates, 3 * 299 + 1).await;
    until_sent(&world, sample, 100).await;
}

#[tokio::test]
async fn a_restart_sends_nothing_again_and_java_could_finish_the_job() {
    let (world, consumer) = followed_world().await;
    consumer.state().allowance = 0;
    let ((job, ids), mut daemon) = (world.publishing_sample(300).await, world.daemon());
    until_sent(&world, job, 300).await;
    daemon.signal(Signal::SIGTERM);
    assert_eq!(daemon.exit_code().await, Some(0));
    // Java would send the rows that are `VALIDATED_OK`, and delete these.
    assert_eq!(
        world
            .tool
            .count("job_row where job_row_status = 'PROCESSED'")
            .await,
        300
    );
    assert_eq!(shown(&world, job).await["applied_row_number"], 0);

    let daemon = world.daemon();
    daemon.until_logged("Job started").await;
    consumer.state().allowance = usize::MAX;
    assert_eq!(
        world.tool.settled(job).await,
        summary("PROCESSED", 300, 0, 300)
    );
    assert_eq!(
        (world.new_case_ids(), world.tool.count("cases").await),
        (ids, 300)
    );
}

#[tokio::test]
async fn a_change_that_was_applied_before_a_crash_is_not_sent_again() {
    let (world, consumer) = followed_world().await;
    let cases = world.tool.cases(world.exercise, 20).await;
    let job = publishing(
        &world,
        "BULK_INVALID",
        &Vec::from_iter(cases.iter().map(invalidation)),
    )
    .await;
    world.broker.stall_after(0);
    let daemon = world.daemon();
    until("the changes", async || consumer.state().applied == 20).await;
    daemon.kill().await;
    world.broker.recover();

    let _daemon = world.daemon();
    assert_eq!(
        world.tool.settled(job).await,
        summary("PROCESSED", 20, 0, 20)
    );
    assert_eq!(world.broker.counts().accepted, 20);
}

#[tokio::test]
async fn while_the_case_processor_is_down_nothing_is_sent_again_or_rejected() {
    let (world, consumer) = followed_world().await;
    consumer.state().is_alive = false;
    let ((job, _), daemon) = (
        world.publishing_sample(50).await,
        world.daemon_with(&[IMPATIENT]),
    );
    until_stalled(&world, &daemon, job, "consumer_down").await;
    (world.run(&["jobs", "show", &job.to_string()]).await).says("no heartbeat");

    consumer.state().is_alive = true;
    assert_eq!(
        world.tool.settled(job).await,
        summary("PROCESSED", 50, 0, 50)
    );
    assert_eq!(world.broker.counts().accepted, 50);
}

#[tokio::test]
async fn without_a_subscription_one_row_probes_and_then_all_are_sent_again() {
    let (world, consumer) = followed_world().await;
    consumer.state().is_subscribed = false;
    let ((job, _), daemon) = (
        world.publishing_sample(50).await,
        world.daemon_with(&[IMPATIENT]),
    );
    until_stalled(&world, &daemon, job, "nothing_applied").await;
    assert!(world.broker.counts().accepted <= 50 + daemon.logged("Job stalled").len());

    consumer.state().is_subscribed = true;
    assert_eq!(
        world.tool.settled(job).await,
        summary("PROCESSED", 50, 0, 50)
    );
    assert_eq!(world.tool.count("cases").await, 50);
}

#[tokio::test]
async fn a_refused_row_is_sent_twice_even_across_a_restart_and_then_rejected() {
    let (world, consumer) = followed_world().await;
    let (job, ids) = world.publishing_sample(50).await;
    consumer.state().refuses.insert(ids[7].to_string());
    let daemon = world.daemon_with(&[IMPATIENT]);
    let resent = "job_row where validation_error_descriptions = 'sent again'";
    until("a second send", async || {
        world.tool.count(resent).await == 1
    })
    .await;
    daemon.kill().await;

    let _daemon = world.daemon_with(&[IMPATIENT]);
    assert_eq!(
        world.tool.settled(job).await,
        summary("PROCESSED", 50, 1, 49)
    );
    let mut copies = world.broker.events("");
    copies.retain(|event| case_of(event) == ids[7].to_string());
    let reason = world.tool.errors(job).await.pop_first().unwrap().1;
    assert_eq!(copies.len(), 2);
    assert!(reason.ends_with(copies[1]["header"]["messageId"].as_str().unwrap()));
}

#[tokio::test]
async fn a_correction_waits_for_the_events_of_the_job_that_was_cancelled() {
    let (world, consumer) = followed_world().await;
    consumer.state().allowance = 0;
    let cases = world.tool.cases(world.exercise, 60).await;
    let set =
        |cases: &[Uuid], town| Vec::from_iter(cases.iter().map(|case| update(case, "town", town)));
    let mistake = publishing(&world, "BULK_UPDATE_SAMPLE", &set(&cases[..50], "Typo")).await;
    let _daemon = world.daemon();
    until_sent(&world, mistake, 50).await;
    (world
        .run(&["jobs", "cancel", &mistake.to_string(), "--user", OPERATOR])
        .await)
        .exits(0)
        .says("Kept 50 rows not yet applied");

    let correction = publishing(&world, "BULK_UPDATE_SAMPLE", &set(&cases, "Bala")).await;
    until_sent(&world, correction, 10).await;
    consumer.state().allowance = usize::MAX;
    assert_eq!(
        world.tool.settled(correction).await,
        summary("PROCESSED", 60, 0, 60)
    );
    assert_eq!(
        world
            .tool
            .count("cases where sample ->> 'town' = 'Bala'")
            .await,
        60
    );
    assert_eq!(world.tool.count("job_row").await, 0);
    assert_eq!(consumer.state().collisions, 0);
}

#[tokio::test]
async fn rows_that_java_sent_are_not_waited_for() {
    let (world, _consumer) = followed_world().await;
    let job = world
        .tool
        .passed(world.exercise, "SAMPLE", &sample_rows(10))
        .await;
    let by_java = "update job_row set validation_error_descriptions = '', job_row_status =
                       case when original_row_line_number <= 4 then 'PROCESSED' else job_row_status end;
                   update job set processing_row_number = 4";
    world.tool.sql(by_java).await;
    let _daemon = world.daemon();
    assert_eq!(world.tool.run(job).await, summary("PROCESSED", 10, 0, 10));
    assert_eq!(world.broker.counts().accepted, 6);
}

#[tokio::test]
async fn nothing_waits_where_it_is_switched_off_or_has_never_run_or_cannot_be_read() {
    let world = World::new().await;
    let grant = format!(
        "grant select on casev3.cluster_leader to {0}; grant select on casev3.event to {0};",
        world.name
    );
    for (change, follow, said) in [
        (TABLES, "true", "Cannot follow the Case Processor"),
        (&grant, "false", "Will not follow"),
        (
            "delete from cluster_leader",
            "true",
            "Will follow a Case Processor once",
        ),
    ] {
        world.tool.sql(change).await;
        let (job, _) = world.publishing_sample(5).await;
        let daemon = world.daemon_with(&[("JOB_PROCESSOR_CONSUMER_FOLLOW", follow)]);
        assert_eq!(world.tool.settled(job).await, summary("PROCESSED", 5, 0, 5));
        let line = daemon.until_logged(said).await;
        if change == TABLES {
            assert_eq!(line["data"]["remedy"], grant);
            world.run(&["doctor"]).await.exits(1).says(&grant);
        }
    }
}

#[tokio::test]
async fn a_correction_is_not_let_go_by_patience_alone_but_once_the_mistake_is_forgotten() {
    let (world, consumer) = followed_world().await;
    consumer.state().is_subscribed = false;
    let case = world.tool.cases(world.exercise, 1).await[0];
    let mistake = publishing(
        &world,
        "BULK_UPDATE_SAMPLE",
        &[update(case, "town", "Typo")],
    )
    .await;
    let daemon = world.daemon_with(&[IMPATIENT]);
    until_sent(&world, mistake, 1).await;
    world.tool.set(mistake, "job_status = 'CANCELLED'").await;
    let correction = publishing(
        &world,
        "BULK_UPDATE_SAMPLE",
        &[update(case, "town", "Bala")],
    )
    .await;
    until_stalled(&world, &daemon, correction, "nothing_applied").await;
    assert_eq!(world.tool.summary(correction).await.3, 0);

    consumer.state().is_subscribed = true;
    let forget = [
        "jobs",
        "cancel",
        &mistake.to_string(),
        "--user",
        OPERATOR,
        "--forget-sent",
    ];
    world.run(&forget).await.exits(0).says("Forgetting 1 row");
    assert_eq!(
        world.tool.settled(correction).await,
        summary("PROCESSED", 1, 0, 1)
    );
    assert_eq!(
        world.tool.summary(mistake).await,
        summary("CANCELLED", 1, 0, 0)
    );
}

#[tokio::test]
async fn a_second_send_that_cannot_be_noted_is_not_repeated() {
    let (world, consumer) = followed_world().await;
    world
        .tool
        .sql("alter table job_row add check (validation_error_descriptions <> 'sent again')")
        .await;
    let (job, ids) = world.publishing_sample(5).await;
    consumer.state().refuses.insert(ids[0].to_string());
    let daemon = world.daemon_with(&[IMPATIENT]);
    until_stalled(&world, &daemon, job, "rows_refused").await;
    daemon
        .until_metric("retries_total", |retries| retries >= 2.0)
        .await;
    assert_eq!(world.broker.counts().accepted, 6);
}
