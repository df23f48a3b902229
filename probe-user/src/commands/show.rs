//! `pathprobe show`: one pathway as a waterfall, then what each step said and what went wrong.

use std::{
    collections::{BTreeMap, HashMap},
    io::{self, Write},
};

use anyhow::Result;
use pathprobe_export::{jsonl::Record, text::safe_line};
use pathprobe_model::{Evidence, Id, Message, Pathway, Side, Span, Step, ToolCall, milliseconds};
use pathprobe_pathway::findings;
use pathprobe_store::{Content, Store};

use super::list::Summary;
use crate::{
    cli,
    terminal::{self, UNKNOWN, count, known, shorten, time},
};

const BAR_WIDTH: usize = 24;
const PREVIEW_WIDTH: usize = 100;

pub fn run(out: &mut impl Write, options: &cli::Show, store: &Store) -> Result<()> {
    let content = if options.full || options.format.json { Content::All } else { Content::Outputs };
    let pathway = store.pathway(store.resolve(&options.id)?, content)?;
    let findings = findings(&pathway);
    if options.format.json {
        return Ok(terminal::json(out, &Record::new(&pathway, &findings))?);
    }

    let summary = Summary::of(&pathway);
    writeln!(
        out,
        "Pathway {}, run {}, {}",
        pathway.id,
        pathway.run,
        terminal::date(summary.started)
    )?;
    write!(
        out,
        "{} in {}: {}",
        count(summary.steps, "step"),
        time(summary.duration_ms),
        summary.verdict()
    )?;
    if let (Some(input), Some(output)) = (summary.input_tokens, summary.output_tokens) {
        write!(out, "; {input} tokens in, {output} out")?;
    }
    writeln!(out, "\n")?;

    let numbers: HashMap<Id, usize> =
        pathway.steps.iter().zip(1..).map(|(step, number)| (step.id, number)).collect();
    waterfall(out, &pathway, &numbers)?;
    writeln!(
        out,
        "\n░ before the first token, █ from it on. LOSS is segments resent / gaps in the inbound stream."
    )?;
    if options.full {
        transcript(out, &pathway, &numbers)?;
    } else {
        previews(out, &pathway)?;
    }
    if !findings.is_empty() {
        writeln!(out, "\nFindings")?;
        let rows = findings.iter().map(|finding| {
            vec![
                numbers[&finding.step].to_string(),
                finding.kind.to_owned(),
                shorten(&finding.summary, 2 * PREVIEW_WIDTH),
            ]
        });
        terminal::table(out, &[">", "", ""], rows)?;
    }
    Ok(())
}

fn waterfall(
    out: &mut impl Write,
    pathway: &Pathway,
    numbers: &HashMap<Id, usize>,
) -> io::Result<()> {
    let mut sources: HashMap<Id, BTreeMap<usize, Vec<&str>>> = HashMap::new();
    for edge in &pathway.edges {
        let evidence =
            if edge.evidence == Evidence::ServedBy { "serves" } else { edge.evidence.name() };
        if let Some(&number) = numbers.get(&edge.from) {
            sources.entry(edge.to).or_default().entry(number).or_default().push(evidence);
        }
    }
    let whole = pathway.span();
    let row = |step: &Step| {
        let (llm, tcp) = (step.llm.as_ref(), step.tcp.as_ref());
        let fed_by = sources
            .get(&step.id)
            .into_iter()
            .flatten()
            .map(|(number, how)| format!("#{number} {}", how.join("+")));
        vec![
            numbers[&step.id].to_string(),
            shorten(&step.agent, 48) + if step.side == Side::Server { " (server)" } else { "" },
            call(step),
            bar(step, whole),
            time(milliseconds(step.span.duration())),
            time(llm.and_then(|llm| llm.ttft_ms)),
            known(llm.and_then(|llm| llm.input_tokens)),
            known(llm.and_then(|llm| llm.output_tokens)),
            time(tcp.and_then(|tcp| tcp.rtt_ms)),
            tcp.map_or(UNKNOWN.to_owned(), |tcp| {
                format!("{}/{}", known(tcp.retransmits), known(tcp.inbound_gaps))
            }),
            shorten(&fed_by.collect::<Vec<_>>().join(", "), 60),
        ]
    };
    let header = [
        ">#",
        "AGENT",
        "CALL",
        "WATERFALL",
        ">TIME",
        ">TTFT",
        ">IN",
        ">OUT",
        ">RTT",
        ">LOSS",
        "FED BY",
    ];
    terminal::table(out, &header, pathway.steps.iter().map(row))
}

fn call(step: &Step) -> String {
    let http = step.http.as_ref();
    let what = match (&step.llm, http) {
        (Some(llm), _) => {
            let tools: Vec<&str> = llm.tool_calls.iter().map(|call| call.name.as_str()).collect();
            let arrow = if tools.is_empty() { "" } else { " → " };
            format!("{}{arrow}{}", llm.model.as_deref().unwrap_or(&llm.provider), tools.join(", "))
        }
        (None, Some(http)) if http.method.is_some() => {
            format!("{} {}", known(http.method.as_ref()), known(http.path.as_ref()))
        }
        (None, _) => "a response".to_owned(),
    };
    let mark = match http.and_then(|http| http.status) {
        Some(status @ 400..) => format!(" [{status}]"),
        _ if step.error.is_some() => " [error]".to_owned(),
        _ if !step.is_complete() => " [incomplete]".to_owned(),
        _ => String::new(),
    };
    shorten(&what, 44) + &mark
}

fn bar(step: &Step, whole: Span) -> String {
    let length = milliseconds(whole.duration()).max(f64::MIN_POSITIVE);
    let column = |ms: f64| (ms / length * BAR_WIDTH as f64).round() as usize;
    let began = milliseconds(step.span.start - whole.start);
    let start = column(began).min(BAR_WIDTH - 1);
    let end = column(milliseconds(step.span.end - whole.start)).clamp(start + 1, BAR_WIDTH);
    let first_token = step.llm.as_ref().and_then(|llm| llm.ttft_ms);
    let first = first_token
        .map_or(end, |ttft| column(began + step.wait_ms.connect + ttft).clamp(start, end - 1));
    [
        "·".repeat(start),
        "░".repeat(first - start),
        "█".repeat(end - first),
        "·".repeat(BAR_WIDTH - end),
    ]
    .concat()
}

fn previews(out: &mut impl Write, pathway: &Pathway) -> io::Result<()> {
    let shown: std::collections::HashSet<Id> = pathway.exchanges().map(|step| step.id).collect();
    let preview = |(step, number): (&Step, usize)| {
        let output = step.llm.as_ref().filter(|_| shown.contains(&step.id))?.output()?;
        let calls = output.tool_calls.iter().map(invocation);
        let said = shorten(
            &std::iter::once(output.content).chain(calls).collect::<Vec<_>>().join(" "),
            PREVIEW_WIDTH,
        );
        (!said.is_empty()).then(|| vec![number.to_string(), said])
    };
    let rows: Vec<Vec<String>> = pathway.steps.iter().zip(1..).filter_map(preview).collect();
    if !rows.is_empty() {
        writeln!(out, "\nAnswers")?;
    }
    terminal::table(out, &[">", ""], rows)
}

/// Each step in full. Messages that a step repeats from the one that it continues are left out.
fn transcript(
    out: &mut impl Write,
    pathway: &Pathway,
    numbers: &HashMap<Id, usize>,
) -> io::Result<()> {
    let continued = pathway.edges.iter().filter(|edge| edge.evidence == Evidence::Continues);
    let continued: HashMap<Id, &Step> = continued
        .filter_map(|edge| Some((edge.to, &pathway.steps[numbers.get(&edge.from)? - 1])))
        .collect();
    for step in &pathway.steps {
        writeln!(out, "\n#{} step {}, {}", numbers[&step.id], step.id, safe_line(&step.agent))?;
        for line in facts(step) {
            writeln!(out, "   {}", safe_line(&line))?;
        }
        let Some(llm) = &step.llm else { continue };
        let earlier = continued.get(&step.id).and_then(|step| step.llm.as_ref());
        let earlier = earlier
            .into_iter()
            .flat_map(|llm| llm.input.iter().flatten().cloned().chain(llm.output()));
        let input = llm.input.as_deref().unwrap_or_default();
        let repeated =
            input.iter().zip(earlier).take_while(|(message, before)| *message == before).count();
        let reasoning = llm.reasoning_text.as_deref().map(|text| Message::new("reasoning", text));
        for message in input[repeated..].iter().cloned().chain(reasoning).chain(llm.output()) {
            writeln!(out, "   [{}]", safe_line(&message.role))?;
            for line in message
                .content
                .lines()
                .map(str::to_owned)
                .chain(message.tool_calls.iter().map(invocation))
            {
                writeln!(out, "   │ {}", safe_line(&line.replace('\t', "    ")))?;
            }
        }
    }
    Ok(())
}

fn facts(step: &Step) -> Vec<String> {
    let waits = step.wait_ms;
    let parts = [
        ("connect", waits.connect),
        ("network", waits.network),
        ("server", waits.server),
        ("client", waits.client),
        ("unattributed", waits.unattributed),
    ];
    let parts: Vec<String> = parts
        .iter()
        .filter(|(_, ms)| *ms > 0.0)
        .map(|(name, ms)| format!("{name} {}", time(*ms)))
        .collect();
    let http = step.http.iter().map(|http| {
        let [method, host, path] =
            [&http.method, &http.host, &http.path].map(|part| known(part.as_ref()));
        format!(
            "{method} {}://{host}{path}, status {}",
            if http.tls { "https" } else { "http" },
            known(http.status)
        )
    });
    let process =
        step.process.iter().map(|process| format!("pid {}, {}", process.pid, process.exe));
    let tcp = step
        .tcp
        .iter()
        .map(|tcp| format!("{} ↔ {}, jitter {}", tcp.local, tcp.remote, time(tcp.jitter_ms)));
    http.chain(process).chain(tcp).chain([format!("waits: {}", parts.join(", "))]).collect()
}

fn invocation(call: &ToolCall) -> String {
    format!("{}({})", call.name, call.arguments)
}
