//! Model calls across a link, each with one known fault.

use std::{thread::sleep, time::Duration};

use anyhow::{Context, Result};
use serde_json::{Value, json};

use crate::{FAR, Link, Sandbox, Way, script};

const DATA: &str = "meta length > 100";

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Injected {
    Nothing,
    SlowServer,
    InboundLoss,
    OutboundLoss,
    SlowConnect,
    BlockedLoop,
}

/// One call, and what was recorded of it.
pub struct Trial {
    pub fault: Injected,
    pub order: Value,
    pub step: Value,
    pub findings: Vec<Value>,
}

impl Injected {
    pub const ALL: [Injected; 6] = [
        Injected::Nothing,
        Injected::SlowServer,
        Injected::InboundLoss,
        Injected::OutboundLoss,
        Injected::SlowConnect,
        Injected::BlockedLoop,
    ];
}

impl Trial {
    /// Whether the largest wait names the fault. A clean call must have no network finding.
    pub fn is_right(&self) -> bool {
        let waits = self.step["wait_ms"].as_object().into_iter().flatten();
        let largest = waits.max_by_key(|(_, ms)| ms.as_f64().map(|ms| (ms * 1000.0) as u64));
        let is_network = |finding: &Value| {
            ["inbound_loss", "retransmits", "reset"].iter().any(|it| finding["kind"] == *it)
        };
        let expected = match self.fault {
            Injected::Nothing => return !self.findings.iter().any(is_network),
            Injected::SlowServer if self.findings.iter().any(is_network) => return false,
            Injected::SlowServer => "server",
            Injected::InboundLoss | Injected::OutboundLoss => "network",
            Injected::SlowConnect => "connect",
            Injected::BlockedLoop => "client",
        };
        largest.is_some_and(|(name, _)| name == expected)
    }
}

/// Each round has every fault over TLS and plain HTTP, streamed and not. Even rounds have it at the
/// start of the call, and odd ones later, where it can be.
pub fn inject(sandbox: &Sandbox, rounds: std::ops::Range<u64>) -> Result<Vec<Trial>> {
    let link = Link::new(sandbox)?;
    let _server = link.serve(script("server.py"))?;
    let mut recorder = sandbox.start_recording(&[], &script(&format!("faulty.py {FAR}")))?;
    recorder.program.until_waiting()?;
    let mut orders = Vec::new();
    for (round, form) in rounds.flat_map(|round| (0..4).map(move |form| (round, form))) {
        for fault in Injected::ALL {
            let (tls, stream, is_late) = (form & 1 == 0, form & 2 == 0, round % 2 == 1);
            // From 300 to 800 ms, in an order that does not follow the faults'.
            let ms = 300 + orders.len() as u64 * 137 % 501;
            let mut order = json!({
                "name": format!("call-{}", orders.len()), "tls": tls, "stream": stream,
                "warm": fault != Injected::SlowConnect && round % 3 != 2,
                "script": {"think_ms": 30, "pause_ms": 1, "words": 20},
            });
            match fault {
                Injected::SlowServer if is_late && stream => {
                    order["script"]["stall"] = json!([8, ms])
                }
                Injected::SlowServer => order["script"]["think_ms"] = json!(ms),
                Injected::BlockedLoop => {
                    let after = if is_late && stream { 0.042 } else { 0.02 };
                    order["block"] = json!({"after": after, "seconds": ms as f64 / 1000.0});
                }
                // Loss in a handshake is a slow connect.
                Injected::InboundLoss | Injected::OutboundLoss if tls => {
                    order["warm"] = json!(true)
                }
                _ => {}
            }
            recorder.program.send(&order.to_string())?;
            recorder.program.until_waiting()?;
            let outage = match fault {
                Injected::InboundLoss if is_late && stream => {
                    Some((Way::In, format!("{DATA} numgen inc mod 9999 > 6")))
                }
                Injected::InboundLoss if is_late && order["warm"] == true => {
                    Some((Way::In, String::new()))
                }
                Injected::InboundLoss => Some((Way::In, DATA.to_owned())),
                Injected::OutboundLoss => Some((Way::Out, DATA.to_owned())),
                Injected::SlowConnect if is_late && tls => Some((Way::In, DATA.to_owned())),
                Injected::SlowConnect => Some((Way::Out, "tcp flags syn".to_owned())),
                _ => None,
            };
            outage.iter().try_for_each(|(way, which)| link.block(*way, which))?;
            recorder.program.nudge()?;
            if outage.is_some() {
                sleep(Duration::from_millis(ms));
                link.mend()?;
            }
            recorder.program.until_waiting()?;
            orders.push((fault, order));
        }
    }

    let recording = recorder.finish()?;
    let trial = |(fault, order): (Injected, Value)| {
        let is_it =
            |pathway: &&Value| pathway["steps"][0]["llm"]["requested_model"] == order["name"];
        let pathway = recording
            .pathways
            .iter()
            .find(is_it)
            .with_context(|| format!("{order} gave no step"))?;
        let findings = pathway["findings"].as_array().cloned().unwrap_or_default();
        Ok(Trial { fault, step: pathway["steps"][0].clone(), findings, order })
    };
    orders.into_iter().map(trial).collect()
}
