//! The CERT figures of the latest window. A figure that the data cannot give has no series.

use std::cmp::Reverse;

use pathprobe_cert::{Figure, Figures};
use prometheus::GaugeVec;

use super::{ALONE, Maker, labels::tidy};

/// Of agents, and of pipelines, those with the most runs.
const MAX_SUBJECTS: usize = 50;
const FIGURES: [Figure; 9] = [
    Figure::Mean,
    Figure::Coverage,
    Figure::Lift,
    Figure::Gamma,
    Figure::Observability,
    Figure::Epsilon,
    Figure::Omega,
    Figure::Health,
    Figure::Reliability,
];
const SUBJECT: &[&str] = &["type", "name"];

pub struct Coordination {
    coverage: GaugeVec,
    runs: GaugeVec,
    figures: [GaugeVec; FIGURES.len()],
}

impl Coordination {
    pub(super) fn new(make: &Maker) -> Coordination {
        let gauge = |figure: Figure| {
            let help = format!(
                "CERT's {} over the latest window, scored by wire success.",
                figure.label()
            );
            make.gauge(&format!("cert_{}", figure.name()), SUBJECT, &help)
        };
        Coordination {
            coverage: make.gauge(
                "coverage_ratio",
                ALONE,
                "The share of the latest window's interactions that were decoded whole.",
            ),
            runs: make.gauge(
                "cert_runs",
                SUBJECT,
                "The scored runs behind an agent's or a pipeline's figures.",
            ),
            figures: FIGURES.map(gauge),
        }
    }

    pub(crate) fn set(&self, all: &Figures) {
        self.figures.iter().chain([&self.runs, &self.coverage]).for_each(GaugeVec::reset);
        all.coverage.inspect(|coverage| self.coverage.with_label_values(ALONE).set(coverage.value));
        for (kind, subjects) in [("agent", &all.agents), ("pipeline", &all.pipelines)] {
            let mut subjects: Vec<_> = subjects.iter().collect();
            subjects.sort_by_key(|(_, subject)| Reverse(subject.n));
            for (name, subject) in subjects.into_iter().take(MAX_SUBJECTS) {
                let labels = [kind, &tidy(name)];
                self.runs.with_label_values(&labels).set(subject.n as f64);
                for (gauge, figure) in self.figures.iter().zip(FIGURES) {
                    subject
                        .value(figure)
                        .inspect(|&value| gauge.with_label_values(&labels).set(value));
                }
            }
        }
    }
}
