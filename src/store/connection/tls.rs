//! The JDBC driver's `sslmode`s, for rustls.

use std::io;
use std::path::{Path, PathBuf};
use std::sync::Arc;

use rustls::client::danger::{HandshakeSignatureValid, ServerCertVerified, ServerCertVerifier};
use rustls::crypto::{self, CryptoProvider, WebPkiSupportedAlgorithms};
use rustls::pki_types::pem::PemObject;
use rustls::pki_types::{CertificateDer, PrivateKeyDer, ServerName, UnixTime};
use rustls::server::ParsedCertificate;
use rustls::sign::{CertifiedKey, SingleCertAndKey};
use rustls::{ClientConfig, DigitallySignedStruct, RootCertStore, SignatureScheme};
use tokio_rustls::TlsConnector;

use crate::settings::{JdbcUrl, TlsMode};

/// Reads the files afresh, so a rotated certificate needs no restart.
pub fn connector(url: &JdbcUrl) -> io::Result<TlsConnector> {
    let provider = Arc::new(crypto::aws_lc_rs::default_provider());
    let verifier = Verifier {
        roots: (url.tls >= TlsMode::VerifyCa)
            .then(|| roots(url))
            .transpose()?,
        check_name: url.tls == TlsMode::VerifyFull,
        algorithms: provider.signature_verification_algorithms,
    };
    let config = ClientConfig::builder_with_provider(provider.clone())
        .with_safe_default_protocol_versions()
        .map_err(io::Error::other)?
        .dangerous()
        .with_custom_certificate_verifier(Arc::new(verifier));
    let config = match identity(url, &provider)? {
        Some(identity) => {
            config.with_client_cert_resolver(Arc::new(SingleCertAndKey::from(identity)))
        }
        None => config.with_no_client_auth(),
    };
    Ok(Arc::new(config).into())
}

/// The named file, or else the JDBC driver's default if that exists.
fn file(named: &Option<PathBuf>, default: &str) -> Option<PathBuf> {
    named.clone().or_else(|| {
        Some(std::env::home_dir()?.join(".postgresql").join(default)).filter(|path| path.exists())
    })
}

fn roots(url: &JdbcUrl) -> io::Result<RootCertStore> {
    let path = file(&url.root_certificate, "root.crt")
        .ok_or(io::Error::other("this sslmode needs sslrootcert"))?;
    let mut roots = RootCertStore::empty();
    for certificate in certificates("sslrootcert", &path)? {
        roots
            .add(certificate)
            .map_err(|error| unusable("sslrootcert", &path, error))?;
    }
    Ok(roots)
}

fn identity(url: &JdbcUrl, provider: &CryptoProvider) -> io::Result<Option<CertifiedKey>> {
    let (certificate, key) = match (
        file(&url.client_certificate, "postgresql.crt"),
        file(&url.client_key, "postgresql.pk8"),
    ) {
        (Some(certificate), Some(key)) => (certificate, key),
        (None, None) => return Ok(None),
        _ => {
            return Err(io::Error::other(
                "sslcert and sslkey must be given together",
            ));
        }
    };
    let bytes = std::fs::read(&key).map_err(|error| unusable("sslkey", &key, error))?;
    let signer = PrivateKeyDer::from_pem_slice(&bytes)
        .ok()
        .or_else(|| PrivateKeyDer::try_from(bytes).ok())
        .and_then(|der| provider.key_provider.load_private_key(der).ok())
        .ok_or_else(|| unusable("sslkey", &key, "not an unencrypted PEM or DER private key"))?;
    Ok(Some(CertifiedKey::new(
        certificates("sslcert", &certificate)?,
        signer,
    )))
}

fn certificates(parameter: &str, path: &Path) -> io::Result<Vec<CertificateDer<'static>>> {
    match CertificateDer::pem_file_iter(path).and_then(Iterator::collect::<Result<Vec<_>, _>>) {
        Ok(found) if found.is_empty() => {
            Err(unusable(parameter, path, "it holds no PEM certificate"))
        }
        found => found.map_err(|error| unusable(parameter, path, error)),
    }
}

fn unusable(parameter: &str, path: &Path, cause: impl std::fmt::Display) -> io::Error {
    io::Error::other(format!("{parameter} {}: {cause}", path.display()))
}

#[derive(Debug)]
struct Verifier {
    /// `None` for the modes that encrypt without asking who the server is.
    roots: Option<RootCertStore>,
    check_name: bool,
    algorithms: WebPkiSupportedAlgorithms,
}

impl ServerCertVerifier for Verifier {
    fn verify_server_cert(
        &self,
        certificate: &CertificateDer<'_>,
        intermediates: &[CertificateDer<'_>],
        name: &ServerName<'_>,
        _ocsp: &[u8],
        now: UnixTime,
    ) -> Result<ServerCertVerified, rustls::Error> {
        if let Some(roots) = &self.roots {
            let parsed = ParsedCertificate::try_from(certificate)?;
            let algorithms = self.algorithms.all;
            rustls::client::verify_server_cert_signed_by_trust_anchor(
                &parsed,
                roots,
                intermediates,
                now,
                algorithms,
            )?;
            if self.check_name {
                rustls::client::verify_server_name(&parsed, name)?;
            }
        }
        Ok(ServerCertVerified::assertion())
    }

    fn verify_tls12_signature(
        &self,
        message: &[u8],
        certificate: &CertificateDer<'_>,
        signature: &DigitallySignedStruct,
    ) -> Result<HandshakeSignatureValid, rustls::Error> {
        crypto::verify_tls12_signature(message, certificate, signature, &self.algorithms)
    }

    fn verify_tls13_signature(
        &self,
        message: &[u8],
        certificate: &CertificateDer<'_>,
        signature: &DigitallySignedStruct,
    ) -> Result<HandshakeSignatureValid, rustls::Error> {
        crypto::verify_tls13_signature(message, certificate, signature, &self.algorithms)
    }

    fn supported_verify_schemes(&self) -> Vec<SignatureScheme> {
        self.algorithms.supported_schemes()
    }
}
