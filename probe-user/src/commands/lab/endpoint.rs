//! The one server that a trial talks to, and the user's key for it.

use std::{env, io, net::IpAddr, time::Duration};

use anyhow::Result;
use pathprobe_lab::{Endpoint, Reply};
use pathprobe_model::{TRIAL_HEADER, TrialPart};
use serde_json::Value;
use ureq::{
    Agent, Error, Timeout,
    http::{HeaderValue, Uri},
};

use crate::{cli::WrongCall, web};

const KEY_VARIABLE: &str = "PATHPROBE_API_KEY";
const CALL_TIMEOUT: Duration = Duration::from_secs(600);
const MAX_REPLY: u64 = 64 << 20;
/// A shorter key is a stand-in such as `none`, which answers may well hold.
const MIN_SECRET: usize = 8;

pub struct Server {
    pub url: Uri,
    /// The variable's name, and its value.
    key: Option<(String, String)>,
    is_local: bool,
    client: Agent,
}

impl Server {
    pub fn new(endpoint: &str, key_variable: Option<&str>) -> Result<Server> {
        let url = chat_url(endpoint.trim())
            .map_err(|cause| WrongCall::error(format!("--endpoint {cause}")))?;
        let name = key_variable.unwrap_or(KEY_VARIABLE);
        let key =
            env::var(name).ok().map(|key| key.trim().to_owned()).filter(|key| !key.is_empty());
        // The argument is not repeated, since it may be the key itself.
        if key.is_none() && key_variable.is_some() {
            return Err(WrongCall::error(
                "--key-env takes the name of a variable, and none with that name is set",
            ));
        }
        if key.as_ref().is_some_and(|key| HeaderValue::from_str(key).is_err()) {
            return Err(WrongCall::error(format!("{name} holds characters that no key has")));
        }
        let host = url.host().unwrap_or_default().trim_matches(['[', ']']);
        let is_local =
            host == "localhost" || host.parse().is_ok_and(|address: IpAddr| address.is_loopback());
        let client = web::client()
            .http_status_as_error(false)
            .max_redirects(0)
            .timeout_global(Some(CALL_TIMEOUT));
        let client = if is_local { client.proxy(None) } else { client }.build().new_agent();
        Ok(Server { url, key: key.map(|key| (name.to_owned(), key)), is_local, client })
    }

    pub fn has_tls(&self) -> bool {
        self.url.scheme_str() == Some("https")
    }

    /// Without the query, which may hold a key.
    pub fn address(&self) -> String {
        self.url.to_string().split('?').next().unwrap_or_default().to_owned()
    }

    pub fn about_key(&self) -> String {
        match &self.key {
            Some((name, _)) if self.has_tls() || self.is_local => {
                format!("sends the key in {name}")
            }
            Some((name, _)) => format!("sends the key in {name} UNENCRYPTED"),
            None => format!("sends no key, as {KEY_VARIABLE} is not set"),
        }
    }

    /// A server may quote the key, or one in the query, with JSON's optional escapes.
    fn without_key(&self, text: String) -> String {
        let text = serde_json::from_str(&text).map_or(text, |body: Value| body.to_string());
        let is_secret = |name: &str| {
            ["key", "token", "secret", "sig"].iter().any(|it| name.to_lowercase().contains(it))
        };
        let pairs =
            self.url.query().unwrap_or_default().split('&').filter_map(|it| it.split_once('='));
        let keys = pairs.filter(|(name, _)| is_secret(name)).map(|(_, value)| value);
        let keys = keys.chain(self.key.as_ref().map(|(_, key)| key.as_str()));
        keys.filter(|key| key.len() >= MIN_SECRET)
            .fold(text, |text, key| text.replace(key, "[REDACTED]"))
    }

    fn post(&self, body: &str, part: TrialPart) -> Result<Reply, Error> {
        let mut request = self
            .client
            .post(&self.url)
            .content_type("application/json")
            .header(TRIAL_HEADER, part.name());
        if let Some((_, key)) = &self.key {
            request = request.header("authorization", format!("Bearer {key}"));
        }
        let mut response = request.send(body)?;
        let retry_after = response
            .headers()
            .get("retry-after")
            .and_then(|it| it.to_str().ok())
            .map(str::to_owned);
        let body = response.body_mut().with_config().limit(MAX_REPLY).read_to_vec()?;
        let body = self.without_key(String::from_utf8_lossy(&body).into_owned());
        Ok(Reply { status: response.status().as_u16(), retry_after, body })
    }
}

impl Endpoint for Server {
    fn send(&self, body: &str, part: TrialPart) -> Result<Reply, (String, bool)> {
        use io::ErrorKind::*;
        self.post(body, part).map_err(|error| {
            let never_arrived = match &error {
                // A certificate that is not trusted comes as invalid data.
                Error::Io(cause) => !matches!(
                    cause.kind(),
                    ConnectionReset | ConnectionAborted | BrokenPipe | UnexpectedEof | TimedOut
                ),
                Error::Timeout(stage) => matches!(stage, Timeout::Resolve | Timeout::Connect),
                other => matches!(
                    other,
                    Error::HostNotFound
                        | Error::ConnectionFailed
                        | Error::Rustls(_)
                        | Error::ConnectProxyFailed(_)
                ),
            };
            (
                self.without_key(error.to_string().trim_start_matches("io: ").to_owned()),
                !never_arrived,
            )
        })
    }
}

/// From a server's address, its base URL as the SDKs take it, or the whole URL.
fn chat_url(endpoint: &str) -> Result<Uri, &'static str> {
    const FORM: &str = "is not a URL like https://HOST/v1 or http://localhost:8080/v1";
    let url: Uri = endpoint.parse().map_err(|_| FORM)?;
    let scheme =
        url.scheme_str().filter(|scheme| ["http", "https"].contains(scheme)).ok_or(FORM)?;
    let authority = url.authority().ok_or(FORM)?;
    if authority.as_str().contains('@') {
        return Err("holds a user or a password; put the key in PATHPROBE_API_KEY");
    }
    let base = match url.path().trim_end_matches('/') {
        "" => "/v1",
        path => path.trim_end_matches("/chat/completions"),
    };
    let query = url.query().map(|query| format!("?{query}")).unwrap_or_default();
    format!("{scheme}://{authority}{base}/chat/completions{query}").parse().map_err(|_| FORM)
}
