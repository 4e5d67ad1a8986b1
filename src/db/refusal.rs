//! The driver's errors, in words that cannot hold a cell.

use std::error::Error as _;

use tokio_postgres::error::{DbError, SqlState};

use crate::error::Error;
use crate::settings::JdbcUrl;

/// SQLSTATE classes in which the server's own message names objects and never quotes data.
const QUOTES_NO_DATA: [&str; 14] = [
    "08", "0A", "23", "25", "28", "3D", "3F", "40", "42", "53", "54", "55", "57", "58",
];

impl From<tokio_postgres::Error> for Error {
    fn from(error: tokio_postgres::Error) -> Self {
        let network = (error.source()).and_then(|cause| cause.downcast_ref::<std::io::Error>());
        Self::Database(match (error.as_db_error(), network) {
            (Some(refusal), _) => format!("{} (SQLSTATE {})", vet(refusal), refusal.code().code()),
            (None, Some(cause)) => cause.to_string(),
            // The driver's own words, without a cause that could show a value.
            (None, None) => error.to_string(),
        })
    }
}

/// With TLS 1.3, a server that refuses our certificate hangs up only after the handshake.
pub fn at_start(error: tokio_postgres::Error, url: &JdbcUrl) -> Error {
    let hung_up = error.as_db_error().is_none();
    match error.into() {
        Error::Database(cause) if hung_up && url.client_certificate.is_some() => {
            Error::Database(format!("{cause}; the server may have refused sslcert"))
        }
        error => error,
    }
}

/// A trigger can raise any code with any message, and an error from inside one has a context.
/// Details and hints are never used.
fn vet(refusal: &DbError) -> &str {
    let code = refusal.code();
    let is_vetted = |class: &&str| code.code().starts_with(class);
    match *code {
        _ if refusal.where_().is_none() && QUOTES_NO_DATA.iter().any(is_vetted) => {
            refusal.message()
        }
        SqlState::LOCK_NOT_AVAILABLE => "another session holds a lock",
        SqlState::QUERY_CANCELED => "the statement timed out or was cancelled",
        _ => "see the server's log",
    }
}
