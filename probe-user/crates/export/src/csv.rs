//! One row for each step, for a spreadsheet. The columns are a public interface: add at the end, and
//! rename none.

use std::{
    collections::HashMap,
    io::{self, Write},
};

use csv::{Terminator, WriterBuilder};
use pathprobe_model::{Analysis, Message, Pathway};

use crate::{
    text::safe_text,
    transcript,
    view::{Link, View},
};

/// Without it, Excel reads the file in the system's code page.
const BYTE_ORDER_MARK: &str = "\u{feff}";
/// Excel spills what a cell has beyond 32,767 UTF-16 units into the next rows.
const MAX_CELL: usize = 32_700;
const CUT: &str = "… [cut]";
const COLUMNS: &str = "pathway,number,step,start_utc,duration_ms,agent,kind,side,call,outcome,error,\
    complete,erased,critical_path,fed_by,findings,keys,model,input_tokens,output_tokens,ttft_ms,\
    connect_ms,network_ms,server_ms,client_ms,unattributed_ms,rtt_ms,retransmits,inbound_gaps,host,\
    pid,input,output";

pub fn write_head(to: &mut dyn Write) -> io::Result<()> {
    write!(to, "{BYTE_ORDER_MARK}{COLUMNS}\r\n")
}

pub fn write_rows(to: &mut dyn Write, pathway: &Pathway, analysis: &Analysis) -> io::Result<()> {
    let view = View::new(pathway, analysis, HashMap::new());
    let mut findings = vec![Vec::new(); view.steps.len()];
    view.findings.iter().for_each(|found| findings[found.step - 1].push(found.kind.name()));
    let mut writer = WriterBuilder::new().terminator(Terminator::CRLF).from_writer(to);
    let steps = view.steps.iter().zip(&pathway.steps).zip(transcript::of(pathway));
    for (((row, step), said), sources) in steps.zip(view.sources()) {
        let source = |Link { from, evidence, .. }: &&Link| format!("#{from} {}", evidence.name());
        let keys = step.keys.iter().map(|(name, value)| format!("{name}={value}"));
        let (input, output) = said.messages.split_at(said.inputs);
        let cells = [
            text(&pathway.id.to_string()),
            row.number.to_string(),
            text(&row.id.to_string()),
            pathway.anchor.wall_time(step.span.start).strftime("%F %T%.3f").to_string(),
            row.duration_ms.to_string(),
            text(row.agent),
            row.kind.name().to_owned(),
            row.side.name().to_owned(),
            text(&row.call),
            row.outcome.name().to_owned(),
            text(row.error.unwrap_or_default()),
            row.incomplete.is_empty().to_string(),
            row.erased.to_string(),
            row.critical.to_string(),
            sources.iter().map(source).collect::<Vec<_>>().join(", "),
            findings[row.number - 1].join(", "),
            text(&keys.collect::<Vec<_>>().join(", ")),
            text(step.llm.as_ref().and_then(|llm| llm.model.as_deref()).unwrap_or_default()),
            figure(row.input_tokens),
            figure(row.output_tokens),
            figure(row.ttft_ms),
        ];
        let waits = row.wait_ms.parts().map(|(_, ms)| format!("{ms:.3}"));
        let rest = [
            figure(row.rtt_ms),
            figure(row.retransmits),
            figure(row.inbound_gaps),
            text(&pathway.host),
            figure(step.pid()),
            messages(input),
            messages(output),
        ];
        // The crate's own conversion would hide a broken pipe.
        writer.write_record(cells.iter().chain(&waits).chain(&rest)).map_err(
            |error| match error.into_kind() {
                csv::ErrorKind::Io(error) => error,
                other => io::Error::other(format!("{other:?}")),
            },
        )?;
    }
    writer.flush()
}

fn figure(value: Option<impl ToString>) -> String {
    value.map(|value| value.to_string()).unwrap_or_default()
}

fn messages(messages: &[Message]) -> String {
    let labelled = |message: &Message| format!("[{}] {}", message.role, message.text());
    text(&messages.iter().map(labelled).collect::<Vec<_>>().join("\n"))
}

/// An apostrophe stands before whatever a spreadsheet would take for a formula or a number. One that
/// splits at semicolons, as in much of Europe, also starts a cell after each of those and after each
/// line break.
fn text(captured: &str) -> String {
    let safe = safe_text(captured);
    let is_number = safe.starts_with(|it: char| it.is_ascii_digit()) && safe.parse::<f64>().is_ok();
    let mut cell = String::from(if is_number { "'" } else { "" });
    let (mut units, mut may_start) = (0, true);
    for next in safe.chars() {
        let needs_guard = may_start && "=+-@＝＋－＠".contains(next);
        units += next.len_utf16() + usize::from(needs_guard);
        if units > MAX_CELL {
            return cell + CUT;
        }
        cell.extend(needs_guard.then_some('\'').into_iter().chain([next]));
        may_start = ";\n\t".contains(next) || (may_start && (next.is_whitespace() || next == '"'));
    }
    cell
}

#[cfg(test)]
mod tests {
    use super::text;

    #[test]
    fn nothing_can_start_a_formula() {
        for (captured, cell) in [
            ("=1+1", "'=1+1"),
            (" @SUM(A1)", " '@SUM(A1)"),
            ("a;=cmd|x\n-2\t+3", "a;'=cmd|x\n'-2\t'+3"),
            ("a;\"=1", "a;\"'=1"),
            ("\r=1", "\\r=1"),
            ("1234567890123e45", "'1234567890123e45"),
            ("a = b - c", "a = b - c"),
        ] {
            assert_eq!(text(captured), cell);
        }
    }

    #[test]
    fn a_long_text_fits_a_cell() {
        let cell = text(&"😀\n=".repeat(20_000));
        assert!(cell.encode_utf16().count() <= 32_767 && cell.ends_with("[cut]"));
    }
}
