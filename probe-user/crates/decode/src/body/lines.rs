//! One message a line, as in NDJSON and MCP's standard streams.

use pathprobe_model::Incomplete;

#[derive(Default)]
pub struct Lines {
    /// A line that has not ended yet.
    partial: Vec<u8>,
    /// Whether the rest of this line is passed over.
    is_spoiled: bool,
}

impl Lines {
    pub fn held(&self) -> usize {
        self.partial.len()
    }

    /// Bytes are missing. Returns the start of the line that they cut.
    pub fn take_partial(&mut self) -> Vec<u8> {
        std::mem::take(self).partial
    }

    /// Hands over each line that is not blank. Of one that is too long, it hands over the start,
    /// as an error, and goes on with the next.
    pub fn feed(
        &mut self,
        bytes: &[u8],
        limit: usize,
        mut line: impl FnMut(&[u8], Result<(), Incomplete>),
    ) {
        let mut start = 0;
        for end in memchr::memchr_iter(b'\n', bytes).chain([bytes.len()]) {
            let (mut text, has_ended) = (&bytes[start..end], end < bytes.len());
            start = end + 1;
            if self.is_spoiled {
                self.is_spoiled = !has_ended;
                continue;
            }
            if !has_ended || !self.partial.is_empty() {
                self.partial.extend_from_slice(text);
                text = &self.partial;
            }
            if text.len() > limit {
                line(text, Err(Incomplete::TooLarge));
                self.is_spoiled = !has_ended;
            } else if !has_ended {
                return;
            } else if !text.trim_ascii().is_empty() {
                line(text, Ok(()));
            }
            self.partial = Vec::new();
        }
    }
}
