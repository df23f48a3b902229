//! No secret reaches the store, the log or any output.

use anyhow::Result;
use pathprobe_testbed::{Sandbox, script};

use crate::text;

/// For a header, the query, proxy authentication, the body, and one that the server quotes back.
/// All are on the command line too.
pub const SECRETS: [&str; 5] = [
    "hdr7Zq81fake0042",
    "qry7Zq81fake0042",
    "cHJveHk6ZmFrZTAwNDI",
    "sk-proj-fake0042fake0042fake",
    "own7Zq81fake0042",
];
pub const IN_ENVIRONMENT: &str = "env7Zq81fake0042";

#[test]
#[ignore = "needs root"]
fn fake_keys_are_nowhere_to_be_found() -> Result<()> {
    let sandbox = Sandbox::enter()?;
    let _server = sandbox.model_server()?;
    std::fs::write(sandbox.path("redact.toml"), r"redact.patterns = ['CASE-\d+']")?;
    let options =
        Sandbox::pathprobe_line(&["record", "--verbose", "--config", "redact.toml", "--"]);
    let variable = vec!["env".to_owned(), format!("VENDOR_API_KEY={IN_ENVIRONMENT}")];
    let workload = script(&format!("calls.py secrets {}", SECRETS.join(" ")));
    let log = sandbox.start(&[variable, options, workload].concat())?.finish()?.succeeded()?.stderr;
    assert!(log.contains("DEBUG") && log.contains("message_not_decoded"), "{log}");

    let mut places = vec![("the log".to_owned(), log)];
    let pathways = sandbox.pathprobe(&["export"])?.json_lines();
    let shows = pathways.iter().map(|pathway| format!("show --full {}", text(&pathway["id"])));
    for line in shows.chain(
        ["export", "list", "status", "status --json", "tcp --json", "cert"].map(str::to_owned),
    ) {
        let output = sandbox.pathprobe(&line.split(' ').collect::<Vec<_>>())?.succeeded()?;
        places.push((line, output.stdout + &output.stderr));
    }
    let store = sandbox.sh("cat .local/share/pathprobe/*")?;
    for kept in [
        "Use [REDACTED] and [REDACTED] for case [REDACTED].",
        "provided: [REDACTED]",
        "Noted [REDACTED]",
        "api-version",
    ] {
        assert!(store.contains(kept), "{kept} is not in the store");
    }
    places.push(("the store".to_owned(), store));
    for (place, contents) in &places {
        for secret in SECRETS.into_iter().chain([IN_ENVIRONMENT, "CASE-4711", "fake0042"]) {
            assert!(!contents.contains(secret), "{secret} is in {place}");
        }
    }
    // Each refused call is in one pathway with its retry.
    let sizes = pathways.iter().map(|pathway| pathway["steps"].as_array().unwrap().len());
    assert_eq!(sizes.collect::<Vec<_>>(), [2, 1, 2, 1]);
    assert_eq!(
        sandbox.sh("stat -c %a .local/share/pathprobe .local/share/pathprobe/pathprobe.db")?,
        "700\n600\n"
    );
    Ok(())
}
