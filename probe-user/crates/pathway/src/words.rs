//! Text as a run of word hashes. Case, punctuation, layout and JSON escaping make no difference.

/// Words in one fingerprint.
const SHINGLE: usize = 4;

pub struct Words {
    pub hashes: Vec<u64>,
    /// Letters and digits, in all.
    pub letters: usize,
}

impl Words {
    pub fn of(text: &str) -> Words {
        let mut words = Words { hashes: Vec::with_capacity(text.len() / 5), letters: 0 };
        let mut word = 0_u64;
        let mut chars = text.chars();
        loop {
            let next = match chars.next() {
                Some('\\') => Some(unescape(&mut chars)),
                other => other,
            };
            // Beyond U+FFFF an escape is two halves, so such letters are passed over in both forms.
            let letter = next.filter(|&c| c.is_alphanumeric() && c <= '\u{ffff}');
            if let Some(letter) = letter {
                word = mix(word, letter.to_ascii_lowercase().into());
                words.letters += 1;
            }
            if word != 0 && letter.is_none_or(stands_alone) {
                words.hashes.push(std::mem::take(&mut word));
            }
            if next.is_none() {
                return words;
            }
        }
    }

    pub fn fingerprints(&self) -> impl Iterator<Item = u64> {
        self.hashes.windows(SHINGLE).map(|words| words.iter().copied().fold(0, mix))
    }

    pub fn digest(&self) -> u64 {
        self.hashes.iter().copied().fold(0, mix)
    }
}

/// Reads what follows a backslash. JSON inside JSON has more than one.
fn unescape(chars: &mut std::str::Chars) -> char {
    let rest = chars.as_str().trim_start_matches('\\');
    let unit =
        rest.strip_prefix('u').and_then(|digits| u32::from_str_radix(digits.get(..4)?, 16).ok());
    let (found, len) = match unit {
        Some(unit) => (char::from_u32(unit).unwrap_or(' '), 5),
        None => (' ', usize::from(rest.starts_with(['n', 'r', 't', 'b', 'f']))),
    };
    *chars = rest[len..].chars();
    found
}

/// Thai, Chinese and Japanese are written without spaces.
fn stands_alone(letter: char) -> bool {
    matches!(letter, '\u{e00}'..='\u{eff}' | '\u{3040}'..='\u{9fff}' | '\u{f900}'..='\u{faff}')
}

fn mix(state: u64, value: u64) -> u64 {
    let product = (state.rotate_left(23) ^ value).wrapping_mul(0x9e37_79b9_7f4a_7c15);
    product ^ (product >> 29)
}
