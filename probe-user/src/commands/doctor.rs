//! `pathprobe doctor`: tries all that a recording needs, on an empty scope.

use std::{
    collections::BTreeSet,
    env,
    fs::{self, File},
    io::Write,
    path::PathBuf,
    process::ExitCode,
};

use anyhow::Result;
use pathprobe_capture::{inspect, preflight, system_libraries};
use serde::Serialize;

use crate::{cli::Format, config::Config, location::Location, terminal};

#[derive(Serialize)]
struct Report {
    ok: bool,
    checks: Vec<Check>,
}

#[derive(Serialize)]
struct Check {
    name: String,
    ok: bool,
    detail: String,
}

pub fn run(
    out: &mut impl Write,
    format: &Format,
    config: &Config,
    location: &Location,
) -> Result<ExitCode> {
    let kernel = nix::sys::utsname::uname()?.release().to_string_lossy().into_owned();
    let mut checks = vec![
        check("kernel", preflight::architecture().map(|machine| format!("{kernel} on {machine}"))),
        check("privileges", preflight::privileges().map(|()| "enough to load probes")),
        check("btf", preflight::kernel_types()),
        check("cgroups", preflight::cgroups().map(|mount| mount.display().to_string())),
    ];
    if checks.iter().all(|check| check.ok) {
        match preflight::probes(&config.capture()) {
            Ok(features) => checks.extend(features.into_iter().map(|feature| Check {
                name: feature.name,
                ok: feature.available,
                detail: feature.detail,
            })),
            Err(error) => checks.push(check("probes", Err::<&str, _>(error))),
        }
    }
    for library in usual_libraries().iter().flat_map(File::open).flat_map(|file| inspect(&file)) {
        checks.push(check("library", pathprobe_export::missed::library_state(&library)));
    }
    let directory = location.directory.display();
    checks.push(match location.open() {
        Err(error) if matches!(error.downcast_ref(), Some(pathprobe_store::Error::Missing(_))) => {
            check(
                "store",
                Ok::<_, &str>(format!("{directory} will be made by the first recording")),
            )
        }
        other => check("store", other.map(|_| directory)),
    });

    let report = Report { ok: checks.iter().all(|check| check.ok), checks };
    if format.json {
        terminal::json(out, &report)?;
    } else {
        let row = |check: &Check| {
            vec![
                check.name.clone(),
                if check.ok { "ok" } else { "FAILED" }.to_owned(),
                check.detail.clone(),
            ]
        };
        terminal::table(out, &["CHECK", "RESULT", "DETAIL"], report.checks.iter().map(row))?;
    }
    Ok(if report.ok { ExitCode::SUCCESS } else { ExitCode::FAILURE })
}

fn check(name: &str, result: Result<impl ToString, impl ToString>) -> Check {
    let ok = result.is_ok();
    Check {
        name: name.to_owned(),
        ok,
        detail: result.map_or_else(|error| error.to_string(), |detail| detail.to_string()),
    }
}

/// The system's TLS libraries, and the first node on the path. They are only read.
fn usual_libraries() -> BTreeSet<PathBuf> {
    let path = env::var_os("PATH").unwrap_or_default();
    let node =
        env::split_paths(&path).map(|directory| directory.join("node")).find(|node| node.is_file());
    system_libraries().into_iter().chain(node.into_iter().flat_map(fs::canonicalize)).collect()
}
