//! Packets and token times. They are bulky and no evidence, so they are outside the chain, and the
//! oldest go when together they pass a limit of their own.

use std::collections::HashMap;

use pathprobe_model::{Anchor, BootTime, Direction, Id, Packet, Span, Timeline};
use rusqlite::params;

use crate::{
    Batch, Error, Query, Store,
    read::{anchor, parse_id},
};

/// A packet's time, socket, length, omitted packets, direction and length of data.
const HEAD: usize = 8 + 8 + 4 + 4 + 1 + 4;
/// No row has packets that are further apart, so a search by time can stop.
const MAX_SPREAD_NS: i64 = 60_000_000_000;

impl Batch<'_> {
    pub fn add_timeline(&self, step_entry: i64, timeline: &Timeline) -> Result<(), Error> {
        let values = params![self.stored, self.run, step_entry, serde_json::to_vec(timeline)?];
        self.execute("INSERT INTO traces VALUES (?, ?, ?, NULL, NULL, ?)", values)
    }

    pub fn add_packets(&self, mut packets: Vec<Packet>) -> Result<(), Error> {
        packets.sort_by_key(|packet| packet.time);
        let period = |packet: &Packet| packet.time.0 as i64 / MAX_SPREAD_NS;
        for some in packets.chunk_by(|a, b| period(a) == period(b)) {
            let (mut bytes, first) = (Vec::new(), some[0].time.0);
            for packet in some {
                bytes.extend((packet.time.0 - first).to_le_bytes());
                bytes.extend(packet.socket.0.to_le_bytes());
                bytes.extend(packet.len.to_le_bytes());
                bytes.extend(packet.omitted.to_le_bytes());
                bytes.push(u8::from(packet.direction == Direction::Out));
                bytes.extend((packet.data.len() as u32).to_le_bytes());
                bytes.extend(&packet.data);
            }
            let (last, data) = (some[some.len() - 1].time.0, zstd::bulk::compress(&bytes, 1)?);
            let values = params![self.stored, self.run, first as i64, last as i64, data];
            self.execute("INSERT INTO traces VALUES (?, ?, NULL, ?, ?, ?)", values)?;
        }
        Ok(())
    }

    pub fn trim_traces(&self, limit: u64) -> Result<(), Error> {
        let oldest = "DELETE FROM traces WHERE rowid = (SELECT min(rowid) FROM traces)
                          AND (SELECT trace_bytes FROM service) > ?";
        while self.transaction.change(oldest, [limit as i64])? > 0 {}
        Ok(())
    }
}

impl Store {
    /// Those of a pathway's steps that are still kept.
    pub fn timelines(&self, id: Id) -> Result<HashMap<Id, Timeline>, Error> {
        let query = "SELECT steps.id, data FROM pathways JOIN steps ON pathway = pathways.id
                     JOIN traces ON traces.entry = steps.entry WHERE root = ?";
        let rows: Vec<(String, Vec<u8>)> = self.database.rows(query, [id.to_string()])?;
        rows.into_iter()
            .map(|(step, data)| Ok((parse_id(&step)?, serde_json::from_slice(&data)?)))
            .collect()
    }

    pub fn run_of(&self, step: Id) -> Result<u64, Error> {
        let run = self.database.number("SELECT run FROM steps WHERE id = ?", [step.to_string()])?;
        run.map(|run| run as u64).ok_or(Error::UnknownId(step.to_string()))
    }

    /// Calls `visit` with a run's packets in a span of time, and some on either side of it.
    pub fn packets<E: From<Error>>(
        &self,
        run: u64,
        span: Span,
        mut visit: impl FnMut(&Packet, Anchor) -> Result<(), E>,
    ) -> Result<(), E> {
        let query = "SELECT rowid FROM traces WHERE entry IS NULL AND run = ?1
                         AND end_ns BETWEEN ?2 AND ?3 + ?4 AND start_ns <= ?3 ORDER BY end_ns";
        let values = [run as i64, span.start.0 as i64, span.end.0 as i64, MAX_SPREAD_NS];
        let anchor = anchor(&self.database, run as i64, span.start.0 as i64)?;
        for (row,) in self.database.rows::<(i64,)>(query, values)? {
            let query = "SELECT start_ns, data FROM traces WHERE rowid = ?";
            let Some((first, data)) = self.database.row::<(i64, Vec<u8>)>(query, [row])? else {
                continue;
            };
            let bytes = zstd::decode_all(&data[..]).map_err(Error::from)?;
            let mut rest = &bytes[..];
            while !rest.is_empty() {
                let packet = take_packet(&mut rest, first as u64);
                visit(&packet.ok_or(Error::Damaged("a packet is cut short".to_owned()))?, anchor)?;
            }
        }
        Ok(())
    }
}

fn take_packet(rest: &mut &[u8], first: u64) -> Option<Packet> {
    let head = rest.split_off(..HEAD)?;
    let long = |at: usize| head[at..].first_chunk().copied().map(u64::from_le_bytes);
    let short = |at: usize| head[at..].first_chunk().copied().map(u32::from_le_bytes);
    Some(Packet {
        time: BootTime(first.checked_add(long(0)?)?),
        socket: Id(long(8)?),
        len: short(16)?,
        omitted: short(20)?,
        direction: if head[24] == 1 { Direction::Out } else { Direction::In },
        data: rest.split_off(..short(25)? as usize)?.to_vec(),
    })
}
