//! Time is kept on the boot clock, which never steps. Anchors tie it to the wall clock.

use std::{
    ops::{Add, Sub},
    time::Duration,
};

use jiff::Timestamp;
use serde::{Deserialize, Serialize};

/// Nanoseconds of `CLOCK_BOOTTIME`.
#[derive(
    Clone, Copy, Debug, Default, PartialEq, Eq, PartialOrd, Ord, Hash, Serialize, Deserialize,
)]
pub struct BootTime(pub u64);

impl Add<Duration> for BootTime {
    type Output = BootTime;

    fn add(self, duration: Duration) -> BootTime {
        BootTime(self.0.saturating_add(duration.as_nanos() as u64))
    }
}

impl Sub<Duration> for BootTime {
    type Output = BootTime;

    fn sub(self, duration: Duration) -> BootTime {
        BootTime(self.0.saturating_sub(duration.as_nanos() as u64))
    }
}

impl Sub for BootTime {
    type Output = Duration;

    /// Zero if `earlier` is in fact later.
    fn sub(self, earlier: BootTime) -> Duration {
        Duration::from_nanos(self.0.saturating_sub(earlier.0))
    }
}

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
pub struct Span {
    pub start: BootTime,
    pub end: BootTime,
}

impl Span {
    pub fn duration(self) -> Duration {
        self.end - self.start
    }

    pub fn contains(self, time: BootTime) -> bool {
        (self.start..=self.end).contains(&time)
    }

    pub fn overlaps(self, other: Span) -> bool {
        self.start <= other.end && other.start <= self.end
    }
}

/// One moment, read from both clocks.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub struct Anchor {
    pub boot: BootTime,
    pub wall: Timestamp,
}

impl Anchor {
    /// The wall time of `time`, had the wall clock run evenly through this anchor.
    pub fn wall_time(self, time: BootTime) -> Timestamp {
        let nanoseconds = self.wall.as_nanosecond() + i128::from(time.0) - i128::from(self.boot.0);
        Timestamp::from_nanosecond(nanoseconds / 1000 * 1000).unwrap_or(self.wall)
    }
}

/// Milliseconds, to the microsecond.
pub fn milliseconds(duration: Duration) -> f64 {
    duration.as_micros() as f64 / 1000.0
}

/// A time in milliseconds, to about three figures.
pub fn time_in_words(ms: f64) -> String {
    match ms {
        0.0 => "0 ms".to_owned(),
        ..0.9995 => format!("{:.0} µs", ms * 1000.0),
        ..99.95 => format!("{ms:.1} ms"),
        ..999.5 => format!("{ms:.0} ms"),
        ..99_995.0 => format!("{:.2} s", ms / 1000.0),
        _ => format!("{:.0} s", ms / 1000.0),
    }
}
