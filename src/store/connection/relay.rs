//! Carries sqlx's connections over our own TLS.
//!
//! sqlx adds `sslrootcert` to the public authorities instead of replacing them, so its `verify-ca`
//! would accept any web site's certificate, and it takes no other TLS configuration or socket. So
//! it talks in the clear to a Unix socket in a folder that only this user can enter, and we relay.

use std::io;
use std::os::unix::fs::PermissionsExt;
use std::path::Path;
use std::sync::Arc;
use std::time::Duration;

use tempfile::TempDir;
use tokio::io::{AsyncRead, AsyncReadExt, AsyncWrite, AsyncWriteExt};
use tokio::net::{TcpStream, UnixListener, UnixStream};
use tokio_util::either::Either;
use tokio_util::task::AbortOnDropHandle;

use super::tls;
use crate::error::{Error, Result};
use crate::settings::{JdbcUrl, TlsMode};

const SSL_REQUEST: [u8; 8] = [0, 0, 0, 8, 0x04, 0xd2, 0x16, 0x2f];
const BUFFER_BYTES: usize = 64 << 10;

pub struct Relay {
    folder: TempDir,
    _listening: AbortOnDropHandle<()>,
}

impl Relay {
    pub fn start(url: &JdbcUrl, timeout: Duration) -> Result<Self> {
        tls::connector(url).map_err(|error| Error::Database(error.to_string()))?;
        let private = std::fs::Permissions::from_mode(0o700);
        let folder = tempfile::Builder::new()
            .prefix("job-processor-")
            .permissions(private)
            .tempdir()?;
        let listener = UnixListener::bind(folder.path().join(format!(".s.PGSQL.{}", url.port)))?;
        let url = Arc::new(url.clone());
        let listening = tokio::spawn(async move {
            loop {
                match listener.accept().await {
                    Ok((client, _)) => drop(tokio::spawn(serve(client, url.clone(), timeout))),
                    // Out of file descriptors, most likely; the client's own deadline reports it.
                    Err(_) => tokio::time::sleep(Duration::from_millis(100)).await,
                }
            }
        });
        Ok(Self {
            folder,
            _listening: AbortOnDropHandle::new(listening),
        })
    }

    pub fn folder(&self) -> &Path {
        self.folder.path()
    }
}

async fn serve(mut client: UnixStream, url: Arc<JdbcUrl>, timeout: Duration) -> io::Result<()> {
    let server = match tokio::time::timeout(timeout, greet(&mut client, &url)).await? {
        Ok(server) => server,
        Err(error) => return client.write_all(&error_response(&error)).await,
    };
    let (from_client, mut to_client) = client.split();
    let (from_server, mut to_server) = tokio::io::split(server);
    let mut from_client = tokio::io::BufReader::with_capacity(BUFFER_BYTES, from_client);
    let mut from_server = tokio::io::BufReader::with_capacity(BUFFER_BYTES, from_server);
    // Either side's end closes both: a frozen server would never answer a polite shutdown.
    tokio::select! {
        ended = tokio::io::copy_buf(&mut from_client, &mut to_server) => ended.map(drop),
        ended = tokio::io::copy_buf(&mut from_server, &mut to_client) => ended.map(drop),
    }
}

/// Connects, and relays up to the server's first byte: only then does TLS 1.3 tell us that our
/// certificate was refused.
async fn greet(
    client: &mut UnixStream,
    url: &JdbcUrl,
) -> io::Result<impl AsyncRead + AsyncWrite + use<>> {
    let mut startup = Vec::with_capacity(1024);
    client.read_buf(&mut startup).await?;

    let mut socket = TcpStream::connect((url.host.as_str(), url.port)).await?;
    socket.set_nodelay(true)?;
    socket.write_all(&SSL_REQUEST).await?;
    let mut server = match socket.read_u8().await? {
        b'S' => {
            let name = url.host.clone().try_into().map_err(io::Error::other)?;
            Either::Left(tls::connector(url)?.connect(name, socket).await?)
        }
        b'N' if url.tls == TlsMode::Prefer => Either::Right(socket),
        _ => return Err(io::Error::other("the server does not offer TLS")),
    };
    server.write_all(&startup).await?;
    server.flush().await?;
    client.write_u8(server.read_u8().await?).await?;
    Ok(server)
}

/// The failure as PostgreSQL would send it, so that it reaches whoever asked for the connection.
fn error_response(error: &io::Error) -> Vec<u8> {
    let fields = format!(
        "SFATAL\0VFATAL\0C08001\0M{}\0\0",
        error.to_string().replace('\0', "")
    );
    [
        b"E".as_slice(),
        &(fields.len() as u32 + 4).to_be_bytes(),
        fields.as_bytes(),
    ]
    .concat()
}
