//! What one recording leaves of each step, so that the next can link to it.

use pathprobe_model::Id;
use rustc_hash::FxHashMap;
use serde::{Deserialize, Serialize};

use super::{
    Linker,
    graph::{Node, Number, Tag},
    quotes::{Use, note_use},
    texts::{Text, Texts},
};

/// A memo of another version is passed over: it is of use for minutes only.
const VERSION: u8 = 1;

#[derive(Serialize, Deserialize)]
struct Memo<N, T> {
    version: u8,
    node: N,
    inputs: Vec<T>,
    outputs: Vec<T>,
    /// The steps that fed it, and whether it brought back their tools' results.
    uses: Vec<(Id, Use, bool)>,
}

impl Linker {
    /// The memo of the step that was linked last.
    pub fn memo(&self) -> Vec<u8> {
        let Some(number) = self.graph.range().next_back() else { return Vec::new() };
        let node = &self.graph[number];
        fn texts<'a>(index: &'a Texts, keys: &[u64]) -> Vec<&'a Text> {
            keys.iter().filter_map(|&key| index.get(key)).collect()
        }
        let used = |&(source, used): &(Number, Use)| {
            (self.graph[source].step, used, self.graph[source].calls.is_empty())
        };
        let memo = Memo {
            version: VERSION,
            node,
            inputs: texts(&self.inputs, &node.inputs),
            outputs: texts(&self.outputs, &node.outputs),
            uses: self.latest_uses.iter().map(used).collect(),
        };
        postcard::to_allocvec(&memo).unwrap_or_default()
    }

    /// Takes up the steps of earlier recordings, oldest first, each with the pathway that it is now in.
    pub fn restore(&mut self, memos: impl IntoIterator<Item = (Id, Vec<u8>)>) {
        let mut numbers: FxHashMap<Id, Number> = FxHashMap::default();
        for (pathway, bytes) in memos {
            let Ok(Memo { version: VERSION, node, inputs, outputs, uses }) =
                postcard::from_bytes::<Memo<Node, Text>>(&bytes)
            else {
                continue;
            };
            if inputs
                .iter()
                .chain(&outputs)
                .any(|text| text.own.saturating_add(text.borrowed) > text.sample.len())
            {
                continue;
            }
            self.forget_old(node.span.end);
            inputs.into_iter().for_each(|text| self.inputs.add(text));
            outputs.into_iter().for_each(|text| self.outputs.add(text));
            for (step, used, is_answered) in uses {
                let Some(&source) = numbers.get(&step).filter(|it| self.graph.range().contains(it))
                else {
                    continue;
                };
                note_use(&mut self.graph[source], used);
                let asked = self.graph[source]
                    .keys
                    .clone()
                    .into_iter()
                    .filter(|key| is_answered && key.0 == Tag::Asked);
                asked.for_each(|key| self.graph.release(key, source));
            }
            numbers.insert(node.step, self.graph.add(Node { pathway, is_restored: true, ..node }));
        }
    }
}
