//! A pipeline that fails at an early stage looks like a shorter one, which would hide the failure.

use std::{collections::BTreeMap, sync::Arc};

use crate::{Case, Chain};

/// A recorded run that failed goes to the commonest pipeline that starts as it did, unless other
/// runs end there by design. A trial's steps name their pipeline themselves.
pub fn reassign(chains: &mut [Chain], cases: &[Case]) {
    let has_failed = |chain: &Chain| chain.stages.last().is_some_and(|&it| cases[it].has_failed);
    let mut whole: BTreeMap<Arc<str>, usize> = BTreeMap::new();
    for chain in chains.iter().filter(|chain| !chain.run.is_trial && !has_failed(chain)) {
        *whole.entry(chain.run.pipeline.clone()).or_default() += 1;
    }
    for chain in chains.iter_mut().filter(|chain| !chain.run.is_trial && has_failed(chain)) {
        if !whole.contains_key(&chain.run.pipeline) {
            let start: Arc<str> = format!("{}>", chain.run.pipeline).into();
            let longer =
                whole.range(start.clone()..).take_while(|(name, _)| name.starts_with(&*start));
            if let Some((name, _)) = longer.max_by_key(|(_, runs)| **runs) {
                chain.run.pipeline = name.clone();
            }
        }
    }
}
