//! What an auditor takes off a host, read by programs that are not ours.

mod audit;
mod packets;
mod page;

use anyhow::Result;
use pathprobe_testbed::{CLAIMS_CONFIG, CaptureFile, Sandbox, script};
use serde_json::Value;

use crate::text;

fn import(sandbox: &Sandbox, file: CaptureFile) -> Result<()> {
    std::fs::write(sandbox.path("claims.pcap"), file.into_bytes())?;
    std::fs::write(sandbox.path("claims.toml"), CLAIMS_CONFIG)?;
    pathprobe(sandbox, "import claims.pcap --config claims.toml").map(drop)
}

fn pathprobe(sandbox: &Sandbox, line: &str) -> Result<String> {
    Ok(sandbox.pathprobe(&Vec::from_iter(line.split(' ')))?.succeeded()?.stdout)
}

/// What the verifier in Python says of each bundle that the arguments name.
fn second_opinions(sandbox: &Sandbox, arguments: &str) -> Result<Vec<Value>> {
    Ok(sandbox.start(&script(&format!("verify_bundle.py {arguments}")))?.finish()?.json_lines())
}

#[test]
#[ignore = "needs root"]
fn the_second_verifier_agrees_on_true_and_on_forged_bundles() -> Result<()> {
    let sandbox = Sandbox::enter()?;
    for run in 0..6 {
        import(&sandbox, CaptureFile::claims(3 * run..3 * run + 3))?;
    }
    let key = pathprobe(&sandbox, "key show")?.lines().next().unwrap().to_owned();
    pathprobe(&sandbox, "key rotate")?;
    pathprobe(&sandbox, "erase --key C-7")?;
    pathprobe(&sandbox, "export --format bundle --key C-4 --out one")?;
    pathprobe(
        &sandbox,
        "export --format bundle --since 2026-03-01T12:00:55Z --until 2026-03-01T12:01:35Z --out range",
    )?;
    for (name, pathways) in [("one", 1), ("range", 4)] {
        let ours: Value =
            serde_json::from_str(&pathprobe(&sandbox, &format!("verify {name} --json"))?)?;
        let theirs = second_opinions(&sandbox, &format!("--key {key} {name}"))?.remove(0);
        assert_eq!(theirs["pathways"], pathways, "{theirs}");
        for field in [
            "verified",
            "sha256",
            "signers",
            "pathways",
            "steps",
            "erased_steps",
            "last_checkpoint",
        ] {
            assert_eq!(ours[field], theirs[field], "{field}");
        }
    }
    let stranger = format!("--key SHA256:{} one", "0".repeat(64));
    assert_eq!(second_opinions(&sandbox, &stranger)?[0]["verified"], false);

    // Each forgery has a last line that fits it.
    let bundle = std::fs::read_to_string(sandbox.path("one"))?;
    let mut lines: Vec<&str> = bundle.split_inclusive('\n').collect();
    lines.pop();
    let without =
        (0..lines.len()).map(|it| [&lines[..it], &lines[it + 1..]].concat().concat().into_bytes());
    let whole = lines.concat().into_bytes();
    let changed = (0..whole.len())
        .step_by(61)
        .map(|it| [&whole[..it], &[whole[it] ^ 1], &whole[it + 1..]].concat());
    let mut names = Vec::new();
    for (number, forged) in [whole.clone()].into_iter().chain(without).chain(changed).enumerate() {
        names.push(format!("forged-{number}"));
        std::fs::write(sandbox.path(&names[number]), forged)?;
    }
    sandbox.sh(r#"for it in forged-*; do printf '{"end":{"sha256":"%.64s"}}\n' "$(sha256sum $it)" >> $it; done"#)?;
    let opinions = second_opinions(&sandbox, &names.join(" "))?;
    let passed: Vec<&str> =
        opinions.iter().filter(|it| it["verified"] == true).map(|it| text(&it["file"])).collect();
    // Without its last checkpoint, which shows no entry, it is the true bundle of a moment earlier.
    let earlier = lines.len();
    assert!(lines[earlier - 1].starts_with("{\"checkpoint\""));
    assert_ne!(opinions[earlier]["last_checkpoint"], opinions[0]["last_checkpoint"]);
    assert_eq!((opinions.len(), passed), (names.len(), vec!["forged-0", &names[earlier]]));
    Ok(())
}
