//! Scores for recorded answers: from the user's command, or the quality score Q.

use std::{
    io::{self, BufWriter, Write},
    process::{ChildStdin, Command, Stdio},
    thread,
};

use anyhow::{Context, Result, anyhow, ensure};
use pathprobe_cert::{Case, Terms, parse_score};
use pathprobe_model::{Text, decode_text};
use pathprobe_store::{Key, Store};
use serde_json::json;

use super::embeddings::{BATCH, Embeddings};
use crate::terminal::{count, progress};

/// The command runs once, so that it can load a judge or batch its calls.
pub fn by_command(line: &str, cases: &[&Case], store: &Store) -> Result<Vec<Option<f64>>> {
    if cases.is_empty() {
        return Ok(Vec::new());
    }
    let mut shell = Command::new("sh");
    shell.args(["-c", line]).stdin(Stdio::piped()).stdout(Stdio::piped());
    let mut child = shell.spawn().context("cannot start sh for the scoring command")?;
    let input = child.stdin.take().context("the scoring command has no input")?;
    let reader = thread::spawn(|| child.wait_with_output());
    // A command that stops reading is judged by its status and its output.
    if let Err(error) = feed(input, cases, store)
        && error.downcast_ref::<io::Error>().is_none_or(|it| it.kind() != io::ErrorKind::BrokenPipe)
    {
        return Err(error);
    }
    let output = reader.join().map_err(|_| anyhow!("the scoring command's reader failed"))??;
    ensure!(output.status.success(), "the scoring command failed: {}", output.status);

    let text = decode_text(&output.stdout);
    let lines = text.lines().zip(1..).filter(|(line, _)| !line.trim().is_empty());
    let score = |(line, number): (&str, u64)| match line.trim().to_lowercase().as_str() {
        "null" | "none" => Ok(None),
        _ => parse_score(line)
            .map(Some)
            .map_err(|cause| anyhow!("line {number} of the scoring command's output: {cause}")),
    };
    let scores = lines.map(score).collect::<Result<Vec<_>>>()?;
    ensure!(
        scores.len() == cases.len(),
        "the scoring command printed {} for {}; print one for each line of its input, or null",
        count(scores.len(), "score"),
        count(cases.len(), "answer"),
    );
    Ok(scores)
}

fn feed(input: ChildStdin, cases: &[&Case], store: &Store) -> Result<()> {
    let mut input = BufWriter::new(input);
    let text = |text: &Option<Text>| text.as_ref().map(|text| store.text(text)).transpose();
    for Case { step, response_id, agent, task, answer, .. } in cases {
        let (task, answer, agent) = (text(task)?, text(answer)?, &**agent);
        let line = json!({"step": step, "response_id": response_id, "agent": agent, "task": task, "answer": answer});
        writeln!(input, "{line}")?;
    }
    Ok(input.flush()?)
}

/// Q is cached too, in single precision, as it costs less to read than two vectors.
pub fn by_quality(
    terms: &Terms,
    cases: &[&Case],
    embeddings: &mut Embeddings,
) -> Result<Vec<Option<f64>>> {
    let list = Key::of(&[&terms.identity()]).to_string();
    let bar = progress("scoring", cases.len() as u64, "{pos} of {len} answers");
    let mut scores = Vec::with_capacity(cases.len());
    for batch in cases.chunks(BATCH) {
        let mut new = Vec::new();
        for case in batch {
            let Some((task, answer)) = case.task.as_ref().zip(case.answer.as_ref()) else {
                scores.push(None);
                continue;
            };
            let texts = [embeddings.store.text(task)?, embeddings.store.text(answer)?];
            let (key, found) = embeddings.cached(&[&list, &texts[0], &texts[1]])?;
            new.extend(found.is_none().then_some((scores.len(), key, texts)));
            scores.push(found.and_then(|found| found.first().copied().map(f64::from)));
        }
        if !new.is_empty() {
            let texts: Vec<&str> =
                new.iter().flat_map(|(_, _, texts)| texts).map(String::as_str).collect();
            let vectors = embeddings.of(&texts, &bar)?;
            let mut entries = Vec::new();
            for ((place, key, [_, answer]), [a, b]) in new.iter().zip(vectors.as_chunks().0) {
                let cosine: f32 = a.iter().zip(b).map(|(a, b)| a * b).sum();
                let quality = terms.quality(answer, cosine.into()) as f32;
                scores[*place] = Some(quality.into());
                entries.push((*key, vec![quality]));
            }
            embeddings.keep(&entries)?;
        }
        bar.inc(batch.len() as u64);
    }
    let has_any = cases.is_empty() || scores.iter().any(Option::is_some);
    ensure!(
        has_any,
        "Q needs tasks and answers, and these runs were stored without content; give --scores"
    );
    Ok(scores)
}
