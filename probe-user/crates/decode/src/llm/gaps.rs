//! The gaps between a stream's tokens.

use std::time::Duration;

use hdrhistogram::Histogram;
use pathprobe_model::{TokenGaps, milliseconds};

/// A histogram takes some 8 KB, so a stream gets one only when its gaps would take half of that.
const MAX_LISTED: usize = 1024;

#[derive(Default)]
pub struct Gaps {
    /// The first ones, in microseconds.
    listed: Vec<u32>,
    later: Option<Box<Histogram<u32>>>,
    longest: Duration,
}

impl Gaps {
    pub fn add(&mut self, gap: Duration) {
        self.longest = self.longest.max(gap);
        let micros = u32::try_from(gap.as_micros()).unwrap_or(u32::MAX);
        if self.listed.len() < MAX_LISTED {
            self.listed.push(micros);
        } else {
            record(self.later.get_or_insert_with(histogram), micros);
        }
    }

    pub fn summary(self) -> Option<TokenGaps> {
        self.listed.first()?;
        let mut all = self.later.unwrap_or_else(histogram);
        self.listed.iter().for_each(|&micros| record(&mut all, micros));
        let at = |quantile| Duration::from_micros(all.value_at_quantile(quantile));
        let [p50, p99] = [0.5, 0.99].map(|quantile| milliseconds(at(quantile).min(self.longest)));
        Some(TokenGaps { p50, p99, max: milliseconds(self.longest) })
    }
}

fn histogram() -> Box<Histogram<u32>> {
    Box::new(Histogram::new(2).expect("two digits is a valid precision"))
}

fn record(histogram: &mut Histogram<u32>, micros: u32) {
    // It grows to fit any value.
    let _ = histogram.record(micros.into());
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn listed_and_later_gaps_count_alike() {
        let mut gaps = Gaps::default();
        (1..=3000).for_each(|millis| gaps.add(Duration::from_millis(millis)));
        let TokenGaps { p50, p99, max } = gaps.summary().unwrap();
        assert!((p50 / 1500.0 - 1.0).abs() < 0.01 && (p99 / 2970.0 - 1.0).abs() < 0.01);
        assert_eq!(max, 3000.0);
    }
}
