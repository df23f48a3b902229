//! What a step has, beside its messages, that erasure must reach. It is stored apart from the step.

use std::{collections::BTreeMap, mem::take};

use pathprobe_model::{Id, Kind, Step, ToolCall, discreet_name};
use serde::{Deserialize, Serialize};
use serde_json::Value;

use crate::content::discreet_error;

#[derive(Default, PartialEq, Serialize, Deserialize)]
#[serde(default)]
pub struct Said {
    /// An agent's name may have words from its instructions.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub agent: Option<String>,
    #[serde(skip_serializing_if = "BTreeMap::is_empty")]
    pub keys: BTreeMap<String, String>,
    #[serde(skip_serializing_if = "Option::is_none")]
    error: Option<String>,
    /// A hash of a tool's arguments, from which short ones could be guessed.
    #[serde(skip_serializing_if = "Option::is_none")]
    action: Option<Id>,
    /// These two are a plain HTTP call's.
    #[serde(skip_serializing_if = "Option::is_none")]
    path: Option<String>,
    #[serde(skip_serializing_if = "BTreeMap::is_empty")]
    query: BTreeMap<String, String>,
    #[serde(skip_serializing_if = "Option::is_none")]
    reasoning: Option<String>,
    #[serde(skip_serializing_if = "Vec::is_empty")]
    pub other_choices: Vec<String>,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub task: Option<String>,
    /// Those of an answer that has no text, and so is no message.
    #[serde(skip_serializing_if = "Vec::is_empty")]
    tool_calls: Vec<ToolCall>,
    /// An MCP call's.
    #[serde(skip_serializing_if = "Value::is_null")]
    arguments: Value,
    #[serde(skip_serializing_if = "Option::is_none")]
    result: Option<String>,
    #[serde(skip_serializing_if = "Option::is_none")]
    resource: Option<String>,
    /// An A2A message's.
    #[serde(skip_serializing_if = "Option::is_none")]
    input: Option<String>,
    #[serde(skip_serializing_if = "Option::is_none")]
    output: Option<String>,
    #[serde(skip_serializing_if = "Option::is_none")]
    command: Option<Vec<String>>,
}

impl Said {
    /// `None` if the step has nothing of the kind.
    pub fn take(step: &mut Step) -> Option<Said> {
        let mut said = Said { keys: take(&mut step.keys), ..Said::default() };
        said.action = step.signs.action.take();
        let (name, error) = (discreet_name(&step.agent), step.error.clone());
        said.agent = (name != step.agent).then(|| std::mem::replace(&mut step.agent, name));
        discreet_error(step);
        said.error = error.filter(|error| Some(error) != step.error.as_ref());
        if let Some(http) = step.http.as_mut().filter(|_| step.kind == Kind::Http) {
            (said.path, said.query) = (http.path.take(), take(&mut http.query));
        }
        if let Some(llm) = &mut step.llm {
            (said.reasoning, said.task) = (llm.reasoning_text.take(), llm.task.take());
            said.other_choices = take(&mut llm.other_choices);
            if llm.tool_calls.iter().any(|call| !call.arguments.is_null()) {
                said.tool_calls = take(&mut llm.tool_calls);
            }
        }
        if let Some(mcp) = &mut step.mcp {
            (said.arguments, said.result) = (mcp.arguments.take(), mcp.result_text.take());
            let is_resource = mcp.method.as_ref().is_some_and(|it| it.starts_with("resources/"));
            said.resource = mcp.name.take_if(|_| is_resource);
        }
        if let Some(a2a) = &mut step.a2a {
            (said.input, said.output) = (a2a.input_text.take(), a2a.output_text.take());
        }
        said.command = step.exec.as_mut().and_then(|exec| exec.arguments.take());
        (said != Said::default()).then_some(said)
    }

    pub fn restore(self, step: &mut Step) {
        (step.keys, step.signs.action) = (self.keys, self.action);
        step.agent = self.agent.unwrap_or(take(&mut step.agent));
        step.error = self.error.or(step.error.take());
        if let Some(http) = step.http.as_mut().filter(|_| step.kind == Kind::Http) {
            (http.path, http.query) = (self.path, self.query);
        }
        if let Some(llm) = &mut step.llm {
            (llm.reasoning_text, llm.task) = (self.reasoning, self.task);
            llm.other_choices = self.other_choices;
            llm.tool_calls.extend(self.tool_calls);
        }
        if let Some(mcp) = &mut step.mcp {
            (mcp.arguments, mcp.result_text) = (self.arguments, self.result);
            mcp.name = self.resource.or(mcp.name.take());
        }
        if let Some(a2a) = &mut step.a2a {
            (a2a.input_text, a2a.output_text) = (self.input, self.output);
        }
        if let Some(exec) = &mut step.exec {
            exec.arguments = self.command;
        }
    }

    /// Whether it is no more than what all the pathways of an agent have.
    pub fn is_only_a_name(&self) -> bool {
        *self == Said { agent: self.agent.clone(), ..Said::default() }
    }
}
