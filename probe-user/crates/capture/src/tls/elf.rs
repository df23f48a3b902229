//! Named functions and their code, from an x86-64 ELF file that may be malformed or changing.

use std::{collections::BTreeMap, fs::File, os::unix::fs::FileExt};

use object::{
    LittleEndian, ReadCache, elf,
    read::elf::{FileHeader, ProgramHeader, SectionHeader, Sym},
};

/// How much is read of a function whose size is not known, and at most of any.
const MAX_FUNCTION: u64 = 8192;
/// Larger symbol and string tables are passed over.
const MAX_TABLE: u64 = 256 << 20;

pub struct Image<'a> {
    file: &'a File,
    functions: BTreeMap<&'static str, (u64, u64)>,
    segments: Vec<Segment>,
}

struct Segment {
    address: u64,
    offset: u64,
    size: u64,
}

pub struct Function {
    pub address: u64,
    /// Where the function is in the file, which is how a uprobe names it.
    pub offset: u64,
    pub code: Vec<u8>,
}

/// Looks for `names` in both symbol tables. `None` unless the file defines the first of them.
pub fn functions<'a>(file: &'a File, names: &[&'static str]) -> Option<Image<'a>> {
    let mut magic = [0; 4];
    file.read_exact_at(&mut magic, 0).ok().filter(|()| &magic == b"\x7fELF")?;
    let (data, endian) = (&ReadCache::new(file), LittleEndian);
    let header = elf::FileHeader64::<LittleEndian>::parse(data).ok()?;
    if header.e_machine(endian) != elf::EM_X86_64 {
        return None;
    }

    let sections = header.section_headers(endian, data).ok()?;
    let mut functions = BTreeMap::new();
    for kind in [elf::SHT_DYNSYM, elf::SHT_SYMTAB] {
        let Some(table) = sections.iter().find(|section| section.sh_type(endian) == kind) else {
            continue;
        };
        let strings = sections.get(table.sh_link(endian) as usize)?;
        if table.sh_size(endian).max(strings.sh_size(endian)) > MAX_TABLE {
            continue;
        }
        let strings = strings.data(endian, data).ok()?;
        if memchr::memmem::find(strings, names.first()?.as_bytes()).is_none() {
            continue;
        }
        let symbols: &[elf::Sym64<LittleEndian>] = table.data_as_array(endian, data).ok()?;
        for symbol in symbols {
            if symbol.st_type() != elf::STT_FUNC || symbol.is_undefined(endian) {
                continue;
            }
            let text = strings.get(symbol.st_name(endian) as usize..)?;
            let is_named = |name: &str| {
                text.strip_prefix(name.as_bytes()).is_some_and(|rest| rest.first() == Some(&0))
            };
            if let Some(&name) = names.iter().find(|name| is_named(name)) {
                functions.insert(name, (symbol.st_value(endian), symbol.st_size(endian)));
            }
        }
    }
    functions.get(names.first()?)?;

    let segments = header.program_headers(endian, data).ok()?.iter();
    let segments = segments
        .filter(|segment| {
            segment.p_type(endian) == elf::PT_LOAD && segment.p_flags(endian).contains(elf::PF_X)
        })
        .map(|segment| Segment {
            address: segment.p_vaddr(endian),
            offset: segment.p_offset(endian),
            size: segment.p_filesz(endian),
        });
    Some(Image { file, functions, segments: segments.collect() })
}

impl Image<'_> {
    pub fn function(&self, name: &str) -> Option<Function> {
        let &(address, size) = self.functions.get(name)?;
        self.read(address, if size == 0 { MAX_FUNCTION } else { size })
    }

    /// A function that is known only as the target of a call.
    pub fn function_at(&self, address: u64) -> Option<Function> {
        self.read(address, MAX_FUNCTION)
    }

    fn read(&self, address: u64, size: u64) -> Option<Function> {
        let (segment, within) = self.segments.iter().find_map(|segment| {
            let within = address.checked_sub(segment.address)?;
            (within < segment.size).then_some((segment, within))
        })?;
        let offset = segment.offset.checked_add(within)?;
        let mut code = vec![0; size.min(MAX_FUNCTION).min(segment.size - within) as usize];
        address.checked_add(code.len() as u64)?;
        self.file.read_exact_at(&mut code, offset).ok()?;
        Some(Function { address, offset, code })
    }
}
