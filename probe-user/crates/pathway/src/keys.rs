//! Business keys, such as a case number, and the trace id. They are kept even when content is not.

use std::cell::LazyCell;

use pathprobe_model::Observed;
use serde_json::Value;

use crate::link::trace_context;

const MAX_KEY_LEN: usize = 256;

/// Where a key is found. The header is tried first.
#[derive(Clone, Debug)]
pub struct KeyRule {
    pub name: String,
    /// In lower case.
    pub header: Option<String>,
    /// A JSON pointer.
    pub pointer: Option<String>,
}

pub fn note_keys(rules: &[KeyRule], Observed { step, clues }: &mut Observed) {
    let lower =
        |(trace, span): (&str, &str)| (trace.to_ascii_lowercase(), span.to_ascii_lowercase());
    (step.trace_id, step.parent_span_id) = trace_context(clues).map(lower).unzip();
    let bodies = LazyCell::new(|| {
        [&clues.request_text, &clues.response_text]
            .map(|text| serde_json::from_str(text).unwrap_or(Value::Null))
    });
    for rule in rules {
        let in_json = || {
            let pointer = rule.pointer.as_deref()?;
            let arguments =
                step.llm.iter().flat_map(|llm| &llm.tool_calls).map(|call| &call.arguments);
            let documents = std::iter::once(&clues.outline).chain(&*bodies).chain(arguments);
            documents.filter_map(|document| document.pointer(pointer)).find_map(|value| match value
            {
                Value::String(text) => Some(text.clone()),
                Value::Number(number) => Some(number.to_string()),
                _ => None,
            })
        };
        let in_header =
            rule.header.as_deref().and_then(|name| clues.header(name)).map(str::to_owned);
        if let Some(value) =
            in_header.or_else(in_json).filter(|it| (1..=MAX_KEY_LEN).contains(&it.trim().len()))
        {
            step.keys.insert(rule.name.clone(), value.trim().to_owned());
        }
    }
}
