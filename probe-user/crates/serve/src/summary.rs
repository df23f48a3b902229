//! The metrics that take whole pathways to work out: findings, and the CERT figures.

use std::{
    collections::HashSet,
    path::PathBuf,
    sync::Arc,
    time::{Duration, Instant},
};

use jiff::Timestamp;
use pathprobe_cert::{Options, Report, Scorer};
use pathprobe_model::Id;
use pathprobe_pathway::analyse;
use pathprobe_query::coordination::Recent;
use pathprobe_store::{Feed, Store};

use crate::{Error, Metrics, background::Background};

const POLL: Duration = Duration::from_secs(4);
/// Longer than the linker holds a doubtful link back.
const QUIET: Duration = Duration::from_secs(8);
const STEPS_AT_ONCE: usize = 512;
/// The figures are worked out again after this many times as long as that took, within these bounds.
const CERT_SHARE: u32 = 500;
const CERT_INTERVALS: [Duration; 2] = [Duration::from_secs(10), Duration::from_secs(300)];

#[derive(Clone, PartialEq)]
pub struct Summary {
    pub store: PathBuf,
    pub window: Duration,
    pub alpha: Option<f64>,
}

pub struct Summariser {
    _following: Background,
}

struct Follower {
    settings: Summary,
    metrics: Arc<Metrics>,
    feed: Feed,
    next_cert: Instant,
    /// The last step that the figures have, and when they must be worked out even without another.
    covered: Option<(i64, Instant)>,
}

impl Summariser {
    pub fn start(settings: Summary, metrics: Arc<Metrics>) -> Result<Summariser, Error> {
        let failed = |error: pathprobe_store::Error| Error::Setting(error.to_string());
        let store = Store::open(&settings.store).map_err(failed)?;
        let feed = store.afresh(Feed::from_end).map_err(failed)?;
        let mut follower =
            Follower { settings, metrics, feed, next_cert: Instant::now(), covered: None };
        let follow = async move || {
            loop {
                let has_more = store.afresh(|store| follower.advance(store));
                match has_more
                    .inspect_err(|error| tracing::debug!("cannot count findings: {error}"))
                {
                    Ok(true) => tokio::task::yield_now().await,
                    _ => tokio::time::sleep(POLL).await,
                }
            }
        };
        Ok(Summariser { _following: Background::spawn("summary", follow)? })
    }
}

impl Follower {
    /// Returns whether there may be more to do at once.
    fn advance(&mut self, store: &Store) -> Result<bool, pathprobe_store::Error> {
        let mut count = 0;
        for instalment in self.feed.due(store, (Timestamp::now(), QUIET), STEPS_AT_ONCE)? {
            let new: HashSet<&Id> = instalment.new.iter().collect();
            let findings = analyse(&instalment.pathway)
                .findings
                .into_iter()
                .filter(|it| new.contains(&it.step));
            findings.for_each(|finding| self.metrics.traffic.add_findings(finding.kind, 1.0));
            self.feed.done(&instalment);
            count += new.len();
        }
        let (began, last) = (Instant::now(), store.last_step()?);
        if began >= self.next_cert
            && self.covered.is_none_or(|(step, until)| step != last || began >= until)
        {
            self.next_cert = began + CERT_INTERVALS[0];
            self.work_out_cert(store)?;
            let interval =
                (began.elapsed() * CERT_SHARE).clamp(CERT_INTERVALS[0], CERT_INTERVALS[1]);
            (self.next_cert, self.covered) =
                (began + interval, Some((last, began + CERT_INTERVALS[1])));
        }
        Ok(count >= STEPS_AT_ONCE)
    }

    fn work_out_cert(&self, store: &Store) -> Result<(), pathprobe_store::Error> {
        let since = Timestamp::now().checked_sub(self.settings.window).unwrap_or_default();
        let recent =
            Recent { since, scorer: Scorer::WireSuccess, category_key: "", is_discreet: true };
        let data = recent.data(store)?;
        let default = Options::new(Scorer::WireSuccess);
        let options = Options { alpha: self.settings.alpha.unwrap_or(default.alpha), ..default };
        if let Ok(report) = Report::new(&data, &options, &mut |_| Ok(Vec::new())) {
            self.metrics.coordination.set(&report.all);
        }
        Ok(())
    }
}
