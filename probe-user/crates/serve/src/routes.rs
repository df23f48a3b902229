//! What is served, and to whom. These routes are a public interface: add to them, and rename none.

use std::{path::PathBuf, sync::Arc};

use axum::{
    Extension, Router,
    extract::State,
    http::{HeaderMap, StatusCode, header},
    middleware,
    response::{IntoResponse, Response},
    routing::get,
};
use pathprobe_export::text::safe_line;

use crate::{
    Metrics,
    access::{self, Served},
    api, page,
};

pub struct Site {
    /// `None` outside the service.
    pub metrics: Option<Arc<Metrics>>,
    pub store: PathBuf,
    pub token: Option<String>,
    /// The names that it may be asked for by, beside `localhost` and addresses.
    pub hosts: Vec<String>,
    /// For the CERT figures.
    pub alpha: Option<f64>,
    pub category_key: String,
}

type Figures = Extension<Arc<Metrics>>;

pub fn router(site: Arc<Site>, is_loopback: bool) -> Router {
    let served = Served { site, is_loopback };
    let health = match served.site.metrics.clone() {
        Some(figures) => Router::new()
            .route("/healthz", get(liveness))
            .route("/readyz", get(readiness))
            .route("/metrics", get(metrics))
            .layer(Extension(figures)),
        None => Router::new().route("/healthz", get(async || "ok\n")),
    };
    let api = api::router().layer(middleware::from_fn_with_state(served.clone(), access::by_token));
    let browsed = page::router()
        .nest("/api/v1", api)
        .layer(middleware::from_fn_with_state(served.clone(), access::by_own_name));
    health
        .layer(middleware::from_fn_with_state(served.clone(), access::by_own_name_or_token))
        .merge(browsed)
        .fallback(async || (StatusCode::NOT_FOUND, "there is no such page; start at /\n"))
        .layer(middleware::map_response(access::confine))
        .with_state(served)
}

async fn liveness(Extension(figures): Figures) -> Response {
    match figures.health.is_alive() {
        true => "ok\n".into_response(),
        false => (StatusCode::SERVICE_UNAVAILABLE, "the reader has stalled\n").into_response(),
    }
}

async fn readiness(
    State(served): State<Served>,
    Extension(figures): Figures,
    headers: HeaderMap,
) -> Response {
    let problems = figures.health.problems();
    if problems.is_empty() {
        return "ok\n".into_response();
    }
    let shown = problems.iter().filter(|_| served.may_see_figures(&headers));
    let lines: String = shown.map(|problem| format!("{}\n", safe_line(problem))).collect();
    (StatusCode::SERVICE_UNAVAILABLE, format!("not ready\n{lines}")).into_response()
}

async fn metrics(
    State(served): State<Served>,
    Extension(figures): Figures,
    headers: HeaderMap,
) -> Response {
    if !served.may_see_figures(&headers) {
        return served.refusal();
    }
    let kind = [(header::CONTENT_TYPE, "text/plain; version=0.0.4; charset=utf-8")];
    (kind, figures.render()).into_response()
}
