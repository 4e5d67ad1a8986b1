//! The socket to the server, encrypted as the URL asks.

use std::io;
use std::pin::Pin;

use openssl::x509::X509VerifyResult;
use tokio::io::{AsyncRead, AsyncReadExt, AsyncWrite, AsyncWriteExt, BufReader};
use tokio::net::{TcpStream, UnixStream};
use tokio_openssl::SslStream;

use super::tls;
use crate::settings::{JdbcUrl, TlsMode};

const SSL_REQUEST: [u8; 8] = [0, 0, 0, 8, 0x04, 0xd2, 0x16, 0x2f];
/// OpenSSL and the driver read in small pieces, each of which would be a system call.
const READ_BYTES: usize = 64 << 10;

pub trait Transport: AsyncRead + AsyncWrite + Send + Sync + Unpin {}

impl<T: AsyncRead + AsyncWrite + Send + Sync + Unpin> Transport for T {}

pub async fn open(url: &JdbcUrl) -> io::Result<Box<dyn Transport>> {
    if let Some(folder) = &url.socket_folder {
        let socket = UnixStream::connect(folder.join(format!(".s.PGSQL.{}", url.port))).await?;
        return Ok(Box::new(BufReader::with_capacity(READ_BYTES, socket)));
    }
    let mut socket = TcpStream::connect((url.host.as_str(), url.port)).await?;
    socket.set_nodelay(true)?;
    // Buffering starts after the answer, so nothing sent in the clear can pass for encrypted.
    let encrypts = url.tls != TlsMode::Disable && offers_tls(&mut socket).await?;
    let socket = BufReader::with_capacity(READ_BYTES, socket);
    match encrypts {
        true => encrypt(socket, url).await,
        false if url.tls <= TlsMode::Prefer => Ok(Box::new(socket)),
        false => Err(io::Error::other("the server does not offer TLS")),
    }
}

async fn offers_tls(socket: &mut TcpStream) -> io::Result<bool> {
    socket.write_all(&SSL_REQUEST).await?;
    Ok(socket.read_u8().await? == b'S')
}

async fn encrypt(socket: BufReader<TcpStream>, url: &JdbcUrl) -> io::Result<Box<dyn Transport>> {
    let mut stream = SslStream::new(tls::session(url)?, socket)?;
    let Err(error) = Pin::new(&mut stream).connect().await else {
        return Ok(Box::new(stream));
    };
    let verdict = stream.ssl().verify_result();
    Err(io::Error::other(
        match url.tls >= TlsMode::VerifyCa && verdict != X509VerifyResult::OK {
            true => format!("the server's certificate is not trusted: {verdict}"),
            false => format!("TLS: {error}"),
        },
    ))
}
