//! What guards a day of loading, each beside the same work without it.

use std::fs::File;

use flate2::Compression;
use flate2::write::GzEncoder;

use crate::commands::{ours, psql, write_file};
use crate::support::world::World;
use crate::workload::Workload;
use crate::{Bench, SMALL, report};

pub async fn run(bench: &Bench) {
    for rows in [SMALL, bench.large] {
        if bench.wants("load day") {
            bench
                .in_new_world(async |world| day(world, rows).await)
                .await;
        }
    }
}

async fn day(world: &World, rows: usize) {
    let (workload, exercise) = (Workload::addresses(), world.exercise.to_string());
    write_file(world, &workload, rows).await;
    workload.stage(world, 0, 0).await;
    let note = |name: &str, timing, baseline, beside: &str| {
        report(&format!("load day: {name}"), rows, timing, baseline, beside);
    };
    let settle = async |sql: &str| psql(world, &[sql, "vacuum analyze", "checkpoint"]).await;

    let plain_check = ours(world, &["check", "in.csv", "--rules", "rules.json"], 1)
        .await
        .time;
    compress(world);
    let gzip = ours(world, &["check", "in.csv.gz", "--rules", "rules.json"], 1).await;
    note("check, gzipped", gzip, plain_check, "beside the plain file");

    let load = [
        "load",
        "in.csv",
        "--collection-exercise",
        &exercise,
        "--user",
        "bench",
    ];
    let first_load = ours(world, &load, 0).await.time;
    let beside_load = "beside a load into an empty exercise";
    settle(&format!(
        "insert into cases (id, collection_exercise_id, sample) select id, '{exercise}', row_data from job_row"
    ))
    .await;
    let job = world.tool.select("select id from job").await.remove(0);
    let cancel = [
        "jobs",
        "cancel",
        job["id"].as_str().unwrap(),
        "--user",
        "bench",
    ];
    let delete = psql(world, &["begin", "delete from job_row", "rollback"]).await;
    note(
        "jobs cancel",
        ours(world, &cancel, 0).await,
        delete,
        "beside one delete",
    );
    settle("truncate job_row, job").await;

    let check = [
        "check",
        "in.csv",
        "--collection-exercise",
        &exercise,
        "--cases",
        "cases.csv",
    ];
    note(
        "check, all rows are cases",
        ours(world, &check[..4], 1).await,
        first_load,
        beside_load,
    );
    note(
        "check --cases",
        ours(world, &check, 1).await,
        first_load,
        beside_load,
    );
    let others = "create table others as select id, collection_exercise_id,
                      (select jsonb_object_agg(key, upper(value)) from jsonb_each_text(sample)) from cases;
                  truncate cases; insert into cases (id, collection_exercise_id, sample) table others;
                  drop table others";
    settle(others).await;
    note(
        "load, beside as many other cases",
        ours(world, &load, 0).await,
        first_load,
        beside_load,
    );

    settle("update job set job_status = 'CANCELLED'").await;
    let delete = psql(world, &["begin", "delete from job_row", "rollback"]).await;
    let purge = ours(world, &["jobs", "purge", "--older-than", "0s", "--yes"], 0).await;
    assert_eq!(world.tool.count("job_row").await, 0);
    note("jobs purge", purge, delete, "beside one delete");
}

fn compress(world: &World) {
    let path = |name| world.folder.path().join(name);
    let mut gzip = GzEncoder::new(
        File::create(path("in.csv.gz")).unwrap(),
        Compression::default(),
    );
    std::io::copy(&mut File::open(path("in.csv")).unwrap(), &mut gzip).unwrap();
    gzip.finish().unwrap();
}
