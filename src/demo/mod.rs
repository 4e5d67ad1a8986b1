//! What the demonstration stands on: a private database, and files to load into it.

pub mod example;
mod postgres;

pub use postgres::PrivatePostgres;
