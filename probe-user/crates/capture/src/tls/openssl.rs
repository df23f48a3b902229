//! Where to probe OpenSSL, and where its `SSL` structure keeps the client random and the role.
//! All of it is read from the library's own code, so there is no table of versions.
//!
//! The kernel emulates a `push` or a relative jump, and single-steps most other instructions at
//! many times the cost. The exported functions are usually thin wrappers that start with `sub`,
//! around one inner function that starts with `push`, so that is the site to look for.

use iced_x86::{FlowControl, Mnemonic, OpKind, Register};
use pathprobe_abi::{MISSING, SslMember, TlsSite, direction};

use super::{
    elf::{Function, Image},
    trace::{ARGUMENTS, Call, Root, Value, decode, trace, written},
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

const SSL: usize = 0;
const BUFFER: usize = 1;
/// How far into a function an emulated instruction is looked for.
const MAX_PROLOGUE: usize = 8;

pub struct Site {
    /// In the file.
    pub offset: u64,
    pub emulated: bool,
    pub reading: TlsSite,
}

/// A function that takes `(SSL *, buffer, ...)`.
struct Entry {
    function: Function,
    count: Option<usize>,
}

pub fn sites(image: &Image) -> Result<Vec<Site>, String> {
    let member = |name, find: fn(&Function) -> Option<SslMember>| {
        let function = image.function(name).ok_or(format!("it has no symbol {name}"))?;
        find(&function).ok_or(format!("the code of {name} is not understood"))
    };
    let client_random = member("SSL_get_client_random", client_random)?;
    let is_server = member("SSL_is_server", is_server)?;
    let mut sites = Vec::new();
    for (direction, names) in [(direction::IN, READS), (direction::OUT, WRITES)] {
        let entries = entries(image, names);
        if entries.is_empty() {
            return Err(format!("it has no symbol {}", names[0].0));
        }
        for entry in shared_inner(image, &entries).map_or(entries, |inner| vec![inner]) {
            let emulated = emulated_site(&entry);
            let count_argument = entry.count.unwrap_or(0) as u8;
            sites.push(Site {
                offset: entry.function.offset + emulated.unwrap_or(0),
                emulated: emulated.is_some(),
                reading: TlsSite {
                    armed: 0,
                    direction,
                    count_argument,
                    _pad: 0,
                    client_random,
                    is_server,
                },
            });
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

fn is_plt_stub(function: &Function) -> bool {
    let first = decode(function, function.address).and_then(|first| match first.mnemonic() {
        Mnemonic::Endbr64 => decode(function, first.next_ip()),
        _ => Some(first),
    });
    first.is_some_and(|first| first.flow_control() == FlowControl::IndirectBranch)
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

/// How far into the function the first emulated instruction is, if it is run exactly once for each
/// call, with the arguments in place and the stack pointer on the return address. A uretprobe
/// overwrites whatever the stack pointer points at.
fn emulated_site(Entry { function, count }: &Entry) -> Option<u64> {
    let needed =
        [Some(SSL), Some(BUFFER), *count].into_iter().flatten().map(|index| ARGUMENTS[index]);
    let needed: Vec<Register> = needed.chain([Register::RSP]).collect();
    let mut address = function.address;
    for _ in 0..MAX_PROLOGUE {
        let instruction = decode(function, address)?;
        let is_push =
            instruction.mnemonic() == Mnemonic::Push && instruction.op0_kind() == OpKind::Register;
        if is_push || instruction.is_jcc_short_or_near() || instruction.is_jmp_short_or_near() {
            let prologue = function.address + 1..=address;
            let is_reentered =
                trace(function).branch_targets.iter().any(|target| prologue.contains(target));
            return (!is_reentered).then_some(address - function.address);
        }
        let disturbs = written(&instruction).iter().any(|register| needed.contains(register));
        if disturbs || instruction.flow_control() != FlowControl::Next {
            return None;
        }
        address = instruction.next_ip();
    }
    None
}

/// `SSL_get_client_random(ssl, out, len)` copies the random to `out`, itself or with `memcpy`.
fn client_random(function: &Function) -> Option<SslMember> {
    let (trace, out) = (trace(function), Value::argument(1));
    let stored = trace.stores.iter().filter(|(address, _)| *address == out);
    let copied = trace.calls.iter().filter(|call| call.arguments[0].as_ref() == Some(&out));
    let sources = stored.filter_map(|(_, value)| value.source());
    member(agreed(sources.chain(copied.filter_map(|call| call.arguments[1].clone())))?)
}

/// `SSL_is_server(ssl)` returns the member.
fn is_server(function: &Function) -> Option<SslMember> {
    member(agreed(trace(function).results.iter().filter_map(Value::source))?)
}

fn member(address: Value) -> Option<SslMember> {
    let pointer = match (address.root, address.loads.as_slice()) {
        (Root::Argument(SSL), []) => MISSING,
        (Root::Argument(SSL), &[pointer]) => pointer.try_into().ok()?,
        _ => return None,
    };
    Some(SslMember { pointer, offset: address.plus.try_into().ok()? })
}

/// The value, if there is at least one and all are the same.
fn agreed<T: PartialEq>(values: impl IntoIterator<Item = T>) -> Option<T> {
    let mut values = values.into_iter();
    let first = values.next()?;
    values.all(|value| value == first).then_some(first)
}

#[cfg(test)]
mod tests {
    use super::*;

    fn function(hex: &str) -> Function {
        let bytes = hex.split([' ', ';']).filter(|byte| !byte.is_empty());
        let code = bytes.map(|byte| u8::from_str_radix(byte, 16).unwrap()).collect();
        Function { address: 0x1000, offset: 0x1000, code }
    }

    #[test]
    fn a_site_is_the_first_emulated_instruction_that_is_safe() {
        for (assembly, hex, expected) in [
            ("push rbp; ret", "55; c3", Some(0)),
            ("endbr64; push r12; ret", "f3 0f 1e fa; 41 54; c3", Some(4)),
            ("test rdi, rdi; je +0; ret", "48 85 ff; 74 00; c3", Some(3)),
            ("sub rsp, 8; push rbx; ret", "48 83 ec 08; 53; c3", None),
            ("mov rsi, rdx; push rbx; ret", "48 89 d6; 53; c3", None),
            ("xor ecx, ecx; push rbx; ret", "31 c9; 53; c3", None),
            ("endbr64; top: dec eax; jne top; ret", "f3 0f 1e fa; ff c8; 75 fc; c3", None),
        ] {
            let entry = Entry { function: function(hex), count: Some(3) };
            assert_eq!(emulated_site(&entry), expected, "{assembly}");
        }
    }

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
