//! Keeps label values that come from traffic few, short and printable.

use std::{
    collections::HashMap,
    time::{Duration, Instant},
};

use pathprobe_export::text::safe_line;

pub const OTHER: &str = "other";
const MAX_LEN: usize = 96;
/// A set of values that has not been used for this long gives its place to a new one.
const MAX_IDLE: Duration = Duration::from_secs(3600);

/// The sets of values that have series of their own.
pub struct Roster<const N: usize> {
    room: usize,
    used: HashMap<[String; N], Instant>,
}

pub fn tidy(value: &str) -> String {
    let value = safe_line(&value[..value.floor_char_boundary(MAX_LEN)]);
    value[..value.floor_char_boundary(MAX_LEN)].to_owned()
}

impl<const N: usize> Roster<N> {
    pub fn new(room: usize) -> Roster<N> {
        Roster { room, used: HashMap::new() }
    }

    /// The labels for `values`, which are all `other` if there is no room. `retire` is to remove the
    /// series of a set that gives up its place.
    pub fn admit(
        &mut self,
        values: [&str; N],
        now: Instant,
        retire: impl FnOnce(&[String; N]),
    ) -> [String; N] {
        let labels = values.map(tidy);
        if self.used.len() >= self.room && !self.used.contains_key(&labels) {
            let idle = self.used.iter().find(|(_, used)| now.duration_since(**used) > MAX_IDLE);
            let Some(idle) = idle.map(|(idle, _)| idle.clone()) else {
                return values.map(|_| OTHER.to_owned());
            };
            self.used.remove(&idle);
            retire(&idle);
        }
        self.used.insert(labels.clone(), now);
        labels
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn past_its_room_values_are_other_until_a_place_has_been_idle() {
        let (mut roster, start, mut retired) = (Roster::new(2), Instant::now(), Vec::new());
        let mut admit = |value, seconds| {
            let [label] = roster.admit([value], start + Duration::from_secs(seconds), |[old]| {
                retired.push(old.clone())
            });
            label
        };
        let labels = [
            admit("a\n", 0),
            admit("b", 0),
            admit("c", 10),
            admit("b", 3000),
            admit("c", 4000),
            admit("d", 4000),
        ];
        assert_eq!(labels, ["a\\n", "b", OTHER, "b", "c", OTHER]);
        assert_eq!(retired, ["a\\n"]);
    }
}
