//! Accepts connections, with TLS if there is a certificate, and keeps them few and short.

use std::{
    net::{SocketAddr, TcpListener},
    sync::Arc,
    time::Duration,
};

use axum::Router;
use hyper::server::conn::http1;
use hyper_util::{
    rt::{TokioIo, TokioTimer},
    service::TowerToHyperService,
};
use tokio::{
    io::{AsyncRead, AsyncWrite},
    task::JoinSet,
    time::{sleep, timeout},
};
use tokio_rustls::TlsAcceptor;

use crate::{Error, Identity, Site, background::Background};

/// Past this many, the oldest is closed, so that idle ones cannot keep a scraper out.
const MAX_CONNECTIONS: usize = 128;
const MAX_HEAD: usize = 64 << 10;
/// For a handshake or a request's head, and so also between requests.
const PATIENCE: Duration = Duration::from_secs(20);

pub struct Server {
    listener: TcpListener,
    /// The address that was asked for, whose port may be 0.
    asked: SocketAddr,
    _accepting: Background,
}

impl Server {
    /// It takes over the socket of `previous` if that has the same address.
    pub fn start(
        address: SocketAddr,
        identity: Option<&Identity>,
        site: Site,
        previous: Option<&Server>,
    ) -> Result<Server, Error> {
        let tls = identity.map(Identity::for_server).transpose()?.map(TlsAcceptor::from);
        let listen = || {
            let same = previous.filter(|server| server.asked == address);
            let listener =
                same.map_or_else(|| TcpListener::bind(address), |it| it.listener.try_clone())?;
            listener.set_nonblocking(true)?;
            Ok((listener.try_clone()?, listener))
        };
        let (listener, own) = listen().map_err(|cause| Error::Listen { address, cause })?;
        let router = crate::routes::router(Arc::new(site), address.ip().is_loopback());
        let _accepting = Background::spawn("http", async move || accept(own, tls, router).await)?;
        Ok(Server { listener, asked: address, _accepting })
    }

    pub fn address(&self) -> SocketAddr {
        self.listener.local_addr().unwrap_or(self.asked)
    }
}

async fn accept(listener: TcpListener, tls: Option<TlsAcceptor>, router: Router) {
    let listener = match tokio::net::TcpListener::from_std(listener) {
        Ok(listener) => listener,
        Err(error) => return tracing::error!("cannot serve HTTP: {error}"),
    };
    let (mut connections, mut by_age) = (JoinSet::new(), Vec::<tokio::task::AbortHandle>::new());
    loop {
        let Ok((stream, _)) = listener.accept().await else {
            // Descriptors may have run out.
            sleep(Duration::from_millis(100)).await;
            continue;
        };
        while connections.try_join_next().is_some() {}
        by_age.retain(|connection| !connection.is_finished());
        if by_age.len() >= MAX_CONNECTIONS {
            by_age.remove(0).abort();
        }
        let (tls, router) = (tls.clone(), router.clone());
        by_age.push(connections.spawn(async move {
            let Some(tls) = tls else { return serve(stream, router).await };
            if let Ok(Ok(stream)) = timeout(PATIENCE, tls.accept(stream)).await {
                serve(stream, router).await;
            }
        }));
    }
}

async fn serve(stream: impl AsyncRead + AsyncWrite + Unpin + 'static, router: Router) {
    let mut http = http1::Builder::new();
    http.timer(TokioTimer::new()).header_read_timeout(PATIENCE).max_buf_size(MAX_HEAD);
    let _ = http.serve_connection(TokioIo::new(stream), TowerToHyperService::new(router)).await;
}
