//! Every "yes" in the support table names a test, and every test that it names exists.

use std::{fs, path::Path};

use pathprobe_testbed::root;

fn add_test_names(directory: &Path, names: &mut Vec<String>) {
    for path in fs::read_dir(directory).unwrap().map(|entry| entry.unwrap().path()) {
        if path.is_dir() {
            add_test_names(&path, names);
        } else if path.extension().is_some_and(|ending| ending == "rs") {
            let source = fs::read_to_string(path).unwrap();
            let tests = source.split("#[test]").skip(1);
            let name = |test: &str| Some(test.split_once("fn ")?.1.split('(').next()?.to_owned());
            names.extend(tests.filter_map(name));
        }
    }
}

#[test]
fn every_yes_has_a_test() {
    let mut names = Vec::new();
    for directory in ["tests/tests", "probe-user/crates/decode/tests"] {
        add_test_names(&root().join(directory), &mut names);
    }
    let page = fs::read_to_string(root().join("docs/support.md")).unwrap();
    let mut claims = 0;
    for row in page.lines() {
        let ["", _, verdict, tests, ""] = row.split('|').collect::<Vec<_>>()[..] else { continue };
        let named: Vec<&str> = tests.split('`').skip(1).step_by(2).collect();
        if verdict.trim() == "yes" {
            assert!(!named.is_empty(), "{row}");
            claims += 1;
        }
        for start in named {
            assert!(names.iter().any(|name| name.starts_with(start)), "no test {start}");
        }
    }
    assert!(claims > 0);
}
