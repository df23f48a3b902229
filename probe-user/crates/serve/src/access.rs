//! Who is answered. Other users share the host, so the store always takes the token. A web page can
//! reach any address under a name of its own, so names and origins are checked too.

use std::{net::IpAddr, sync::Arc};

use axum::{
    extract::{Request, State},
    http::{HeaderMap, HeaderValue, StatusCode, header, uri::Authority},
    middleware::Next,
    response::{IntoResponse, Response},
};
use subtle::ConstantTimeEq;

use crate::{Site, api::Failure};

/// Trusted types make it an error to turn any string into markup.
const POLICY: &str = "default-src 'none'; script-src 'self'; style-src 'self'; img-src 'self'; \
    connect-src 'self'; base-uri 'none'; form-action 'none'; frame-ancestors 'none'; \
    require-trusted-types-for 'script'";

#[derive(Clone)]
pub struct Served {
    pub site: Arc<Site>,
    pub is_loopback: bool,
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

    pub fn may_see_figures(&self, headers: &HeaderMap) -> bool {
        self.is_loopback || self.has_token(headers)
    }

    pub fn refusal(&self) -> Response {
        if self.site.token.is_none() {
            let why = "this needs a token, and none is set: see http.token_file, or use `pathprobe serve`";
            return Failure::new(StatusCode::FORBIDDEN, why).into_response();
        }
        let why = "send the token as `Authorization: Bearer TOKEN`";
        ([(header::WWW_AUTHENTICATE, "Bearer")], Failure::new(StatusCode::UNAUTHORIZED, why))
            .into_response()
    }

    fn is_listed(&self, name: &str) -> bool {
        self.site.hosts.iter().any(|listed| listed.eq_ignore_ascii_case(name))
    }

    fn has_own_name(&self, headers: &HeaderMap) -> bool {
        let is_own = |name: &str| {
            name.eq_ignore_ascii_case("localhost")
                || name.trim_matches(['[', ']']).parse::<IpAddr>().is_ok()
                || self.is_listed(name)
        };
        let mut hosts = headers.get_all(header::HOST).iter();
        hosts.all(|host| Authority::try_from(host.as_bytes()).is_ok_and(|host| is_own(host.host())))
    }

    /// A proxy may have put its upstream's address in `Host`, and left the origin as it was.
    fn has_own_origin(&self, headers: &HeaderMap) -> bool {
        let host = headers.get(header::HOST).and_then(|host| host.to_str().ok());
        let is_own = |origin: &HeaderValue| {
            let origin: Authority = origin.to_str().ok()?.split_once("://")?.1.parse().ok()?;
            let is_proxied = origin.port().is_none() && self.is_listed(origin.host());
            Some(is_proxied || origin == *host?)
        };
        headers.get_all(header::ORIGIN).iter().all(|origin| is_own(origin) == Some(true))
    }

    fn check_names(&self, headers: &HeaderMap, takes_any_host: bool) -> Result<(), Failure> {
        let why = match (takes_any_host || self.has_own_name(headers), self.has_own_origin(headers))
        {
            (true, true) => return Ok(()),
            (false, _) => "ask for localhost or an IP address, or add this name to http.hosts",
            (_, false) => "another site's page may not ask",
        };
        Err(Failure::new(StatusCode::FORBIDDEN, why))
    }
}

pub async fn by_token(State(served): State<Served>, request: Request, next: Next) -> Response {
    match served.has_token(request.headers()) {
        true => next.run(request).await,
        false => served.refusal(),
    }
}

pub async fn by_own_name(
    State(served): State<Served>,
    request: Request,
    next: Next,
) -> Result<Response, Failure> {
    served.check_names(request.headers(), false)?;
    Ok(next.run(request).await)
}

/// For scrapers and health checks, which use whatever name they were given.
pub async fn by_own_name_or_token(
    State(served): State<Served>,
    request: Request,
    next: Next,
) -> Result<Response, Failure> {
    served.check_names(
        request.headers(),
        !served.is_loopback || served.has_token(request.headers()),
    )?;
    Ok(next.run(request).await)
}

pub async fn confine(response: Response) -> impl IntoResponse {
    let headers = [
        (header::X_CONTENT_TYPE_OPTIONS, "nosniff"),
        (header::CACHE_CONTROL, "no-store"),
        (header::REFERRER_POLICY, "same-origin"),
        (header::CONTENT_SECURITY_POLICY, POLICY),
    ];
    (headers, response)
}
