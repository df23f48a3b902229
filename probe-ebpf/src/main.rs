//! pathprobe's kernel programs. They only read, and they test the scope before they read a byte.
//!
//! | Module | Hooks | Gives |
//! |---|---|---|
//! | `process` | BTF tracepoints | forks, execs and exits; follows a pid scope |
//! | `tcp` | BTF tracepoints, kprobes | sockets, their owners and figures |
//! | `sweep` | the TCP iterator | sockets that are older than the recording |
//! | `plaintext` | cgroup_skb | plain HTTP bytes, ClientHellos, arrival in the socket |
//! | `tc` | TC ingress and egress | holes, duplicates, jitter, zero windows |
//! | `tls`, `go` | uprobes | plaintext at the TLS library's boundary |
//! | `stdio` | the `sys_exit` tracepoint | JSON-RPC on pipes and Unix sockets |

#![no_std]
#![no_main]
#![feature(core_intrinsics)]
#![expect(internal_features, reason = "this target has an atomic add, but no type that offers it")]

mod bulk;
mod cost;
mod go;
mod kernel;
mod packet;
mod plaintext;
mod process;
mod ring;
mod rules;
mod scope;
mod socket;
mod stdio;
mod sweep;
mod tc;
mod tcp;
mod tls;
mod trace;

#[unsafe(link_section = "license")]
#[unsafe(no_mangle)]
static LICENSE: [u8; 13] = *b"Dual MIT/GPL\0";

#[panic_handler]
fn panic(_: &core::panic::PanicInfo) -> ! {
    // The verifier rejects any program that can get here.
    loop {}
}
