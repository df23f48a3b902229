//! The server's name in a TLS ClientHello, whose record may come in several packets.

/// A record's largest size, with its header.
const MAX_RECORD: usize = 5 + (16 << 10);
const SERVER_NAME: &[u8] = &[0, 0];

#[derive(Default)]
pub struct Hello {
    record: Vec<u8>,
    pub server_name: Option<String>,
}

impl Hello {
    pub fn add(&mut self, offset: usize, data: &[u8]) {
        let new = self.record.len().checked_sub(offset).and_then(|known| data.get(known..));
        if let Some(new) = new
            .filter(|new| self.server_name.is_none() && self.record.len() + new.len() <= MAX_RECORD)
        {
            self.record.extend_from_slice(new);
            self.server_name = server_name(&self.record);
            let len = self.record.get(3..5).map_or(MAX_RECORD, number);
            if self.server_name.is_some() || self.record.len() >= 5 + len {
                self.record = Vec::new();
            }
        }
    }
}

fn server_name(record: &[u8]) -> Option<String> {
    // The record's and the message's headers, the version and the random.
    let mut rest = record.get(5 + 4 + 2 + 32..)?;
    // The session id, the cipher suites and the compression methods.
    for len_bytes in [1, 2, 1] {
        vector(&mut rest, len_bytes)?;
    }
    // The extensions are read as far as they have come.
    rest = rest.get(2..)?;
    loop {
        let (kind, mut extension) = (rest.split_off(..2)?, vector(&mut rest, 2)?);
        if kind == SERVER_NAME {
            let mut first = vector(&mut extension, 2)?.strip_prefix(&[0])?;
            return Some(String::from_utf8_lossy(vector(&mut first, 2)?).into_owned());
        }
    }
}

fn vector<'a>(bytes: &mut &'a [u8], len_bytes: usize) -> Option<&'a [u8]> {
    let len = number(bytes.split_off(..len_bytes)?);
    bytes.split_off(..len)
}

fn number(bytes: &[u8]) -> usize {
    bytes.iter().fold(0, |number, &byte| number << 8 | usize::from(byte))
}
