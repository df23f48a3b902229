//! What the service gives up when it cannot keep up: a level more for each second that it stays
//! behind, and a level less for each calm ten.

use std::time::Duration;

/// The reader is behind if the events in its hands are older than this.
const MAX_LAG: Duration = Duration::from_millis(500);
const SECONDS_TO_RISE: u32 = 2;
const SECONDS_TO_FALL: u32 = 10;

/// Each includes those before it.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, PartialOrd, Ord)]
pub enum Level {
    #[default]
    Nothing,
    Content,
    OtherTraffic,
    NewConnections,
}

#[derive(Default)]
pub struct Shedding {
    pub level: Level,
    /// In the second that is under way.
    worst_lag: Duration,
    overflows: u64,
    /// Seconds in a row.
    behind: u32,
    calm: u32,
    pub steps: u64,
}

impl Level {
    const ALL: [Level; 4] =
        [Level::Nothing, Level::Content, Level::OtherTraffic, Level::NewConnections];

    pub fn in_words(self) -> &'static str {
        match self {
            Level::Nothing => "nothing is shed",
            Level::Content => "no content is stored",
            Level::OtherTraffic => {
                "only calls to models, tools and agents are stored, without content"
            }
            Level::NewConnections => {
                "new connections are not followed, and only agents' calls are stored, without content"
            }
        }
    }
}

impl Shedding {
    pub fn note_lag(&mut self, lag: Duration) {
        self.worst_lag = self.worst_lag.max(lag);
    }

    /// Ends a second. `overflows` is how often the ring has been full so far. Returns a new level.
    pub fn judge(&mut self, overflows: u64) -> Option<Level> {
        let has_overflowed = std::mem::replace(&mut self.overflows, overflows) < overflows;
        let is_behind = std::mem::take(&mut self.worst_lag) > MAX_LAG || has_overflowed;
        (self.behind, self.calm) =
            if is_behind { (self.behind + 1, 0) } else { (0, self.calm + 1) };
        let next = match self.level as usize {
            level if self.behind >= SECONDS_TO_RISE => level + 1,
            level if self.calm >= SECONDS_TO_FALL => level.wrapping_sub(1),
            _ => return None,
        };
        self.calm = 0;
        self.level = *Level::ALL.get(next)?;
        Some(self.level)
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn one_bad_second_sheds_nothing_and_more_shed_in_order() {
        let mut shedding = Shedding::default();
        let mut changes = Vec::new();
        for second in 0..50_u64 {
            shedding.note_lag(Duration::from_secs([0, 2, 3, 4].contains(&second).into()));
            changes
                .extend(shedding.judge(second.clamp(4, 6) - 4).map(|level| (second, level as u8)));
        }
        assert_eq!(changes, [(3, 1), (4, 2), (5, 3), (16, 2), (26, 1), (36, 0)]);
    }
}
