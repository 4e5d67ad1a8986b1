//! Times each feature through the binary, beside a baseline in the same run, on a durable PostgreSQL
//! and over TLS.
//!
//! `make bench` runs everything; `make bench ONLY="check load"` runs the cases whose name contains
//! one of the words. `BENCH_ROWS` sets the large size.

mod commands;
mod engine;
mod load_day;
#[expect(dead_code, reason = "shared with the tests, which use the rest")]
#[path = "../../tests/it/support/mod.rs"]
mod support;
mod workload;

use std::time::Duration;

use support::world::{Server, World, start_server};
use tokio::process::Command;

const SMALL: usize = 1_000;

struct Bench {
    server: Server,
    only: Vec<String>,
    large: usize,
}

struct Timing {
    time: Duration,
    peak_megabytes: Option<u64>,
}

impl Bench {
    fn wants(&self, name: &str) -> bool {
        self.only.is_empty() || self.only.iter().any(|word| name.contains(word))
    }

    /// Runs `work` on a database of its own, and frees the disk afterwards.
    async fn in_new_world<T>(&self, work: impl AsyncFnOnce(&World) -> T) -> T {
        let world = World::on(self.server.clone()).await;
        world.broker.only_count();
        let result = work(&world).await;
        world.tool.sql("drop schema casev3 cascade").await;
        result
    }
}

/// The binary, connecting over TLS.
fn command(world: &World, args: &[&str]) -> Command {
    let mut command = world.command(args);
    let url = world.url(world.port()).replace("disable", "require");
    command.env("SPRING_DATASOURCE_URL", url);
    command
}

fn report(name: &str, rows: usize, ours: Timing, baseline: Duration, note: &str) {
    let (seconds, baseline) = (ours.time.as_secs_f64(), baseline.as_secs_f64());
    let (rate, ratio, peak) = (
        rows as f64 / seconds,
        seconds / baseline,
        ours.peak_megabytes.unwrap_or(0),
    );
    println!(
        "| {name} | {rows} | {seconds:.2} | {rate:.0} | {baseline:.2} | {ratio:.2} | {peak} | {note} |"
    );
}

#[tokio::main]
async fn main() {
    let bench = Bench {
        server: start_server(&["shared_buffers=256MB", "max_wal_size=4GB"]),
        only: std::env::args()
            .skip(1)
            .filter(|word| !word.starts_with('-'))
            .collect(),
        large: std::env::var("BENCH_ROWS")
            .map_or(1_000_000, |rows| rows.parse().expect("BENCH_ROWS")),
    };
    println!("| Case | Rows | Seconds | Rows/s | Baseline s | Ratio | Peak MB | Note |");
    println!("|---|--:|--:|--:|--:|--:|--:|---|");
    engine::run(&bench).await;
    commands::run(&bench).await;
    load_day::run(&bench).await;
}
