//! The JSON API, as docs/web.md has it. It is a public interface: add to it, and rename nothing.

mod figures;
mod pathways;

use std::{fmt::Display, io};

use axum::{
    Router,
    http::{StatusCode, header},
    response::{IntoResponse, Response},
    routing::{get, post},
};
use pathprobe_export::text::safe_json;
use pathprobe_store::{Error, Store};
use serde::Serialize;

use crate::{Site, access::Served};

const MAX_PAGE: usize = 500;

type Answer = Result<Response, Failure>;

pub struct Failure {
    status: StatusCode,
    why: String,
}

pub fn router() -> Router<Served> {
    Router::new()
        .route("/pathways", get(pathways::list))
        .route("/pathways/{id}", get(pathways::record))
        .route("/pathways/{id}/view", get(pathways::view))
        .route("/pathways/{id}/messages", get(pathways::messages))
        .route("/pathways/{id}/verification", get(pathways::verification))
        .route("/pathways/{id}/export", get(pathways::export))
        .route("/cert", get(figures::cert))
        .route("/scores", post(figures::add_scores))
        .route("/coverage", get(figures::coverage))
        .route("/state", get(figures::state))
        .method_not_allowed_fallback(async || {
            Failure::new(StatusCode::METHOD_NOT_ALLOWED, "the route takes another method")
        })
        .fallback(async || Failure::new(StatusCode::NOT_FOUND, "the API has no such route"))
}

/// Runs `work` on a thread that may wait for the disk.
async fn aside(served: Served, work: impl FnOnce(&Site) -> Answer + Send + 'static) -> Answer {
    let done = tokio::task::spawn_blocking(move || work(&served.site)).await;
    done.map_err(|error| Failure::new(StatusCode::INTERNAL_SERVER_ERROR, error))?
}

async fn reading(
    served: Served,
    read: impl FnOnce(&Store, &Site) -> Answer + Send + 'static,
) -> Answer {
    aside(served, |site| read(&Store::open(&site.store)?, site)).await
}

fn json(value: &impl Serialize) -> Answer {
    let text = serde_json::to_string(value).map_err(Error::from)?;
    Ok(([(header::CONTENT_TYPE, "application/json")], format!("{}\n", safe_json(&text)))
        .into_response())
}

/// Gives `take` each parameter that has a value.
fn parameters(
    query: Option<String>,
    mut take: impl FnMut(&str, &str) -> Result<(), String>,
) -> Result<(), Failure> {
    let query = query.unwrap_or_default();
    let mut given =
        form_urlencoded::parse(query.as_bytes()).filter(|(_, value)| !value.trim().is_empty());
    given.try_for_each(|(name, value)| {
        take(&name, &value).map_err(|why| Failure::wrong(format!("{name}: {why}")))
    })
}

fn unknown() -> Result<(), String> {
    Err("there is no such parameter".to_owned())
}

fn number(text: &str) -> Result<usize, &'static str> {
    text.parse().map_err(|_| "give a whole number")
}

fn limit(text: &str) -> Result<usize, String> {
    let limit = text.parse().ok().filter(|limit| (1..=MAX_PAGE).contains(limit));
    limit.ok_or(format!("give a number from 1 to {MAX_PAGE}"))
}

impl Failure {
    pub fn new(status: StatusCode, why: impl Display) -> Failure {
        Failure { status, why: why.to_string() }
    }

    fn wrong(why: impl Display) -> Failure {
        Failure::new(StatusCode::BAD_REQUEST, why)
    }
}

impl From<Error> for Failure {
    fn from(error: Error) -> Failure {
        let status = match &error {
            Error::UnknownId(_) | Error::UnknownRun(_) => StatusCode::NOT_FOUND,
            Error::AmbiguousId { .. } | Error::Refused(_) => StatusCode::BAD_REQUEST,
            Error::Open { cause, .. } if cause.kind() == io::ErrorKind::PermissionDenied => {
                StatusCode::FORBIDDEN
            }
            Error::Io(cause) if cause.kind() == io::ErrorKind::FileTooLarge => {
                StatusCode::BAD_REQUEST
            }
            _ => StatusCode::INTERNAL_SERVER_ERROR,
        };
        Failure::new(status, error)
    }
}

impl IntoResponse for Failure {
    fn into_response(self) -> Response {
        (self.status, json(&serde_json::json!({ "error": self.why })).unwrap_or_default())
            .into_response()
    }
}
