//! All SQL.

pub mod cases;
mod connection;
pub mod heap;
pub mod job_rows;
pub mod jobs;
pub mod leader;
pub mod leftovers;
pub mod locator;
pub mod repeats;
pub mod schema;
pub mod snapshot;
pub mod staging;
pub mod surveys;
pub mod verdicts;

pub use connection::{Connection, Connector, Pool};

use sqlx::postgres::{PgArguments, Postgres};

type Query<'q> = sqlx::query::Query<'q, Postgres, PgArguments>;

/// SQL put together from this program's own fragments and [`identifier`]s. Values are always bound.
fn composed<'q>(sql: String) -> Query<'q> {
    sqlx::query(sqlx::AssertSqlSafe(sql))
}

fn identifier(name: &str) -> String {
    format!("\"{}\"", name.replace('"', "\"\""))
}
