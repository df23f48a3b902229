//! A .deb, an RPM and a tarball, from one tree of files.

use std::{
    fs,
    os::unix::fs::PermissionsExt,
    path::{Path, PathBuf},
    process::Command,
};

use anyhow::{Context, Result, ensure};
use pathprobe_testbed::{built, root};

use crate::{
    setup,
    shell::{Run, say},
};

const VERSION: &str = env!("CARGO_PKG_VERSION");
/// That of RHEL 9, and so below Ubuntu 22.04's and Debian 12's.
const GLIBC: (u32, u32) = (2, 34);
const KERNEL: &str = "5.15";
/// From `probe-user/packaging`.
const FILES: [(&str, &str); 5] = [
    ("config.toml", "etc/pathprobe/config.toml"),
    ("pathprobe.service", "usr/lib/systemd/system/pathprobe.service"),
    ("sysusers.conf", "usr/lib/sysusers.d/pathprobe.conf"),
    ("alerts.yml", "usr/share/pathprobe/alerts.yml"),
    ("dashboard.json", "usr/share/pathprobe/dashboard.json"),
];
const COMPLETIONS: [(&str, &str); 3] = [
    ("bash", "usr/share/bash-completion/completions/pathprobe"),
    ("fish", "usr/share/fish/vendor_completions.d/pathprobe.fish"),
    ("zsh", "usr/share/zsh/site-functions/_pathprobe"),
];

#[derive(clap::Args)]
pub struct Options {
    /// The packages' own number, after the version
    #[arg(long, default_value_t = 1)]
    revision: u32,
}

pub fn run(options: &Options) -> Result<()> {
    setup::build()?;
    let directory = root().join("target/package");
    build(&directory, options.revision)?.iter().for_each(|file| println!("{}", file.display()));
    Ok(())
}

/// Returns the .deb, the RPM and the tarball. pathprobe must have been built.
pub fn build(directory: &Path, revision: u32) -> Result<[PathBuf; 3]> {
    setup::programs(&[("dpkg-deb", "dpkg"), ("rpmbuild", "rpm"), ("objdump", "binutils")])?;
    fs::create_dir_all(directory)?;
    let work = tempfile::tempdir_in(directory)?;
    let name = format!("pathprobe-{VERSION}-{revision}");
    let tree = work.path().join(&name);
    say(format!("packaging {name}, for Linux {KERNEL} and glibc {}.{}", GLIBC.0, GLIBC.1));
    lay_out(&tree)?;
    let kib = Command::new("du").arg("-sk").arg(&tree).read()?;
    let fill = |file: &str| -> Result<String> {
        let values = [
            ("@VERSION@", VERSION.to_owned()),
            ("@REVISION@", revision.to_string()),
            ("@GLIBC@", format!("{}.{}", GLIBC.0, GLIBC.1)),
            ("@KERNEL@", KERNEL.to_owned()),
            ("@KIB@", kib.split('\t').next().unwrap_or_default().to_owned()),
        ];
        let text = fs::read_to_string(packaging(file))?;
        Ok(values.iter().fold(text, |text, (mark, value)| text.replace(mark, value)))
    };

    let tarball = directory.join(format!("{name}-x86_64-linux.tar.gz"));
    let mut tar = Command::new("tar");
    tar.args(["--owner=0", "--group=0", "--sort=name", "-czf"])
        .arg(&tarball)
        .arg("-C")
        .arg(work.path());
    tar.arg(&name).run()?;

    let spec = work.path().join("pathprobe.spec");
    fs::write(&spec, fill("rpm/pathprobe.spec")?)?;
    let mut rpm = Command::new("rpmbuild");
    for (name, path) in [
        ("_topdir", work.path()),
        ("_dbpath", work.path()),
        ("_sourcedir", &tree),
        ("_rpmdir", directory),
    ] {
        rpm.arg(format!("--define={name} {}", path.display()));
    }
    rpm.arg(format!("--define=_rpmfilename {name}.x86_64.rpm"))
        .arg("--define=_buildhost pathprobe");
    rpm.args(["--quiet", "--nodeps", "-bb"]).arg(&spec).run()?;

    // Debian's zsh looks in another place.
    fs::rename(
        tree.join("usr/share/zsh/site-functions"),
        tree.join("usr/share/zsh/vendor-completions"),
    )?;
    for (file, mode) in [
        ("control", 0o644),
        ("conffiles", 0o644),
        ("postinst", 0o755),
        ("prerm", 0o755),
        ("postrm", 0o755),
    ] {
        put(&tree.join("DEBIAN").join(file), fill(&format!("deb/{file}"))?, mode)?;
    }
    fs::set_permissions(tree.join("DEBIAN"), fs::Permissions::from_mode(0o755))?;
    let deb = directory.join(format!("pathprobe_{VERSION}-{revision}_amd64.deb"));
    Command::new("dpkg-deb")
        .args(["--root-owner-group", "-Zgzip", "-z6", "--build"])
        .args([&tree, &deb])
        .read()?;
    Ok([deb, directory.join(format!("{name}.x86_64.rpm")), tarball])
}

fn packaging(name: &str) -> PathBuf {
    root().join("probe-user/packaging").join(name)
}

fn lay_out(tree: &Path) -> Result<()> {
    let program = tree.join("usr/bin/pathprobe");
    put(&program, fs::read(built("pathprobe"))?, 0o755)?;
    Command::new("strip").arg(&program).run()?;
    check_glibc(&program)?;
    for (from, to) in FILES {
        put(&tree.join(to), fs::read(packaging(from))?, 0o644)?;
    }
    for (shell, to) in COMPLETIONS {
        put(
            &tree.join(to),
            Command::new(&program).args(["completions", shell]).read()? + "\n",
            0o644,
        )?;
    }
    let docs = fs::read_dir(root().join("docs"))?.flatten().map(|entry| entry.path());
    for file in docs.chain(["LICENSE-APACHE", "LICENSE-MIT"].map(|name| root().join(name))) {
        let name = file.file_name().context("no name")?;
        put(&tree.join("usr/share/doc/pathprobe").join(name), fs::read(&file)?, 0o644)?;
    }
    let pages = tree.join("usr/share/man/man1");
    fs::create_dir_all(&pages)?;
    Command::new(&program).arg("manual").arg(&pages).run()?;
    Command::new("gzip").arg("-9nr").arg(&pages).run()?;
    Command::new("chmod").args(["-R", "go=rX"]).arg(tree).run()
}

fn put(path: &Path, contents: impl AsRef<[u8]>, mode: u32) -> Result<()> {
    fs::create_dir_all(path.parent().context("no folder")?)?;
    fs::write(path, contents)?;
    Ok(fs::set_permissions(path, fs::Permissions::from_mode(mode))?)
}

/// The version that a program needs depends on the machine that linked it.
fn check_glibc(program: &Path) -> Result<()> {
    let headers = Command::new("objdump").arg("-p").arg(program).read()?;
    let version = |word: &str| {
        let mut parts = word.strip_prefix("GLIBC_")?.split('.').map(str::parse::<u32>);
        Some((parts.next()?.ok()?, parts.next()?.ok()?))
    };
    let (major, minor) =
        headers.split_whitespace().filter_map(version).max().context("it needs no glibc")?;
    ensure!(
        (major, minor) <= GLIBC,
        "built here, pathprobe needs glibc {major}.{minor}; package it on Debian 12 or RHEL 9"
    );
    Ok(())
}
