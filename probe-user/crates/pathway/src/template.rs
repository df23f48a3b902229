//! The fixed part of an agent's instructions: what is left without dates, numbers, the user's name
//! and pasted text.

use std::sync::LazyLock;

use regex::Regex;

const DATA: &str = "context|documents?|docs?|sources?|passages?|excerpts?|snippets?|chunks?|retrieved|knowledge|\
    references?|memory|memories|summary|history|conversation|transcript|notes|results?|profile|information|info|\
    facts|articles?|evidence|background|data|details|text|content|preferences";

/// Pasted text has a tag around it, or a label or a heading before it.
static TAG: LazyLock<Regex> =
    LazyLock::new(|| pattern(&format!(r"<((?:\w+[_-])*(?:{DATA})(?:[_-]\w+)*)(?:\s[^>]*)?>")));
static LABEL: LazyLock<Regex> = LazyLock::new(|| {
    pattern(&format!(
        r"(?m)\b(?:{DATA})\b[^.:\n]{{0,60}}:|^#+ [^\n]{{0,30}}\b(?:{DATA})\b[^\n]{{0,30}}$"
    ))
});
/// A paragraph that speaks to the model has one of these.
static DIRECTIVE: LazyLock<Regex> = LazyLock::new(|| {
    pattern(
        r"(?m)\b(?:you|your|yourself)\b|^\W*(?:role|task|goal|name|instructions?|persona)\b|(?:^\W*|[.!?] )(?:please|always|never|only|do|don't|act|be|use|answer|reply|respond|write|give|return|check|review|focus|keep|make|find|list|explain|summari[sz]e|translate|classify|extract|plan|call|output|provide|analy[sz]e|decide|ask|help|handle)\b",
    )
});
static VARYING: LazyLock<Regex> = LazyLock::new(|| {
    let person = r"(?-i:(?:(?:Dr|Mr|Mrs|Ms)\. )?\p{Lu}[\w'’-]*(?: \p{Lu}[\w'’-]*){0,3})";
    let cues = "users?|customer|client|caller|patient|member|employee|student|guest|helping|assisting|serving|help|assist|\
        talking|speaking|chatting|behalf|address|greet|works?|working|(?:assistant|agent) (?:for|to|of)";
    pattern(&[
        r"(?<numbered>\b(?:agent|worker|reviewer|expert|player|judge|debater)[ _#-]*\d{1,2}\b)".to_owned(),
        r"\S+@\S+|https?://\S+|\S*\d\S*".to_owned(),
        r"\b(?:jan(?:uary)?|feb(?:ruary)?|mar(?:ch)?|apr(?:il)?|may|june?|july?|aug(?:ust)?|sep(?:t|tember)?|oct(?:ober)?|nov(?:ember)?|dec(?:ember)?|(?:mon|tues?|wed(?:nes)?|thu(?:rs)?|fri|sat(?:ur)?|sun)(?:day)?|[ap]m|morning|afternoon|evening|today|tonight)\b".to_owned(),
        format!(r"\b(?:user|customer|client|caller)(?:'s|’s)?[ _]?(?:name|id)?(?: is (?:called |named )?|: *|=)(?:{person}|\S+)"),
        format!(r"\b(?:{cues})(?: (?:to|with|of|for|named|called|them|as|the user))* {person}"),
        r"(?-i:\p{Lu}\w*)['’]s\b".to_owned(),
    ].join("|"))
});

fn pattern(text: &str) -> Regex {
    Regex::new(&format!("(?i){text}")).expect("a valid pattern")
}

/// Instructions are read this far.
const MAX_LEN: usize = 32 << 10;
/// Further into a pasted paragraph, what looks like a label is part of its text.
const MAX_LABEL_WORDS: usize = 8;
/// An opening sentence is cut at this many words.
const MAX_OPENING: usize = 24;

/// In lower case.
pub struct Template {
    pub words: Vec<String>,
    /// How many of them are the first sentence.
    pub opening: usize,
}

impl Template {
    pub fn of(instructions: &str) -> Template {
        let text = without_pasted(&instructions[..instructions.floor_char_boundary(MAX_LEN)]);
        let mut paragraphs = text.trim().split("\n\n");
        let first = paragraphs.next().unwrap_or_default();
        // Directives are known in English only, and other text may be anything.
        let is_english = DIRECTIVE.is_match(first);
        let rest = paragraphs.filter(|paragraph| !is_english || DIRECTIVE.is_match(paragraph));
        let words: Vec<String> = std::iter::once(first).chain(rest).flat_map(fixed_words).collect();
        let ends = [". ", ".\n", "\n", "! ", "。"].iter().filter_map(|end| first.find(end));
        let sentence = &first[..ends.min().unwrap_or(first.len())];
        Template { opening: fixed_words(sentence).len().min(MAX_OPENING).min(words.len()), words }
    }
}

fn without_pasted(mut rest: &str) -> String {
    let mut text = String::new();
    while let Some(tag) = TAG.captures(rest) {
        let (whole, closing) = (tag.get_match(), format!("</{}>", &tag[1]));
        text += &rest[..whole.start()];
        rest = &rest[whole.end()..];
        // A tag with no end is only being mentioned.
        rest = rest.split_once(&closing).map_or(rest, |(_, after)| after);
    }
    text += rest;
    // A label's text runs to the end, unless the label comes first and the instructions after it.
    let is_label = |found: &regex::Match| {
        let before = text[..found.start()].rsplit("\n\n").next().unwrap_or_default();
        before.split_whitespace().nth(MAX_LABEL_WORDS).is_none()
            || DIRECTIVE.is_match(before)
            || !text[..found.start()].contains("\n\n")
    };
    match LABEL.find_iter(&text).find(is_label) {
        Some(label) if text[..label.start()].split_whitespace().nth(2).is_some() => {
            text[..label.end()].to_owned()
        }
        Some(_) => text
            .split("\n\n")
            .skip(1)
            .filter(|it| DIRECTIVE.is_match(it))
            .collect::<Vec<_>>()
            .join("\n\n"),
        None => text,
    }
}

fn fixed_words(text: &str) -> Vec<String> {
    // The cue before a name stays, and so does the number of one of several agents.
    let lead = |found: &regex::Captures| match found[0].split_once(' ') {
        _ if found.name("numbered").is_some() => found[0].to_owned(),
        Some((word, _)) => format!(" {word} "),
        None => " ".to_owned(),
    };
    let fixed = VARYING.replace_all(text, lead).to_lowercase();
    fixed
        .split(|c: char| !c.is_alphanumeric())
        .filter(|word| !word.is_empty())
        .map(str::to_owned)
        .collect()
}
