//! The command line. It is a public interface: add to it, and rename nothing.

use std::{ffi::OsString, fmt, path::PathBuf};

use clap::{Args, Parser, Subcommand, ValueEnum};
use serde::Deserialize;

/// Records AI agents' model calls and TCP facts with eBPF, and shows each execution sequence as a
/// pathway.
#[derive(Parser)]
#[command(name = "pathprobe", version, max_term_width = 100)]
pub struct Cli {
    #[command(subcommand)]
    pub command: Command,
    /// A TOML file with agent names, redaction patterns and limits
    #[arg(long, global = true, value_name = "FILE", env = "PATHPROBE_CONFIG", display_order = 101)]
    pub config: Option<PathBuf>,
    /// The store's directory [default: ~/.local/share/pathprobe]
    #[arg(long, global = true, value_name = "DIR", env = "PATHPROBE_STORE", display_order = 100)]
    pub store: Option<PathBuf>,
    /// Log what is being attached, and why a probe failed
    #[arg(short, long, global = true, display_order = 102)]
    pub verbose: bool,
}

#[derive(Subcommand)]
pub enum Command {
    /// Check that this machine can record, and say what is missing
    Doctor(Format),
    /// Record a command, running processes, a cgroup, a unit, a container or the host
    #[command(override_usage = "pathprobe record [OPTIONS] -- COMMAND...\n       \
        pathprobe record [OPTIONS] <--pid N | --cgroup PATH | --unit NAME | --container ID | --host>")]
    Record(Record),
    /// Read a pcap or pcapng file as a recording. It needs no root
    Import(Import),
    /// List pathways, oldest first, or find one by a request id or a business key
    List(List),
    /// Show one pathway as a waterfall
    Show(Show),
    /// Say how one pathway came to its outcome, where the time went and which fault came first
    Explain(Explain),
    /// Retransmits, RTT, jitter and connect time, by process and peer
    Tcp(Tcp),
    /// What a recording captured, lost and could not read
    Status(Status),
    /// Whether a pipeline beats its best agent, and whether it drifts: the CERT metrics
    Cert(Box<crate::commands::cert::Options>),
    /// Experiments, which call a model that you name
    #[command(subcommand)]
    Lab(Lab),
    /// Write pathways for other programs
    Export(Export),
}

#[derive(Args)]
pub struct Format {
    /// Print JSON
    #[arg(long)]
    pub json: bool,
}

#[derive(Args)]
pub struct Runs {
    /// Only this recording, by the number that `record` and `status` print
    #[arg(long, value_name = "N")]
    pub run: Option<u64>,
}

#[derive(Args)]
pub struct Record {
    /// Whether messages are stored. Pathways are linked either way [default: full]
    #[arg(long)]
    pub content: Option<Content>,
    /// Watch packets only on these interfaces [default: all, as they appear]
    #[arg(long, value_name = "LIST", value_delimiter = ',')]
    pub interfaces: Option<Vec<String>>,
    /// Do not look for MCP on pipes, which costs every system call on the host a little
    #[arg(long)]
    pub no_stdio: bool,
    #[command(flatten)]
    pub scope: Scope,
}

#[derive(Args)]
pub struct Import {
    /// From tcpdump or Wireshark, gzipped or not. `-` is standard input
    pub file: PathBuf,
    /// Whether messages are stored. Pathways are linked either way [default: full]
    #[arg(long)]
    pub content: Option<Content>,
}

#[derive(Args)]
#[group(required = true, multiple = false)]
pub struct Scope {
    /// Record a running process and its descendants, until they end or Ctrl-C. May be repeated
    #[arg(long, value_name = "N", value_delimiter = ',')]
    pub pid: Vec<u32>,
    /// Record a cgroup and those below it, until Ctrl-C
    #[arg(long, value_name = "PATH")]
    pub cgroup: Option<PathBuf>,
    /// Record a running systemd unit, also after it restarts, until Ctrl-C
    #[arg(long, value_name = "NAME")]
    pub unit: Option<String>,
    /// Record a running container, by its name, its id or the start of that, until Ctrl-C
    #[arg(long, value_name = "ID")]
    pub container: Option<String>,
    /// Record every process on this host, until Ctrl-C
    #[arg(long)]
    pub host: bool,
    /// Run this and record it, with all that it starts
    #[arg(last = true, value_name = "COMMAND")]
    pub command: Vec<OsString>,
}

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, ValueEnum, Deserialize)]
#[serde(rename_all = "lowercase")]
pub enum Content {
    #[default]
    Full,
    None,
}

#[derive(Args)]
pub struct List {
    /// Only the latest N pathways
    #[arg(long, value_name = "N")]
    pub limit: Option<usize>,
    #[command(flatten)]
    pub filter: crate::filter::Filter,
    #[command(flatten)]
    pub runs: Runs,
    #[command(flatten)]
    pub format: Format,
}

#[derive(Args)]
pub struct Show {
    /// The id of a pathway or of one of its steps, or the start of one
    pub id: String,
    /// Print each call's new messages and its whole answer, and every log line
    #[arg(long)]
    pub full: bool,
    #[command(flatten)]
    pub format: Format,
}

#[derive(Args)]
pub struct Explain {
    /// The id of a pathway or of one of its steps, or the start of one
    pub id: String,
    #[command(flatten)]
    pub format: Format,
}

#[derive(Args)]
pub struct Tcp {
    /// One row for each connection
    #[arg(long)]
    pub connections: bool,
    #[command(flatten)]
    pub runs: Runs,
    #[command(flatten)]
    pub format: Format,
}

#[derive(Args)]
pub struct Status {
    /// One row for each recording, in place of the details of the latest
    #[arg(long, conflicts_with = "run")]
    pub all: bool,
    #[command(flatten)]
    pub runs: Runs,
    #[command(flatten)]
    pub format: Format,
}

#[derive(Subcommand)]
pub enum Lab {
    /// Run CERT's protocol on a recorded pipeline: each agent alone, each pair, the whole chain, and
    /// one request many times
    Trial(crate::commands::lab::Options),
}

#[derive(Args)]
pub struct Export {
    #[arg(long, default_value = "jsonl")]
    pub format: ExportFormat,
    /// Write to this file, readable by its owner only [default: standard output]
    #[arg(long, value_name = "FILE")]
    pub out: Option<PathBuf>,
    /// Pathways to write [default: all]
    #[arg(value_name = "ID", conflicts_with = "run")]
    pub ids: Vec<String>,
    #[command(flatten)]
    pub runs: Runs,
}

#[derive(Clone, Copy, ValueEnum)]
pub enum ExportFormat {
    /// One pathway a line
    Jsonl,
}

/// Marks an error as the caller's mistake, which exits with 2.
#[derive(Debug)]
pub struct WrongCall(pub String);

impl fmt::Display for WrongCall {
    fn fmt(&self, formatter: &mut fmt::Formatter) -> fmt::Result {
        formatter.write_str(&self.0)
    }
}

impl WrongCall {
    pub fn error(message: impl Into<String>) -> anyhow::Error {
        anyhow::Error::msg(WrongCall(message.into()))
    }
}
