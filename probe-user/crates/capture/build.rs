//! Refuses to embed kernel programs that are older than their source.

#[path = "../../../probe-ebpf/fingerprint.rs"]
mod fingerprint;

use std::{fs, io, path::Path};

fn main() -> io::Result<()> {
    let root = Path::new("../../../probe-ebpf");
    for input in fingerprint::INPUTS.into_iter().chain([fingerprint::STORED_AT]) {
        println!("cargo::rerun-if-changed={}", root.join(input).display());
    }
    let stored = fs::read_to_string(root.join(fingerprint::STORED_AT)).unwrap_or_default();
    if stored.trim() != fingerprint::of(root)?.trim() {
        println!("cargo::error=the prebuilt kernel programs are stale: run `cargo xtask ebpf`");
    }
    Ok(())
}
