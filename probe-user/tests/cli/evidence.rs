//! Bundles, erasure, holds and keys, as an auditor and an operator use them.

use pathprobe_store::{Checker, Trust};
use pathprobe_testbed::{CLAIMS_CONFIG, CaptureFile};
use serde_json::json;
use sha2::{Digest, Sha256};
use tempfile::TempDir;

use crate::*;

pub fn with_capture(file: CaptureFile) -> TempDir {
    let home = tempfile::tempdir().unwrap();
    add_capture(&home, file);
    home
}

pub fn add_capture(home: &TempDir, file: CaptureFile) {
    fs::write(home.path().join("file"), file.into_bytes()).unwrap();
    fs::write(home.path().join("c.toml"), CLAIMS_CONFIG).unwrap();
    ok(home, "import file --config c.toml");
}

pub fn ok(home: &TempDir, line: &str) -> String {
    let (code, stdout, stderr) = run(home.path(), line);
    assert_eq!(code, 0, "{line}: {stdout}{stderr}");
    stdout
}

fn parsed(home: &TempDir, line: &str) -> Value {
    serde_json::from_str(&ok(home, &format!("{line} --json"))).unwrap()
}

pub fn id_of(home: &TempDir, case: &str) -> String {
    let found = parsed(home, &format!("list --key {case}"));
    assert_eq!(found.as_array().unwrap().len(), 1, "{found}");
    found[0]["id"].as_str().unwrap().to_owned()
}

fn stored(home: &TempDir, text: &str) -> bool {
    let files = fs::read_dir(home.path().join(".local/share/pathprobe")).unwrap();
    let mut contents = files.map(|file| fs::read(file.unwrap().path()).unwrap());
    contents.any(|bytes| bytes.windows(text.len()).any(|it| it == text.as_bytes()))
}

/// What a forger would do last: all but the last line, and a last line that fits them.
fn resealed(bundle: &[u8]) -> Vec<u8> {
    let end = bundle[..bundle.len() - 1].iter().rposition(|&it| it == b'\n').map_or(0, |it| it + 1);
    let hash: String =
        Sha256::digest(&bundle[..end]).iter().map(|it| format!("{it:02x}")).collect();
    [&bundle[..end], format!("{}\n", json!({"end": {"sha256": hash}})).as_bytes()].concat()
}

fn fault(bundle: &[u8]) -> Option<String> {
    Checker::new(&Trust::default()).check(bundle).err().map(|error| error.to_string())
}

#[test]
fn a_bundle_verifies_and_opens_elsewhere_and_has_nothing_of_other_pathways() {
    let (host, elsewhere) = (with_capture(CaptureFile::claims(0..9)), tempfile::tempdir().unwrap());
    let id = id_of(&host, "C-4");
    let bundle = ok(&host, &format!("export --format bundle {id}"));
    assert!(bundle.contains("Holder-4-") && bundle.contains("\"hidden\""));
    for other in [0, 3, 5, 8] {
        let traces =
            [id_of(&host, &format!("C-{other}")), format!("Holder-{other}"), format!("C-{other}")];
        assert!(traces.iter().all(|trace| !bundle.contains(trace)), "{other}");
    }
    let key = ok(&host, "key show");
    let stranger = ok(&with_capture(CaptureFile::claims(0..1)), "key show");
    for (name, text) in
        [("b", &bundle), ("key", &key.replace('\n', "\r\n")), ("stranger", &stranger)]
    {
        fs::write(elsewhere.path().join(name), text).unwrap();
    }

    let (unchecked, fingerprint) = (ok(&elsewhere, "verify b"), key.lines().next().unwrap());
    assert!(
        unchecked.contains("signer is unchecked") && unchecked.contains(fingerprint),
        "{unchecked}"
    );
    for given in ["key", fingerprint] {
        let found = parsed(&elsewhere, &format!("verify b --key {given}"));
        let fields = ["signer_checked", "pathways", "steps", "open_pathways"].map(|it| &found[it]);
        assert_eq!(json!(fields), json!([true, 1, 4, 0]));
        assert!(found["runs"]["1"]["kernel"].is_string());
    }
    for line in ["verify b --key stranger", "import b --key stranger"] {
        let (code, stdout, stderr) = run(elsewhere.path(), line);
        assert!(code == 1 && (stdout + &stderr).contains("not a key that was given"), "{line}");
    }
    assert_eq!(parsed(&elsewhere, "list"), json!([]));

    ok(&elsewhere, "import b --key key");
    assert!(run(elsewhere.path(), "import b").2.contains("had 4 already"));
    assert_eq!(ok(&elsewhere, "export"), ok(&host, &format!("export {id}")));
    assert_eq!((id_of(&elsewhere, "C-4"), &parsed(&elsewhere, "verify")["steps"]), (id, &json!(4)));
}

#[test]
fn no_byte_can_be_changed_and_no_line_dropped_moved_or_spliced_in() {
    let home = with_capture(CaptureFile::claims(0..3));
    let [bundle, other] =
        ["C-1", "C-2"].map(|case| ok(&home, &format!("export --format bundle --key {case}")));
    assert_eq!(
        (fault(bundle.as_bytes()), resealed(bundle.as_bytes())),
        (None, bundle.clone().into_bytes())
    );
    for place in 0..bundle.len() {
        let mut changed = bundle.clone().into_bytes();
        changed[place] ^= 1 << (place % 7);
        let sealed = Some(resealed(&changed)).filter(|it| it != bundle.as_bytes());
        assert!(fault(&sealed.unwrap_or(changed)).is_some(), "byte {place}");
    }

    let lines: Vec<&str> = bundle.split_inclusive('\n').collect();
    let is_refused = |lines: &[&str]| fault(&resealed(lines.concat().as_bytes())).is_some();
    let is_entry = |line: &str| line.starts_with("{\"entry\"");
    for place in 0..lines.len() - 1 {
        let (before, line, after) = (&lines[..place], lines[place], &lines[place + 1..]);
        assert!(is_refused(&[before, after].concat()), "without {line}");
        assert!(is_refused(&[before, &[line, line], after].concat()), "twice {line}");
        assert!(fault(before.concat().as_bytes()).is_some(), "cut before {line}");
        for later in (place + 1..lines.len()).filter(|&it| is_entry(line) && is_entry(lines[it])) {
            let mut swapped = lines.clone();
            swapped.swap(place, later);
            assert!(is_refused(&swapped), "{place} and {later} swapped");
        }
        for foreign in other.split_inclusive('\n').filter(|it| !lines.contains(it)) {
            assert!(is_refused(&[before, &[foreign], after].concat()), "{foreign} for {line}");
            assert!(is_refused(&[before, &[foreign, line], after].concat()), "{foreign} added");
        }
    }

    fs::write(
        home.path().join("b"),
        bundle.replace("\"finish_reason\":\"stop", "\"finish_reason\":\"halt"),
    )
    .unwrap();
    let (code, said, _) = run(home.path(), "verify b");
    assert!(
        code == 1
            && said.contains(&format!("(step of pathway {}) was altered", id_of(&home, "C-1"))),
        "{said}"
    );
}

#[test]
fn a_step_cannot_be_hidden_behind_its_own_hash() {
    let home = with_capture(CaptureFile::claims(0..3));
    for choice in ["--key C-1", "--since 2026-03-01T12:00:05Z --until 2026-03-01T12:00:15Z"] {
        let bundle = ok(&home, &format!("export --format bundle {choice}"));
        let steps: Vec<&str> =
            bundle.lines().filter(|it| it.contains("\"kind\":\"step\"")).collect();
        assert_eq!(steps.len(), 4);
        for line in steps {
            let entry = &serde_json::from_str::<Value>(line).unwrap()["entry"];
            let numbers = [&entry["number"], &entry["times"][0], &entry["times"][1]];
            let digest = entry["digest"].as_str().unwrap();
            let bytes =
                (0..64).step_by(2).map(|it| u8::from_str_radix(&digest[it..it + 2], 16).unwrap());
            let leaf = [0]
                .into_iter()
                .chain(numbers.iter().flat_map(|it| it.as_i64().unwrap().to_be_bytes()));
            let leaf = Sha256::digest(leaf.chain(bytes).collect::<Vec<u8>>());
            let hash: String = leaf.iter().map(|it| format!("{it:02x}")).collect();
            let hidden = json!({"hidden": {"entries": 1, "hash": hash}}).to_string();
            let fault = fault(&resealed(bundle.replace(line, &hidden).as_bytes())).unwrap();
            assert!(fault.contains("are here"), "{fault}");
        }
    }
}

#[test]
fn a_range_is_proved_whole_and_cannot_be_widened() {
    let home = with_capture(CaptureFile::claims(0..4));
    (1..6).for_each(|run| add_capture(&home, CaptureFile::claims(4 * run..4 * run + 4)));
    let bundle = ok(
        &home,
        "export --format bundle --since 2026-03-01T12:01:00Z --until 2026-03-01T12:01:30Z",
    );
    fs::write(home.path().join("b"), &bundle).unwrap();
    assert_eq!(parsed(&home, "verify b")["pathways"], 3);
    assert!(
        ok(&home, "verify b")
            .contains("nothing that was stored is left out, from 2026-03-01 12:01:00 UTC")
    );
    for (true_time, claimed) in
        [("12:01:00Z", "12:00:50Z"), ("12:01:30Z", "12:01:41Z"), ("12:01:00Z", "11:00:00Z")]
    {
        let widened = resealed(bundle.replacen(true_time, claimed, 1).as_bytes());
        assert!(fault(&widened).is_some_and(|it| it.contains("left out")), "{claimed}");
    }
    let named = ok(&home, "export --format bundle --key C-7");
    let claimed = named.replacen("\"range\":null", "\"range\":{\"since\":null,\"until\":null}", 1);
    assert!(fault(&resealed(claimed.as_bytes())).unwrap().contains("left out"));
}

#[test]
fn hostile_paths_and_sizes_are_refused_and_nothing_is_written() {
    let home = with_capture(CaptureFile::claims(0..2));
    let bundle = ok(&home, "export --format bundle --key C-1");
    let head = bundle.split_inclusive('\n').next().unwrap();
    let mut archive = b"../../escaped".to_vec();
    archive.resize(257, 0);
    archive.extend(b"ustar\0");
    let sized = |size: &str| {
        bundle.replacen(
            "{\"hidden\":{\"entries\":",
            &format!("{{\"hidden\":{{\"entries\":{size}"),
            1,
        )
    };
    for (file, cause) in [
        (archive, "none is unpacked"),
        (
            format!("{head}{}\n", json!({"file": {"path": "../../escaped"}})).into_bytes(),
            "unknown variant",
        ),
        (sized("99999999999999999").into_bytes(), "do not fit"),
        (sized("-").into_bytes(), "do not fit"),
        ([head.as_bytes(), &vec![b'x'; 257 << 20]].concat(), "limit of 256 MiB"),
        (format!("{head}{{\"key\":{{\"body\":{}\n", "[".repeat(1 << 20)).into_bytes(), "line 2"),
        (bundle.replacen("\"format\":1", "\"format\":7", 1).into_bytes(), "use a newer one"),
        (bundle.replace('\n', "\r\n").into_bytes(), "an editor"),
    ] {
        let elsewhere = tempfile::tempdir().unwrap();
        fs::write(elsewhere.path().join("b"), file).unwrap();
        let (code, said, _) = run(elsewhere.path(), "verify b");
        assert!(code == 1 && said.contains(cause), "{cause}: {said}");
        assert_eq!(fs::read_dir(elsewhere.path()).unwrap().count(), 1);
        assert_ne!(run(elsewhere.path(), "import b").0, 0);
        assert_eq!(run(elsewhere.path(), "export").1, "");
    }
}

#[test]
fn erased_text_is_in_no_file_and_the_chain_shows_the_erasure() {
    let mut file = CaptureFile::claims(0..40);
    [40, 41]
        .into_iter()
        .for_each(|number| file.claim(number, "My neighbour Okonkwo broke the fence."));
    // In the file a key has an id right after it, so no other case number may be the start of this one.
    file.claim(777, "The roof of house 777 leaks.");
    let home = with_capture(file);
    let [first, second, lone] = ["C-40", "C-41", "C-777"].map(|case| id_of(&home, case));
    let texts = ["Holder-777-", "house 777 ", "P-00000777", "C-777", "1677 euros"];
    assert!(texts.iter().all(|text| stored(&home, text)));
    assert!(
        ok(&home, "erase --key case=C-777 --dry-run").contains(&lone) && stored(&home, texts[0])
    );

    assert_eq!(parsed(&home, "erase --key C-777")["steps"], 4);
    assert_eq!(texts.iter().find(|text| stored(&home, text)), None);
    assert!(ok(&home, &format!("show {lone}")).contains("content has been erased"));
    assert_eq!(parsed(&home, &format!("erase {first}"))["shared_with"], json!([second]));
    assert!(stored(&home, "Okonkwo"));
    assert_eq!(parsed(&home, &format!("erase {second}"))["shared_with"], json!([]));
    assert!(!stored(&home, "Okonkwo") && stored(&home, "Holder-18-"));

    assert_eq!(parsed(&home, "erase --before 2026-03-01T12:00:31Z")["pathways"], 3);
    assert!(!stored(&home, "Holder-2-") && stored(&home, "Holder-3-"));
    assert_eq!(parsed(&home, "verify")["erased_steps"], 24);
    ok(&home, &format!("export --format bundle {lone} --out b"));
    let found = parsed(&home, "verify b");
    assert_eq!(
        (&found["erased_steps"], &found["erasures"][0]["cause"]),
        (&json!(4), &json!("request"))
    );
    ok(&home, "import b --store other");
    assert_eq!(parsed(&home, "verify --store other")["erased_steps"], 4);
}

#[test]
fn a_hold_stops_erasure_until_it_is_released() {
    let home = with_capture(CaptureFile::claims(0..3));
    let hold = ok(&home, "hold add --reason matter-7 --key case=C-1 --key C-3");
    add_capture(&home, CaptureFile::claims(3..4));
    assert!(ok(&home, "hold list").contains("matter-7"));
    let (code, said, _) = run(home.path(), "erase --key C-3");
    assert!(code == 1 && said.contains("NOT erased"), "{said}");
    assert_eq!(parsed(&home, "erase --before 1s")["pathways"], 2);
    assert!(
        stored(&home, "Holder-1-") && stored(&home, "Holder-3-") && !stored(&home, "Holder-2-")
    );

    ok(&home, &format!("hold release {}", hold.trim()));
    assert_eq!(run(home.path(), &format!("hold release {}", hold.trim())).0, 1);
    ok(&home, "erase --key C-1");
    assert!(!stored(&home, "Holder-1-") && parsed(&home, "verify")["verified"] == true);
}

#[test]
fn a_rotated_key_is_vouched_for_and_a_lost_one_is_not() {
    let home = with_capture(CaptureFile::claims(0..1));
    let save = |name: &str, line: &str| fs::write(home.path().join(name), ok(&home, line)).unwrap();
    let private_keys = || {
        let files = fs::read_dir(home.path().join(".local/share/pathprobe")).unwrap();
        files
            .map(|file| file.unwrap().path())
            .filter(|it| it.extension() == Some("key".as_ref()))
            .collect::<Vec<_>>()
    };
    save("old", "key show");
    let early = ok(&home, "export --format bundle");
    save("new", "key rotate");
    // The old key must not pass for the new.
    let later = ok(&home, "export --format bundle");
    let mut lines: Vec<&str> = early.split_inclusive('\n').collect();
    lines.insert(2, later.split_inclusive('\n').nth(2).unwrap());
    assert!(
        fault(&resealed(lines.concat().as_bytes())).unwrap().contains("last key has signed none")
    );
    add_capture(&home, CaptureFile::claims(1..2));
    save("b", "export --format bundle");
    for line in ["verify --key old", "verify --key new", "verify b --key old", "verify b --key new"]
    {
        assert_eq!(parsed(&home, line)["signers"].as_array().unwrap().len(), 2);
    }

    assert_eq!(private_keys().len(), 1);
    fs::remove_file(&private_keys()[0]).unwrap();
    add_capture(&home, CaptureFile::claims(2..3));
    let (code, said, _) = run(home.path(), "verify --key new");
    assert!(code == 1 && said.contains("did not vouch"), "{said}");
    assert_eq!(parsed(&home, "verify")["lost_keys"], 1);
}

#[test]
fn a_checkpoint_from_outside_catches_a_cut_tail_and_a_rewrite() {
    let home = with_capture(CaptureFile::claims(0..2));
    let copy = |from: &str, to: &str| {
        assert_eq!(output(Command::new("cp").args(["-a", from, to]).current_dir(home.path())).0, 0)
    };
    copy(".local/share/pathprobe", "earlier");
    add_capture(&home, CaptureFile::claims(2..3));
    let mark = parsed(&home, "verify")["last_checkpoint"].as_str().unwrap().to_owned();
    fs::write(
        home.path().join("journal"),
        format!("Mar 01 host pathprobe[7]: checkpoint {mark}\n"),
    )
    .unwrap();
    assert_eq!(parsed(&home, "verify --checkpoint journal")["confirmed_checkpoints"], 1);

    ok(&home, "verify --store earlier");
    let (code, said, _) = run(home.path(), &format!("verify --store earlier --checkpoint {mark}"));
    assert!(code == 1 && said.contains("cut off"), "{said}");
    ok(&home, "import file --store earlier");
    let (code, said, _) = run(home.path(), "verify --store earlier --checkpoint journal");
    assert!(code == 1 && said.contains("rewritten"), "{said}");
}

#[test]
fn exports_take_filters_and_a_failed_one_leaves_the_earlier_file() {
    let mut file = CaptureFile::claims(0..3);
    file.claim(3, "x;=HYPERLINK(\"http://example.test\")\n@SUM(A1) <b>Zoë</b>");
    let home = with_capture(file);
    for (filters, steps) in
        [("--agent assessor", 16), ("--agent nobody", 0), ("--since 2026-03-01T12:00:15Z", 8)]
    {
        let text = ok(&home, &format!("export --format csv {filters}"));
        assert!(text.starts_with("\u{feff}pathway,") && text.ends_with("\r\n"));
        let rows = csv::Reader::from_reader(text.as_bytes()).into_records();
        let rows: Vec<_> = rows.map(Result::unwrap).collect();
        assert_eq!(rows.len(), steps);
        let mut cells = rows.iter().flatten().flat_map(|cell| cell.split([';', '\n']));
        assert_eq!(cells.find(|cell| cell.starts_with(['=', '+', '-', '@'])), None);
        assert_eq!(
            text.contains("x;'=HYPERLINK(\"\"http://example.test\"\")\n'@SUM(A1) <b>Zoë</b>"),
            steps > 0
        );
    }
    ok(&home, "export --format html --key C-3 --out report");
    assert_eq!(run(home.path(), "export --format html --run 9 --out report").0, 1);
    let report = fs::read_to_string(home.path().join("report")).unwrap();
    assert!(
        report.contains("&lt;b&gt;Zoë")
            && report.contains("Verified: this pathway")
            && !report.contains("Holder-2")
    );
}
