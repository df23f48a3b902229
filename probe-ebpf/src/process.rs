//! Forks, execs and exits in scope. A process is described here because it may be gone before the
//! user side could look it up.

use aya_ebpf::{
    helpers::generated::{
        bpf_get_current_cgroup_id, bpf_probe_read_kernel_str, bpf_probe_read_user,
    },
    macros::btf_tracepoint,
    programs::BtfTracePointContext,
};
use pathprobe_abi::{
    Exec, Field, MAX_ARGUMENTS, ProcessChange, counter, kind, probe, rules::ON_TASKS,
};

use crate::{
    cost::metered,
    kernel::{Object, now},
    ring, rules,
    scope::{self, SCOPE_PIDS},
};

const SHORT_ARGUMENTS: usize = 1024;

#[repr(C)]
struct WithArguments<const N: usize> {
    exec: Exec,
    arguments: [u8; N],
}

/// `sched_process_fork(struct task_struct *parent, struct task_struct *child)`
#[btf_tracepoint(function = "sched_process_fork")]
fn process_fork(ctx: BtfTracePointContext) -> i32 {
    metered(probe::PROCESSES, || {
        let child = Object(ctx.arg(1));
        if !scope::encloses_current_task() || !child.same(Field::TaskThreadId, Field::TaskProcessId)
        {
            return;
        }
        let change = ProcessChange { parent: scope::current_pid(), ..describe(kind::FORK, child) };
        if !scope::is_cgroup() && SCOPE_PIDS.insert(change.pid, 1, 0).is_err() {
            ring::count(counter::TABLE_FULL, 1);
        }
        if scope::holds_current_task() {
            send(change);
        }
    });
    0
}

/// `sched_process_exec(struct task_struct *task, pid_t old_pid, struct linux_binprm *program)`
#[btf_tracepoint(function = "sched_process_exec")]
fn process_exec(ctx: BtfTracePointContext) -> i32 {
    metered(probe::PROCESSES, || {
        let task = Object(ctx.arg(0));
        if !scope::holds_current_task() {
            // It may have been in scope until now, as each child of systemd is.
            if rules::has(ON_TASKS) && scope::encloses_current_task() {
                send(describe(kind::EXCLUDED, task));
            }
            return;
        }
        let path: u64 = Object(ctx.arg(2)).read(Field::ExecInterpreter).unwrap_or(0);
        let (start, end) = arguments(task).unwrap_or((0, 0));
        let total = end.wrapping_sub(start);
        if total <= SHORT_ARGUMENTS as u64 {
            send_exec::<SHORT_ARGUMENTS>(task, path, start, total);
        } else {
            send_exec::<MAX_ARGUMENTS>(task, path, start, total);
        }
    });
    0
}

#[inline(always)]
fn send_exec<const N: usize>(task: Object, path: u64, start: u64, total: u64) {
    let change = describe(kind::EXEC, task);
    let Some(mut entry) = ring::reserve::<WithArguments<N>>() else {
        return;
    };
    // SAFETY: any bytes are a valid record, and each helper is given at most its array's length.
    unsafe {
        let WithArguments { exec, arguments } = entry.assume_init_mut();
        exec.change = change;
        exec.cgroup = bpf_get_current_cgroup_id();
        let (to, room) = (exec.path.as_mut_ptr().cast(), exec.path.len() as u32);
        bpf_probe_read_kernel_str(to, room, path as *const _);
        let len = core::hint::black_box(total).min(N as u64) as u32;
        let copied = bpf_probe_read_user(arguments.as_mut_ptr().cast(), len, start as *const _);
        exec.arguments_len = if copied == 0 { len } else { 0 };
        exec.arguments_total = total as u32;
    }
    ring::submit(entry);
}

/// `sched_process_exit(struct task_struct *task, ...)`, once for each thread.
#[btf_tracepoint(function = "sched_process_exit")]
fn process_exit(ctx: BtfTracePointContext) -> i32 {
    metered(probe::PROCESSES, || {
        let task = Object(ctx.arg(0));
        // The rules may have admitted it as another user or program. The reader knows whether they did.
        if !scope::encloses_current_task() {
            return;
        }
        let threads =
            task.follow(Field::TaskSignal).and_then(|signal| signal.read(Field::SignalLive));
        if threads == Some(0_u32) {
            let status = task.read(Field::TaskExitCode).unwrap_or(0);
            let change = ProcessChange { status, ..describe(kind::EXIT, task) };
            let _ = SCOPE_PIDS.remove(change.pid);
            send(change);
        }
    });
    0
}

#[inline(always)]
fn arguments(task: Object) -> Option<(u64, u64)> {
    let memory = task.follow(Field::TaskMemory)?;
    Some((memory.read(Field::MemoryArgumentsStart)?, memory.read(Field::MemoryArgumentsEnd)?))
}

#[inline(always)]
fn describe(kind: u8, task: Object) -> ProcessChange {
    let started = task.follow(Field::TaskLeader).and_then(|leader| leader.read(Field::TaskStarted));
    ProcessChange {
        kind,
        _pad: [0; 3],
        pid: scope::pid_of(task),
        time: now(),
        started: started.unwrap_or(0),
        parent: 0,
        status: 0,
    }
}

#[inline(always)]
fn send(change: ProcessChange) {
    if let Some(mut entry) = ring::reserve() {
        entry.write(change);
        ring::submit(entry);
    }
}
