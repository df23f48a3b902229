//! The configuration file. Each value is checked as it is read, so that an error names its line.

mod cert;
mod keys;

use std::{
    fs,
    num::{NonZeroU32, NonZeroUsize},
    path::{Path, PathBuf},
    time::Duration,
};

use anyhow::{Context, Result};
use pathprobe_capture::{LogSources, Stdio, TcMode};
use pathprobe_pathway::{AgentRule, KeyRule};
use regex::Regex;
use serde::{Deserialize, Deserializer, de::Error};

pub use self::cert::{Cert, Fraction};
use crate::cli::{Content, WrongCall};

const KIB: usize = 1 << 10;
const MIB: usize = 1 << 20;
const GIB: usize = 1 << 30;
/// A 32 MB write to a memory BIO arrives in one burst.
const DEFAULT_RING: usize = 64 * MIB;

#[derive(Default, Deserialize)]
#[serde(default, deny_unknown_fields)]
pub struct Config {
    pub store: Option<PathBuf>,
    pub content: Content,
    pub interfaces: Option<Vec<String>>,
    pub stdio: Option<bool>,
    tc: Tc,
    returns: Returns,
    agents: Vec<Agent>,
    keys: Vec<keys::Key>,
    logs: Logs,
    redact: Redact,
    limits: Limits,
    pub cert: Cert,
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

#[derive(Default, Deserialize)]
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

#[derive(Default, Deserialize)]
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

impl Config {
    pub fn load(path: Option<&Path>) -> Result<Config> {
        let Some(path) = path else {
            return Ok(Config::default());
        };
        let wrong = || WrongCall(format!("cannot use the config {}", path.display()));
        let text = pathprobe_model::decode_text(&fs::read(path).with_context(wrong)?);
        let mut config: Config = toml::from_str(&text).with_context(wrong)?;
        // A relative path is beside the file, wherever the command is run.
        let single = [&mut config.store, &mut config.cert.model, &mut config.cert.terms];
        for relative in single.into_iter().flatten().chain(&mut config.logs.files) {
            *relative = path.with_file_name("").join(&relative);
        }
        Ok(config)
    }

    pub fn capture(&self) -> pathprobe_capture::Options {
        pathprobe_capture::Options {
            ring_bytes: self.limits.ring.map_or(DEFAULT_RING, |RingSize(bytes)| bytes) as u32,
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
            head_bytes: bytes(limits.head, default.head_bytes),
            body_bytes: bytes(limits.body, default.body_bytes),
            // The margin is cut off after scrubbing, with any key that the decoder cut in half.
            content_bytes: self.content_limit() + 64 * KIB,
            buffer_bytes: bytes(limits.buffers, default.buffer_bytes),
            expansion: limits.expansion.map_or(default.expansion, NonZeroUsize::get),
            streams: limits.streams.map_or(default.streams, NonZeroUsize::get),
            connections: limits.connections.map_or(default.connections, NonZeroUsize::get),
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
        pathprobe_pathway::Limits { idle: idle.unwrap_or(default.idle), ..default }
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

    pub fn log_sources(&self) -> LogSources {
        let Logs { kernel, journal, files } = &self.logs;
        LogSources {
            kernel: kernel.unwrap_or(true),
            journal: journal.unwrap_or(true),
            files: files.clone(),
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

/// A number of bytes, or a string such as "64 MiB".
#[derive(Clone, Copy, Deserialize)]
#[serde(try_from = "toml::Value")]
struct Size(usize);

impl TryFrom<toml::Value> for Size {
    type Error = String;

    fn try_from(value: toml::Value) -> Result<Size, String> {
        let text = value.as_str().map_or_else(|| value.to_string(), str::to_owned);
        let (number, unit) = text.split_at(text.find(char::is_alphabetic).unwrap_or(text.len()));
        let scale = match unit.trim().to_ascii_lowercase().as_str() {
            "" | "b" => Some(1),
            "k" | "kib" => Some(KIB),
            "m" | "mib" => Some(MIB),
            "g" | "gib" => Some(GIB),
            "kb" => Some(1_000),
            "mb" => Some(1_000_000),
            "gb" => Some(1_000_000_000),
            _ => None,
        };
        match number
            .trim()
            .parse::<f64>()
            .ok()
            .zip(scale)
            .map(|(number, scale)| (number * scale as f64) as usize)
        {
            Some(bytes) if (KIB..=64 * GIB).contains(&bytes) => Ok(Size(bytes)),
            Some(_) => Err(format!("{text} is not between 1 KiB and 64 GiB")),
            None => Err(format!("{text:?} is not a size; write it like \"64 MiB\"")),
        }
    }
}

#[derive(Clone, Copy, Deserialize)]
#[serde(try_from = "Size")]
struct RingSize(usize);

impl TryFrom<Size> for RingSize {
    type Error = &'static str;

    fn try_from(Size(bytes): Size) -> Result<RingSize, &'static str> {
        let is_valid = bytes.is_power_of_two() && (MIB..=GIB).contains(&bytes);
        is_valid
            .then_some(RingSize(bytes))
            .ok_or("the ring's size is a power of two from 1 MiB to 1 GiB")
    }
}
