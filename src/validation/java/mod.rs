//! The parts of Java 17's standard library that the rules rest on, where Rust's differ.

mod pattern;
mod text;
mod time;
mod uuid;

pub use pattern::{Pattern, PatternError};
pub use text::{fits, has_text};
pub use time::{is_local_date, is_zoned_date_time};
pub use uuid::parse_uuid;
