//! The daemon, with default settings, beside plain SQL on an identical table: one connection that
//! reads every row's data, updates every row, reads them again and deletes them.

use std::collections::HashSet;
use std::time::{Duration, Instant};

use futures_util::future::OptionFuture;
use sqlx::{Postgres, Transaction};

use crate::support::process::Running;
use crate::support::services::Emulator;
use crate::support::world::{PROJECT, World};
use crate::workload::Workload;
use crate::{Bench, SMALL, Timing, report};

/// Events a second. The emulator copies its whole backlog for each hundred that it hands out, so they
/// are read as they arrive, and sent no faster than it can keep up with.
const EMULATOR_PACE: usize = 10_000;

#[derive(Clone, Copy, PartialEq)]
enum Setting {
    Plain,
    StaleStatistics,
    /// Three dead rows for each live one.
    Bloated,
    OldSnapshot,
    SixtyJobs,
    Emulator,
}

pub async fn run(bench: &Bench) {
    let (large, quarter, addresses) = (bench.large, bench.large / 4, Workload::addresses);
    let bulk = [
        "BULK_REFUSAL",
        "BULK_INVALID",
        "BULK_UPDATE_SAMPLE",
        "BULK_UPDATE_SAMPLE_SENSITIVE",
    ];
    for workload in [addresses()]
        .into_iter()
        .chain(bulk.map(|job_type| Workload::bulk(job_type, 1)))
    {
        for rows in [SMALL, large] {
            compare(bench, workload.job_type, &workload, rows, Setting::Plain).await;
        }
    }
    let long_cell =
        "(select string_agg(md5((n * part)::text), ' ') from generate_series(1, 60) part)";
    for (name, workload, rows) in [
        ("3 columns", Workload::columns(3, "'-' || n", 20), large),
        (
            "100 columns",
            Workload::columns(100, "'-' || n % 9973", 20),
            quarter,
        ),
        (
            "2 KB cells",
            Workload::columns(5, long_cell, 3_000),
            large / 20,
        ),
        (
            "1 MB rows",
            Workload::columns(2, "repeat(md5(n::text), 31250)", 2_000_000),
            large / 500,
        ),
        ("accented text", Workload::accented(), quarter),
        ("heavy rules", Workload::heavy_rules(), quarter),
        ("every row bad", addresses().all_bad(), quarter),
        (
            "10 rows a case",
            Workload::bulk("BULK_UPDATE_SAMPLE", 10),
            large,
        ),
    ] {
        compare(bench, name, &workload, rows, Setting::Plain).await;
    }
    for (name, rows, setting) in [
        ("stale statistics", quarter, Setting::StaleStatistics),
        ("bloated table", quarter, Setting::Bloated),
        ("old snapshot", quarter, Setting::OldSnapshot),
        ("60 jobs at once", large / 60 * 60, Setting::SixtyJobs),
        ("Google's emulator", large, Setting::Emulator),
    ] {
        compare(bench, name, &addresses(), rows, setting).await;
    }
}

async fn compare(bench: &Bench, name: &str, workload: &Workload, rows: usize, setting: Setting) {
    let name = format!("engine: {name}");
    if !bench.wants(&name) {
        return;
    }
    let emulator = if setting == Setting::Emulator {
        Emulator::start().await
    } else {
        None
    };
    if setting == Setting::Emulator && emulator.is_none() {
        return;
    }
    let (ours, note) = bench
        .in_new_world(async |world| {
            let _snapshot = prepare(world, workload, rows, setting).await;
            daemon(world, workload, rows, emulator.as_ref()).await
        })
        .await;
    drop(emulator);
    let baseline = bench.in_new_world(async |world| {
        let _snapshot = prepare(world, workload, rows, setting).await;
        plain_sql(world).await
    });
    report(&name, rows, ours, baseline.await, &note);
}

async fn prepare(
    world: &World,
    workload: &Workload,
    rows: usize,
    setting: Setting,
) -> Option<Transaction<'static, Postgres>> {
    let (tool, jobs) = (
        &world.tool,
        if setting == Setting::SixtyJobs { 60 } else { 1 },
    );
    if matches!(setting, Setting::StaleStatistics | Setting::Bloated) {
        tool.sql("alter table job_row set (autovacuum_enabled = false)")
            .await;
    }
    if setting == Setting::StaleStatistics {
        workload.stage(world, 1, 100).await;
        tool.sql("analyze job_row; delete from job_row; delete from job")
            .await;
    }
    if setting == Setting::Bloated {
        let job = workload.stage(world, 1, 4 * rows).await[0];
        tool.sql("delete from job_row where (original_row_line_number - 1) / 100 % 4 > 0")
            .await;
        tool.set(job, &format!("staging_row_number = {rows}")).await;
        tool.sql("analyze").await;
    } else {
        workload.stage(world, jobs, rows / jobs).await;
    }
    if !matches!(setting, Setting::StaleStatistics | Setting::Bloated) {
        tool.sql("vacuum analyze").await;
    }
    tool.sql("checkpoint").await;

    let mut snapshot = tool
        .0
        .begin_with("begin isolation level repeatable read")
        .await
        .unwrap();
    sqlx::query("select 1")
        .execute(&mut *snapshot)
        .await
        .unwrap();
    (setting == Setting::OldSnapshot).then_some(snapshot)
}

async fn plain_sql(world: &World) -> Duration {
    let mut db = world.tool.0.acquire().await.unwrap();
    sqlx::raw_sql("set max_parallel_workers_per_gather = 0; set jit = off")
        .execute(&mut *db)
        .await
        .unwrap();
    let (read, began) = (
        "select sum(octet_length(row_data::text)) from job_row",
        Instant::now(),
    );
    for statement in [
        read,
        "update job_row set job_row_status = 'VALIDATED_OK'",
        read,
        "delete from job_row",
    ] {
        sqlx::raw_sql(statement).execute(&mut *db).await.unwrap();
    }
    began.elapsed()
}

async fn daemon(
    world: &World,
    workload: &Workload,
    rows: usize,
    emulator: Option<&Emulator>,
) -> (Timing, String) {
    let mut command = crate::command(world, &[]);
    command
        .env_remove("JOB_PROCESSOR_ENGINE_POLL_INTERVAL_MS")
        .env_remove("JOB_PROCESSOR_ENGINE_MAX_BACKOFF_SECONDS");
    if let Some(emulator) = emulator {
        command.env("SPRING_CLOUD_GCP_PUBSUB_EMULATOR_HOST", &emulator.host);
        command.env(
            "JOB_PROCESSOR_ENGINE_MAX_EVENTS_PER_SECOND",
            EMULATOR_PACE.to_string(),
        );
        emulator.create(PROJECT, "event_new-case").await;
    }
    let daemon = Running::start(&mut command);
    daemon.until_logged("Leading").await;

    let phase = async |status: &str| {
        let began = Instant::now();
        world
            .tool
            .sql(format!("update job set job_status = '{status}'"))
            .await;
        while world
            .tool
            .count(format!("job where job_status = '{status}'"))
            .await
            > 0
        {
            tokio::time::sleep(Duration::from_millis(20)).await;
        }
        began.elapsed()
    };
    let validation = phase("VALIDATION_IN_PROGRESS").await;
    let jobs = world.tool.count("job").await;
    let rejected = rows / jobs / workload.bad_every * jobs;
    let read_back =
        OptionFuture::from(emulator.map(|emulator| distinct_events(emulator, rows - rejected)));
    let (publishing, read_back) = tokio::join!(phase("PROCESSING_IN_PROGRESS"), read_back);

    assert_eq!(
        world.tool.count("job where job_status = 'PROCESSED'").await,
        jobs
    );
    assert_eq!(world.tool.count("job_row").await, rejected);
    assert_eq!(
        read_back.unwrap_or(world.broker.counts().accepted),
        rows - rejected
    );
    let mut note = format!(
        "validate {:.2} s, publish {:.2} s",
        validation.as_secs_f64(),
        publishing.as_secs_f64()
    );
    if let Some(events) = read_back {
        note += &format!("; paced at {EMULATOR_PACE} a second, {events} distinct events read back");
    }
    (
        Timing {
            time: validation + publishing,
            peak_megabytes: daemon.peak_megabytes(),
        },
        note,
    )
}

async fn distinct_events(emulator: &Emulator, expected: usize) -> usize {
    let (subscription, mut ids) = (
        format!("projects/{PROJECT}/subscriptions/event_new-case"),
        HashSet::new(),
    );
    emulator
        .receive(&subscription, expected, |event| {
            _ = ids.insert(event["header"]["messageId"].to_string())
        })
        .await;
    ids.len()
}
