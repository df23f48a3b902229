//! Finds the files that running processes have mapped as code.

use std::{
    collections::{BTreeSet, HashMap, HashSet},
    fs::{self, File},
};

use super::{foreign, plan::name_of};
use crate::procfs::{self, Mapping};

/// Past this many files, what is known of them is forgotten.
const MAX_EXAMINED: usize = 16384;
const REMEDY: &str = "to see its calls, send them through a local proxy or gateway over plain HTTP";

#[derive(Default)]
pub struct Scanner {
    /// What was mapped at the last scan.
    seen: HashSet<String>,
    /// The TLS library that cannot be probed, if any, in each file that has been searched for one.
    foreign: HashMap<String, Option<String>>,
}

impl Scanner {
    /// Calls `probe` with each file that is new since the last scan.
    pub fn scan(&mut self, processes: &[u32], mut probe: impl FnMut(&File) -> bool) {
        let mut mapped = HashSet::new();
        for mapping in processes.iter().flat_map(|&pid| procfs::code_mappings(pid)) {
            if !self.seen.contains(&mapping.identity) && !mapped.contains(&mapping.identity) {
                let Some(file) = open(&mapping) else { continue };
                probe(&file);
            }
            mapped.insert(mapping.identity);
        }
        self.seen = mapped;
    }

    /// Makes the next scan show every file.
    pub fn forget(&mut self) {
        self.seen.clear();
    }

    /// Calls `probe` with each file that is new in one process.
    pub fn glance(&mut self, pid: u32, mut probe: impl FnMut(&File) -> bool) {
        for mapping in procfs::code_mappings(pid) {
            if !self.seen.contains(&mapping.identity)
                && let Some(file) = open(&mapping)
            {
                probe(&file);
                self.seen.insert(mapping.identity);
            }
        }
    }

    /// Looks at once at a process that has begun a TLS handshake. Returns why it cannot be read, if
    /// it has a TLS library that `probe` does not know.
    pub fn examine(&mut self, pid: u32, mut probe: impl FnMut(&File) -> bool) -> Option<String> {
        if self.foreign.len() >= MAX_EXAMINED {
            self.foreign.clear();
        }
        let mappings = procfs::code_mappings(pid);
        // The process may be about to end, so every file is opened before any is read.
        let new = mappings.iter().filter(|mapping| !self.foreign.contains_key(&mapping.identity));
        let mut new: Vec<_> = new.filter_map(|mapping| Some((mapping, open(mapping)?))).collect();
        new.retain(|(_, file)| !probe(file));
        for (mapping, file) in new {
            self.foreign
                .insert(mapping.identity.clone(), foreign::library_in(&file, &name_of(&file)));
        }
        let found =
            mappings.iter().filter_map(|mapping| self.foreign.get(&mapping.identity)?.as_deref());
        let found: Vec<&str> = found.collect::<BTreeSet<_>>().into_iter().collect();
        (!found.is_empty())
            .then(|| format!("it has {}, which cannot be probed; {REMEDY}", found.join(" and ")))
    }
}

fn open(mapping: &Mapping) -> Option<File> {
    // Opening a device could have effects.
    let is_file = fs::metadata(&mapping.link).is_ok_and(|found| found.is_file());
    is_file.then(|| File::open(&mapping.link).ok()).flatten()
}
