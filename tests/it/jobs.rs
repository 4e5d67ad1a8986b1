//! `jobs …`

use std::os::unix::fs::PermissionsExt;

use serde_json::{Value, json};
use uuid::Uuid;

use crate::check::HEADER;
use crate::load::{job_id, load};
use crate::support::process::Finished;
use crate::support::support_tool::{OPERATOR, summary};
use crate::support::world::World;
use crate::support::*;

async fn jobs(world: &World, command: &str, job: Uuid) -> Finished {
    let user: &[&str] = if matches!(command, "process" | "cancel") {
        &["--user", OPERATOR]
    } else {
        &[]
    };
    world
        .run(&[&["jobs", command, &job.to_string(), "--json"], user].concat())
        .await
}

#[tokio::test]
async fn list_and_show_serve_people_and_scripts() {
    let world = World::new().await;
    let older = world
        .tool
        .passed(world.exercise, "SAMPLE", &sample_rows(2))
        .await;
    let newer = world.tool.upload(world.exercise, "BULK_INVALID", &[]).await;
    world
        .tool
        .set(newer, r"file_name = e'\x1b[2J\u009b.csv'")
        .await;

    let listed = world
        .run(&["jobs", "list", "--json"])
        .await
        .exits(0)
        .says(r"\u001b[2J\u009b.csv")
        .json();
    assert_eq!(
        json!([listed[0]["id"], listed[1]["id"], listed[0]["file_name"]]),
        json!([newer, older, "\x1b[2J\u{9b}.csv"])
    );
    world
        .run(&["jobs", "list"])
        .await
        .exits(0)
        .says(r"\u001b[2J\u009b.csv");
    assert_eq!(
        world
            .run(&["jobs", "list", "--status", "validated_ok"])
            .await
            .stdout
            .lines()
            .count(),
        2
    );
    world
        .run(&["jobs", "show", &older.to_string()])
        .await
        .exits(0)
        .says("Validated            2 rows");
    jobs(&world, "show", Uuid::nil())
        .await
        .exits(2)
        .says("there is no job");
}

#[tokio::test]
async fn process_records_the_user_and_watch_follows_to_the_end() {
    let world = World::new().await;
    let job = world
        .tool
        .stage(world.exercise, "SAMPLE", &sample_rows(3))
        .await;
    jobs(&world, "process", job)
        .await
        .exits(2)
        .says("is VALIDATION_IN_PROGRESS");
    let uploading = world.tool.upload(world.exercise, "SAMPLE", &[]).await;
    jobs(&world, "cancel", uploading)
        .await
        .exits(2)
        .says("is STAGING_IN_PROGRESS");
    let _daemon = world.daemon();
    assert_eq!(
        jobs(&world, "watch", job).await.exits(0).json()["job_status"],
        "VALIDATED_OK"
    );

    let pressed = jobs(&world, "process", job).await.exits(0).json();
    assert!(pressed["processed_by"] == OPERATOR && pressed["processed_at"].is_string());
    assert_eq!(
        jobs(&world, "watch", job).await.exits(0).json()["processing_row_number"],
        3
    );
    jobs(&world, "process", job)
        .await
        .exits(2)
        .says("is PROCESSED");
    jobs(&world, "cancel", job)
        .await
        .exits(2)
        .says("is PROCESSED");
}

#[tokio::test]
async fn cancel_deletes_only_its_own_rows_and_can_be_run_again() {
    let world = World::new().await;
    let wide = Vec::from_iter((1..=8_000).map(|n| with(sample_row(n), "notes", "n".repeat(500))));
    let job = world.tool.passed(world.exercise, "SAMPLE", &wide).await;
    let interrupted = world
        .tool
        .passed(world.exercise, "SAMPLE", &sample_rows(2))
        .await;
    let cancelled = jobs(&world, "cancel", job)
        .await
        .exits(0)
        .says("Deleted 8,000 rows")
        .json();
    assert_eq!(
        [&cancelled["job_status"], &cancelled["cancelled_by"]],
        ["CANCELLED", OPERATOR]
    );
    assert_eq!(
        jobs(&world, "cancel", job)
            .await
            .exits(0)
            .says("Deleted 0 rows")
            .json(),
        cancelled
    );
    jobs(&world, "process", job)
        .await
        .exits(2)
        .says("was cancelled");

    world
        .tool
        .set(
            interrupted,
            "job_status = 'CANCELLED', cancelled_at = now()",
        )
        .await;
    jobs(&world, "cancel", interrupted)
        .await
        .exits(0)
        .says("Deleted 2 rows");
}

#[tokio::test]
async fn retry_revives_only_a_job_that_failed_on_its_rules_and_still_has_its_rows() {
    let world = World::new().await;
    world
        .tool
        .sql("update survey set sample_validation_rules = '{}'")
        .await;
    let stage = async || {
        world
            .tool
            .stage(world.exercise, "SAMPLE", &sample_rows(2))
            .await
    };
    let (mended, cleared, half_staged, _daemon) =
        (stage().await, stage().await, stage().await, world.daemon());
    for job in [mended, cleared, half_staged] {
        jobs(&world, "watch", job)
            .await
            .exits(2)
            .says("Survey rules unusable");
    }
    world
        .tool
        .set(half_staged, "fatal_error_description = 'CSV corrupt'")
        .await;
    world
        .tool
        .sql(format!(
            "update survey set sample_validation_rules = '{}'",
            survey_rules()
        ))
        .await;

    jobs(&world, "retry", half_staged)
        .await
        .exits(2)
        .says("its rows may be incomplete");
    jobs(&world, "cancel", cleared)
        .await
        .exits(0)
        .says("Deleted 2 rows");
    jobs(&world, "retry", cleared)
        .await
        .exits(2)
        .says("was cancelled");
    let reloaded = world
        .tool
        .passed(world.exercise, "SAMPLE", &sample_rows(2))
        .await;
    world
        .tool
        .set(
            reloaded,
            &format!("file_id = (select file_id from job where id = '{mended}')"),
        )
        .await;
    jobs(&world, "retry", mended)
        .await
        .exits(2)
        .says("has the same rows");
    jobs(&world, "cancel", reloaded).await.exits(0);
    assert_eq!(
        jobs(&world, "retry", mended).await.exits(0).json()["fatal_error_description"],
        Value::Null
    );
    assert_eq!(
        world.tool.settled(mended).await,
        summary("VALIDATED_OK", 2, 0, 0)
    );
    jobs(&world, "retry", mended)
        .await
        .exits(2)
        .says("only a failed job");
}

#[tokio::test]
async fn a_corrected_error_file_loads_with_every_value_exact() {
    let world = World::new().await;
    let notes = [
        "+44 7700 900123",
        "=1+1",
        "'=1",
        "'Tis",
        "-2.5",
        "a, \"b\"\r\nc",
        "\t@x",
    ];
    let rows = notes.iter().zip(1..).map(|(note, n)| {
        format!(
            "{n},Abergwyngregyn,\"{}\",07700900123\n",
            note.replace('"', "\"\"")
        )
    });
    let _daemon = world.daemon();
    let job = job_id(
        &load(
            &world,
            &format!("{HEADER}{}", String::from_iter(rows)),
            &["--wait"],
        )
        .await
        .exits(1),
    );
    world.tool.sql("cluster job_row using job_row_pkey").await;

    world
        .run(&["jobs", "errors", &job.to_string(), "--output", "errors.csv"])
        .await
        .exits(0);
    assert_eq!(
        world
            .folder
            .path()
            .join("errors.csv")
            .metadata()
            .unwrap()
            .permissions()
            .mode()
            & 0o777,
        0o600
    );
    let errors = world.read("errors.csv");
    let reason = failure("town", "Abergwyngregyn", "Exceeded max length of 12");
    assert!(errors.contains(&format!(
        "\n1,Abergwyngregyn,'+44 7700 900123,07700900123,1,,{reason}\n2,Abergwyngregyn,'=1+1,"
    )));
    assert_eq!(
        format!(
            "\u{feff}{}",
            world
                .run(&["jobs", "errors", &job.to_string()])
                .await
                .stdout
        ),
        errors
    );
    let lines = jobs(&world, "errors", job).await.stdout;
    let cells =
        json!({ "ref": "2", "town": "Abergwyngregyn", "notes": "=1+1", "phone": "07700900123" });
    assert_eq!(
        lines.lines().nth(1).unwrap().parse::<Value>().unwrap(),
        json!({ "row": 2, "cells": cells, "reasons": reason })
    );

    load(
        &world,
        &errors.replace(",Abergwyngregyn,", ",Aber,"),
        &["--process"],
    )
    .await
    .exits(0);
    let events = world.broker.events("event_new-case");
    assert_eq!(
        sorted(events.iter().map(|event| {
            event["payload"]["newCase"]["sample"]["notes"]
                .as_str()
                .unwrap()
        })),
        sorted(notes)
    );
}
