//! Real SDKs, runtimes and tools, which are too slow to run under emulation.

mod a2a;
mod agents;
mod evidence;
mod import;
mod mcp;
mod providers;
mod service;
mod stacks;
mod transports;
mod unreadable;
mod waits;

/// What stands for the bytes "not really a picture", after its type.
const PICTURE: &str =
    ", 20 bytes, sha256:fe1a4ab1fb6347036bead73597d5d2958b26ac0b96f68ca2f6dcee53a50f297e]";

/// Several SDKs load `cryptography`, which has an OpenSSL linked in.
fn sdk_sandbox() -> anyhow::Result<pathprobe_testbed::Sandbox> {
    pathprobe_testbed::Sandbox::enter()?.with_package("cryptography/hazmat/bindings/_rust*.so")
}
