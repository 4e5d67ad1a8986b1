//! Logs, probes and metrics.

use serde_json::{Value, json};
use tonic::Code;

use crate::support::broker::Reaction;
use crate::support::world::{PASSWORD, World};
use crate::support::*;

#[tokio::test]
async fn a_job_is_logged_at_its_start_on_its_way_and_at_its_end_and_idling_is_silent() {
    let world = World::new().await;
    let rows = [
        sample_row(1),
        with(sample_row(2), "town", ""),
        with(with(sample_row(3), "town", ""), "ref", "x"),
    ];
    let job = world.tool.stage(world.exercise, "SAMPLE", &rows).await;
    world.broker.script(|_| Reaction::Stall);
    let daemon = world.daemon_with(&[
        ("JOB_PROCESSOR_LOGGING_PROGRESS_SECONDS", "1"),
        ("LOGGING_LEVEL_ROOT", "trace"),
    ]);
    let validated = daemon.until_logged("Job finished").await["data"].take();
    assert_eq!(
        (&validated["status"], &validated["rejected"]),
        (&json!("VALIDATED_WITH_ERRORS"), &json!(2))
    );
    let rejections = json!([{ "column": "ref", "rule": "Numeric", "count": 1 }, { "column": "town", "rule": "Mandatory", "count": 2 }]);
    assert_eq!(validated["rejections"], rejections);

    world.tool.press_process(job).await;
    world.broker.until_stalled().await;
    let progress = found("progress", async || {
        daemon
            .logged("Job progress")
            .pop()
            .filter(|line| line["data"]["phase"] == "publishing")
    })
    .await;
    assert_eq!(
        (&progress["data"]["done"], &progress["data"]["total"]),
        (&json!(0), &json!(1))
    );
    daemon
        .until_metric(r#"seconds_since_progress{phase="publishing"}"#, |seconds| {
            seconds >= 1.0
        })
        .await;
    assert_eq!(
        daemon.metric(r#"jobs_running{phase="publishing"}"#).await,
        1.0
    );
    assert!(daemon.metric("bytes_in_flight").await > 0.0);
    world.broker.recover();
    daemon
        .until_metric(r#"jobs_running{phase="publishing"}"#, |jobs| jobs == 0.0)
        .await;

    for (series, value) in [
        ("rows_validated_total", 3.0),
        ("rows_rejected_total", 2.0),
        ("rows_published_total", 1.0),
        ("publish_seconds_count", 1.0),
    ] {
        assert_eq!(
            daemon
                .metric(&format!(r#"{series}{{job_type="SAMPLE"}}"#))
                .await,
            value,
            "{series}"
        );
    }
    assert_eq!(daemon.metric("bytes_in_flight").await, 0.0);
    let mut events = Vec::new();
    for line in daemon
        .log()
        .lines()
        .map(|line| serde_json::from_str::<Value>(line).unwrap())
    {
        assert_eq!(
            [&line["service"], &line["level"], &line["severity"]],
            ["Job Processor", "INFO", "INFO"]
        );
        assert!(line["created"].as_str().unwrap().ends_with('Z') && line["context"].is_string());
        let event = line["event"].as_str().unwrap().to_owned();
        if event.starts_with("Job") {
            assert_eq!(
                [&line["data"]["job_id"], &line["data"]["job_type"]],
                [&job.to_string(), "SAMPLE"]
            );
        }
        events.extend((event != "Job progress").then_some(event));
    }
    assert_eq!(
        events,
        [
            "Started",
            "Will follow a Case Processor once one has run here",
            "Leading",
            "Job started",
            "Job finished",
            "Job started",
            "Job finished"
        ]
    );
}

#[tokio::test]
async fn no_cell_message_or_password_reaches_a_log_or_a_metric() {
    for profile in ["STRUCTURED", "DEV"] {
        let world = World::new().await;
        let rows = [
            update("SECRET", "phone", "SECRET"),
            update("1-1-1-1-1", "SECRET", "SECRET"),
        ];
        let rejected = world
            .tool
            .stage(world.exercise, "BULK_UPDATE_SAMPLE_SENSITIVE", &rows)
            .await;
        // A server's error can quote a row in its message, or in its detail.
        let refuse = "create function refuse() returns trigger language plpgsql as $$ begin raise 'no: %', new; end $$;
                      create trigger refuse before update on job_row for each row
                          when (new.row_data ->> 'ref' = '1') execute function refuse();
                      alter table job_row add check (row_data ->> 'ref' <> '2' or job_row_status = 'STAGED')";
        let unsendable = world
            .tool
            .passed(world.exercise, "BULK_UPDATE_SAMPLE_SENSITIVE", &rows)
            .await;
        world.tool.sql(refuse).await;
        for number in [1, 2] {
            world
                .tool
                .stage(
                    world.exercise,
                    "SAMPLE",
                    &[with(sample_row(number), "notes", "SECRET")],
                )
                .await;
        }
        world.tool.press_process(unsendable).await;
        world
            .broker
            .script(|_| Reaction::Fail(Code::InvalidArgument));
        let url = format!(
            "{}&unknown=SECRET&password=007+p%40ss%2Fword",
            world.url(world.port())
        );
        let daemon = world.daemon_with(&[
            ("LOGGING_LEVEL_ROOT", "TRACE"),
            ("LOGGING_PROFILE", profile),
            ("SPRING_DATASOURCE_URL", &url),
        ]);

        world.tool.settled(rejected).await;
        until("each error", async || {
            ["P0001", "23514", "INVALID_ARGUMENT"]
                .iter()
                .all(|code| daemon.log().contains(code))
        })
        .await;
        let metrics = if profile == "DEV" {
            String::new()
        } else {
            daemon.get("/metrics").await.1
        };
        for secret in ["SECRET", "validation error", PASSWORD, "p%40ss"] {
            assert!(
                !daemon.log().contains(secret) && !metrics.contains(secret),
                "{secret}"
            );
        }
    }
}

#[tokio::test]
async fn a_schema_that_cannot_work_stops_start_up() {
    let world = World::new().await;
    world
        .tool
        .sql("alter table job drop column cancelled_at")
        .await;
    let mut daemon = world.daemon();
    assert_eq!(daemon.exit_code().await, Some(2));
    let line = daemon.until_logged("Cannot start").await;
    assert!(
        line["severity"] == "ERROR"
            && line["data"]["cause"]
                .as_str()
                .unwrap()
                .starts_with("casev3.job has no column cancelled_at")
    );
}
