//! The includes and excludes that narrow the scope. A fact that cannot be read keeps its task out.

use aya_ebpf::{
    bindings::BPF_F_NO_PREALLOC,
    helpers::generated::{
        bpf_get_current_cgroup_id, bpf_get_current_uid_gid, bpf_probe_read_kernel_str,
    },
    macros::map,
    maps::{HashMap, LpmTrie, lpm_trie::Key},
};
use pathprobe_abi::{
    Field, MAX_RULED_CGROUPS, MAX_RULES, PeerKey, ProgramName, Tuple, rules, verdict,
};

use crate::{kernel::setting, scope};

/// Every cgroup that the loader has looked at, by its id.
#[map]
static RULE_CGROUPS: HashMap<u64, u8> =
    HashMap::with_max_entries(MAX_RULED_CGROUPS, BPF_F_NO_PREALLOC);

#[map]
static RULE_USERS: HashMap<u32, u8> = HashMap::with_max_entries(MAX_RULES, BPF_F_NO_PREALLOC);

/// In both tries, an entry also has the verdicts of the shorter ones that hold it.
#[map]
static RULE_PROGRAMS: LpmTrie<ProgramName, u8> =
    LpmTrie::with_max_entries(MAX_RULES, BPF_F_NO_PREALLOC);

#[map]
static RULE_PEERS: LpmTrie<PeerKey, u8> = LpmTrie::with_max_entries(MAX_RULES, BPF_F_NO_PREALLOC);

#[inline(always)]
pub fn has(bits: u32) -> bool {
    setting(|settings| &settings.rules) & bits != 0
}

#[inline(always)]
pub fn admit_current_task() -> bool {
    !has(rules::ON_TASKS) || judge_task() != 0
}

/// One of `ports` is the server's.
#[inline(always)]
pub fn admit_peer(tuple: &Tuple, [one, other]: [u16; 2]) -> bool {
    // SAFETY: `tuple` is a reference.
    !has(rules::PEERS) || unsafe { judge_peer(tuple, one.into(), other.into()) } != 0
}

/// Whether the current task is out only until the loader has looked at its cgroup.
#[inline(always)]
pub fn is_undecided() -> bool {
    has(rules::CGROUPS) && of_cgroup().is_none()
}

#[unsafe(no_mangle)]
#[inline(never)]
extern "C" fn judge_task() -> u32 {
    let mut verdicts = 0;
    if has(rules::CGROUPS) {
        verdicts |= of_cgroup().unwrap_or(verdict::EXCLUDE);
    }
    if has(rules::USERS) {
        // SAFETY: the helper has no preconditions, and the entry is copied at once.
        verdicts |= unsafe { RULE_USERS.get(bpf_get_current_uid_gid() as u32) }.map_or(0, |it| *it);
    }
    if has(rules::PROGRAMS) {
        verdicts |= of_program().unwrap_or(verdict::EXCLUDE);
    }
    verdict::admits(verdicts, has(rules::LISTED_TASKS)).into()
}

#[inline(always)]
fn of_cgroup() -> Option<u8> {
    // SAFETY: the helper has no preconditions, and the entry is copied at once.
    unsafe { RULE_CGROUPS.get(bpf_get_current_cgroup_id()) }.copied()
}

#[inline(always)]
fn of_program() -> Option<u8> {
    const LEN: usize = size_of::<ProgramName>();
    let file = scope::current_task().follow(Field::TaskMemory)?.follow(Field::MemoryProgram)?;
    let name: u64 = file.follow(Field::FileDentry)?.read(Field::DentryName)?;
    let mut key = Key::new(8 * LEN as u32, [0; LEN]);
    // SAFETY: the room is the array's own size, and the helper checks the source.
    let copied = unsafe {
        bpf_probe_read_kernel_str((&raw mut key.data).cast(), LEN as u32, name as *const _)
    };
    (copied > 0).then(|| RULE_PROGRAMS.get(&key).map_or(0, |it| *it))
}

#[unsafe(no_mangle)]
#[inline(never)]
unsafe extern "C" fn judge_peer(tuple: *const Tuple, one: u32, other: u32) -> u32 {
    // SAFETY: the caller gives a valid pointer.
    let Some(tuple) = (unsafe { tuple.as_ref() }) else {
        return 0;
    };
    let bits = 8 * size_of::<PeerKey>() as u32;
    let mut key = Key::new(bits, PeerKey { port: 0, address: tuple.remote });
    let mut verdicts = RULE_PEERS.get(&key).map_or(0, |it| *it);
    for port in [one, other] {
        key.data.port = port.to_be();
        verdicts |= RULE_PEERS.get(&key).map_or(0, |it| *it);
    }
    verdict::admits(verdicts, has(rules::LISTED_PEERS)).into()
}
