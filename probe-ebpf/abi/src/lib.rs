//! Every record and map layout that the kernel and user sides share, defined once.
//!
//! All types are `repr(C)` and `Pod`, so the derive rejects hidden padding. Times are
//! `CLOCK_BOOTTIME` nanoseconds.

#![no_std]

mod field;
mod map;
mod record;
mod rule;

pub use field::{Field, MISSING, Offsets};
pub use map::*;
pub use record::*;
pub use rule::*;
