//! Trouble with one job, one statement or the log stays where it is, and never turns into a flood.

use std::process::Stdio;

use nix::sys::signal::{Signal, kill};
use nix::unistd::Pid;
use sqlx::{Postgres, Transaction};
use uuid::Uuid;

use crate::crashes::{assert_nothing_lost, stalled_midway};
use crate::support::broker::Reaction;
use crate::support::process::Running;
use crate::support::proxy::Proxy;
use crate::support::support_tool::summary;
use crate::support::world::World;
use crate::support::*;

/// So that no time-out of a statement comes to the rescue.
const PATIENT: (&str, &str) = ("JOB_PROCESSOR_DATABASE_TIMEOUT_SECONDS", "3600");

pub async fn holding(world: &World, statement: &'static str) -> Transaction<'static, Postgres> {
    let mut holder = world.tool.0.begin().await.unwrap();
    sqlx::query(statement).execute(&mut *holder).await.unwrap();
    holder
}

async fn before_each(world: &World, operation: &str, body: &str) {
    let hook = format!(
        "create function hook() returns trigger language plpgsql as $$ begin {body}; end $$;
         create trigger hook before {operation} on job_row for each row execute function hook()"
    );
    world.tool.sql(hook).await;
}

async fn until_retried(daemon: &Running, times: f64) {
    daemon
        .until_metric("retries_total", |retries| retries >= times)
        .await;
}

async fn assert_a_small_job_gets_through(world: &World) {
    let job = world
        .tool
        .stage(world.exercise, "SAMPLE", &sample_rows(3))
        .await;
    assert_eq!(world.tool.run(job).await, summary("PROCESSED", 3, 0, 3));
}

/// So many jobs of one row each, all awaiting validation.
async fn many_jobs(world: &World, count: usize) {
    let first = world
        .tool
        .stage(world.exercise, "SAMPLE", &sample_rows(1))
        .await;
    let copies = format!(
        "insert into job select (jsonb_populate_record(job, jsonb_build_object('id', gen_random_uuid()))).*
         from job, generate_series(2, {count});
         insert into job_row select (jsonb_populate_record(r, jsonb_build_object('id', job.id, 'job_id', job.id))).*
         from job_row r, job where job.id <> '{first}'"
    );
    world.tool.sql(copies).await;
}

async fn until_all_validated(world: &World) {
    let left = "job where job_status = 'VALIDATION_IN_PROGRESS'";
    until("every job", async || world.tool.count(left).await == 0).await;
}

#[tokio::test]
async fn more_locked_jobs_than_there_are_places_starve_no_other() {
    let world = World::new().await;
    many_jobs(&world, 150).await;
    let holder = holding(&world, "select from job for no key update").await;
    let daemon = world.daemon_with(&[PATIENT]);
    until_retried(&daemon, 100.0).await;
    assert!(daemon.metric(r#"jobs_running{phase="validation"}"#).await <= 100.0);

    assert_a_small_job_gets_through(&world).await;
    holder.commit().await.unwrap();
    until_all_validated(&world).await;
}

#[tokio::test]
async fn jobs_whose_rows_are_locked_hold_up_no_other() {
    let world = World::new().await;
    many_jobs(&world, 12).await;
    let holder = holding(&world, "select from job_row for update").await;
    let daemon = world.daemon_with(&[PATIENT]);
    until_retried(&daemon, 12.0).await;
    assert_a_small_job_gets_through(&world).await;
    holder.commit().await.unwrap();
    until_all_validated(&world).await;
}

#[tokio::test]
async fn a_job_that_is_locked_while_publishing_gives_its_topics_buffer_back() {
    let world = World::new().await;
    let tight = ("JOB_PROCESSOR_ENGINE_BUFFER_MB", "1");
    let (_daemon, job, ids) = stalled_midway(&world, &[PATIENT, tight]).await;
    let holder = holding(&world, "select from job for no key update").await;
    world.broker.recover();

    assert_a_small_job_gets_through(&world).await;
    holder.commit().await.unwrap();
    assert_eq!(world.tool.settled(job).await.3, ids.len());
    assert_eq!(world.broker.counts().accepted, ids.len() + 3);
}

#[tokio::test]
async fn a_delete_that_does_nothing_repeats_no_event_even_after_the_lock_is_lost() {
    let world = World::new().await;
    let proxy = Proxy::to(world.port()).await;
    before_each(&world, "delete", "return null").await;
    let (job, ids) = world.publishing_sample(200).await;
    let daemon = world.daemon_with(&[("SPRING_DATASOURCE_URL", &world.url(proxy.port))]);
    until_retried(&daemon, 3.0).await;
    proxy.cut();
    daemon.until_logged("Lost the lock").await;
    proxy.restore();
    until("another term", async || {
        daemon.logged("Job started").len() == 2
    })
    .await;

    world.tool.sql("drop trigger hook on job_row").await;
    assert_nothing_lost(&world, job, &ids).await;
    assert_eq!(world.broker.counts().accepted, 200);
}

#[tokio::test]
async fn less_is_sent_once_an_answer_has_not_come_in_time() {
    let world = World::new().await;
    let (job, ids) = world.publishing_sample(5_000).await;
    world.broker.stall_after(1);
    let daemon = world.daemon_with(&[("QUEUECONFIG_PUBLISHTIMEOUT", "2")]);
    let errors = r#"publish_errors_total{job_type="SAMPLE"}"#;
    daemon.until_metric(errors, |errors| errors >= 3.0).await;
    assert!(world.broker.counts().accepted < 600);

    world.broker.script(|_| Reaction::Accept);
    assert_nothing_lost(&world, job, &ids).await;
}

#[tokio::test]
async fn a_job_that_cannot_record_can_be_cancelled_and_the_next_goes_on() {
    let world = World::new().await;
    let rows = [invalidation(Uuid::max())];
    let stuck = world
        .tool
        .passed(world.exercise, "BULK_INVALID", &rows)
        .await;
    let later = world
        .tool
        .passed(world.exercise, "BULK_INVALID", &rows)
        .await;
    let refuse = format!("if old.job_id = '{stuck}' then raise 'no'; end if; return old");
    before_each(&world, "delete", &refuse).await;
    world.tool.press_process(stuck).await;
    world.tool.press_process(later).await;
    let daemon = world.daemon();
    daemon.until_logged("Recording a chunk failed").await;

    world.tool.set(stuck, "job_status = 'CANCELLED'").await;
    assert_eq!(
        world.tool.settled(later).await,
        summary("PROCESSED", 1, 0, 1)
    );
}

#[tokio::test]
async fn a_triggers_words_stay_out_of_the_log_whatever_code_it_gives_them() {
    let world = World::new().await;
    let quote = "raise check_violation using message = new.row_data ->> 'phone'";
    before_each(&world, "update", quote).await;
    world
        .tool
        .stage(world.exercise, "SAMPLE", &sample_rows(1))
        .await;
    let warning = world.daemon().until_logged("Work on a job failed").await;
    assert_eq!(
        warning["data"]["cause"],
        "database: see the server's log (SQLSTATE 23514)"
    );
}

#[tokio::test]
async fn a_log_that_nobody_reads_stops_neither_the_work_nor_the_exit() {
    let world = World::new().await;
    many_jobs(&world, 400).await;
    let mut command = world.command(&[]);
    command
        .env("HEALTHCHECK_FILENAME", "healthy")
        .stdout(Stdio::piped());
    let mut daemon = command.spawn().unwrap();
    until_all_validated(&world).await;

    kill(Pid::from_raw(daemon.id().unwrap() as i32), Signal::SIGTERM).unwrap();
    let exit = tokio::time::timeout(PATIENCE, daemon.wait()).await;
    assert!(exit.unwrap().unwrap().success());
}

#[tokio::test]
async fn rows_that_vanished_are_reported_with_both_counts() {
    let world = World::new().await;
    let job = world
        .tool
        .stage(world.exercise, "SAMPLE", &sample_rows(10))
        .await;
    world
        .tool
        .sql("delete from job_row where original_row_line_number > 3")
        .await;
    let warning = world.daemon().until_logged("The job had fewer rows").await;

    let data = &warning["data"];
    assert!(warning["level"] == "WARN" && data["expected"] == 10 && data["found"] == 3);
    assert_eq!(
        world.tool.settled(job).await,
        summary("VALIDATED_OK", 3, 0, 0)
    );
    (world.run(&["jobs", "show", &job.to_string()]).await).says("10 rows expected, but 3 found");
}

#[tokio::test]
async fn a_statement_that_we_gave_up_on_ends_on_the_server() {
    let world = World::new().await;
    before_each(&world, "update", "perform pg_sleep(3000); return new").await;
    world
        .tool
        .stage(world.exercise, "SAMPLE", &sample_rows(1))
        .await;
    let daemon = world.daemon_with(&[PATIENT]);
    let asleep = format!(
        "pg_stat_activity where usename = '{}' and wait_event = 'PgSleep'",
        world.name
    );
    until("the statement", async || {
        world.tool.count(&asleep).await == 1
    })
    .await;
    daemon.kill().await;
    until("its end", async || world.tool.count(&asleep).await == 0).await;
}

#[tokio::test]
async fn tls_needs_no_folder_of_ours() {
    let world = World::alone().await;
    let url = world.url(world.port()).replace("disable", "require");
    let _daemon = world.daemon_with(&[
        ("SPRING_DATASOURCE_URL", &url),
        ("TMPDIR", "/no/such/folder"),
    ]);
    assert_a_small_job_gets_through(&world).await;
}

#[tokio::test]
async fn rows_are_not_skipped_where_the_server_prefers_parallel_plans() {
    let world = World::new().await;
    let eager = [
        "parallel_setup_cost",
        "parallel_tuple_cost",
        "min_parallel_table_scan_size",
    ]
    .map(|setting| format!("alter role {} set {setting} = 0;", world.name));
    world
        .tool
        .upload(world.exercise, "SAMPLE", &sample_rows(30_000))
        .await;
    world.tool.sql(eager.concat() + "analyze").await;
    let manifest = world
        .run(&["export", "--to", "out", "--table", "job_row", "--json"])
        .await;
    assert_eq!(manifest.exits(0).json()["tables"][0]["rows"], 30_000);
}

#[tokio::test]
async fn a_rewrite_that_waits_for_an_export_does_not_fail_it() {
    let world = World::new().await;
    world
        .tool
        .upload(world.exercise, "SAMPLE", &sample_rows(100_000))
        .await;
    let mut export =
        Running::start(&mut world.command(&["export", "--to", "out", "--workers", "2"]));
    let locks = "pg_locks l join pg_database d on d.oid = database and datname = current_database()
                 where relation = 'survey'::regclass";
    until("the export's locks", async || {
        world.tool.count(locks).await == 3
    })
    .await;
    export.signal(Signal::SIGSTOP);
    let resume = async {
        let waiting = format!("{locks} and not granted");
        until("the rewrite to wait", async || {
            world.tool.count(&waiting).await == 1
        })
        .await;
        export.signal(Signal::SIGCONT);
        assert_eq!(export.exit_code().await, Some(0));
    };
    tokio::join!(world.tool.sql("vacuum full survey"), resume);
}

#[tokio::test]
async fn a_status_that_will_not_change_is_tried_again_with_back_off() {
    let world = World::new().await;
    let skip =
        "create function skip() returns trigger language plpgsql as $$ begin return null; end $$;
                create trigger skip before update on job for each row
                    when (new.job_status = 'VALIDATED_OK') execute function skip()";
    world.tool.sql(skip).await;
    world
        .tool
        .stage(world.exercise, "SAMPLE", &sample_rows(1))
        .await;
    let daemon = world.daemon();
    until_retried(&daemon, 3.0).await;
    assert_eq!(daemon.logged("Job started").len(), 1);
}
