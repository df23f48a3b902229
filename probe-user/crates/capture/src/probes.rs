//! The privileged side: loads the kernel programs and keeps them attached. Dropping it detaches
//! them, and so does the death of the process.

use std::{
    fs::{self, File},
    os::{
        fd::{AsFd, AsRawFd, OwnedFd},
        unix::{fs::MetadataExt, net::UnixDatagram},
    },
};

use aya::{
    Ebpf, EbpfLoader, VerifierLogLevel,
    maps::{CgroupArray, HashMap, Map, MapData, MapError},
    programs::BtfTracePoint,
};
use aya_log::EbpfLogger;
use pathprobe_abi::Settings;
use pathprobe_model::{BootTime, FeatureStatus, Status, Tracing};

use crate::{
    CostMeter, Error, Raw, Rules, Scope, Tap, TcMode,
    btf::KernelTypes,
    error::{During, describe},
    features::{self, is_available},
    interfaces::Interfaces,
    preflight, procfs,
    rules::Filter,
    sweep,
    tls::{self, Libraries, Scanner},
};

static OBJECT: &[u8] =
    aya::include_bytes_aligned!("../../../../probe-ebpf/prebuilt/x86_64/pathprobe.o");

/// `PROC_PID_INIT_INO`
const INITIAL_PID_NAMESPACE: u32 = 0xefff_fffc;

#[derive(Clone, Debug, PartialEq)]
pub struct Options {
    /// A power of two.
    pub ring_bytes: u32,
    /// How many are followed at once, which sizes the tables that are allocated whole.
    pub connections: usize,
    /// `None` follows every interface, as it appears.
    pub interfaces: Option<Vec<String>>,
    pub tc: TcMode,
    pub stdio: Stdio,
    pub tracing: Tracing,
    /// Whether to do without uretprobes even where nothing speaks against them.
    pub return_sites: bool,
    pub rules: Rules,
    /// For the service: the process that reads the ring, which is kept out of the scope.
    pub service_pid: Option<u32>,
    /// Families of probes that are left out for their cost.
    pub detached: Vec<String>,
}

/// When pipes and Unix sockets are read, which costs every system call on the host a little.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Stdio {
    Never,
    /// From when a process has them for its standard input and output, as an MCP server does.
    OnceNeeded,
    Always,
}

pub struct Probes {
    ebpf: Ebpf,
    pub(crate) interfaces: Option<Interfaces>,
    libraries: Option<Libraries>,
    pub(crate) features: Vec<FeatureStatus>,
    scope: Scope,
    /// The inode of the scope's cgroup.
    cgroup: u64,
    pub(crate) filter: Filter,
    pub(crate) service_pid: Option<u32>,
    log: EbpfLogger<&'static dyn log::Log>,
    pub(crate) inquiries: UnixDatagram,
    pids: HashMap<MapData, u32, u8>,
    /// Whether the stdio program is loaded, and not yet attached.
    defers_stdio: bool,
}

impl Probes {
    pub fn attach(scope: Scope, options: &Options) -> Result<(Probes, Tap), Error> {
        let is_wanted = |name: &str| {
            !features::ON_DEMAND.contains(&name)
                && (options.stdio != Stdio::Never || name != features::STDIO)
        };
        Probes::attach_some(scope, options, is_wanted)
    }

    pub(crate) fn attach_some(
        scope: Scope,
        options: &Options,
        is_wanted: impl Fn(&str) -> bool,
    ) -> Result<(Probes, Tap), Error> {
        let types = KernelTypes::read();
        preflight::architecture()?;
        preflight::privileges()?;
        let types = types?;
        let mut ebpf = load(&types, settings(&scope, options)?, options.connections)?;
        let filter = Filter::apply(&options.rules, &ebpf, &types)?;
        let (cgroup, inode) = set_cgroup(&mut ebpf, &scope)?;
        let mut statuses = Vec::new();
        for feature in features::ALL.iter().filter(|feature| is_wanted(feature.name)) {
            statuses.push(match options.detached.iter().any(|name| name == feature.name) {
                true => feature.detached(),
                false => feature.attach(&mut ebpf, &types, &cgroup, &statuses),
            });
        }
        if ![features::SOCKETS, features::TLS].iter().any(|name| is_available(&statuses, name)) {
            let failed = statuses.iter().find(|status| !status.available);
            return Err(Error::NothingAttached(
                failed.map(|status| status.detail.clone()).unwrap_or_default(),
            ));
        }

        statuses.extend(preflight::discovery());
        let (tap, inquiries) = Tap::new(&ebpf, &statuses, options)?;
        let mut probes = Probes {
            interfaces: is_available(&statuses, features::WIRE)
                .then(|| Interfaces::new(options.interfaces.clone(), options.tc))
                .transpose()?,
            libraries: is_available(&statuses, features::TLS)
                .then(|| Libraries::new(&mut ebpf, options.return_sites))
                .transpose()?,
            pids: take_map(&mut ebpf, "SCOPE_PIDS")?,
            defers_stdio: is_available(&statuses, features::STDIO),
            features: statuses,
            log: EbpfLogger::init(&mut ebpf).during("open the kernel programs' log")?,
            filter,
            service_pid: options.service_pid,
            ebpf,
            scope,
            cgroup: inode,
            inquiries,
        };
        probes.follow_interfaces();
        if options.stdio == Stdio::Always {
            probes.attach_stdio();
        }
        // The scope is filled last, so that no socket is followed by only some of the probes. A
        // child that is forked during the first pass, before its parent is in, is in the second.
        if probes.is_pid_scope() {
            probes.add_processes();
            probes.add_processes();
        }
        probes.sweep_sockets();
        Scanner::default().scan(&probes.processes(), |file| probes.consider(file).is_some());
        Ok((probes, tap))
    }

    /// Probes the system's TLS libraries before any process in scope has loaded them.
    pub fn attach_ahead(&mut self) {
        for file in tls::system_libraries().iter().flat_map(File::open) {
            if let Some(libraries) = &mut self.libraries {
                libraries.keep(&mut self.ebpf, &file);
            }
        }
    }

    /// Costs are measured only for the service.
    pub fn cost_meter(&mut self) -> Result<CostMeter, Error> {
        CostMeter::new(&mut self.ebpf, self.libraries.is_some())
    }

    /// Passes on what the kernel programs have logged.
    pub(crate) fn flush_log(&mut self) {
        self.log.flush();
    }

    /// Lets go of the TLS libraries that are no longer in use. All that are must have been
    /// considered since `since`.
    pub(crate) fn release_libraries(&mut self, since: BootTime) {
        self.libraries.iter_mut().for_each(|libraries| libraries.release(since));
    }

    pub(crate) fn follow_interfaces(&mut self) {
        if let Some(interfaces) = &mut self.interfaces {
            interfaces.follow(&mut self.ebpf);
        }
    }

    /// Attaches the stdio program if `pid` may serve MCP.
    pub(crate) fn consider_process(&mut self, pid: u32) {
        if self.defers_stdio && procfs::is_piped(pid) {
            self.attach_stdio();
        }
    }

    pub(crate) fn attach_stdio(&mut self) {
        if !std::mem::take(&mut self.defers_stdio) {
            return;
        }
        let program = features::program::<BtfTracePoint>(&mut self.ebpf, features::STDIO_PROGRAM);
        let status = self.features.iter_mut().find(|status| status.name == features::STDIO);
        if let (Err(error), Some(status)) = (program.and_then(BtfTracePoint::attach), status) {
            (status.available, status.detail) = (false, describe(&error));
        }
    }

    /// A unit or a container that restarts has a new cgroup in the same place.
    pub(crate) fn follow_cgroup(&mut self) {
        if fs::metadata(&self.scope.cgroup).is_ok_and(|found| found.ino() != self.cgroup) {
            let followed = set_cgroup(&mut self.ebpf, &self.scope).and_then(|(cgroup, inode)| {
                self.cgroup = inode;
                features::attach_packets(&mut self.ebpf, &cgroup).during("follow the new cgroup")
            });
            followed.unwrap_or_else(|error| tracing::warn!("{error}"));
            self.sweep_sockets();
        }
    }

    /// Probes `file`, if it is not probed yet. If it holds a TLS library that we know, returns the
    /// time from which that has been probed.
    pub(crate) fn consider(&mut self, file: &File) -> Option<BootTime> {
        self.libraries.as_mut()?.consider(&mut self.ebpf, file)
    }

    pub(crate) fn processes(&self) -> Vec<u32> {
        let own = [Some(std::process::id()), self.service_pid];
        let mut processes = self.enclosed();
        processes.retain(|&pid| !own.contains(&Some(pid)) && self.filter.admits(pid));
        processes
    }

    /// The processes before the rules narrow them. For a pid scope the kernel's list is used: it
    /// also has orphans, which `/proc` has moved.
    pub(crate) fn enclosed(&self) -> Vec<u32> {
        match self.scope.pids {
            Some(_) => self.pids.keys().flatten().filter(|&pid| procfs::is_running(pid)).collect(),
            None => self.scope.processes(),
        }
    }

    pub(crate) fn is_pid_scope(&self) -> bool {
        self.scope.pids.is_some()
    }

    fn add_processes(&mut self) {
        for pid in self.scope.processes() {
            if let Err(error) = self.pids.insert(pid, 1, 0) {
                tracing::warn!("cannot follow process {pid}: {}", describe(&error));
            }
        }
    }

    /// Adopts the scope's sockets that are not followed yet, and takes a snapshot of the others.
    pub fn sweep_sockets(&mut self) {
        self.sweep(&self.processes());
    }

    /// Applies the rules to new cgroups.
    pub(crate) fn follow_rules(&mut self) {
        match self.filter.follow_cgroups() {
            Ok(early) => self.adopt(&early),
            Err(error) => tracing::warn!("{error}"),
        }
    }

    /// Adopts the sockets that these processes had before the rules let them in, such as a
    /// listener from systemd.
    pub(crate) fn adopt(&mut self, processes: &[u32]) {
        let has_sockets = |&pid: &u32| !procfs::socket_inodes(pid).is_empty();
        let is_admitted = |&pid: &u32| self.filter.narrows_tasks() && self.filter.admits(pid);
        let found: Vec<u32> =
            processes.iter().copied().filter(is_admitted).filter(has_sockets).collect();
        if !found.is_empty() {
            let mut in_scope = self.enclosed();
            in_scope.retain(|pid| found.contains(pid) && self.service_pid != Some(*pid));
            self.sweep(&in_scope);
        }
    }

    fn sweep(&mut self, processes: &[u32]) {
        if is_available(&self.features, features::SWEEP)
            && let Err(error) = sweep::run(&mut self.ebpf, processes)
        {
            tracing::warn!("{error}");
        }
    }

    /// Writes what is attached, and what is not, into `status`.
    pub fn report(&self, status: &mut Status) {
        status.features = self.features.clone();
        if let Some(interfaces) = &self.interfaces {
            interfaces.report(status);
        }
        let why =
            self.libraries.as_ref().and_then(|libraries| libraries.avoids_uretprobes.as_ref());
        let tls = status.features.iter_mut().find(|feature| feature.name == features::TLS);
        if let Some((tls, why)) = tls.zip(why) {
            tls.detail = format!("uprobes, with return sites in place of uretprobes: {why}");
        }
        let stdio = status.features.iter_mut().find(|feature| feature.name == features::STDIO);
        if let Some(stdio) = stdio.filter(|_| self.defers_stdio) {
            stdio.detail =
                "waiting for a process whose standard input and output are pipes".to_owned();
        }
        status.libraries = self.libraries.as_ref().map(Libraries::list).unwrap_or_default();
    }
}

/// Tells the programs the scope's cgroup, and returns it with its inode.
fn set_cgroup(ebpf: &mut Ebpf, scope: &Scope) -> Result<(File, u64), Error> {
    const ACTION: &str = "set the scope";
    let cgroup = File::open(&scope.cgroup).during(format!("open {}", scope.cgroup.display()))?;
    let slot = ebpf.map_mut("SCOPE_CGROUP").ok_or(missing("SCOPE_CGROUP"))?;
    let mut slot: CgroupArray<_> = slot.try_into().during(ACTION)?;
    slot.set(0, cgroup.as_raw_fd(), 0).during(ACTION)?;
    let inode = cgroup.metadata().during(ACTION)?.ino();
    Ok((cgroup, inode))
}

fn settings(scope: &Scope, options: &Options) -> Result<Settings, Error> {
    let pid_namespace = procfs::namespace("pid").during("find the pid namespace")?;
    Ok(Settings {
        ring_bytes: options.ring_bytes.into(),
        scope_is_cgroup: scope.pids.is_none().into(),
        pid_namespace: if pid_namespace == INITIAL_PID_NAMESPACE { 0 } else { pid_namespace },
        net_namespace: procfs::namespace("net").during("find the network namespace")?,
        rules: options.rules.bits(),
        service_pid: options.service_pid.unwrap_or(0),
        tracing: match options.tracing {
            Tracing::None => pathprobe_abi::tracing::NONE,
            Tracing::Headers => pathprobe_abi::tracing::HEADERS,
            Tracing::Full => pathprobe_abi::tracing::FULL,
        },
    })
}

/// Creates the maps. Each program is verified later, by itself.
pub(crate) fn load(
    types: &KernelTypes,
    settings: Settings,
    connections: usize,
) -> Result<Ebpf, Error> {
    // A refused program is verified again for each size of log that proves too small.
    let is_verbose = log::log_enabled!(log::Level::Debug);
    let log_level = if is_verbose { VerifierLogLevel::DEBUG } else { VerifierLogLevel::STATS };
    // Entries age out, and those of closed connections take room until they do.
    let streams = connections.saturating_mul(2).clamp(1 << 14, 1 << 16) as u32;
    EbpfLoader::new()
        .btf(None)
        .verifier_log_level(log_level)
        .override_global("OFFSETS", types.offsets.as_slice(), true)
        .override_global("SETTINGS", &Raw(settings), true)
        .map_max_entries("EVENTS", settings.ring_bytes as u32)
        .map_max_entries("TLS_STREAMS", streams)
        .map_max_entries("TLS_CALLS", streams / 2)
        .map_max_entries("GO_CONNECTIONS", streams)
        .map_max_entries("GO_READS", streams)
        .load(OBJECT)
        .map_err(|error| Error::Load(describe(&error)))
}

/// Takes a map out of the object. Programs that are loaded later need it to stay open.
pub(crate) fn take_map<M>(ebpf: &mut Ebpf, name: &str) -> Result<M, Error>
where
    M: TryFrom<Map, Error = MapError>,
{
    ebpf.take_map(name).ok_or(missing(name))?.try_into().during(format!("open the map {name}"))
}

/// Another handle on a map, which stays in the object.
pub(crate) fn share_map<M>(ebpf: &Ebpf, name: &str) -> Result<M, Error>
where
    M: TryFrom<Map, Error = MapError>,
{
    open_map(map_descriptor(ebpf, name)?)
}

pub(crate) fn open_map<M>(descriptor: OwnedFd) -> Result<M, Error>
where
    M: TryFrom<Map, Error = MapError>,
{
    MapData::from_fd(descriptor)
        .and_then(Map::from_map_data)
        .and_then(M::try_from)
        .during("open a map")
}

pub(crate) fn map_descriptor(ebpf: &Ebpf, name: &str) -> Result<OwnedFd, Error> {
    match ebpf.map(name) {
        Some(
            Map::Array(data)
            | Map::HashMap(data)
            | Map::LpmTrie(data)
            | Map::LruHashMap(data)
            | Map::PerCpuArray(data)
            | Map::RingBuf(data),
        ) => data.fd().as_fd().try_clone_to_owned().during(format!("open the map {name}")),
        _ => Err(missing(name)),
    }
}

fn missing(name: &str) -> Error {
    Error::Load(format!("the object has no map {name}"))
}
