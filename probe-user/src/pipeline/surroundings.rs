//! Picks the log lines that concern the scope, and samples the cgroups that take steps.

use std::{
    collections::{BTreeMap, VecDeque},
    time::Duration,
};

use anyhow::Result;
use pathprobe_capture::{LogSources, Logs, Meter, boot_time};
use pathprobe_decode::Decoder;
use pathprobe_model::{BootTime, Event, LogLine};
use pathprobe_pathway::fault_in_log;

use super::Item;

const SAMPLE_INTERVAL: Duration = Duration::from_millis(500);
/// Past this many cgroups in use, a new one is not sampled.
const MAX_CGROUPS: usize = 256;
/// How long a process that has ended still gets its lines, and a cgroup that is idle its samples.
const LINGER: Duration = Duration::from_secs(5);
/// A model may think for this long without sending a byte.
const BUSY_FOR: Duration = Duration::from_secs(30);
const MAX_EXITED: usize = 4096;
const MAX_WAITING: usize = 16384;
/// How long the last lines of a recording take to arrive.
const LAST_LINES: Duration = Duration::from_millis(120);

pub struct Surroundings {
    pub logs: Logs,
    /// Lines whose process may not have been decoded yet.
    waiting: VecDeque<LogLine>,
    exited: VecDeque<(BootTime, u32)>,
    meter: Meter,
    /// When each was last in use.
    cgroups: BTreeMap<String, BootTime>,
    next_sample: BootTime,
    /// Whether only the cgroups of agents with traffic are sampled, so that an idle host costs nothing.
    spares_idle: bool,
}

type Send<'a> = &'a mut dyn FnMut(Item);

impl Surroundings {
    pub fn watch(sources: LogSources, spares_idle: bool) -> Result<Surroundings> {
        Ok(Surroundings {
            logs: Logs::follow(sources)?,
            spares_idle,
            waiting: VecDeque::new(),
            exited: VecDeque::new(),
            meter: Meter::new()?,
            cgroups: BTreeMap::new(),
            next_sample: BootTime::default(),
        })
    }

    pub fn note(&mut self, event: &Event, send: Send) {
        match event {
            &Event::Exit { pid, time, .. } => {
                self.exited.push_back((time, pid));
                let is_full = self.exited.len() > MAX_EXITED;
                self.exited.pop_front_if(|(ended, _)| is_full || time - *ended > LINGER);
            }
            // A program's first call may come before the next sample is due.
            Event::Exec(exec) if !self.spares_idle => {
                if let Some(cgroup) =
                    exec.origin.cgroup.as_ref().filter(|cgroup| self.keep(cgroup, boot_time()))
                {
                    self.meter.read(cgroup).map(Item::Usage).into_iter().for_each(send);
                }
            }
            _ => {}
        }
    }

    /// Every event before `now` must have been decoded.
    pub fn advance(&mut self, now: BootTime, decoder: &Decoder, send: Send) {
        self.waiting.extend(self.logs.take().take(MAX_WAITING - self.waiting.len()));
        while let Some(mut line) = self.waiting.pop_front_if(|line| line.time <= now) {
            let is_ours =
                |pid: u32| decoder.has_process(pid) || self.exited.iter().any(|it| it.1 == pid);
            let is_wanted = line.pid.map_or(!line.is_from_kernel(), is_ours);
            if is_wanted || line.is_from_kernel() {
                line.fault = line.text.as_deref().and_then(fault_in_log);
            }
            if is_wanted || line.fault.is_some_and(|fault| fault.is_host_wide()) {
                send(Item::Log(line));
            }
        }
        if now >= self.next_sample {
            self.next_sample = now + SAMPLE_INTERVAL;
            let cgroups = if self.spares_idle {
                decoder.busy_cgroups(now - BUSY_FOR)
            } else {
                decoder.cgroups()
            };
            cgroups.into_iter().for_each(|cgroup| _ = self.keep(cgroup, now));
            self.cgroups.retain(|_, used| now - *used <= LINGER);
            self.sample(send);
        }
    }

    pub fn sample(&self, send: Send) {
        self.cgroups
            .keys()
            .filter_map(|cgroup| self.meter.read(cgroup))
            .map(Item::Usage)
            .for_each(send);
    }

    pub fn finish(&mut self, decoder: &Decoder, send: Send) {
        if self
            .logs
            .features
            .iter()
            .any(|feature| feature.available && feature.name != "kernel_log")
        {
            std::thread::sleep(LAST_LINES);
        }
        self.next_sample = BootTime(u64::MAX);
        self.advance(boot_time() + LAST_LINES, decoder, send);
    }

    /// Returns whether the cgroup is new.
    fn keep(&mut self, cgroup: &str, now: BootTime) -> bool {
        let has_room = self.cgroups.len() < MAX_CGROUPS || self.cgroups.contains_key(cgroup);
        has_room && self.cgroups.insert(cgroup.to_owned(), now).is_none()
    }
}
