//! What shapes an answer beside the messages, from any provider's request, as OpenAI's chat API
//! writes it. With these a request can be sent again.

use std::collections::BTreeMap;

use serde_json::{Map, Value, json};

use crate::json::items;

/// The members in which providers group their settings.
const GROUPS: [&str; 4] = ["generationConfig", "generation_config", "inferenceConfig", "options"];
/// Each setting's own name comes first.
const NUMBERS: [&[&str]; 8] = [
    &["temperature"],
    &["top_p", "topP", "p"],
    &["top_k"],
    &["max_tokens", "maxTokens", "maxOutputTokens", "num_predict", "max_gen_len"],
    &["max_completion_tokens", "max_output_tokens"],
    &["seed", "random_seed"],
    &["frequency_penalty", "frequencyPenalty"],
    &["presence_penalty", "presencePenalty"],
];
const EFFORTS: [&str; 6] = ["none", "minimal", "low", "medium", "high", "xhigh"];

/// Only numbers and known words, so that they can be kept where content is not.
pub fn sampling(body: &Value) -> BTreeMap<String, Value> {
    let numbers = NUMBERS.iter().filter_map(|names| {
        Some((names[0], setting(body, names).filter(|value| value.is_number())?))
    });
    let effort = [&body["reasoning_effort"], &body["reasoning"]["effort"]]
        .into_iter()
        .find(|effort| effort.as_str().is_some_and(|effort| EFFORTS.contains(&effort)));
    let all = numbers.chain(effort.map(|effort| ("reasoning_effort", effort)));
    all.map(|(name, value)| (name.to_owned(), value.clone())).collect()
}

/// Null if the request has none.
pub fn definitions(body: &Value) -> Value {
    let lists = [&body["tools"], &body["functions"], &body["toolConfig"]["tools"]];
    let tools = lists.into_iter().flat_map(items).flat_map(|tool| {
        let groups = ["functionDeclarations", "function_declarations"].map(|name| &tool[name]);
        groups.into_iter().flat_map(items).chain([tool, &tool["function"], &tool["toolSpec"]])
    });
    let tools: Vec<Value> = tools.filter_map(function).collect();
    let found = [
        ("tools", (!tools.is_empty()).then(|| tools.into())),
        ("response_format", response_format(body)),
        ("stop", setting(body, &["stop", "stop_sequences", "stopSequences"]).cloned()),
    ];
    let found: Map<String, Value> =
        found.into_iter().filter_map(|(name, value)| Some((name.to_owned(), value?))).collect();
    if found.is_empty() { Value::Null } else { found.into() }
}

fn setting<'a>(body: &'a Value, names: &[&str]) -> Option<&'a Value> {
    let mut places = GROUPS.iter().filter_map(|group| body.get(group)).chain([body]);
    places.find_map(|place| first(place, names))
}

fn first<'a>(object: &'a Value, names: &[&str]) -> Option<&'a Value> {
    names.iter().map(|name| &object[name]).find(|value| !value.is_null())
}

fn function(tool: &Value) -> Option<Value> {
    let mut function = json!({"name": tool["name"].as_str()?});
    let schema = first(tool, &["parameters", "input_schema", "parametersJsonSchema"]);
    let schema = schema.or(first(&tool["inputSchema"], &["json"]));
    for (name, value) in [("description", first(tool, &["description"])), ("parameters", schema)] {
        value.into_iter().for_each(|value| function[name] = value.clone());
    }
    Some(json!({"type": "function", "function": function}))
}

fn response_format(body: &Value) -> Option<Value> {
    let format = &body["text"]["format"];
    if format["type"] == "json_schema" {
        let schema =
            json!({"name": format["name"], "schema": format["schema"], "strict": format["strict"]});
        return Some(json!({"type": "json_schema", "json_schema": schema}));
    }
    let asks_for_json = format["type"] == "json_object"
        || setting(body, &["responseMimeType"]).is_some_and(|kind| kind == "application/json");
    let own = first(body, &["response_format"]).cloned();
    own.or(asks_for_json.then(|| json!({"type": "json_object"})))
}
