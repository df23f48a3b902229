//! The test that every program makes first: is this task one that the user named?

use aya_ebpf::{
    helpers::{bpf_get_current_pid_tgid, bpf_get_current_task},
    macros::map,
    maps::{Array, CgroupArray, HashMap},
};
use pathprobe_abi::Field;

use crate::{
    kernel::{self, Object, setting},
    rules,
};

#[map]
static SCOPE_CGROUP: CgroupArray = CgroupArray::with_max_entries(1, 0);

#[map]
pub static SCOPE_PIDS: HashMap<u32, u8> = HashMap::with_max_entries(32768, 0);

/// The reader sets this while it is overloaded.
#[map]
static SHEDDING: Array<u32> = Array::with_max_entries(1, 0);

/// How deep the loader's own pid namespace may be nested.
const MAX_PID_LEVELS: u64 = 4;
/// `struct upid` is an `int` and a pointer to its namespace.
const UPID_SIZE: u64 = 16;

#[inline(always)]
pub fn is_cgroup() -> bool {
    setting(|settings| &settings.scope_is_cgroup) != 0
}

#[inline(always)]
pub fn holds_current_task() -> bool {
    encloses_current_task() && !is_the_service() && rules::admit_current_task()
}

#[inline(always)]
fn is_the_service() -> bool {
    let pid = setting(|settings| &settings.service_pid);
    pid != 0 && pid == current_pid()
}

/// Whether the task is in the scope before the rules narrow it.
#[inline(always)]
pub fn encloses_current_task() -> bool {
    if is_cgroup() {
        SCOPE_CGROUP.current_task_under_cgroup(0) == Ok(true)
    } else {
        SCOPE_PIDS.get_ptr(current_pid()).is_some()
    }
}

/// Whether new connections are left alone.
#[inline(always)]
pub fn is_shedding() -> bool {
    SHEDDING.get(0).is_some_and(|flag| *flag != 0)
}

#[inline(always)]
pub fn current_task() -> Object {
    // SAFETY: the helper has no preconditions.
    Object(unsafe { bpf_get_current_task() })
}

#[inline(always)]
pub fn current_pid() -> u32 {
    pid_of_thread(bpf_get_current_pid_tgid())
}

/// The current process, given what `bpf_get_current_pid_tgid` returned.
#[inline(always)]
pub fn pid_of_thread(thread: u64) -> u32 {
    if setting(|settings| &settings.pid_namespace) == 0 {
        (thread >> 32) as u32
    } else {
        pid_of(current_task())
    }
}

/// The task's process id as the loader sees it, or 0 if the loader cannot see the task.
#[inline(never)]
pub fn pid_of(task: Object) -> u32 {
    match setting(|settings| &settings.pid_namespace) {
        0 => task.read(Field::TaskProcessId),
        namespace => pid_in_namespace(task, namespace),
    }
    .unwrap_or(0)
}

#[inline(always)]
fn pid_in_namespace(task: Object, wanted: u32) -> Option<u32> {
    let pid = task.follow(Field::TaskLeader)?.follow(Field::TaskPid)?;
    let deepest = u64::from(pid.read::<u32>(Field::PidLevel)?);
    let numbers = pid.0 + kernel::offset(Field::PidNumbers)?;
    for level in 1..=MAX_PID_LEVELS {
        if level > deepest {
            break;
        }
        let upid = numbers + level * UPID_SIZE;
        let namespace = Object(kernel::read_at(upid + 8)?);
        if namespace.read(Field::PidNamespaceInode) == Some(wanted) {
            return kernel::read_at(upid);
        }
    }
    None
}
