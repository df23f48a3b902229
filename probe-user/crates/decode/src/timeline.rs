//! When a stream's tokens came, beside the losses on its connection.

use pathprobe_model::{BootTime, Span, Timeline, milliseconds};

use crate::waits::Delays;

/// Of each kind of mark.
const MAX_MARKS: usize = 256;
const TICK_NS: u64 = 100_000;

/// The times of a stream's events, thinned evenly so that they take a kilobyte at most.
#[derive(Default)]
pub struct TokenTimes {
    first: BootTime,
    ticks: Vec<u32>,
    seen: u64,
    /// One in two to the power of this is kept.
    halvings: u32,
}

impl TokenTimes {
    pub fn add(&mut self, time: BootTime) {
        if self.seen == 0 {
            self.first = time;
        }
        if self.seen.trailing_zeros() >= self.halvings {
            if self.ticks.len() == MAX_MARKS {
                self.ticks = self.ticks.iter().step_by(2).copied().collect();
                self.halvings += 1;
            }
            let ticks = time.0.saturating_sub(self.first.0) / TICK_NS;
            self.ticks.push(ticks.try_into().unwrap_or(u32::MAX));
        }
        self.seen += 1;
    }

    pub fn all(&self) -> Vec<BootTime> {
        let time = |&ticks: &u32| BootTime(self.first.0.saturating_add(u64::from(ticks) * TICK_NS));
        self.ticks.iter().map(time).collect()
    }
}

pub fn of(step: Span, tokens: &[BootTime], delays: &Delays) -> Timeline {
    let at = |time: BootTime| milliseconds(time.min(step.end) - step.start) as f32;
    let losses = delays.holes.iter().chain(&delays.silences).take(MAX_MARKS);
    Timeline {
        tokens: tokens.iter().copied().map(at).collect(),
        losses: losses.map(|span| [span.start, span.end].map(at)).collect(),
        retransmits: delays.retransmits.iter().take(MAX_MARKS).copied().map(at).collect(),
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_long_stream_is_thinned_evenly() {
        let mut times = TokenTimes::default();
        (0..1000).for_each(|ms| times.add(BootTime(5 + ms * 1_000_000)));
        let every_fourth = (0..1000).step_by(4).map(|ms| BootTime(5 + ms * 1_000_000));
        assert_eq!(times.all(), every_fourth.collect::<Vec<_>>());
    }
}
