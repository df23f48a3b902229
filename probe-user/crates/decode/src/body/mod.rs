//! A message's body as it streams: decompressed, then cut into the items that its framing gives.

mod decompress;
mod eventstream;
mod grpc;
mod lines;
mod objects;
mod sse;

use pathprobe_model::Incomplete;

pub use self::{decompress::Decompressor, lines::Lines};
use crate::{Limits, http::Head};

/// How much is read of a body that no decoder needs, to find what it fed or was fed by.
const LINK_TEXT_BYTES: usize = 256 << 10;

/// An event, a line, a message, or a whole body.
#[derive(Clone, Copy, Default)]
pub struct Item<'a> {
    /// Empty unless the framing gives one.
    pub name: &'a [u8],
    pub data: &'a [u8],
}

/// What is wanted of a body.
#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Interest {
    /// Its start, if it is text. All of it, if it turns out to be JSON-RPC.
    Text,
    /// Its start, and its events if it has any.
    TextAndEvents,
    Whole,
    /// Its items. `bare_json` says whether JSON objects may follow one another with no framing.
    Items {
        bare_json: bool,
    },
    Grpc {
        is_kept: bool,
    },
}

#[derive(Default)]
pub struct Body {
    /// `None` once the body is no longer being read.
    decompressor: Option<Decompressor>,
    framing: Framing,
    /// The whole body if it has no framing, or its start, as far as either is wanted.
    pub kept: Vec<u8>,
    keeps: Keeps,
    pub wire_bytes: u64,
    pub items: u64,
    /// Whether something that was wanted of it is missing.
    pub damaged: bool,
}

#[derive(Clone, Copy, Default, PartialEq, Eq)]
enum Keeps {
    #[default]
    Nothing,
    Start,
    All,
}

#[derive(Default)]
enum Framing {
    #[default]
    None,
    /// The first byte will tell.
    Undecided {
        bare_json: bool,
    },
    Events(sse::Events),
    Lines(Lines),
    Objects(objects::Objects),
    EventStream(eventstream::Messages),
    Grpc(grpc::Messages),
}

impl Body {
    /// The error is an encoding that keeps a wanted body from being read.
    pub fn new(head: &Head, interest: Interest, limits: &Limits) -> (Body, Result<(), Incomplete>) {
        let media_type = head.media_type();
        let has = |words: &[&str]| words.iter().any(|word| media_type.contains(word));
        let is_text = media_type.is_empty() || has(&["text/", "json", "xml", "form-urlencoded"]);
        let (keeps, framing) = match interest {
            Interest::TextAndEvents if has(&["event-stream"]) => {
                (Keeps::Start, Framing::Events(Default::default()))
            }
            Interest::Text | Interest::TextAndEvents if is_text => (Keeps::Start, Framing::None),
            Interest::Text | Interest::TextAndEvents => return (Body::default(), Ok(())),
            Interest::Whole => (Keeps::All, Framing::None),
            Interest::Grpc { is_kept } => (
                Keeps::Nothing,
                Framing::Grpc(grpc::Messages::new(is_kept, head.header("grpc-encoding"))),
            ),
            Interest::Items { .. } if has(&["event-stream"]) => {
                (Keeps::Nothing, Framing::Events(Default::default()))
            }
            Interest::Items { .. } if has(&["ndjson", "jsonl", "stream+json"]) => {
                (Keeps::Nothing, Framing::Lines(Default::default()))
            }
            Interest::Items { bare_json } => (Keeps::Nothing, Framing::Undecided { bare_json }),
        };
        let encoding = head.header("content-encoding").or((!head.is_partial).then_some(""));
        match Decompressor::named(encoding, limits) {
            Ok(decompressor) => (
                Body { decompressor: Some(decompressor), framing, keeps, ..Body::default() },
                Ok(()),
            ),
            Err(_) if keeps == Keeps::Start => (Body::default(), Ok(())),
            Err(reason) => (Body { damaged: true, ..Body::default() }, Err(reason)),
        }
    }

    pub fn held(&self) -> usize {
        let framing = match &self.framing {
            Framing::None | Framing::Undecided { .. } => 0,
            Framing::Events(events) => events.held(),
            Framing::Lines(lines) => lines.held(),
            Framing::Objects(objects) => objects.held(),
            Framing::EventStream(messages) => messages.held(),
            Framing::Grpc(messages) => messages.held(),
        };
        framing + self.kept.len() + self.decompressor.as_ref().map_or(0, Decompressor::held)
    }

    /// Whether any more of it is needed.
    pub fn is_wanted(&self) -> bool {
        self.decompressor.is_some()
    }

    pub fn is_stream(&self) -> bool {
        match self.framing {
            Framing::None | Framing::Undecided { .. } => false,
            Framing::Objects(_) => self.items > 1,
            _ => true,
        }
    }

    /// From now on, only its start is wanted.
    pub fn lose_interest(&mut self) {
        (self.framing, self.keeps) = (Framing::None, Keeps::Start);
    }

    /// Part of it is missing. Events and lines go on with the next whole one.
    pub fn damage(&mut self) {
        self.damaged = true;
        match &mut self.framing {
            _ if !self.decompressor.as_ref().is_some_and(Decompressor::survives_loss) => {
                self.stop()
            }
            Framing::Events(events) => *events = Default::default(),
            Framing::Lines(lines) => *lines = Default::default(),
            _ => self.stop(),
        }
    }

    /// After an error, nothing more of it is read.
    pub fn feed(
        &mut self,
        data: &[u8],
        limits: &Limits,
        mut item: impl FnMut(Item),
    ) -> Result<(), Incomplete> {
        self.wire_bytes += data.len() as u64;
        let Some(mut decompressor) = self.decompressor.take() else { return Ok(()) };
        let result = decompressor.feed(data, |plain| self.take(plain, limits, &mut item));
        if result.is_ok() {
            self.decompressor = Some(decompressor);
            return Ok(());
        }
        // A step that wants only the start of a body is whole without it.
        self.damaged |= self.keeps != Keeps::Start;
        self.stop();
        result.or_else(|reason| if self.keeps == Keeps::Start { Ok(()) } else { Err(reason) })
    }

    /// Hands over the last item, which may lack its ending. False if that was not a whole one.
    pub fn finish(&mut self, limits: &Limits, mut item: impl FnMut(Item)) -> bool {
        match &self.framing {
            Framing::Events(_) | Framing::Lines(_) => self.take(b"\n\n", limits, &mut item).is_ok(),
            Framing::Objects(objects) => objects.held() == 0,
            Framing::EventStream(messages) => messages.held() == 0,
            Framing::Grpc(messages) => messages.is_between_messages(),
            Framing::None | Framing::Undecided { .. } => true,
        }
    }

    fn stop(&mut self) {
        self.decompressor = None;
        if self.kept.len() > LINK_TEXT_BYTES {
            self.kept = Vec::new();
        }
    }

    fn take(
        &mut self,
        mut plain: &[u8],
        limits: &Limits,
        item: &mut impl FnMut(Item),
    ) -> Result<(), Incomplete> {
        if let Framing::Undecided { bare_json } = self.framing {
            plain = plain.trim_ascii_start();
            self.framing = match plain.first() {
                None => return Ok(()),
                Some(0) => Framing::EventStream(Default::default()),
                Some(b'{' | b'[') if bare_json => Framing::Objects(Default::default()),
                // The fields `data`, `event`, `id` and `retry`, or a comment.
                Some(b'd' | b'e' | b'i' | b'r' | b':') => Framing::Events(Default::default()),
                Some(_) => {
                    self.keeps = Keeps::All;
                    Framing::None
                }
            };
        }
        let kept = self.keep(plain, limits);
        let mut counted = |found: Item| {
            self.items += u64::from(found.name != b"trailers");
            item(found);
        };
        let (limit, unnamed) = (limits.body_bytes, Item::default());
        match &mut self.framing {
            Framing::None | Framing::Undecided { .. } => kept,
            Framing::Events(events) => events.feed(plain, limit, counted),
            Framing::Objects(objects) => {
                objects.feed(plain, limit, |data| counted(Item { data, ..unnamed }))
            }
            Framing::EventStream(messages) => messages.feed(plain, limit, counted),
            Framing::Grpc(messages) => messages.feed(plain, limits, counted),
            Framing::Lines(lines) => {
                let mut result = Ok(());
                lines.feed(plain, limit, |data, whole| {
                    result = result.and(whole).map(|()| counted(Item { data, ..unnamed }))
                });
                result
            }
        }
    }

    fn keep(&mut self, plain: &[u8], limits: &Limits) -> Result<(), Incomplete> {
        let limit = match self.keeps {
            Keeps::Nothing => return Ok(()),
            Keeps::Start => LINK_TEXT_BYTES,
            Keeps::All => limits.body_bytes,
        };
        let (fits, rest) = plain.split_at(limit.saturating_sub(self.kept.len()).min(plain.len()));
        self.kept.extend_from_slice(fits);
        if rest.is_empty() {
            Ok(())
        } else if self.keeps == Keeps::Start && crate::rpc::may_begin(&self.kept) {
            self.keeps = Keeps::All;
            self.keep(rest, limits)
        } else {
            Err(Incomplete::TooLarge)
        }
    }
}

/// Decompresses one message.
pub fn expand(
    decompressor: &mut Decompressor,
    data: &[u8],
    limit: usize,
) -> Result<Vec<u8>, Incomplete> {
    let mut message = Vec::new();
    decompressor.feed(data, |plain| {
        message.extend_from_slice(plain);
        if message.len() > limit { Err(Incomplete::TooLarge) } else { Ok(()) }
    })?;
    Ok(message)
}
