//! The engine: two poll loops find jobs, and their chunks share the workers and the buffer.
//!
//! Calls run one way: engine, poll loop, pipeline, chunk, store.

mod case_order;
mod engine;
mod event_sender;
mod follower;
mod job_queue;
mod job_run;
mod lease;
mod receipts;
mod row_chunk_processor;
mod row_chunk_validator;
mod staged_job_validator;
mod stalls;
mod stripes;
mod validated_job_processor;
mod waiting;
mod workers;

pub use engine::{Engine, Lasting};
pub use job_queue::Activity;
pub use lease::Lease;
pub use staged_job_validator::StagedJobValidator;
pub use validated_job_processor::ValidatedJobProcessor;
