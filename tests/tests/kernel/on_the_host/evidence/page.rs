//! The web page and the HTML export, in Chromium. `page.cjs` has the checks.

use anyhow::Result;
use pathprobe_testbed::{CLAIM_INTERVAL, CaptureFile, FAR, Link, Sandbox, Way, built, script};
use serde_json::json;

use super::import;

/// `page.cjs` has it too.
const HOSTILE: &str = "<img src=x onerror=\"window.owned=1\"></div><script>window.owned=1</script>";

fn browse(sandbox: &Sandbox, scenario: &str) -> Result<()> {
    let mut server =
        sandbox.start(&Sandbox::pathprobe_line(&["serve", "--listen", "127.0.0.1:0"]))?;
    let line = format!("page.cjs {scenario} {} {}", server.line()?, built("pathprobe").display());
    let said = sandbox.start(&script(&line))?.finish()?.succeeded()?.stdout;
    assert_eq!(said, format!("{scenario} passed\n"));
    Ok(())
}

#[test]
#[ignore = "needs root"]
fn in_chromium_a_case_is_found_read_and_exported_and_its_markup_stays_text() -> Result<()> {
    let sandbox = Sandbox::enter()?;
    let mut file = CaptureFile::claims(0..60);
    file.claim(60, HOSTILE);
    let said =
        json!([{"role": "system", "content": HOSTILE}, {"role": "user", "content": "Hello"}]);
    let (head, body) = (
        format!("/v1/chat/completions\r\nX-Case: {HOSTILE}"),
        json!({"model": HOSTILE, "messages": said}),
    );
    for start in [0, 500].map(|ms| 61 * CLAIM_INTERVAL + ms) {
        file.post([start, start + 50], &head, &body, 429, &json!({"error": {"message": HOSTILE}}));
    }
    import(&sandbox, file)?;
    std::fs::write(sandbox.path("later.pcap"), CaptureFile::claims(70..71).into_bytes())?;
    browse(&sandbox, "claims")
}

#[test]
#[ignore = "needs root"]
fn in_chromium_a_lost_packet_is_marked_where_the_tokens_pause() -> Result<()> {
    let sandbox = Sandbox::enter()?;
    let link = Link::new(&sandbox)?;
    let _server = link.serve(script("server.py"))?;
    link.lose(Way::In, "meta length > 200", 25)?;
    let recording = sandbox.record(&[], &script(&format!("calls.py once {FAR} 60 10")))?;
    assert!(crate::number(&recording.steps()[0]["tcp"]["inbound_gaps"]) > 0.0);
    browse(&sandbox, "loss")
}
