//! Where and how to export, from the standard `OTEL_*` variables, which win over the config.

use std::{path::Path, time::Duration};

use hyper::{
    Uri,
    header::{HeaderMap, HeaderName, HeaderValue},
};
use pathprobe_export::otlp::Options;
use percent_encoding::percent_decode_str;

use crate::{Error, Identity};

const GRPC_PATH: &str = "/opentelemetry.proto.collector.trace.v1.TraceService/Export";
const DEFAULT_TIMEOUT_MS: u64 = 10_000;

#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Protocol {
    Grpc,
    Protobuf,
    Json,
}

/// What the config says.
pub struct Given<'a> {
    pub endpoint: Option<&'a str>,
    pub protocol: Option<&'a str>,
    pub content: bool,
    pub is_all: bool,
    pub delay: Duration,
}

#[derive(Clone, PartialEq)]
pub struct Settings {
    pub url: Uri,
    pub protocol: Protocol,
    pub(super) headers: HeaderMap,
    pub(super) timeout: Duration,
    pub(super) gzip: bool,
    pub(super) authorities: Option<String>,
    pub(super) identity: Option<Identity>,
    pub spans: Options,
    /// Whether pathways with no call to a model, tool or agent are sent too.
    pub(super) is_all: bool,
    pub(super) delay: Duration,
}

type Variables<'a> = &'a dyn Fn(&str) -> Option<String>;

impl Settings {
    /// `None` if no endpoint is named. `read` gives a file's text.
    pub fn find(
        given: &Given,
        variables: Variables,
        read: &mut dyn FnMut(&Path) -> Result<String, String>,
    ) -> Result<Option<Settings>, Error> {
        let variable =
            |name: &str| variables(name).map(|it| it.trim().to_owned()).filter(|it| !it.is_empty());
        let own = |name: &str| variable(&format!("OTEL_EXPORTER_OTLP_TRACES_{name}"));
        let option =
            |name: &str| own(name).or_else(|| variable(&format!("OTEL_EXPORTER_OTLP_{name}")));
        let wrong = |name: &str, problem: &str| {
            Error::Setting(format!("OTEL_EXPORTER_OTLP_{name} {problem}"))
        };
        let is = |value: Option<String>, word: &str| {
            value.is_some_and(|it| it.eq_ignore_ascii_case(word))
        };
        let is_off = is(variable("OTEL_SDK_DISABLED"), "true")
            || is(variable("OTEL_TRACES_EXPORTER"), "none");
        let Some(endpoint) =
            option("ENDPOINT").or(given.endpoint.map(str::to_owned)).filter(|_| !is_off)
        else {
            return Ok(None);
        };
        let protocol = option("PROTOCOL").or(given.protocol.map(str::to_owned));
        let protocol =
            protocol.map_or(Ok(Protocol::Protobuf), |name| name.parse()).map_err(Error::Setting)?;
        let url =
            url(&endpoint, protocol, own("ENDPOINT").is_some(), is(option("INSECURE"), "true"))?;

        let mut headers = HeaderMap::new();
        let listed = pairs(&option("HEADERS").unwrap_or_default())
            .ok_or(wrong("HEADERS", "is not like `a=1,b=2`"))?;
        for (name, value) in listed {
            let header = HeaderName::try_from(name).ok().zip(HeaderValue::try_from(value).ok());
            let (name, mut value) =
                header.ok_or(wrong("HEADERS", "has an invalid name or value"))?;
            value.set_sensitive(true);
            headers.append(name, value);
        }
        let timeout = option("TIMEOUT").map_or(Ok(DEFAULT_TIMEOUT_MS), |text| text.parse());
        let timeout = timeout.map_err(|_| wrong("TIMEOUT", "is not a number of milliseconds"))?;
        let gzip = match option("COMPRESSION").map(|name| name.to_ascii_lowercase()).as_deref() {
            None | Some("none") => false,
            Some("gzip") => true,
            Some(_) => return Err(wrong("COMPRESSION", "is neither `gzip` nor `none`")),
        };
        let mut file = |name: &str| {
            option(name).map(|path| read(path.as_ref())).transpose().map_err(Error::Setting)
        };
        let identity = match (file("CLIENT_CERTIFICATE")?, file("CLIENT_KEY")?) {
            (Some(certificate), Some(key)) => Some(Identity { certificate, key }),
            (None, None) => None,
            _ => {
                return Err(wrong(
                    "CLIENT_CERTIFICATE",
                    "and OTEL_EXPORTER_OTLP_CLIENT_KEY go together",
                ));
            }
        };
        Ok(Some(Settings {
            url,
            protocol,
            headers,
            timeout: if timeout == 0 { Duration::MAX } else { Duration::from_millis(timeout) },
            gzip,
            authorities: file("CERTIFICATE")?,
            identity,
            spans: Options { content: given.content, resource: resource(variables)? },
            is_all: given.is_all,
            delay: given.delay,
        }))
    }
}

impl std::str::FromStr for Protocol {
    type Err = String;

    fn from_str(name: &str) -> Result<Protocol, String> {
        match name.to_ascii_lowercase().as_str() {
            "grpc" => Ok(Protocol::Grpc),
            "http/protobuf" => Ok(Protocol::Protobuf),
            "http/json" => Ok(Protocol::Json),
            _ => Err(format!(
                "{name:?} is no OTLP protocol; they are grpc, http/protobuf and http/json"
            )),
        }
    }
}

/// The attributes that this process's environment adds to every resource.
pub fn resource_from_environment() -> Result<Vec<(String, String)>, Error> {
    resource(&|name| std::env::var(name).ok())
}

fn resource(variables: Variables) -> Result<Vec<(String, String)>, Error> {
    let wrong = || Error::Setting("OTEL_RESOURCE_ATTRIBUTES is not like `a=1,b=2`".to_owned());
    let mut all =
        pairs(&variables("OTEL_RESOURCE_ATTRIBUTES").unwrap_or_default()).ok_or_else(wrong)?;
    let name = variables("OTEL_SERVICE_NAME").filter(|name| !name.is_empty());
    all.extend(name.map(|name| ("service.name".to_owned(), name)));
    Ok(all)
}

fn pairs(list: &str) -> Option<Vec<(String, String)>> {
    let decode =
        |text: &str| Some(percent_decode_str(text.trim()).decode_utf8().ok()?.into_owned());
    let pair = |entry: &str| {
        entry.split_once('=').and_then(|(name, value)| decode(name).zip(decode(value)))
    };
    list.split(',').filter(|entry| !entry.trim().is_empty()).map(pair).collect()
}

/// An endpoint for traces alone `is_exact`. Over HTTP any other is a base, to which a path is added.
fn url(
    endpoint: &str,
    protocol: Protocol,
    is_exact: bool,
    is_insecure: bool,
) -> Result<Uri, Error> {
    // The endpoint is not quoted, as it may hold a password.
    let wrong = || {
        let how = "write it like http://localhost:4318, with any credentials in OTEL_EXPORTER_OTLP_HEADERS";
        Error::Setting(format!("the OTLP endpoint is not a URL; {how}"))
    };
    let full = match (endpoint.contains("://"), protocol) {
        (false, Protocol::Grpc) => {
            format!("{}://{endpoint}", if is_insecure { "http" } else { "https" })
        }
        _ => endpoint.to_owned(),
    };
    let url: Uri = full.parse().map_err(|_| wrong())?;
    let scheme = url.scheme_str().filter(|scheme| ["http", "https"].contains(scheme));
    let authority =
        url.authority().filter(|it| !it.host().is_empty() && !it.as_str().contains('@'));
    let (scheme, authority) = scheme.zip(authority).ok_or_else(wrong)?;
    let path = match protocol {
        Protocol::Grpc => GRPC_PATH.to_owned(),
        _ if is_exact => url.path_and_query().map_or("/", |rest| rest.as_str()).to_owned(),
        _ => format!("{}/v1/traces", url.path().trim_end_matches('/')),
    };
    format!("{scheme}://{authority}{path}").parse().map_err(|_| wrong())
}

#[cfg(test)]
mod tests {
    use super::*;

    /// `variables` is a list of `NAME=VALUE`, each without `OTEL_EXPORTER_OTLP_`.
    fn find(variables: &str) -> Result<Option<Settings>, Error> {
        let given = Given {
            endpoint: None,
            protocol: None,
            content: false,
            is_all: false,
            delay: Duration::ZERO,
        };
        let variable = |name: &str| {
            let start = format!("{}=", name.strip_prefix("OTEL_EXPORTER_OTLP_")?);
            variables.split(' ').find_map(|entry| entry.strip_prefix(&start)).map(str::to_owned)
        };
        Settings::find(&given, &variable, &mut |_| Err("no such file".to_owned()))
    }

    #[test]
    fn the_variables_give_the_url() {
        for (variables, url) in [
            ("ENDPOINT=http://a:4318", "http://a:4318/v1/traces".to_owned()),
            ("ENDPOINT=http://a/otel/", "http://a/otel/v1/traces".to_owned()),
            ("ENDPOINT=http://a TRACES_ENDPOINT=https://b", "https://b/".to_owned()),
            ("TRACES_ENDPOINT=http://b/in?team=1", "http://b/in?team=1".to_owned()),
            ("ENDPOINT=http://a TRACES_ENDPOINT=", "http://a/v1/traces".to_owned()),
            ("ENDPOINT=a:4317 PROTOCOL=grpc", format!("https://a:4317{GRPC_PATH}")),
            (
                "ENDPOINT=a:4317 PROTOCOL=http/json TRACES_PROTOCOL=grpc INSECURE=TRUE",
                format!("http://a:4317{GRPC_PATH}"),
            ),
            ("ENDPOINT=https://a PROTOCOL=grpc INSECURE=true", format!("https://a{GRPC_PATH}")),
        ] {
            assert_eq!(find(variables).unwrap().unwrap().url.to_string(), url);
        }
        assert!(find("PROTOCOL=grpc").unwrap().is_none());
    }

    #[test]
    fn a_bad_variable_is_named_and_its_secret_is_not() {
        for (variables, named) in [
            ("ENDPOINT=a:4318", "endpoint"),
            ("ENDPOINT=http://me:hunter2@a", "endpoint"),
            ("ENDPOINT=http://a HEADERS=hunter2", "HEADERS"),
            ("ENDPOINT=http://a HEADERS=key=hunter2%0A", "HEADERS"),
            ("ENDPOINT=http://a TIMEOUT=5s", "TIMEOUT"),
            ("ENDPOINT=http://a COMPRESSION=zstd", "COMPRESSION"),
            ("ENDPOINT=http://a PROTOCOL=http", "protocol"),
            ("ENDPOINT=http://a CERTIFICATE=x", "no such file"),
        ] {
            let error = find(variables).err().unwrap().to_string();
            assert!(error.contains(named) && !error.contains("hunter2"), "{error}");
        }
    }
}
