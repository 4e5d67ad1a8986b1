//! Jobs, rows and events as plain values. Nothing here does I/O or reads a clock.

mod event;
mod following;
mod job;
mod job_row;
mod json;
mod jsonb_text;

pub use event::{Envelope, MAX_EVENT_BYTES, message_id};
pub use following::{Following, Stall};
pub use job::{Job, JobStatus, Phase};
pub use job_row::{Columns, MAX_ROW_BYTES, Row, UnreadableRow};
pub use json::{ObjectKeys, write_json, write_text};
