//! The overhead budget. A probe costs the workload whether or not its data is used, so the only way
//! to spend less is to detach it.

use std::{
    collections::BTreeMap,
    time::{Duration, Instant},
};

use pathprobe_model::ProbeCost;

/// A shorter burst is let pass.
const WINDOW: Duration = Duration::from_secs(8);

pub struct Budget {
    began: Instant,
    spent: BTreeMap<String, f64>,
    pub detached: Vec<String>,
    /// Why, and until when.
    rest: Option<(String, Instant)>,
}

pub struct Allowance {
    /// Of all the CPUs' time.
    pub share: f64,
    pub cpus: f64,
    pub rest: Duration,
    pub detachable: Vec<&'static str>,
}

impl Budget {
    pub fn new(now: Instant) -> Budget {
        Budget { began: now, spent: BTreeMap::new(), detached: Vec::new(), rest: None }
    }

    pub fn reason(&self) -> Option<&str> {
        self.rest.as_ref().map(|(why, _)| why.as_str())
    }

    pub fn begin_window(&mut self, now: Instant) {
        (self.began, self.spent) = (now, BTreeMap::new());
    }

    /// Returns whether `detached` has changed.
    pub fn note(&mut self, costs: &[ProbeCost], now: Instant, allowance: Allowance) -> bool {
        if self.rest.take_if(|(_, until)| now >= *until).is_some() {
            *self = Budget::new(now);
            return true;
        }
        costs
            .iter()
            .for_each(|cost| *self.spent.entry(cost.probe.clone()).or_default() += cost.seconds);
        if now - self.began < WINDOW {
            return false;
        }
        let all_time = (now - self.began).as_secs_f64() * allowance.cpus;
        let mut shares: Vec<(String, f64)> =
            self.spent.iter().map(|(name, time)| (name.clone(), time / all_time)).collect();
        self.begin_window(now);
        shares.sort_by(|a, b| b.1.total_cmp(&a.1));
        let total: f64 = shares.iter().map(|(_, share)| share).sum();
        let (mut left, before) = (total, self.detached.len());
        for (name, share) in shares {
            if left > allowance.share
                && share > 0.0
                && allowance.detachable.contains(&name.as_str())
            {
                self.detached.push(name);
                left -= share;
            }
        }
        if self.detached.len() > before {
            let why = format!(
                "the probes took {:.2}% of the host's CPU time, and budgets.overhead is {}%, so these are detached for {} s: {}",
                100.0 * total,
                (1e6 * allowance.share).round() / 1e4,
                allowance.rest.as_secs(),
                self.detached.join(", ")
            );
            self.rest = Some((why, now + allowance.rest));
        }
        self.detached.len() > before
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn the_costliest_go_until_the_rest_fit_and_come_back_after_their_rest() {
        let (start, rest) = (Instant::now(), Duration::from_secs(60));
        let mut budget = Budget::new(start);
        let mut note = |second, costs: &[(&str, f64)]| {
            let cost = |&(probe, seconds): &(&str, f64)| ProbeCost {
                probe: probe.to_owned(),
                runs: 1,
                seconds,
            };
            let costs: Vec<ProbeCost> = costs.iter().map(cost).collect();
            let now = start + Duration::from_secs(second);
            budget
                .note(
                    &costs,
                    now,
                    Allowance {
                        share: 0.05,
                        cpus: 2.0,
                        rest,
                        detachable: vec!["tls", "stdio", "wire"],
                    },
                )
                .then(|| budget.detached.join(" "))
        };
        assert_eq!(note(2, &[("tls", 0.9)]), None);
        assert_eq!(note(10, &[]), None);
        let costs = [("sockets", 0.7), ("tls", 0.6), ("stdio", 0.3), ("wire", 0.1)];
        assert_eq!(note(20, &costs).as_deref(), Some("tls stdio"));
        assert_eq!(note(79, &[("sockets", 0.7)]), None);
        assert_eq!(note(80, &[]).as_deref(), Some(""));
    }
}
