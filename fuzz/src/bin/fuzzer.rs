//! libFuzzer around the target that `PATHPROBE_FUZZ` names.

#![no_main]

use std::sync::LazyLock;

use pathprobe_fuzz::{TARGETS, Target};

static TARGET: LazyLock<&Target> = LazyLock::new(|| {
    let name = std::env::var("PATHPROBE_FUZZ").unwrap_or_default();
    TARGETS.iter().find(|target| target.name == name).expect("PATHPROBE_FUZZ names a target")
});

libfuzzer_sys::fuzz_target!(|input: &[u8]| {
    (TARGET.run)(input);
});
