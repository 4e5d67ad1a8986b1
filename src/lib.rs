//! Validates survey rows staged in PostgreSQL, and publishes them to Google Pub/Sub.
//!
//! `docs/architecture.md` shows the layers, and follows a row through them.

pub mod cli;
pub mod commands;
pub mod db;
pub mod domain;
pub mod error;
pub mod files;
pub mod job_types;
pub mod observe;
pub mod pipeline;
pub mod publish;
pub mod schedule;
pub mod settings;
mod sorter;
pub mod store;
pub mod validation;
