//! What was said in a step, which is cut to a limit or not kept at all.

use pathprobe_model::{Kind, Step};
use serde_json::Value;

/// Its texts, and its JSON arguments.
pub(crate) fn said(step: &mut Step) -> (Vec<&mut String>, Vec<&mut Value>) {
    let (mut texts, mut values) = (Vec::new(), Vec::new());
    if let Some(llm) = &mut step.llm {
        for message in llm.input.iter_mut().flatten() {
            texts.push(&mut message.content);
            values.extend(message.tool_calls.iter_mut().map(|call| &mut call.arguments));
        }
        texts.extend(
            llm.output_text.iter_mut().chain(&mut llm.reasoning_text).chain(&mut llm.other_choices),
        );
        texts.extend(&mut llm.task);
        values.extend(llm.tool_calls.iter_mut().map(|call| &mut call.arguments));
        values.push(&mut llm.definitions);
    }
    if let Some(mcp) = &mut step.mcp {
        texts.extend(&mut mcp.result_text);
        values.push(&mut mcp.arguments);
    }
    texts.extend(
        step.a2a.iter_mut().flat_map(|a2a| a2a.input_text.iter_mut().chain(&mut a2a.output_text)),
    );
    texts.extend(step.exec.iter_mut().flat_map(|exec| exec.arguments.iter_mut().flatten()));
    (texts, values)
}

/// An error's text may quote a whole result.
const MAX_ERROR: usize = 2000;

/// Cuts each text to `limit` bytes. This comes after scrubbing, so that no key is cut in half.
pub fn limit_content(step: &mut Step, limit: usize) {
    step.error.iter_mut().for_each(|error| error.truncate(error.floor_char_boundary(MAX_ERROR)));
    let mut truncated = false;
    let mut cut = |text: &mut String| {
        let is_over = text.len() > limit;
        text.truncate(text.floor_char_boundary(limit));
        truncated |= is_over;
        is_over
    };
    let (texts, values) = said(step);
    texts.into_iter().for_each(|text| _ = cut(text));
    for value in values {
        let mut text = value.to_string();
        if cut(&mut text) {
            *value = text.into();
        }
    }
    truncation_flags(step).for_each(|flag| *flag |= truncated);
}

/// Drops content that would have been kept, and marks the step for it. Returns whether it is of a
/// kind that has any.
pub fn shed_content(step: &mut Step) -> bool {
    drop_content(step);
    truncation_flags(step).map(|flag| *flag = true).count() > 0
}

fn truncation_flags(step: &mut Step) -> impl Iterator<Item = &mut bool> {
    let flags = [
        step.llm.as_mut().map(|llm| &mut llm.content_truncated),
        step.mcp.as_mut().map(|mcp| &mut mcp.content_truncated),
        step.a2a.as_mut().map(|a2a| &mut a2a.content_truncated),
        step.exec.as_mut().map(|exec| &mut exec.arguments_truncated),
    ];
    flags.into_iter().flatten()
}

/// Leaves the figures, names and ids, and nothing that was said.
pub fn drop_content(step: &mut Step) {
    said(step).1.into_iter().for_each(|arguments| *arguments = Value::Null);
    if let Some(llm) = &mut step.llm {
        (llm.input, llm.output_text, llm.reasoning_text, llm.task) = (None, None, None, None);
        (llm.other_choices, llm.content_truncated) = (Vec::new(), false);
    }
    step.mcp.iter_mut().for_each(|mcp| mcp.result_text = None);
    step.a2a.iter_mut().for_each(|a2a| {
        (a2a.input_text, a2a.output_text, a2a.content_truncated) = (None, None, false)
    });
    step.exec
        .iter_mut()
        .for_each(|exec| (exec.arguments, exec.arguments_truncated) = (None, false));
    discreet_error(step);
}

/// A server's error message may quote the request. Our own words come before any colon.
pub(crate) fn discreet_error(step: &mut Step) {
    let Some(error) = &mut step.error else { return };
    let ours = ["HTTP ", "gRPC ", "JSON-RPC error ", "the tool failed", "the task's state is "];
    if ours.iter().any(|start| error.starts_with(start)) {
        error.truncate(error.find(':').unwrap_or(error.len()).min(error.floor_char_boundary(40)));
    } else if ![Kind::Exec, Kind::Http].contains(&step.kind)
        && !step.incomplete_reasons.iter().any(|reason| reason.is_failure())
    {
        "the response reported an error".clone_into(error);
    }
}
