//! The families of probes: what each needs of the kernel, and what is lost without it.

use std::{fs::File, path::Path};

use aya::{
    Ebpf,
    programs::{
        BtfTracePoint, CgroupAttachMode, CgroupSkb, CgroupSkbAttachType, Iter, KProbe, Program,
        ProgramError, SchedClassifier, UProbe,
    },
};
use pathprobe_abi::Field::{self, *};
use pathprobe_model::FeatureStatus;

use crate::{btf::KernelTypes, error::describe};

pub struct Feature {
    pub name: &'static str,
    loses: &'static str,
    after: Option<&'static str>,
    fields: &'static [Field],
    /// The first way that works is used. Each has a description and its programs.
    ways: &'static [(&'static str, &'static [Hook])],
}

enum Hook {
    Tracepoint(&'static str, &'static str),
    Kprobe(&'static str, &'static str),
    Packets(&'static str, CgroupSkbAttachType),
    /// These four are only loaded here, and attached by the code that knows where or when.
    LaterTracepoint(&'static str, &'static str),
    Classifier(&'static str),
    Uprobe(&'static str),
    Iterator(&'static str),
}

pub const PROCESSES: &str = "processes";
pub const SOCKETS: &str = "sockets";
pub const PACKETS: &str = "plaintext";
pub const READS: &str = "reads";
pub const RETRANSMITS: &str = "retransmits";
pub const SWEEP: &str = "existing_sockets";
pub const WIRE: &str = "wire";
pub const TLS: &str = "tls";
pub const STDIO: &str = "stdio";
pub const STDIO_PROGRAM: &str = "stdio_transfer";
/// These are loaded only when a library needs them, or by `doctor`.
pub const ON_DEMAND: [&str; 2] = ["go_tls", "return_sites"];

/// In the order of attaching.
pub const ALL: &[Feature] = &[
    Feature {
        name: PROCESSES,
        loses: "commands, names of short-lived processes, and new children of a --pid scope",
        after: None,
        fields: &[
            TaskThreadId,
            TaskProcessId,
            TaskLeader,
            TaskStarted,
            TaskMemory,
            TaskSignal,
            TaskExitCode,
            SignalLive,
            MemoryArgumentsStart,
            MemoryArgumentsEnd,
            ExecInterpreter,
        ],
        ways: &[(
            "tracepoints",
            &[
                Hook::Tracepoint("process_exit", "sched_process_exit"),
                Hook::Tracepoint("process_fork", "sched_process_fork"),
                Hook::Tracepoint("process_exec", "sched_process_exec"),
            ],
        )],
    },
    Feature {
        name: SOCKETS,
        loses: "all TCP facts, plain HTTP, and the socket of each TLS call",
        after: None,
        fields: &[
            SockFamily,
            SockCookie,
            SockNet,
            SockLocalPort,
            SockRemotePort,
            SockLocalV4,
            SockRemoteV4,
            SockProtocol,
            SockType,
            NetInode,
            TcpReceiveNext,
            TcpSendNext,
        ],
        ways: &[(
            "tracepoints",
            &[
                Hook::Tracepoint("tcp_destroyed", "tcp_destroy_sock"),
                Hook::Tracepoint("tcp_destroyed_nested", "tcp_destroy_sock"),
                Hook::Tracepoint("tcp_state", "inet_sock_set_state"),
                Hook::Tracepoint("tcp_state_nested", "inet_sock_set_state"),
            ],
        )],
    },
    Feature {
        name: "ipv6",
        loses: "IPv6 sockets",
        after: Some(SOCKETS),
        fields: &[SockLocalV6, SockRemoteV6],
        ways: &[("with sockets", &[])],
    },
    Feature {
        name: "rtt",
        loses: "round-trip times",
        after: Some(SOCKETS),
        fields: &[TcpSmoothedRtt],
        ways: &[("with sockets", &[])],
    },
    Feature {
        name: "volume",
        loses: "each connection's bytes and segments",
        after: Some(SOCKETS),
        fields: &[TcpBytesAcked, TcpBytesReceived, TcpSegmentsOut],
        ways: &[("with sockets", &[])],
    },
    Feature {
        name: PACKETS,
        loses: "plain HTTP, time unread, and the socket of each TLS call",
        after: Some(SOCKETS),
        fields: &[],
        ways: &[(
            "cgroup_skb",
            &[
                Hook::Packets("plaintext_in", CgroupSkbAttachType::Ingress),
                Hook::Packets("plaintext_out", CgroupSkbAttachType::Egress),
            ],
        )],
    },
    Feature {
        name: READS,
        loses: "time unread, and RTT and jitter in the course of a call",
        after: Some(SOCKETS),
        fields: &[TcpCopied],
        ways: &[("tracepoint", &[Hook::Tracepoint("tcp_read", "tcp_rcv_space_adjust")])],
    },
    Feature {
        name: "accepts",
        loses: "nothing",
        after: Some(SOCKETS),
        fields: &[],
        ways: &[
            ("kprobe", &[Hook::Kprobe("tcp_accepted", "inet_csk_accept")]),
            ("first reader, as there are no kprobes", &[]),
        ],
    },
    Feature {
        name: RETRANSMITS,
        loses: "retransmits",
        after: Some(SOCKETS),
        fields: &[TcpRetransmits],
        ways: &[
            (
                "kprobes",
                &[
                    Hook::Kprobe("tcp_resend_return", "__tcp_retransmit_skb"),
                    Hook::Kprobe("tcp_resend_entry", "__tcp_retransmit_skb"),
                ],
            ),
            ("tracepoint", &[Hook::Tracepoint("tcp_resent", "tcp_retransmit_skb")]),
        ],
    },
    Feature {
        name: "resets",
        loses: "resets",
        after: Some(SOCKETS),
        fields: &[],
        ways: &[(
            "tracepoints",
            &[
                Hook::Tracepoint("tcp_reset_in", "tcp_receive_reset"),
                Hook::Tracepoint("tcp_reset_out", "tcp_send_reset"),
            ],
        )],
    },
    Feature {
        name: SWEEP,
        loses: "sockets and listeners that are older than the recording",
        after: Some(SOCKETS),
        fields: &[SockState, SockSocket, SocketFile, FileInode, InodeNumber],
        ways: &[("iterator", &[Hook::Iterator("tcp_sweep")])],
    },
    Feature {
        name: WIRE,
        loses: "inbound gaps, jitter, duplicates and zero windows",
        after: Some(SOCKETS),
        fields: &[],
        ways: &[("TC", &[Hook::Classifier("pathprobe_in"), Hook::Classifier("pathprobe_out")])],
    },
    Feature {
        name: TLS,
        loses: "all calls over TLS",
        after: None,
        fields: &[],
        ways: &[("uprobes", &[Hook::Uprobe("tls_entry"), Hook::Uprobe("tls_return")])],
    },
    Feature {
        name: ON_DEMAND[0],
        loses: "Go programs' calls over TLS",
        after: Some(TLS),
        fields: &[],
        ways: &[(
            "uprobes",
            &[
                Hook::Uprobe("go_record"),
                Hook::Uprobe("go_read_entry"),
                Hook::Uprobe("go_read_return"),
            ],
        )],
    },
    Feature {
        name: ON_DEMAND[1],
        loses: "calls over TLS wherever a uretprobe is not safe",
        after: Some(TLS),
        fields: &[],
        ways: &[("uprobes", &[Hook::Uprobe("tls_return_site")])],
    },
    Feature {
        name: STDIO,
        loses: "MCP over standard input and output",
        after: None,
        fields: &[
            TaskFiles,
            FilesTable,
            TableFiles,
            FileInode,
            InodeNumber,
            InodeMode,
            FilePrivate,
            SocketSock,
            SockFamily,
        ],
        ways: &[("tracepoint", &[Hook::LaterTracepoint(STDIO_PROGRAM, "sys_exit")])],
    },
];

pub fn is_available(statuses: &[FeatureStatus], name: &str) -> bool {
    statuses.iter().any(|status| status.name == name && status.available)
}

/// The program called `name`, as the type that it is known to have.
pub fn program<'a, P>(ebpf: &'a mut Ebpf, name: &str) -> Result<&'a mut P, ProgramError>
where
    &'a mut P: TryFrom<&'a mut Program, Error = ProgramError>,
{
    ebpf.program_mut(name).ok_or(ProgramError::InvalidName { name: name.to_owned() })?.try_into()
}

/// Attaches the packet programs, which are loaded, to one more cgroup.
pub fn attach_packets(ebpf: &mut Ebpf, cgroup: &File) -> Result<(), ProgramError> {
    let hooks = ALL.iter().flat_map(|feature| feature.ways).flat_map(|(_, hooks)| *hooks);
    for hook in hooks {
        if let Hook::Packets(name, direction) = *hook {
            program::<CgroupSkb>(ebpf, name)?.attach(
                cgroup,
                direction,
                CgroupAttachMode::Single,
            )?;
        }
    }
    Ok(())
}

impl Feature {
    /// Attaches this family. A failure is reported in the result, and harms no other family.
    pub fn attach(
        &self,
        ebpf: &mut Ebpf,
        types: &KernelTypes,
        cgroup: &File,
        earlier: &[FeatureStatus],
    ) -> FeatureStatus {
        let (available, detail) = match self.try_attach(ebpf, types, cgroup, earlier) {
            Ok(way) => (true, way.to_owned()),
            Err(cause) => (false, format!("{cause}. Lost: {}", self.loses)),
        };
        FeatureStatus { name: self.name.to_owned(), available, detail }
    }

    /// Its status while it is left out to stay within the overhead budget.
    pub fn detached(&self) -> FeatureStatus {
        let detail = format!("it is detached, as the probes cost too much. Lost: {}", self.loses);
        FeatureStatus { name: self.name.to_owned(), available: false, detail }
    }

    fn try_attach(
        &self,
        ebpf: &mut Ebpf,
        types: &KernelTypes,
        cgroup: &File,
        earlier: &[FeatureStatus],
    ) -> Result<&'static str, String> {
        if let Some(needed) = self.after.filter(|needed| !is_available(earlier, needed)) {
            return Err(format!("it needs the {needed} probes"));
        }
        let missing = types.missing(self.fields);
        if !missing.is_empty() {
            return Err(format!("the kernel's BTF lacks {}", missing.join(", ")));
        }
        let mut cause = String::new();
        for (way, hooks) in self.ways {
            match hooks.iter().try_for_each(|hook| hook.attach(ebpf, types, cgroup)) {
                Ok(()) => return Ok(way),
                Err(error) => cause = error,
            }
            tracing::debug!("{} by {way}: {cause}", self.name);
        }
        Err(cause)
    }
}

impl Hook {
    fn attach(&self, ebpf: &mut Ebpf, types: &KernelTypes, cgroup: &File) -> Result<(), String> {
        let (name, source) = match *self {
            Hook::Kprobe(name, _) => (name, Some("kprobe")),
            Hook::Uprobe(name) => (name, Some("uprobe")),
            Hook::Tracepoint(name, _)
            | Hook::LaterTracepoint(name, _)
            | Hook::Packets(name, _)
            | Hook::Classifier(name)
            | Hook::Iterator(name) => (name, None),
        };
        // Without this, aya would fall back to tracefs, whose probes outlive a killed process.
        if let Some(source) = source
            && !Path::new("/sys/bus/event_source/devices").join(source).exists()
        {
            return Err(format!("this kernel has no {source}s"));
        }
        self.load(ebpf, types, cgroup).map_err(|error| format!("{name}: {}", describe(&error)))
    }

    fn load(
        &self,
        ebpf: &mut Ebpf,
        types: &KernelTypes,
        cgroup: &File,
    ) -> Result<(), ProgramError> {
        match *self {
            Hook::Tracepoint(name, tracepoint) => {
                let program: &mut BtfTracePoint = program(ebpf, name)?;
                program.load(tracepoint, &types.btf)?;
                program.attach().map(drop)
            }
            Hook::Kprobe(name, function) => {
                let program: &mut KProbe = program(ebpf, name)?;
                program.load()?;
                program.attach(function, 0).map(drop)
            }
            Hook::Packets(name, direction) => {
                let program: &mut CgroupSkb = program(ebpf, name)?;
                program.load()?;
                // A link always runs beside other programs, and takes no flag to say so.
                program.attach(cgroup, direction, CgroupAttachMode::Single).map(drop)
            }
            Hook::LaterTracepoint(name, tracepoint) => {
                program::<BtfTracePoint>(ebpf, name)?.load(tracepoint, &types.btf)
            }
            Hook::Classifier(name) => program::<SchedClassifier>(ebpf, name)?.load(),
            Hook::Uprobe(name) => program::<UProbe>(ebpf, name)?.load(),
            Hook::Iterator(name) => program::<Iter>(ebpf, name)?.load("tcp", &types.btf),
        }
    }
}
