//! The process with no privileges. It runs the pipeline on whatever probes the keeper hands it, and
//! serves and exports for as long as the service lives.

use std::{
    fs::{self, File},
    io,
    os::fd::{AsFd, OwnedFd},
    path::{Path, PathBuf},
    sync::Arc,
    thread,
    time::{Duration, Instant},
};

use anyhow::{Context, Result, bail, ensure};
use jiff::Timestamp;
use nix::sys::{
    epoll::{Epoll, EpollCreateFlags, EpollEvent, EpollFlags},
    signal::{SigSet, Signal},
    stat::{Mode, umask},
};
use pathprobe_capture::{Reader, Tap};
use pathprobe_export::{missed::library_state, text::safe_line};
use pathprobe_model::{OutageKind, Status};
use pathprobe_serve::{Metrics, Server, Site, Summariser, Summary, otlp};
use pathprobe_store::{Claim, Store};

use super::{
    Source,
    channel::{Channel, Order},
    control, keep_memory_tight,
    logbook::{Change, Logbook},
    trim_memory,
};
use crate::{
    commands::runs,
    config::{Config, Endpoints},
    location::{Location, warn_of_lost_key},
    pipeline::{Pipeline, Upkeep},
};

/// How often the ring is drained while there is traffic, and while there is none.
const TICKS_MS: [u16; 2] = [20, 500];
const TRIM_INTERVAL: Duration = Duration::from_secs(10);
/// A file in the store, so that a pause outlasts a restart.
const PAUSED: &str = "paused";
/// How long the worker of a keeper that was killed may take to store what it has.
const HANDOVER: Duration = Duration::from_secs(10);
const ORDERS: u64 = 1;

struct Worker {
    directory: PathBuf,
    /// For outages, and for retention between runs.
    store: Store,
    _claim: Claim,
    config: Config,
    metrics: Arc<Metrics>,
    upkeep: Upkeep,
    logbook: Logbook,
    events: Epoll,
    recording: Option<Recording>,
    server: Option<Server>,
    summariser: Option<(Summary, Summariser)>,
    exporter: Option<(otlp::Settings, otlp::Exporter)>,
}

struct Recording {
    pipeline: Pipeline,
    ring: OwnedFd,
    attachments: Status,
}

pub fn run() -> Result<()> {
    keep_memory_tight();
    // The keeper says when to stop.
    SigSet::from_iter([Signal::SIGHUP, Signal::SIGINT, Signal::SIGQUIT, Signal::SIGTERM])
        .thread_block()?;
    let mut channel = Channel(io::stdin().as_fd().try_clone_to_owned()?.into());
    let Ok((Order::Begin { directory, account }, _)) = channel.order() else {
        bail!("this command is only for `pathprobe run` to start");
    };
    let begun = account.enter(&directory).and_then(|()| Worker::begin(directory, account.readers));
    let (mut worker, control) = match begun {
        Ok(begun) => begun,
        Err(error) => return Ok(channel.send(&Err::<bool, _>(format!("{error:#}")), &[])?),
    };
    channel.send(&Ok::<_, String>(Path::new(PAUSED).exists()), &[control])?;
    worker.events.add(&channel.0, EpollEvent::new(EpollFlags::EPOLLIN, ORDERS))?;
    // A dying keeper's probes may go long before its channel does.
    let last_heard = worker.serve(&mut channel);
    if worker.recording.is_some() {
        worker.stop(
            OutageKind::Killed,
            "the process that held the probes was killed".to_owned(),
            last_heard,
        );
    }
    Ok(())
}

impl Worker {
    fn begin(directory: PathBuf, readers: u32) -> Result<(Worker, OwnedFd)> {
        let _ = nix::sys::prctl::set_name(c"pathprobe");
        umask(Mode::from_bits_truncate(0o027));
        let (mut store, began) = (Store::create(&directory)?, Instant::now());
        let _claim = loop {
            match Claim::exclusive(&directory) {
                Err(_) if began.elapsed() < HANDOVER => thread::sleep(Duration::from_millis(50)),
                other => break other?,
            }
        };
        store
            .share_with(readers)
            .context("cannot let the group read the store; the service's user must be in it")?;
        std::env::set_current_dir(&directory)?;
        warn_of_lost_key(&store);
        let logbook = Logbook::new(&store)?;
        let batch = store.batch(0)?;
        if let Some(time) = batch.note_gap(
            OutageKind::Killed,
            "the service was killed or crashed, or its host went down",
        )? {
            tracing::warn!("the service did not stop cleanly; it had recorded up to {time:.3}");
        }
        batch.commit()?;
        let (config, metrics) = (Config::default(), Arc::<Metrics>::default());
        metrics.health.set("state", ["the service is starting".to_owned()]);
        let worker = Worker {
            upkeep: Upkeep::new(config.keeping(), Arc::clone(&metrics)),
            events: Epoll::new(EpollCreateFlags::EPOLL_CLOEXEC)?,
            directory,
            store,
            _claim,
            config,
            metrics,
            logbook,
            recording: None,
            server: None,
            summariser: None,
            exporter: None,
        };
        Ok((worker, control::listen().context("cannot make the control socket")?.into()))
    }

    /// Runs until the keeper has gone. Returns the time of its last order.
    fn serve(&mut self, channel: &mut Channel) -> Timestamp {
        let (mut next_trim, mut last_heard) = (Some(Instant::now()), Timestamp::now());
        loop {
            self.metrics.health.beat();
            let timeout = match &mut self.recording {
                Some(Recording { pipeline, attachments, .. }) => {
                    let is_empty = pipeline.pump(|status| status.set_attachments(attachments));
                    if is_empty { TICKS_MS[usize::from(pipeline.is_at_rest())] } else { 0 }
                }
                None => {
                    self.upkeep.between_runs(&mut self.store);
                    u16::MAX
                }
            };
            if timeout < TICKS_MS[1] {
                next_trim.get_or_insert_with(|| Instant::now() + TRIM_INTERVAL);
            }
            next_trim.take_if(|due| Instant::now() >= *due).inspect(|_| trim_memory());
            let mut ready = [EpollEvent::empty(); 2];
            let count = self.events.wait(&mut ready, timeout).unwrap_or(0);
            if ready[..count].iter().any(|event| event.data() == ORDERS) {
                let Ok((order, descriptors)) = channel.order() else { return last_heard };
                last_heard = Timestamp::now();
                let answer =
                    self.obey(order, descriptors).map(|()| false).map_err(|it| format!("{it:#}"));
                if channel.send(&answer, &[]).is_err() {
                    return last_heard;
                }
            }
        }
    }

    fn obey(&mut self, order: Order, mut descriptors: Vec<OwnedFd>) -> Result<()> {
        match order {
            Order::Begin { .. } => bail!("the worker has begun already"),
            Order::Configure(source) => self.configure(&source)?,
            Order::RefusedReload => self.metrics.service.set_reloaded(false),
            Order::Record { scope, terms, kernel_log, attachments, over_budget } => {
                let log = kernel_log.map(|log| {
                    log.map(|()| descriptors.remove(0).into()).map_err(io::Error::other)
                });
                self.record(scope, Tap { descriptors, terms }, log, over_budget)?;
                self.set_attachments(attachments);
            }
            Order::Stop { kind, detail, at } => self.stop(kind, detail, at),
            Order::Tick { attachments, costs } => {
                ensure!(
                    !self.recording.as_ref().is_some_and(|it| it.pipeline.has_failed()),
                    "the store thread has failed"
                );
                let _ = self.logbook.write(&mut self.store);
                self.logbook.publish(&self.store, &self.metrics);
                self.metrics.service.add_costs(&costs);
                attachments.into_iter().for_each(|attachments| self.set_attachments(attachments));
            }
        }
        Ok(())
    }

    fn configure(&mut self, source: &Source) -> Result<()> {
        let (config, Endpoints { address, token, identity, exporter }) = source.open()?;
        let known = self.server.as_ref().map(Server::address);
        // Two sockets cannot have one port, if either has it on every address.
        self.server.take_if(|server| {
            server.address().port() == address.port() && server.address() != address
        });
        let site = Site {
            metrics: Some(Arc::clone(&self.metrics)),
            ..config.site(self.directory.clone(), token)
        };
        let server = self.server.insert(Server::start(
            address,
            identity.as_ref(),
            site,
            self.server.as_ref(),
        )?);
        if known != Some(server.address()) {
            tracing::info!(
                "listening on http{}://{}",
                if identity.is_some() { "s" } else { "" },
                server.address()
            );
        }
        if identity.is_none() && !address.ip().is_loopback() {
            tracing::warn!(
                "the token crosses the network in the clear; set http.certificate and http.key"
            );
        }

        self.exporter.take_if(|(old, _)| exporter.as_ref().is_none_or(|new| new.settings != *old));
        if let Some(client) = exporter.filter(|_| self.exporter.is_none()) {
            let settings = client.settings.clone();
            tracing::info!("exporting traces to {}", settings.url.host().unwrap_or_default());
            self.exporter = Some((
                settings,
                otlp::Exporter::start(client, &self.directory, Arc::clone(&self.metrics))?,
            ));
        }
        let (window, alpha) = (config.cert.window.0, config.cert.alpha.map(|alpha| alpha.0));
        let summary = Summary { store: self.directory.clone(), window, alpha };
        if self.summariser.as_ref().is_none_or(|(old, _)| *old != summary) {
            self.summariser =
                Some((summary.clone(), Summariser::start(summary, Arc::clone(&self.metrics))?));
        }
        self.upkeep = Upkeep::new(config.keeping(), Arc::clone(&self.metrics));
        self.recording.iter_mut().for_each(|recording| recording.pipeline.reconfigure(&config));
        self.logbook.note_config(&mut self.store, source.text(), config.for_evidence());
        self.config = config;
        self.metrics.service.set_reloaded(true);
        Ok(())
    }

    fn record(
        &mut self,
        scope: String,
        tap: Tap,
        kernel_log: Option<io::Result<File>>,
        over_budget: Option<String>,
    ) -> Result<()> {
        let (reader, now) = (Reader::new(tap)?, Timestamp::now());
        let ring = reader.wakeups()?;
        let location = Location::new(Some(self.directory.clone()), None)?;
        let mut destination = runs::begin_probed(scope, &self.config, &location, None)?;
        destination.metrics = Some(Arc::clone(&self.metrics));
        let pipeline = Pipeline::start(reader, destination, &self.config, kernel_log)?;
        self.events.add(&ring, EpollEvent::new(EpollFlags::EPOLLIN | EpollFlags::EPOLLET, 0))?;
        let begins = over_budget.clone().map(|why| (OutageKind::OverBudget, why));
        self.logbook
            .note(&mut self.store, Change { at: now, is_recording: true, begins, failure: None });
        let _ = fs::remove_file(PAUSED);
        self.metrics.service.set_state(false, over_budget.is_some());
        self.metrics.health.set("state", over_budget.inspect(|why| tracing::warn!("{why}")));
        for feature in pipeline.log_features().iter().filter(|feature| !feature.available) {
            tracing::warn!(
                "{}",
                safe_line(&format!("{} is not available: {}", feature.name, feature.detail))
            );
        }
        tracing::info!("recording, as run {}", pipeline.run());
        self.recording = Some(Recording { pipeline, ring, attachments: Status::default() });
        Ok(())
    }

    fn set_attachments(&mut self, latest: Status) {
        let Some(Recording { pipeline, attachments, .. }) = &mut self.recording else { return };
        let (before, failed) = (failures(attachments), failures(&latest));
        failed
            .iter()
            .filter(|it| !before.contains(it))
            .for_each(|it| tracing::warn!("{}", safe_line(it)));
        self.metrics.health.set("probes", failed);
        self.metrics.service.set_features(&[&latest.features, pipeline.log_features()].concat());
        *attachments = latest;
    }

    fn stop(&mut self, kind: OutageKind, detail: String, at: Timestamp) {
        self.metrics.health.set("state", [format!("nothing is being recorded: {detail}")]);
        self.metrics.health.set("probes", []);
        self.metrics.service.set_state(kind == OutageKind::Paused, false);
        let mut failure = None;
        if let Some(Recording { pipeline, ring, mut attachments }) = self.recording.take() {
            let _ = self.events.delete(&ring);
            if let Err(error) = pipeline.finish(&attachments) {
                tracing::error!("{error:#}");
            }
            failure = self.metrics.health.problem(Upkeep::TOPIC);
            attachments.features.iter_mut().for_each(|feature| feature.available = false);
            self.metrics.service.set_features(&attachments.features);
            trim_memory();
        }
        if kind == OutageKind::Paused
            && let Err(error) = File::create(PAUSED)
        {
            tracing::warn!("a restart will end the pause, as it cannot be noted: {error}");
        }
        let change = Change { at, is_recording: false, begins: Some((kind, detail)), failure };
        self.logbook.note(&mut self.store, change);
        self.logbook.publish(&self.store, &self.metrics);
    }
}

fn failures(attachments: &Status) -> Vec<String> {
    let features = attachments.features.iter().filter(|feature| !feature.available);
    let features =
        features.map(|feature| format!("{} is not available: {}", feature.name, feature.detail));
    features.chain(attachments.libraries.iter().filter_map(|it| library_state(it).err())).collect()
}
