//! Insurance claims as a capture file: an auditor's material, which needs no root to make.

use std::ops::Range;

use serde_json::{Value, json};

use crate::CaptureFile;

/// It names the agents, and notes each claim's case number.
pub const CLAIMS_CONFIG: &str = "keys = [{name = 'case', header = 'X-Case'}]
agents = [{name = 'intake', instructions = 'You take claims in'}, {name = 'assessor', instructions = 'You assess'}]\n";
/// Claims begin this many milliseconds apart.
pub const CLAIM_INTERVAL: u64 = 10_000;

impl CaptureFile {
    /// Each is a pathway of four steps, with the case number `C-NUMBER`.
    pub fn claims(numbers: Range<u64>) -> CaptureFile {
        let mut file = CaptureFile::default();
        numbers.for_each(|it| {
            file.claim(it, &format!("The roof of house {it} leaks since the storm."))
        });
        file
    }

    /// `intake` looks the policy up with a tool, and hands its summary to `assessor`.
    pub fn claim(&mut self, number: u64, complaint: &str) {
        let times = |start, end| [start, end].map(|ms: u64| number * CLAIM_INTERVAL + ms);
        let said = |role: &str, text: &str| json!({"role": role, "content": text});
        let chat =
            |file: &mut CaptureFile, stage: u64, times, messages: &[Value], answer: &Value| {
                let usage = json!({"prompt_tokens": 40 * messages.len(), "completion_tokens": 25});
                let choices = json!([{"message": answer, "finish_reason": "stop"}]);
                let id = format!("chat-{number}-{stage}");
                let answer = json!({"id": id, "model": "m-1", "choices": choices, "usage": usage});
                let head = format!("/v1/chat/completions\r\nX-Case: C-{number}");
                file.post(times, &head, &json!({"model": "m", "messages": messages}), 200, &answer);
            };

        let (id, arguments) =
            (format!("call_{number:024}"), json!({"policy": format!("P-{number:08}")}));
        let function = json!({"name": "find_policy", "arguments": arguments.to_string()});
        let call = json!({"role": "assistant", "content": null, "tool_calls": [{"id": id, "function": function}]});
        let mut messages = vec![said("system", "You take claims in."), said("user", complaint)];
        chat(self, 1, times(0, 400), &messages, &call);

        let policy =
            json!({"holder": format!("Holder-{number}-Lindqvist"), "covers": "storm damage"});
        self.post(times(420, 480), "/find_policy", &arguments, 200, &policy);
        let summary = format!(
            "Claim {number} is for storm damage to house {number}, which policy {number} covers."
        );
        messages.extend([
            call,
            json!({"role": "tool", "tool_call_id": id, "content": policy.to_string()}),
        ]);
        chat(self, 2, times(500, 1300), &messages, &said("assistant", &summary));

        let decision = said("assistant", &format!("Approved: pay {} euros.", 900 + number));
        chat(
            self,
            3,
            times(1350, 2000),
            &[said("system", "You assess claims."), said("user", &summary)],
            &decision,
        );
    }
}
