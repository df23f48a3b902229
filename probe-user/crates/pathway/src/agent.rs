//! Who took a step: a configured name, else the service, its instructions and its tools.

use pathprobe_model::{BootTime, Llm, Side, Step};
use regex::Regex;
use rustc_hash::FxHashMap;

use crate::{digest, template::Template};

/// Instructions that open alike and have this many forms are one agent's, with text that varies.
const MAX_FORMS: usize = 12;
/// Past this many entries, a table starts again.
const MAX_REMEMBERED: usize = 16384;
/// Words of the instructions that go into a name.
const NAME_WORDS: usize = 3;
const MAX_WORD_CHARS: usize = 16;
const FILLER: [&str; 16] = [
    "a", "an", "and", "are", "as", "act", "for", "in", "is", "of", "re", "that", "the", "to",
    "who", "you",
];

/// Names the steps for which every pattern that is given matches.
#[derive(Clone, Debug)]
pub struct AgentRule {
    pub name: String,
    pub instructions: Option<Regex>,
    pub model: Option<Regex>,
    pub tool: Option<Regex>,
    pub service: Option<Regex>,
}

/// That the steps which were given one name are those of the agent with another.
#[derive(Clone, Debug, PartialEq)]
pub struct Alias {
    pub name: String,
    pub agent: String,
}

#[derive(Default)]
pub struct Agents {
    rules: Vec<AgentRule>,
    /// Whether a name may quote the instructions, which are content.
    quote_instructions: bool,
    /// What each process calls itself as an MCP server or on an A2A card. `None` if it has several names.
    servers: FxHashMap<(u32, Option<BootTime>), Option<String>>,
    /// By a hash of the service, the instructions and the tools: the name, and that of its family.
    known: FxHashMap<u64, (String, String)>,
    /// The names in each family. `None` once it has turned out to be one agent.
    families: FxHashMap<String, Option<Vec<String>>>,
    aliases: Vec<Alias>,
}

impl AgentRule {
    fn matches(&self, step: &Step, service: &str, instructions: &str) -> bool {
        let llm = step.llm.as_ref();
        let models = llm.into_iter().flat_map(|llm| [&llm.requested_model, &llm.model]).flatten();
        let any = |pattern: &Option<Regex>, mut texts: &mut dyn Iterator<Item = &str>| {
            pattern.as_ref().is_none_or(|pattern| (&mut texts).any(|text| pattern.is_match(text)))
        };
        any(&self.service, &mut std::iter::once(service))
            && any(&self.instructions, &mut llm.map(|_| instructions).into_iter())
            && any(&self.model, &mut models.map(String::as_str))
            && any(&self.tool, &mut llm.into_iter().flat_map(|llm| &llm.tools).map(String::as_str))
    }
}

impl Agents {
    /// `merged` are the agents that earlier aliases lead to.
    pub fn new(rules: Vec<AgentRule>, quote_instructions: bool, merged: Vec<String>) -> Agents {
        let families = merged.into_iter().map(|agent| (agent, None)).collect();
        Agents { rules, quote_instructions, families, ..Agents::default() }
    }

    pub fn set_rules(&mut self, rules: Vec<AgentRule>) {
        self.rules = rules;
    }

    pub fn name(&mut self, step: &Step) -> String {
        let program = step.process.as_ref().map_or("unknown", |process| &process.service);
        let own_name = self.own_name(step);
        let instructions = step.llm.as_ref().map(instructions).unwrap_or_default();
        if let Some(rule) =
            self.rules.iter().find(|rule| rule.matches(step, program, &instructions))
        {
            return rule.name.clone();
        }
        // `>` separates the agents of a pipeline.
        let service = own_name.as_deref().unwrap_or(program).replace('>', "_");
        let mut tools: Vec<&str> =
            step.llm.iter().flat_map(|llm| &llm.tools).map(String::as_str).collect();
        if instructions.is_empty() && tools.is_empty() {
            return service;
        }
        tools.sort_unstable();
        let tools = tools.join(" ");
        let key = digest([&service, &instructions, &tools].map(|part| part.as_bytes()));
        if self.known.len() >= MAX_REMEMBERED {
            self.known.clear();
            self.families.retain(|_, forms| forms.is_none());
        }
        let names =
            || names(&service, &Template::of(&instructions), &tools, self.quote_instructions);
        let (name, family) = self.known.entry(key).or_insert_with(names).clone();
        self.within_family(name, family)
    }

    /// Whether a step's name says no more than which program took it.
    pub fn is_plain(step: &Step) -> bool {
        step.agent == step.process.as_ref().map_or("unknown", |process| &process.service)
    }

    /// The aliases that have come up since the last call.
    pub fn take_aliases(&mut self) -> Vec<Alias> {
        std::mem::take(&mut self.aliases)
    }

    fn own_name(&mut self, step: &Step) -> Option<String> {
        let process = step.process.as_ref().map(|process| (process.pid, process.started))?;
        let given = step.mcp.as_ref().and_then(|mcp| mcp.server.as_ref());
        let given = given.or(step.a2a.as_ref().and_then(|a2a| a2a.agent_name.as_ref()));
        let Some(given) = given.filter(|name| step.side == Side::Server && !name.trim().is_empty())
        else {
            return self.servers.get(&process)?.clone();
        };
        if self.servers.len() >= MAX_REMEMBERED {
            self.servers.clear();
        }
        let name = given.trim()[..given.trim().floor_char_boundary(64)].to_owned();
        self.servers.entry(process).or_insert(Some(name.clone())).take_if(|known| *known != name);
        Some(name)
    }

    fn within_family(&mut self, name: String, family: String) -> String {
        let entry = self.families.entry(family.clone()).or_insert(Some(Vec::new()));
        let Some(forms) = entry else { return family };
        if !forms.contains(&name) {
            forms.push(name.clone());
        }
        let Some(forms) = entry.take_if(|forms| forms.len() >= MAX_FORMS) else { return name };
        self.aliases.extend(forms.into_iter().map(|name| Alias { name, agent: family.clone() }));
        family
    }
}

/// The name for the whole template, and for all that open as it does.
fn names(service: &str, template: &Template, tools: &str, may_quote: bool) -> (String, String) {
    let opening = &template.words[..template.opening];
    let quoted = opening.iter().filter(|word| may_quote && !FILLER.contains(&word.as_str()));
    let quoted =
        quoted.take(NAME_WORDS).flat_map(|word| word.chars().take(MAX_WORD_CHARS).chain(['-']));
    let quoted: String = quoted.collect();
    let name = |words: &[String]| {
        let identity =
            digest(words.iter().map(String::as_str).chain(["", tools]).map(str::as_bytes));
        format!("{service}/{quoted}{:06x}", identity >> 40)
    };
    (name(&template.words), name(opening))
}

/// The system messages at the start of the input.
fn instructions(llm: &Llm) -> String {
    let leading = llm.input.iter().flatten().take_while(|message| message.is_system());
    leading.map(|message| message.content.as_str()).collect::<Vec<_>>().join("\n\n")
}
