//! Validates survey rows staged in PostgreSQL, and publishes them to Google Pub/Sub.
//!
//! Imports point one way: each module uses only those on later lines.
//!
//! | Modules | Job |
//! |---|---|
//! | [`cli`] | parse arguments and print |
//! | [`daemon`], [`files`], [`export`], [`demo`] | the work behind each command |
//! | [`schedule`] | the engine |
//! | [`store`], [`publish`], [`observe`] | PostgreSQL, Pub/Sub, and logs and metrics |
//! | [`settings`], [`error`] | configuration, and classes of failure |
//! | [`job_types`] | what each kind of job checks and sends |
//! | [`validation`] | the rules |
//! | [`domain`] | jobs, rows and events |

pub mod cli;
pub mod daemon;
pub mod demo;
pub mod domain;
pub mod error;
pub mod export;
pub mod files;
pub mod job_types;
pub mod observe;
pub mod publish;
pub mod schedule;
pub mod settings;
pub mod store;
pub mod validation;
