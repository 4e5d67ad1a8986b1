//! `jdbc:postgresql:` URLs, as the PostgreSQL JDBC driver reads them.

use std::fmt;
use std::path::PathBuf;

use url::{Host, Url, form_urlencoded};

/// Parameters that start like this decide whom we trust or who we are. One that is not understood
/// stops start-up; any other unknown parameter only tunes the Java driver, and is ignored.
const SECURITY_PREFIXES: [&str; 15] = [
    "ssl",
    "pem",
    "gss",
    "jaas",
    "kerberos",
    "sspi",
    "usespnego",
    "channelbinding",
    "auth",
    "requireauth",
    "socketfactory",
    "cloudsql",
    "enableiamauth",
    "options",
    "service",
];

/// Parameters whose values reach logs and messages.
const SHOWN: [&str; 5] = ["user", "sslrootcert", "sslcert", "sslkey", "unixsocketpath"];

#[derive(Debug, Clone, Copy, PartialEq, PartialOrd)]
pub enum TlsMode {
    Disable,
    Prefer,
    Require,
    VerifyCa,
    VerifyFull,
}

impl TlsMode {
    const NAMES: [(&str, Self); 6] = [
        ("disable", Self::Disable),
        ("prefer", Self::Prefer),
        ("allow", Self::Prefer),
        ("require", Self::Require),
        ("verify-ca", Self::VerifyCa),
        ("verify-full", Self::VerifyFull),
    ];
}

// No `Debug`: it may hold a password.
#[derive(Clone, PartialEq)]
pub struct JdbcUrl {
    pub host: String,
    pub port: u16,
    /// The folder of a Unix socket, to use instead of the host.
    pub socket_folder: Option<PathBuf>,
    pub database: String,
    pub user: Option<String>,
    pub password: Option<String>,
    pub tls: TlsMode,
    pub root_certificate: Option<PathBuf>,
    pub client_certificate: Option<PathBuf>,
    pub client_key: Option<PathBuf>,
}

impl JdbcUrl {
    /// An error continues a sentence about the setting, and quotes no value.
    pub fn parse(text: &str) -> Result<Self, String> {
        const FORM: &str = "must look like jdbc:postgresql://host:port/database, with one host";
        let rest = text.trim().strip_prefix("jdbc:postgresql:").ok_or(FORM)?;
        let (location, query) = rest.split_once('?').unwrap_or((rest, ""));
        let (authority, database) = match location.strip_prefix("//") {
            Some(location) => location.split_once('/').ok_or(FORM)?,
            None => ("", location),
        };
        // Anything else there is a slip of the pen, and may be a password that we would go on to log.
        let is_host = authority
            .chars()
            .all(|c| c.is_ascii_alphanumeric() || "-._:[]".contains(c));
        if !is_host
            || database.contains(['/', '&', '@'])
            || runs_on(database)
            || database.is_empty()
        {
            return Err(FORM.into());
        }
        let server = Url::parse(&format!("postgresql://{authority}")).map_err(|_| FORM)?;
        let mut url = Self {
            host: match server.host() {
                Some(Host::Ipv6(address)) => address.to_string(),
                host => host.map_or("localhost".into(), |host| host.to_string()),
            },
            port: server.port().unwrap_or(5432),
            socket_folder: None,
            database: decode(database),
            user: None,
            password: None,
            tls: TlsMode::Prefer,
            root_certificate: None,
            client_certificate: None,
            client_key: None,
        };
        url.apply(query)?;
        Ok(url)
    }

    fn apply(&mut self, query: &str) -> Result<(), String> {
        let (mut mode, mut ssl, mut needs_socket) = (None, false, false);
        for parameter in query.split('&') {
            let (name, written) = parameter.split_once('=').unwrap_or((parameter, ""));
            let (name, value) = (decode(name), decode(written));
            match (
                name.to_ascii_lowercase().as_str(),
                value.to_ascii_lowercase().as_str(),
            ) {
                (name, _) if SHOWN.contains(&name) && runs_on(written) => {
                    return Err(format!(
                        "has a ? or = in the value of {name}: put & between parameters, \
                         and write a real ? or = as %3F or %3D"
                    ));
                }
                ("user", _) => self.user = Some(value),
                ("password", _) => self.password = Some(value),
                ("sslrootcert", _) => self.root_certificate = Some(value.into()),
                ("sslcert", _) => self.client_certificate = Some(value.into()),
                ("sslkey", _) => self.client_key = Some(value.into()),
                ("unixsocketpath", _) => self.socket_folder = Some(value.into()),
                ("sslmode", wanted) => {
                    let known = TlsMode::NAMES.iter().find(|(name, _)| *name == wanted);
                    mode = Some(known.ok_or("has an unknown sslmode")?.1);
                }
                ("ssl", on @ ("" | "true" | "false")) => ssl = on != "false",
                ("cloudsqlinstance", _)
                | ("socketfactory", "com.google.cloud.sql.postgres.socketfactory") => {
                    needs_socket = true;
                }
                ("sslfactory", "org.postgresql.ssl.libpqfactory")
                | ("sslpassword", "")
                | ("sslresponsetimeout", _)
                | ("enableiamauth", "false")
                | ("gssencmode" | "channelbinding", "disable" | "allow" | "prefer") => {}
                (other, _) => {
                    let mut prefixes = SECURITY_PREFIXES.iter();
                    if let Some(prefix) = prefixes.find(|&prefix| other.starts_with(prefix)) {
                        // With no value after it, the name may have run into one.
                        let name: String = match written {
                            "" => format!("{prefix}…"),
                            _ => name.chars().take_while(char::is_ascii_alphabetic).collect(),
                        };
                        return Err(format!(
                            "has the parameter {name}, which affects security and is not supported"
                        ));
                    }
                }
            }
        }
        self.tls = match mode {
            // As in libpq: whoever names an authority expects it to be checked.
            Some(TlsMode::Require) if self.root_certificate.is_some() => TlsMode::VerifyCa,
            Some(mode) => mode,
            None if ssl => TlsMode::VerifyFull,
            None => TlsMode::Prefer,
        };
        match self.socket_folder {
            Some(_) if self.tls > TlsMode::Prefer => Err("asks for TLS on a Unix socket".into()),
            None if needs_socket => Err("uses the Cloud SQL socketFactory, which is Java's own: connect \
                 through the Cloud SQL Auth Proxy, or to the instance's address with sslmode=verify-ca"
                .into()),
            _ => Ok(()),
        }
    }
}

fn decode(written: &str) -> String {
    let escaped = written.replace('=', "%3D");
    let names = form_urlencoded::parse(escaped.as_bytes()).map(|(name, _)| name);
    names.collect()
}

/// Whether a value has swallowed the next parameter, whatever was typed in place of the `&`.
fn runs_on(written: &str) -> bool {
    written.contains(['?', '=']) || decode(written).to_lowercase().contains("password=")
}

/// The URL as we understood it, without credentials.
impl fmt::Display for JdbcUrl {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let Self {
            host,
            port,
            database,
            ..
        } = self;
        let host = if host.contains(':') {
            &format!("[{host}]")
        } else {
            host
        };
        let mode = TlsMode::NAMES
            .iter()
            .find(|(_, mode)| *mode == self.tls)
            .map_or("", |(name, _)| name);
        write!(
            f,
            "jdbc:postgresql://{host}:{port}/{database}?sslmode={mode}"
        )?;
        let paths = [
            ("sslrootcert", &self.root_certificate),
            ("sslcert", &self.client_certificate),
            ("sslkey", &self.client_key),
            ("unixSocketPath", &self.socket_folder),
        ];
        paths.iter().try_for_each(|(name, path)| match path {
            Some(path) => write!(f, "&{name}={}", path.display()),
            None => Ok(()),
        })
    }
}
