//! Who took a step: a configured name, else the service, its instructions and its tools.

use pathprobe_model::{Llm, Step};
use regex::Regex;

use crate::digest;

/// Words of the instructions that go into a name.
const NAME_WORDS: usize = 3;
const MAX_WORD_CHARS: usize = 16;
const FILLER: [&str; 12] =
    ["a", "an", "and", "are", "as", "act", "is", "of", "re", "the", "to", "you"];

/// Names the steps for which every pattern that is given matches.
#[derive(Clone, Debug)]
pub struct AgentRule {
    pub name: String,
    pub instructions: Option<Regex>,
    pub model: Option<Regex>,
    pub tool: Option<Regex>,
    pub service: Option<Regex>,
}

pub struct Agents {
    pub rules: Vec<AgentRule>,
    /// Whether a name may quote the instructions, which are content.
    pub quote_instructions: bool,
}

impl Agents {
    pub fn name(&self, step: &Step) -> String {
        let service = step.process.as_ref().map_or("unknown", |process| &process.service);
        let llm = step.llm.as_ref();
        let instructions = llm.map(instructions).unwrap_or_default();
        let tools = llm.map_or(&[][..], |llm| &llm.tools);
        let models = llm.into_iter().flat_map(|llm| [&llm.requested_model, &llm.model]).flatten();
        let rule = self.rules.iter().find(|rule| {
            rule.service.as_ref().is_none_or(|pattern| pattern.is_match(service))
                && rule
                    .instructions
                    .as_ref()
                    .is_none_or(|pattern| llm.is_some() && pattern.is_match(&instructions))
                && rule
                    .model
                    .as_ref()
                    .is_none_or(|pattern| models.clone().any(|model| pattern.is_match(model)))
                && rule
                    .tool
                    .as_ref()
                    .is_none_or(|pattern| tools.iter().any(|tool| pattern.is_match(tool)))
        });
        if let Some(rule) = rule {
            return rule.name.clone();
        }
        // `>` separates the agents of a pipeline.
        let service = service.replace('>', "_");
        if instructions.is_empty() && tools.is_empty() {
            return service;
        }

        // Numbers are left out of the template, so that a date or a case number makes no new agent.
        let lower = instructions.to_lowercase();
        let words = || {
            lower
                .split(|c: char| !c.is_alphanumeric())
                .filter(|word| !word.is_empty() && !word.contains(char::is_numeric))
        };
        let mut tools: Vec<&str> = tools.iter().map(String::as_str).collect();
        tools.sort_unstable();
        let identity = digest(words().chain([""]).chain(tools).map(str::as_bytes)) >> 40;
        let opening = words()
            .filter(|word| self.quote_instructions && !FILLER.contains(word))
            .take(NAME_WORDS);
        let opening: String =
            opening.flat_map(|word| word.chars().take(MAX_WORD_CHARS).chain(['-'])).collect();
        format!("{service}/{opening}{identity:06x}")
    }
}

/// The system messages at the start of the input.
fn instructions(llm: &Llm) -> String {
    let leading = llm.input.iter().flatten().take_while(|message| message.is_system());
    leading.map(|message| message.content.as_str()).collect::<Vec<_>>().join("\n")
}
