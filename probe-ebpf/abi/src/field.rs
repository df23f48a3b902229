//! The kernel structure members that the programs read.
//!
//! rustc emits no CO-RE relocations, so the loader looks each member up in the running kernel's
//! BTF and passes the offsets in a global.

/// The offset of a member that this kernel lacks. Nothing is ever read at it.
pub const MISSING: u32 = u32::MAX;

/// Byte offsets, indexed by [`Field`].
pub type Offsets = [u32; Field::ALL.len()];

macro_rules! fields {
    ($($variant:ident = $path:literal,)*) => {
        /// A member of a kernel structure.
        #[derive(Clone, Copy, Debug, PartialEq, Eq)]
        pub enum Field {
            $($variant,)*
        }

        impl Field {
            pub const ALL: &'static [Field] = &[$(Field::$variant,)*];

            /// The structure's name, then the members that lead to this one, joined by dots.
            pub const fn path(self) -> &'static str {
                match self {
                    $(Field::$variant => $path,)*
                }
            }
        }
    };
}

fields! {
    SockFamily = "sock.__sk_common.skc_family",
    SockState = "sock.__sk_common.skc_state",
    SockCookie = "sock.__sk_common.skc_cookie",
    SockNet = "sock.__sk_common.skc_net",
    SockLocalPort = "sock.__sk_common.skc_num",
    SockRemotePort = "sock.__sk_common.skc_dport",
    SockLocalV4 = "sock.__sk_common.skc_rcv_saddr",
    SockRemoteV4 = "sock.__sk_common.skc_daddr",
    SockLocalV6 = "sock.__sk_common.skc_v6_rcv_saddr",
    SockRemoteV6 = "sock.__sk_common.skc_v6_daddr",
    SockProtocol = "sock.sk_protocol",
    SockType = "sock.sk_type",
    SockSocket = "sock.sk_socket",
    UnixPeer = "unix_sock.peer",
    SocketFile = "socket.file",
    SocketSock = "socket.sk",
    FilePrivate = "file.private_data",
    FileInode = "file.f_inode",
    FileDentry = "file.f_path.dentry",
    DentryName = "dentry.d_name.name",
    InodeNumber = "inode.i_ino",
    InodeMode = "inode.i_mode",
    NetInode = "net.ns.inum",
    TcpReceiveNext = "tcp_sock.rcv_nxt",
    TcpSendNext = "tcp_sock.snd_nxt",
    TcpCopied = "tcp_sock.copied_seq",
    TcpSmoothedRtt = "tcp_sock.srtt_us",
    TcpRetransmits = "tcp_sock.total_retrans",
    TcpSpurious = "tcp_sock.dsack_dups",
    TcpSegmentsOut = "tcp_sock.segs_out",
    TcpBytesAcked = "tcp_sock.bytes_acked",
    TcpBytesReceived = "tcp_sock.bytes_received",
    TaskThreadId = "task_struct.pid",
    TaskProcessId = "task_struct.tgid",
    TaskLeader = "task_struct.group_leader",
    TaskPid = "task_struct.thread_pid",
    TaskStarted = "task_struct.start_boottime",
    TaskMemory = "task_struct.mm",
    TaskSignal = "task_struct.signal",
    TaskExitCode = "task_struct.exit_code",
    TaskFiles = "task_struct.files",
    FilesTable = "files_struct.fdt",
    TableFiles = "fdtable.fd",
    SignalLive = "signal_struct.live",
    MemoryArgumentsStart = "mm_struct.arg_start",
    MemoryArgumentsEnd = "mm_struct.arg_end",
    MemoryProgram = "mm_struct.exe_file",
    ExecInterpreter = "linux_binprm.interp",
    PidLevel = "pid.level",
    PidNumbers = "pid.numbers",
    PidNamespaceInode = "pid_namespace.ns.inum",
}
