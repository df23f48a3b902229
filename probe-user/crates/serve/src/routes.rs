//! What is served, and to whom. These routes are a public interface: add to them, and rename none.

use std::{net::IpAddr, path::PathBuf, sync::Arc};

use axum::{
    Router,
    extract::{Path, Request, State},
    http::{HeaderMap, StatusCode, header, uri::Authority},
    middleware::{self, Next},
    response::{IntoResponse, Response},
    routing::get,
};
use pathprobe_export::{jsonl::Record, text::safe_line};
use pathprobe_pathway::analyse;
use pathprobe_store::{Content, Error, Store};
use subtle::ConstantTimeEq;

use crate::Metrics;

pub struct Site {
    pub metrics: Arc<Metrics>,
    pub store: PathBuf,
    pub token: Option<String>,
}

#[derive(Clone)]
struct Served {
    site: Arc<Site>,
    is_loopback: bool,
}

pub fn router(site: Arc<Site>, is_loopback: bool) -> Router {
    let served = Served { site, is_loopback };
    Router::new()
        .route("/healthz", get(liveness))
        .route("/readyz", get(readiness))
        .route("/metrics", get(metrics))
        .route("/api/v1/pathways/{id}", get(pathway))
        .fallback(async || {
            (
                StatusCode::NOT_FOUND,
                "there are /metrics, /healthz, /readyz and /api/v1/pathways/ID\n",
            )
        })
        .layer(middleware::from_fn_with_state(served.clone(), guard))
        .with_state(served)
}

impl Served {
    fn has_token(&self, headers: &HeaderMap) -> bool {
        let given = headers
            .get(header::AUTHORIZATION)
            .and_then(|value| value.to_str().ok()?.split_once(' '));
        let given = given.filter(|(scheme, _)| scheme.eq_ignore_ascii_case("bearer"));
        let is_same = |((_, given), token): ((&str, &str), &String)| {
            given.trim().as_bytes().ct_eq(token.as_bytes()).into()
        };
        given.zip(self.site.token.as_ref()).is_some_and(is_same)
    }

    fn may_see_figures(&self, headers: &HeaderMap) -> bool {
        self.is_loopback || self.has_token(headers)
    }

    fn refusal(&self) -> Response {
        match self.site.token {
            Some(_) => {
                let challenge = [(header::WWW_AUTHENTICATE, "Bearer")];
                (
                    StatusCode::UNAUTHORIZED,
                    challenge,
                    "send the token as `Authorization: Bearer TOKEN`\n",
                )
                    .into_response()
            }
            None => (
                StatusCode::FORBIDDEN,
                "this needs a token, and none is set: see http.token_file\n",
            )
                .into_response(),
        }
    }
}

/// A web page can reach loopback under a name of its own, so that is refused without the token.
async fn guard(State(served): State<Served>, request: Request, next: Next) -> Response {
    let is_local = |host: &str| {
        host.eq_ignore_ascii_case("localhost")
            || host.trim_matches(['[', ']']).parse::<IpAddr>().is_ok()
    };
    let host = request.headers().get(header::HOST).map(|host| Authority::try_from(host.as_bytes()));
    let is_foreign = host.is_some_and(|host| !host.is_ok_and(|host| is_local(host.host())));
    if served.is_loopback && is_foreign && !served.has_token(request.headers()) {
        return (StatusCode::FORBIDDEN, "ask for localhost or an IP address, or send the token\n")
            .into_response();
    }
    let safe = [(header::X_CONTENT_TYPE_OPTIONS, "nosniff"), (header::CACHE_CONTROL, "no-store")];
    (safe, next.run(request).await).into_response()
}

async fn liveness(State(served): State<Served>) -> Response {
    match served.site.metrics.health.is_alive() {
        true => "ok\n".into_response(),
        false => (StatusCode::SERVICE_UNAVAILABLE, "the reader has stalled\n").into_response(),
    }
}

async fn readiness(State(served): State<Served>, headers: HeaderMap) -> Response {
    let problems = served.site.metrics.health.problems();
    if problems.is_empty() {
        return "ok\n".into_response();
    }
    let shown = problems.iter().filter(|_| served.may_see_figures(&headers));
    let lines: String = shown.map(|problem| format!("{}\n", safe_line(problem))).collect();
    (StatusCode::SERVICE_UNAVAILABLE, format!("not ready\n{lines}")).into_response()
}

async fn metrics(State(served): State<Served>, headers: HeaderMap) -> Response {
    if !served.may_see_figures(&headers) {
        return served.refusal();
    }
    let kind = [(header::CONTENT_TYPE, "text/plain; version=0.0.4; charset=utf-8")];
    (kind, served.site.metrics.render()).into_response()
}

async fn pathway(
    State(served): State<Served>,
    Path(id): Path<String>,
    headers: HeaderMap,
) -> Response {
    if !served.has_token(&headers) {
        return served.refusal();
    }
    let read = move || {
        let store = Store::open(&served.site.store)?;
        let (pathway, mut body) = (store.pathway(store.resolve(&id)?, Content::All)?, Vec::new());
        let written = Record::new(&pathway, &analyse(&pathway)).write_line(&mut body);
        written.map(|()| body).map_err(|error| Error::Damaged(error.to_string()))
    };
    match tokio::task::spawn_blocking(read).await {
        Ok(Ok(body)) => ([(header::CONTENT_TYPE, "application/json")], body).into_response(),
        Ok(Err(error)) => {
            let status = match error {
                Error::UnknownId(_) => StatusCode::NOT_FOUND,
                Error::AmbiguousId { .. } => StatusCode::BAD_REQUEST,
                _ => StatusCode::INTERNAL_SERVER_ERROR,
            };
            (status, format!("{}\n", safe_line(&error.to_string()))).into_response()
        }
        Err(_) => StatusCode::INTERNAL_SERVER_ERROR.into_response(),
    }
}
