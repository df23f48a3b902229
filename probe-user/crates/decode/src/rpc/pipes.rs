//! Which pipe a reply belongs with. A client has two for each server, and every one of its servers
//! may be answering the id 1.

use pathprobe_model::Direction;
use rustc_hash::FxHashMap;

/// The pipes of one process that are told apart.
const MAX_ENDS: usize = 1024;

#[derive(Default)]
pub struct Pipes {
    ends: FxHashMap<u32, Vec<End>>,
    /// The processes that have used each pipe, the latest last.
    users: FxHashMap<u64, Vec<u32>>,
}

struct End {
    channel: u64,
    direction: Direction,
    /// The pipe that goes the other way between the same two processes.
    partner: Option<u64>,
}

impl Pipes {
    pub fn note(&mut self, pid: u32, channel: u64, direction: Direction) {
        let ends = self.ends.entry(pid).or_default();
        if ends.iter().any(|end| (end.channel, end.direction) == (channel, direction)) {
            return;
        }
        ends.push(End { channel, direction, partner: None });
        self.users.entry(channel).or_default().push(pid);
        if ends.len() > MAX_ENDS {
            let oldest = ends.remove(0).channel;
            self.leave(pid, oldest);
        }
    }

    pub fn has(&self, pid: u32) -> bool {
        self.ends.contains_key(&pid)
    }

    /// The process at the other end, if it is in scope.
    pub fn peer(&self, pid: u32, channel: u64) -> Option<u32> {
        self.users.get(&channel)?.iter().copied().rfind(|&user| user != pid)
    }

    /// The pipe that carried the request for a reply on `channel`. That is the one to the same
    /// process, or if that is out of scope, the only one left on which the request is `awaited`.
    pub fn requests_for(
        &mut self,
        pid: u32,
        channel: u64,
        asker: Direction,
        awaited: impl Fn(u64) -> bool,
    ) -> Option<u64> {
        let ends = self.ends.get(&pid)?;
        let own = ends.iter().position(|end| end.channel == channel && end.direction != asker)?;
        if ends[own].partner.is_some() {
            return ends[own].partner;
        }
        let peer = self.peer(pid, channel);
        let free = |&index: &usize| ends[index].direction == asker && ends[index].partner.is_none();
        let mut candidates: Vec<usize> =
            (0..ends.len()).filter(free).filter(|&index| awaited(ends[index].channel)).collect();
        // A Unix socket may carry both.
        if candidates.iter().any(|&index| ends[index].channel == channel) {
            candidates.retain(|&index| ends[index].channel == channel);
        }
        candidates.retain(|&index| self.peer(pid, ends[index].channel) == peer);
        let [other] = candidates[..] else { return None };
        let ends = self.ends.get_mut(&pid)?;
        (ends[own].partner, ends[other].partner) = (Some(ends[other].channel), Some(channel));
        ends[own].partner
    }

    pub fn forget(&mut self, pid: u32) {
        for end in self.ends.remove(&pid).unwrap_or_default() {
            self.leave(pid, end.channel);
        }
    }

    fn leave(&mut self, pid: u32, channel: u64) {
        let users = self.users.entry(channel).or_default();
        users.retain(|&user| user != pid);
        if users.is_empty() {
            self.users.remove(&channel);
        }
    }
}
