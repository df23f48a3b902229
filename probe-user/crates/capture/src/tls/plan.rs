//! What a file holds, and where it would be probed. Nothing is attached here.

use std::{
    fs::{self, File},
    os::fd::AsRawFd,
    path::PathBuf,
};

use pathprobe_model::Library;

use super::{
    elf::Image,
    gnutls, go, openssl,
    site::{Returns, Site, URETPROBE},
};

const THROW: &str = "__cxa_throw";
const READS: [&str; 3] = ["SSL_read", "SSL_read_ex", "gnutls_record_recv"];

#[derive(Default)]
pub struct Plan {
    /// A Go program may have a C library linked in too.
    pub stacks: Vec<(Library, Vec<Site>)>,
    /// Whether it calls a shared TLS library and throws exceptions. One that is thrown from a
    /// callback could not unwind past a uretprobe's trampoline.
    pub throws_through_others: bool,
}

/// What probing a file would give.
pub fn inspect(file: &File) -> Vec<Library> {
    Plan::of(file, Returns::Uretprobe).stacks.into_iter().map(|(library, _)| library).collect()
}

/// A path to the very file that was examined, whatever has happened to its name.
pub fn path_of(file: &File) -> String {
    format!("/proc/self/fd/{}", file.as_raw_fd())
}

pub fn name_of(file: &File) -> PathBuf {
    fs::read_link(path_of(file)).unwrap_or_default()
}

impl Plan {
    pub fn of(file: &File, returns: Returns) -> Plan {
        let Some(mut image) = Image::open(file) else {
            return Plan::default();
        };
        let names = [&openssl::FUNCTIONS[..], &gnutls::FUNCTIONS, &[THROW]].concat();
        image.find_symbols(&["SSL_read", "gnutls_record_recv"], &names);
        let throws = image.imports(THROW) || image.defines(THROW);
        let returns = if throws { Returns::Sites } else { returns };

        let found = [
            (
                "openssl",
                returns,
                image.defines("SSL_write").then(|| openssl::sites(&image, returns)),
            ),
            (
                "gnutls",
                returns,
                image.defines("gnutls_record_recv").then(|| gnutls::sites(&image, returns)),
            ),
            ("go", Returns::Sites, go::sites(&image)),
        ];
        let stacks = found.into_iter().filter_map(|(stack, returns, sites)| {
            let (sites, problem) =
                sites?.map_or_else(|why| (Vec::new(), Some(why)), |sites| (sites, None));
            let points = || {
                sites
                    .iter()
                    .flat_map(|site| &site.points)
                    .filter(|point| point.program != URETPROBE)
            };
            let library = Library {
                path: name_of(file).to_string_lossy().into_owned(),
                stack: stack.to_owned(),
                return_sites: returns == Returns::Sites,
                sites: points().count() as u32,
                emulated_sites: points().filter(|point| point.emulated).count() as u32,
                problem,
            };
            Some((library, sites))
        });
        Plan {
            stacks: stacks.collect(),
            throws_through_others: throws && READS.iter().any(|name| image.imports(name)),
        }
    }
}
