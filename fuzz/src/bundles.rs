//! The target for evidence bundles, which come from other people's machines.

use pathprobe_model::{Anchor, Links, Llm, Message, Run, Step};
use pathprobe_store::{Checker, Choice, Error, Range, Store, Trust};

pub fn bundle(input: &[u8]) -> bool {
    Checker::new(&Trust::default()).check(input).is_ok_and(|found| found.steps == 1)
}

/// One pathway, by its id and by a range.
pub fn seeds() -> Vec<Vec<u8>> {
    let write = || -> Result<Vec<Vec<u8>>, Error> {
        let directory = tempfile::tempdir()?;
        let mut store = Store::create(directory.path())?;
        let run = store.begin_run(&Run::default(), Anchor::default())?;
        let llm = Llm { input: Some(vec![Message::new("user", "hello")]), ..Llm::default() };
        let (batch, links) = (store.batch(run)?, Links::default());
        batch.add_step(Step { llm: Some(llm), ..Step::default() }, &links)?;
        batch.commit_signed()?;
        let (mut named, mut ranged, choice) = (Vec::new(), Vec::new(), Choice::new(&store)?);
        choice.add(links.pathway)?;
        choice.write(&mut named, &|_| {})?;
        Choice::of_range(&store, Range::default())?.write(&mut ranged, &|_| {})?;
        Ok(vec![named, ranged])
    };
    write().expect("there is a directory for temporary files")
}
