//! The server's thread: its sockets, TLS, and the bounds on what a connection may hold.

use std::io;
use std::net::SocketAddr;
use std::sync::Arc;
use std::thread::{self, JoinHandle};
use std::time::Duration;

use axum::Router;
use axum::http::Uri;
use corelane_io::{Newcomer, Operator, Tls};
use hyper::server::conn::http1;
use hyper::service::{Service, service_fn};
use hyper_util::rt::{TokioIo, TokioTimer};
use hyper_util::service::TowerToHyperService;
use tokio::io::{AsyncRead, AsyncWrite};
use tokio::net::{TcpListener, TcpStream};
use tokio::sync::{Semaphore, oneshot};
use tokio::time::{sleep, timeout};
use tokio_rustls::TlsAcceptor;

use crate::api::{Api, Options, guarded};
use crate::portal::Portal;
use crate::visitor::Visitor;

/// For each listener. Further connections wait in the kernel.
const MAX_CONNECTIONS: usize = 512;
const MAX_BLOCKING_THREADS: usize = 16;
const MAX_HEAD_BYTES: usize = 64 << 10;
/// For a TLS handshake, for a request's head, and for the silence between two requests.
const HEAD_TIMEOUT: Duration = Duration::from_secs(30);
/// How long an answer may wait for a client that has stopped reading.
#[cfg(target_os = "linux")]
const SEND_TIMEOUT: Duration = Duration::from_secs(60);
const ACCEPT_PAUSE: Duration = Duration::from_millis(100);
const STOP_PATIENCE: Duration = Duration::from_secs(5);

pub struct HttpListener {
    pub socket: std::net::TcpListener,
    pub tls: Option<Tls>,
}

/// The running server. Stop it before the router.
pub struct Handle {
    stop: oneshot::Sender<()>,
    thread: JoinHandle<()>,
}

impl Handle {
    /// Closes every connection, and waits briefly for changes that were begun.
    pub fn stop(self) {
        drop(self.stop);
        _ = self.thread.join();
    }
}

#[derive(Clone)]
struct Routes {
    api: Router,
    pages: Router,
}

/// `pages` answers every path that is not the API's.
pub fn start(
    operator: Operator,
    listeners: Vec<HttpListener>,
    options: Options,
    pages: impl FnOnce(Portal) -> Router,
) -> io::Result<Handle> {
    let runtime = tokio::runtime::Builder::new_current_thread()
        .enable_all()
        .thread_name("http-work")
        .max_blocking_threads(MAX_BLOCKING_THREADS)
        .build()?;
    let portal = Portal::new(Api { operator, options: Arc::new(options) });
    let routes = Routes { api: guarded(portal.routes()), pages: guarded(pages(portal)) };
    for HttpListener { socket, tls } in listeners {
        let _inside = runtime.enter();
        socket.set_nonblocking(true)?;
        runtime.spawn(accept(TcpListener::from_std(socket)?, tls, routes.clone()));
    }
    let (stop, stopped) = oneshot::channel();
    let thread = thread::Builder::new().name("http".into()).spawn(move || {
        _ = runtime.block_on(stopped);
        runtime.shutdown_timeout(STOP_PATIENCE);
    })?;
    Ok(Handle { stop, thread })
}

async fn accept(listener: TcpListener, tls: Option<Tls>, routes: Routes) {
    let places = Arc::new(Semaphore::new(MAX_CONNECTIONS));
    while let Ok(place) = places.clone().acquire_owned().await {
        let Ok((socket, peer)) = listener.accept().await else {
            // Most likely out of descriptors, which trying again at once would not cure.
            sleep(ACCEPT_PAUSE).await;
            continue;
        };
        if !Newcomer::Operator.may_keep(&socket) {
            continue;
        }
        let (tls, routes) = (tls.clone(), routes.clone());
        tokio::spawn(async move {
            if let Err(error) = open(socket, peer, tls, routes).await {
                tracing::debug!(%peer, %error, "an HTTP connection failed");
            }
            drop(place);
        });
    }
}

async fn open(socket: TcpStream, peer: SocketAddr, tls: Option<Tls>, routes: Routes) -> io::Result<()> {
    socket.set_nodelay(true)?;
    #[cfg(target_os = "linux")]
    socket2::SockRef::from(&socket).set_tcp_user_timeout(Some(SEND_TIMEOUT))?;
    let Some(tls) = tls else { return serve(socket, peer, false, routes).await };
    let handshake = TlsAcceptor::from(tls.server_config()).accept(socket);
    serve(timeout(HEAD_TIMEOUT, handshake).await??, peer, true, routes).await
}

async fn serve(
    stream: impl AsyncRead + AsyncWrite + Unpin,
    peer: SocketAddr,
    is_tls: bool,
    routes: Routes,
) -> io::Result<()> {
    let (api, pages) = (TowerToHyperService::new(routes.api), TowerToHyperService::new(routes.pages));
    let service = service_fn(move |mut request: hyper::Request<hyper::body::Incoming>| {
        let visitor = Visitor::new(peer, is_tls, request.headers());
        request.extensions_mut().insert(visitor);
        if let Some(uri) = without_trailing_slash(request.uri()) {
            *request.uri_mut() = uri;
        }
        let is_for_api = matches!(request.uri().path().split('/').nth(1), Some("api" | "metrics"));
        if is_for_api { api.call(request) } else { pages.call(request) }
    });
    let mut http = http1::Builder::new();
    http.timer(TokioTimer::new()).header_read_timeout(HEAD_TIMEOUT).max_buf_size(MAX_HEAD_BYTES);
    http.serve_connection(TokioIo::new(stream), service).await.map_err(io::Error::other)
}

/// RabbitMQ ignores one, and scripts have come to send it.
fn without_trailing_slash(uri: &Uri) -> Option<Uri> {
    let path = uri.path().strip_suffix('/').filter(|path| path.starts_with("/api/"))?;
    format!("{path}?{}", uri.query().unwrap_or_default()).parse().ok()
}
