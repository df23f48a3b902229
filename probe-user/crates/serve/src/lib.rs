//! The network side: the HTTP API, the web page, the Prometheus metrics and the OTLP client. None of
//! it is on the capture path: what takes time works from the store, on threads of its own.

mod access;
mod api;
mod background;
mod metrics;
pub mod otlp;
mod page;
mod routes;
mod server;
mod summary;
mod tls;

pub use metrics::{Health, Metrics};
pub use routes::Site;
pub use server::Server;
pub use summary::{Summariser, Summary};
pub use tls::Identity;

#[derive(Debug, thiserror::Error)]
pub enum Error {
    #[error(
        "cannot listen on {address}: {cause}; choose another address with --listen or http.listen"
    )]
    Listen { address: std::net::SocketAddr, cause: std::io::Error },
    #[error("{0}")]
    Setting(String),
    #[error("cannot start a thread: {0}")]
    Thread(#[from] std::io::Error),
}
