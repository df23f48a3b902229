//! The quality score Q = 0.3 relevance + 0.3 coherence + 0.4 density. It does not measure
//! correctness.

use std::collections::BTreeSet;

use pathprobe_model::decode_text;

const HEADINGS: [&str; 4] = ["term", "terms", "word", "words"];

/// The analytical terms that density counts.
#[derive(Debug, PartialEq)]
pub struct Terms {
    /// Each is one word or several. A word that ends in `*` takes any ending.
    phrases: BTreeSet<Vec<String>>,
}

impl Default for Terms {
    fn default() -> Terms {
        Terms::parse(include_bytes!("terms.txt")).expect("a test reads the list")
    }
}

impl Terms {
    /// One term a line, or with commas, semicolons or tabs between them. `#` starts a comment.
    pub fn parse(bytes: &[u8]) -> Result<Terms, String> {
        let text = decode_text(bytes);
        if text.contains('\0') {
            return Err("it is not text; save it as plain text, one term a line".to_owned());
        }
        let lines = text.lines().filter_map(|line| line.split('#').next());
        let cells = lines.flat_map(|line| line.split([',', ';', '\t']));
        let phrases = cells.map(|cell| words(cell, &['*'])).filter(|phrase| !phrase.is_empty());
        let is_heading = |phrase: &Vec<String>| HEADINGS.contains(&phrase.join(" ").as_str());
        let phrases: BTreeSet<_> = phrases.skip_while(is_heading).collect();
        if phrases.is_empty() { Err("it has no terms".to_owned()) } else { Ok(Terms { phrases }) }
    }

    /// The same for the same terms.
    pub fn identity(&self) -> String {
        self.phrases.iter().map(|phrase| phrase.join(" ")).collect::<Vec<_>>().join("\n")
    }

    /// `cosine` is that of the task's and the answer's embeddings.
    pub fn quality(&self, answer: &str, cosine: f64) -> f64 {
        let words = words(answer, &[]);
        if words.is_empty() {
            return 0.0;
        }
        let count = words.len() as f64;
        let letters: usize = words.iter().map(|word| word.chars().count()).sum();
        let coherence = (band(count / sentences(answer) as f64, 10.0, 30.0)
            + band(letters as f64 / count, 4.0, 8.0))
            / 2.0;
        let terms = (0..words.len()).filter(|&start| self.has_one_at(&words[start..])).count();
        let density = (5.0 * terms as f64 / count).min(1.0);
        0.3 * cosine.clamp(0.0, 1.0) + 0.3 * coherence + 0.4 * density
    }

    fn has_one_at(&self, words: &[String]) -> bool {
        let fits = |(term, word): (&String, &String)| {
            term.strip_suffix('*').map_or(term == word, |stem| word.starts_with(stem))
        };
        self.phrases
            .iter()
            .any(|phrase| phrase.len() <= words.len() && phrase.iter().zip(words).all(fits))
    }
}

fn band(value: f64, low: f64, high: f64) -> f64 {
    (value / low).min(2.0 - value / high).clamp(0.0, 1.0)
}

/// In lower case, and without the punctuation around them, but for `kept`.
fn words(text: &str, kept: &[char]) -> Vec<String> {
    let words = text.split_whitespace().filter(|word| word.contains(char::is_alphanumeric));
    let bare = |word: &str| {
        let word = word.trim_start_matches(|it: char| !it.is_alphanumeric());
        word.trim_end_matches(|it: char| !it.is_alphanumeric() && !kept.contains(&it))
            .to_lowercase()
    };
    words.map(bare).collect()
}

/// A sentence ends with its line, or with a word that ends in a stop. "3.5" and a list's "1." end none.
fn sentences(text: &str) -> usize {
    let (mut count, mut is_open) = (0, false);
    for line in text.lines() {
        for word in line.split_whitespace() {
            is_open |= word.contains(char::is_alphabetic);
            if word.trim_end_matches(['"', '\'', ')', '”', '*']).ends_with(['.', '!', '?', '。'])
            {
                count += usize::from(std::mem::take(&mut is_open));
            }
        }
        count += usize::from(std::mem::take(&mut is_open));
    }
    count.max(1)
}
