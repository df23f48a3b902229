//! Installs what the demo, the tests and the benchmark lack.

use std::{fs, path::Path, process::Command};

use anyhow::{Result, bail};
use pathprobe_testbed::{tools, workload};

use crate::shell::{Run, as_root, cargo, find, once, say};

/// Programs, each with the Debian package that has it.
pub type Programs = [(&'static str, &'static str)];

/// What every sandbox needs.
pub const SANDBOX: &Programs = &[
    ("ip", "iproute2"),
    ("nft", "nftables"),
    ("nsenter", "util-linux"),
    ("openssl", "openssl"),
    ("python3", "python3"),
];

pub fn programs(wanted: &Programs) -> Result<()> {
    let missing = wanted.iter().filter(|(program, _)| find(program).is_none());
    packages(&missing.map(|&(_, package)| package).collect::<Vec<_>>())
}

pub fn packages(names: &[&str]) -> Result<()> {
    if names.is_empty() {
        return Ok(());
    }
    if find("apt-get").is_none() {
        bail!("install these, then try again (Debian's names): {}", names.join(", "));
    }
    say(format!("installing {}", names.join(", ")));
    update_package_lists()?;
    as_root("env", "install packages")
        .args([
            "DEBIAN_FRONTEND=noninteractive",
            "apt-get",
            "install",
            "-yqq",
            "--no-install-recommends",
        ])
        .args(names)
        .run()
}

pub fn update_package_lists() -> Result<()> {
    as_root("apt-get", "update the package lists").args(["update", "-qq"]).run()
}

/// A virtual environment with the real SDKs.
pub fn python() -> Result<()> {
    let (directory, requirements) = (tools().join("venv"), workload("requirements.txt"));
    once(&directory, &fs::read_to_string(&requirements)?, || {
        if !Command::new("python3").args(["-c", "import ensurepip"]).output()?.status.success() {
            packages(&["python3-venv"])?;
        }
        say(format!("installing the Python SDKs in {}", directory.display()));
        Command::new("python3").args(["-m", "venv"]).arg(&directory).run()?;
        Command::new(directory.join("bin/pip"))
            .args(["install", "--quiet", "-r"])
            .arg(&requirements)
            .run()
    })
}

pub fn node() -> Result<()> {
    programs(&[("node", "nodejs"), ("npm", "npm")])?;
    let (directory, manifest) =
        (tools().join("node"), fs::read_to_string(workload("package.json"))?);
    once(&directory, &manifest, || {
        say(format!("installing Node's openai package in {}", directory.display()));
        fs::create_dir(&directory)?;
        fs::write(directory.join("package.json"), &manifest)?;
        Command::new("npm")
            .args(["install", "--silent", "--no-audit", "--no-fund"])
            .current_dir(&directory)
            .run()
    })
}

/// OpenSSL 1.1 and a later 3.x, whose structures differ from the system's. False without micromamba.
pub fn other_openssls() -> Result<bool> {
    if find("micromamba").is_none() {
        return Ok(false);
    }
    for (name, package) in
        [("openssl-1.1", "openssl>=1.1.1a,<1.1.2"), ("openssl-3.5", "openssl=3.5")]
    {
        let directory = tools().join(name);
        once(&directory, package, || conda(&directory, package))?;
    }
    Ok(true)
}

pub fn conda(directory: &Path, package: &str) -> Result<()> {
    say(format!("installing {package} from conda-forge"));
    Command::new("micromamba")
        .args(["create", "--yes", "--quiet", "--no-deps", "--channel", "conda-forge", "--prefix"])
        .arg(directory)
        .arg(package)
        .run()
}

/// Every cargo command names the same packages, so that they all share one set of compiled crates.
pub const PACKAGES: [&str; 3] = ["--release", "--locked", "--workspace"];

pub fn build() -> Result<()> {
    say("building pathprobe");
    cargo().arg("build").args(PACKAGES).args(["--bin", "pathprobe"]).run()
}
