//! A pathway in plain sentences: its outcome, its time and its faults. Steps have the numbers that
//! `show` gives them.

use std::collections::{BTreeMap, BTreeSet, HashMap, HashSet};

use pathprobe_model::{
    Analysis, Fault, Finding, Id, Outcome, Pathway, Relation, Step, milliseconds,
};

use crate::{
    describe,
    words::{count, shorten, time},
};

const QUOTE_WIDTH: usize = 120;
/// Of longer lists, the rest are only counted.
const MAX_NAMED: usize = 5;
/// A smaller share of the time is not mentioned.
const MIN_SHARE: f64 = 0.05;

pub struct Explanation<'a> {
    pathway: &'a Pathway,
    analysis: &'a Analysis,
    steps: HashMap<Id, (usize, &'a Step)>,
}

impl<'a> Explanation<'a> {
    pub fn new(pathway: &'a Pathway, analysis: &'a Analysis) -> Explanation<'a> {
        let steps = (1..).zip(&pathway.steps).map(|(number, step)| (step.id, (number, step)));
        Explanation { pathway, analysis, steps: steps.collect() }
    }

    pub fn paragraphs(&self) -> Vec<String> {
        [self.outcome(), self.time(), self.faults()].map(|sentences| sentences.join(" ")).into()
    }

    /// The earliest, or what caused it. A gap in the recording is no fault of the pathway.
    pub fn first_fault(&self) -> Option<usize> {
        let earliest = self.analysis.findings.iter().position(|finding| !finding.kind.is_ours())?;
        self.causes_of(earliest).last().copied()
    }

    fn outcome(&self) -> Vec<String> {
        let (pathway, outcome) = (self.pathway, self.pathway.outcome());
        let verb = match outcome {
            Outcome::Ok => "succeeded",
            Outcome::Error => "failed",
            Outcome::Unknown => "has no known outcome",
        };
        let (duration, steps) =
            (time(milliseconds(pathway.span().duration())), count(pathway.steps.len(), "step"));
        let mut sentences =
            vec![format!("Pathway {} {verb} after {duration} and {steps}.", pathway.id)];
        let mut agents: Vec<&str> = pathway
            .exchanges()
            .filter(|it| it.is_generation())
            .map(|it| it.agent.as_str())
            .collect();
        agents.dedup();
        if agents.len() > 1 {
            let more = if agents.len() > MAX_NAMED { ", and on" } else { "" };
            agents.truncate(MAX_NAMED);
            sentences.push(format!("The work went from {}{more}.", agents.join(" to ")));
        }
        let last = pathway
            .last_steps()
            .filter(|step| step.outcome == outcome)
            .max_by_key(|step| step.span.end);
        sentences.extend(last.map(|step| {
            let answer = describe::answer(step)
                .map(|it| shorten(&it.content, QUOTE_WIDTH))
                .filter(|it| !it.is_empty());
            let ending = match (&step.error, answer, step.incomplete_reasons.first()) {
                (Some(error), ..) => {
                    format!(", which failed: {}", shorten(error, QUOTE_WIDTH).trim_end_matches('.'))
                }
                (_, _, Some(reason)) if outcome == Outcome::Unknown => {
                    format!(", but {}", reason.explanation())
                }
                (_, Some(answer), _) => format!(", which answered \"{answer}\""),
                _ => String::new(),
            };
            format!("It ended with {}{ending}.", self.step(step.id))
        }));
        sentences.extend(
            pathway.is_open.then(|| "It is still being recorded, and may go on.".to_owned()),
        );
        sentences
    }

    fn time(&self) -> Vec<String> {
        let path = &self.analysis.critical_path;
        let (waits, total) = (path.wait_ms, path.wait_ms.total() + path.agent_ms);
        let mut parts = vec![
            (waits.server, "waiting for servers"),
            (waits.network, "on the network"),
            (waits.connect, "connecting"),
            (waits.client, "with data ready that the client had not read"),
            (path.agent_ms, "in the agent between steps"),
            (waits.unattributed, "in commands, or where no probe shows a cause"),
        ];
        parts.retain(|&(ms, _)| ms > 0.0 && ms >= MIN_SHARE * total);
        parts.sort_by(|a, b| b.0.total_cmp(&a.0));
        if parts.is_empty() {
            return vec!["It took no measurable time.".to_owned()];
        }
        let parts = parts
            .iter()
            .map(|(ms, how)| format!("{} ({:.0}%) {how}", time(*ms), 100.0 * ms / total));
        let mut sentences = vec![format!("Its critical path spent {}.", listed(parts.collect()))];

        let mut by_step: BTreeMap<Id, f64> = BTreeMap::new();
        for segment in &path.segments {
            segment
                .step
                .into_iter()
                .for_each(|id| *by_step.entry(id).or_default() += segment.duration_ms);
        }
        if let Some((&id, &ms)) =
            by_step.iter().max_by(|a, b| a.1.total_cmp(b.1)).filter(|_| by_step.len() > 1)
        {
            sentences.push(format!("The largest part was {}, with {}.", self.step(id), time(ms)));
        }
        let stalls = by_step
            .keys()
            .flat_map(|id| self.steps[id].1.stalls.iter().map(move |stall| (id, stall)));
        if let Some((id, stall)) = stalls.max_by(|a, b| a.1.duration_ms.total_cmp(&b.1.duration_ms))
        {
            sentences.push(format!(
                "The longest stall was in #{}, {}: {}.",
                self.steps[id].0,
                time(stall.duration_ms),
                stall.evidence
            ));
        }
        sentences
    }

    fn faults(&self) -> Vec<String> {
        let findings = &self.analysis.findings;
        let mut sentences = Vec::new();
        if let Some(first) = self.first_fault() {
            let Finding { step, kind, summary, .. } = &findings[first];
            sentences.push(format!(
                "The first fault was {} at #{}, on layer {} ({}): {}.",
                kind.in_words(),
                self.steps[step].0,
                kind.layer(),
                kind.layer_name(),
                shorten(summary, 2 * QUOTE_WIDTH).trim_end_matches('.'),
            ));
            let effects = self.effects_of(first);
            sentences.push(match effects.as_slice() {
                [_] if findings.len() == 1 => String::new(),
                [_] => "Nothing shows that it caused another.".to_owned(),
                _ => format!("It caused {}.", self.chain(&effects[1..])),
            });
            let mut told: BTreeSet<usize> = effects.into_iter().collect();
            sentences.extend(self.of_the_failure(&mut told));
            sentences.extend(self.overlapping(&mut told));
            let mut seen: HashSet<Fault> = told.iter().map(|&it| findings[it].kind).collect();
            let others = findings.iter().filter(|it| !it.kind.is_ours() && seen.insert(it.kind));
            let others: Vec<String> = others.map(|finding| self.finding(finding)).collect();
            sentences.extend(
                (!others.is_empty()).then(|| format!("There was also {}.", listed(others))),
            );
        } else {
            sentences.push("No fault was found.".to_owned());
        }
        if let Some(gap) = findings.iter().find(|finding| finding.kind.is_ours()) {
            sentences.push(format!(
                "The record is not whole: at #{}, {}.",
                self.steps[&gap.step].0, gap.summary
            ));
        }
        sentences.retain(|sentence| !sentence.is_empty());
        sentences
    }

    /// Where the pathway's failure came from, if that has not been told.
    fn of_the_failure(&self, told: &mut BTreeSet<usize>) -> Option<String> {
        let failed: HashSet<Id> =
            self.pathway.last_steps().filter(|it| it.error.is_some()).map(|it| it.id).collect();
        let last = self
            .analysis
            .findings
            .iter()
            .rposition(|it| failed.contains(&it.step) && (6..=8).contains(&it.kind.layer()))?;
        let mut causes = Some(self.causes_of(last))
            .filter(|causes| causes.len() > 1 && !told.contains(&last))?;
        causes.reverse();
        told.extend(&causes);
        Some(format!("The failure goes back to {}.", self.chain(&causes)))
    }

    fn overlapping(&self, told: &mut BTreeSet<usize>) -> Option<String> {
        let during = self.analysis.cascades.iter().find(|it| it.relation == Relation::During)?;
        told.extend([during.from, during.to]);
        let [other, fault] =
            [during.from, during.to].map(|it| self.finding(&self.analysis.findings[it]));
        Some(format!("There was {fault} during {other}, but no evidence links the two."))
    }

    /// A finding, its cause, that one's cause, and so on.
    fn causes_of(&self, finding: usize) -> Vec<usize> {
        let caused =
            self.analysis.cascades.iter().rev().filter(|it| it.relation == Relation::Caused);
        let causes: HashMap<usize, usize> = caused.map(|it| (it.to, it.from)).collect();
        follow(finding, &causes)
    }

    /// A finding, the last that it caused, and so on.
    fn effects_of(&self, finding: usize) -> Vec<usize> {
        let caused = || self.analysis.cascades.iter().filter(|it| it.relation == Relation::Caused);
        let is_cause: HashSet<usize> = caused().map(|it| it.from).collect();
        // An effect that has effects of its own comes later here, and so is the one that is kept.
        let all = caused().chain(caused().filter(|it| is_cause.contains(&it.to)));
        follow(finding, &all.map(|it| (it.from, it.to)).collect())
    }

    fn chain(&self, findings: &[usize]) -> String {
        let named =
            findings.iter().take(MAX_NAMED).map(|&it| self.finding(&self.analysis.findings[it]));
        let more =
            (findings.len() > MAX_NAMED).then(|| format!("{} more", findings.len() - MAX_NAMED));
        named.chain(more).collect::<Vec<_>>().join(", which caused ")
    }

    fn finding(&self, finding: &Finding) -> String {
        format!("{} at #{}", finding.kind.in_words(), self.steps[&finding.step].0)
    }

    fn step(&self, id: Id) -> String {
        let (number, step) = self.steps[&id];
        format!("#{number} ({}: {})", step.agent, shorten(&describe::call(step), 60))
    }
}

fn follow(first: usize, next: &HashMap<usize, usize>) -> Vec<usize> {
    let mut seen = HashSet::new();
    std::iter::successors(Some(first), |it| next.get(it).copied())
        .take_while(|&it| seen.insert(it))
        .collect()
}

fn listed(mut parts: Vec<String>) -> String {
    if parts.len() > MAX_NAMED + 1 {
        let more = parts.split_off(MAX_NAMED).len();
        parts.push(format!("{more} other kinds of fault"));
    }
    match parts.split_last() {
        Some((last, rest @ [_, ..])) => format!("{} and {last}", rest.join(", ")),
        _ => parts.concat(),
    }
}
