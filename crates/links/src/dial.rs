//! Opens a link's connection: TCP, and TLS on top of it if the link asks for that.

use std::io;
use std::sync::Arc;
use std::time::Duration;

use rustls::pki_types::ServerName;
use socket2::{SockRef, TcpKeepalive};
use tokio::io::{AsyncRead, AsyncWrite};
use tokio::net::TcpStream;
use tokio::time::timeout;
use tokio_rustls::TlsConnector;

use corelane_rules::{Server, TlsSpec};

/// For each step of connecting. A client should allow its login as long.
pub(crate) const TIMEOUT: Duration = Duration::from_secs(10);

const TCP_KEEPALIVE: TcpKeepalive = TcpKeepalive::new().with_time(Duration::from_secs(60));

pub(crate) trait Duplex: AsyncRead + AsyncWrite + Unpin + Send {}

impl<T: AsyncRead + AsyncWrite + Unpin + Send> Duplex for T {}

/// TLS holds back what is written to it until it is flushed.
pub(crate) type Stream = Box<dyn Duplex>;

/// Certificates are read at each call, so renewed ones need no reload. An error is fit to be shown as it is.
pub(crate) async fn dial(link_name: &str, server: &Server, tls: Option<&TlsSpec>) -> io::Result<Stream> {
    let Some(spec) = tls else { return Ok(Box::new(connect(server).await?)) };
    // The system's roots are hundreds of files, and every route shares this thread.
    let files = spec.clone();
    let config = tokio::task::spawn_blocking(move || crate::tls::configure(&files)).await??;
    let connector = TlsConnector::from(Arc::new(config));
    let name = spec.server_name.as_ref().unwrap_or(&server.host);
    let name = ServerName::try_from(name.clone())
        .map_err(|_| io::Error::other(format!("no certificate can have the name {name:?} (set `tls.server_name`)")))?;
    let socket = connect(server).await?;
    if !spec.verify {
        tracing::warn!("link {link_name:?} has `verify = false`, so anyone can pose as {}", server.host);
    }
    let stream = within_timeout(connector.connect(name, socket)).await.map_err(|error| {
        io::Error::new(error.kind(), format!("the TLS handshake with {server} failed: {error}{}", advice_on(&error)))
    })?;
    Ok(Box::new(stream))
}

async fn connect(server: &Server) -> io::Result<TcpStream> {
    let socket = within_timeout(TcpStream::connect((server.host.as_str(), server.port)))
        .await
        .map_err(|error| io::Error::new(error.kind(), format!("cannot connect to {server}: {error}")))?;
    socket.set_nodelay(true)?;
    SockRef::from(&socket).set_tcp_keepalive(&TCP_KEEPALIVE)?;
    Ok(socket)
}

pub(crate) async fn within_timeout<T>(step: impl Future<Output = io::Result<T>>) -> io::Result<T> {
    let late = |_| io::Error::new(io::ErrorKind::TimedOut, format!("no answer within {} s", TIMEOUT.as_secs()));
    timeout(TIMEOUT, step).await.map_err(late)?
}

fn advice_on(error: &io::Error) -> &'static str {
    match error.get_ref().and_then(|cause| cause.downcast_ref()) {
        Some(rustls::Error::InvalidCertificate(_)) => " (check `tls.ca` and `tls.server_name`)",
        Some(rustls::Error::AlertReceived(_)) => " (does the remote want a `tls.cert` and a `tls.key`?)",
        _ => " (does this port speak TLS?)",
    }
}
