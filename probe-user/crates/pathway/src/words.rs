//! Text as a run of word hashes. Case, punctuation, layout and JSON escaping make no difference.

/// Words in one fingerprint.
pub const SHINGLE: usize = 4;
/// A word with this many digits, unless it is a year, is taken to name one thing, such as an order.
const IDENTIFIER_DIGITS: usize = 4;

#[derive(Default)]
pub struct Words {
    pub hashes: Vec<u64>,
    pub identifiers: Vec<u64>,
    /// Letters and digits, in all.
    pub letters: usize,
}

impl Words {
    pub fn of(text: &str) -> Words {
        let mut words = Words { hashes: Vec::with_capacity(text.len() / 5), ..Words::default() };
        let (mut word, mut digits, mut number) = (0_u64, 0, 0_u32);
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
                digits += usize::from(letter.is_ascii_digit());
                number = number
                    .saturating_mul(10)
                    .saturating_add(letter.to_digit(10).unwrap_or(u32::MAX));
            }
            if word != 0 && letter.is_none_or(stands_alone) {
                if digits >= IDENTIFIER_DIGITS && !(1900..2100).contains(&number) {
                    words.identifiers.push(word);
                }
                words.hashes.push(word);
                (word, digits, number) = (0, 0, 0);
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

pub fn mix(state: u64, value: u64) -> u64 {
    let product = (state.rotate_left(23) ^ value).wrapping_mul(0x9e37_79b9_7f4a_7c15);
    product ^ (product >> 29)
}
