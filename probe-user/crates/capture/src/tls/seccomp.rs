//! Whether a uretprobe could get a process killed.
//!
//! From Linux 6.11 a uretprobe's trampoline makes a system call. Until 6.12.14 and 6.13.3 that call
//! went through the process's seccomp filter, which does not know it. Distributions backport both
//! changes, so children of our own find out.

use aya::util::KernelVersion;
use libc::{BPF_ABS, BPF_JEQ, BPF_JMP, BPF_K, BPF_LD, BPF_RET, BPF_W, sock_filter, sock_fprog};
use nix::{
    errno::Errno,
    sys::wait::{WaitStatus, waitpid},
    unistd::{ForkResult, fork},
};

const URETPROBE_CALL: u32 = 335;
/// An error that only our filter gives.
const FILTERED: Errno = Errno::EDOM;

pub fn filters_uretprobes() -> bool {
    // A filter that we are under ourselves may hide the call, so the version counts too.
    let has_call = KernelVersion::current()
        .is_ok_and(|kernel| kernel >= KernelVersion::new(6, 11, 0))
        || call_in_child(URETPROBE_CALL, false) != Some(Errno::ENOSYS);
    has_call && call_in_child(URETPROBE_CALL, true) == Some(FILTERED)
}

/// The error that a system call gives in a child, which has a filter against it if `filtered`.
/// `None` if the kernel ran it: made from anywhere but a trampoline, it raises SIGILL.
fn call_in_child(number: u32, filtered: bool) -> Option<Errno> {
    let rule = |code: u32, k, jf| sock_filter { code: code as u16, jt: 0, jf, k };
    let mut rules = [
        rule(BPF_LD | BPF_W | BPF_ABS, 0, 0),
        rule(BPF_JMP | BPF_JEQ | BPF_K, number, 1),
        rule(BPF_RET | BPF_K, libc::SECCOMP_RET_ERRNO | FILTERED as u32, 0),
        rule(BPF_RET | BPF_K, libc::SECCOMP_RET_ALLOW, 0),
    ];
    let filter = sock_fprog { len: rules.len() as u16, filter: rules.as_mut_ptr() };
    extern "C" fn leave(_: i32) {
        // SAFETY: `_exit` may be called in a signal handler.
        unsafe { libc::_exit(0) }
    }
    // SAFETY: the child only makes system calls, and `filter` outlives them.
    let child = unsafe {
        match fork() {
            Ok(ForkResult::Parent { child }) => child,
            Ok(ForkResult::Child) => {
                libc::signal(libc::SIGILL, leave as *const () as libc::sighandler_t);
                if filtered {
                    libc::prctl(libc::PR_SET_NO_NEW_PRIVS, 1, 0, 0, 0);
                    libc::prctl(libc::PR_SET_SECCOMP, libc::SECCOMP_MODE_FILTER, &raw const filter);
                }
                let failed = libc::syscall(number.into()) < 0;
                libc::_exit(if failed { Errno::last_raw() } else { 0 })
            }
            // What cannot be ruled out is taken to be so.
            Err(_) => return Some(FILTERED),
        }
    };
    match waitpid(child, None) {
        Ok(WaitStatus::Exited(_, code)) => (code != 0).then(|| Errno::from_raw(code)),
        _ => Some(FILTERED),
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_call_that_the_kernel_filters_is_told_from_one_that_it_runs() {
        let number = libc::SYS_getpid as u32;
        assert_eq!(
            [true, false].map(|filtered| call_in_child(number, filtered)),
            [Some(FILTERED), None]
        );
    }
}
