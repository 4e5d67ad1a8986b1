//! Logs, metrics and health. No cell value, validation message or password comes in here.

mod health;
pub mod http;
pub mod logs;
mod metrics;
mod progress;
pub mod rate;

pub use health::{Health, Heartbeat};
pub use metrics::{Metrics, TypeMetrics};
pub use progress::Progress;
