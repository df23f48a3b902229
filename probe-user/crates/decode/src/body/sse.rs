//! Server-sent events: bytes in, each event's data out. Lines may end in LF, CRLF or CR.

use pathprobe_model::Incomplete;

use super::Item;

const BYTE_ORDER_MARK: &[u8] = b"\xef\xbb\xbf";

#[derive(Default)]
pub struct Events {
    /// A line that has not ended yet.
    line: Vec<u8>,
    /// Each data line so far, with a line feed after it.
    data: Vec<u8>,
    name: Vec<u8>,
    after_return: bool,
}

impl Events {
    pub fn held(&self) -> usize {
        self.line.len() + self.data.len() + self.name.len()
    }

    pub fn feed(
        &mut self,
        mut bytes: &[u8],
        limit: usize,
        mut event: impl FnMut(Item),
    ) -> Result<(), Incomplete> {
        while !bytes.is_empty() {
            if std::mem::take(&mut self.after_return) && bytes[0] == b'\n' {
                bytes = &bytes[1..];
                continue;
            }
            let end = memchr::memchr2(b'\n', b'\r', bytes);
            let mut line = &bytes[..end.unwrap_or(bytes.len())];
            if self.held() + line.len() > limit {
                *self = Events::default();
                return Err(Incomplete::TooLarge);
            }
            if end.is_none() || !self.line.is_empty() {
                self.line.extend_from_slice(line);
                line = &self.line;
            }
            let Some(end) = end else { break };
            if let Some(value) =
                line.strip_prefix(BYTE_ORDER_MARK).unwrap_or(line).strip_prefix(b"data:")
            {
                self.data.extend_from_slice(value.strip_prefix(b" ").unwrap_or(value));
                self.data.push(b'\n');
            } else if line.is_empty() {
                if self.data.pop().is_some() && !self.data.is_empty() {
                    event(Item { name: &self.name, data: &self.data });
                }
                self.data.clear();
                self.name.clear();
            } else if let Some(name) = line.strip_prefix(b"event:") {
                name.trim_ascii().clone_into(&mut self.name);
            }
            self.line.clear();
            self.after_return = bytes[end] == b'\r';
            bytes = &bytes[end + 1..];
        }
        Ok(())
    }
}
