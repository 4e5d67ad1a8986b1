//! The operator's commands, each beside a `psql \copy`.

use std::time::{Duration, Instant};

use tokio::process::Command;

use crate::support::process::{Running, finish};
use crate::support::world::World;
use crate::workload::Workload;
use crate::{Bench, SMALL, Timing, report};

pub async fn run(bench: &Bench) {
    let (large, addresses) = (bench.large, Workload::addresses);
    for (name, workload, rows) in [
        ("15 columns", addresses(), SMALL),
        ("15 columns", addresses(), large),
        (
            "100 columns",
            Workload::columns(100, "'-' || n % 9973", 20),
            large / 4,
        ),
        ("accented text", Workload::accented(), large / 4),
        ("heavy rules", Workload::heavy_rules(), large / 4),
        ("every row bad", addresses().all_bad(), large / 4),
    ] {
        let (check_name, load_name) = (format!("check: {name}"), format!("load: {name}"));
        if bench.wants(&check_name) {
            bench
                .in_new_world(async |world| check(world, &check_name, &workload, rows).await)
                .await;
        }
        if bench.wants(&load_name) && name.ends_with("columns") {
            bench
                .in_new_world(async |world| load(world, &load_name, &workload, rows).await)
                .await;
        }
    }
    for rows in [SMALL, large]
        .into_iter()
        .filter(|_| bench.wants("jobs errors"))
    {
        bench
            .in_new_world(async |world| errors(world, rows).await)
            .await;
    }
    for rows in [SMALL, 5 * large]
        .into_iter()
        .filter(|_| bench.wants("export"))
    {
        bench
            .in_new_world(async |world| export(world, rows).await)
            .await;
    }
}

pub async fn ours(world: &World, args: &[&str], exit_code: i32) -> Timing {
    let (began, mut peak_megabytes) = (Instant::now(), None);
    let mut running = Running::start(&mut crate::command(world, args));
    while running.is_running() {
        peak_megabytes = peak_megabytes.max(running.peak_megabytes());
        tokio::time::sleep(Duration::from_millis(3)).await;
    }
    let time = began.elapsed();
    assert_eq!(running.exit_code().await, Some(exit_code));
    Timing {
        time,
        peak_megabytes,
    }
}

pub async fn psql(world: &World, commands: &[&str]) -> Duration {
    let mut psql = {
        let server = world.server.lock().unwrap();
        let mut psql = Command::new(server.program("psql"));
        psql.env("PGPASSWORD", &server.password)
            .env("PGPORT", server.port.to_string());
        psql
    };
    psql.current_dir(world.folder.path())
        .env("PGOPTIONS", "-c search_path=casev3")
        .env("PGCLIENTENCODING", "UTF8")
        .env("PGSSLMODE", "disable");
    psql.args([
        "-X",
        "-v",
        "ON_ERROR_STOP=1",
        "-h",
        "127.0.0.1",
        "-U",
        "postgres",
        &world.name,
    ]);
    let began = Instant::now();
    finish(psql.args(commands.iter().flat_map(|command| ["-c", command])))
        .await
        .exits(0);
    began.elapsed()
}

pub async fn write_file(world: &World, workload: &Workload, rows: usize) {
    world.write("rules.json", workload.rules.to_string());
    psql(
        world,
        &[&format!(
            r"\copy ({}) to in.csv csv header",
            workload.lines(rows)
        )],
    )
    .await;
}

/// The baseline only parses the file, into a temporary table.
async fn check(world: &World, name: &str, workload: &Workload, rows: usize) {
    write_file(world, workload, rows).await;
    let timing = ours(
        world,
        &[
            "check",
            "in.csv",
            "--rules",
            "rules.json",
            "--errors",
            "errors.csv",
        ],
        1,
    )
    .await;
    let table = format!("create temporary table lines as {}", workload.lines(0));
    report(
        name,
        rows,
        timing,
        psql(world, &[&table, r"\copy lines from in.csv csv header"]).await,
        "with --errors",
    );
}

/// The baseline copies the rows that `load` made into the same table, emptied.
async fn load(world: &World, name: &str, workload: &Workload, rows: usize) {
    write_file(world, workload, rows).await;
    workload.stage(world, 0, 0).await;
    world.tool.sql("checkpoint").await;
    let exercise = world.exercise.to_string();
    let timing = ours(
        world,
        &[
            "load",
            "in.csv",
            "--user",
            "bench",
            "--collection-exercise",
            &exercise,
        ],
        0,
    )
    .await;
    assert_eq!(world.tool.count("job_row").await, rows);
    psql(
        world,
        &[
            r"\copy job_row to finished.tsv",
            "truncate job_row",
            "checkpoint",
        ],
    )
    .await;
    report(
        name,
        rows,
        timing,
        psql(world, &[r"\copy job_row from finished.tsv"]).await,
        "",
    );
}

async fn errors(world: &World, rows: usize) {
    let job = Workload::addresses().stage(world, 1, rows).await[0].to_string();
    let reject = "update job_row set job_row_status = 'VALIDATED_ERROR', validation_error_descriptions = 'Not allowed'";
    psql(world, &[reject, "vacuum analyze", "checkpoint"]).await;
    let timing = ours(
        world,
        &["jobs", "errors", &job, "--output", "errors.csv"],
        0,
    )
    .await;
    let rejected = format!(
        "select original_row_line_number, row_data, convert_from(validation_error_descriptions, 'UTF8') from job_row \
         where job_id = '{job}' and job_row_status = 'VALIDATED_ERROR' order by 1"
    );
    report(
        "jobs errors",
        rows,
        timing,
        psql(
            world,
            &[&format!(r"\copy ({rejected}) to baseline.csv csv")],
        )
        .await,
        "",
    );
}

async fn export(world: &World, rows: usize) {
    Workload::addresses().stage(world, 1, rows).await;
    psql(world, &["vacuum analyze", "checkpoint"]).await;
    for (name, columns, options) in [
        (
            "export",
            "id, job_row_status, original_row_line_number, job_id",
            &[][..],
        ),
        ("export: personal data", "*", &["--include-personal-data"]),
    ] {
        let timing = ours(
            world,
            &[&["export", "--to", "out", "--table", "job_row"], options].concat(),
            0,
        )
        .await;
        std::fs::remove_dir_all(world.folder.path().join("out")).unwrap();
        let copy = format!(
            r"\copy (select row_to_json(r) from (select {columns} from job_row) r) to baseline.jsonl"
        );
        let baseline = psql(world, &[&copy]).await;
        let note = format!(
            "{:.2} times as fast",
            baseline.div_duration_f64(timing.time)
        );
        report(name, rows, timing, baseline, &note);
    }
}
