//! `load`

use std::ops::RangeInclusive;
use std::process::Stdio;

use nix::sys::signal::Signal;
use serde_json::json;
use tokio::io::AsyncWriteExt;
use tokio::process::Command;
use uuid::Uuid;

use crate::check::HEADER;
use crate::isolation::holding;
use crate::support::process::{Finished, Running, finish};
use crate::support::support_tool::{OPERATOR, summary};
use crate::support::world::World;
use crate::support::*;

pub fn command(world: &World, file: &str, options: &[&str]) -> Command {
    let mut command = world.command(&[
        "load",
        file,
        "--user",
        OPERATOR,
        "--collection-exercise",
        &world.exercise.to_string(),
    ]);
    command.args(options);
    command
}

pub async fn load(world: &World, content: &str, options: &[&str]) -> Finished {
    world.write("in.csv", content);
    finish(&mut command(world, "in.csv", options)).await
}

pub fn job_id(loaded: &Finished) -> Uuid {
    loaded.stdout.trim().parse().unwrap()
}

pub fn rows(references: RangeInclusive<usize>) -> String {
    HEADER.to_owned() + &String::from_iter(references.map(|n| format!("{n},Bala,,07700900123\n")))
}

pub fn file(count: usize) -> String {
    rows(1..=count)
}

#[tokio::test]
async fn a_file_is_written_as_the_support_tool_and_the_daemon_would_leave_it() {
    let world = World::new().await;
    let loaded = load(
        &world,
        "Phone;ref;notes;town\r\n\r\n007;1;\"a,\"\"b\"\"\\\n\";Môn\r\n;2;;\r\n",
        &[],
    )
    .await
    .exits(0);
    let job = world.tool.job(job_id(&loaded)).await;
    let fields = [
        "job_status",
        "job_type",
        "file_name",
        "created_by",
        "file_row_count",
        "staging_row_number",
    ];
    let expected = json!([
        "VALIDATED_WITH_ERRORS",
        "SAMPLE",
        "in.csv (job-processor load)",
        OPERATOR,
        3,
        2
    ]);
    assert_eq!(json!(fields.map(|field| &job[field])), expected);

    let rows = "select original_row_line_number as line, job_row_status as status, row_data,
                    convert_from(original_row_data, 'UTF8') as original from job_row order by 1";
    let cells = json!({ "ref": "1", "town": "Môn", "notes": "a,\"b\"\\\n", "phone": "007" });
    let first = json!({ "line": 1, "status": "VALIDATED_ERROR", "row_data": cells, "original": "1,Môn,a,\"b\"\\\n,007" });
    let rows = world.tool.select(rows).await;
    assert_eq!((&rows[0], &rows[1]["line"]), (&first, &json!(2)));
}

#[tokio::test]
async fn the_surveys_separator_and_header_setting_apply() {
    let world = World::new().await;
    world
        .tool
        .sql("update survey set sample_with_header_row = false, sample_separator = ':'")
        .await;
    // The count follows the survey even when the file has a header after all.
    for content in ["1:Bala:a,b,c,d:07700900123\n".into(), file(1)] {
        let job = job_id(&load(&world, &content, &[]).await.exits(0));
        assert_eq!(world.tool.job(job).await["file_row_count"], 1);
    }
}

#[tokio::test]
async fn the_same_rows_are_refused_unless_asked_again_or_their_job_came_to_nothing() {
    let world = World::new().await;
    let first = job_id(&load(&world, &file(3), &[]).await.exits(0));
    // Stored, and compared with by later versions, so it must never change.
    assert_eq!(
        world.tool.job(first).await["file_id"],
        "f0061cdd-dc50-8217-8459-ceb9d580472c"
    );
    let resaved = format!(
        "\u{feff}{}",
        file(3).replace(',', ";").replace('\n', "\r\n")
    );
    load(&world, &resaved, &[])
        .await
        .exits(2)
        .says(&first.to_string())
        .says("--again");
    load(&world, &rows(4..=5), &[]).await.exits(0);
    for status in ["CANCELLED", "VALIDATED_TOTAL_FAILURE"] {
        world
            .tool
            .sql(format!("update job set job_status = '{status}'"))
            .await;
        load(&world, &file(3), &[]).await.exits(0);
    }
    load(&world, &file(3), &["--again"]).await.exits(0);
    assert_eq!(world.tool.count("job").await, 5);
}

#[tokio::test]
async fn of_two_loads_at_once_one_is_refused() {
    let world = World::new().await;
    world.write("in.csv", file(10));
    // Holds one back at the table, and so the other at its turn.
    let gate = holding(&world, "lock table job_row").await;
    let open = async {
        let waiting = format!(
            "pg_stat_activity where usename = '{}' and wait_event_type = 'Lock'",
            world.name
        );
        until("both loads", async || world.tool.count(&waiting).await == 2).await;
        gate.commit().await.unwrap();
    };
    let run = async || finish(&mut command(&world, "in.csv", &[])).await.code;
    let (first, second, ()) = tokio::join!(run(), run(), open);
    assert_eq!(
        (sorted([first, second]), world.tool.count("job_row").await),
        (vec![0, 2], 10)
    );
}

#[tokio::test]
async fn a_load_that_fails_or_is_interrupted_leaves_nothing() {
    let world = World::new().await;
    load(&world, &(file(3_000) + "1,2\n"), &[])
        .await
        .exits(2)
        .says("in.csv: line 3002: the row has 2 cells");
    load(&world, HEADER, &[])
        .await
        .exits(2)
        .says("no data rows");

    for ending in [Some(Signal::SIGKILL), Some(Signal::SIGINT), None] {
        let mut child = command(&world, "/dev/stdin", &[])
            .stdin(Stdio::piped())
            .stderr(Stdio::null())
            .spawn()
            .unwrap();
        let mut pipe = child.stdin.take().unwrap();
        pipe.write_all(file(40_000).as_bytes()).await.unwrap();
        let copying = "pg_stat_activity where datname = current_database()
                       and xact_start is not null and query like 'copy%'";
        until("rows to be copied", async || {
            world.tool.count(copying).await > 0
        })
        .await;
        match ending {
            Some(signal) => nix::sys::signal::kill(
                nix::unistd::Pid::from_raw(child.id().unwrap() as i32),
                signal,
            )
            .unwrap(),
            None => {
                pipe.write_all(b"1,\"unclosed").await.unwrap();
                drop(pipe);
            }
        }
        assert!(!child.wait().await.unwrap().success());
        until("the copy to end", async || {
            world.tool.count(copying).await == 0
        })
        .await;
    }
    assert_eq!(
        (
            world.tool.count("job").await,
            world.tool.count("job_row").await
        ),
        (0, 0)
    );
}

#[tokio::test]
async fn process_publishes_only_a_clean_file_unless_errors_are_allowed() {
    let world = World::new().await;
    let (_daemon, flawed) = (world.daemon(), rows(4..=5) + "6,,,07700900123\n");
    for (content, options, code, expected) in [
        (
            &file(1),
            &["--wait"][..],
            0,
            summary("VALIDATED_OK", 1, 0, 0),
        ),
        (
            &rows(2..=3),
            &["--process"],
            0,
            summary("PROCESSED", 2, 0, 2),
        ),
        (
            &flawed,
            &["--process"],
            1,
            summary("VALIDATED_WITH_ERRORS", 3, 1, 0),
        ),
        (
            &flawed,
            &["--process", "--allow-errors", "--again"],
            1,
            summary("PROCESSED", 3, 1, 2),
        ),
    ] {
        let job = job_id(&load(&world, content, options).await.exits(code));
        assert_eq!(world.tool.summary(job).await, expected);
    }
    let events = world.broker.events("event_new-case");
    assert_eq!(
        Vec::from_iter(
            events
                .iter()
                .map(|event| &event["header"]["originatingUser"])
        ),
        [OPERATOR; 4]
    );
}

#[tokio::test]
async fn a_large_load_that_is_killed_is_never_processed_and_the_next_replaces_it() {
    let world = World::new().await;
    world.write("in.csv", file(30_000) + "x,Bala,,07700900123\n");
    // Holds the load back between its helpers' commits and its own.
    let gate = "create function gate() returns trigger language plpgsql as
                    $$ begin perform pg_advisory_xact_lock(1); return new; end $$;
                create constraint trigger gate after update on job initially deferred for each row
                    when (new.error_row_count > 0) execute function gate()";
    world.tool.sql(gate).await;
    let gate = holding(&world, "select pg_advisory_xact_lock(1)").await;
    let loading = Running::start(&mut command(&world, "in.csv", &[]));
    let waiting = format!(
        "pg_stat_activity where usename = '{}' and wait_event = 'advisory'",
        world.name
    );
    until("the last commit", async || {
        world.tool.count(&waiting).await == 1
    })
    .await;
    loading.kill().await;
    until("its end", async || world.tool.count(&waiting).await == 0).await;
    gate.commit().await.unwrap();
    assert_eq!(
        world
            .tool
            .count("job where job_status = 'STAGING_IN_PROGRESS'")
            .await,
        1
    );
    assert!(world.tool.count("job_row").await > 0);

    let again = finish(&mut command(&world, "in.csv", &[]))
        .await
        .exits(0)
        .says("left unfinished");
    assert_eq!(
        world.tool.summary(job_id(&again)).await,
        summary("VALIDATED_WITH_ERRORS", 30_001, 1, 0)
    );
    let lines = "select count(*), count(distinct original_row_line_number) as lines from job_row";
    assert_eq!(
        world.tool.select(lines).await,
        [json!({ "count": 30_001, "lines": 30_001 })]
    );
    assert_eq!(
        world.tool.count("job where job_status = 'CANCELLED'").await,
        1
    );
}

#[tokio::test]
async fn with_unusable_rules_the_rows_are_staged_for_a_job_that_can_be_retried() {
    let world = World::new().await;
    let set_rules = async |rules| {
        world
            .tool
            .sql(format!(
                "update survey set sample_validation_rules = '{rules}'"
            ))
            .await
    };
    set_rules(survey_rules().to_string().replace("Numeric", "NoSuch")).await;
    let _daemon = world.daemon();
    let job = job_id(
        &load(&world, &file(2), &["--wait"])
            .await
            .exits(2)
            .says("Survey rules unusable"),
    );

    set_rules(survey_rules().to_string()).await;
    load(&world, &file(3), &[])
        .await
        .exits(2)
        .says(&format!("2 waiting in job {job}"));
    world
        .run(&["jobs", "retry", &job.to_string()])
        .await
        .exits(0);
    assert_eq!(
        world.tool.settled(job).await,
        summary("VALIDATED_OK", 2, 0, 0)
    );
}
