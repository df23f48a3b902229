//! Builds the kernel programs into the prebuilt object, so that `cargo build` needs only stable
//! Rust. The same source gives the same bytes in any folder.

#[path = "../../probe-ebpf/fingerprint.rs"]
mod fingerprint;

use std::{
    env, fs,
    path::{Path, PathBuf},
    process::Command,
};

use anyhow::{Context, Result, ensure};
use object::{
    build::elf::{Builder, SectionData},
    elf::SHT_STRTAB,
};
use pathprobe_testbed::{root, tools};

use crate::shell::{Run, cargo, find, once, say};

const RUST: &str = "1.95.0";
const LINKER: &str = "0.10.4";
const TARGET: &str = "bpfel-unknown-none";
const OBJECT: &str = "prebuilt/x86_64/pathprobe.o";
const LIBRARY: &str = "lib/rustlib/src/rust/library";

#[derive(clap::Args)]
pub struct Options {
    /// Change nothing: run clippy, and fail unless the prebuilt object is what the source gives
    #[arg(long)]
    pub check: bool,
}

pub fn run(options: &Options) -> Result<()> {
    let source = root().join("probe-ebpf");
    let library = core_source()?;
    install_linker()?;
    if options.check {
        say("running clippy on the kernel programs");
        bpf_cargo("clippy", &library).args(["--locked", "--", "-Dwarnings"]).run()?;
    }
    say("building the kernel programs");
    bpf_cargo("build", &library).run()?;
    let built = fs::read(output().join(TARGET).join("release/pathprobe"))?;
    let files = [
        (OBJECT, stripped(&built)?),
        (fingerprint::STORED_AT, fingerprint::of(&source)?.into_bytes()),
    ];
    for (name, contents) in files {
        let path = source.join(name);
        if fs::read(&path).is_ok_and(|stored| stored == contents) {
            continue;
        }
        ensure!(
            !options.check,
            "probe-ebpf/{name} is not what the source gives: run `cargo xtask ebpf`"
        );
        fs::create_dir_all(path.parent().context("no folder")?)?;
        fs::write(&path, contents)?;
    }
    say(format!("probe-ebpf/{OBJECT} matches its source"));
    Ok(())
}

fn output() -> PathBuf {
    root().join("target/ebpf")
}

fn bpf_cargo(subcommand: &str, library: &Path) -> Command {
    let home = env::var_os("CARGO_HOME").map(PathBuf::from);
    let home = home.unwrap_or_else(|| env::home_dir().unwrap_or_default().join(".cargo"));
    // Each registry has a folder named after its host.
    let registries = fs::read_dir(home.join("registry/src")).into_iter().flatten().flatten();
    let remapped = registries.map(|registry| (registry.path(), "crates"));
    let remapped = [(root().join("probe-ebpf"), "probe-ebpf"), (library.to_owned(), "library")]
        .into_iter()
        .chain(remapped)
        .map(|(from, to)| format!("--remap-path-prefix={}={to}", from.display()));
    let flags = [
        "--cfg=bpf_target_arch=\"x86_64\"",
        "-Cdebuginfo=2",
        "-Clink-arg=--btf",
        // Without this, each structure is cleared and copied by a loop over its bytes.
        "-Clink-arg=--disable-expand-memcpy-in-order",
    ];
    let flags: Vec<String> = flags.map(String::from).into_iter().chain(remapped).collect();

    let mut command = cargo();
    command
        .current_dir(root().join("probe-ebpf"))
        .args([subcommand, "--release", "--target", TARGET, "-Zbuild-std=core", "--target-dir"])
        .arg(output())
        .env("RUSTC_BOOTSTRAP", "1")
        .env("CARGO_ENCODED_RUSTFLAGS", flags.join("\x1f"))
        // Unofficial, but it holds for a pinned toolchain: `core` from outside the sysroot.
        .env("__CARGO_TESTS_ONLY_SRC_ROOT", library);
    command
}

/// Where `core`'s source is: the sysroot's copy, else conda-forge's, else rustup's.
fn core_source() -> Result<PathBuf> {
    let sysroot = Command::new("rustc").args(["--print", "sysroot"]).current_dir(root()).read()?;
    let in_sysroot = Path::new(&sysroot).join(LIBRARY);
    if in_sysroot.join("core").exists() {
        return Ok(in_sysroot);
    }
    if find("micromamba").is_some() {
        let directory = tools().join("rust-src");
        once(&directory, RUST, || {
            crate::setup::conda(&directory, &format!("--no-deps rust-src={RUST}"))
        })?;
        return Ok(directory.join(LIBRARY));
    }
    say("installing Rust's source with rustup");
    Command::new("rustup").args(["component", "add", "rust-src"]).current_dir(root()).run()?;
    Ok(in_sysroot)
}

fn install_linker() -> Result<()> {
    let installed = Command::new("bpf-linker").arg("--version").read();
    if !installed.is_ok_and(|version| version.contains(LINKER)) {
        say(format!("installing bpf-linker {LINKER}"));
        cargo().args(["install", "--locked", &format!("bpf-linker@{LINKER}")]).run()?;
    }
    // The registry's folder must exist before its path can be kept out of the object.
    cargo().current_dir(root().join("probe-ebpf")).args(["fetch", "--quiet"]).run()
}

/// Drops what depends on where the object was built, and DWARF, from which the linker has made BTF.
fn stripped(object: &[u8]) -> Result<Vec<u8>> {
    let mut builder = Builder::read(object)?;
    for section in &mut builder.sections {
        let name = section.name.strip_prefix(b".rel").unwrap_or(&section.name);
        section.delete = name.starts_with(b".debug_");
    }
    // A mangled name holds a hash of the path to `core`'s source. The loader finds these local
    // functions by address, and BTF keeps their readable names.
    for symbol in builder.symbols.iter_mut().filter(|symbol| symbol.name.starts_with(b"_R")) {
        symbol.name = format!("function_{:x}", symbol.st_value).into_bytes().into();
    }
    // LLVM keeps section names in the symbols' string table. The writer wants them apart.
    let names = builder.sections.add();
    names.name = b".shstrtab"[..].into();
    names.sh_type = SHT_STRTAB;
    names.data = SectionData::SectionString;
    let mut bytes = Vec::new();
    builder.write(&mut bytes)?;
    Ok(bytes)
}
