//! Where to probe a C function that takes `(connection, buffer, size, ...)`.
//!
//! The kernel emulates a `push` or a relative jump, and single-steps most other instructions at
//! many times the cost. A uretprobe is the cheap way to see a return. Where that is not safe, each
//! `ret` by which the function can return is probed.

use iced_x86::{FlowControl, Instruction, Mnemonic, OpKind, Register};
use pathprobe_abi::{MISSING, SslMember, TlsSite};

use super::{
    elf::{Function, Image},
    trace::{ARGUMENTS, Root, Value, decode, instructions, trace, written},
};

pub const SSL: usize = 0;
pub const BUFFER: usize = 1;
const SIZE: usize = 2;
pub const URETPROBE: &str = "tls_return";
/// How far into a function an emulated instruction is looked for.
const MAX_PROLOGUE: usize = 8;
/// A function, its cold parts, and those that it ends by jumping to.
const MAX_PARTS: usize = 32;

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Returns {
    Uretprobe,
    Sites,
}

/// One function's probes, and how to read its calls.
pub struct Site {
    pub reading: TlsSite,
    pub points: Vec<Point>,
}

pub struct Point {
    pub program: &'static str,
    /// In the file.
    pub offset: u64,
    pub emulated: bool,
    /// Whether calls of other functions pass here too.
    pub shared: bool,
}

impl Point {
    pub fn at(program: &'static str, function: &Function, instruction: &Instruction) -> Point {
        let offset = function.offset_of(instruction.ip());
        Point { program, offset, emulated: is_emulated(instruction), shared: false }
    }
}

pub struct Entry {
    pub function: Function,
    /// The argument that points at the count of bytes. Otherwise the count is returned.
    pub count: Option<usize>,
}

impl Entry {
    pub fn site(&self, image: &Image, reading: TlsSite, returns: Returns) -> Result<Site, String> {
        let function = &self.function;
        let first = decode(function, function.address + emulated_site(self).unwrap_or(0));
        let first = first.ok_or("a function starts with an invalid instruction")?;
        let mut points = match returns {
            Returns::Uretprobe => vec![Point::at(URETPROBE, function, &first)],
            Returns::Sites => return_sites(image, function.address).ok_or(
                "a uretprobe is not safe here, and the returns of a function were not found",
            )?,
        };
        points.push(Point::at("tls_entry", function, &first));
        let count_argument = self.count.unwrap_or(0) as u8;
        Ok(Site { reading: TlsSite { count_argument, ..reading }, points })
    }
}

fn return_sites(image: &Image, address: u64) -> Option<Vec<Point>> {
    let (mut points, mut seen, mut pending) = (Vec::new(), Vec::new(), vec![address]);
    while let Some(target) = pending.pop() {
        let part = image.function_around(target)?;
        if seen.contains(&part.address) {
            continue;
        }
        (seen.len() < MAX_PARTS).then(|| seen.push(part.address))?;
        let inside = part.address..part.address + part.code.len() as u64;
        let is_elsewhere = |target: &u64| {
            !inside.contains(target)
                && image.function_at(*target).is_some_and(|to| !is_plt_stub(&to))
        };
        for instruction in instructions(&part)? {
            match instruction.flow_control() {
                FlowControl::Return => points.push(Point {
                    shared: part.address != address,
                    ..Point::at("tls_return_site", &part, &instruction)
                }),
                FlowControl::ConditionalBranch | FlowControl::UnconditionalBranch => {
                    pending.extend(Some(instruction.near_branch_target()).filter(is_elsewhere));
                }
                _ => {}
            }
        }
    }
    (!points.is_empty()).then_some(points)
}

fn is_emulated(instruction: &Instruction) -> bool {
    let is_push =
        instruction.mnemonic() == Mnemonic::Push && instruction.op0_kind() == OpKind::Register;
    is_push || instruction.is_jcc_short_or_near() || instruction.is_jmp_short_or_near()
}

/// How far into the function the first emulated instruction is, if it is run exactly once for each
/// call, with the arguments in place and the stack pointer on the return address. A uretprobe
/// overwrites whatever the stack pointer points at.
fn emulated_site(Entry { function, count }: &Entry) -> Option<u64> {
    let needed = [Some(SSL), Some(BUFFER), Some(SIZE), *count]
        .into_iter()
        .flatten()
        .map(|index| ARGUMENTS[index]);
    let needed: Vec<Register> = needed.chain([Register::RSP]).collect();
    let mut address = function.address;
    for _ in 0..MAX_PROLOGUE {
        let instruction = decode(function, address)?;
        if is_emulated(&instruction) {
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

pub fn is_plt_stub(function: &Function) -> bool {
    let first = decode(function, function.address).and_then(|first| match first.mnemonic() {
        Mnemonic::Endbr64 => decode(function, first.next_ip()),
        _ => Some(first),
    });
    first.is_some_and(|first| first.flow_control() == FlowControl::IndirectBranch)
}

pub fn member(address: Value) -> Option<SslMember> {
    let pointer = match (address.root, address.loads.as_slice()) {
        (Root::Argument(SSL), []) => MISSING,
        (Root::Argument(SSL), &[pointer]) => pointer.try_into().ok()?,
        _ => return None,
    };
    Some(SslMember { pointer, offset: address.plus.try_into().ok()? })
}

/// The value, if there is at least one and all are the same.
pub fn agreed<T: PartialEq>(values: impl IntoIterator<Item = T>) -> Option<T> {
    let mut values = values.into_iter();
    let first = values.next()?;
    values.all(|value| value == first).then_some(first)
}

#[cfg(test)]
pub(super) mod tests {
    use super::*;

    pub fn function(hex: &str) -> Function {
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
}
