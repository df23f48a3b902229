//! One target for each parser of outside bytes. A target panics if its parser does, or if what
//! comes out breaks a rule that holds for any input.

mod bundles;
mod files;
mod seeds;
mod streams;

pub struct Target {
    pub name: &'static str,
    /// Valid inputs, to start from.
    pub seeds: fn() -> Vec<Vec<u8>>,
    /// Returns whether the input was understood in full, as every seed is.
    pub run: fn(&[u8]) -> bool,
}

const fn target(name: &'static str, seeds: fn() -> Vec<Vec<u8>>, run: fn(&[u8]) -> bool) -> Target {
    Target { name, seeds, run }
}

pub const TARGETS: [Target; 13] = [
    target("http1", seeds::http1, streams::connection),
    target("http2", seeds::http2, streams::connection),
    target("websocket", seeds::websocket, streams::connection),
    target("stdio", seeds::stdio, streams::pipes),
    target("bodies", seeds::bodies, streams::bodies),
    target("encodings", seeds::encodings, streams::encoded),
    target("eventstream", seeds::eventstream, streams::eventstream),
    target("grpc", seeds::grpc, streams::grpc),
    target("hpack", seeds::hpack, streams::hpack),
    target("pcap", files::pcap_seeds, files::pcap),
    target("elf", files::elf_seeds, files::elf),
    target("btf", files::btf_seeds, files::btf),
    target("bundle", bundles::seeds, bundles::bundle),
];
