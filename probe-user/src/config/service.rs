//! The tables that only the service and `serve` read.

use std::{
    net::{Ipv4Addr, SocketAddr},
    path::{Path, PathBuf},
    str::FromStr,
    time::Duration,
};

use anyhow::{Result, bail, ensure};
use nix::unistd::{Gid, Group, User, gethostname};
use pathprobe_serve::{Identity, Site, otlp};
use serde::Deserialize;

use super::{
    Config,
    units::{GIB, Length, MIB, Percentage, Size},
};
use crate::cli::WrongCall;

const DEFAULT_PORT: u16 = 9477;
const MIN_TOKEN: usize = 16;

/// Gives the text of a file that the config names.
type Read<'a> = dyn FnMut(&Path) -> Result<String, String> + 'a;

#[derive(Default, PartialEq, Deserialize)]
#[serde(default, deny_unknown_fields)]
pub struct Service {
    pub user: Option<String>,
    pub group: Option<String>,
}

#[derive(Default, Deserialize)]
#[serde(default, deny_unknown_fields)]
pub struct Http {
    pub listen: Address,
    pub token_file: Option<PathBuf>,
    pub certificate: Option<PathBuf>,
    pub key: Option<PathBuf>,
    /// Names that the page and the API may be asked for by, as through a proxy.
    pub hosts: Vec<String>,
}

#[derive(Deserialize)]
#[serde(default, deny_unknown_fields)]
pub struct Budgets {
    pub memory: Size<{ 128 * MIB }, { 64 * GIB }>,
    pub overhead: Percentage,
    pub rest: Length,
}

#[derive(Default, Deserialize)]
#[serde(default, deny_unknown_fields)]
pub struct Otlp {
    endpoint: Option<String>,
    protocol: Option<String>,
    pub content: bool,
    all: bool,
    delay: Option<Length>,
}

#[derive(Clone, Copy, Deserialize)]
#[serde(try_from = "String")]
pub struct Address(pub SocketAddr);

/// All that the service listens with and sends to, checked.
pub struct Endpoints {
    pub address: SocketAddr,
    pub token: Option<String>,
    pub identity: Option<Identity>,
    pub exporter: Option<otlp::Client>,
}

impl Service {
    /// The user and the group, which must exist.
    pub fn check(&self) -> Result<(Option<User>, Option<Gid>)> {
        let unknown = |kind: &str, name: &str| {
            WrongCall::error(format!("service.{kind}: there is no {kind} {name:?}"))
        };
        let user = |name| User::from_name(name).ok().flatten().ok_or_else(|| unknown("user", name));
        let group =
            |name| Group::from_name(name).ok().flatten().ok_or_else(|| unknown("group", name));
        let group = self.group.as_deref().map(group).transpose()?;
        Ok((self.user.as_deref().map(user).transpose()?, group.map(|group| group.gid)))
    }
}

impl Default for Budgets {
    fn default() -> Budgets {
        Budgets {
            memory: Size(256 * MIB),
            overhead: Percentage(0.05),
            rest: Length(Duration::from_secs(300)),
        }
    }
}

impl Default for Address {
    fn default() -> Address {
        Address((Ipv4Addr::LOCALHOST, DEFAULT_PORT).into())
    }
}

impl FromStr for Address {
    type Err = String;

    fn from_str(text: &str) -> Result<Address, String> {
        let address = text.trim().replace("localhost", "127.0.0.1").parse().map(Address);
        address.map_err(|_| format!("write it like 127.0.0.1:{DEFAULT_PORT}, 0.0.0.0:{DEFAULT_PORT} or [::]:{DEFAULT_PORT}"))
    }
}

impl TryFrom<String> for Address {
    type Error = String;

    fn try_from(text: String) -> Result<Address, String> {
        text.parse()
    }
}

impl Config {
    /// The token and the certificate that it has, if any.
    pub fn credentials(&self, read: &mut Read) -> Result<(Option<String>, Option<Identity>)> {
        let Http { token_file, certificate, key, .. } = &self.http;
        let mut file = |path: &Option<PathBuf>| {
            path.as_deref().map(&mut *read).transpose().map_err(anyhow::Error::msg)
        };
        let token = file(token_file)?
            .or(std::env::var("PATHPROBE_TOKEN").ok())
            .map(|it| it.trim().to_owned());
        let is_sound = |token: &String| {
            token.len() >= MIN_TOKEN && token.bytes().all(|it| it.is_ascii_graphic())
        };
        ensure!(
            token.as_ref().is_none_or(is_sound),
            "the token must be one word of at least {MIN_TOKEN} ASCII characters; `openssl rand -hex 32` makes one"
        );
        let identity = match (file(certificate)?, file(key)?) {
            (Some(certificate), Some(key)) => Some(Identity { certificate, key }),
            (None, None) => None,
            _ => bail!("http.certificate and http.key go together"),
        };
        identity.as_ref().map(Identity::for_server).transpose()?;
        Ok((token, identity))
    }

    /// What is served of a store, without the service's metrics.
    pub fn site(&self, store: PathBuf, token: Option<String>) -> Site {
        let own_name = gethostname().ok().and_then(|name| name.into_string().ok());
        Site {
            metrics: None,
            store,
            token,
            hosts: self.http.hosts.iter().cloned().chain(own_name).collect(),
            alpha: self.cert.alpha.map(|alpha| alpha.0),
            category_key: self.cert.category_key.clone(),
        }
    }

    pub fn endpoints(&self, read: &mut Read) -> Result<Endpoints> {
        let (Address(address), (token, identity)) = (self.http.listen, self.credentials(read)?);
        ensure!(
            token.is_some() || address.ip().is_loopback(),
            "{address} is not a loopback address, so it needs a token: set http.token_file, or PATHPROBE_TOKEN"
        );

        let Otlp { endpoint, protocol, content, all, delay } = &self.otlp;
        protocol
            .as_deref()
            .map(otlp::Protocol::from_str)
            .transpose()
            .map_err(anyhow::Error::msg)?;
        let given = otlp::Given {
            endpoint: endpoint.as_deref(),
            protocol: protocol.as_deref(),
            content: *content,
            is_all: *all,
            delay: delay.map_or(Duration::from_secs(30), |delay| delay.0),
        };
        let settings = otlp::Settings::find(&given, &|name| std::env::var(name).ok(), read)?;
        Ok(Endpoints {
            address,
            token,
            identity,
            exporter: settings.map(otlp::Client::new).transpose()?,
        })
    }
}
