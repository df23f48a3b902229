//! Symbols, sections and code, from an x86-64 ELF file that may be malformed or changing.

use std::{collections::BTreeMap, fs::File, os::unix::fs::FileExt};

use object::{
    LittleEndian as Le, ReadCache, elf,
    pod::slice_from_all_bytes,
    read::elf::{FileHeader, ProgramHeader, SectionHeader, Sym},
};

/// How much is read of a function whose size is not known.
const USUAL_FUNCTION: u64 = 8192;
const MAX_FUNCTION: u64 = 256 << 10;
/// Larger tables are passed over.
const MAX_TABLE: u64 = 256 << 20;

pub struct Image<'a> {
    file: &'a File,
    len: u64,
    sections: Vec<Section>,
    /// Those that hold code.
    segments: Vec<Section>,
    functions: BTreeMap<&'static str, (u64, u64)>,
    imports: Vec<&'static str>,
}

#[derive(Default)]
pub struct Section {
    name: Vec<u8>,
    is_symbols: bool,
    is_relocations: bool,
    link: usize,
    pub address: u64,
    offset: u64,
    size: u64,
}

pub struct Function {
    pub address: u64,
    /// Where the function is in the file, which is how a uprobe names it.
    pub offset: u64,
    pub code: Vec<u8>,
}

impl Function {
    /// Where in the file one of its instructions is.
    pub fn offset_of(&self, address: u64) -> u64 {
        self.offset + (address - self.address)
    }
}

impl<'a> Image<'a> {
    pub fn open(file: &'a File) -> Option<Image<'a>> {
        let mut magic = [0; 4];
        file.read_exact_at(&mut magic, 0).ok().filter(|()| &magic == b"\x7fELF")?;
        let data = &ReadCache::new(file);
        let header = elf::FileHeader64::<Le>::parse(data).ok()?;
        if header.e_machine(Le) != elf::EM_X86_64 {
            return None;
        }
        let table = header.sections(Le, data).ok()?;
        let sections = table.iter().map(|section| Section {
            name: table.section_name(Le, section).unwrap_or_default().to_vec(),
            is_symbols: [elf::SHT_DYNSYM, elf::SHT_SYMTAB].contains(&section.sh_type(Le)),
            is_relocations: section.sh_type(Le) == elf::SHT_RELA,
            link: section.sh_link(Le) as usize,
            address: section.sh_addr(Le),
            offset: section.sh_offset(Le),
            size: section.file_range(Le).map_or(0, |(_, size)| size),
        });
        let segments = header.program_headers(Le, data).ok()?.iter();
        let segments = segments
            .filter(|segment| {
                segment.p_type(Le) == elf::PT_LOAD && segment.p_flags(Le).contains(elf::PF_X)
            })
            .map(|segment| Section {
                address: segment.p_vaddr(Le),
                offset: segment.p_offset(Le),
                size: segment.p_filesz(Le),
                ..Section::default()
            });
        Some(Image {
            file,
            len: file.metadata().ok()?.len(),
            sections: sections.collect(),
            segments: segments.collect(),
            functions: BTreeMap::new(),
            imports: Vec::new(),
        })
    }

    /// Looks for `names` in each symbol table that has one of `marks` among its strings.
    pub fn find_symbols(&mut self, marks: &[&str], names: &[&'static str]) {
        for table in self.sections.iter().filter(|section| section.is_symbols).take(2) {
            let strings = self.sections.get(table.link).and_then(|strings| self.contents(strings));
            let has = |strings: &[u8], mark: &str| {
                memchr::memmem::find(strings, mark.as_bytes()).is_some()
            };
            let Some(strings) = strings.filter(|all| marks.iter().any(|mark| has(all, mark)))
            else {
                continue;
            };
            let symbols = self.contents(table).unwrap_or_default();
            for symbol in slice_from_all_bytes::<elf::Sym64<Le>>(&symbols).unwrap_or_default() {
                let text = strings.get(symbol.st_name(Le) as usize..).unwrap_or_default();
                // A static table may have the version after the name.
                let is_named =
                    |name: &str| matches!(text.strip_prefix(name.as_bytes()), Some([0 | b'@', ..]));
                let Some(&name) = names.iter().find(|name| is_named(name)) else { continue };
                if symbol.is_undefined(Le) {
                    self.imports.push(name);
                } else if symbol.st_type() == elf::STT_FUNC {
                    self.functions.insert(name, (symbol.st_value(Le), symbol.st_size(Le)));
                }
            }
        }
    }

    pub fn defines(&self, name: &str) -> bool {
        self.functions.contains_key(name)
    }

    pub fn imports(&self, name: &str) -> bool {
        self.imports.contains(&name)
    }

    pub fn section(&self, name: &str) -> Option<&Section> {
        self.sections.iter().find(|section| section.name == name.as_bytes())
    }

    pub fn contents(&self, section: &Section) -> Option<Vec<u8>> {
        self.start_of(section, MAX_TABLE).filter(|bytes| bytes.len() as u64 == section.size)
    }

    /// At most `limit` bytes of a section.
    pub fn start_of(&self, section: &Section, limit: u64) -> Option<Vec<u8>> {
        self.read(section.offset, section.size.min(limit))
    }

    /// The pointer at `address`, as it is once the file is loaded at address 0.
    pub fn pointer_at(&self, address: u64) -> Option<u64> {
        let relocations = self.sections.iter().find(|section| {
            section.is_relocations && [&b".rela.dyn"[..], b".rela"].contains(&&section.name[..])
        });
        let relocations = relocations.and_then(|table| self.contents(table)).unwrap_or_default();
        let relocations = slice_from_all_bytes::<elf::Rela64<Le>>(&relocations).unwrap_or_default();
        if let Some(found) = relocations.iter().find(|found| found.r_offset.get(Le) == address) {
            return Some(found.r_addend.get(Le) as u64);
        }
        let (offset, _) = locate(self.sections.iter().filter(|found| found.address != 0), address)?;
        Some(u64::from_le_bytes(self.read(offset, 8)?.try_into().ok()?))
    }

    pub fn function(&self, name: &str) -> Option<Function> {
        let &(address, size) = self.functions.get(name)?;
        self.code(address, if size == 0 { USUAL_FUNCTION } else { size })
    }

    /// A function that is known only as the target of a call.
    pub fn function_at(&self, address: u64) -> Option<Function> {
        self.code(address, USUAL_FUNCTION)
    }

    /// The whole function that holds `address`, by the index of the unwind tables.
    pub fn function_around(&self, address: u64) -> Option<Function> {
        let section = self.section(".eh_frame_hdr")?;
        let index = self.contents(section)?;
        // The version, and the only encodings that linkers write: 32-bit, relative to the section.
        let [1, 0x1b, 0x03, 0x3b, _, _, _, _, _, _, _, _, entries @ ..] = &index[..] else {
            return None;
        };
        let start = |&[a, b, c, d, ..]: &[u8; 8]| {
            section.address.wrapping_add_signed(i32::from_le_bytes([a, b, c, d]).into())
        };
        let entries = entries.as_chunks::<8>().0;
        let next = entries.partition_point(|entry| start(entry) <= address);
        let first = start(entries.get(next.checked_sub(1)?)?);
        let size = start(entries.get(next)?).checked_sub(first)?;
        self.code(first, size).filter(|function| function.code.len() as u64 == size)
    }

    pub fn code(&self, address: u64, size: u64) -> Option<Function> {
        let (offset, room) = locate(self.segments.iter(), address)?;
        let code = self.read(offset, size.min(MAX_FUNCTION).min(room))?;
        address.checked_add(code.len() as u64)?;
        Some(Function { address, offset, code })
    }

    fn read(&self, offset: u64, len: u64) -> Option<Vec<u8>> {
        (offset.checked_add(len)? <= self.len).then_some(())?;
        let mut bytes = vec![0; len as usize];
        self.file.read_exact_at(&mut bytes, offset).ok().map(|()| bytes)
    }
}

/// Where `address` is in the file, and how much of its part lies after it.
fn locate<'a>(mut parts: impl Iterator<Item = &'a Section>, address: u64) -> Option<(u64, u64)> {
    parts.find_map(|part| {
        let within = address.checked_sub(part.address).filter(|&within| within < part.size)?;
        Some((part.offset.checked_add(within)?, part.size - within))
    })
}
