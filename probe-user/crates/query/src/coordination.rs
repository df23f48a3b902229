//! The CERT figures of the latest steps, which is as much as a service has the time and memory for.

use jiff::{SignedDuration, Timestamp};
use pathprobe_cert::{Data, Keyed, Recorded, Scorer};
use pathprobe_model::discreet_name;
use pathprobe_store::{Error, Score, Store};

/// Of a busier time, the figures take the latest steps.
pub const MAX_STEPS: u32 = 10_000;
/// In minutes. A trend takes the first that makes no more than [`MAX_WINDOWS`].
const WINDOWS: [i64; 7] = [1, 5, 15, 60, 360, 1440, 10_080];
const MAX_WINDOWS: i32 = 30;

pub struct Recent<'a> {
    pub since: Timestamp,
    /// `Stored`, or else wire success is taken.
    pub scorer: Scorer,
    pub category_key: &'a str,
    /// Whether agents' names must be free of content.
    pub is_discreet: bool,
}

impl Recent<'_> {
    pub fn data(&self, store: &Store) -> Result<Data, Error> {
        let is_stored = self.scorer == Scorer::Stored;
        let rows = if is_stored { stored_scores(store, Some(MAX_STEPS))? } else { Vec::new() };
        let mut recorded = Recorded::new(&rows, self.category_key, None);
        store.recent_sketches(self.since, MAX_STEPS, |sketch| {
            let mut sketch = sketch.clone();
            for step in sketch.steps.iter_mut().filter(|_| self.is_discreet) {
                step.agent = discreet_name(&step.agent);
            }
            recorded.add_pathway(&sketch);
        })?;
        let data =
            if is_stored { recorded.scored_by_known_rows() } else { recorded.scored_by_wire() };
        // Consistency takes the embedding model, which is larger than the service.
        Ok(Data { answers: Vec::new(), ..data })
    }
}

/// As the rows of a scores file. With `steps`, only those of the pathways of that many latest steps.
pub fn stored_scores(store: &Store, steps: Option<u32>) -> Result<Vec<Keyed>, Error> {
    let row = |(Score { id, category, score }, line): (Score, u64)| Keyed {
        line,
        id,
        category: category.map(Into::into),
        score,
    };
    Ok(store.scores(steps)?.into_iter().zip(1..).map(row).collect())
}

/// A length of window that shows a trend over the runs.
pub fn fitting_window(data: &Data) -> SignedDuration {
    let times = || data.runs.iter().filter_map(|run| run.context.time);
    let length = times().max().zip(times().min()).map(|(last, first)| last.duration_since(first));
    let least = length.unwrap_or_default() / MAX_WINDOWS;
    WINDOWS
        .into_iter()
        .map(SignedDuration::from_mins)
        .find(|&window| window >= least)
        .unwrap_or(least)
}
