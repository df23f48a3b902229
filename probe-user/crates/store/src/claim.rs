//! Who may record into a store. The service's probes and a recorder's would both see a call, and
//! store it twice, so the service has its store to itself.

use std::{fs::File, os::unix::fs::OpenOptionsExt, path::Path};

use crate::Error;

const FILE: &str = "recorders.lock";

/// It lasts until it is dropped, or the process ends.
pub struct Claim {
    _locked: File,
}

impl Claim {
    pub fn shared(directory: &Path) -> Result<Claim, Error> {
        let file = open(directory)?;
        file.try_lock_shared().map_err(|_| Error::InService(directory.to_owned()))?;
        Ok(Claim { _locked: file })
    }

    pub fn exclusive(directory: &Path) -> Result<Claim, Error> {
        let file = open(directory)?;
        file.try_lock().map_err(|_| Error::InUse(directory.to_owned()))?;
        Ok(Claim { _locked: file })
    }
}

fn open(directory: &Path) -> Result<File, Error> {
    let path = directory.join(FILE);
    let opened = File::options().create(true).append(true).mode(0o600).open(&path);
    opened.map_err(|cause| Error::Open { path, cause })
}
