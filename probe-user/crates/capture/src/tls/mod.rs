//! Finds TLS libraries in files, and probes each file once.

mod elf;
mod openssl;
mod scanner;
mod trace;

use std::{
    collections::HashSet,
    fs::{self, File},
    os::{fd::AsRawFd, unix::fs::MetadataExt},
};

use aya::{
    Ebpf,
    maps::{Array, MapData},
    programs::{
        UProbe,
        uprobe::{UProbeAttachPoint, UProbeLink, UProbeScope},
    },
};
use pathprobe_abi::{MAX_TLS_SITES, TlsSite};
use pathprobe_model::Library;

use self::openssl::Site;
pub use self::scanner::Scanner;
use crate::{Error, Raw, error::describe, features, probes::take_map};

/// Past this many files the memory of those without a TLS library is cleared.
const MAX_REMEMBERED_FILES: usize = 100_000;

pub struct Libraries {
    sites: Array<MapData, Raw<TlsSite>>,
    next_site: u32,
    found: Vec<Found>,
    others: HashSet<Version>,
}

struct Found {
    version: Version,
    library: Library,
    /// They also keep the inode alive, so that its number is not reused.
    links: Vec<UProbeLink>,
}

#[derive(Clone, Copy, PartialEq, Eq, Hash)]
struct Version {
    /// The device and inode.
    file: (u64, u64),
    /// The size, and the time of the last write.
    contents: (u64, i64, i64),
}

/// What probing a file would give, or `None` if it has no TLS library. Nothing is attached.
pub fn inspect(file: &File) -> Option<Library> {
    Some(summary(file, &plan(file)?))
}

fn plan(file: &File) -> Option<Result<Vec<Site>, String>> {
    elf::functions(file, &openssl::FUNCTIONS).map(|image| openssl::sites(&image))
}

fn summary(file: &File, plan: &Result<Vec<Site>, String>) -> Library {
    let path = fs::read_link(path_of(file)).unwrap_or_default();
    let sites = plan.as_deref().unwrap_or_default();
    Library {
        path: path.to_string_lossy().into_owned(),
        sites: sites.len() as u32,
        emulated_sites: sites.iter().filter(|site| site.emulated).count() as u32,
        problem: plan.as_ref().err().cloned(),
    }
}

/// A path to the very file that was examined, whatever has happened to its name.
fn path_of(file: &File) -> String {
    format!("/proc/self/fd/{}", file.as_raw_fd())
}

impl Libraries {
    pub fn new(ebpf: &mut Ebpf) -> Result<Libraries, Error> {
        Ok(Libraries {
            sites: take_map(ebpf, "TLS_SITES")?,
            next_site: 0,
            found: Vec::new(),
            others: HashSet::new(),
        })
    }

    pub fn list(&self) -> Vec<Library> {
        self.found.iter().map(|found| found.library.clone()).collect()
    }

    /// Probes `file`, if it holds a TLS library and is not probed yet.
    pub fn consider(&mut self, ebpf: &mut Ebpf, file: &File) {
        let Ok(metadata) = file.metadata() else { return };
        let version = Version {
            file: (metadata.dev(), metadata.ino()),
            contents: (metadata.len(), metadata.mtime(), metadata.mtime_nsec()),
        };
        if self.others.contains(&version) || self.found.iter().any(|found| found.version == version)
        {
            return;
        }
        // In a file that was rewritten in place, the old offsets are no longer instructions.
        self.found.retain(|found| found.version.file != version.file);
        let Some(plan) = plan(file) else {
            if self.others.len() >= MAX_REMEMBERED_FILES {
                self.others.clear();
            }
            self.others.insert(version);
            return;
        };
        let mut found = Found { version, library: summary(file, &plan), links: Vec::new() };
        if let Ok(sites) = plan {
            match self.attach(ebpf, file, &sites) {
                Ok(links) => found.links = links,
                Err(error) => found.library.problem = Some(describe(&*error)),
            }
        }
        match &found.library.problem {
            Some(problem) => tracing::warn!("cannot probe {:?}: {problem}", found.library.path),
            None => tracing::debug!("probing {:?}", found.library.path),
        }
        self.found.push(found);
    }

    fn attach(
        &mut self,
        ebpf: &mut Ebpf,
        file: &File,
        sites: &[Site],
    ) -> Result<Vec<UProbeLink>, Box<dyn std::error::Error>> {
        let first = self.next_site;
        if first + sites.len() as u32 > MAX_TLS_SITES {
            return Err(format!("all {MAX_TLS_SITES} probe sites are in use").into());
        }
        self.next_site += sites.len() as u32;
        let mut links = Vec::new();
        for (index, site) in (first..).zip(sites) {
            for name in ["tls_entry", "tls_return"] {
                let program: &mut UProbe = features::program(ebpf, name)?;
                let point =
                    UProbeAttachPoint { location: site.offset.into(), cookie: Some(index.into()) };
                // A probe on one process would not follow its forks. The programs test the scope.
                let link = program.attach(point, path_of(file), UProbeScope::AllProcesses)?;
                links.push(program.take_link(link)?);
            }
        }
        for (index, site) in (first..).zip(sites) {
            self.sites.set(index, Raw(TlsSite { armed: 1, ..site.reading }), 0)?;
        }
        Ok(links)
    }
}

impl Drop for Libraries {
    /// Closing a uprobe waits for RCU grace periods, and those waits can overlap.
    fn drop(&mut self) {
        std::thread::scope(|threads| {
            for link in self.found.iter_mut().flat_map(|found| found.links.drain(..)) {
                // If no thread can be had, the link is closed here.
                let _ = std::thread::Builder::new().spawn_scoped(threads, move || drop(link));
            }
        });
    }
}
