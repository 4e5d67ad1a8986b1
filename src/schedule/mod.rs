//! The engine: two poll loops find jobs, and their chunks share the workers and the buffer.

mod buffer;
mod engine;
mod job_run;
mod lease;
mod pacer;
pub mod pipeline;
mod poll;
mod retry;
mod row_chunk_processor;
mod row_chunk_validator;
mod staged_job_validator;
mod stagger;
mod validated_job_processor;

pub use buffer::{Buffer, Share};
pub use engine::Engine;
pub use lease::Lease;
pub use retry::Retry;
