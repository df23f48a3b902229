//! The command line. It is a public interface: add to it, and rename nothing.

use std::{ffi::OsString, fmt, path::PathBuf};

use clap::{Args, Parser, Subcommand, ValueEnum};
use serde::{Deserialize, Serialize};

use crate::commands;

/// Records AI agents' model calls and TCP facts with eBPF, and shows each execution sequence as a
/// pathway.
#[derive(Parser)]
#[command(name = "pathprobe", version, max_term_width = 100)]
pub struct Cli {
    #[command(subcommand)]
    pub command: Command,
    /// A TOML file with agent names, scope rules, redaction patterns, limits and the service's settings
    #[arg(long, global = true, value_name = "FILE", env = "PATHPROBE_CONFIG", display_order = 101)]
    pub config: Option<PathBuf>,
    /// The store's directory [default: ~/.local/share/pathprobe, or the service's /var/lib/pathprobe]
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
    /// Record as a service, with retention, Prometheus metrics and OTLP traces
    #[command(override_usage = "pathprobe run [OPTIONS] -- COMMAND...\n       \
        pathprobe run [OPTIONS] [--pid N | --cgroup PATH | --unit NAME | --container ID | --host]")]
    Run(Run),
    /// Detach the service's probes, until `resume`
    Pause,
    /// Attach the service's probes again
    Resume,
    /// Work with a config file
    #[command(subcommand)]
    Config(ConfigCommand),
    /// Read a bundle, or a pcap or pcapng file as a recording. It needs no root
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
    Cert(Box<commands::cert::Options>),
    /// Experiments, which call a model that you name
    #[command(subcommand)]
    Lab(Lab),
    /// Write pathways as signed evidence, as a document, or for other programs
    Export(commands::export::Options),
    /// Check that nothing in a bundle, or in the store, has been changed. It needs no root
    Verify(commands::verify::Options),
    /// Erase pathways' content for good. Their steps stay, and the store still verifies
    Erase(commands::erase::Options),
    /// Keep pathways from retention and erasure: legal holds
    #[command(subcommand)]
    Hold(commands::hold::Command),
    /// The key that signs the store
    #[command(subcommand)]
    Key(commands::key::Command),
    /// Serve the web page and the API for a store. It needs no root
    Serve(commands::serve::Options),
    /// Remove the TC filters that a killed pathprobe has left, as it does before Linux 6.6
    Clean,
    /// Print the completions for a shell
    Completions { shell: clap_complete::Shell },
    /// Write the manual pages into a directory
    #[command(hide = true)]
    Manual { directory: PathBuf },
    #[command(hide = true)]
    Worker,
}

#[derive(Subcommand)]
pub enum ConfigCommand {
    /// Test a file, and the token, certificates and variables that go with it
    Check {
        /// [default: that of --config, else /etc/pathprobe/config.toml]
        file: Option<PathBuf>,
    },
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
#[command(mut_group("Scope", |group| group.required(true)))]
pub struct Record {
    /// Whether messages are stored. Pathways are linked either way [default: full]
    #[arg(long)]
    pub content: Option<Content>,
    #[command(flatten)]
    pub probes: Probes,
    #[command(flatten)]
    pub scope: Scope,
}

#[derive(Args)]
pub struct Run {
    /// Where the web page, the API, /metrics, /healthz and /readyz are served [default: 127.0.0.1:9477]
    #[arg(long, value_name = "ADDR")]
    pub listen: Option<crate::config::Address>,
    /// Whether messages are stored. Pathways are linked either way [default: none]
    #[arg(long)]
    pub content: Option<Content>,
    #[command(flatten)]
    pub probes: Probes,
    #[command(flatten)]
    pub scope: Scope,
}

#[derive(Args)]
pub struct Probes {
    /// Watch packets only on these interfaces [default: all, as they appear]
    #[arg(long, value_name = "LIST", value_delimiter = ',')]
    pub interfaces: Option<Vec<String>>,
    /// Do not look for MCP on pipes, which costs every system call on the host a little
    #[arg(long)]
    pub no_stdio: bool,
}

#[derive(Args)]
pub struct Import {
    /// A bundle, or a file from tcpdump or Wireshark, gzipped or not. `-` is standard input
    pub file: PathBuf,
    /// Whether a capture's messages are stored. Pathways are linked either way [default: full]
    #[arg(long)]
    pub content: Option<Content>,
    #[command(flatten)]
    pub known: commands::verify::Known,
}

#[derive(Args)]
#[group(multiple = false)]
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

impl Scope {
    pub fn is_given(&self) -> bool {
        let Scope { pid, cgroup, unit, container, host, command } = self;
        *host
            || cgroup.is_some()
            || unit.is_some()
            || container.is_some()
            || !pid.is_empty()
            || !command.is_empty()
    }
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, ValueEnum, Serialize, Deserialize)]
#[serde(rename_all = "lowercase")]
pub enum Content {
    Full,
    None,
}

#[derive(Args)]
pub struct List {
    /// Only the latest N pathways
    #[arg(long, value_name = "N")]
    pub limit: Option<usize>,
    #[command(flatten)]
    pub filter: pathprobe_query::Filter,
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
    Trial(commands::lab::Options),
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
