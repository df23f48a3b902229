//! Where to probe Go's `crypto/tls`. The runtime needs its function table, so even a stripped
//! program has one.

use bytemuck::Zeroable;
use iced_x86::{FlowControl, Instruction, Mnemonic, OpKind, Register};
use pathprobe_abi::TlsSite;

use super::{
    elf::{Function, Image},
    site::{Point, Site},
    trace::instructions,
};

const READ: &str = "crypto/tls.(*Conn).Read";
const WRITE: &str = "crypto/tls.(*Conn).writeRecordLocked";
/// An external linker merges the table into the last of these.
const TABLE_SECTIONS: [&str; 3] = [".gopclntab", ".data.rel.ro.gopclntab", ".data.rel.ro"];
/// The table's first bytes from Go 1.20, and from 1.18. The parts that we read are alike.
const MAGICS: [&[u8]; 2] = [b"\xf1\xff\xff\xff\0\0\x01\x08", b"\xf0\xff\xff\xff\0\0\x01\x08"];
/// Where the table's header, and from Go 1.26 only the module's data, say that the code starts.
const TEXT_IN_HEADER: u64 = 24;
const TEXT_IN_MODULE: u64 = 176;
/// `g.stackguard0`
const STACK_GUARD: u64 = 16;

/// A function whose code has been checked to be a whole Go function.
struct Body {
    function: Function,
    instructions: Vec<Instruction>,
    /// The index of the jump that is taken when the stack has to grow.
    check: usize,
}

/// `None` unless the file is a Go program that uses `crypto/tls`.
pub fn sites(image: &Image) -> Option<Result<Vec<Site>, String>> {
    image.section(".go.buildinfo").or(image.section(".note.go.buildid"))?;
    let mut uses_tls = false;
    for section in TABLE_SECTIONS.iter().filter_map(|name| image.section(name)) {
        let Some(bytes) = image.contents(section) else { continue };
        uses_tls |= memchr::memmem::find(&bytes, READ.as_bytes()).is_some();
        for start in MAGICS.iter().filter_map(|magic| memchr::memmem::find(&bytes, magic)) {
            let address = section.address.wrapping_add(start as u64);
            if let Some(sites) = sites_by_table(image, &bytes[start..], address) {
                return Some(Ok(sites));
            }
        }
    }
    let problem = "its function table is not that of Go 1.18 or later; rebuild it with a newer Go";
    uses_tls.then(|| Err(problem.to_owned()))
}

fn sites_by_table(image: &Image, table: &[u8], address: u64) -> Option<Vec<Site>> {
    let extents = [extent(table, READ)?, extent(table, WRITE)?];
    let module = image.section(".go.module").map(|module| module.address);
    let pointers =
        [address.checked_add(TEXT_IN_HEADER), module.and_then(|at| at.checked_add(TEXT_IN_MODULE))];
    let starts = pointers.into_iter().flatten().filter_map(|pointer| image.pointer_at(pointer));
    let (read, write) = starts.filter(|&text| text != 0).find_map(|text| {
        let [read, write] =
            extents.map(|(start, len)| Body::of(image.code(text.checked_add(start)?, len)?));
        read.zip(write)
    })?;

    let point = |program, body: &Body, step| Point::at(program, &body.function, step);
    let returns =
        read.instructions.iter().filter(|step| step.flow_control() == FlowControl::Return);
    let mut points: Vec<Point> = returns.map(|step| point("go_read_return", &read, step)).collect();
    points.push(point("go_read_entry", &read, &read.instructions[read.check]));
    points.push(point("go_record", &write, write.instructions.get(write.check + 1)?));
    let reading = TlsSite { spills_arguments: read.spills_arguments().into(), ..TlsSite::zeroed() };
    Some(vec![Site { reading, points }])
}

/// A function's offset from the start of the code, and its length.
fn extent(table: &[u8], name: &str) -> Option<(u64, u64)> {
    let word = |at: usize| Some(u64::from_le_bytes(*table.get(at..)?.first_chunk()?) as usize);
    let half = |bytes: &[u8], at: usize| Some(u32::from_le_bytes(*bytes.get(at..)?.first_chunk()?));
    let (count, names, functions) = (word(8)?, table.get(word(32)?..)?, table.get(word(64)?..)?);
    // Each entry is the function's start, and where its description is.
    for entry in (0..count.min(functions.len() / 8)).map(|index| index * 8) {
        let name_at = half(functions, half(functions, entry + 4)? as usize + 4)?;
        if let Some([0, ..]) = names.get(name_at as usize..)?.strip_prefix(name.as_bytes()) {
            let (start, end) = (half(functions, entry)?, half(functions, entry + 8)?);
            return Some((start.into(), end.checked_sub(start)?.into()));
        }
    }
    None
}

impl Body {
    /// A Go function starts by comparing the stack pointer with its guard, and ends with the jump
    /// back to that test. Anything else means that the table was misread, and nothing is probed.
    fn of(function: Function) -> Option<Body> {
        let instructions = instructions(&function)?;
        let guard = instructions.iter().take(2).position(|step| {
            step.mnemonic() == Mnemonic::Cmp
                && (step.memory_base(), step.memory_displacement64())
                    == (Register::R14, STACK_GUARD)
        })?;
        let is_real =
            |step: &Instruction| ![Mnemonic::Nop, Mnemonic::Int3].contains(&step.mnemonic());
        let check = guard + 1 + instructions[guard + 1..].iter().position(is_real)?;
        let last = instructions.iter().rfind(|step| is_real(step))?;
        let is_whole = instructions[check].mnemonic() == Mnemonic::Jbe
            && last.near_branch_target() == function.address;
        is_whole.then_some(Body { function, instructions, check })
    }

    /// Whether it stores its first two arguments just above its return address, before any call.
    fn spills_arguments(&self) -> bool {
        let (mut frame, mut spilled) = (0_u64, Vec::new());
        for step in self.instructions.iter().take_while(|step| !step.is_call_near()) {
            let constant = step.try_immediate(1).unwrap_or(0);
            match (step.mnemonic(), step.op0_register()) {
                (Mnemonic::Push, _) => frame = frame.wrapping_add(8),
                (Mnemonic::Sub, Register::RSP) => frame = frame.wrapping_add(constant),
                (Mnemonic::Add, Register::RSP) => frame = frame.wrapping_sub(constant),
                (Mnemonic::Mov, _)
                    if step.op0_kind() == OpKind::Memory && step.memory_base() == Register::RSP =>
                {
                    spilled.push((
                        step.op1_register(),
                        step.memory_displacement64().wrapping_sub(frame),
                    ));
                }
                _ => {}
            }
        }
        [(Register::RAX, 8), (Register::RBX, 16)].iter().all(|spill| spilled.contains(spill))
    }
}
