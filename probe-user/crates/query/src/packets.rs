//! The packets of chosen steps, in order and each once. A connection may serve many pathways, and a
//! packet that was written twice would look like a retransmission.

use std::{collections::HashMap, io::Write, time::Duration};

use pathprobe_export::pcapng;
use pathprobe_model::{BootTime, Id, Pathway, SocketId, Span};
use pathprobe_store::{Error, Store};

/// Acknowledgements and a close come after a step's last byte.
const MARGIN: Duration = Duration::from_millis(300);
/// Packets are stored a second's worth at a time, so a shorter pause is read through.
const PAUSE: Duration = Duration::from_secs(2);
const STEPS_AT_ONCE: usize = 8192;

/// A run, and a time on its clock.
type Moment = (u64, BootTime);

struct Window {
    run: u64,
    socket: SocketId,
    step: Id,
    span: Span,
}

pub struct Packets<'a> {
    store: &'a Store,
    has_payload: bool,
    /// The steps that may have packets after `reached`.
    waiting: Vec<Window>,
    added: usize,
    reached: Moment,
    written: u64,
}

impl<'a> Packets<'a> {
    pub fn new(store: &'a Store, has_payload: bool) -> Packets<'a> {
        Packets {
            store,
            has_payload,
            waiting: Vec::new(),
            added: 0,
            reached: Moment::default(),
            written: 0,
        }
    }

    /// Pathways must come in the order of their runs and starts. Where both ends of a connection were
    /// recorded, the client's packets are taken.
    pub fn add(&mut self, to: &mut dyn Write, pathway: &Pathway) -> Result<(), Error> {
        if self.added >= STEPS_AT_ONCE {
            self.write_before(to, (pathway.run, pathway.span().start - MARGIN))?;
        }
        for (step, tcp) in pathway.exchanges().filter_map(|step| Some((step, step.tcp.as_ref()?))) {
            let run = self.store.run_of(step.id)?;
            self.waiting.push(Window {
                run,
                socket: tcp.connection_id,
                step: step.id,
                span: step.span,
            });
            self.added += 1;
        }
        Ok(())
    }

    /// Returns how many were written in all.
    pub fn finish(mut self, to: &mut dyn Write) -> Result<u64, Error> {
        self.write_before(to, (u64::MAX, BootTime(u64::MAX))).map(|()| self.written)
    }

    fn write_before(&mut self, to: &mut dyn Write, limit: Moment) -> Result<(), Error> {
        self.waiting.sort_unstable_by_key(|window| (window.run, window.span.start));
        let (mut rest, due) = (&self.waiting[..], self.reached..limit);
        while let Some(&Window { run, span: Span { start, mut end }, .. }) = rest.first() {
            let is_close = |window: &&Window| {
                let is_close = window.run == run && window.span.start <= end + PAUSE;
                end = if is_close { end.max(window.span.end) } else { end };
                is_close
            };
            let (close, later) = rest.split_at(rest.iter().take_while(is_close).count());
            rest = later;
            let mut by_socket: HashMap<SocketId, Vec<&Window>> = HashMap::new();
            close
                .iter()
                .for_each(|window| by_socket.entry(window.socket).or_default().push(window));
            let [from, until] =
                [due.start.max((run, start - MARGIN)), limit.min((run, end + MARGIN))];
            if from > until {
                continue;
            }
            self.store.packets(run, Span { start: from.1, end: until.1 }, |packet, anchor| {
                let windows =
                    by_socket.get(&packet.socket).filter(|_| due.contains(&(run, packet.time)));
                let comments = comments(windows.map_or(&[], Vec::as_slice), packet.time);
                if !comments.is_empty() {
                    let dated = (packet, anchor.wall_time(packet.time));
                    pcapng::write_packet(to, dated, &comments, self.has_payload)?;
                    self.written += 1;
                }
                Ok::<_, Error>(())
            })?;
        }
        self.waiting.retain(|window| (window.run, window.span.end + MARGIN) >= limit);
        (self.reached, self.added) = (self.reached.max(limit), 0);
        Ok(())
    }
}

/// The steps that were under way, or else the nearest within the margin.
fn comments(windows: &[&Window], time: BootTime) -> Vec<String> {
    let during = windows.iter().filter(|window| window.span.contains(time));
    let during: Vec<String> = during.map(|window| format!("step {}", window.step)).collect();
    if !during.is_empty() {
        return during;
    }
    let distances =
        windows.iter().map(|it| ((it.span.start - time).max(time - it.span.end), it.step));
    let nearest = distances.min().filter(|&(distance, _)| distance <= MARGIN);
    nearest.map(|(_, step)| format!("near step {step}")).into_iter().collect()
}
