//! What each step added to its conversation.

use std::collections::HashMap;

use pathprobe_model::{Evidence, Id, Message, Pathway, Step};
use serde::Serialize;

use crate::describe;

#[derive(Serialize)]
pub struct Said {
    pub step: Id,
    /// How many messages it repeated from the step that it continues. They are left out.
    pub repeated: usize,
    /// Its input, then its reasoning and its answer.
    pub messages: Vec<Message>,
    /// How many of them are input.
    pub inputs: usize,
}

impl Said {
    pub fn new(step: &Step, continued: Option<&Step>) -> Said {
        let earlier = continued.into_iter();
        let earlier = earlier
            .flat_map(|step| describe::input(step).into_iter().chain(describe::answer(step)));
        let mut messages = describe::input(step);
        let repeated =
            messages.iter().zip(earlier).take_while(|(message, before)| *message == before).count();
        messages.drain(..repeated);
        let inputs = messages.len();
        let reasoning = step.llm.as_ref().and_then(|llm| llm.reasoning_text.as_deref());
        messages.extend(reasoning.map(|text| Message::new("reasoning", text)));
        messages.extend(describe::answer(step));
        Said { step: step.id, repeated, messages, inputs }
    }
}

/// One for each step, in order.
pub fn of(pathway: &Pathway) -> impl Iterator<Item = Said> {
    let steps = pathway.steps.iter().zip(continued(pathway));
    steps.map(|(step, earlier)| Said::new(step, earlier.map(|place| &pathway.steps[place])))
}

/// For each step, the place of the one that it continues.
pub fn continued(pathway: &Pathway) -> Vec<Option<usize>> {
    let places: HashMap<Id, usize> = pathway.steps.iter().map(|step| step.id).zip(0..).collect();
    let edges = pathway.edges.iter().filter(|edge| edge.evidence == Evidence::Continues);
    let earlier: HashMap<Id, usize> =
        edges.filter_map(|edge| Some((edge.to, *places.get(&edge.from)?))).collect();
    pathway.steps.iter().map(|step| earlier.get(&step.id).copied()).collect()
}
