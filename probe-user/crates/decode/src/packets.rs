//! Gathers traced packets into batches, without any payload that could be read.

use std::time::Duration;

use pathprobe_model::{BootTime, Packet, Tracing, Traffic};

/// A batch is handed over at either size, or at this age. It is less than a closed socket lingers.
const MAX_PACKETS: usize = 2048;
const MAX_BYTES: usize = 1 << 20;
const MAX_AGE: Duration = Duration::from_secs(1);

#[derive(Default)]
pub struct Packets {
    waiting: Vec<Packet>,
    bytes: usize,
}

impl Packets {
    pub fn add(&mut self, mut packet: Packet, header_len: usize, tracing: Tracing, of: Traffic) {
        match tracing {
            Tracing::None => return,
            Tracing::Full if of == Traffic::Tls => {}
            _ => {
                packet.data.truncate(header_len);
                packet.data.shrink_to_fit();
            }
        }
        self.bytes += packet.data.len();
        self.waiting.push(packet);
    }

    pub fn is_empty(&self) -> bool {
        self.waiting.is_empty()
    }

    pub fn take_due(&mut self, now: BootTime) -> Option<Vec<Packet>> {
        let is_due = self.waiting.first()?.time + MAX_AGE <= now
            || self.waiting.len() >= MAX_PACKETS
            || self.bytes >= MAX_BYTES;
        is_due.then(|| std::mem::take(self).waiting)
    }
}
