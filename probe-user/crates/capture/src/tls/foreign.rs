//! Names the TLS libraries that cannot be probed, so that an empty result can be explained.

use std::{fs::File, path::Path};

use super::elf::Image;

/// How much of a file's constants is searched.
const MAX_SEARCHED: u64 = 32 << 20;

/// Each library, and the start of its file's name.
const BY_NAME: [(&str, &str); 5] = [
    ("Java's own TLS", "libjvm.so"),
    ("NSS", "libssl3.so"),
    ("Mbed TLS", "libmbedtls.so"),
    ("wolfSSL", "libwolfssl.so"),
    ("s2n", "libs2n.so"),
];
/// Each library, and part of a source file's name that its error paths keep.
const BY_CONSTANT: [(&str, &str); 4] = [
    ("rustls", "rustls-0."),
    ("BoringSSL without symbols", "/ssl/ssl_lib.cc"),
    ("OpenSSL without symbols", "ssl/ssl_lib.c\0"),
    ("s2n", "tls/s2n_connection.c"),
];

/// The library in a file that was not probed, with the file's name.
pub fn library_in(file: &File, path: &Path) -> Option<String> {
    let name = path.file_name()?.to_string_lossy();
    let by_constant = || {
        let image = Image::open(file)?;
        let constants = image.start_of(image.section(".rodata")?, MAX_SEARCHED)?;
        let is_there = |mark: &str| memchr::memmem::find(&constants, mark.as_bytes()).is_some();
        BY_CONSTANT.iter().find(|(_, mark)| is_there(mark))
    };
    let (library, _) =
        BY_NAME.iter().find(|(_, start)| name.starts_with(start)).or_else(by_constant)?;
    Some(format!("{library} (in {name})"))
}
