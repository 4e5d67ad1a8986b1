//! Who we are to Pub/Sub and to object stores. Every endpoint here is a mock on loopback.

use axum::Router;
use axum::extract::Request;
use axum::http::{StatusCode, Uri};
use base64::prelude::*;
use serde_json::json;
use tokio::process::Command;
use tonic::Code;

use crate::connections::mock;
use crate::crashes::assert_nothing_lost;
use crate::support::broker::Reaction;
use crate::support::process::{Running, finish};
use crate::support::until;
use crate::support::world::World;

/// Credentials that yield the token `name`.
async fn credentials(name: &str) -> String {
    let token = async |uri: Uri| {
        json!({ "access_token": uri.path()[1..], "token_type": "Bearer", "expires_in": 3600 })
            .to_string()
    };
    let server = mock(Router::new().fallback(token)).await;
    json!({
        "type": "authorized_user", "client_id": "c", "client_secret": "s", "refresh_token": "r",
        "token_uri": format!("{server}/{name}"),
    })
    .to_string()
}

/// A daemon that takes the broker for the real service.
fn without_emulator(world: &World) -> Command {
    let mut command = world.command(&[]);
    command
        .env_remove("SPRING_CLOUD_GCP_PUBSUB_EMULATOR_HOST")
        .env(
            "SPRING_CLOUD_GCP_PUBSUB_PUBLISHER_ENDPOINT",
            format!("http://127.0.0.1:{}", world.broker.port),
        );
    command
}

#[tokio::test]
async fn springs_credentials_are_used_in_springs_order() {
    let (world, mut given) = (World::new().await, Vec::new());
    // Each outranks those before it.
    for name in [
        "GOOGLE_APPLICATION_CREDENTIALS",
        "SPRING_CLOUD_GCP_CREDENTIALS_ENCODED_KEY",
        "SPRING_CLOUD_GCP_CREDENTIALS_LOCATION",
        "SPRING_CLOUD_GCP_PUBSUB_CREDENTIALS_ENCODED_KEY",
        "SPRING_CLOUD_GCP_PUBSUB_CREDENTIALS_LOCATION",
    ] {
        let json = credentials(name).await;
        let value = match name.rsplit('_').next() {
            Some("KEY") => BASE64_STANDARD.encode(json),
            Some("LOCATION") => format!("file:{}", world.write(name, json).display()),
            _ => world.write(name, json).display().to_string(),
        };
        given.push((name, value));
        let (seen, tokens) = std::sync::mpsc::channel();
        world.broker.script(move |call| {
            let _ = seen.send(call.authorization.clone());
            Reaction::Accept
        });
        let (job, _) = world.publishing_sample(1).await;
        let daemon = Running::start(without_emulator(&world).envs(given.clone()));
        world.tool.settled(job).await;
        daemon.kill().await;
        assert_eq!(tokens.try_recv(), Ok(Some(format!("Bearer {name}"))));
    }
}

#[tokio::test]
async fn a_replaced_credentials_file_needs_no_restart() {
    let world = World::new().await;
    world
        .broker
        .script(|call| match call.authorization.as_deref() {
            Some("Bearer new") => Reaction::Accept,
            _ => Reaction::Fail(Code::Unauthenticated),
        });
    let file = world.write("key.json", credentials("old").await);
    let (job, ids) = world.publishing_sample(1).await;
    let _daemon =
        Running::start(without_emulator(&world).env("JOB_PROCESSOR_PUBSUB_CREDENTIALS_FILE", file));
    until("a refusal", async || world.broker.counts().calls > 0).await;
    world.write("key.json", credentials("new").await);
    assert_nothing_lost(&world, job, &ids).await;
}

#[tokio::test]
async fn unusable_credentials_stop_start_up_and_are_not_quoted() {
    let (world, broken) = (
        World::new().await,
        r#"{"type": "service_account", "private_key": ["SECRET"]}"#,
    );
    world.write("broken.json", broken);
    for (name, value, setting) in [
        ("LOCATION", "file:absent.json", "pubsub.credentials_file"),
        ("LOCATION", "file:broken.json", "pubsub.credentials_file"),
        (
            "ENCODED_KEY",
            &BASE64_STANDARD.encode(broken),
            "pubsub.credentials_base64",
        ),
    ] {
        let name = format!("SPRING_CLOUD_GCP_CREDENTIALS_{name}");
        let refused = finish(without_emulator(&world).env(name, value)).await;
        assert!(!format!("{:?}", refused.exits(2).says(setting)).contains("SECRET"));
    }
}

#[tokio::test]
async fn an_export_refuses_by_name_the_credentials_that_it_cannot_use() {
    let world = World::new().await;
    let (seen, requests) = std::sync::mpsc::channel();
    let store = mock(Router::new().fallback(async move |request: Request| {
        seen.send(request.headers().get("authorization").cloned())
            .unwrap();
        StatusCode::FORBIDDEN
    }))
    .await;
    let export = async |to, variables: &[(&str, &str)]| {
        let mut command = world.command(&["export", "--to", to]);
        command.envs(["AWS_ENDPOINT", "GOOGLE_BASE_URL"].map(|name| (name, &store)));
        command.envs(["AWS_ALLOW_HTTP", "GOOGLE_ALLOW_HTTP"].map(|name| (name, "true")));
        finish(command.envs(variables.iter().copied()))
            .await
            .exits(2)
    };
    let profile = ("AWS_PROFILE", "analyst");
    let federated = ("GOOGLE_APPLICATION_CREDENTIALS", "federated.json");
    world.write(federated.1, r#"{"type": "external_account"}"#);

    export("s3://b", &[profile])
        .await
        .says("AWS_PROFILE is not supported");
    export("gs://b", &[federated])
        .await
        .says("holds external_account credentials");
    assert!(requests.try_recv().is_err());

    // Credentials that outrank them are used.
    let keys = [
        profile,
        ("AWS_ACCESS_KEY_ID", "mine"),
        ("AWS_SECRET_ACCESS_KEY", "s"),
    ];
    let token = [federated, ("GOOGLE_BEARER_TOKEN", "mine")];
    for (to, variables) in [("s3://b", &keys[..]), ("gs://b", &token)] {
        export(to, variables).await.says("403");
        let authorization = requests.try_recv().unwrap().unwrap();
        assert!(authorization.to_str().unwrap().contains("mine"));
    }
}
