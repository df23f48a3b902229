//! Whether CERT's figures are right: against scipy, against ONNX Runtime, and in simulation.

use std::process::Command;

use anyhow::{Context, Result};
use pathprobe_testbed::{built, workload};
use serde_json::Value;

use super::verdict;
use crate::{
    setup,
    shell::{Run, cargo, say},
};

const MAX_DIFFERENCE: f64 = 1e-9;
const MIN_COSINE: f64 = 0.9999;
const COVERED: std::ops::RangeInclusive<f64> = 0.92..=0.98;

pub fn run() -> Result<bool> {
    let (python, model) = (setup::science()?, setup::embedding_model()?);
    cargo()
        .arg("build")
        .args(setup::PACKAGES)
        .args(["--example", "embed", "--example", "simulation"])
        .run()?;
    say("comparing with scipy and with ONNX Runtime");
    let scipy =
        json(Command::new(&python).arg(workload("cert/against_scipy.py")).arg(built("pathprobe")))?;
    let onnx = json(
        Command::new(&python)
            .arg(workload("cert/against_onnx.py"))
            .arg(built("examples/embed"))
            .arg(model),
    )?;
    let agrees = differences(&scipy)? & cosines(&onnx);
    say("simulating pipelines whose figures are known");
    let simulated = json(&mut Command::new(built("examples/simulation")))?;
    Ok(agrees & intervals(&simulated)? & alarms(&simulated))
}

fn json(command: &mut Command) -> Result<Value> {
    Ok(serde_json::from_str(&command.read()?)?)
}

/// Not a number if it is missing, which fails every comparison.
fn number(value: &Value) -> f64 {
    value.as_f64().unwrap_or(f64::NAN)
}

fn items(list: &Value) -> &[Value] {
    list.as_array().map(Vec::as_slice).filter(|items| !items.is_empty()).unwrap_or(&[Value::Null])
}

fn differences(found: &Value) -> Result<bool> {
    let found = found.as_object().filter(|it| !it.is_empty()).context("nothing was compared")?;
    println!("\nThe largest difference from scipy");
    found
        .iter()
        .for_each(|(name, difference)| println!("  {name:<56}{:>8.0e}", number(difference)));
    Ok(verdict(
        "statistics agree with scipy to 1e-9",
        found.values().all(|it| number(it) <= MAX_DIFFERENCE),
    ))
}

fn cosines(texts: &Value) -> bool {
    println!("\nThe cosine with ONNX Runtime's embedding");
    for text in items(texts) {
        println!("  {:<54}{:>10.8}", format!("{} tokens", text["tokens"]), number(&text["cosine"]));
    }
    verdict(
        "each cosine is at least 0.9999",
        items(texts).iter().all(|it| number(&it["cosine"]) >= MIN_COSINE),
    )
}

fn intervals(simulated: &Value) -> Result<bool> {
    let cases = items(&simulated["intervals"]);
    println!(
        "\nIntervals that cover the truth, % of {} rounds, by the scores' shape and number",
        simulated["rounds"]
    );
    let heading = |case: &Value| {
        format!("{:>16}", format!("{} {}", case["shape"].as_str().unwrap_or_default(), case["n"]))
    };
    println!("{:16}{}", "", cases.iter().map(heading).collect::<String>());
    let mut holds = true;
    for figure in cases[0]["covered"].as_object().context("no figures")?.keys() {
        let shares = || cases.iter().map(|case| number(&case["covered"][figure]));
        let cell = |share: f64| {
            format!("{:>15.1}{}", 100.0 * share, if COVERED.contains(&share) { ' ' } else { '!' })
        };
        println!("  {figure:<15}{}", shares().map(cell).collect::<String>());
        holds &= shares().all(|share| COVERED.contains(&share));
    }
    Ok(verdict("95% intervals cover the truth 92 to 98% of the time", holds))
}

fn alarms(simulated: &Value) -> bool {
    println!("\nComparisons that raise any drift alarm, %, at stated rates of 1% and 5%");
    let mut holds = true;
    for case in items(&simulated["drift"]) {
        let (fall, rates) = (number(&case["fall"]), items(&case["rates"]));
        let change = if fall == 0.0 {
            "no change".to_owned()
        } else {
            format!("the chain's mean falls by {fall}")
        };
        let name =
            format!("{} {}, {change}", case["shape"].as_str().unwrap_or_default(), case["sizes"]);
        println!(
            "  {name:<56}{}",
            rates
                .iter()
                .map(|it| format!("{:>8.1}", 100.0 * number(&it["alarms"])))
                .collect::<String>()
        );
        let is_kept = |found: &Value| {
            let rate = number(&found["rate"]);
            number(&found["alarms"])
                <= rate + 2.0 * (rate * (1.0 - rate) / number(&simulated["rounds"])).sqrt()
        };
        holds &= fall > 0.0 || rates.iter().all(is_kept);
    }
    verdict(
        "false alarms keep to the stated rate, within two standard errors of the simulation",
        holds,
    )
}
