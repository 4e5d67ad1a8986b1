//! The work behind each command. Each returns a value, and prints nothing.

pub mod check;
pub mod comparison;
pub mod daemon;
pub mod demo;
pub mod doctor;
mod examiner;
pub mod export;
pub mod failures;
pub mod jobs;
pub mod load;
