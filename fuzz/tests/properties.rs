//! Each parser understands its seeds, and keeps its rules on seeded damage to them.

use pathprobe_fuzz::TARGETS;
use proptest::{
    prelude::*,
    sample::Index,
    test_runner::{Config, RngSeed, TestRunner},
};

const CASES: u32 = 1500;

#[derive(Clone, Debug)]
enum Edit {
    Set(Index, u8),
    Remove(Index, usize),
    Copy(Index, usize, Index),
}

fn edit() -> impl Strategy<Value = Edit> {
    let byte = prop_oneof![any::<u8>(), prop::sample::select(&b"\0\x01\x7f\x80\xff\n\"\\{["[..])];
    prop_oneof![
        4 => (any::<Index>(), byte).prop_map(|(at, byte)| Edit::Set(at, byte)),
        1 => (any::<Index>(), 1..40_usize).prop_map(|(at, len)| Edit::Remove(at, len)),
        1 => (any::<Index>(), 1..200_usize, any::<Index>()).prop_map(|(from, len, to)| Edit::Copy(from, len, to)),
    ]
}

fn apply(mut bytes: Vec<u8>, edit: &Edit) -> Vec<u8> {
    let whole = bytes.len();
    let range = |at: &Index, len: &usize| at.index(whole)..whole.min(at.index(whole) + len);
    match edit {
        _ if whole == 0 => {}
        Edit::Set(at, byte) => bytes[at.index(whole)] = *byte,
        Edit::Remove(at, len) => _ = bytes.drain(range(at, len)),
        Edit::Copy(from, len, to) => {
            _ = bytes.splice(range(to, &0), bytes[range(from, len)].to_vec())
        }
    }
    bytes
}

#[test]
fn every_seed_is_understood() {
    for target in &TARGETS {
        for (index, seed) in (target.seeds)().iter().enumerate() {
            assert!((target.run)(seed), "seed {index} of {}", target.name);
        }
    }
}

#[test]
fn no_damage_to_a_seed_breaks_a_rule() {
    for target in &TARGETS {
        let config = Config {
            cases: CASES,
            rng_seed: RngSeed::Fixed(1),
            failure_persistence: None,
            ..Config::default()
        };
        let inputs = (prop::sample::select((target.seeds)()), prop::collection::vec(edit(), 1..6));
        let result = TestRunner::new(config).run(
            &inputs.prop_map(|(seed, edits)| edits.iter().fold(seed, apply)),
            |input| {
                (target.run)(&input);
                Ok(())
            },
        );
        result.unwrap_or_else(|error| panic!("{}: {error}", target.name));
    }
}
