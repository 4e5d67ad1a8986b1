//! TLS to a PostgreSQL that demands client certificates, and Pub/Sub's credentials against local mocks.

use std::sync::atomic::{AtomicUsize, Ordering::SeqCst};
use std::sync::{Arc, Mutex};

use axum::Router;
use job_processor::commands::demo::PrivatePostgres;
use rcgen::{BasicConstraints, CertificateParams, CertifiedIssuer, DnType, IsCa, KeyPair};
use serde_json::json;
use tokio::process::Command;
use tonic::Code;

use crate::crashes::{SMALL_CHUNKS, assert_nothing_lost};
use crate::support::broker::Reaction;
use crate::support::process::{Running, finish};
use crate::support::world::{PASSWORD, World};

fn authority(name: &str) -> CertifiedIssuer<'static, KeyPair> {
    let mut params = CertificateParams::default();
    params.is_ca = IsCa::Ca(BasicConstraints::Unconstrained);
    params.distinguished_name.push(DnType::CommonName, name);
    CertifiedIssuer::self_signed(params, KeyPair::generate().unwrap()).unwrap()
}

fn issue(authority: &CertifiedIssuer<KeyPair>, name: &str) -> (String, KeyPair) {
    let key = KeyPair::generate().unwrap();
    (
        CertificateParams::new([name.into()])
            .unwrap()
            .signed_by(&key, authority)
            .unwrap()
            .pem(),
        key,
    )
}

/// The server's certificate names `localhost`, and the app role must show a certificate of its own.
async fn world_with_tls() -> World {
    let (ours, theirs) = (authority("Ours"), authority("Theirs"));
    let mut server = PrivatePostgres::create(&["ssl=on", "ssl_ca_file=root.crt"]).unwrap();
    let (certificate, key) = issue(&ours, "localhost");
    let access = "host all postgres 127.0.0.1/32 scram-sha-256\nhostssl all all 127.0.0.1/32 scram-sha-256 clientcert=verify-ca";
    for (name, content) in [
        ("root.crt", ours.pem()),
        ("server.crt", certificate),
        ("server.key", key.serialize_pem()),
        ("pg_hba.conf", access.into()),
    ] {
        server.write(&format!("data/{name}"), &content).unwrap();
    }
    server.start().unwrap();

    let world = World::on(Arc::new(Mutex::new(server))).await;
    for (name, authority) in [("ours", &ours), ("theirs", &theirs)] {
        let (certificate, key) = issue(authority, "client");
        world.write(&format!("{name}-root.crt"), authority.pem());
        world.write(&format!("{name}.crt"), certificate);
        world.write(&format!("{name}.key"), key.serialize_pem());
        world.write(&format!("{name}.pk8"), key.serialize_der());
    }
    world
}

#[tokio::test]
async fn each_sslmode_checks_what_it_promises() {
    let world = world_with_tls().await;
    let url = |host: &str, parameters: &str| {
        format!(
            "jdbc:postgresql://{host}:{}/{}?{parameters}",
            world.port(),
            world.name
        )
    };
    let (pem, der) = (
        "sslcert=ours.crt&sslkey=ours.key",
        "sslcert=ours.crt&sslkey=ours.pk8",
    );
    let (trusted, untrusted) = ("sslrootcert=ours-root.crt", "sslrootcert=theirs-root.crt");
    for (host, parameters, refusal) in [
        ("127.0.0.1", pem.into(), None),
        ("127.0.0.1", format!("sslmode=require&{der}"), None),
        (
            "127.0.0.1",
            format!("sslmode=verify-ca&{trusted}&{pem}"),
            None,
        ),
        (
            "localhost",
            format!("sslmode=verify-full&{trusted}&{der}"),
            None,
        ),
        (
            "127.0.0.1",
            format!("sslmode=verify-full&{trusted}&{der}"),
            Some("IP address mismatch"),
        ),
        (
            "localhost",
            format!("sslmode=verify-ca&{untrusted}&{der}"),
            Some("certificate is not trusted"),
        ),
        (
            "localhost",
            format!("sslmode=verify-full&{untrusted}&{der}"),
            Some("certificate is not trusted"),
        ),
        (
            "localhost",
            format!("sslmode=require&{untrusted}&{der}"),
            Some("certificate is not trusted"),
        ),
        (
            "localhost",
            format!("sslmode=verify-ca&{trusted}"),
            Some("requires a valid client certificate"),
        ),
        (
            "localhost",
            "sslmode=require&sslcert=theirs.crt&sslkey=theirs.pk8".into(),
            Some("may have refused sslcert"),
        ),
        (
            "localhost",
            "sslmode=require&sslcert=ours.crt&sslkey=ours.crt".into(),
            Some("sslkey ours.crt: not an unencrypted"),
        ),
        (
            "localhost",
            "sslmode=disable".into(),
            Some("no pg_hba.conf entry"),
        ),
    ] {
        // The machine's own authorities include the right one, and must count for nothing.
        let mut list = world.command(&["jobs", "list"]);
        let listed = finish(
            list.env("SPRING_DATASOURCE_URL", url(host, &parameters))
                .env("SSL_CERT_FILE", "ours-root.crt"),
        )
        .await;
        match refusal {
            None => listed.exits(0),
            Some(message) => listed.exits(2).says(message),
        };
    }

    world.write("password", format!("{PASSWORD}\n"));
    let (job, ids) = world.publishing_sample(5_000).await;
    let _daemon = world.daemon_with(&[
        (
            "SPRING_DATASOURCE_URL",
            &url(
                "127.0.0.1",
                &format!("sslmode=verify-ca&{trusted}&{der}&readOnly=true"),
            ),
        ),
        ("SPRING_DATASOURCE_PASSWORD", "wrong"),
        ("JOB_PROCESSOR_DATABASE_PASSWORD_FILE", "password"),
    ]);
    assert_nothing_lost(&world, job, &ids).await;
}

#[tokio::test]
async fn only_prefer_falls_back_to_plain_text() {
    let mut server = PrivatePostgres::create(&[]).unwrap();
    server.start().unwrap();
    let world = World::on(Arc::new(Mutex::new(server))).await;
    let list = async |mode| {
        finish(world.command(&["jobs", "list"]).env(
            "SPRING_DATASOURCE_URL",
            world.url(world.port()).replace("disable", mode),
        ))
        .await
    };
    list("prefer").await.exits(0);
    list("require")
        .await
        .exits(2)
        .says("the server does not offer TLS");
}

/// Serves the routes on loopback for the rest of the test, and returns the address.
pub async fn mock(routes: Router) -> String {
    let listener = tokio::net::TcpListener::bind("127.0.0.1:0").await.unwrap();
    let address = format!("http://{}", listener.local_addr().unwrap());
    tokio::spawn(async { axum::serve(listener, routes).await });
    address
}

/// Points Application Default Credentials at a mock that issues `token-<generation>`, and Pub/Sub at `endpoint`.
pub async fn use_credentials(
    world: &World,
    command: &mut Command,
    endpoint: &str,
    generation: Arc<AtomicUsize>,
) {
    let token = move || async move {
        let token = format!("token-{}", generation.load(SeqCst));
        json!({ "access_token": token, "token_type": "Bearer", "expires_in": 3600 }).to_string()
    };
    let token_uri = mock(Router::new().fallback(token)).await;
    let credentials = json!({ "type": "authorized_user", "client_id": "c", "client_secret": "s", "refresh_token": "r", "token_uri": token_uri });
    command
        .env_remove("SPRING_CLOUD_GCP_PUBSUB_EMULATOR_HOST")
        .env("JOB_PROCESSOR_PUBSUB_ENDPOINT", endpoint);
    command.env(
        "GOOGLE_APPLICATION_CREDENTIALS",
        world.write("credentials.json", credentials.to_string()),
    );
}

#[tokio::test]
async fn default_credentials_are_used_and_a_token_that_expires_mid_job_is_renewed() {
    let (world, generation) = (World::new().await, Arc::new(AtomicUsize::new(1)));
    let current = generation.clone();
    world.broker.script(move |call| {
        current.store(if call.accepted < 500 { 1 } else { 2 }, SeqCst);
        let valid = call.authorization == Some(format!("Bearer token-{}", current.load(SeqCst)));
        if valid {
            Reaction::Accept
        } else {
            Reaction::Fail(Code::Unauthenticated)
        }
    });
    let ((job, ids), mut command) = (world.publishing_sample(1_000).await, world.command(&[]));
    use_credentials(
        &world,
        &mut command,
        &format!("http://127.0.0.1:{}", world.broker.port),
        generation,
    )
    .await;
    let daemon = Running::start(command.envs([SMALL_CHUNKS]));

    assert_nothing_lost(&world, job, &ids).await;
    assert!(daemon.log().contains("UNAUTHENTICATED") && !daemon.log().contains("token-"));
}

#[tokio::test]
async fn an_emulator_gets_no_credentials_and_unreadable_ones_stop_start_up() {
    let world = World::new().await;
    world.broker.script(|call| {
        if call.authorization.is_none() {
            Reaction::Accept
        } else {
            Reaction::Fail(Code::Internal)
        }
    });
    let unreadable = ("GOOGLE_APPLICATION_CREDENTIALS", "absent.json");
    let ((job, ids), _daemon) = (
        world.publishing_sample(1).await,
        world.daemon_with(&[unreadable]),
    );
    assert_nothing_lost(&world, job, &ids).await;

    let mut command = world.command(&[]);
    command.envs([
        unreadable,
        ("JOB_PROCESSOR_PUBSUB_ENDPOINT", "http://127.0.0.1:9"),
    ]);
    finish(command.env_remove("SPRING_CLOUD_GCP_PUBSUB_EMULATOR_HOST"))
        .await
        .exits(2)
        .says("GOOGLE_APPLICATION_CREDENTIALS");
}
