//! Installs what the demo, the tests and the benchmark lack.

use std::{
    fs,
    path::{Path, PathBuf},
    process::Command,
};

use anyhow::{Result, bail};
use pathprobe_testbed::{built, tools, workload};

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
    environment("venv", "requirements.txt", "the Python SDKs").map(drop)
}

/// The Python of an environment with scipy, ONNX Runtime and what converts a model.
pub fn science() -> Result<PathBuf> {
    environment("science", "cert/requirements.txt", "scipy and ONNX Runtime")
}

/// Debian's Prometheus and promtool. They are only unpacked, as installing would start a server.
pub fn prometheus() -> Result<()> {
    let directory = tools().join("prometheus");
    once(&directory, "prometheus", || {
        say("fetching Prometheus");
        fs::create_dir(&directory)?;
        update_package_lists()?;
        let script = "apt-get -qq -o APT::Sandbox::User=root download prometheus
                      for file in *.deb; do dpkg -x $file .; rm $file; done";
        Command::new("sh").args(["-ec", script]).current_dir(&directory).run()
    })
}

/// An OTLP receiver that is not ours.
pub fn phoenix() -> Result<()> {
    environment("phoenix", "phoenix.txt", "Arize Phoenix").map(drop)
}

/// The directory of all-MiniLM-L6-v2. It comes after `build`.
pub fn embedding_model() -> Result<PathBuf> {
    let mut fetch = Command::new(built("pathprobe"));
    Ok(fetch.args(["cert", "--fetch-model", "--model"]).arg(tools().join("minilm")).read()?.into())
}

fn environment(name: &str, requirements: &str, what: &str) -> Result<PathBuf> {
    let (directory, requirements) = (tools().join(name), workload(requirements));
    once(&directory, &fs::read_to_string(&requirements)?, || {
        if !Command::new("python3").args(["-c", "import ensurepip"]).output()?.status.success() {
            packages(&["python3-venv"])?;
        }
        say(format!("installing {what} in {}", directory.display()));
        Command::new("python3").args(["-m", "venv"]).arg(&directory).run()?;
        Command::new(directory.join("bin/pip"))
            .args(["install", "--quiet", "-r"])
            .arg(&requirements)
            .run()
    })?;
    Ok(directory.join("bin/python"))
}

/// Adds the agent frameworks to that environment.
pub fn frameworks() -> Result<()> {
    let (stamp, requirements) = (tools().join("venv/frameworks"), workload("frameworks.txt"));
    once(&stamp, &fs::read_to_string(&requirements)?, || {
        say("installing LangGraph, the OpenAI Agents SDK and pydantic-ai");
        let mut pip = Command::new(tools().join("venv/bin/pip"));
        pip.args(["install", "--quiet", "-r"])
            .arg(workload("requirements.txt"))
            .arg("-r")
            .arg(&requirements)
            .run()?;
        Ok(fs::create_dir(&stamp)?)
    })
}

pub fn node() -> Result<()> {
    programs(&[("node", "nodejs"), ("npm", "npm")])?;
    let (directory, manifest) =
        (tools().join("node"), fs::read_to_string(workload("package.json"))?);
    once(&directory, &manifest, || {
        say(format!("installing the Node SDKs, Playwright and tsc in {}", directory.display()));
        fs::create_dir(&directory)?;
        fs::write(directory.join("package.json"), &manifest)?;
        Command::new("npm")
            .args(["install", "--silent", "--no-audit", "--no-fund"])
            .current_dir(&directory)
            .run()
    })
}

/// The programs that only conda-forge has: other OpenSSLs, a Python with its own, and the latest
/// Go. False without micromamba.
pub fn conda_forge() -> Result<bool> {
    if find("micromamba").is_none() {
        return Ok(false);
    }
    for (name, packages) in [
        ("openssl-1.1", "--no-deps openssl>=1.1.1a,<1.1.2"),
        ("python-3.13", "python=3.13 openssl=3.5"),
        ("go", "--no-deps go=1.26"),
    ] {
        let directory = tools().join(name);
        once(&directory, packages, || conda(&directory, packages))?;
    }
    Ok(true)
}

pub fn conda(directory: &Path, arguments: &str) -> Result<()> {
    say(format!("installing {} from conda-forge", arguments.trim_start_matches("--no-deps ")));
    Command::new("micromamba")
        .args(["create", "--yes", "--quiet", "--channel", "conda-forge", "--prefix"])
        .arg(directory)
        .args(arguments.split(' '))
        .run()
}

/// Builds the Go workloads in each way, with Debian's Go, and if `all`, with conda-forge's where
/// that is there.
pub fn go_workloads(all: bool) -> Result<()> {
    const STRIP: &str = "-ldflags=-s -w";
    const PIE: &str = "-buildmode=pie";
    let builds: [(&str, &[&str]); 4] = [
        ("plain", &[]),
        ("stripped", &[STRIP]),
        ("pie", &[PIE, STRIP]),
        ("cgo", &[PIE, "-ldflags=-s -w -linkmode=external"]),
    ];
    programs(&[("go", "golang-go")])?;
    let compilers = [("debian", find("go")), ("conda", Some(tools().join("go/go/bin/go")))];
    let compilers: Vec<_> = compilers
        .into_iter()
        .take(if all { 2 } else { 1 })
        .filter_map(|(name, go)| Some((name, go.filter(|go| go.exists())?)))
        .collect();
    let sources = ["main", "client", "gateway", "soak"]
        .map(|name| fs::read_to_string(workload(&format!("go/{name}.go"))));
    let recipe =
        format!("{compilers:?}{builds:?}{}", sources.into_iter().collect::<Result<String, _>>()?);
    let directory = tools().join("go-workloads");
    once(&directory, &recipe, || {
        say("building the Go workloads");
        for ((name, go), (build, flags)) in
            compilers.iter().flat_map(|compiler| builds.map(|build| (compiler, build)))
        {
            Command::new(go)
                .args(["build", "-buildvcs=false", "-o"])
                .arg(directory.join(format!("{name}-{build}")))
                .args(flags)
                .current_dir(workload("go"))
                .envs([
                    ("GOTOOLCHAIN", "local"),
                    ("CC", "cc"),
                    ("CGO_ENABLED", if build == "cgo" { "1" } else { "0" }),
                ])
                .env("GOCACHE", tools().join("go-cache"))
                .run()?;
        }
        Ok(())
    })
}

/// Installs each package whose file is not there.
pub fn files(wanted: &Programs) -> Result<()> {
    let missing = wanted.iter().filter(|(file, _)| !Path::new(file).exists());
    packages(&missing.map(|&(_, package)| package).collect::<Vec<_>>())
}

/// Every cargo command names the same packages, so that they all share one set of compiled crates.
pub const PACKAGES: [&str; 3] = ["--release", "--locked", "--workspace"];

pub fn build() -> Result<()> {
    say("building pathprobe");
    // With an example, features are resolved as for the tests, so no crate is compiled twice.
    cargo().arg("build").args(PACKAGES).args(["--bin", "pathprobe", "--example", "tc_cost"]).run()
}
