//! A large job is validated in stripes, so that most of its rows are updated in place.

use crate::support::support_tool::summary;
use crate::support::world::World;
use crate::support::*;

#[tokio::test]
async fn every_row_is_judged_once_and_the_table_does_not_double() {
    // Another test's snapshot would keep the server from pruning.
    let world = World::alone().await;
    let rows = flawed_sample_rows(60_000, 97);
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
        summary("VALIDATED_WITH_ERRORS", 60_000, 618, 0)
    );
    assert!(
        world
            .tool
            .errors(job)
            .await
            .into_keys()
            .eq((97..=60_000).step_by(97))
    );
    let growth = size().await as f64 / staged as f64;
    assert!(
        growth < 1.75,
        "moving every row would double the table, and it grew {growth} times"
    );
}
