//! A task's two halves: root records in a sandbox, and hands the files to the user who asked.

use std::{
    env, fs,
    os::unix::fs::{MetadataExt, chown},
    path::Path,
};

use anyhow::{Context, Result};

use crate::shell::{Run, as_root};

/// Makes `directories` afresh as this user, then runs the half of `task` that needs root.
pub fn record_into(task: &str, directories: &[impl AsRef<Path>]) -> Result<()> {
    for directory in directories {
        if directory.as_ref().exists() {
            fs::remove_dir_all(directory)?;
        }
        fs::create_dir_all(directory)?;
    }
    as_root(env::current_exe()?, "make the namespaces and load the probes")
        .args([task, "--as-root"])
        .run()
}

/// The copy belongs to the owner of `directory`.
pub fn copy_out(file: &Path, directory: &Path) -> Result<()> {
    let (owner, copy) =
        (fs::metadata(directory)?, directory.join(file.file_name().context("no name")?));
    fs::copy(file, &copy)?;
    Ok(chown(copy, Some(owner.uid()), Some(owner.gid()))?)
}
