//! Databases that are not quite what we expect: it works, or says why it cannot.

use std::process::Command;
use std::sync::{Arc, Mutex};

use job_processor::commands::demo::PrivatePostgres;

use crate::crashes::assert_nothing_lost;
use crate::support::process::{Finished, finish};
use crate::support::services::PgBouncer;
use crate::support::world::World;

async fn run_at(world: &World, url: &str, args: &[&str]) -> Finished {
    finish(world.command(args).env("SPRING_DATASOURCE_URL", url)).await
}

#[tokio::test]
async fn an_instance_on_a_replica_never_leads() {
    let world = World::alone().await;
    let (job, ids) = world.publishing_sample(10).await;
    let mut replica = world.server.lock().unwrap().replica().unwrap();
    replica.start().unwrap();
    let url = world.url(replica.port);
    run_at(&world, &url, &["doctor"])
        .await
        .exits(1)
        .says("read-only");

    let astray = world.daemon_with(&[("SPRING_DATASOURCE_URL", &url)]);
    astray
        .until_metric("retries_total", |retries| retries >= 3.0)
        .await;
    assert!(astray.logged("Leading").is_empty());
    assert_eq!(
        (
            astray.get("/readyz").await.0,
            world.broker.counts().accepted
        ),
        (503, 0)
    );
    let _daemon = world.daemon();
    assert_nothing_lost(&world, job, &ids).await;
}

#[tokio::test]
async fn hidden_rows_are_an_error_and_not_an_empty_table() {
    let world = World::new().await;
    let (job, ids) = world.publishing_sample(10).await;
    world
        .tool
        .sql("alter table job_row enable row level security")
        .await;
    let daemon = world.daemon();
    let warning = daemon.until_logged("Work on a job failed").await;
    assert!(
        warning["data"]["cause"]
            .as_str()
            .unwrap()
            .contains("row-level security")
    );
    world
        .run(&["export", "--to", "out"])
        .await
        .exits(2)
        .says("row-level security");
    world
        .run(&["doctor"])
        .await
        .exits(1)
        .says("row-level security on casev3.job_row");

    world
        .tool
        .sql(format!("alter role {} bypassrls", world.name))
        .await;
    assert_nothing_lost(&world, job, &ids).await;
}

#[tokio::test]
async fn the_first_line_says_where_events_go() {
    let world = World::new().await;
    let started = world.daemon().until_logged("Started").await["data"].take();
    assert_eq!(
        started["endpoint"],
        format!("http://127.0.0.1:{}", world.broker.port)
    );
    assert_eq!(started["project"], "our-project");
    assert_eq!(
        started["topics"][0],
        "projects/our-project/topics/event_new-case"
    );
    assert!(started["database"].as_str().unwrap().contains(&world.name));
}

#[tokio::test]
async fn doctor_names_another_encoding_and_a_partitioned_table() {
    let world = World::new().await;
    let create = format!(
        "create database {}_latin encoding 'LATIN1' template template0",
        world.name
    );
    world.tool.sql(create).await;
    let url = world.url(world.port()).replace('?', "_latin?");
    run_at(&world, &url, &["doctor"])
        .await
        .exits(1)
        .says("encoding is LATIN1");

    let partition = |table| {
        format!(
            "alter table {table} rename to old_{table};
             create table {table} (like old_{table}) partition by hash (id);
             grant all on {table} to {};",
            world.name
        )
    };
    world.tool.sql(partition("cases")).await;
    world
        .run(&["doctor"])
        .await
        .says("ok      server version, tables, columns and grants");
    world.tool.sql(partition("job_row")).await;
    world
        .run(&["doctor"])
        .await
        .exits(1)
        .says("casev3.job_row is partitioned");
}

/// As PostgreSQL's manual and many a script make them.
#[tokio::test]
async fn version_1_and_self_signed_certificates_are_accepted() {
    let folder = tempfile::tempdir().unwrap();
    let openssl = |args: &str| {
        let made = Command::new("openssl")
            .args(args.split(' '))
            .current_dir(&folder)
            .output();
        assert!(made.unwrap().status.success(), "{args}");
    };
    let read = |name: &str| std::fs::read_to_string(folder.path().join(name)).unwrap();
    openssl("req -x509 -newkey rsa:2048 -nodes -subj /CN=localhost -keyout key -out own.crt");
    std::fs::write(folder.path().join("v1.crt"), version_1(&read("key"))).unwrap();

    for certificate in ["own.crt", "v1.crt"] {
        let mut server = PrivatePostgres::create(&["ssl=on"]).unwrap();
        server.write("data/server.crt", &read(certificate)).unwrap();
        server.write("data/server.key", &read("key")).unwrap();
        server.start().unwrap();
        let world = World::on(Arc::new(Mutex::new(server))).await;
        world.write("root.crt", read(certificate));
        for mode in ["prefer", "require", "verify-full&sslrootcert=root.crt"] {
            let url = world
                .url(world.port())
                .replace("disable", mode)
                .replace("127.0.0.1", "localhost");
            run_at(&world, &url, &["jobs", "list"]).await.exits(0);
        }
    }
}

/// Newer `openssl` programs no longer make these.
fn version_1(key: &str) -> Vec<u8> {
    use openssl::{asn1::Asn1Time, hash::MessageDigest, pkey::PKey, x509};
    let key = PKey::private_key_from_pem(key.as_bytes()).unwrap();
    let mut name = x509::X509Name::builder().unwrap();
    name.append_entry_by_text("CN", "localhost").unwrap();
    let (name, mut certificate) = (name.build(), x509::X509::builder().unwrap());
    certificate.set_subject_name(&name).unwrap();
    certificate.set_issuer_name(&name).unwrap();
    certificate
        .set_not_before(&Asn1Time::from_unix(0).unwrap())
        .unwrap();
    certificate
        .set_not_after(&Asn1Time::days_from_now(1).unwrap())
        .unwrap();
    certificate.set_pubkey(&key).unwrap();
    certificate.sign(&key, MessageDigest::sha256()).unwrap();
    let certificate = certificate.build();
    assert_eq!(certificate.version(), 0);
    certificate.to_pem().unwrap()
}

#[tokio::test]
#[ignore = "needs PgBouncer"]
async fn pgbouncer_works_by_session_and_is_refused_by_transaction() {
    let world = World::new().await;
    let (job, ids) = world.publishing_sample(100).await;
    for round_robin in [false, true] {
        let pooler = PgBouncer::start(&world, "transaction", round_robin).await;
        let url = world.url(pooler.port);
        run_at(&world, &url, &["doctor"])
            .await
            .exits(1)
            .says("pooled by transaction");
        let daemon = world.daemon_with(&[("SPRING_DATASOURCE_URL", &url)]);
        let warning = daemon.until_logged("Reaching the database failed").await;
        assert!(
            warning["data"]["cause"]
                .as_str()
                .unwrap()
                .contains("pool_mode = session")
        );
    }
    assert_eq!(world.broker.counts().accepted, 0);

    let pooler = PgBouncer::start(&world, "session", false).await;
    let _daemon = world.daemon_with(&[("SPRING_DATASOURCE_URL", &world.url(pooler.port))]);
    assert_nothing_lost(&world, job, &ids).await;
}
