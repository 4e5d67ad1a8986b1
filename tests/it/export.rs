//! `export`, compared with the tables row for row.

use std::os::unix::fs::PermissionsExt;
use std::sync::Arc;
use std::sync::atomic::{AtomicUsize, Ordering::SeqCst};

use axum::extract::Request;
use axum::http::StatusCode;
use axum::response::IntoResponse;
use nix::sys::signal::Signal;
use object_store::ObjectStoreExt;
use serde_json::{Value, json};
use tokio::process::Command;

use crate::connections::mock;
use crate::support::process::{Running, finish};
use crate::support::services::S3;
use crate::support::world::World;
use crate::support::*;

const TABLES: [&str; 5] = ["job", "job_row", "cases", "collection_exercise", "survey"];
const EVERYTHING: &str = "--include-personal-data";

/// Returns the manifest.
async fn export(world: &World, options: &[&str]) -> Value {
    world
        .run(&[&["export", "--to", "out", "--json"], options].concat())
        .await
        .exits(0)
        .json()
}

fn rows_of(lines: &str) -> Vec<Value> {
    let mut rows: Vec<Value> = lines.lines().map(|line| line.parse().unwrap()).collect();
    rows.sort_by_cached_key(|row| row["id"].to_string());
    rows
}

fn exported(world: &World, run: u32, table: &str) -> Vec<Value> {
    rows_of(&world.read(&format!("out/{run:06}/{table}.jsonl")))
}

async fn stored(world: &World, table: &str) -> Vec<Value> {
    world
        .tool
        .select(format!("select * from {table} order by id"))
        .await
}

/// About 20 MB in `job_row`.
async fn fill(world: &World) {
    let rows =
        Vec::from_iter((1..=12_000).map(|n| with(sample_row(n), "notes", "n".repeat(1_500))));
    world.tool.upload(world.exercise, "SAMPLE", &rows).await;
}

#[tokio::test]
async fn every_table_is_exported_row_for_row_and_the_manifest_agrees() {
    let world = World::new().await;
    let awkward = "tab\t \"quote\" back\\slash\nnew\rline, é 😀 \u{2028}\u{1}";
    let rows = [
        with(sample_row(1), "notes", awkward),
        Value::Null,
        with(sample_row(3), "notes", "n".repeat(30_000_000)),
    ];
    let job = world.tool.upload(world.exercise, "SAMPLE", &rows).await;
    world
        .tool
        .set(
            job,
            &format!("file_name = '{awkward}', error_row_count = -7"),
        )
        .await;
    world.tool.sql(r#"alter table job add "odd ""name" json default e'{\n"a": 1}', add tags varchar(9)[] default '{a}'"#).await;
    world
        .tool
        .sql(r"update job_row set original_row_data = '\x00a0ff'")
        .await;
    fill(&world).await;

    let manifest = export(&world, &[EVERYTHING, "--workers", "3"]).await;
    assert_eq!(
        manifest,
        world
            .read("out/000001/manifest.json")
            .parse::<Value>()
            .unwrap()
    );
    for (table, entry) in TABLES.iter().zip(manifest["tables"].as_array().unwrap()) {
        let (rows, file) = (
            stored(&world, table).await,
            world
                .folder
                .path()
                .join(format!("out/000001/{table}.jsonl")),
        );
        assert!(exported(&world, 1, table) == rows, "{table}");
        assert_eq!(
            json!([entry["name"], entry["rows"], entry["bytes"]]),
            json!([table, rows.len(), file.metadata().unwrap().len()])
        );
        assert_eq!(entry["columns"][0], json!({ "name": "id", "type": "uuid" }));
        assert_eq!(file.metadata().unwrap().permissions().mode() & 0o777, 0o600);
    }
}

#[tokio::test]
async fn personal_and_unknown_columns_are_left_out_and_named() {
    let world = World::new().await;
    world
        .tool
        .upload(
            world.exercise,
            "SAMPLE",
            &[with(sample_row(1), "notes", "SECRET")],
        )
        .await;
    world.tool.cases(world.exercise, 1).await;
    world
        .tool
        .sql(r#"alter table cases add nickname text default 'SECRET'; update cases set sample = '"SECRET"'"#)
        .await;
    world
        .tool
        .sql("update job set fatal_error_description = 'SECRET'")
        .await;

    let manifest = export(&world, &[]).await;
    let omitted = json!([
        ["fatal_error_description"],
        [
            "original_row_data",
            "row_data",
            "validation_error_descriptions"
        ],
        ["sample", "sample_sensitive", "nickname"],
        [],
        [],
    ]);
    assert_eq!(
        json!([0, 1, 2, 3, 4].map(|table| &manifest["tables"][table]["omitted_columns"])),
        omitted
    );
    assert!(TABLES.iter().all(|table| {
        !world
            .read(&format!("out/000001/{table}.jsonl"))
            .contains("SECRET")
    }));
    let columns = "select id, job_row_status, original_row_line_number, job_id from job_row";
    assert_eq!(
        exported(&world, 1, "job_row"),
        world.tool.select(columns).await
    );
}

#[tokio::test]
async fn the_sample_can_be_exported_without_its_sensitive_part() {
    let world = World::new().await;
    world.tool.cases(world.exercise, 1).await;
    let fields = r#"update cases set sample = '{"town": "Bala"}', sample_sensitive = '"SECRET"'"#;
    world.tool.sql(fields).await;

    let manifest = export(&world, &["--include-sample"]).await;
    assert_eq!(
        exported(&world, 1, "cases")[0]["sample"],
        json!({ "town": "Bala" })
    );
    let [rows, cases] = [1, 2].map(|table| &manifest["tables"][table]["omitted_columns"]);
    assert_eq!(*cases, json!(["sample_sensitive"]));
    assert!(rows.as_array().unwrap().contains(&json!("row_data")));
    let file = world.folder.path().join("out/000001/cases.jsonl");
    assert_eq!(file.metadata().unwrap().permissions().mode() & 0o777, 0o600);
}

#[tokio::test]
async fn the_tables_agree_with_each_other_while_the_daemon_works() {
    let world = World::new().await;
    world.publishing_sample(30_000).await;
    let _daemon = world.daemon_with(&[("JOB_PROCESSOR_ENGINE_MAX_EVENTS_PER_SECOND", "200")]);
    until("publishing", async || world.broker.counts().accepted > 50).await;
    for run in 1..=3 {
        export(&world, &[]).await;
        let published = exported(&world, run, "job")[0]["processing_row_number"]
            .as_u64()
            .unwrap() as usize;
        assert_eq!(published + exported(&world, run, "job_row").len(), 30_000);
    }
}

#[tokio::test]
async fn an_incremental_export_has_the_changes_and_misses_no_late_commit() {
    let world = World::alone().await;
    let cases = world.tool.cases(world.exercise, 50).await;
    let touch = |case| sqlx::query("update cases set invalid = true where id = $1").bind(case);
    let mut late = world.tool.0.begin().await.unwrap();
    touch(cases[0]).execute(&mut *late).await.unwrap();
    sqlx::query("savepoint inner_one")
        .execute(&mut *late)
        .await
        .unwrap();
    touch(cases[1]).execute(&mut *late).await.unwrap();
    // A later transaction that ends first, so that the late one is below the snapshot's upper bound.
    world.tool.sql("update survey set name = 'Renamed'").await;

    let changes = async |options: &[&str]| {
        let manifest = export(
            &world,
            &[&["--incremental", "--table", "cases"], options].concat(),
        )
        .await;
        let rows = exported(&world, manifest["run"].as_u64().unwrap() as u32, "cases");
        (
            manifest["tables"][0]["since_run"].as_u64(),
            Vec::from_iter(
                rows.iter()
                    .map(|row| row["id"].as_str().unwrap().parse().unwrap()),
            ),
        )
    };
    assert_eq!(changes(&[]).await, (None, sorted(cases.clone())));
    late.commit().await.unwrap();
    touch(cases[2]).execute(&world.tool.0).await.unwrap();
    export(&world, &["--table", "job"]).await;
    world.tool.sql("vacuum (full, freeze) cases").await;
    assert_eq!(changes(&[]).await, (Some(1), sorted(cases[..3].to_vec())));
    assert_eq!(changes(&[]).await, (Some(3), vec![]));
    assert_eq!(changes(&[EVERYTHING]).await, (None, sorted(cases)));
}

/// The manifest is spelt out as version 0.1.0 wrote it, with `job_row` as changes.
#[tokio::test]
async fn an_earlier_versions_run_is_continued_and_job_row_is_taken_whole() {
    let world = World::alone().await;
    world
        .tool
        .upload(world.exercise, "SAMPLE", &sample_rows(3))
        .await;
    let cases = world.tool.cases(world.exercise, 5).await;
    let tables = ["--incremental", "--table", "job_row", "--table", "cases"];
    let now = export(&world, &tables).await;
    let table = |index: usize, columns: &[(&str, &str)]| {
        let (name, oid) = (&now["tables"][index]["name"], &now["tables"][index]["oid"]);
        let columns = columns
            .iter()
            .map(|(name, kind)| json!({ "name": name, "type": kind }));
        json!({
            "name": name, "file": format!("{}.jsonl", name.as_str().unwrap()), "oid": oid,
            "columns": Vec::from_iter(columns), "omitted_columns": [], "rows": 0, "bytes": 0,
            "since_run": 6, "whole_because": null,
        })
    };
    let (text, time) = ("character varying(255)", "timestamp with time zone");
    let row_columns = [
        ("id", "uuid"),
        ("job_row_status", text),
        ("original_row_line_number", "integer"),
        ("job_id", "uuid"),
    ];
    let case_columns = [
        ("id", "uuid"),
        ("collection_exercise_id", "uuid"),
        ("case_ref", "bigint"),
        ("secret_sequence_number", "integer"),
        ("invalid", "boolean"),
        ("refusal_received", text),
        ("created_at", time),
        ("last_updated_at", time),
    ];
    let history = "select concat(system_identifier, '/1/', oid) as text
                   from pg_control_system(), pg_database where datname = current_database()";
    let earlier = json!({
        "format_version": 1,
        "run": 7,
        "snapshot": {
            "time": "2026-03-03T09:30:00.123456Z",
            "history": world.tool.select(history).await[0]["text"],
            "xmin": now["snapshot"]["xmin"],
            "xmax": now["snapshot"]["xmax"],
        },
        "tables": [table(0, &row_columns), table(1, &case_columns)],
    });
    std::fs::create_dir(world.folder.path().join("out/000007")).unwrap();
    world.write("out/000007/manifest.json", earlier.to_string());
    let changes = format!(
        "delete from job_row where original_row_line_number = 1;
         update cases set invalid = true where id = '{}'",
        cases[0]
    );
    world.tool.sql(changes).await;

    let next = export(&world, &tables).await;
    let scope = |table: &Value| json!([table["since_run"], table["rows"]]);
    assert_eq!(scope(&next["tables"][0]), json!([null, 2]));
    assert_eq!(scope(&next["tables"][1]), json!([7, 1]));
    assert_eq!(exported(&world, 8, "cases")[0]["id"], json!(cases[0]));
}

#[tokio::test]
async fn a_last_run_that_cannot_be_compared_with_gives_a_whole_export() {
    let world = World::new().await;
    let mut manifest = export(&world, &["--table", "survey"]).await;
    for (pointer, value, reason) in [
        ("/snapshot/history", json!("1/1/1"), "another cluster"),
        (
            "/tables/0/oid",
            json!(1),
            "another cluster, timeline, database or table",
        ),
        ("/snapshot/xmin", json!(-(1i64 << 31)), "wrapped around"),
        (
            "/snapshot/xmax",
            json!(1i64 << 40),
            "older than the last run",
        ),
    ] {
        *manifest.pointer_mut(pointer).unwrap() = value;
        world.write(
            &format!("out/{:06}/manifest.json", manifest["run"].as_u64().unwrap()),
            manifest.to_string(),
        );
        manifest = export(&world, &["--table", "survey", "--incremental"]).await;
        let table = &manifest["tables"][0];
        assert!(
            table["rows"] == 1 && table["whole_because"].as_str().unwrap().contains(reason),
            "{table}"
        );
    }
}

#[tokio::test]
async fn a_run_that_was_killed_is_ignored() {
    let world = World::new().await;
    export(&world, &[]).await;
    world.tool.cases(world.exercise, 20).await;
    // Holds the export up between its claim on a folder and its manifest.
    let mut gate = world.tool.0.begin().await.unwrap();
    sqlx::query("lock table survey")
        .execute(&mut *gate)
        .await
        .unwrap();
    let doomed = Running::start(&mut world.command(&["export", "--to", "out"]));
    until("its folder", async || {
        world.folder.path().join("out/000002/_started").exists()
    })
    .await;
    doomed.kill().await;
    gate.commit().await.unwrap();

    let manifest = export(&world, &["--incremental"]).await;
    assert_eq!(
        json!([
            manifest["run"],
            manifest["tables"][2]["since_run"],
            manifest["tables"][2]["rows"]
        ]),
        json!([3, 1, 20])
    );
}

enum Fate {
    Relayed,
    Answered(StatusCode),
    Unanswered,
}

/// An export of `job_row` and `cases` to the server, through a proxy that asks what becomes of each
/// upload of a part, given how many came before it and its size.
async fn to_s3(
    world: &World,
    s3: &S3,
    on_part: impl Fn(usize, usize) -> Fate + Send + Sync + 'static,
) -> Command {
    let (port, parts, on_part) = (s3.port, Arc::new(AtomicUsize::new(0)), Arc::new(on_part));
    let relay = move |request: Request| async move {
        let (head, body) = request.into_parts();
        let body = axum::body::to_bytes(body, usize::MAX)
            .await
            .unwrap_or_default();
        let is_part = head
            .uri
            .query()
            .is_some_and(|query| query.contains("partNumber"));
        match is_part.then(|| on_part(parts.fetch_add(1, SeqCst), body.len())) {
            Some(Fate::Answered(status)) => return status.into_response(),
            Some(Fate::Unanswered) => std::future::pending().await,
            Some(Fate::Relayed) | None => {}
        }
        let request = reqwest::Client::builder()
            .no_proxy()
            .build()
            .unwrap()
            .request(head.method, format!("http://127.0.0.1:{port}{}", head.uri));
        let answer = request
            .headers(head.headers)
            .body(body)
            .send()
            .await
            .unwrap();
        (
            answer.status(),
            answer.headers().clone(),
            answer.bytes().await.unwrap(),
        )
            .into_response()
    };
    let mut command = world.command(&[
        "export",
        "--to",
        "s3://warehouse/rm/daily",
        "--incremental",
        "--json",
        EVERYTHING,
    ]);
    command.args(["--table", "job_row", "--table", "cases"]);
    command.envs([
        ("AWS_ACCESS_KEY_ID", S3::KEY),
        ("AWS_SECRET_ACCESS_KEY", S3::SECRET),
        ("AWS_ALLOW_HTTP", "true"),
    ]);
    command
        .env(
            "AWS_ENDPOINT",
            mock(axum::Router::new().fallback(relay)).await,
        )
        .env("JOB_PROCESSOR_EXPORT_PART_MB", "6");
    command
}

fn unfinished_uploads(s3: &S3) -> usize {
    let objects = s3.data.path().join(".minio.sys/multipart").read_dir();
    let uploads = objects
        .unwrap()
        .flat_map(|object| object.unwrap().path().read_dir());
    uploads.flatten().count()
}

#[tokio::test(flavor = "multi_thread")]
#[ignore = "needs MinIO"]
async fn s3_gets_parts_of_which_a_failed_one_is_retried_and_a_failed_export_aborts_them() {
    let s3 = S3::start().await;
    let world = World::new().await;
    fill(&world).await;

    finish(
        &mut to_s3(&world, &s3, |part, _| match part {
            0 => Fate::Relayed,
            _ => Fate::Answered(StatusCode::FORBIDDEN),
        })
        .await,
    )
    .await
    .exits(2)
    .says("table job_row");
    assert_eq!(unfinished_uploads(&s3), 0);
    for (signal, left) in [(Signal::SIGTERM, 0), (Signal::SIGKILL, 1)] {
        let mut midway = Running::start(
            &mut to_s3(&world, &s3, |_, _| {
                Fate::Answered(StatusCode::SERVICE_UNAVAILABLE)
            })
            .await,
        );
        until("an upload", async || unfinished_uploads(&s3) == 1).await;
        midway.signal(signal);
        assert_ne!(midway.exit_code().await, Some(0));
        assert_eq!(unfinished_uploads(&s3), left);
    }

    let manifest = finish(
        &mut to_s3(&world, &s3, |part, _| match part {
            1 => Fate::Answered(StatusCode::SERVICE_UNAVAILABLE),
            _ => Fate::Relayed,
        })
        .await,
    )
    .await
    .exits(0)
    .json();
    assert_eq!(
        json!([manifest["run"], manifest["tables"][1]["since_run"]]),
        json!([4, null])
    );
    let bucket = object_store::aws::AmazonS3Builder::new()
        .with_bucket_name("warehouse")
        .with_allow_http(true);
    let bucket = bucket
        .with_endpoint(format!("http://127.0.0.1:{}", s3.port))
        .with_access_key_id(S3::KEY);
    let bucket = bucket.with_secret_access_key(S3::SECRET).build().unwrap();
    for table in ["job_row", "cases"] {
        let object = bucket
            .get(&format!("rm/daily/000004/{table}.jsonl").into())
            .await
            .unwrap();
        // A multipart object's tag ends with its number of parts.
        let parts = object
            .meta
            .e_tag
            .as_ref()
            .unwrap()
            .split_once('-')
            .map(|(_, parts)| parts.trim_matches('"').parse().unwrap());
        assert_eq!(
            parts.is_some_and(|parts: u32| parts >= 3),
            table == "job_row"
        );
        assert!(
            rows_of(str::from_utf8(&object.bytes().await.unwrap()).unwrap())
                == stored(&world, table).await,
            "{table}"
        );
    }
    let next = finish(&mut to_s3(&world, &s3, |_, _| Fate::Relayed).await)
        .await
        .exits(0)
        .json();
    assert_eq!(next["tables"][1]["since_run"], 4);
}

#[tokio::test(flavor = "multi_thread")]
#[ignore = "needs MinIO"]
async fn parts_are_of_one_size_and_one_that_times_out_is_sent_again() {
    let s3 = S3::start().await;
    let world = World::new().await;
    fill(&world).await;
    let (size, sizes) = std::sync::mpsc::channel();
    let on_part = move |part, bytes| match part {
        0 => Fate::Unanswered,
        _ => {
            size.send(bytes).unwrap();
            Fate::Relayed
        }
    };
    let mut command = to_s3(&world, &s3, on_part).await;
    command.env("JOB_PROCESSOR_EXPORT_TIMEOUT_SECONDS", "5");

    let manifest = finish(&mut command).await.exits(0).json();
    let bytes = manifest["tables"][0]["bytes"].as_u64().unwrap() as usize;
    let mut sizes = sorted(sizes.try_iter());
    sizes.dedup();
    // The empty part is `cases`.
    assert_eq!(sizes, [0, bytes % 6_000_000, 6_000_000]);
}

#[tokio::test(flavor = "multi_thread")]
#[ignore = "needs MinIO"]
async fn a_stop_during_the_last_part_leaves_no_upload() {
    let s3 = S3::start().await;
    let world = World::new().await;
    world
        .tool
        .upload(world.exercise, "SAMPLE", &sample_rows(1))
        .await;
    let (part, parts) = std::sync::mpsc::channel();
    let on_part = move |_, _| {
        part.send(()).unwrap();
        Fate::Unanswered
    };
    let mut export = Running::start(&mut to_s3(&world, &s3, on_part).await);
    until("the only part", async || parts.try_recv().is_ok()).await;
    assert_eq!(unfinished_uploads(&s3), 1);

    export.signal(Signal::SIGTERM);
    assert_eq!(export.exit_code().await, Some(2));
    assert!(export.log().contains("interrupted"));
    assert_eq!(unfinished_uploads(&s3), 0);
}

#[tokio::test]
async fn a_table_that_has_no_blocks_of_its_own_is_refused() {
    let world = World::new().await;
    world
        .tool
        .sql("alter table cases rename to real_cases; create view cases as table real_cases")
        .await;
    world
        .tool
        .sql(format!("grant select on cases to {}", world.name))
        .await;
    world
        .run(&["export", "--to", "out"])
        .await
        .exits(2)
        .says("cases is not a plain table");
    assert!(
        !world
            .folder
            .path()
            .join("out/000001/manifest.json")
            .exists()
    );
}
