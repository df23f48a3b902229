//! The step that is being linked, and the sources that have been found for it so far.

use pathprobe_model::{Clues, Evidence, Kind, Observed, Step};

use super::graph::{Graph, Key, Node, Number, Tag};
use crate::digest;

pub struct Draft<'a> {
    pub step: &'a Step,
    pub clues: &'a Clues,
    pub node: Node,
    pub sources: Vec<(Number, Evidence)>,
    /// Steps that it leads to, which happen to have been linked before it.
    pub targets: Vec<(Number, Evidence)>,
    /// Edges between earlier steps that it has settled.
    pub settled: Vec<(Number, Number, Evidence)>,
    /// The [`Node::ending`] of the step that its history says it follows.
    pub follows: Option<u64>,
    /// Evidence that fits more than one pathway, until other evidence decides.
    doubts: Vec<(Candidates, Evidence)>,
}

/// The steps that a piece of evidence may point at. If the right one was seen, it is among them,
/// unless they are crowded. That is why a lone candidate can be trusted.
#[derive(Default)]
pub struct Candidates {
    pub numbers: Vec<Number>,
    pub is_crowded: bool,
}

impl<'a> Draft<'a> {
    pub fn new(Observed { step, clues }: &'a Observed) -> Draft<'a> {
        let path = step.http.as_ref().and_then(|http| http.path.as_deref()).unwrap_or_default();
        let called = match step {
            Step { mcp: Some(mcp), .. } => mcp.name.as_deref(),
            Step { kind: Kind::Http, .. } => path.split('/').nth(1),
            _ => None,
        };
        let host = step.http.as_ref().and_then(|http| http.host.as_deref());
        let model = step.llm.as_ref().and_then(|llm| llm.requested_model.as_deref());
        let kind = [step.kind as u8, step.is_generation().into()];
        let node = Node {
            step: step.id,
            agent: step.agent.clone(),
            role: digest([step.agent.as_bytes(), &kind, called.unwrap_or_default().as_bytes()]),
            endpoint: digest([host, model].map(|part| part.unwrap_or_default().as_bytes())),
            pid: step.pid().unwrap_or(0),
            side: step.side,
            span: step.span,
            requested: clues.requested,
            answered: clues.answered,
            is_generated: step.llm.is_some() || step.a2a.is_some(),
            command: step.exec.as_ref().map(|exec| exec.pid),
            ..Node::default()
        };
        let [sources, targets] = Default::default();
        Draft {
            step,
            clues,
            node,
            sources,
            targets,
            settled: Vec::new(),
            follows: None,
            doubts: Vec::new(),
        }
    }

    pub fn key(&self, tag: Tag, hash: u64) -> Key {
        Key::new(tag, self.step.side, hash)
    }

    /// Lets later steps find this one by a key.
    pub fn hold(&mut self, tag: Tag, hash: u64) {
        self.node.keys.push(self.key(tag, hash));
    }

    pub fn neighbours(&self) -> impl Iterator<Item = Number> {
        self.sources.iter().chain(&self.targets).map(|&(number, _)| number)
    }

    /// Whether evidence has put it in a pathway. Another view of itself does not count.
    pub fn is_anchored(&self) -> bool {
        self.sources.iter().any(|&(_, evidence)| evidence != Evidence::ServedBy)
    }

    pub fn is_joined(&self, graph: &Graph, number: Number) -> bool {
        self.neighbours().any(|neighbour| graph.together(neighbour, number))
    }

    pub fn has_source(&self, number: Number) -> bool {
        self.sources.iter().any(|&(source, _)| source == number)
    }

    pub fn add_source(&mut self, number: Number, evidence: Evidence) {
        if !self.sources.contains(&(number, evidence)) {
            self.sources.push((number, evidence));
        }
    }

    /// The steps with a key that had answered when this one's request began.
    pub fn candidates(&self, graph: &Graph, tag: Tag, hash: u64) -> Candidates {
        let key = self.key(tag, hash);
        let earlier = graph.holding(key).filter(|&it| graph[it].answered <= self.node.requested);
        let mut numbers = earlier.collect();
        graph.prefer_this_recording(&mut numbers);
        Candidates { numbers, is_crowded: graph.holders(key).is_some_and(|it| it.is_crowded) }
    }

    /// Links to the one pathway that the candidates are in, or leaves that for later.
    pub fn consider(&mut self, graph: &Graph, candidates: Candidates, evidence: Evidence) {
        match candidates.only(graph) {
            Some(number) => self.add_source(number, evidence),
            None if candidates.numbers.is_empty() => {}
            None => self.doubts.push((candidates, evidence)),
        }
    }

    /// Among several, other evidence decides. Failing that, those that have already fed this agent
    /// are taken to be earlier runs of the same task.
    pub fn choose(&self, graph: &Graph, candidates: &Candidates) -> Option<Number> {
        let all = || candidates.numbers.iter().copied();
        let is_unused =
            |&it: &Number| graph[it].uses.iter().all(|used| used.role != self.node.role);
        all()
            .rfind(|&number| self.is_joined(graph, number))
            .or_else(|| candidates.only(graph))
            .or_else(|| graph.agreed(all().filter(is_unused)).filter(|_| !candidates.is_crowded))
    }

    /// Settles what the links so far can settle. `is_last` allows a choice without them.
    pub fn settle_doubts(&mut self, graph: &Graph, is_last: bool) -> u64 {
        for (candidates, evidence) in std::mem::take(&mut self.doubts) {
            match self.choose(graph, &candidates).filter(|&it| is_last || self.is_joined(graph, it))
            {
                Some(number) => self.add_source(number, evidence),
                None => self.doubts.push((candidates, evidence)),
            }
        }
        self.doubts.len() as u64
    }
}

impl Candidates {
    pub fn only(&self, graph: &Graph) -> Option<Number> {
        graph.agreed(self.numbers.iter().copied()).filter(|_| !self.is_crowded)
    }
}
