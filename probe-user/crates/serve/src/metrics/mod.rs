//! The Prometheus metrics. Their names and labels are a public interface: add to them, and rename
//! none. No label holds content, and each has a bounded number of values.

mod coordination;
mod health;
mod labels;
mod service;
mod traffic;

use prometheus::{
    CounterVec, GaugeVec, HistogramOpts, HistogramVec, Opts, Registry, TextEncoder, core::Collector,
};

pub use self::health::Health;
use self::{coordination::Coordination, service::Service, traffic::Traffic};

pub struct Metrics {
    registry: Registry,
    pub health: Health,
    pub traffic: Traffic,
    pub service: Service,
    pub coordination: Coordination,
}

/// Makes and registers families, each from its name without the prefix, its labels and its help.
struct Maker<'a>(&'a Registry);

impl Default for Metrics {
    fn default() -> Metrics {
        let registry = Registry::new();
        let make = Maker(&registry);
        Metrics {
            health: Health::default(),
            traffic: Traffic::new(&make),
            service: Service::new(&make),
            coordination: Coordination::new(&make),
            registry,
        }
    }
}

impl Metrics {
    pub fn render(&self) -> String {
        self.service.set_ready(self.health.problems().is_empty());
        TextEncoder::new().encode_to_string(&self.registry.gather()).unwrap_or_default()
    }
}

impl Maker<'_> {
    fn counter(&self, name: &str, labels: &[&str], help: &str) -> CounterVec {
        let family =
            self.add(CounterVec::new(Opts::new(name, help).namespace("pathprobe"), labels));
        // A counter that appears at 1 has no increase.
        if labels.is_empty() {
            family.with_label_values(labels);
        }
        family
    }

    fn gauge(&self, name: &str, labels: &[&str], help: &str) -> GaugeVec {
        self.add(GaugeVec::new(Opts::new(name, help).namespace("pathprobe"), labels))
    }

    fn histogram(&self, name: &str, labels: &[&str], buckets: &[f64], help: &str) -> HistogramVec {
        let options =
            HistogramOpts::new(name, help).namespace("pathprobe").buckets(buckets.to_vec());
        self.add(HistogramVec::new(options, labels))
    }

    fn add<T: Collector + Clone + 'static>(&self, family: prometheus::Result<T>) -> T {
        let family = family.expect("the names are valid");
        self.0.register(Box::new(family.clone())).expect("the names differ");
        family
    }
}

/// The labels of a family that has none.
const ALONE: &[&str; 0] = &[];
