//! The store thread: it scrubs each step, names its agent, links it and writes it.

use std::{
    sync::Arc,
    time::{Duration, Instant},
};

use jiff::Timestamp;
use pathprobe_decode::Decoded;
use pathprobe_model::{
    Anchor, BootTime, LogLine, Observed, Outage, OutageKind, Run, Status, Step, Timeline,
};
use pathprobe_pathway::{
    AgentRule, Agents, Alias, KeyRule, Limits, Linker, ServedModels, note_keys, note_signs,
};
use pathprobe_serve::{Metrics, otlp};
use pathprobe_store::{Batch, Error, Scrubber, Store, drop_content, limit_content, shed_content};
use regex::Regex;

use super::{Item, Level, Upkeep};
use crate::config::{Config, Keeping};

/// Ids are random, so a commit writes pages from all over each index. Under load, fewer commits
/// share them.
const MAX_BATCH: Duration = Duration::from_secs(1);
/// The service has each step on disk within a second of its end.
const MAX_SERVICE_BATCH: Duration = Duration::from_millis(200);
/// A step has reached the writer by this long after the decoder has passed its end.
const SETTLED: Duration = Duration::from_millis(500);
/// How much of a log line is stored.
const MAX_LOG_TEXT: usize = 4096;

pub struct Writer {
    number: u64,
    run: Run,
    scrubber: Scrubber,
    agents: Agents,
    keys: Vec<KeyRule>,
    models: ServedModels,
    linker: Linker,
    link_limits: Limits,
    content_limit: usize,
    trace_bytes: u64,
    /// Only the service has one.
    upkeep: Option<Upkeep>,
    level: Level,
    anchor: Anchor,
    reached: BootTime,
    /// Steps in the batch that is not committed yet.
    uncommitted: u64,
    not_stored: u64,
    without_content: u64,
}

/// What a reload can change in the course of a run.
pub struct Rules {
    agents: Vec<AgentRule>,
    keys: Vec<KeyRule>,
    redactions: Vec<Regex>,
    keeping: Keeping,
}

impl Rules {
    pub fn of(config: &Config) -> Rules {
        let (agents, keys, redactions) =
            (config.agent_rules(), config.key_rules(), config.redactions());
        Rules { agents, keys, redactions, keeping: config.keeping() }
    }
}

impl Writer {
    /// Takes up where the store's earlier recordings left off.
    pub fn new(
        store: &mut Store,
        (number, run): (u64, Run),
        scrubber: Scrubber,
        anchor: Anchor,
        config: &Config,
        metrics: Option<Arc<Metrics>>,
    ) -> Result<Writer, Error> {
        let link_limits = config.link_limits();
        let mut linker = Linker::new(link_limits);
        if let Some(boot_id) = &run.boot_id {
            linker.restore(store.memos(boot_id, anchor.boot - link_limits.idle)?);
        }
        config.share_of_memory(64).map(|bytes| store.set_cache(bytes)).transpose()?;
        Ok(Writer {
            agents: Agents::new(config.agent_rules(), run.content, store.merged_agents()?),
            keys: config.key_rules(),
            models: ServedModels::new(store.served_models()?),
            number,
            run,
            scrubber,
            linker,
            link_limits,
            content_limit: config.content_limit(),
            trace_bytes: config.keeping().trace_bytes,
            upkeep: metrics.map(|metrics| Upkeep::new(config.keeping(), metrics)),
            level: Level::Nothing,
            anchor,
            reached: anchor.boot,
            uncommitted: 0,
            not_stored: 0,
            without_content: 0,
        })
    }

    /// Commits whenever the queue is empty, and in any case before long. `next` takes an item from
    /// the queue, waiting for one if it is told to. Only the service goes on after a failure.
    pub fn write_all(
        mut self,
        mut store: Store,
        next: &dyn Fn(bool) -> Option<Item>,
    ) -> Result<Run, Error> {
        let max_batch = if self.upkeep.is_some() { MAX_SERVICE_BATCH } else { MAX_BATCH };
        while let Some(first) = next(true) {
            let start = Instant::now();
            let more = || (start.elapsed() < max_batch).then(|| next(false))?;
            let mut items = std::iter::once(first).chain(std::iter::from_fn(more));
            let has_failed = self.upkeep.as_ref().is_some_and(Upkeep::has_failed);
            let written = (!has_failed).then(|| self.commit(&mut store, &mut items));
            let uncommitted = std::mem::take(&mut self.uncommitted);
            match (written, &mut self.upkeep) {
                (Some(Err(error)), None) => return Err(error),
                (_, None) => continue,
                (Some(Ok(())), Some(upkeep)) => {
                    upkeep.covered =
                        upkeep.covered.max(self.anchor.wall_time(self.reached - SETTLED));
                }
                (failed, Some(upkeep)) => {
                    failed
                        .into_iter()
                        .filter_map(Result::err)
                        .for_each(|it| upkeep.fail(&it, &store));
                    self.not_stored += uncommitted;
                    items.for_each(|item| self.pass_over(item));
                }
            }
            self.look_after(&mut store);
        }
        Ok(self.run)
    }

    fn commit(
        &mut self,
        store: &mut Store,
        items: &mut dyn Iterator<Item = Item>,
    ) -> Result<(), Error> {
        let batch = store.batch(self.number)?;
        for item in items {
            self.write(item, &batch)?;
        }
        batch.trim_traces(self.trace_bytes)?;
        batch.commit()
    }

    fn look_after(&mut self, store: &mut Store) {
        let Some(upkeep) =
            self.upkeep.as_mut().filter(|it| it.is_due() || self.run.ended.is_some())
        else {
            return;
        };
        upkeep.look_after(store, Some(self.number), |batch| {
            batch.add_anchor(self.anchor)?;
            note_level(self.level, Timestamp::now(), batch)?;
            batch.update_run(&self.run)
        });
    }

    fn write(&mut self, mut item: Item, batch: &Batch) -> Result<(), Error> {
        let has_changed = self.take_in(&mut item);
        match item {
            Item::Decoded(Decoded::Step(observed)) if has_changed => self.step(*observed, batch),
            Item::Decoded(Decoded::Connection(connection)) => batch.add_connection(&connection),
            Item::Decoded(Decoded::Packets(packets)) => batch.add_packets(packets),
            Item::Anchor(anchor) => batch.add_anchor(anchor),
            Item::Log(line) => self.log(line, batch),
            Item::Usage(usage) => batch.add_usage(&usage),
            Item::Reached(now) => {
                batch.trim_memos(now - self.link_limits.idle, self.link_limits.steps)?;
                self.advance(now, batch)
            }
            Item::Status(_, ended) if has_changed => {
                ended.map(|_| self.advance(BootTime(u64::MAX), batch)).transpose()?;
                batch.update_run(&self.run)
            }
            Item::Shed(level, time) => note_level(level, time, batch),
            _ => Ok(()),
        }
    }

    /// While nothing can be stored, the metrics go on.
    fn pass_over(&mut self, mut item: Item) {
        if self.take_in(&mut item)
            && let Item::Decoded(Decoded::Step(observed)) = item
        {
            self.count(&observed.step);
            self.not_stored += 1;
        }
    }

    /// Does what needs no store. Returns whether there is anything new to write.
    fn take_in(&mut self, item: &mut Item) -> bool {
        match item {
            Item::Decoded(Decoded::Step(observed)) if is_our_export(&observed.step) => {
                return false;
            }
            Item::Decoded(Decoded::Step(observed)) => {
                note_keys(&self.keys, observed);
                self.scrubber.step(observed);
                note_signs(observed);
                observed.step.agent = self.agents.name(&observed.step);
            }
            Item::Decoded(Decoded::Connection(connection)) => {
                connection.process.iter_mut().for_each(|process| self.scrubber.process(process));
                connection.server_name.iter_mut().for_each(|name| self.scrubber.text(name));
                self.upkeep
                    .iter()
                    .for_each(|upkeep| upkeep.metrics.traffic.add_connection(connection));
            }
            Item::Anchor(anchor) => self.anchor = *anchor,
            Item::Reached(now) => {
                self.reached = *now;
                return false;
            }
            Item::Status(status, ended) => return self.set_status(std::mem::take(status), *ended),
            Item::Rules(rules) => {
                self.agents.set_rules(rules.agents.clone());
                self.scrubber.set_patterns(rules.redactions.clone());
                self.keys.clone_from(&rules.keys);
                self.trace_bytes = rules.keeping.trace_bytes;
                self.upkeep.iter_mut().for_each(|upkeep| upkeep.set_keeping(rules.keeping));
            }
            Item::Shed(level, _) => self.level = *level,
            Item::Log(_) | Item::Usage(_) | Item::Decoded(Decoded::Packets(_)) => {}
        }
        self.upkeep.iter_mut().for_each(|upkeep| upkeep.is_busy = true);
        true
    }

    fn count(&self, step: &Step) {
        self.upkeep.iter().for_each(|upkeep| upkeep.metrics.traffic.add_step(step));
    }

    fn step(&mut self, observed: Observed, batch: &Batch) -> Result<(), Error> {
        self.uncommitted += 1;
        self.advance(observed.step.span.end, batch)?;
        for Alias { name, agent } in self.agents.take_aliases() {
            batch.add_alias(&name, &agent)?;
        }
        let links = self.linker.link(&observed);

        let mut step = observed.step;
        if let Some(asker) = self.linker.asker().filter(|_| Agents::is_plain(&step)) {
            asker.clone_into(&mut step.agent);
        }
        self.count(&step);
        if let Some((asked, served)) = self.models.note(&mut step) {
            batch.add_served_model(&asked, &served)?;
        }
        match (self.run.content, self.level) {
            (true, Level::Nothing) => limit_content(&mut step, self.content_limit),
            (true, _) => self.without_content += u64::from(shed_content(&mut step)),
            (false, _) => drop_content(&mut step),
        }
        let end = step.span.end;
        let entry = batch.add_step(step, &links)?;
        if observed.clues.timeline != Timeline::default() {
            batch.add_timeline(entry, &observed.clues.timeline)?;
        }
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
        let is_kept = (self.run.content && self.level == Level::Nothing) || line.is_from_kernel();
        line.text.take_if(|_| !is_kept);
        if let Some(text) = &mut line.text {
            self.scrubber.text(text);
            text.truncate(text.floor_char_boundary(MAX_LOG_TEXT));
        }
        if is_kept || line.fault.is_some() { batch.add_log(line) } else { Ok(()) }
    }

    /// Returns whether it has changed.
    fn set_status(&mut self, mut status: Status, ended: Option<Timestamp>) -> bool {
        status.add_loss("content_shed", self.without_content);
        status.add_loss("step_not_stored", self.not_stored);
        status.add_loss("ambiguous_link", self.linker.ambiguous);
        status.add_loss("link_evicted", self.linker.evicted);
        let programs = status.unreadable.iter_mut().filter_map(|entry| entry.exe.as_mut());
        let libraries = status.libraries.iter_mut().map(|library| &mut library.path);
        programs.chain(libraries).for_each(|path| self.scrubber.text(path));
        if self.run.status == status && ended.is_none() {
            return false;
        }
        self.upkeep
            .iter()
            .for_each(|upkeep| upkeep.metrics.service.add_status(&self.run.status, &status));
        (self.run.status, self.run.ended) = (status, ended);
        true
    }
}

/// A collector in scope receives our spans. As steps, they would be exported in their turn.
fn is_our_export(step: &Step) -> bool {
    let agent = step.http.as_ref().and_then(|http| http.request_headers.get("user-agent"));
    let path = step.http.as_ref().and_then(|http| http.path.as_deref()).unwrap_or_default();
    let is_export = path.ends_with("/v1/traces") || path.ends_with("TraceService/Export");
    is_export && agent.is_some_and(|agent| agent == otlp::USER_AGENT)
}

fn note_level(level: Level, start: Timestamp, batch: &Batch) -> Result<(), Error> {
    let (kind, detail) = (OutageKind::Overloaded, level.in_words().to_owned());
    batch.end_outages(Some(kind), start)?;
    if level == Level::Nothing {
        Ok(())
    } else {
        batch.add_outage(&Outage { kind, start, end: None, detail })
    }
}
