//! The offsets of kernel structure members, from the running kernel's BTF.

use btf_rs::{Btf, Struct, Type};
use pathprobe_abi::{Field, MISSING, Offsets};

use crate::{Error, error::describe};

pub const PATH: &str = "/sys/kernel/btf/vmlinux";

pub struct KernelTypes {
    pub btf: aya::Btf,
    pub offsets: Offsets,
}

impl KernelTypes {
    pub fn read() -> Result<KernelTypes, Error> {
        fn failed(error: impl std::error::Error) -> Error {
            Error::Btf { cause: describe(&error) }
        }
        let bytes = std::fs::read(PATH).map_err(failed)?;
        let btf = aya::Btf::parse(&bytes, aya::Endianness::default()).map_err(failed)?;
        // aya does not expose member offsets.
        let members = Btf::from_bytes(&bytes).map_err(failed)?;
        let offsets =
            std::array::from_fn(|index| offset_of(&members, Field::ALL[index]).unwrap_or(MISSING));
        Ok(KernelTypes { btf, offsets })
    }

    /// The paths of those `fields` that this kernel lacks.
    pub fn missing(&self, fields: &[Field]) -> Vec<&'static str> {
        let missing = fields.iter().filter(|&&field| self.offsets[field as usize] == MISSING);
        missing.map(|field| field.path()).collect()
    }
}

fn offset_of(btf: &Btf, field: Field) -> Option<u32> {
    let mut names = field.path().split('.');
    let candidates = btf.resolve_types_by_name(names.next()?).ok()?;
    let mut current = candidates.into_iter().find(|found| matches!(found, Type::Struct(_)))?;
    let mut bits = 0;
    for name in names {
        let (offset, member_type) = member(btf, &composite(btf, current)?, name)?;
        bits += offset;
        current = member_type;
    }
    bits.is_multiple_of(8).then_some(bits / 8)
}

/// A member's offset in bits and its type, looking inside anonymous structures and unions.
fn member(btf: &Btf, parent: &Struct, name: &str) -> Option<(u32, Type)> {
    parent.members.iter().find_map(|candidate| {
        let found = btf.resolve_name(candidate).unwrap_or_default();
        let found_type = btf.resolve_chained_type(candidate).ok()?;
        if found == name && candidate.bitfield_size().unwrap_or(0) == 0 {
            Some((candidate.bit_offset(), found_type))
        } else if found.is_empty() {
            let (offset, inner) = member(btf, &composite(btf, found_type)?, name)?;
            Some((candidate.bit_offset() + offset, inner))
        } else {
            None
        }
    })
}

fn composite(btf: &Btf, found: Type) -> Option<Struct> {
    match found {
        Type::Struct(inner) | Type::Union(inner) => Some(inner),
        Type::Typedef(_) | Type::Const(_) | Type::Volatile(_) => {
            composite(btf, btf.resolve_chained_type(found.as_btf_type()?).ok()?)
        }
        _ => None,
    }
}
