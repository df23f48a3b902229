//! The store thread: it scrubs each step, names its agent, links it and writes it.

use std::{
    sync::mpsc::Receiver,
    time::{Duration, Instant},
};

use jiff::Timestamp;
use pathprobe_decode::Decoded;
use pathprobe_model::{BootTime, LogLine, Observed, Run, Status};
use pathprobe_pathway::{
    Agents, Alias, KeyRule, Limits, Linker, ServedModels, note_keys, note_signs,
};
use pathprobe_store::{Batch, Error, Scrubber, Store, drop_content, limit_content};

use super::Item;
use crate::config::Config;

/// Ids are random, so a commit writes pages from all over each index. Under load, fewer commits
/// share them.
const MAX_BATCH: Duration = Duration::from_secs(1);
/// How much of a log line is stored.
const MAX_LOG_TEXT: usize = 4096;

pub struct Writer {
    run: Run,
    scrubber: Scrubber,
    agents: Agents,
    keys: Vec<KeyRule>,
    models: ServedModels,
    linker: Linker,
    link_limits: Limits,
    content_limit: usize,
}

impl Writer {
    /// Takes up where the store's earlier recordings left off.
    pub fn new(
        store: &mut Store,
        run: Run,
        scrubber: Scrubber,
        now: BootTime,
        config: &Config,
    ) -> Result<Writer, Error> {
        let link_limits = config.link_limits();
        let mut linker = Linker::new(link_limits);
        if let Some(boot_id) = &run.boot_id {
            linker.restore(store.memos(boot_id, now - link_limits.idle)?);
        }
        Ok(Writer {
            agents: Agents::new(config.agent_rules(), run.content, store.merged_agents()?),
            keys: config.key_rules(),
            models: ServedModels::new(store.served_models()?),
            run,
            scrubber,
            linker,
            link_limits,
            content_limit: config.content_limit(),
        })
    }

    /// Commits whenever the queue is empty, and at least once in each `MAX_BATCH`.
    pub fn write_all(
        mut self,
        mut store: Store,
        run: u64,
        items: &Receiver<Item>,
    ) -> Result<Run, Error> {
        while let Ok(first) = items.recv() {
            let (batch, start) = (store.batch(run)?, Instant::now());
            let more = || (start.elapsed() < MAX_BATCH).then(|| items.try_recv().ok())?;
            for item in std::iter::once(first).chain(std::iter::from_fn(more)) {
                self.write(item, &batch)?;
            }
            batch.commit()?;
        }
        Ok(self.run)
    }

    fn write(&mut self, item: Item, batch: &Batch) -> Result<(), Error> {
        match item {
            Item::Decoded(Decoded::Step(observed)) => self.step(*observed, batch),
            Item::Decoded(Decoded::Connection(mut connection)) => {
                connection.process.iter_mut().for_each(|process| self.scrubber.process(process));
                connection.server_name.iter_mut().for_each(|name| self.scrubber.text(name));
                batch.add_connection(&connection)
            }
            Item::Anchor(anchor) => batch.add_anchor(anchor),
            Item::Log(line) => self.log(line, batch),
            Item::Usage(usage) => batch.add_usage(&usage),
            Item::Reached(now) => {
                batch.trim_memos(now - self.link_limits.idle, self.link_limits.steps)?;
                self.advance(now, batch)
            }
            Item::Status(status, ended) => self.status(*status, ended, batch),
        }
    }

    fn step(&mut self, mut observed: Observed, batch: &Batch) -> Result<(), Error> {
        self.advance(observed.step.span.end, batch)?;
        note_keys(&self.keys, &mut observed);
        self.scrubber.step(&mut observed);
        note_signs(&mut observed);
        observed.step.agent = self.agents.name(&observed.step);
        for Alias { name, agent } in self.agents.take_aliases() {
            batch.add_alias(&name, &agent)?;
        }
        let links = self.linker.link(&observed);

        let mut step = observed.step;
        if let Some(asker) = self.linker.asker().filter(|_| Agents::is_plain(&step)) {
            asker.clone_into(&mut step.agent);
        }
        if let Some((asked, served)) = self.models.note(&mut step) {
            batch.add_served_model(&asked, &served)?;
        }
        if self.run.content {
            limit_content(&mut step, self.content_limit);
        } else {
            drop_content(&mut step);
        }
        let end = step.span.end;
        batch.add_step(step, &links)?;
        match self.run.boot_id {
            Some(_) => batch.add_memo(links.pathway, end, &self.linker.memo()),
            None => Ok(()),
        }
    }

    fn advance(&mut self, now: BootTime, batch: &Batch) -> Result<(), Error> {
        self.linker.advance(now).iter().try_for_each(|links| batch.add_links(links))
    }

    /// A program's own lines may quote messages, so they are content.
    fn log(&self, mut line: LogLine, batch: &Batch) -> Result<(), Error> {
        let is_kept = self.run.content || line.is_from_kernel();
        line.text.take_if(|_| !is_kept);
        if let Some(text) = &mut line.text {
            self.scrubber.text(text);
            text.truncate(text.floor_char_boundary(MAX_LOG_TEXT));
        }
        if is_kept || line.fault.is_some() { batch.add_log(&line) } else { Ok(()) }
    }

    fn status(
        &mut self,
        mut status: Status,
        ended: Option<Timestamp>,
        batch: &Batch,
    ) -> Result<(), Error> {
        if ended.is_some() {
            self.advance(BootTime(u64::MAX), batch)?;
        }
        status.add_loss("ambiguous_link", self.linker.ambiguous);
        status.add_loss("link_evicted", self.linker.evicted);
        let programs = status.unreadable.iter_mut().filter_map(|entry| entry.exe.as_mut());
        let libraries = status.libraries.iter_mut().map(|library| &mut library.path);
        programs.chain(libraries).for_each(|path| self.scrubber.text(path));
        if self.run.status == status && ended.is_none() {
            return Ok(());
        }
        (self.run.status, self.run.ended) = (status, ended);
        batch.update_run(&self.run)
    }
}
