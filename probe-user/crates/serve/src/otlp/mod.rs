//! Sends pathways to an OTLP receiver. The store is its queue: it keeps its place in a file beside
//! that, so an outage of either side costs no memory and loses nothing that retention has kept.

mod client;
mod settings;

use std::{
    fs,
    hash::{BuildHasher, RandomState},
    io::{self, Write},
    os::unix::fs::OpenOptionsExt,
    path::{Path, PathBuf},
    sync::Arc,
    time::Duration,
};

use jiff::Timestamp;
use opentelemetry_proto::tonic::collector::trace::v1::ExportTraceServiceRequest;
use pathprobe_export::{
    otlp::{Requests, trim_input},
    text::safe_line,
};
use pathprobe_model::Step;
use pathprobe_pathway::analyse;
use pathprobe_store::{Feed, Instalment, Store};
use tokio::time::sleep;

use self::client::Reply;
pub use self::{
    client::{Client, USER_AGENT},
    settings::{Given, Protocol, Settings, resource_from_environment},
};
use crate::{Error, Metrics, background::Background};

const PLACE: &str = "otlp-place.json";
const MAX_POLL: Duration = Duration::from_secs(5);
const STEPS_AT_ONCE: usize = 256;
/// Such a span can have most of a megabyte.
const STEPS_WITH_CONTENT: usize = 16;
const BACKOFF: [Duration; 2] = [Duration::from_secs(1), Duration::from_secs(30)];
/// A receiver's own wish to be left alone is followed up to this.
const MAX_PAUSE: Duration = Duration::from_secs(900);

pub struct Exporter {
    _sending: Background,
}

struct Sender {
    client: Client,
    store: Store,
    place: PathBuf,
    feed: Feed,
    metrics: Arc<Metrics>,
    /// What went wrong last, so that the log has it once.
    trouble: Option<String>,
}

impl Exporter {
    /// The first to run on a store passes over what that holds already.
    pub fn start(
        client: Client,
        directory: &Path,
        metrics: Arc<Metrics>,
    ) -> Result<Exporter, Error> {
        let failed = |error: pathprobe_store::Error| Error::Setting(error.to_string());
        let (store, place) = (Store::open(directory).map_err(failed)?, directory.join(PLACE));
        let at_end = store.afresh(Feed::from_end).map_err(failed)?;
        let feed = match fs::read(&place).map(|saved| serde_json::from_slice(&saved)) {
            Ok(Ok(feed)) => feed,
            Ok(Err(error)) => {
                tracing::warn!(
                    "{PLACE} is damaged ({error}), so only steps from now on are exported"
                );
                at_end
            }
            Err(_) => at_end,
        };
        let mut sender = Sender { client, store, place, feed, metrics, trouble: None };
        sender.save();
        let send = async move || {
            loop {
                match sender.send_due().await {
                    Ok(true) => tokio::task::yield_now().await,
                    Ok(false) => sleep(MAX_POLL.min(sender.client.settings.delay / 2)).await,
                    Err(error) => {
                        sender.complain(format!("cannot read the store for OTLP: {error}"));
                        sleep(BACKOFF[1]).await;
                    }
                }
            }
        };
        Ok(Exporter { _sending: Background::spawn("otlp", send)? })
    }
}

impl Sender {
    /// Returns whether there may be more to send at once.
    async fn send_due(&mut self) -> Result<bool, pathprobe_store::Error> {
        let settings = &self.client.settings;
        let limit = if settings.spans.content { STEPS_WITH_CONTENT } else { STEPS_AT_ONCE };
        let (due, mark) = self.store.afresh(|store| {
            let mut due = self.feed.due(store, (Timestamp::now(), settings.delay), limit)?;
            for instalment in due.iter_mut().filter(|_| settings.spans.content) {
                load_inputs(instalment, store)?;
            }
            Ok((due, store.marks(None)?.pop()))
        })?;
        let mut requests = Requests::default();
        requests.checkpoint = mark.map(|(mark, _)| mark.to_string());
        for instalment in &due {
            let pathway = &instalment.pathway;
            if settings.is_all || pathway.steps.iter().any(Step::is_agent_call) {
                // Until its first call to a model, tool or agent, a pathway is passed over.
                let is_call = |step: &&Step| settings.is_all || step.is_agent_call();
                let was_sent = pathway
                    .steps
                    .iter()
                    .filter(is_call)
                    .any(|it| instalment.earlier.contains(&it.id));
                let all = [&instalment.earlier[..], &instalment.new].concat();
                let part = if was_sent {
                    (&instalment.earlier[..], &instalment.new[..])
                } else {
                    (&[][..], &all[..])
                };
                requests.add(pathway, &analyse(pathway), part, &settings.spans);
            }
        }
        for request in requests.finish() {
            self.deliver(&request).await;
        }
        due.iter().for_each(|instalment| self.feed.done(instalment));
        let expired = std::mem::take(&mut self.feed.missed);
        self.metrics.service.add_spans("expired", expired);
        if !due.is_empty() || expired > 0 {
            self.save();
        }
        self.note_backlog();
        Ok(due.iter().map(|instalment| instalment.new.len()).sum::<usize>() >= limit)
    }

    /// Tries until the receiver has given an answer that rules out another try.
    async fn deliver(&mut self, request: &ExportTraceServiceRequest) {
        let scopes = request.resource_spans.iter().flat_map(|group| &group.scope_spans);
        let (count, mut backoff) =
            (scopes.map(|scope| scope.spans.len() as u64).sum::<u64>(), BACKOFF[0]);
        let (rejected, why) = loop {
            match self.client.export(request).await {
                Reply::Taken { rejected, message } => break (rejected.min(count), message),
                Reply::Refused(why) => break (count, why),
                Reply::Later { why, pause } => {
                    self.complain(format!("cannot send spans: {why}. They wait in the store"));
                    self.metrics.service.add_retry();
                    self.note_backlog();
                    let jitter = 0.5 + (RandomState::new().hash_one(()) % 500) as f64 / 1000.0;
                    sleep(pause.unwrap_or_default().min(MAX_PAUSE).max(backoff.mul_f64(jitter)))
                        .await;
                    backoff = (backoff * 2).min(BACKOFF[1]);
                }
            }
        };
        self.metrics.service.add_spans("accepted", count - rejected);
        self.metrics.service.add_spans("rejected", rejected);
        if rejected > 0 {
            self.complain(format!(
                "the OTLP receiver rejected spans, which are not sent again: {why}"
            ));
        } else if !why.is_empty() {
            self.complain(format!("the OTLP receiver took the spans, and warns: {why}"));
        } else if self.trouble.take().is_some() {
            tracing::info!("the OTLP receiver takes spans again");
        }
    }

    fn complain(&mut self, trouble: String) {
        if self.trouble.as_ref() != Some(&trouble) {
            tracing::warn!("{}", safe_line(&trouble));
            self.trouble = Some(trouble);
        }
    }

    fn note_backlog(&self) {
        if let Ok(steps) = self.store.afresh(|store| self.feed.backlog(store)) {
            self.metrics.service.set_backlog(steps);
        }
    }

    /// If this fails, a restart sends some spans a second time.
    fn save(&self) {
        let partial = self.place.with_added_extension("partial");
        let save = || -> io::Result<()> {
            let mut file = fs::File::options()
                .write(true)
                .create(true)
                .truncate(true)
                .mode(0o600)
                .open(&partial)?;
            file.write_all(&serde_json::to_vec(&self.feed)?)?;
            fs::rename(&partial, &self.place)
        };
        save().unwrap_or_else(|error| tracing::debug!("cannot write {PLACE}: {error}"));
    }
}

/// One at a time, and only what is sent: every turn of a conversation repeats all the turns before it.
fn load_inputs(
    Instalment { pathway, new, .. }: &mut Instalment,
    store: &Store,
) -> Result<(), pathprobe_store::Error> {
    for step in pathway.steps.iter_mut().filter(|step| new.contains(&step.id)) {
        if let Some(llm) = &mut step.llm {
            llm.input = store.input(step.id)?.as_deref().map(trim_input);
        }
    }
    Ok(())
}
