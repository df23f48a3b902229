//! Finds the files that running processes have mapped as code.

use std::{
    collections::HashSet,
    fs::{self, File},
};

use crate::procfs;

#[derive(Default)]
pub struct Scanner {
    /// What was mapped at the last scan.
    seen: HashSet<String>,
}

impl Scanner {
    /// Calls `visit` with each file that is new since the last scan.
    pub fn scan(&mut self, processes: &[u32], mut visit: impl FnMut(&File)) {
        let mut mapped = HashSet::new();
        for mapping in processes.iter().flat_map(|&pid| procfs::code_mappings(pid)) {
            if !self.seen.contains(&mapping.identity) && !mapped.contains(&mapping.identity) {
                // Opening a device could have effects.
                let is_file = fs::metadata(&mapping.link).is_ok_and(|found| found.is_file());
                let Some(file) = is_file.then(|| File::open(&mapping.link).ok()).flatten() else {
                    continue;
                };
                visit(&file);
            }
            mapped.insert(mapping.identity);
        }
        self.seen = mapped;
    }
}
