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
    collections::{BTreeSet, HashSet, VecDeque},
    fs::{self, File},
    num::NonZeroUsize,
    os::unix::fs::{FileExt, MetadataExt},
    path::PathBuf,
    time::Duration,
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
use pathprobe_abi::{MAX_TLS_SITES, SHARED_SITE, STEPPED_SITE, TlsSite};
use pathprobe_model::{BootTime, Library};

pub use self::{plan::inspect, scanner::Scanner};
use self::{
    plan::{Plan, path_of},
    site::{Returns, Site},
};
use crate::{Error, Raw, boot_time, error::describe, features, probes::take_map};

/// Past this many files the memory of those without a TLS library is cleared.
const MAX_REMEMBERED_FILES: usize = 100_000;
/// How long a library that nothing in scope has loaded stays probed.
const MAX_UNUSED: Duration = Duration::from_secs(24 * 3600);
const DIRECTORIES: [&str; 4] =
    ["/usr/lib/x86_64-linux-gnu", "/usr/lib64", "/usr/lib", "/usr/local/lib"];
const MAX_VIEWS: usize = 1024;
const BREAKPOINT: u8 = 0xcc;

pub struct Libraries {
    sites: Array<MapData, Raw<TlsSite>>,
    /// Indexes into `sites`. The one that has been free for longest is first.
    free_sites: VecDeque<u32>,
    found: Vec<Found>,
    others: HashSet<Version>,
    /// Devices and inodes.
    kept: Vec<(u64, u64)>,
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
    probed: BootTime,
    /// When a process in scope was last seen to have it.
    used: BootTime,
}

#[derive(Clone, Copy, PartialEq, Eq, Hash)]
struct Version {
    /// The device and inode.
    file: (u64, u64),
    /// The size, and the time of the last write.
    contents: (u64, i64, i64),
}

/// The TLS libraries in the system's directories.
pub fn system_libraries() -> BTreeSet<PathBuf> {
    let entries = DIRECTORIES.iter().flat_map(fs::read_dir).flatten().flatten();
    let libraries = entries.filter(|entry| {
        let name = entry.file_name();
        ["libssl.so.", "libgnutls.so."]
            .iter()
            .any(|start| name.to_string_lossy().starts_with(start))
    });
    libraries.flat_map(|entry| fs::canonicalize(entry.path())).collect()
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
            free_sites: (0..MAX_TLS_SITES).collect(),
            found: Vec::new(),
            others: HashSet::new(),
            kept: Vec::new(),
            avoids_uretprobes: why.map(str::to_owned),
        })
    }

    pub fn list(&self) -> Vec<Library> {
        self.found.iter().map(|found| found.library.clone()).collect()
    }

    /// Probes `file` until it is deleted, whether or not it is in use.
    pub fn keep(&mut self, ebpf: &mut Ebpf, file: &File) {
        if self.consider(ebpf, file).is_some() {
            self.kept.extend(file.metadata().map(|metadata| (metadata.dev(), metadata.ino())));
        }
    }

    /// Of those not used since `since`, lets go of the ones that are deleted or long unused, and of
    /// all if probe sites are running short. An open file keeps its room on the disk.
    pub fn release(&mut self, since: BootTime) {
        let is_short = self.free_sites.len() < MAX_TLS_SITES as usize / 4;
        let is_stale = |found: &mut Found| {
            let is_deleted = found.file.metadata().map_or(true, |it| it.nlink() == 0);
            let is_idle = is_short || since - found.used > MAX_UNUSED;
            found.used < since
                && (is_deleted || (is_idle && !self.kept.contains(&found.versions[0].file)))
        };
        let stale: Vec<Found> = self.found.extract_if(.., is_stale).collect();
        stale.into_iter().for_each(|found| self.free(found.links, found.sites));
    }

    fn free(&mut self, links: Vec<UProbeLink>, sites: Vec<(u32, Site)>) {
        drop(links);
        for (index, site) in sites {
            let _ = self.sites.set(index, Raw(TlsSite { armed: 0, ..site.reading }), 0);
            self.free_sites.push_back(index);
        }
    }

    /// Probes `file`, if it is not probed yet. If it holds a TLS library that we know, returns the
    /// time from which that has been probed.
    pub fn consider(&mut self, ebpf: &mut Ebpf, file: &File) -> Option<BootTime> {
        let metadata = file.metadata().ok()?;
        let version = Version {
            file: (metadata.dev(), metadata.ino()),
            contents: (metadata.len(), metadata.mtime(), metadata.mtime_nsec()),
        };
        if self.others.contains(&version) {
            return None;
        }
        let mut probed = None;
        for found in &mut self.found {
            if found.is(version, file) {
                (found.used, probed) = (boot_time(), probed.max(Some(found.probed)));
            }
        }
        if probed.is_some() {
            return probed;
        }
        // In a file that was rewritten in place, the old offsets are no longer instructions.
        let is_rewritten =
            |found: &mut Found| found.versions.iter().any(|it| it.file == version.file);
        let rewritten: Vec<Found> = self.found.extract_if(.., is_rewritten).collect();
        rewritten.into_iter().for_each(|found| self.free(found.links, found.sites));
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
            return None;
        }
        for (library, sites) in plan.stacks {
            self.probe(ebpf, file, vec![version], library, sites, &[]);
        }
        Some(boot_time())
    }

    fn move_to_return_sites(&mut self, ebpf: &mut Ebpf) {
        let old: Vec<Found> =
            self.found.extract_if(.., |found| !found.library.return_sites).collect();
        for found in old {
            let mut stacks = Plan::of(&found.file, Returns::Sites).stacks.into_iter();
            if let Some((library, sites)) = stacks.find(|(new, _)| new.stack == found.library.stack)
            {
                self.probe(ebpf, &found.file, found.versions, library, sites, &found.sites);
                self.found.last_mut().into_iter().for_each(|new| new.probed = found.probed);
            }
            self.free(found.links, found.sites);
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
        replaced: &[(u32, Site)],
    ) {
        // Holding the file keeps its inode's number from being reused.
        let Ok(file) = file.try_clone() else { return };
        let count = Some(sites.len()).filter(|&count| count <= self.free_sites.len());
        if count.is_none() {
            library.problem = Some(format!("all {MAX_TLS_SITES} probe sites are in use"));
        }
        let sites: Vec<_> = self.free_sites.drain(..count.unwrap_or(0)).zip(sites).collect();
        let attached = Libraries::attach(ebpf, &file, &sites).and_then(|links| {
            for (armed, sites) in [(0, replaced), (1, &sites)] {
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
        let now = boot_time();
        self.found.push(Found { versions, file, library, sites, links, probed: now, used: now });
    }

    fn attach(
        ebpf: &mut Ebpf,
        file: &File,
        sites: &[(u32, Site)],
    ) -> Result<Vec<UProbeLink>, Box<dyn std::error::Error>> {
        let mut links = Vec::new();
        for (index, site) in sites {
            for point in &site.points {
                let program: &mut UProbe = features::program(ebpf, point.program)?;
                // Verifying a program takes time, so the rarer ones wait until they are needed.
                if program.fd().is_err() {
                    program.load()?;
                }
                let site = u64::from(if point.shared { SHARED_SITE } else { *index });
                let is_stepped = !point.emulated && point.program != site::URETPROBE;
                let cookie = Some(if is_stepped { site | STEPPED_SITE } else { site });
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
        // Each container that has come and gone has left one.
        if is_same && self.versions.len() >= MAX_VIEWS {
            self.versions.remove(1);
        }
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
