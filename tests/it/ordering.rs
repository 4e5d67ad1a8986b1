//! Rows about one case are published in file order, and bulk jobs in their turn.

use std::collections::HashMap;

use rand::prelude::*;
use serde_json::Value;
use tonic::Code;

use crate::support::broker::Reaction;
use crate::support::support_tool::summary;
use crate::support::world::World;
use crate::support::*;

/// The numbers that each case's `ref` was set to, in order of arrival, without repeated sends.
pub fn updates_by_case(events: &[Value]) -> HashMap<&Value, Vec<usize>> {
    let mut arrived: HashMap<_, Vec<_>> = HashMap::new();
    for change in events.iter().map(|event| &event["payload"]["updateSample"]) {
        let values = arrived.entry(&change["caseId"]).or_default();
        values.push(change["sample"]["ref"].as_str().unwrap().parse().unwrap());
        values.dedup();
    }
    arrived
}

#[tokio::test]
async fn updates_to_one_field_keep_their_order_through_failures_and_a_kill() {
    let (world, mut random) = (World::new().await, StdRng::seed_from_u64(6));
    let cases = world.tool.cases(world.exercise, 3_000).await;
    // Enough repeats to leave memory for the spool file, stored out of order.
    let rows: Vec<_> = (0..15_000)
        .map(|line| update(cases.choose(&mut random).unwrap(), "ref", line))
        .collect();
    let job = world
        .tool
        .passed(world.exercise, "BULK_UPDATE_SAMPLE", &rows)
        .await;
    world.tool.sql("cluster job_row using job_row_pkey").await;
    let random = std::sync::Mutex::new(random);
    world.broker.script(move |_| {
        if random.lock().unwrap().random_ratio(1, 10) {
            Reaction::AcceptThenFail(Code::Unavailable)
        } else {
            Reaction::Accept
        }
    });
    world.tool.press_process(job).await;
    let daemon = world.daemon_with(&[("JOB_PROCESSOR_ENGINE_CHUNK_ROWS", "400")]);
    until("half the events", async || {
        world.broker.counts().accepted > rows.len() / 2
    })
    .await;
    daemon.kill().await;
    let _daemon = world.daemon();

    assert_eq!(
        world.tool.settled(job).await,
        summary("PROCESSED", rows.len(), 0, rows.len())
    );
    let events = world.broker.events("event_update-sample");
    let arrived = updates_by_case(&events);
    assert!(arrived.values().all(|values| values.is_sorted()));
    assert_eq!(arrived.values().map(Vec::len).sum::<usize>(), rows.len());
}

#[tokio::test]
async fn a_job_that_cannot_be_sorted_sends_nothing_until_it_can() {
    let (world, parent) = (World::new().await, tempfile::tempdir().unwrap());
    let cases = world.tool.cases(world.exercise, 3_000).await;
    let lines = cases.iter().cycle().zip(0..12_000);
    let rows = Vec::from_iter(lines.map(|(case, line)| update(case, "ref", line)));
    let job = (world
        .tool
        .passed(world.exercise, "BULK_UPDATE_SAMPLE", &rows))
    .await;
    world.tool.press_process(job).await;
    let folder = parent.path().join("missing");
    let daemon = world.daemon_with(&[("TMPDIR", folder.to_str().unwrap())]);

    let failure = daemon.until_logged("Work on a job failed").await;
    let cause = failure["data"]["cause"].as_str().unwrap();
    assert!(cause.contains(&format!("cannot sort in {}", folder.display())));
    assert_eq!(world.broker.counts().accepted, 0);
    std::fs::create_dir(folder).unwrap();
    assert_eq!(
        world.tool.settled(job).await,
        summary("PROCESSED", rows.len(), 0, rows.len())
    );
}

#[tokio::test]
async fn every_spelling_of_a_case_id_waits_for_the_row_before() {
    let world = World::new().await;
    let spellings = [
        "0000000a-0002-0003-0004-000000000005",
        "0000000A-0002-0003-0004-000000000005",
        "+000000a-0002-0003-0004-000000000005",
        "a-2-3-4-5",
        "+A-+2-+3-+4-+5",
        "f0000000a-f0002-3-4-5",
        "\u{ff41}-\u{662}-3-4-5",
    ];
    let rows: Vec<_> = spellings
        .iter()
        .zip(0..)
        .map(|(case, line)| update(case, "ref", line))
        .collect();
    let job = world
        .tool
        .passed(world.exercise, "BULK_UPDATE_SAMPLE", &rows)
        .await;
    let _daemon = world.daemon();

    assert_eq!(world.tool.run(job).await, summary("PROCESSED", 7, 0, 7));
    assert_eq!(world.broker.counts().calls, 7);
    let events = world.broker.events("event_update-sample");
    assert_eq!(
        updates_by_case(&events),
        HashMap::from([(&spellings[0].into(), Vec::from_iter(0..7))])
    );
}

#[tokio::test]
async fn rows_about_different_fields_of_a_case_take_turns_too() {
    let world = World::new().await;
    let rows = ["ref", "town", "notes"].map(|field| update("a-2-3-4-5", field, 1));
    let (job, _daemon) = (
        world
            .tool
            .passed(world.exercise, "BULK_UPDATE_SAMPLE", &rows)
            .await,
        world.daemon(),
    );
    assert_eq!(world.tool.run(job).await, summary("PROCESSED", 3, 0, 3));
    assert_eq!(world.broker.counts().calls, 3);
}

#[tokio::test]
async fn bulk_jobs_of_one_type_and_exercise_take_turns_and_others_do_not_wait() {
    let world = World::new().await;
    let mut jobs = Vec::new();
    for value in [2, 1, 0] {
        jobs.push(
            world
                .tool
                .passed(
                    world.exercise,
                    "BULK_UPDATE_SAMPLE",
                    &[update("1-1-1-1-1", "ref", value)],
                )
                .await,
        );
    }
    let elsewhere = world.tool.exercise(survey_rules()).await;
    jobs.push(
        world
            .tool
            .passed(
                elsewhere,
                "BULK_UPDATE_SAMPLE",
                &[update("2-2-2-2-2", "ref", 0)],
            )
            .await,
    );
    for &job in jobs.iter().rev() {
        world.tool.press_process(job).await;
    }
    world.broker.script(|_| Reaction::AcceptThenStall);
    let daemon = world.daemon();
    until("one job of each exercise", async || {
        world.broker.counts().stalls == 2
    })
    .await;
    assert_eq!(
        daemon.metric(r#"jobs_waiting{phase="publishing"}"#).await,
        2.0
    );
    world.broker.recover();

    for job in jobs {
        assert_eq!(world.tool.settled(job).await, summary("PROCESSED", 1, 0, 1));
    }
    let events = world.broker.events("event_update-sample");
    assert_eq!(
        sorted(updates_by_case(&events).into_values()),
        [vec![0], vec![0, 1, 2]]
    );
}

#[tokio::test]
async fn a_bulk_job_that_had_begun_is_finished_before_one_that_sorts_earlier() {
    let world = World::new().await;
    for (value, published) in [(1, 0), (0, 5)] {
        let job = world
            .tool
            .passed(
                world.exercise,
                "BULK_UPDATE_SAMPLE",
                &[update("1-1-1-1-1", "ref", value)],
            )
            .await;
        world
            .tool
            .set(
                job,
                &format!(
                    "job_status = 'PROCESSING_IN_PROGRESS', processing_row_number = {published}"
                ),
            )
            .await;
    }
    let _daemon = world.daemon();
    until("both jobs", async || world.broker.counts().accepted == 2).await;
    assert_eq!(
        Vec::from_iter(updates_by_case(&world.broker.events("")).into_values()),
        [[0, 1]]
    );
}
