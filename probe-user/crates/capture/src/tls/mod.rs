//! Finds TLS libraries in files, and probes each file once.

mod elf;
mod foreign;
mod gnutls;
mod go;
mod openssl;
mod plan;
mod scanner;
mod seccomp;
mod site;
mod trace;

use std::{
    collections::HashSet,
    fs::File,
    num::NonZeroUsize,
    os::unix::fs::{FileExt, MetadataExt},
};

use aya::{
    Ebpf,
    maps::{Array, MapData},
    programs::{
        UProbe,
        uprobe::{UProbeAttachPoint, UProbeLink, UProbeScope},
    },
};
use nix::sys::mman::{MapFlags, ProtFlags, mmap, munmap};
use pathprobe_abi::{MAX_TLS_SITES, SHARED_SITE, TlsSite};
use pathprobe_model::Library;

pub use self::{plan::inspect, scanner::Scanner};
use self::{
    plan::{Plan, path_of},
    site::{Returns, Site},
};
use crate::{Error, Raw, error::describe, features, probes::take_map};

/// Past this many files the memory of those without a TLS library is cleared.
const MAX_REMEMBERED_FILES: usize = 100_000;
const BREAKPOINT: u8 = 0xcc;

pub struct Libraries {
    sites: Array<MapData, Raw<TlsSite>>,
    next_site: u32,
    found: Vec<Found>,
    others: HashSet<Version>,
    /// Why no uretprobe is used, if none is.
    pub avoids_uretprobes: Option<String>,
}

struct Found {
    /// The first is the one that was probed. Each overlay mount shows it as another.
    versions: Vec<Version>,
    file: File,
    library: Library,
    sites: Vec<(u32, Site)>,
    links: Vec<UProbeLink>,
}

#[derive(Clone, Copy, PartialEq, Eq, Hash)]
struct Version {
    /// The device and inode.
    file: (u64, u64),
    /// The size, and the time of the last write.
    contents: (u64, i64, i64),
}

impl Libraries {
    pub fn new(ebpf: &mut Ebpf, return_sites: bool) -> Result<Libraries, Error> {
        let why = if return_sites {
            Some("the config says so")
        } else {
            seccomp::filters_uretprobes().then_some("a seccomp filter could kill a process for one")
        };
        Ok(Libraries {
            sites: take_map(ebpf, "TLS_SITES")?,
            next_site: 0,
            found: Vec::new(),
            others: HashSet::new(),
            avoids_uretprobes: why.map(str::to_owned),
        })
    }

    pub fn list(&self) -> Vec<Library> {
        self.found.iter().map(|found| found.library.clone()).collect()
    }

    /// Probes `file`, if it is not probed yet. Returns whether it holds a TLS library that we know.
    pub fn consider(&mut self, ebpf: &mut Ebpf, file: &File) -> bool {
        let Ok(metadata) = file.metadata() else { return false };
        let version = Version {
            file: (metadata.dev(), metadata.ino()),
            contents: (metadata.len(), metadata.mtime(), metadata.mtime_nsec()),
        };
        if self.others.contains(&version) {
            return false;
        }
        if self.found.iter_mut().any(|found| found.is(version, file)) {
            return true;
        }
        // In a file that was rewritten in place, the old offsets are no longer instructions.
        self.found.retain(|found| found.versions.iter().all(|known| known.file != version.file));
        let returns =
            self.avoids_uretprobes.as_ref().map_or(Returns::Uretprobe, |_| Returns::Sites);
        let plan = Plan::of(file, returns);
        if plan.throws_through_others && returns == Returns::Uretprobe {
            let name = plan::name_of(file);
            self.avoids_uretprobes = Some(format!("{} may throw through one", name.display()));
            self.move_to_return_sites(ebpf);
        }
        if plan.stacks.is_empty() {
            if self.others.len() >= MAX_REMEMBERED_FILES {
                self.others.clear();
            }
            self.others.insert(version);
            return false;
        }
        for (library, sites) in plan.stacks {
            self.probe(ebpf, file, vec![version], library, sites, Vec::new());
        }
        true
    }

    fn move_to_return_sites(&mut self, ebpf: &mut Ebpf) {
        let old: Vec<Found> =
            self.found.extract_if(.., |found| !found.library.return_sites).collect();
        for found in old {
            let mut stacks = Plan::of(&found.file, Returns::Sites).stacks.into_iter();
            if let Some((library, sites)) = stacks.find(|(new, _)| new.stack == found.library.stack)
            {
                self.probe(ebpf, &found.file, found.versions, library, sites, found.sites);
            }
        }
    }

    /// Attaches to `sites`, which then take over from those that were `replaced`.
    fn probe(
        &mut self,
        ebpf: &mut Ebpf,
        file: &File,
        versions: Vec<Version>,
        mut library: Library,
        sites: Vec<Site>,
        replaced: Vec<(u32, Site)>,
    ) {
        // Holding the file keeps its inode's number from being reused.
        let Ok(file) = file.try_clone() else { return };
        let sites: Vec<(u32, Site)> = (self.next_site..).zip(sites).collect();
        let attached = self.attach(ebpf, &file, &sites).and_then(|links| {
            for (armed, sites) in [(0, &replaced), (1, &sites)] {
                for (index, site) in sites {
                    self.sites.set(*index, Raw(TlsSite { armed, ..site.reading }), 0)?;
                }
            }
            Ok(links)
        });
        let links = attached.unwrap_or_else(|error| {
            library.problem = Some(describe(&*error));
            Vec::new()
        });
        match &library.problem {
            Some(problem) => tracing::warn!("cannot probe {:?}: {problem}", library.path),
            None => tracing::debug!("probing {:?}", library.path),
        }
        self.found.push(Found { versions, file, library, sites, links });
    }

    fn attach(
        &mut self,
        ebpf: &mut Ebpf,
        file: &File,
        sites: &[(u32, Site)],
    ) -> Result<Vec<UProbeLink>, Box<dyn std::error::Error>> {
        if self.next_site + sites.len() as u32 > MAX_TLS_SITES {
            return Err(format!("all {MAX_TLS_SITES} probe sites are in use").into());
        }
        self.next_site += sites.len() as u32;
        let mut links = Vec::new();
        for (index, site) in sites {
            for point in &site.points {
                let program: &mut UProbe = features::program(ebpf, point.program)?;
                // Verifying a program takes time, so the rarer ones wait until they are needed.
                if program.fd().is_err() {
                    program.load()?;
                }
                let cookie = Some(if point.shared { SHARED_SITE } else { *index }.into());
                let point = UProbeAttachPoint { location: point.offset.into(), cookie };
                // A probe on one process would not follow its forks. The programs test the scope.
                let link = program.attach(point, path_of(file), UProbeScope::AllProcesses)?;
                links.push(program.take_link(link)?);
            }
        }
        Ok(links)
    }
}

impl Found {
    /// Whether `file` is the one that was probed. The kernel probes the file beneath an overlay,
    /// so a second container's view of it must not be probed again.
    fn is(&mut self, version: Version, file: &File) -> bool {
        if self.versions.contains(&version) {
            return true;
        }
        let first = self.versions[0];
        // An overlay keeps the number of the inode beneath, and may add to its high bits.
        let looks_alike =
            (version.file.1 as u32, version.contents) == (first.file.1 as u32, first.contents);
        let point = self.sites.iter().flat_map(|(_, site)| &site.points).next();
        let is_same = looks_alike && point.is_none_or(|point| has_breakpoint(file, point.offset));
        self.versions.extend(is_same.then_some(version));
        is_same
    }
}

/// Whether the kernel puts a breakpoint at `offset` when the file is mapped.
fn has_breakpoint(file: &File, offset: u64) -> bool {
    let len = NonZeroUsize::MIN.saturating_add(offset as usize);
    // SAFETY: the mapping is new, and is only read through the kernel, which cannot raise SIGBUS.
    unsafe {
        let Ok(start) = mmap(None, len, ProtFlags::PROT_READ, MapFlags::MAP_PRIVATE, file, 0)
        else {
            return false;
        };
        let mut byte = [0];
        let address = start.as_ptr() as u64 + offset;
        let read =
            File::open("/proc/self/mem").and_then(|own| own.read_exact_at(&mut byte, address));
        let _ = munmap(start, len.get());
        read.is_ok() && byte == [BREAKPOINT]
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
