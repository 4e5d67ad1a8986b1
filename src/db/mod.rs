//! PostgreSQL itself: connections, TLS, pools, heap ranges and snapshots. It knows none of our tables.

mod connection;
mod connector;
pub mod heap;
mod pool;
mod query;
mod refusal;
pub mod snapshot;
mod tls;
mod transport;

pub use connection::Connection;
pub use connector::Connector;
pub use pool::{Pool, Pooled};
pub use query::{Query, RawValue, identifier, query};
pub use tokio_postgres::Row;
