//! How many requests a process was serving at each moment. A call that it makes while serving just
//! one is made for that one, unless it also makes calls while serving none.

use std::{collections::VecDeque, time::Duration};

use pathprobe_model::BootTime;

const MAX_CHANGES: usize = 1024;
/// How long a call that was made for no request shows that the process has work of its own.
const OWN_WORK_LASTS: Duration = Duration::from_secs(600);

#[derive(Default)]
pub struct Serving {
    /// The number of open requests from each time on.
    changes: VecDeque<(BootTime, u32)>,
    own_work: Option<BootTime>,
}

impl Serving {
    pub fn change(&mut self, time: BootTime, by: i32) {
        let (latest, open) = self.changes.back().copied().unwrap_or_default();
        self.changes.push_back((time.max(latest), open.saturating_add_signed(by)));
        if self.changes.len() > MAX_CHANGES {
            self.changes.pop_front();
        }
    }

    /// Takes note of a call, and says whether it was made for the one open request.
    pub fn call(&mut self, time: BootTime, is_model_call: bool) -> bool {
        let open = match self.changes.partition_point(|&(changed, _)| changed <= time) {
            0 if self.changes.len() == MAX_CHANGES => return false,
            // What a server calls as it starts is no sign of other work, unless it is a model.
            0 if !is_model_call => return false,
            0 => 0,
            after => self.changes[after - 1].1,
        };
        if open == 0 {
            self.own_work = Some(time);
        }
        open == 1 && self.own_work.is_none_or(|last| time - last > OWN_WORK_LASTS)
    }
}
