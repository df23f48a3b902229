//! From a capture file to the events that the probes would have given on the client's host.
//!
//! Times are nanoseconds since 1970, as a file has no boot clock.

mod file;
mod flow;
mod packet;

use std::{
    collections::{BTreeMap, VecDeque},
    io::Read,
    net::SocketAddr,
    time::Duration,
};

use pathprobe_model::{BootTime, Event, Id};

pub use self::file::Error;
use self::{
    file::{End, Packets},
    flow::Flow,
    packet::Unusable,
};

/// Past this many open connections, the longest idle half is ended.
const MAX_FLOWS: usize = 1 << 18;
/// How long a closed connection is kept for its last retransmits.
const LINGER: Duration = Duration::from_millis(100);

pub struct Capture<'a> {
    packets: Packets<'a>,
    /// By their two ends, the lower first.
    flows: BTreeMap<[SocketAddr; 2], Flow>,
    closing: VecDeque<(BootTime, [SocketAddr; 2])>,
    last_id: u64,
    pub summary: Summary,
}

#[derive(Default)]
pub struct Summary {
    pub packets: u64,
    pub latest: BootTime,
    /// Packets whose data the capture's length limit cut, and the bytes that it cut off.
    pub truncated_packets: u64,
    pub truncated_bytes: u64,
    /// Packets on each link type that cannot be read.
    pub unknown_links: BTreeMap<i32, u64>,
    /// IP fragments, and packets whose headers are damaged or cut off.
    pub unreadable_packets: u64,
    /// Why reading stopped before the end of the file.
    pub stopped: Option<&'static str>,
}

impl<'a> Capture<'a> {
    /// Ids are counted on from `seed`, which must differ between imports into one store.
    pub fn open(file: impl Read + Send + 'a, seed: u64) -> Result<Capture<'a>, Error> {
        Ok(Capture {
            packets: Packets::open(file)?,
            flows: BTreeMap::new(),
            closing: Default::default(),
            last_id: seed,
            summary: Summary::default(),
        })
    }

    /// Hands over the events of the next packet. False at the end, with all that was left.
    pub fn next(&mut self, handle: &mut impl FnMut(Event)) -> bool {
        let Capture { packets, flows, closing, last_id, summary } = self;
        let read = packets.next(|record| {
            summary.packets += 1;
            let time = record.time.unwrap_or(summary.latest);
            summary.latest = summary.latest.max(time);
            let segment = match packet::parse(&record, time) {
                Ok(segment) => segment,
                Err(Unusable::NotTcp) => return,
                Err(Unusable::Damaged) => return summary.unreadable_packets += 1,
                Err(Unusable::Link) => {
                    return *summary.unknown_links.entry(record.link).or_default() += 1;
                }
            };
            let cut = u64::from(segment.len) - segment.payload.len() as u64;
            summary.truncated_packets += u64::from(cut > 0);
            summary.truncated_bytes += cut;
            let ends =
                [segment.source.min(segment.destination), segment.source.max(segment.destination)];
            if flows.get(&ends).is_some_and(|flow| flow.is_replaced_by(&segment)) {
                flows.remove(&ends).into_iter().for_each(|flow| flow.finish(handle));
            }
            // What trails a connection that has ended does not begin another.
            if segment.len == 0 && !segment.syn && !flows.contains_key(&ends) {
                return;
            }
            let flow = flows.entry(ends).or_insert_with(|| {
                *last_id = last_id.wrapping_add(1);
                // An odd factor keeps the ids distinct, and makes them look alike in no digit.
                Flow::new(Id(last_id.wrapping_mul(0x9e37_79b9_7f4a_7c15)), &segment)
            });
            let was_over = flow.is_over();
            flow.add(&segment, handle);
            if flow.is_over() && !was_over {
                closing.push_back((time, ends));
            }
        });
        while let Some((_, ends)) =
            closing.pop_front_if(|(time, _)| summary.latest - *time > LINGER)
        {
            if flows.get(&ends).is_some_and(Flow::is_over) {
                flows.remove(&ends).into_iter().for_each(|flow| flow.finish(handle));
            }
        }
        if flows.len() > MAX_FLOWS {
            let mut times: Vec<BootTime> = flows.values().map(Flow::last_seen).collect();
            let median = *times.select_nth_unstable(MAX_FLOWS / 2).1;
            let idle = flows.extract_if(.., |_, flow| flow.last_seen() <= median);
            idle.for_each(|(_, flow)| flow.finish(handle));
        }
        let Err(end) = read else { return true };
        summary.stopped = match end {
            End::Whole => None,
            End::CutShort => Some("file_cut_short"),
            End::Damaged => Some("file_damaged"),
        };
        std::mem::take(flows).into_values().for_each(|flow| flow.finish(handle));
        false
    }
}
