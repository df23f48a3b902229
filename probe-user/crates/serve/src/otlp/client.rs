//! One export request over HTTP or gRPC, and what the specification makes of its answer.

use std::{
    error::Error as _,
    io::{Read, Write},
    time::Duration,
};

use base64::{Engine, engine::general_purpose::STANDARD_NO_PAD};
use bytes::Bytes;
use flate2::{Compression, read::GzDecoder, write::GzEncoder};
use http_body_util::{BodyExt, Full, Limited};
use hyper::{HeaderMap, Request, StatusCode, header};
use hyper_rustls::{HttpsConnector, HttpsConnectorBuilder};
use hyper_util::{
    client::legacy::{self, connect::HttpConnector},
    rt::{TokioExecutor, TokioTimer},
};
use jiff::Timestamp;
use opentelemetry_proto::tonic::collector::trace::v1::{
    ExportTraceServiceRequest, ExportTraceServiceResponse,
};
use prost::Message;
use serde_json::Value;

use super::{Protocol, Settings};
use crate::{
    Error,
    tls::{self, Trust},
};

pub const USER_AGENT: &str = concat!("pathprobe-otlp/", env!("CARGO_PKG_VERSION"));
const MAX_RESPONSE: usize = 4 << 20;
const MAX_MESSAGE: usize = 300;
const RETRIED_STATUSES: [u16; 4] = [429, 502, 503, 504];
/// Cancelled, deadline exceeded, aborted, out of range, unavailable and data loss.
const RETRIED_CODES: [u32; 6] = [1, 4, 10, 11, 14, 15];
/// It is retried only if the server says when.
const RESOURCE_EXHAUSTED: u32 = 8;

pub struct Client {
    pub settings: Settings,
    connector: HttpsConnector<HttpConnector>,
    /// None after a failure, as a connection that has timed out may be dead.
    pool: Option<legacy::Client<HttpsConnector<HttpConnector>, Full<Bytes>>>,
}

pub enum Reply {
    Taken { rejected: u64, message: String },
    Later { why: String, pause: Option<Duration> },
    Refused(String),
}

/// `google.rpc.Status`
#[derive(Message)]
struct RpcStatus {
    #[prost(string, tag = "2")]
    message: String,
    #[prost(message, repeated, tag = "3")]
    details: Vec<prost_types::Any>,
}

/// `google.rpc.RetryInfo`
#[derive(Message)]
struct RetryInfo {
    #[prost(message, optional, tag = "1")]
    retry_delay: Option<prost_types::Duration>,
}

impl Client {
    pub fn new(settings: Settings) -> Result<Client, Error> {
        let trust = match &settings.authorities {
            Some(pem) => Trust::Only(pem),
            None if settings.url.scheme_str() == Some("https") => Trust::System,
            None => Trust::Nobody,
        };
        let tls = tls::for_client(trust, settings.identity.as_ref())?;
        let builder = HttpsConnectorBuilder::new().with_tls_config(tls).https_or_http();
        let connector = match settings.protocol {
            Protocol::Grpc => builder.enable_http2().build(),
            _ => builder.enable_http1().build(),
        };
        Ok(Client { settings, connector, pool: None })
    }

    pub(super) async fn export(&mut self, request: &ExportTraceServiceRequest) -> Reply {
        let why = match tokio::time::timeout(self.settings.timeout, self.exchange(request)).await {
            Ok(Ok(reply)) => return reply,
            Ok(Err(why)) => why,
            Err(_) => format!("there was no answer within {:?}", self.settings.timeout),
        };
        self.pool = None;
        let host = self.settings.url.authority().map(ToString::to_string).unwrap_or_default();
        Reply::Later { why: format!("{host}: {why}"), pause: None }
    }

    async fn exchange(&mut self, request: &ExportTraceServiceRequest) -> Result<Reply, String> {
        let (request, is_grpc) = (
            self.encode(request).map_err(|it| it.to_string())?,
            self.settings.protocol == Protocol::Grpc,
        );
        let pool = self.pool.get_or_insert_with(|| {
            let mut builder = legacy::Client::builder(TokioExecutor::new());
            builder.pool_timer(TokioTimer::new()).http2_only(is_grpc).build(self.connector.clone())
        });
        let innermost = |error: legacy::Error| {
            std::iter::successors(error.source(), |&it| it.source())
                .last()
                .map_or(error.to_string(), ToString::to_string)
        };
        let (mut head, body) = pool.request(request).await.map_err(innermost)?.into_parts();
        let body = Limited::new(body, MAX_RESPONSE).collect().await.map_err(|it| it.to_string())?;
        head.headers.extend(body.trailers().cloned().unwrap_or_default());
        let body = body.to_bytes();
        Ok(match text(&head.headers, "grpc-status").and_then(|code| code.parse().ok()) {
            Some(code) if is_grpc => self.judge_grpc(code, &head.headers, &body),
            None if is_grpc && head.status.is_success() => {
                return Err("its answer is not gRPC".to_owned());
            }
            _ => self.judge_http(head.status, &head.headers, &body),
        })
    }

    fn encode(
        &self,
        request: &ExportTraceServiceRequest,
    ) -> Result<Request<Full<Bytes>>, Box<dyn std::error::Error>> {
        let Settings { url, protocol, gzip, headers, .. } = &self.settings;
        let (mut body, kind, encoding) = match protocol {
            Protocol::Grpc => (request.encode_to_vec(), "application/grpc", "grpc-encoding"),
            Protocol::Protobuf => {
                (request.encode_to_vec(), "application/x-protobuf", "content-encoding")
            }
            Protocol::Json => {
                (serde_json::to_vec(request)?, "application/json", "content-encoding")
            }
        };
        let mut builder = Request::post(url)
            .header(header::CONTENT_TYPE, kind)
            .header(header::USER_AGENT, USER_AGENT);
        if *gzip {
            let mut encoder = GzEncoder::new(Vec::new(), Compression::fast());
            encoder.write_all(&body)?;
            (body, builder) = (encoder.finish()?, builder.header(encoding, "gzip"));
        }
        if *protocol == Protocol::Grpc {
            body = [&[u8::from(*gzip)], &(body.len() as u32).to_be_bytes()[..], &body].concat();
            builder = builder.header(header::TE, "trailers");
        }
        let mut request = builder.body(body.into())?;
        request.headers_mut().extend(headers.clone());
        Ok(request)
    }

    fn judge_http(&self, status: StatusCode, headers: &HeaderMap, body: &[u8]) -> Reply {
        let body = unzipped(body);
        let json = serde_json::from_slice::<Value>(&body).ok();
        if status.is_success() {
            let Some(json) = json else { return self.taken(&body) };
            let (count, message) =
                (&json["partialSuccess"]["rejectedSpans"], &json["partialSuccess"]["errorMessage"]);
            let rejected =
                count.as_u64().or(count.as_str().and_then(|it| it.parse().ok())).unwrap_or(0);
            return Reply::Taken {
                rejected,
                message: self.quote(message.as_str().unwrap_or_default()),
            };
        }
        let message = json.and_then(|json| Some(json["message"].as_str()?.to_owned()));
        let message = message.or(RpcStatus::decode(&*body).ok().map(|status| status.message));
        let why =
            format!("HTTP {status} {}", self.quote(&message.unwrap_or_default())).trim().to_owned();
        if !RETRIED_STATUSES.contains(&status.as_u16()) {
            return Reply::Refused(why);
        }
        let pause = text(headers, "retry-after").and_then(|when| {
            let date = || jiff::fmt::rfc2822::DateTimeParser::new().parse_timestamp(when).ok();
            let until = |date: Timestamp| Timestamp::now().duration_until(date).try_into().ok();
            when.parse().ok().map(Duration::from_secs).or_else(|| until(date()?))
        });
        Reply::Later { why, pause }
    }

    fn judge_grpc(&self, code: u32, headers: &HeaderMap, body: &[u8]) -> Reply {
        if code == 0 {
            return self.taken(&unzipped(body.get(5..).unwrap_or_default()));
        }
        let message =
            percent_encoding::percent_decode_str(text(headers, "grpc-message").unwrap_or_default());
        let why = format!("gRPC status {code} {}", self.quote(&message.decode_utf8_lossy()))
            .trim()
            .to_owned();
        let pause = text(headers, "grpc-status-details-bin").and_then(|encoded| {
            let status =
                RpcStatus::decode(&*STANDARD_NO_PAD.decode(encoded.trim_end_matches('=')).ok()?)
                    .ok()?;
            let detail =
                status.details.iter().find(|it| it.type_url.ends_with("google.rpc.RetryInfo"))?;
            RetryInfo::decode(&*detail.value).ok()?.retry_delay.unwrap_or_default().try_into().ok()
        });
        match RETRIED_CODES.contains(&code) || (code == RESOURCE_EXHAUSTED && pause.is_some()) {
            true => Reply::Later { why, pause },
            false => Reply::Refused(why),
        }
    }

    fn taken(&self, response: &[u8]) -> Reply {
        let partial =
            ExportTraceServiceResponse::decode(response).ok().and_then(|it| it.partial_success);
        let partial = partial.unwrap_or_default();
        Reply::Taken {
            rejected: partial.rejected_spans.max(0) as u64,
            message: self.quote(&partial.error_message),
        }
    }

    /// A receiver's words, for the log. They may repeat our credentials, or a span's content.
    fn quote(&self, message: &str) -> String {
        if self.settings.spans.content && !message.is_empty() {
            return "(its message is left out, as it may quote content)".to_owned();
        }
        let values = self.settings.headers.values().flat_map(|value| value.to_str());
        let secrets = values.flat_map(str::split_whitespace).filter(|word| word.len() >= 8);
        let mut message =
            secrets.fold(message.to_owned(), |text, secret| text.replace(secret, "[REDACTED]"));
        message.truncate(message.floor_char_boundary(MAX_MESSAGE));
        message
    }
}

fn text<'a>(headers: &'a HeaderMap, name: &str) -> Option<&'a str> {
    headers.get(name)?.to_str().ok()
}

/// Neither a protobuf message nor JSON starts as gzip does.
fn unzipped(body: &[u8]) -> Vec<u8> {
    let mut plain = Vec::new();
    let unzipped = GzDecoder::new(body).take(MAX_RESPONSE as u64).read_to_end(&mut plain);
    if unzipped.is_ok() { plain } else { body.to_vec() }
}
