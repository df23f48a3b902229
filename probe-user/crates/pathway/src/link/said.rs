//! What a step was given and what it said, as fingerprints.

use pathprobe_model::{Message, Outcome};

use super::{
    Linker,
    draft::Draft,
    graph::Tag,
    request,
    texts::{Fingerprints, Text},
};
use crate::{
    json,
    words::{SHINGLE, Words},
};

/// A shorter output, such as "OK", could have come from anywhere.
const MIN_LETTERS: usize = 16;
const MAX_BRIEF_WORDS: usize = 12;
/// Of a step's new messages, this many of the last are indexed. So are as many outputs.
const MAX_TEXTS: usize = 16;

/// One message that the step did not merely resend, or the whole request of another kind of step.
pub struct Passage<'a> {
    pub role: &'a str,
    pub parts: Vec<Words>,
    /// With its identifiers.
    pub fingerprints: Fingerprints,
}

impl Passage<'_> {
    pub fn new<'a>(role: &'a str, texts: &[impl AsRef<str>]) -> Passage<'a> {
        let parts: Vec<Words> = texts.iter().map(|text| Words::of(text.as_ref())).collect();
        let identifiers = parts.iter().flat_map(|part| part.identifiers.iter().copied());
        let fingerprints = parts.iter().flat_map(Words::fingerprints).chain(identifiers).collect();
        Passage { role, parts, fingerprints }
    }

    fn of(message: &Message) -> Passage<'_> {
        let mut texts = vec![message.content.as_str().into()];
        texts.extend(message.tool_calls.iter().flat_map(|call| json::leaves(&call.arguments)));
        Passage::new(&message.role, &texts)
    }

    /// `words` is not empty.
    pub fn has_words(&self, words: &[u64]) -> bool {
        self.parts.iter().any(|part| part.hashes.windows(words.len()).any(|run| run == words))
    }

    pub fn is_task(&self) -> bool {
        !["system", "tool"].contains(&self.role)
    }
}

/// `fresh` is where a model call's new messages begin.
pub fn passages<'a>(draft: &Draft<'a>, fresh: usize) -> Vec<Passage<'a>> {
    let Some(llm) = &draft.step.llm else {
        let mut passage = Passage::new("user", &request::values(draft.step, draft.clues));
        // Another step's JSON may be passed on whole.
        passage.fingerprints.extend(Words::of(&draft.clues.request_text).fingerprints());
        return vec![passage];
    };
    let input = llm.input.iter().flatten().enumerate();
    let new = input.filter(|(position, message)| *position >= fresh || message.is_system());
    new.map(|(_, message)| Passage::of(message)).collect()
}

pub fn outputs(Draft { step, clues, .. }: &Draft) -> Vec<String> {
    let Some(llm) = &step.llm else {
        return (step.outcome == Outcome::Ok)
            .then(|| clues.response_text.clone())
            .into_iter()
            .collect();
    };
    let arguments = llm.tool_calls.iter().flat_map(|call| json::leaves(&call.arguments));
    let mut outputs: Vec<String> =
        llm.output_text.iter().chain(&llm.other_choices).cloned().collect();
    outputs
        .extend(arguments.map(String::from).chain(llm.tool_calls.iter().map(|it| it.name.clone())));
    // A client may put the reasoning of a failed call into the next.
    outputs.extend(llm.reasoning_text.clone());
    outputs
}

/// Where an output's words have been before.
#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
enum Source {
    Own,
    /// In the inputs of its pathway's earlier steps, and no others.
    Pathway,
    Elsewhere,
    Input,
}

impl Linker {
    fn source_of(&self, fingerprint: u64, draft: &Draft, passages: &[Passage]) -> Source {
        let is_joined = |&text: &u64| {
            self.graph
                .holding(draft.key(Tag::Input, text))
                .all(|it| draft.is_joined(&self.graph, it))
        };
        match self.inputs.owners(fingerprint) {
            _ if passages.iter().any(|it| it.fingerprints.contains(&fingerprint)) => Source::Input,
            Some(owners) if owners.iter().all(is_joined) => Source::Pathway,
            _ if self.inputs.has(fingerprint) => Source::Elsewhere,
            _ => Source::Own,
        }
    }

    /// Lets later steps find this one by its texts.
    pub(super) fn index(&mut self, draft: &mut Draft, passages: &[Passage]) {
        let mut last: Vec<&Passage> = passages.iter().rev().take(MAX_TEXTS).collect();
        last.sort_by_key(|passage| !passage.is_task());
        for passage in last {
            let text = Text::of(&passage.parts);
            if (text.sample.is_empty() && text.identifiers.is_empty())
                || draft.node.inputs.contains(&text.key)
            {
                continue;
            }
            draft.node.tasks += usize::from(passage.is_task());
            draft.node.inputs.push(text.key);
            draft.hold(Tag::Input, text.key);
            self.inputs.add(text);
        }

        for words in outputs(draft).iter().map(|output| Words::of(output)) {
            // Words that are in its task would be found wherever the task is.
            let is_in_task =
                || passages.iter().any(|it| it.role == "user" && it.has_words(&words.hashes));
            if (1..=MAX_BRIEF_WORDS).contains(&words.hashes.len())
                && draft.node.briefs.len() < MAX_TEXTS
                && !is_in_task()
            {
                draft.node.briefs.push(words.hashes.clone());
            }
            if words.letters < MIN_LETTERS || words.hashes.len() < SHINGLE {
                continue;
            }
            let mut text = Text { identifiers: Vec::new(), ..Text::of(&[words]) };
            let mut sample: Vec<(Source, u64)> =
                text.sample.iter().map(|&it| (self.source_of(it, draft, passages), it)).collect();
            sample.sort_unstable();
            let count = |wanted| sample.iter().filter(|(source, _)| *source == wanted).count();
            // A text that is all borrowed is a document that it has copied out.
            let is_copy = count(Source::Own) + count(Source::Elsewhere) == 0;
            text.borrowed = if is_copy { 0 } else { count(Source::Pathway) };
            text.own = count(Source::Own);
            text.sample = sample.into_iter().map(|(_, fingerprint)| fingerprint).collect();
            if !draft.node.outputs.contains(&text.key) {
                draft.node.outputs.push(text.key);
                draft.hold(Tag::Output, text.key);
                self.outputs.add(text);
            }
        }
    }
}
