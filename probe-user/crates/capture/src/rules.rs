//! Includes and excludes, which narrow a scope. The kernel programs test them, by tables filled here.

use std::{
    collections::{BTreeMap, HashMap},
    fs,
    net::IpAddr,
    os::{
        fd::{AsFd, BorrowedFd},
        unix::fs::MetadataExt,
    },
    path::Path,
    str::FromStr,
};

use aya::{
    Ebpf,
    maps::{self, LpmTrie, MapData, lpm_trie::Key},
};
use ipnet::{IpNet, Ipv6Net};
use nix::sys::inotify::{AddWatchFlags, InitFlags, Inotify};
use pathprobe_abi::{Field, PeerKey, ProgramName, rules, verdict};
use wildmatch::WildMatch;

use crate::{
    Error, Raw,
    btf::KernelTypes,
    cgroup::{self, Hierarchy},
    error::During,
    features, origin,
    probes::share_map,
    procfs, scope,
};

const ACTION: &str = "apply the scope's includes and excludes";
pub const MAX_RULES: usize = pathprobe_abi::MAX_RULES as usize / 2;

#[derive(Clone, Debug, Default, PartialEq)]
pub struct Rules {
    pub include: RuleSet,
    pub exclude: RuleSet,
}

#[derive(Clone, Debug, Default, PartialEq)]
pub struct RuleSet {
    /// These three are patterns, in which `*` stands for anything.
    pub units: Vec<String>,
    pub cgroups: Vec<String>,
    pub containers: Vec<String>,
    /// File names, each of which may end in `*`.
    pub programs: Vec<String>,
    pub users: Vec<u32>,
    pub peers: Vec<Peer>,
}

/// A network, a server's port, or both.
#[derive(Clone, Copy, Debug, PartialEq)]
pub struct Peer {
    network: Ipv6Net,
    port: u16,
}

/// The rules in force.
pub(crate) struct Filter {
    rules: Rules,
    hierarchy: Hierarchy,
    cgroups: Option<Cgroups>,
}

/// The kernel knows a cgroup by its id, so each new one is out of scope until it has been looked at.
struct Cgroups {
    table: maps::HashMap<MapData, u64, u8>,
    known: HashMap<u64, u8>,
    changes: Inotify,
}

impl FromStr for Peer {
    type Err = String;

    fn from_str(text: &str) -> Result<Peer, String> {
        let network = |text: &str| match text.trim_matches(['[', ']']) {
            "" | "*" => Some(IpNet::V6(Ipv6Net::default())),
            text => text.parse().ok().or(text.parse::<IpAddr>().ok().map(IpNet::from)),
        };
        let with_port = || {
            let (address, port) = text.rsplit_once(':')?;
            Some((network(address)?, port.parse().ok().filter(|&port| port != 0)?))
        };
        let alone = network(text).filter(|_| !text.is_empty()).map(|network| (network, 0));
        let (network, port) = alone.or_else(with_port).ok_or(format!(
            "{text:?} is not a peer; write it like \"10.0.0.0/8\", \"10.1.2.3:443\", \"[::1]:80\" \
             or \":5432\", as names can change their addresses"
        ))?;
        let network = match network {
            IpNet::V4(v4) => Ipv6Net::new_assert(v4.addr().to_ipv6_mapped(), v4.prefix_len() + 96),
            IpNet::V6(v6) => v6,
        };
        Ok(Peer { network: network.trunc(), port })
    }
}

impl RuleSet {
    fn names_cgroups(&self) -> bool {
        !(self.units.is_empty() && self.cgroups.is_empty() && self.containers.is_empty())
    }

    pub fn names_processes(&self) -> bool {
        self.names_cgroups() || !self.programs.is_empty() || !self.users.is_empty()
    }

    /// `path` is within the hierarchy, and starts with `/`.
    fn holds_cgroup(&self, path: &Path) -> bool {
        let fits = |pattern: &str, text: &str| WildMatch::new(pattern).matches(text);
        path.ancestors().any(|cgroup| {
            let name = cgroup.file_name().unwrap_or_default().to_string_lossy();
            let is_container = |id| self.containers.iter().any(|it| fits(&format!("{it}*"), id));
            self.units.iter().any(|unit| fits(&scope::unit_name(unit), &name))
                || self.cgroups.iter().any(|pattern| fits(pattern, &cgroup.to_string_lossy()))
                || origin::container_id(&name).is_some_and(is_container)
        })
    }
}

impl Rules {
    /// For the kernel's settings.
    pub(crate) fn bits(&self) -> u32 {
        let any = |test: fn(&RuleSet) -> bool| test(&self.include) || test(&self.exclude);
        [
            (rules::CGROUPS, any(RuleSet::names_cgroups)),
            (rules::USERS, any(|set| !set.users.is_empty())),
            (rules::PROGRAMS, any(|set| !set.programs.is_empty())),
            (rules::PEERS, any(|set| !set.peers.is_empty())),
            (rules::LISTED_TASKS, self.include.names_processes()),
            (rules::LISTED_PEERS, !self.include.peers.is_empty()),
        ]
        .into_iter()
        .filter_map(|(bit, is_set)| is_set.then_some(bit))
        .sum()
    }

    /// The families of probes that the rest, and these rules, can do without.
    pub fn detachable(&self) -> Vec<&'static str> {
        let mut families =
            vec![features::TLS, features::STDIO, features::WIRE, features::RETRANSMITS];
        // A read shows that a socket has gone to an excluded process, and a hello a TLS call's peer.
        families.extend((self.bits() & rules::ON_TASKS == 0).then_some(features::READS));
        families.extend((self.bits() & rules::PEERS == 0).then_some(features::PACKETS));
        families
    }

    fn verdicts(&self, holds: impl Fn(&RuleSet) -> bool) -> u8 {
        u8::from(holds(&self.include)) * verdict::INCLUDE
            + u8::from(holds(&self.exclude)) * verdict::EXCLUDE
    }

    /// `start` is the start of a name, or a whole one and a zero.
    fn of_program(&self, start: &[u8]) -> u8 {
        self.verdicts(|set| set.programs.iter().any(|rule| start.starts_with(&prefix(rule))))
    }

    fn fill_tables(&self, ebpf: &Ebpf) -> Result<(), Error> {
        let sets = [&self.include, &self.exclude];
        let mut users: maps::HashMap<_, u32, u8> = share_map(ebpf, "RULE_USERS")?;
        for user in sets.iter().flat_map(|set| &set.users) {
            users.insert(user, self.verdicts(|set| set.users.contains(user)), 0).during(ACTION)?;
        }
        let mut programs: LpmTrie<_, ProgramName, u8> = share_map(ebpf, "RULE_PROGRAMS")?;
        for start in sets.iter().flat_map(|set| &set.programs).map(|rule| prefix(rule)) {
            let name = std::array::from_fn(|index| start.get(index).copied().unwrap_or(0));
            let key = Key::new(8 * start.len() as u32, name);
            programs.insert(&key, self.of_program(&start), 0).during(ACTION)?;
        }
        let mut peers: LpmTrie<_, Raw<PeerKey>, u8> = share_map(ebpf, "RULE_PEERS")?;
        for &Peer { network, port } in sets.iter().flat_map(|set| &set.peers) {
            let address = bytemuck::cast(network.addr().octets());
            let peer = Raw(PeerKey { port: u32::from(port).to_be(), address });
            let holds = |rule: &Peer| rule.port == port && rule.network.contains(&network);
            let key = Key::new(u32::BITS + u32::from(network.prefix_len()), peer);
            peers
                .insert(&key, self.verdicts(|set| set.peers.iter().any(holds)), 0)
                .during(ACTION)?;
        }
        Ok(())
    }
}

/// What the names that fit a rule start with, as far as the kernel reads them.
fn prefix(rule: &str) -> Vec<u8> {
    let whole = || [rule.as_bytes(), &[0]].concat();
    let mut start = rule.strip_suffix('*').map_or_else(whole, |start| start.as_bytes().to_vec());
    start.truncate(size_of::<ProgramName>() - 1);
    start
}

impl Filter {
    pub fn apply(rules: &Rules, ebpf: &Ebpf, types: &KernelTypes) -> Result<Filter, Error> {
        let fields =
            [Field::TaskMemory, Field::MemoryProgram, Field::FileDentry, Field::DentryName];
        let missing = types.missing(&fields).join(", ");
        if rules.bits() & rules::PROGRAMS != 0 && !missing.is_empty() {
            let cause = format!("the kernel's BTF lacks {missing}; remove the `executable` rules");
            return Err(Error::System { action: ACTION.to_owned(), cause });
        }
        rules.fill_tables(ebpf)?;
        let mut filter =
            Filter { rules: rules.clone(), hierarchy: Hierarchy::find()?, cgroups: None };
        if rules.bits() & rules::CGROUPS != 0 {
            let flags = InitFlags::IN_CLOEXEC | InitFlags::IN_NONBLOCK;
            let changes = Inotify::init(flags).during("watch for new cgroups")?;
            let table = share_map(ebpf, "RULE_CGROUPS")?;
            filter.cgroups = Some(Cgroups { table, known: HashMap::new(), changes });
            filter.follow_cgroups()?;
        }
        Ok(filter)
    }

    /// Readable when a cgroup has come or gone.
    pub fn changes(&self) -> Option<BorrowedFd<'_>> {
        self.cgroups.as_ref().map(|cgroups| cgroups.changes.as_fd())
    }

    pub fn narrows_tasks(&self) -> bool {
        self.rules.bits() & rules::ON_TASKS != 0
    }

    /// Returns the processes that were in new cgroups already.
    pub fn follow_cgroups(&mut self) -> Result<Vec<u32>, Error> {
        let mut early = Vec::new();
        let Some(Cgroups { table, known, changes }) = &mut self.cgroups else { return Ok(early) };
        while changes.read_events().is_ok() {}
        // A cgroup that is made before its parent is watched is found by the next pass.
        loop {
            let with_id = |path| Some((fs::metadata(&path).ok()?.ino(), path));
            let present: BTreeMap<u64, _> =
                cgroup::tree(&self.hierarchy.mount).into_iter().filter_map(with_id).collect();
            known.retain(|id, _| present.contains_key(id) || table.remove(id).is_err());
            let new: Vec<_> = present.iter().filter(|(id, _)| !known.contains_key(id)).collect();
            if new.is_empty() {
                return Ok(early);
            }
            for (&id, directory) in new {
                let path = self.hierarchy.path_of(directory);
                let verdicts = self.rules.verdicts(|set| set.holds_cgroup(&path));
                table.insert(id, verdicts, 0).during(ACTION)?;
                known.insert(id, verdicts);
                let members = fs::read_to_string(directory.join("cgroup.procs"));
                early.extend(procfs::numbers(&members.unwrap_or_default()));
                match changes
                    .add_watch(directory, AddWatchFlags::IN_CREATE | AddWatchFlags::IN_DELETE)
                {
                    Ok(_) | Err(nix::errno::Errno::ENOENT) => {}
                    Err(errno) => Err(errno)
                        .during("watch for new cgroups; see fs.inotify.max_user_watches")?,
                }
            }
        }
    }

    /// The same test as the kernel's, by what `/proc` says.
    pub fn admits(&self, pid: u32) -> bool {
        let (rules, bits) = (&self.rules, self.rules.bits());
        let of_cgroup = || {
            let path = self.hierarchy.path_of(&self.hierarchy.of_process(pid).ok()?);
            Some(rules.verdicts(|set| set.holds_cgroup(&path)))
        };
        let of_user =
            || procfs::user(pid).map(|uid| rules.verdicts(|set| set.users.contains(&uid)));
        let of_program =
            || procfs::program_name(pid).map(|name| rules.of_program(&[&name[..], &[0]].concat()));
        let tests: [(u32, &dyn Fn() -> Option<u8>); 3] = [
            (rules::CGROUPS, &of_cgroup),
            (rules::USERS, &of_user),
            (rules::PROGRAMS, &of_program),
        ];
        let used = tests.iter().filter(|(bit, _)| bits & bit != 0);
        let verdicts = used.fold(0, |all, (_, test)| all | test().unwrap_or(verdict::EXCLUDE));
        verdict::admits(verdicts, rules.include.names_processes())
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_peer_is_a_network_a_port_or_both() {
        for (text, network, port) in [
            ("10.1.2.3", "::ffff:10.1.2.3/128", 0),
            ("10.1.2.3/8", "::ffff:10.0.0.0/104", 0),
            ("10.0.0.0/8:443", "::ffff:10.0.0.0/104", 443),
            ("2001:db8::80", "2001:db8::80/128", 0),
            ("[2001:db8::/32]:80", "2001:db8::/32", 80),
            (":5432", "::/0", 5432),
            ("*:5432", "::/0", 5432),
        ] {
            assert_eq!(text.parse(), Ok(Peer { network: network.parse().unwrap(), port }));
        }
        for text in ["", "db.internal:5432", "10.1.2.3:0", "10.1.2.3:70000", "10.0.0.0/33"] {
            assert!(text.parse::<Peer>().is_err(), "{text}");
        }
    }

    #[test]
    fn a_cgroup_is_held_with_all_below_it() {
        let words = |text: &str| text.split(' ').map(str::to_owned).collect();
        let (units, cgroups, containers) = (words("db bot-*"), words("/user.slice"), words("5e5e"));
        let set = RuleSet { units, cgroups, containers, ..RuleSet::default() };
        let container = |pair: &str| format!("/docker/{}/init", pair.repeat(32));
        for (path, is_held) in [
            ("/system.slice/db.service/worker", true),
            ("/system.slice/db2.service", false),
            ("/system.slice/bot-7.service", true),
            ("/user.slice/user-1.slice", true),
            ("/user.slices", false),
            (&container("5e"), true),
            (&container("6f"), false),
        ] {
            assert_eq!(set.holds_cgroup(Path::new(path)), is_held, "{path}");
        }
    }
}
