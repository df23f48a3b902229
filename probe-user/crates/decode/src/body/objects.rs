//! JSON objects that follow one another, bare or in an array that is still being written.

use pathprobe_model::Incomplete;

#[derive(Default)]
pub struct Objects {
    partial: Vec<u8>,
    depth: usize,
    in_string: bool,
    escaped: bool,
}

impl Objects {
    pub fn held(&self) -> usize {
        self.partial.len()
    }

    pub fn feed(
        &mut self,
        bytes: &[u8],
        limit: usize,
        mut object: impl FnMut(&[u8]),
    ) -> Result<(), Incomplete> {
        for &byte in bytes {
            match byte {
                _ if self.escaped => self.escaped = false,
                b'\\' if self.in_string => self.escaped = true,
                b'"' if self.depth > 0 => self.in_string = !self.in_string,
                b'{' if !self.in_string => self.depth += 1,
                _ if self.depth == 0 => continue,
                b'}' if !self.in_string => self.depth -= 1,
                _ => {}
            }
            self.partial.push(byte);
            if self.partial.len() > limit {
                *self = Objects::default();
                return Err(Incomplete::TooLarge);
            }
            if self.depth == 0 {
                object(&self.partial);
                self.partial.clear();
            }
        }
        Ok(())
    }
}
