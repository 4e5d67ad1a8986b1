//! `/healthz`, `/readyz` and `/metrics`.

use std::sync::Arc;

use axum::Router;
use axum::extract::State;
use axum::http::{StatusCode, header};
use axum::response::IntoResponse;
use axum::routing::get;
use tokio::net::TcpListener;

use super::{Health, Metrics};

pub async fn serve(
    listener: TcpListener,
    health: Arc<Health>,
    metrics: Arc<Metrics>,
) -> std::io::Result<()> {
    let routes = Router::new()
        .route("/healthz", get(liveness).with_state(health.clone()))
        .route("/readyz", get(readiness).with_state(health))
        .route("/metrics", get(scrape).with_state(metrics));
    axum::serve(listener, routes).await
}

async fn liveness(State(health): State<Arc<Health>>) -> (StatusCode, String) {
    match health.wedged() {
        None => (StatusCode::OK, "alive\n".into()),
        Some(name) => (
            StatusCode::SERVICE_UNAVAILABLE,
            format!("the {name} loop is wedged\n"),
        ),
    }
}

async fn readiness(State(health): State<Arc<Health>>) -> (StatusCode, &'static str) {
    match health.is_ready() {
        true => (StatusCode::OK, "ready\n"),
        false => (
            StatusCode::SERVICE_UNAVAILABLE,
            "not connected to the database, or stopping\n",
        ),
    }
}

async fn scrape(State(metrics): State<Arc<Metrics>>) -> impl IntoResponse {
    (
        [(
            header::CONTENT_TYPE,
            "application/openmetrics-text; version=1.0.0; charset=utf-8",
        )],
        metrics.render(),
    )
}

#[cfg(test)]
mod tests {
    use std::time::Duration;

    use super::*;

    #[tokio::test(start_paused = true)]
    async fn liveness_fails_while_a_loop_is_wedged() {
        let health = Arc::new(Health::default());
        let heartbeat = health.heartbeat("publishing");
        heartbeat.promise(Duration::from_secs(60));
        assert_eq!(liveness(State(health.clone())).await.0, StatusCode::OK);
        tokio::time::advance(Duration::from_secs(120)).await;
        let expected = (
            StatusCode::SERVICE_UNAVAILABLE,
            "the publishing loop is wedged\n".into(),
        );
        assert_eq!(liveness(State(health)).await, expected);
    }
}
