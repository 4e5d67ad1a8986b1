//! Our queries.
//!
//! `(…) is true` around a condition keeps the planner off any index on it.

pub mod case_processor;
pub mod cases;
pub mod households;
pub mod job_rows;
pub mod jobs;
pub mod leader;
pub mod leftovers;
pub mod locator;
pub mod migrations;
pub mod notices;
pub mod repeats;
pub mod schema;
pub mod sent_rows;
pub mod staging;
pub mod surveys;
pub mod verdicts;
