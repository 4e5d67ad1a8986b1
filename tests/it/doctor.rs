//! `doctor` and `migrate`.

use std::sync::Arc;

use axum::Router;
use axum::http::{StatusCode, Uri};
use serde_json::json;

use crate::connections::{mock, use_credentials};
use crate::support::process::{Finished, finish};
use crate::support::world::{PASSWORD, World};
use crate::support::*;

/// Against a Pub/Sub that grants publishing on every topic but `denied` and `missing`.
async fn doctor(world: &World, variables: &[(&str, &str)]) -> Finished {
    let permissions = async |uri: Uri| match uri
        .path()
        .strip_suffix(":testIamPermissions")
        .unwrap()
        .rsplit('/')
        .next()
    {
        Some("denied") => (StatusCode::OK, "{}".into()),
        Some("missing") => (
            StatusCode::NOT_FOUND,
            json!({ "error": { "code": 404, "message": "no", "status": "NOT_FOUND" } }).to_string(),
        ),
        _ => (
            StatusCode::OK,
            json!({ "permissions": ["pubsub.topics.publish"] }).to_string(),
        ),
    };
    let mut command = world.command(&["doctor"]);
    use_credentials(
        world,
        &mut command,
        &mock(Router::new().fallback(permissions)).await,
        Arc::default(),
    )
    .await;
    finish(command.envs(variables.iter().copied())).await
}

#[tokio::test]
async fn a_sound_set_up_passes_with_secrets_hidden_and_its_advice_works() {
    let world = World::new().await;
    let url = format!("{}&password=007+p%40ss%2Fword", world.url(world.port()));
    let report = doctor(&world, &[("SPRING_DATASOURCE_URL", &url)])
        .await
        .exits(0)
        .says("(hidden)");
    assert!(!report.stdout.contains(PASSWORD) && !report.stdout.contains("p%40ss"));
    assert_eq!(report.stdout.matches("may publish to").count(), 5);

    let advice = report
        .stdout
        .lines()
        .find(|line| line.starts_with("advice"))
        .unwrap();
    world.tool.sql(advice.split_once(": ").unwrap().1).await;
    doctor(&world, &[])
        .await
        .exits(0)
        .says("job_row has an index on job_id");
}

#[tokio::test]
async fn each_fault_is_named_with_its_remedy() {
    let world = World::new().await;
    for (variable, value, message) in [
        (
            "SPRING_DATASOURCE_PASSWORD",
            "wrong",
            "password authentication failed",
        ),
        (
            "SPRING_DATASOURCE_URL",
            &world.url(free_port()),
            "Connection refused",
        ),
        (
            "SPRING_JPA_PROPERTIES_HIBERNATE_DEFAULT_SCHEMA",
            "other",
            "there is no table other.job_row",
        ),
        ("JOB_PROCESSOR_ENGINE_BUFFER_MB", "0", "engine.buffer_mb"),
        (
            "QUEUECONFIG_NEW_CASE_TOPIC",
            "denied",
            "grant roles/pubsub.publisher",
        ),
        (
            "QUEUECONFIG_NEW_CASE_TOPIC",
            "missing",
            "the topic does not exist",
        ),
    ] {
        doctor(&world, &[(variable, value)])
            .await
            .exits(1)
            .says(message)
            .says("to mend: ");
    }

    let broken = [
        column("a", &[rule("Postcode", json!({}))]),
        column("b", &[rule("Regex", json!({ "expression": r"\X" }))]),
    ];
    world.tool.exercise(json!(broken)).await;
    world
        .tool
        .sql(format!(
            "alter table job drop column processed_by; revoke delete on job_row from {}",
            world.name
        ))
        .await;
    (doctor(&world, &[]).await.exits(1))
        .says("column 'a': unknown rule class")
        .says("column 'b': unsupported regex")
        .says("casev3.job has no column processed_by")
        .says(&format!(
            "to mend: grant delete on \"casev3\".job_row to \"{}\";",
            world.name
        ))
        .says("Failures: 4");
}

#[tokio::test]
async fn migrate_makes_its_own_tables_and_refuses_anyone_elses() {
    let world = World::new().await;
    world
        .run(&["migrate"])
        .await
        .exits(2)
        .says("tables that someone else made");

    world
        .tool
        .sql(format!("grant create on database {0} to {0}", world.name))
        .await;
    let schema = ("JOB_PROCESSOR_DATABASE_SCHEMA", "My \"own\"; schema");
    for _ in 0..2 {
        finish(world.command(&["migrate"]).envs([schema]))
            .await
            .exits(0);
    }
    doctor(&world, &[schema]).await.exits(0);
}

/// Release 0.1.0 kept its ledger with sqlx's migrator.
#[tokio::test]
async fn migrate_continues_the_ledger_of_the_first_release() {
    use sqlx::SqlSafeStr;
    use sqlx::migrate::{Migration, MigrationType, Migrator};

    let world = World::new().await;
    world
        .tool
        .sql("drop schema casev3 cascade; create schema casev3")
        .await;
    let script = include_str!("../../migrations/0001_tables.sql").into_sql_str();
    let first = Migration::new(1, "tables".into(), MigrationType::Simple, script, false);
    let mut migrator = Migrator::with_migrations(vec![first]);
    migrator.dangerous_set_table_name("job_processor_migrations");
    migrator.run(&world.tool.0).await.unwrap();
    world
        .tool
        .sql(format!("alter role {} superuser", world.name))
        .await;

    world.run(&["migrate"]).await.exits(0).says("up to date");
    assert_eq!(world.tool.count("job_processor_migrations").await, 1);
    world
        .tool
        .sql("update job_processor_migrations set checksum = ''")
        .await;
    world
        .run(&["migrate"])
        .await
        .exits(2)
        .says("nothing was changed");
}
