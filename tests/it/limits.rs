//! Rows that are bad, broken or huge: each gets a verdict, in bounded memory, and the job goes on.

use std::collections::BTreeMap;

use serde_json::{Value, json};

use crate::support::process::Running;
use crate::support::support_tool::summary;
use crate::support::world::World;
use crate::support::*;

fn assert_memory_stayed_bounded(daemon: &Running) {
    if cfg!(target_os = "linux") {
        let peak = daemon.peak_megabytes().expect("the daemon is running");
        assert!(peak < 250, "{peak} MB");
    }
}

#[tokio::test]
async fn missing_or_nested_data_is_a_row_error() {
    let world = World::new().await;
    let rows = [
        Value::Null,
        json!([1]),
        with(sample_row(3), "extra", json!({})),
        with(sample_row(4), "town", Value::Null),
        sample_row(5),
    ];
    let (job, _daemon) = (
        world.tool.stage(world.exercise, "SAMPLE", &rows).await,
        world.daemon(),
    );

    assert_eq!(world.tool.run(job).await, summary("PROCESSED", 5, 4, 1));
    let null_town = [
        failure("town", "null", "Mandatory value missing"),
        failure("town", "null", "Column is missing from the row"),
    ];
    let expected = [
        (1, "Row data is missing or is not a JSON object".into()),
        (2, "Row data is missing or is not a JSON object".into()),
        (
            3,
            "Row data holds a list or an object where a cell should be".into(),
        ),
        (4, null_town.join(", ")),
    ];
    assert_eq!(world.tool.errors(job).await, BTreeMap::from(expected));
}

#[tokio::test]
async fn a_row_that_can_never_be_sent_is_rejected_at_publishing() {
    let world = World::new().await;
    let too_large = with(invalidation("2-2-2-2-2"), "reason", "n".repeat(9_998_900));
    let rows = [
        invalidation("nonsense"),
        too_large,
        Value::Null,
        invalidation("1-1-1-1-1"),
    ];
    let (job, _daemon) = (
        world
            .tool
            .passed(world.exercise, "BULK_INVALID", &rows)
            .await,
        world.daemon(),
    );

    assert_eq!(world.tool.run(job).await, summary("PROCESSED", 4, 3, 1));
    let errors = world.tool.errors(job).await;
    assert!(errors[&1].ends_with("is not a valid UUID format"));
    assert_eq!(
        errors[&2],
        "Event is larger than the limit of 9999000 bytes"
    );
}

#[tokio::test]
async fn a_row_past_the_limit_is_rejected_and_one_just_under_it_is_sent() {
    let world = World::new().await;
    let mut rows = sample_rows(100);
    rows[40]["notes"] = "n".repeat(11_000_000).into();
    rows[60]["notes"] = "n".repeat(9_990_000).into();
    rows[80]["town"] = "é".repeat(200_000).into();
    let (job, _daemon) = (
        world.tool.stage(world.exercise, "SAMPLE", &rows).await,
        world.daemon(),
    );

    assert_eq!(world.tool.run(job).await, summary("PROCESSED", 100, 2, 98));
    let long_cell = failure("town", "é".repeat(500) + "…", "Exceeded max length of 12");
    let expected = [
        (41, "Row is larger than the limit of 10000000 bytes".into()),
        (81, long_cell),
    ];
    assert_eq!(world.tool.errors(job).await, BTreeMap::from(expected));
}

#[tokio::test]
async fn many_megabyte_rows_after_small_ones_stay_within_the_buffer() {
    let world = World::new().await;
    world.broker.only_count();
    let job = world
        .tool
        .upload(world.exercise, "SAMPLE", &sample_rows(500))
        .await;
    let inflate = "update job_row set row_data = row_data || jsonb_build_object('notes', repeat('n', 1000000))";
    world
        .tool
        .sql(format!("{inflate} where original_row_line_number > 200"))
        .await;
    world
        .tool
        .set(job, "job_status = 'VALIDATION_IN_PROGRESS'")
        .await;
    let daemon = world.daemon();

    assert_eq!(world.tool.run(job).await, summary("PROCESSED", 500, 0, 500));
    assert_eq!(world.broker.counts().accepted, 500);
    assert_memory_stayed_bounded(&daemon);
}

#[tokio::test]
async fn a_file_whose_every_row_has_a_huge_reason_stays_within_memory() {
    let world = World::new().await;
    let members: Vec<_> = (0..100).map(|n| format!("{n:0500}")).collect();
    let exercise = world
        .tool
        .exercise(json!([column(
            "ref",
            &[rule("InSet", json!({ "set": members }))]
        )]))
        .await;
    let (job, daemon) = (
        world
            .tool
            .stage(exercise, "SAMPLE", &sample_rows(6_000))
            .await,
        world.daemon(),
    );

    assert_eq!(
        world.tool.run(job).await,
        summary("PROCESSED", 6_000, 6_000, 0)
    );
    assert_eq!(
        world
            .tool
            .count("job_row where octet_length(validation_error_descriptions) > 50000")
            .await,
        6_000
    );
    assert_memory_stayed_bounded(&daemon);
}
