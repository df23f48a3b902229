//! `pathprobe show`: one pathway as a waterfall, then what each step said and what went wrong.

mod faults;

use std::{
    collections::{BTreeMap, HashMap, HashSet},
    io::{self, Write},
};

use anyhow::Result;
use pathprobe_export::{
    describe,
    jsonl::Record,
    summary::Summary,
    text::safe_line,
    transcript::{self, Said},
};
use pathprobe_model::{Evidence, Id, Incomplete, Pathway, Side, Span, Step, milliseconds};
use pathprobe_pathway::analyse;
use pathprobe_store::{Content, Store};

use crate::{
    cli,
    terminal::{self, UNKNOWN, count, known, shorten, time},
};

const BAR_WIDTH: usize = 24;
const PREVIEW_WIDTH: usize = 100;

pub fn run(out: &mut impl Write, options: &cli::Show, store: &Store) -> Result<()> {
    let content = if options.full || options.format.json { Content::All } else { Content::Outputs };
    let pathway = store.pathway(store.resolve(&options.id)?, content)?;
    let analysis = analyse(&pathway);
    if options.format.json {
        return Ok(terminal::json(out, &Record::new(&pathway, &analysis))?);
    }

    let summary = Summary::of(&pathway, &analysis);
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
    if pathway.steps.iter().any(|step| step.is_erased) {
        write!(out, "; its content has been erased")?;
    }
    writeln!(out, "\n")?;

    let numbers: HashMap<Id, usize> =
        pathway.steps.iter().zip(1..).map(|(step, number)| (step.id, number)).collect();
    let path = &analysis.critical_path;
    waterfall(out, &pathway, &numbers, &path.segments.iter().filter_map(|it| it.step).collect())?;
    writeln!(
        out,
        "\n░ before the first token, █ from it on. LOSS is segments resent / gaps in the inbound stream."
    )?;
    let parts = path.wait_ms.parts().into_iter().chain([("between steps", path.agent_ms)]);
    writeln!(out, "* on the critical path: {}", describe::waits(parts))?;
    if options.full {
        transcript(out, &pathway, &numbers)?;
    } else {
        previews(out, &pathway)?;
    }
    faults::findings(out, &analysis, &numbers)?;
    faults::logs(out, &pathway, options.full)?;
    Ok(faults::resources(out, &pathway)?)
}

fn waterfall(
    out: &mut impl Write,
    pathway: &Pathway,
    numbers: &HashMap<Id, usize>,
    critical: &HashSet<Id>,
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
            format!("{}{}", numbers[&step.id], if critical.contains(&step.id) { "*" } else { " " }),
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
        "># ",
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
    let mark = match step.http.as_ref().and_then(|http| http.status) {
        Some(status @ 400..) => format!(" [{status}]"),
        _ if step.incomplete_reasons.contains(&Incomplete::Cancelled) => " [cancelled]".to_owned(),
        _ if step.error.is_some() => " [error]".to_owned(),
        _ if !step.is_complete() => " [incomplete]".to_owned(),
        _ => String::new(),
    };
    shorten(&describe::call(step), 44) + &mark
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
    let shown: HashSet<Id> = pathway.exchanges().map(|step| step.id).collect();
    let preview = |(step, number): (&Step, usize)| {
        let output = describe::answer(step).filter(|_| shown.contains(&step.id))?;
        let calls = output.tool_calls.iter().map(describe::invocation);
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
    for (step, Said { messages, .. }) in pathway.steps.iter().zip(transcript::of(pathway)) {
        writeln!(out, "\n#{} step {}, {}", numbers[&step.id], step.id, safe_line(&step.agent))?;
        for line in describe::facts(step) {
            writeln!(out, "   {}", safe_line(&line))?;
        }
        for message in messages {
            writeln!(out, "   [{}]", safe_line(&message.role))?;
            for line in message
                .content
                .lines()
                .map(str::to_owned)
                .chain(message.tool_calls.iter().map(describe::invocation))
            {
                writeln!(out, "   │ {}", safe_line(&line.replace('\t', "    ")))?;
            }
        }
    }
    Ok(())
}
