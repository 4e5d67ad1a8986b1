//! Jobs, rows and events as plain values. Nothing here does I/O or reads a clock.

mod event;
mod job;
mod job_row;
mod json;
mod jsonb_text;

pub use event::{Envelope, MAX_EVENT_BYTES};
pub use job::{Job, JobStatus, Phase};
pub use job_row::{Columns, MAX_ROW_BYTES, Row, UnreadableRow};
pub use json::{ObjectKeys, write_json};
