//! The configuration file. Each value is checked as it is read, so that an error names its line.

mod cert;
mod keys;
mod retention;
mod scope;
mod service;
mod units;

use std::{
    fs::{self, File},
    io,
    num::{NonZeroU32, NonZeroUsize},
    path::{Path, PathBuf},
    time::Duration,
};

use anyhow::{Context, Result};
use pathprobe_capture::{LogSources, Rules, Stdio, TcMode};
use pathprobe_model::Tracing;
use pathprobe_pathway::{AgentRule, KeyRule};
use regex::Regex;
use serde::{Deserialize, Deserializer, de::Error};

use self::units::{GIB, KIB, MIB, RingSize, Size};
pub use self::{
    cert::{Cert, Fraction},
    retention::Keeping,
    service::{Address, Endpoints, Service},
};
use crate::cli::{self, Content, WrongCall};

/// A 32 MB write to a memory BIO arrives in one burst.
const DEFAULT_RING: usize = 64 * MIB;

#[derive(Default, Deserialize)]
#[serde(default, deny_unknown_fields)]
pub struct Config {
    pub store: Option<PathBuf>,
    profile: retention::Profile,
    pub content: Option<Content>,
    packets: Tracing,
    interfaces: Option<Vec<String>>,
    stdio: Option<bool>,
    tc: Tc,
    returns: Returns,
    agents: Vec<Agent>,
    keys: Vec<keys::Key>,
    logs: Logs,
    redact: Redact,
    limits: Limits,
    pub cert: Cert,
    scope: scope::Scope,
    pub service: Service,
    pub http: service::Http,
    retention: retention::Retention,
    pub budgets: service::Budgets,
    pub otlp: service::Otlp,
    /// The service keeps no content by default, and its limits come from its memory budget.
    #[serde(skip)]
    pub is_service: bool,
}

#[derive(Default, Deserialize)]
#[serde(rename_all = "lowercase")]
enum Tc {
    #[default]
    Auto,
    Netlink,
}

#[derive(Default, PartialEq, Deserialize)]
#[serde(rename_all = "lowercase")]
enum Returns {
    #[default]
    Auto,
    Sites,
}

#[derive(Deserialize)]
#[serde(deny_unknown_fields)]
struct Agent {
    name: Name,
    instructions: Option<Pattern>,
    model: Option<Pattern>,
    tool: Option<Pattern>,
    service: Option<Pattern>,
}

#[derive(Default, PartialEq, Deserialize)]
#[serde(default, deny_unknown_fields)]
struct Logs {
    kernel: Option<bool>,
    journal: Option<bool>,
    files: Vec<PathBuf>,
}

#[derive(Default, Deserialize)]
#[serde(default, deny_unknown_fields)]
struct Redact {
    patterns: Vec<Pattern>,
}

#[derive(Default, PartialEq, Deserialize)]
#[serde(default, deny_unknown_fields)]
struct Limits {
    ring: Option<RingSize>,
    head: Option<Size>,
    body: Option<Size>,
    content: Option<Size>,
    buffers: Option<Size>,
    expansion: Option<NonZeroUsize>,
    connections: Option<NonZeroUsize>,
    streams: Option<NonZeroUsize>,
    link_seconds: Option<NonZeroU32>,
}

/// The text of a file that the config names.
pub fn read_named(path: &Path) -> Result<String, String> {
    let bytes =
        fs::read(path).map_err(|error| format!("cannot read {}: {error}", path.display()))?;
    Ok(pathprobe_model::decode_text(&bytes))
}

pub fn read(path: &Path) -> Result<String> {
    Ok(pathprobe_model::decode_text(&fs::read(path).with_context(|| unusable(path))?))
}

fn unusable(path: &Path) -> WrongCall {
    WrongCall(format!("cannot use the config {}", path.display()))
}

impl Config {
    pub fn load(path: Option<&Path>) -> Result<Config> {
        path.map_or_else(|| Ok(Config::default()), |path| Config::parse(&read(path)?, path))
    }

    pub fn parse(text: &str, path: &Path) -> Result<Config> {
        let mut config: Config = toml::from_str(text).with_context(|| unusable(path))?;
        // A relative path is beside the file, wherever the command is run.
        let Config { store, cert, http, logs, .. } = &mut config;
        let single = [
            store,
            &mut cert.model,
            &mut cert.terms,
            &mut http.token_file,
            &mut http.certificate,
            &mut http.key,
        ];
        for relative in single.into_iter().flatten().chain(&mut logs.files) {
            *relative = path.with_file_name("").join(&relative);
        }
        Ok(config)
    }

    pub fn take_flags(&mut self, flags: &cli::Probes) {
        self.interfaces = flags.interfaces.clone().or(self.interfaces.take());
        self.stdio = flags.no_stdio.then_some(false).or(self.stdio);
    }

    pub fn keeps_content(&self) -> bool {
        let by_default = !self.is_service || self.keeping().is_audit;
        self.content.map_or(by_default, |content| content == Content::Full)
    }

    /// Whether a run that began under `other` can go on under this.
    pub fn records_like(&self, other: &Config) -> bool {
        let key = |it: &Config| (it.capture(), it.keeps_content(), it.budgets.memory);
        key(self) == key(other) && (&self.limits, &self.logs) == (&other.limits, &other.logs)
    }

    /// One `part` of the service's memory budget. `None` for any other command.
    pub fn share_of_memory(&self, part: usize) -> Option<usize> {
        self.is_service.then_some(self.budgets.memory.0 / part)
    }

    pub fn rules(&self) -> Rules {
        self.scope.rules()
    }

    pub fn capture(&self) -> pathprobe_capture::Options {
        let ring =
            self.share_of_memory(16).map_or(DEFAULT_RING, |bytes| GIB.min(1 << bytes.ilog2()));
        pathprobe_capture::Options {
            ring_bytes: self.limits.ring.map_or(ring, |RingSize(bytes)| bytes) as u32,
            connections: self.decode_limits().connections,
            rules: self.rules(),
            service_pid: None,
            detached: Vec::new(),
            tracing: self.packets,
            interfaces: self.interfaces.clone(),
            stdio: match self.stdio {
                None => Stdio::OnceNeeded,
                Some(true) => Stdio::Always,
                Some(false) => Stdio::Never,
            },
            return_sites: self.returns == Returns::Sites,
            tc: match self.tc {
                Tc::Auto => TcMode::Auto,
                Tc::Netlink => TcMode::Netlink,
            },
        }
    }

    pub fn decode_limits(&self) -> pathprobe_decode::Limits {
        let (limits, default) = (&self.limits, pathprobe_decode::Limits::default());
        let bytes = |size: Option<Size>, default| size.map_or(default, |Size(bytes)| bytes);
        pathprobe_decode::Limits {
            tracing: self.packets,
            head_bytes: bytes(limits.head, default.head_bytes),
            body_bytes: bytes(limits.body, self.share_of_memory(8).unwrap_or(default.body_bytes)),
            // The margin is cut off after scrubbing, with any key that the decoder cut in half.
            content_bytes: self.content_limit() + 64 * KIB,
            buffer_bytes: bytes(
                limits.buffers,
                self.share_of_memory(4).unwrap_or(default.buffer_bytes),
            ),
            expansion: limits.expansion.map_or(default.expansion, NonZeroUsize::get),
            streams: limits.streams.map_or(default.streams, NonZeroUsize::get),
            connections: limits
                .connections
                .map(NonZeroUsize::get)
                .or(self.share_of_memory(16 * KIB))
                .unwrap_or(default.connections),
        }
    }

    /// How much of each text is stored.
    pub fn content_limit(&self) -> usize {
        self.limits
            .content
            .map_or(pathprobe_decode::Limits::default().content_bytes, |Size(bytes)| bytes)
    }

    pub fn link_limits(&self) -> pathprobe_pathway::Limits {
        let default = pathprobe_pathway::Limits::default();
        let idle =
            self.limits.link_seconds.map(|seconds| Duration::from_secs(seconds.get().into()));
        pathprobe_pathway::Limits {
            idle: idle.unwrap_or(default.idle),
            steps: self.share_of_memory(16 * KIB).unwrap_or(default.steps),
            fingerprints: self.share_of_memory(2 * KIB).unwrap_or(default.fingerprints),
        }
    }

    pub fn agent_rules(&self) -> Vec<AgentRule> {
        let regex =
            |pattern: &Option<Pattern>| pattern.as_ref().map(|Pattern(regex)| regex.clone());
        let rule = |agent: &Agent| AgentRule {
            name: agent.name.0.clone(),
            instructions: regex(&agent.instructions),
            model: regex(&agent.model),
            tool: regex(&agent.tool),
            service: regex(&agent.service),
        };
        self.agents.iter().map(rule).collect()
    }

    pub fn key_rules(&self) -> Vec<KeyRule> {
        self.keys.iter().map(|key| key.0.clone()).collect()
    }

    pub fn reads_kernel_log(&self) -> bool {
        self.logs.kernel.unwrap_or(true)
    }

    pub fn log_sources(&self, kernel: Option<io::Result<File>>) -> LogSources {
        LogSources {
            kernel,
            journal: self.logs.journal.unwrap_or(true),
            files: self.logs.files.clone(),
        }
    }

    pub fn redactions(&self) -> Vec<Regex> {
        self.redact.patterns.iter().map(|Pattern(regex)| regex.clone()).collect()
    }
}

#[derive(Deserialize)]
#[serde(try_from = "String")]
struct Name(String);

impl TryFrom<String> for Name {
    type Error = &'static str;

    fn try_from(name: String) -> Result<Name, &'static str> {
        if name.trim().is_empty() || name.contains(['>', '→']) {
            return Err(
                "an agent's name cannot be empty or hold `>`, which separates a pipeline's agents",
            );
        }
        Ok(Name(name.trim().to_owned()))
    }
}

struct Pattern(Regex);

impl<'de> Deserialize<'de> for Pattern {
    /// The check is made inside the visitor: after it, an error in a list would be placed at the
    /// list's first line.
    fn deserialize<D: Deserializer<'de>>(deserializer: D) -> Result<Pattern, D::Error> {
        struct Visitor;
        impl serde::de::Visitor<'_> for Visitor {
            type Value = Pattern;

            fn expecting(&self, formatter: &mut std::fmt::Formatter) -> std::fmt::Result {
                formatter.write_str("a regular expression")
            }

            fn visit_str<E: Error>(self, text: &str) -> Result<Pattern, E> {
                Regex::new(text).map(Pattern).map_err(E::custom)
            }
        }
        deserializer.deserialize_str(Visitor)
    }
}
