//! The proofs that a bundle leaves out nothing of a time: no entry of its range, and no gap, outage or
//! config change from while its pathways ran.

use crate::{
    Range,
    chain::{Checkpoint, Times},
};

/// The last checkpoint up to which nothing has been left out.
#[derive(Clone, Copy, Default)]
pub struct Covered(pub i64);

/// The steps' times are known only at the end, so what each checkpoint lacks is kept until then.
#[derive(Default)]
pub struct Notices {
    checkpoints: Vec<Noticed>,
    pub steps: Option<Times>,
}

struct Noticed {
    number: i64,
    reach: Option<Times>,
    absent: Vec<(i64, Times)>,
}

impl Covered {
    pub fn add(&mut self, number: i64, is_shown: bool, reach_meets: bool) {
        if (number - 1 == self.0 && is_shown)
            || (Checkpoint::before_reach(number) <= self.0 && !reach_meets)
        {
            self.0 = number;
        }
    }
}

impl Notices {
    pub fn add_checkpoint(&mut self, checkpoint: &Checkpoint) {
        let Checkpoint { number, notice_reach: reach, ref notices, .. } = *checkpoint;
        self.checkpoints.push(Noticed { number, reach, absent: notices.clone() });
    }

    pub fn add_entry(&mut self, number: i64) {
        if let Some(latest) = self.checkpoints.last_mut() {
            latest.absent.retain(|&(entry, _)| entry != number);
        }
    }

    pub fn cover(&self, span: Range) -> Covered {
        let mut covered = Covered::default();
        for Noticed { number, reach, absent } in &self.checkpoints {
            let is_shown = !absent.iter().any(|&(_, times)| span.meets(Some(times)));
            covered.add(*number, is_shown, span.meets(*reach));
        }
        covered
    }
}
