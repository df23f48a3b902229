//! The offsets of kernel structure members, from the running kernel's BTF.

use btf_rs::{Btf, Type};
use pathprobe_abi::{Field, MISSING, Offsets};

use crate::{Error, error::describe};

pub const PATH: &str = "/sys/kernel/btf/vmlinux";

/// How many types are looked through for one member.
const MAX_TYPES: u32 = 256;

pub struct KernelTypes {
    pub btf: aya::Btf,
    pub offsets: Offsets,
}

impl KernelTypes {
    pub fn read() -> Result<KernelTypes, Error> {
        KernelTypes::parse(&std::fs::read(PATH).map_err(failed)?)
    }

    fn parse(bytes: &[u8]) -> Result<KernelTypes, Error> {
        let btf = aya::Btf::parse(bytes, aya::Endianness::default()).map_err(failed)?;
        // aya does not expose member offsets.
        let members = Btf::from_bytes(bytes).map_err(failed)?;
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

/// The members that the programs read and this BTF lacks.
pub fn missing_members(btf: &[u8]) -> Result<Vec<&'static str>, Error> {
    KernelTypes::parse(btf).map(|types| types.missing(Field::ALL))
}

fn failed(error: impl std::error::Error) -> Error {
    Error::Btf { cause: describe(&error) }
}

fn offset_of(btf: &Btf, field: Field) -> Option<u32> {
    let mut names = field.path().split('.');
    let candidates = btf.resolve_types_by_name(names.next()?).ok()?;
    let mut current = candidates.into_iter().find(|found| matches!(found, Type::Struct(_)))?;
    let mut bits = 0_u32;
    for name in names {
        let (offset, member_type) = member(btf, current, name, &mut { MAX_TYPES })?;
        bits = bits.checked_add(offset)?;
        current = member_type;
    }
    bits.is_multiple_of(8).then_some(bits / 8)
}

/// A member's offset in bits and its type, looking through aliases and inside anonymous members.
/// `budget` is how many more types may be looked at, which ends a cycle in damaged BTF.
fn member(btf: &Btf, parent: Type, name: &str, budget: &mut u32) -> Option<(u32, Type)> {
    *budget = budget.checked_sub(1)?;
    let members = match parent {
        Type::Struct(inner) | Type::Union(inner) => inner.members,
        Type::Typedef(_) | Type::Const(_) | Type::Volatile(_) => {
            return member(
                btf,
                btf.resolve_chained_type(parent.as_btf_type()?).ok()?,
                name,
                budget,
            );
        }
        _ => return None,
    };
    members.iter().find_map(|candidate| {
        let found = btf.resolve_name(candidate).unwrap_or_default();
        let found_type = btf.resolve_chained_type(candidate).ok()?;
        if found == name && candidate.bitfield_size().unwrap_or(0) == 0 {
            Some((candidate.bit_offset(), found_type))
        } else if found.is_empty() {
            let (offset, inner) = member(btf, found_type, name, budget)?;
            Some((candidate.bit_offset().checked_add(offset)?, inner))
        } else {
            None
        }
    })
}
