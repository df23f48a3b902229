//! Pathways as one document, which has no script and asks for nothing outside itself.

use std::{
    collections::HashMap,
    io::{self, Write},
};

use maud::{DOCTYPE, Markup, PreEscaped, html};
use pathprobe_model::{Analysis, Id, Pathway, Relation, Timeline};
use serde::Serialize;

use crate::{
    describe,
    text::safe_text,
    transcript::{self, Said},
    view::{Link, Row, View},
    words::{count, known, time},
};

/// The colours and type that the web page has too.
pub const THEME: &str = include_str!("theme.css");
const STYLE: &str = include_str!("report.css");
const POLICY: &str = "default-src 'none'; style-src 'unsafe-inline'";

/// What checking the signatures showed. These fields are a public interface.
#[derive(Serialize)]
pub struct Verification {
    pub state: State,
    pub headline: String,
    /// Each with its label.
    pub facts: Vec<(&'static str, String)>,
}

#[derive(Clone, Copy, PartialEq, Serialize)]
#[serde(rename_all = "snake_case")]
pub enum State {
    Verified,
    /// Some of it is newer than the last checkpoint.
    Unsigned,
    Altered,
}

pub fn write_head(to: &mut dyn Write, ids: &[Id]) -> io::Result<()> {
    let title = match ids {
        [only] => format!("Pathway {only}"),
        _ => count(ids.len(), "pathway"),
    };
    let head = html! {
        (DOCTYPE) (PreEscaped(r#"<html lang="en">"#))
        head {
            meta charset="utf-8";
            meta http-equiv="Content-Security-Policy" content=(POLICY);
            meta name="viewport" content="width=device-width";
            title { (title) " · pathprobe" }
            style { (PreEscaped(THEME)) (PreEscaped(STYLE)) }
        }
        (PreEscaped("<body>"))
        @if ids.is_empty() { p { "No pathway matched." } }
    };
    writeln!(to, "{}", head.0)
}

pub fn write_end(to: &mut dyn Write) -> io::Result<()> {
    let version = env!("CARGO_PKG_VERSION");
    let end = html! { footer {
        "Written by pathprobe " (version) ". This document is not signed itself. The proof is the bundle, which "
        code { "pathprobe export --format bundle" } " writes and " code { "pathprobe verify" } " checks."
    } };
    writeln!(to, "{}</body></html>", end.0)
}

pub fn write_pathway(
    to: &mut dyn Write,
    (pathway, analysis): (&Pathway, &Analysis),
    timelines: HashMap<Id, Timeline>,
    verification: &Verification,
) -> io::Result<()> {
    let view = View::new(pathway, analysis, timelines);
    let (summary, sources) = (&view.summary, view.sources());
    let class = ["verified", "unsigned", "altered"][verification.state as usize];
    let article = html! { article {
        h1 { "Pathway " code { (summary.id.to_string()) } }
        dl {
            dt { "began" } dd { (summary.started.strftime("%F %T%.3f UTC").to_string()) " on " (safe_text(view.host)) }
            dt { "outcome" } dd { (summary.verdict()) ", after " (count(summary.steps, "step")) " in " (time(summary.duration_ms)) }
            @for (name, value) in &summary.keys { dt { (safe_text(name)) } dd { (safe_text(value)) } }
        }
        @for paragraph in &view.explanation { p { (safe_text(paragraph)) } }
        section class={ "verification " (class) } {
            h2 { (safe_text(&verification.headline)) }
            dl { @for (label, fact) in &verification.facts { dt { (label) } dd { (safe_text(fact)) } } }
        }
        (waterfall(&view))
        (findings(&view))
        h2 { "Messages" }
        @for (row, said) in view.steps.iter().zip(transcript::of(pathway)) {
            (step(&view, row, &sources[row.number - 1], &said))
        }
        (logs(&view))
    } };
    writeln!(to, "{}", article.0)
}

fn anchor(view: &View, number: usize) -> String {
    format!("step-{}", view.steps[number - 1].id)
}

fn link(view: &View, number: usize) -> Markup {
    html! { a href={ "#" (anchor(view, number)) } { "#" (number) } }
}

fn waterfall(view: &View) -> Markup {
    let share = |ms: f64| format!("{:.3}%", 100.0 * ms / view.summary.duration_ms.max(0.001));
    let place = |from: f64, ms: f64| format!("left:{};width:{}", share(from), share(ms));
    html! {
        h2 { "Steps" }
        table.waterfall {
            thead { tr {
                th { "#" } th { "Agent and call" } th.wide { "0 to " (time(view.summary.duration_ms)) }
                th.figure { "Time" } th.figure { "Tokens" } th { "Outcome" }
            } }
            @for row in &view.steps { tr {
                td { (link(view, row.number)) @if row.critical { "*" } }
                td { (safe_text(row.agent)) br; span.faint { (safe_text(&row.call)) } }
                td { div.track {
                    div.bar style=(place(row.offset_ms, row.duration_ms)) {
                        @for (name, ms) in row.wait_ms.parts() { span class={ "wait-" (name) } style={ "flex-grow:" (1000.0 * ms) } {} }
                    }
                    @for [from, to] in row.timeline.iter().flat_map(|it| &it.losses) {
                        div.loss style=(place(row.offset_ms + f64::from(*from), f64::from(to - from))) {}
                    }
                } }
                td.figure { (time(row.duration_ms)) }
                td.figure { @if row.input_tokens.or(row.output_tokens).is_some() { (known(row.input_tokens)) " → " (known(row.output_tokens)) } }
                td class=(row.outcome.name()) { (row.outcome.name()) @if !row.incomplete.is_empty() { ", incomplete" } }
            } }
        }
        p.legend {
            @for (name, _) in view.critical_path.wait_ms.parts() { span { i class={ "wait-" (name) } {} (name) } }
            span { i.lost {} "waiting for a lost packet" } span { "* on the critical path" }
        }
    }
}

fn findings(view: &View) -> Markup {
    let mut causes = vec![Vec::new(); view.findings.len()];
    view.cascades.iter().for_each(|cascade| causes[cascade.to].push(cascade));
    html! {
        h2 { "Findings" }
        @if view.findings.is_empty() { p { "None." } }
        ol { @for (found, causes) in view.findings.iter().zip(causes) { li {
            strong { (found.title) } " at " (link(view, found.step)) ", layer " (found.layer) " (" (found.layer_name) "): "
            (safe_text(found.summary))
            @for cascade in causes { div.faint {
                @if cascade.relation == Relation::Caused { "Caused by finding " } @else { "During finding " }
                (cascade.from + 1) ": " (cascade.evidence)
            } }
        } } }
    }
}

fn step(view: &View, row: &Row, sources: &[&Link], said: &Said) -> Markup {
    html! { section.step id=(anchor(view, row.number)) {
        h3 { "#" (row.number) " " (safe_text(row.agent)) ": " (safe_text(&row.call)) }
        ul.faint {
            li { "step " (row.id.to_string()) ", at +" (time(row.offset_ms)) }
            @for edge in sources { li { "from " (link(view, edge.from)) ": " (edge.meaning) } }
            @for fact in &row.facts { li { (safe_text(fact)) } }
            @if said.repeated > 0 { li { "it first repeats " (count(said.repeated, "message")) } }
        }
        @if let Some(error) = row.error { p.error { (safe_text(error)) } }
        @for reason in &row.incomplete { p.unknown { "Incomplete: " (reason) "." } }
        @if row.erased { p.unknown { "Its content has been erased." } }
        @for (place, message) in said.messages.iter().enumerate() {
            div.message.output[place >= said.inputs] {
                div.role { (safe_text(&message.role)) }
                @if !message.content.is_empty() { div.text { (safe_text(&message.content)) } }
                @for call in &message.tool_calls { div.text { code { (safe_text(&describe::invocation(call))) } } }
            }
        }
    } }
}

fn logs(view: &View) -> Markup {
    html! { @if !view.logs.is_empty() {
        h2 { "Log lines of its time" }
        table { @for line in &view.logs { tr {
            td.figure { (if line.offset_ms < 0.0 { "-" } else { "+" }) (time(line.offset_ms.abs())) }
            td { (safe_text(line.source)) } td.text { (safe_text(line.text)) }
        } } }
        @if view.logs_omitted > 0 { p { "And " (count(view.logs_omitted, "other line")) "." } }
    } }
}
