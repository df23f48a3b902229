//! A model's answer, put together from stream events or from one response.

use pathprobe_model::{BootTime, Llm, Span, ToolCall, milliseconds};

use serde_json::Value;

use super::gaps::Gaps;
use crate::{
    json,
    media::Media,
    stalls::{MAX_STALLS, MIN_STALL},
    timeline::TokenTimes,
};

/// Further choices and tool calls are left out, and the content is marked as truncated.
const MAX_CHOICES: usize = 128;
const MAX_TOOL_CALLS: usize = 1024;

#[derive(Default)]
pub struct Answer {
    pub id: Option<String>,
    pub model: Option<String>,
    pub finish_reason: Option<String>,
    pub error: Option<String>,
    /// Whether the stream's last event has come.
    pub ended: bool,
    pub usage: Usage,
    choices: Vec<String>,
    reasoning: String,
    audio: Option<Media>,
    calls: Vec<PartialCall>,
    room: Room,
    /// Whether the event being read has had generated content.
    has_content: bool,
    content_events: u64,
    first_content: Option<BootTime>,
    pub last_content: Option<BootTime>,
    gaps: Gaps,
    pub times: TokenTimes,
    pub pauses: Vec<Span>,
    pub is_refusal: bool,
}

#[derive(Default)]
pub struct Usage {
    /// Adds up to the input tokens: one figure, or the uncached, read and written parts.
    pub input_parts: [Option<u64>; 3],
    pub cached: Option<u64>,
    pub output: Option<u64>,
}

#[derive(Default)]
struct PartialCall {
    index: Option<u64>,
    id: String,
    name: String,
    arguments: String,
}

#[derive(Default)]
struct Room {
    limit: usize,
    used: usize,
    exceeded: bool,
}

impl Room {
    fn append(&mut self, to: &mut String, text: &str) {
        let free = if self.exceeded { 0 } else { self.limit - self.used };
        let kept = &text[..text.floor_char_boundary(free)];
        to.push_str(kept);
        self.used += kept.len();
        self.exceeded |= kept.len() < text.len();
    }
}

impl Usage {
    /// Takes each figure that is there. Figures are cumulative, so the last one stands.
    pub fn update(
        &mut self,
        input_parts: &[Option<u64>],
        cached: Option<u64>,
        output: Option<u64>,
    ) {
        for (total, part) in self.input_parts.iter_mut().zip(input_parts) {
            *total = part.or(*total);
        }
        (self.cached, self.output) = (cached.or(self.cached), output.or(self.output));
    }

    /// The same, from a JSON object's input and output members.
    pub fn read(&mut self, from: &Value, input: &str, output: &str) {
        self.update(&[json::count(&from[input])], None, json::count(&from[output]));
    }

    pub fn is_empty(&self) -> bool {
        self.input_parts[0].is_none() && self.output.is_none()
    }
}

/// Fills `slot` with the first `value` that is not empty.
pub fn keep_first(slot: &mut Option<String>, value: &str) {
    if slot.is_none() && !value.is_empty() {
        *slot = Some(value.to_owned());
    }
}

impl Answer {
    pub fn new(content_limit: usize) -> Answer {
        Answer { room: Room { limit: content_limit, ..Room::default() }, ..Answer::default() }
    }

    pub fn held(&self) -> usize {
        self.room.used
    }

    pub fn add_text(&mut self, choice: usize, text: &str) {
        self.has_content |= !text.is_empty();
        if choice >= MAX_CHOICES {
            self.room.exceeded = true;
            return;
        }
        if choice >= self.choices.len() {
            self.choices.resize(choice + 1, String::new());
        }
        self.room.append(&mut self.choices[choice], text);
    }

    pub fn add_reasoning(&mut self, text: &str) {
        self.has_content |= !text.is_empty();
        self.room.append(&mut self.reasoning, text);
    }

    pub fn add_audio(&mut self, base64: &str) {
        if !base64.is_empty() {
            self.has_content = true;
            self.audio.get_or_insert_default().add_base64(base64);
        }
    }

    /// Adds a tool call that comes in one piece, with its arguments as JSON or as a string of it.
    pub fn add_whole_call(&mut self, id: &str, name: &str, arguments: &Value) {
        let text = match arguments {
            Value::Null => String::new(),
            Value::String(text) => text.clone(),
            other => other.to_string(),
        };
        // No piece of a streamed call has such an index.
        self.add_tool_call(Some(u64::MAX - self.calls.len() as u64), id, name, &text);
    }

    /// Takes the `error` member of an event, if it has one.
    pub fn note_error(&mut self, error: &Value) {
        if !error.is_null() {
            self.error = Some(json::describe_error(error));
        }
    }

    pub fn has_output(&self) -> bool {
        self.room.used > 0 || !self.calls.is_empty() || self.audio.is_some()
    }

    /// Adds a piece of a tool call. Some servers give every call index 0, and some give no ids, so
    /// a new id, or a name after whole arguments, starts a new call whatever the index.
    pub fn add_tool_call(&mut self, index: Option<u64>, id: &str, name: &str, arguments: &str) {
        self.has_content = true;
        let continues = |call: &PartialCall| {
            let is_whole =
                || serde_json::from_str::<serde::de::IgnoredAny>(&call.arguments).is_ok();
            name.is_empty() || call.name.is_empty() || (call.name == name && !is_whole())
        };
        let same = |call: &PartialCall| {
            (index.is_none() || call.index == index)
                && (id.is_empty() || call.id == id || call.id.is_empty())
        };
        let position = match self.calls.iter().rposition(same) {
            Some(position) if continues(&self.calls[position]) => position,
            _ if self.calls.len() >= MAX_TOOL_CALLS => return self.room.exceeded = true,
            _ => {
                self.calls.push(PartialCall { index, ..PartialCall::default() });
                self.calls.len() - 1
            }
        };
        let call = &mut self.calls[position];
        for (slot, value) in [(&mut call.id, id), (&mut call.name, name)] {
            if slot.is_empty() {
                slot.push_str(value);
            }
        }
        self.room.append(&mut call.arguments, arguments);
    }

    pub fn has_arguments(&self, index: Option<u64>) -> bool {
        self.calls.iter().any(|call| call.index == index && !call.arguments.is_empty())
    }

    pub fn has_tool_call(&self, index: Option<u64>) -> bool {
        self.calls.iter().any(|call| call.index == index)
    }

    /// Times the event that was just read, if it had generated content.
    pub fn end_event(&mut self, time: BootTime) {
        if !std::mem::take(&mut self.has_content) {
            return;
        }
        self.content_events += 1;
        self.times.add(time);
        self.first_content.get_or_insert(time);
        if let Some(gap) = self.last_content.replace(time).map(|previous| time - previous) {
            self.gaps.add(gap);
            if gap >= MIN_STALL {
                self.pauses.reserve_exact(8 - self.pauses.len() % 8);
                self.pauses.push(Span { start: time - gap, end: time });
                if self.pauses.len() > MAX_STALLS {
                    self.pauses.sort_by_key(|pause| std::cmp::Reverse(pause.duration()));
                    self.pauses.pop();
                }
            }
        }
    }

    /// Writes the answer into `llm`. `answered` says whether the server gave one at all.
    pub fn write(self, llm: &mut Llm, requested: Option<BootTime>, answered: bool) {
        llm.token_gap_ms = self.gaps.summary();
        llm.ttft_ms =
            self.first_content.zip(requested).map(|(first, start)| milliseconds(first - start));
        llm.content_events = llm.streamed.then_some(self.content_events);
        llm.model = self.model.or(llm.requested_model.clone());
        llm.response_id = self.id;
        llm.finish_reason = self.finish_reason;
        llm.input_tokens = self.usage.input_parts.into_iter().flatten().reduce(u64::saturating_add);
        llm.cached_input_tokens = self.usage.cached;
        llm.output_tokens = self.usage.output;
        llm.content_truncated = self.room.exceeded;
        llm.reasoning_text = Some(self.reasoning).filter(|text| !text.is_empty());
        let mut choices = self.choices.into_iter();
        llm.output_text = choices.next().or(answered.then(String::new));
        if let Some(audio) = self.audio {
            *llm.output_text.get_or_insert_default() += &audio.placeholder("audio");
        }
        llm.other_choices = choices.collect();
        let calls = self.calls.into_iter().map(|call| ToolCall {
            id: Some(call.id).filter(|id| !id.is_empty()),
            name: call.name,
            arguments: json::arguments(&call.arguments),
        });
        llm.tool_calls = calls.collect();
    }
}
