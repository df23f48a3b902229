//! Pairwise precision and recall of the pathways, against what the workload wrote down of itself.

use std::{
    collections::{BTreeMap, HashMap},
    fs,
    hash::Hash,
};

use anyhow::{Context, Result, ensure};
use jiff::Timestamp;
use pathprobe_testbed::{Recording, Sandbox, root, script};
use serde_json::Value;

use super::verdict;
use crate::shell::say;

const SEQUENCES: usize = 200;
const MIN_PRECISION: f64 = 0.995;
const MIN_RECALL: f64 = 0.98;
/// The baseline ends a process's group at a pause of this many milliseconds. Its best is shown.
const PAUSES_MS: [f64; 4] = [1.0, 10.0, 100.0, 1000.0];

/// A step, or a call that should have been one.
struct Item<'a> {
    /// A step that no sequence made, such as a shared session's handshake, is a group by itself.
    sequence: String,
    pathway: String,
    step: &'a Value,
}

pub fn run(seed: u32) -> Result<bool> {
    say(format!(
        "running {SEQUENCES} sequences at once on LangGraph, the OpenAI Agents SDK and pydantic-ai"
    ));
    let sandbox = Sandbox::enter()?.with_package("cryptography/hazmat/bindings/_rust*.so")?;
    let _model = sandbox.serve(&script(&format!("desk/model.py {seed}")))?;
    let workload = script(&format!("desk/run.py {SEQUENCES} {seed}"));
    // A call on a pipe has no request id. Keys play no part in linking.
    fs::write(
        sandbox.path("keys.toml"),
        "[[keys]]\nname = 'call'\njson = 'params.arguments.customer'",
    )?;
    let mut recorder =
        sandbox.start_recording(&["--content", "none", "--config", "keys.toml"], &workload)?;
    recorder.program.allow(std::time::Duration::from_secs(600));
    let recording = recorder.finish()?;
    let truth = fs::read_to_string(sandbox.path("truth.jsonl"))?;
    sandbox.sh(&format!(
        "rm -rf '{0}'; cp -r .local/share/pathprobe '{0}'; cp truth.jsonl '{0}'",
        root().join("target/accuracy").display()
    ))?;
    let items = items(&recording, &truth)?;

    let mut evidence: BTreeMap<&str, usize> = BTreeMap::new();
    for edge in
        recording.pathways.iter().filter_map(|pathway| pathway["edges"].as_array()).flatten()
    {
        *evidence.entry(edge["evidence"].as_str().unwrap_or_default()).or_default() += 1;
    }
    let own = items.iter().filter(|item| item.sequence.starts_with("sequence"));
    let sequences: HashMap<&str, ()> =
        own.clone().map(|item| (item.sequence.as_str(), ())).collect();
    ensure!(sequences.len() == SEQUENCES, "only {} sequences ran", sequences.len());
    println!(
        "\n{SEQUENCES} concurrent sequences, with content off: {} steps of theirs, {} of none, {} missed, {} pathways",
        own.clone().count(),
        items.len() - own.count(),
        items.iter().filter(|item| item.step.is_null()).count(),
        recording.pathways.len(),
    );
    println!("  edges: {evidence:?}");
    let ours = score(&items, items.iter().map(|item| &item.pathway).collect());
    let f1 = |[precision, recall]: [f64; 2]| precision * recall / (precision + recall);
    let baselines =
        PAUSES_MS.iter().map(|&pause| Ok(score(&items, by_process_and_time(&items, pause)?)));
    let baseline =
        baselines.collect::<Result<Vec<_>>>()?.into_iter().max_by(|a, b| f1(*a).total_cmp(&f1(*b)));
    println!("  {:<44}{:>10}{:>10}", "pairwise", "precision", "recall");
    for (name, [precision, recall]) in
        [("pathprobe", ours), ("grouping by process and time", baseline.context("no baseline")?)]
    {
        println!("  {name:<44}{precision:>10.4}{recall:>10.4}");
    }
    Ok(verdict(&format!("precision is at least {MIN_PRECISION}"), ours[0] >= MIN_PRECISION)
        & verdict(&format!("recall is at least {MIN_RECALL}"), ours[1] >= MIN_RECALL))
}

fn items<'a>(recording: &'a Recording, truth: &str) -> Result<Vec<Item<'a>>> {
    let mut owners: HashMap<String, String> = HashMap::new();
    for line in truth.lines() {
        let entry: HashMap<String, String> = serde_json::from_str(line)?;
        ensure!(
            owners.insert(entry["call"].clone(), entry["owner"].clone()).is_none(),
            "noted twice: {line}"
        );
    }
    // A call that was made for a request belongs to whoever made that request.
    let sequence = |call: &String| {
        std::iter::successors(owners.get(call), |it| owners.get(*it)).last().cloned()
    };
    let (mut items, mut missed) = (Vec::new(), owners.clone());
    for pathway in &recording.pathways {
        for step in pathway["steps"].as_array().into_iter().flatten() {
            let call = step["http"]["response_headers"]["x-request-id"]
                .as_str()
                .or(step["keys"]["call"].as_str());
            let call = call.unwrap_or_default().to_owned();
            missed.remove(&call);
            let alone = if call.is_empty() { step["id"].to_string() } else { call.clone() };
            let sequence = sequence(&call).unwrap_or(alone);
            items.push(Item { sequence, pathway: pathway["id"].to_string(), step });
        }
    }
    let unseen = |call: String| Item {
        sequence: sequence(&call).unwrap_or_default(),
        pathway: call,
        step: &Value::Null,
    };
    items.extend(missed.into_keys().map(unseen));
    Ok(items)
}

/// Precision and recall over all pairs of items, when they are put in `groups`.
fn score<G: Hash + Eq>(items: &[Item], groups: Vec<G>) -> [f64; 2] {
    fn pairs<K: Hash + Eq>(keys: impl Iterator<Item = K>) -> f64 {
        let mut sizes: HashMap<K, u64> = HashMap::new();
        keys.for_each(|key| *sizes.entry(key).or_default() += 1);
        sizes.values().map(|size| size * (size - 1) / 2).sum::<u64>() as f64
    }
    let sequences = || items.iter().map(|item| &item.sequence);
    let right = pairs(sequences().zip(&groups));
    [right / pairs(groups.iter()), right / pairs(sequences())]
}

/// A process's step joins the group of the one that started before it, unless there was a pause.
fn by_process_and_time(items: &[Item], pause_ms: f64) -> Result<Vec<usize>> {
    let mut starts = Vec::new();
    for (index, Item { step, .. }) in
        items.iter().enumerate().filter(|(_, item)| !item.step.is_null())
    {
        let start: Timestamp = step["start"].as_str().unwrap_or_default().parse()?;
        starts.push((step["process"]["pid"].as_u64(), start.as_microsecond(), index));
    }
    starts.sort_unstable();
    let mut groups: Vec<usize> = (0..items.len()).collect();
    for pair in starts.windows(2) {
        let [(pid, before, earlier), (next_pid, start, index)] = [pair[0], pair[1]];
        if pid == next_pid && (start - before) as f64 / 1000.0 <= pause_ms {
            groups[index] = groups[earlier];
        }
    }
    Ok(groups)
}
