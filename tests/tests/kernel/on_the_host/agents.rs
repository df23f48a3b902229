//! Agents on the OpenAI and Anthropic SDKs, as one pathway.

use anyhow::Result;
use pathprobe_testbed::{Sandbox, script};
use serde_json::{Value, json};

use crate::{check_calls, text};

#[test]
#[ignore = "needs root"]
fn two_agents_with_tools_make_one_pathway_with_or_without_content() -> Result<()> {
    let sandbox = Sandbox::enter()?;
    let _server = sandbox.model_server()?;
    let full = sandbox.record(&[], &script("sdk.py tool_loops"))?;
    for (report, step) in check_calls(&full, 4) {
        let calls = step["llm"]["tool_calls"].as_array().unwrap();
        let calls: Value =
            calls.iter().map(|call| json!([call["id"], call["name"], call["arguments"]])).collect();
        assert_eq!(calls, report["tools"]);
    }
    let shown =
        sandbox.pathprobe(&["show", &text(&full.pathways[0]["id"])[..6]])?.succeeded()?.stdout;
    for expected in
        ["sdk.py/scout-", "m → weather, clock", "#1 continues+tool_result", "#2 handoff", "Zürich"]
    {
        assert!(shown.contains(expected), "{expected} is not in\n{shown}");
    }
    let cert = sandbox.pathprobe(&["cert", "--json"])?.json()?;
    let chain = [0, 2].map(|index| text(&full.steps()[index]["agent"])).join(">");
    assert_eq!(cert["pipelines"][&chain]["mean"], 1.0, "{cert}");

    sandbox.sh("rm -r .local")?;
    let none = sandbox.record(&["--content", "none"], &script("sdk.py tool_loops"))?;
    assert_eq!(sandbox.sh("grep -ra -l -e scout -e 語 -e Zürich .local || true")?, "");
    for recording in [&full, &none] {
        let steps = recording.steps();
        let position = |id: &Value| steps.iter().position(|step| step["id"] == *id).unwrap();
        let edges = recording.pathways[0]["edges"].as_array().unwrap().iter();
        let mut edges: Vec<_> = edges
            .map(|edge| (position(&edge["from"]), position(&edge["to"]), text(&edge["evidence"])))
            .collect();
        edges.sort_unstable();
        let expected = [
            (0, 1, "continues"),
            (0, 1, "tool_result"),
            (1, 2, "handoff"),
            (2, 3, "continues"),
            (2, 3, "tool_result"),
        ];
        assert_eq!(edges, expected);
        let agents: Vec<&Value> = steps.iter().map(|step| &step["agent"]).collect();
        assert!(
            agents[0] == agents[1] && agents[1] != agents[2] && agents[2] == agents[3],
            "{agents:?}"
        );
    }
    Ok(())
}
