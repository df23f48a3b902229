//! Where to probe OpenSSL and BoringSSL, and where the `SSL` structure keeps the client random and
//! the role. All of it is read from the library's own code, so there is no table of versions.
//!
//! OpenSSL's exported functions are usually thin wrappers that start with `sub`, around one inner
//! function that starts with `push`, so that is the site to look for.

use bytemuck::Zeroable;
use iced_x86::{Mnemonic, Register};
use pathprobe_abi::{MISSING, SslMember, TlsSite, direction};

use super::{
    elf::{Function, Image},
    site::{BUFFER, Entry, Returns, SSL, Site, agreed, is_plt_stub, member},
    trace::{Call, Value, instructions, trace},
};

pub const FUNCTIONS: [&str; 7] = [
    "SSL_write",
    "SSL_write_ex",
    "SSL_write_ex2",
    "SSL_read",
    "SSL_read_ex",
    "SSL_get_client_random",
    "SSL_is_server",
];

/// Each function, and which of its arguments points at the count of bytes. The others return it.
const READS: &[(&str, Option<usize>)] = &[("SSL_read", None), ("SSL_read_ex", Some(3))];
const WRITES: &[(&str, Option<usize>)] =
    &[("SSL_write", None), ("SSL_write_ex", Some(3)), ("SSL_write_ex2", Some(4))];

pub fn sites(image: &Image, returns: Returns) -> Result<Vec<Site>, String> {
    let function = |name| image.function(name).ok_or(format!("it has no symbol {name}"));
    let obscure = |name| format!("the code of {name} is not understood");
    let [random, role] = ["SSL_get_client_random", "SSL_is_server"];
    let client_random = client_random(&function(random)?).ok_or(obscure(random))?;
    let (is_server, server_mask) = is_server(&function(role)?).ok_or(obscure(role))?;
    let reading =
        TlsSite { client_random, is_server, server_mask, corked: MISSING, ..TlsSite::zeroed() };
    let mut sites = Vec::new();
    for (direction, names) in [(direction::IN, READS), (direction::OUT, WRITES)] {
        let entries = entries(image, names);
        if entries.is_empty() {
            return Err(format!("it has no symbol {}", names[0].0));
        }
        // The inner function ends by jumping through a pointer, so its returns cannot be listed.
        let inner = shared_inner(image, &entries).filter(|_| returns == Returns::Uretprobe);
        for entry in inner.map_or(entries, |inner| vec![inner]) {
            sites.push(entry.site(image, TlsSite { direction, ..reading }, returns)?);
        }
    }
    Ok(sites)
}

/// The exported functions, without any that only calls another: its bytes would be seen twice.
fn entries(image: &Image, names: &[(&str, Option<usize>)]) -> Vec<Entry> {
    let entry = |&(name, count): &(&str, _)| Some(Entry { function: image.function(name)?, count });
    let mut entries: Vec<Entry> = names.iter().filter_map(entry).collect();
    let addresses: Vec<u64> = entries.iter().map(|entry| entry.function.address).collect();
    let has_ex2 = entries.iter().any(|entry| entry.count == Some(4));
    entries.retain(|entry| {
        let to_sibling = |call: &Call| match call.target {
            Some(target) if addresses.contains(&target) => true,
            // `SSL_write_ex` reaches `SSL_write_ex2` through the PLT or GOT in some builds. No other
            // function is called with the count in fifth place and the first three arguments intact.
            target if has_ex2 && entry.count == Some(3) => {
                let is_stub =
                    |target| image.function_at(target).is_some_and(|stub| is_plt_stub(&stub));
                call.arguments[4] == Some(Value::argument(3)) && target.is_none_or(is_stub)
            }
            _ => false,
        };
        !trace(&entry.function).calls.iter().filter(|call| passes_buffer(call)).any(to_sibling)
    });
    entries
}

fn passes_buffer(call: &Call) -> bool {
    call.arguments[BUFFER] == Some(Value::argument(BUFFER))
        && call.arguments[SSL] == Some(Value::argument(SSL))
}

/// The one function that every entry hands its buffer to, with the count in the same place.
fn shared_inner(image: &Image, entries: &[Entry]) -> Option<Entry> {
    let mut found = Vec::new();
    for entry in entries {
        let trace = trace(&entry.function);
        let is_count = |value: &Value| match entry.count {
            Some(index) => *value == Value::argument(index),
            None => value.stack_offset().is_some(),
        };
        let before = found.len();
        // An error path may call a function of no arguments while the first two are still there.
        for call in trace.calls.iter().filter(|call| passes_buffer(call)) {
            let holds_count = |&index: &usize| call.arguments[index].as_ref().is_some_and(is_count);
            if let Some(count) = [3, 4].into_iter().find(holds_count) {
                found.push((call.target?, count));
            }
        }
        if trace.partial || found.len() == before {
            return None;
        }
    }
    // One caller alone does not show what the inner function returns.
    let (address, count) = agreed(found).filter(|_| entries.len() > 1)?;
    let function = image.function_at(address).filter(|function| !is_plt_stub(function))?;
    Some(Entry { function, count: Some(count) })
}

/// `SSL_get_client_random(ssl, out, len)` copies the random to `out`, itself or with `memcpy`.
fn client_random(function: &Function) -> Option<SslMember> {
    let (trace, out) = (trace(function), Value::argument(1));
    let stored = trace.stores.iter().filter(|(address, _)| *address == out);
    let copied = trace.calls.iter().filter(|call| call.arguments[0].as_ref() == Some(&out));
    let sources = stored.filter_map(|(_, value)| value.source());
    member(agreed(sources.chain(copied.filter_map(|call| call.arguments[1].clone())))?)
}

/// `SSL_is_server(ssl)` returns the member, or in BoringSSL one bit of it.
fn is_server(function: &Function) -> Option<(SslMember, u8)> {
    if let Some(whole) = agreed(trace(function).results.iter().filter_map(Value::source)) {
        return Some((member(whole)?, u8::MAX));
    }
    let (mut offset, mut shift) = (None, 0);
    for step in instructions(function)? {
        let constant = step.try_immediate(1).ok();
        match step.mnemonic() {
            Mnemonic::Movzx | Mnemonic::Mov if step.memory_base() == Register::RDI => {
                offset = Some(step.memory_displacement32());
            }
            Mnemonic::Shr => shift = constant?,
            Mnemonic::And if constant == Some(1) && shift < 8 => {
                return Some((SslMember { pointer: MISSING, offset: offset? }, 1 << shift));
            }
            Mnemonic::Endbr64 | Mnemonic::Push | Mnemonic::Mov | Mnemonic::Movzx => {}
            _ => return None,
        }
    }
    None
}

#[cfg(test)]
mod tests {
    use super::{super::site::tests::function, *};

    #[test]
    fn the_random_is_where_the_copy_reads_from() {
        let direct = Some(SslMember { pointer: MISSING, offset: 0x160 });
        let indirect = Some(SslMember { pointer: 0xa8, offset: 0xb8 });
        for (assembly, hex, expected) in [
            (
                "mov rdx, [rdi+0x160]; mov [rsi], rdx; ret",
                "48 8b 97 60 01 00 00; 48 89 16; c3",
                direct,
            ),
            (
                "mov rax, [rdi+0xa8]; mov rdi, rsi; lea rsi, [rax+0xb8]; jmp memcpy",
                "48 8b 87 a8 00 00 00; 48 89 f7; 48 8d b0 b8 00 00 00; e9 00 10 00 00",
                indirect,
            ),
            (
                "mov rdx, [rdi+0x160]; not rdx; mov [rsi], rdx; ret",
                "48 8b 97 60 01 00 00; 48 f7 d2; 48 89 16; c3",
                None,
            ),
            (
                "mov rdx, [rdi+8]; je +4; mov rdx, [rdi+16]; mov [rsi], rdx; ret",
                "48 8b 57 08; 74 04; 48 8b 57 10; 48 89 16; c3",
                None,
            ),
        ] {
            assert_eq!(client_random(&function(hex)), expected, "{assembly}");
        }
    }
}
