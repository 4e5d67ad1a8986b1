//! Settings: built-in defaults, then a file, then the environment.

mod declaration;
mod environment;
mod jdbc_url;
mod sections;
mod sources;
mod values;

pub use declaration::Setting;
pub use jdbc_url::{JdbcUrl, TlsMode};
pub use sections::*;
pub use sources::{DEFAULT_FILE, SettingError, Sources};
pub use values::Secret;
