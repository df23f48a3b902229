//! Prints the TC programs' nanoseconds for each packet as JSON lines, for `cargo xtask bench`.

use std::time::Duration;

use pathprobe_capture::{Error, tc_cost};

const SAMPLES: usize = 9;
const PACKETS: u32 = 1_000_000;

fn main() -> Result<(), Error> {
    let flows = |[tracked, other]: [Duration; 2]| {
        format!(r#"{{"tracked": {}, "other": {}}}"#, tracked.as_nanos(), other.as_nanos())
    };
    for _ in 0..SAMPLES {
        let costs = tc_cost::measure(PACKETS)?;
        let (empty, ingress, egress) =
            (costs.empty.as_nanos(), flows(costs.ingress), flows(costs.egress));
        println!(r#"{{"empty": {empty}, "ingress": {ingress}, "egress": {egress}}}"#);
    }
    Ok(())
}
