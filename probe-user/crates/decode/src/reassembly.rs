//! Puts one direction's chunks in order, once each, and says where bytes are missing.
//!
//! Only inbound packets come out of order. At worst a whole receive window waits here behind one
//! lost segment, so what is held counts towards the decoder's memory budget.

use std::collections::BTreeMap;

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Run<'a> {
    Bytes(&'a [u8]),
    /// This many bytes will never come.
    Missing(u64),
}

/// What a map entry costs beside its bytes.
const ENTRY_OVERHEAD: usize = 64;

#[derive(Default)]
pub struct Reassembler {
    next: u64,
    early: BTreeMap<u64, Vec<u8>>,
    held: usize,
}

impl Reassembler {
    pub fn held(&self) -> usize {
        self.held
    }

    /// The offset of the next byte to be delivered.
    pub fn position(&self) -> u64 {
        self.next
    }

    /// Whether bytes before `offset` are yet to be delivered.
    pub fn is_behind(&self, offset: u64) -> bool {
        self.next < offset
    }

    /// `deliver` gets each run with its offset.
    pub fn push(&mut self, offset: u64, data: &[u8], deliver: &mut impl FnMut(u64, Run)) {
        if offset > self.next {
            if self.early.get(&offset).is_none_or(|known| known.len() < data.len()) {
                self.held += data.len() + ENTRY_OVERHEAD;
                self.held -= self
                    .early
                    .insert(offset, data.to_vec())
                    .map_or(0, |old| old.len() + ENTRY_OVERHEAD);
            }
            return;
        }
        self.deliver_new(offset, data, deliver);
        self.give_up_before(self.next, deliver);
    }

    /// Stops waiting for anything before `floor`, and delivers all that is then in order.
    pub fn give_up_before(&mut self, floor: u64, deliver: &mut impl FnMut(u64, Run)) {
        while let Some(first) = self.early.first_entry() {
            if *first.key() > floor.max(self.next) {
                break;
            }
            let (offset, data) = first.remove_entry();
            self.held -= data.len() + ENTRY_OVERHEAD;
            self.skip_to(offset, deliver);
            self.deliver_new(offset, &data, deliver);
        }
        self.skip_to(floor, deliver);
    }

    /// Stops waiting for anything.
    pub fn flush(&mut self, deliver: &mut impl FnMut(u64, Run)) {
        if let Some((&last, _)) = self.early.last_key_value() {
            self.give_up_before(last, deliver);
        }
    }

    fn skip_to(&mut self, offset: u64, deliver: &mut impl FnMut(u64, Run)) {
        if offset > self.next {
            deliver(self.next, Run::Missing(offset - self.next));
            self.next = offset;
        }
    }

    fn deliver_new(&mut self, offset: u64, data: &[u8], deliver: &mut impl FnMut(u64, Run)) {
        if let Some(new @ [_, ..]) = data.get((self.next - offset) as usize..) {
            deliver(self.next, Run::Bytes(new));
            self.next += new.len() as u64;
        }
    }
}

#[cfg(test)]
mod tests {
    use proptest::prelude::*;

    use super::*;

    proptest! {
        #[test]
        fn overlapping_pieces_in_any_order_give_each_byte_once(
            pieces in prop::collection::vec((0..200_usize, 1..40_usize), 0..40),
        ) {
            let source: Vec<u8> = (0..240).collect();
            let mut expected = vec![None; source.len()];
            let mut seen = Vec::new();
            let mut deliver = |offset: u64, run: Run| {
                assert_eq!(offset as usize, seen.len());
                match run {
                    Run::Bytes(bytes) => seen.extend(bytes.iter().copied().map(Some)),
                    Run::Missing(count) => seen.extend((0..count).map(|_| None)),
                }
            };
            let mut reassembler = Reassembler::default();
            for (start, len) in pieces {
                reassembler.push(start as u64, &source[start..start + len], &mut deliver);
                (start..start + len).for_each(|index| expected[index] = Some(source[index]));
            }
            reassembler.give_up_before(source.len() as u64, &mut deliver);
            prop_assert_eq!(seen, expected);
            prop_assert_eq!(reassembler.held(), 0);
        }
    }
}
