//! A hash of the kernel programs' source. `cargo xtask ebpf` writes it beside the prebuilt object,
//! and the capture crate's build script refuses an object whose source has changed since.

use std::{
    fs, io,
    path::{Path, PathBuf},
};

/// What the object is built from, relative to `probe-ebpf`.
pub const INPUTS: [&str; 5] = ["Cargo.toml", "Cargo.lock", "src", "abi/Cargo.toml", "abi/src"];
pub const STORED_AT: &str = "prebuilt/source.hash";

/// FNV-1a, which is enough to notice an edit and needs no dependency in a build script.
pub fn of(root: &Path) -> io::Result<String> {
    let mut files = Vec::new();
    for input in INPUTS {
        collect(root.join(input), &mut files)?;
    }
    files.sort();
    let mut hash: u64 = 0xcbf2_9ce4_8422_2325;
    for file in files {
        // A checkout with CRLF line ends has the same source.
        for byte in fs::read(file)?.into_iter().filter(|&byte| byte != b'\r') {
            hash = (hash ^ u64::from(byte)).wrapping_mul(0x100_0000_01b3);
        }
    }
    Ok(format!("{hash:016x}\n"))
}

fn collect(path: PathBuf, files: &mut Vec<PathBuf>) -> io::Result<()> {
    if path.is_dir() {
        for entry in fs::read_dir(path)? {
            collect(entry?.path(), files)?;
        }
    } else if path.extension().is_some_and(|end| end == "rs" || end == "toml" || end == "lock") {
        files.push(path);
    }
    Ok(())
}
