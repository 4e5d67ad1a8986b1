//! Real processes, a real PostgreSQL and a scripted Pub/Sub endpoint, all on loopback.

pub mod broker;
pub mod case_processor;
pub mod process;
pub mod proxy;
pub mod services;
pub mod support_tool;
pub mod world;

use std::time::{Duration, Instant};

use serde_json::{Value, json};

/// Generous, as tests run unoptimised on busy machines. It bounds a hang; it asserts no speed.
pub const PATIENCE: Duration = Duration::from_secs(120);

/// Waits until `check` finds something, and returns that.
pub async fn found<T>(what: &str, mut check: impl AsyncFnMut() -> Option<T>) -> T {
    let began = Instant::now();
    loop {
        if let Some(found) = check().await {
            return found;
        }
        assert!(began.elapsed() < PATIENCE, "gave up waiting for {what}");
        tokio::time::sleep(Duration::from_millis(10)).await;
    }
}

pub async fn until(what: &str, mut check: impl AsyncFnMut() -> bool) {
    found(what, async || check().await.then_some(())).await;
}

pub fn free_port() -> u16 {
    std::net::TcpListener::bind("127.0.0.1:0")
        .unwrap()
        .local_addr()
        .unwrap()
        .port()
}

pub fn rule(name: &str, mut properties: Value) -> Value {
    properties["className"] = format!("uk.gov.ons.ssdc.common.validation.{name}Rule").into();
    properties
}

pub fn column(name: &str, rules: &[Value]) -> Value {
    json!({ "columnName": name, "rules": rules })
}

/// The survey that most tests use.
pub fn survey_rules() -> Value {
    json!([
        column("ref", &[rule("Mandatory", json!({})), rule("Numeric", json!({}))]),
        column("town", &[rule("Mandatory", json!({})), rule("Length", json!({ "maxLength": 12 }))]),
        column("notes", &[]),
        { "columnName": "phone", "sensitive": true, "rules": [rule("Regex", json!({ "expression": "07\\d{9}" }))] },
    ])
}

pub fn sample_row(number: usize) -> Value {
    json!({ "ref": number.to_string(), "town": "Newport", "notes": "", "phone": "07700900123" })
}

pub fn sample_rows(count: usize) -> Vec<Value> {
    (1..=count).map(sample_row).collect()
}

/// One row in every so many lacks its mandatory town.
pub fn flawed_sample_rows(count: usize, bad_every: usize) -> Vec<Value> {
    (1..=count)
        .map(|n| {
            with(
                sample_row(n),
                "town",
                if n % bad_every == 0 { "" } else { "Bala" },
            )
        })
        .collect()
}

/// The row, with one cell changed.
pub fn with(mut row: Value, column: &str, cell: impl Into<Value>) -> Value {
    row[column] = cell.into();
    row
}

pub fn update(case: impl ToString, field: &str, value: impl ToString) -> Value {
    json!({ "caseId": case.to_string(), "fieldToUpdate": field, "newValue": value.to_string() })
}

pub fn invalidation(case: impl ToString) -> Value {
    json!({ "caseId": case.to_string(), "reason": "Demolished" })
}

pub fn failure(column: &str, value: impl std::fmt::Display, message: &str) -> String {
    format!("Column '{column}' value '{value}' validation error: {message}")
}

pub fn sorted<T: Ord>(items: impl IntoIterator<Item = T>) -> Vec<T> {
    let mut items = Vec::from_iter(items);
    items.sort();
    items
}
