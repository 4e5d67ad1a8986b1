//! A job is validated in stripes, so that most of its rows are updated in place.

use crate::support::support_tool::summary;
use crate::support::world::World;
use crate::support::*;

#[tokio::test]
async fn every_row_is_judged_once_and_the_table_does_not_double() {
    // Another test's snapshot, or that of an `analyze`, would keep the server from pruning.
    let world = World::alone().await;
    let no_analyze = "alter table job_row set (autovacuum_enabled = false)";
    world.tool.sql(no_analyze).await;
    let rows = flawed_sample_rows(12_000, 97);
    let job = world.tool.stage(world.exercise, "SAMPLE", &rows).await;
    let size = async || {
        world
            .tool
            .count("generate_series(1, pg_relation_size('job_row') / 8192)")
            .await
    };
    let staged = size().await;
    let _daemon = world.daemon_with(&[("JOB_PROCESSOR_ENGINE_WORKERS", "1")]);

    assert_eq!(
        world.tool.settled(job).await,
        summary("VALIDATED_WITH_ERRORS", 12_000, 123, 0)
    );
    assert!(
        world
            .tool
            .errors(job)
            .await
            .into_keys()
            .eq((97..=12_000).step_by(97))
    );
    let growth = size().await as f64 / staged as f64;
    assert!(
        growth < 1.5,
        "moving every row would double the table, and it grew {growth} times"
    );
}

#[tokio::test]
async fn stripes_that_a_failed_write_took_along_are_judged_again() {
    let world = World::new().await;
    let rows = flawed_sample_rows(12_000, 97);
    let job = world.tool.stage(world.exercise, "SAMPLE", &rows).await;
    // A sequence is not rolled back, so each of these writes fails once.
    let fail_some_writes = "
        create sequence writes;
        create function flaky() returns trigger language plpgsql security definer as $$
        begin
            if nextval('writes') in (5, 9, 14) then raise 'scripted'; end if;
            return null;
        end $$;
        create trigger flaky before update on job_row execute function flaky()";
    world.tool.sql(fail_some_writes).await;
    let _daemon = world.daemon_with(&[("JOB_PROCESSOR_ENGINE_WORKERS", "1")]);

    assert_eq!(
        world.tool.settled(job).await,
        summary("VALIDATED_WITH_ERRORS", 12_000, 123, 0)
    );
    let passed = "job_row where job_row_status = 'VALIDATED_OK'";
    assert_eq!(world.tool.count(passed).await, 12_000 - 123);
    assert_eq!(world.tool.count("writes where last_value > 14").await, 1);
}
