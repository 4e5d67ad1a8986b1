//! The JDBC driver's `sslmode`s, on OpenSSL, which accepts the certificates that `psql` does.

use std::fmt::Display;
use std::io;
use std::path::{Path, PathBuf};

use openssl::pkey::PKey;
use openssl::ssl::{Ssl, SslContext, SslContextBuilder, SslMethod, SslMode};
use openssl::ssl::{SslVerifyMode, SslVersion};
use openssl::x509::X509;
use openssl::x509::verify::{X509CheckFlags, X509VerifyFlags};

use crate::settings::{JdbcUrl, TlsMode};

/// Reads the files afresh, so a rotated certificate needs no restart.
pub fn session(url: &JdbcUrl) -> io::Result<Ssl> {
    let mut context = SslContext::builder(SslMethod::tls_client())?;
    context.set_min_proto_version(Some(SslVersion::TLS1_2))?;
    // A write that would block is tried again later, from a buffer that may have moved.
    context.set_mode(SslMode::ACCEPT_MOVING_WRITE_BUFFER | SslMode::ENABLE_PARTIAL_WRITE);
    if url.tls >= TlsMode::VerifyCa {
        trust_only_roots(&mut context, url)?;
    }
    identify(&mut context, url)?;

    let mut session = Ssl::new(&context.build())?;
    let address = url.host.parse().ok();
    if address.is_none() {
        session.set_hostname(&url.host)?;
    }
    if url.tls == TlsMode::VerifyFull {
        let expected = session.param_mut();
        expected.set_hostflags(X509CheckFlags::NO_PARTIAL_WILDCARDS);
        match address {
            Some(address) => expected.set_ip(address)?,
            None => expected.set_host(&url.host)?,
        }
    }
    Ok(session)
}

/// The public authorities are left out, or `verify-ca` would accept any web site's certificate.
fn trust_only_roots(context: &mut SslContextBuilder, url: &JdbcUrl) -> io::Result<()> {
    let path = file(&url.root_certificate, "root.crt")
        .ok_or(io::Error::other("this sslmode needs sslrootcert"))?;
    for root in certificates("sslrootcert", &path)? {
        context.cert_store_mut().add_cert(root)?;
    }
    // As in Java, what the file lists is trusted even if someone else signed it.
    (context.verify_param_mut()).set_flags(X509VerifyFlags::PARTIAL_CHAIN)?;
    context.set_verify(SslVerifyMode::PEER);
    Ok(())
}

fn identify(context: &mut SslContextBuilder, url: &JdbcUrl) -> io::Result<()> {
    let (chain_path, key_path) = match (
        file(&url.client_certificate, "postgresql.crt"),
        file(&url.client_key, "postgresql.pk8"),
    ) {
        (Some(chain), Some(key)) => (chain, key),
        (None, None) => return Ok(()),
        _ => {
            return Err(io::Error::other(
                "sslcert and sslkey must be given together",
            ));
        }
    };
    let bad_key = |cause: &dyn Display| unusable("sslkey", &key_path, cause);
    let bytes = std::fs::read(&key_path).map_err(|error| bad_key(&error))?;
    // An empty passphrase keeps OpenSSL from asking for one at the terminal.
    let key = PKey::private_key_from_pem_passphrase(&bytes, b"")
        .or_else(|_| PKey::private_key_from_der(&bytes))
        .map_err(|_| bad_key(&"not an unencrypted PEM or DER private key"))?;

    let mut chain = certificates("sslcert", &chain_path)?;
    (context.set_certificate(&chain.remove(0)))
        .map_err(|error| unusable("sslcert", &chain_path, error))?;
    for issuer in chain {
        context.add_extra_chain_cert(issuer)?;
    }
    (context.set_private_key(&key))
        .and_then(|()| context.check_private_key())
        .map_err(|_| bad_key(&"it is not the key of sslcert"))
}

/// The named file, or else the JDBC driver's default if that exists.
fn file(named: &Option<PathBuf>, default: &str) -> Option<PathBuf> {
    named.clone().or_else(|| {
        Some(std::env::home_dir()?.join(".postgresql").join(default)).filter(|path| path.exists())
    })
}

/// At least one.
fn certificates(parameter: &str, path: &Path) -> io::Result<Vec<X509>> {
    let pem = std::fs::read(path).map_err(|error| unusable(parameter, path, error))?;
    X509::stack_from_pem(&pem)
        .ok()
        .filter(|found| !found.is_empty())
        .ok_or_else(|| unusable(parameter, path, "it holds no PEM certificate"))
}

fn unusable(parameter: &str, path: &Path, cause: impl Display) -> io::Error {
    io::Error::other(format!("{parameter} {}: {cause}", path.display()))
}
