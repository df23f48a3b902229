//! Whatever is done to the store's file behind its back, `verify` names it. Retention is no such thing.

use pathprobe_model::{LogLine, Outage, OutageKind};
use pathprobe_store::{Checker, Choice, Erasure, Hold, Range, Retention, Trust, Verified};

use crate::{
    growth::{HOUR, add},
    *,
};

const HIDE_IN_INDEX: &str = "DROP INDEX steps_by_pathway;
    CREATE INDEX steps_by_pathway ON steps (pathway) WHERE number != 3;
    PRAGMA writable_schema = on;
    UPDATE sqlite_schema SET sql = 'CREATE INDEX steps_by_pathway ON steps (pathway)' WHERE name = 'steps_by_pathway'";

fn bundle_of_one(directory: &Path, id: Id) -> String {
    let (store, mut bundle) = (Store::open(directory).unwrap(), Vec::new());
    let choice = Choice::new(&store).unwrap();
    choice.add(id).and_then(|()| choice.write(&mut bundle, &|_| {})).unwrap();
    String::from_utf8(bundle).unwrap()
}

fn add_line(store: &mut Store, second: u64, text: &str) {
    let (time, text) = (anchor(second, 0).boot, Some(text.to_owned()));
    let line =
        LogLine { time, source: "kernel".to_owned(), pid: None, priority: None, fault: None, text };
    let batch = store.batch(1).unwrap();
    batch.add_log(line).and_then(|()| batch.commit_signed()).unwrap();
}

fn verify(directory: &Path) -> Result<Verified, Error> {
    Store::open(directory)?.verify(&Trust::default(), &|_| {})
}

fn bundle_of(directory: &Path, range: Range) -> Result<Verified, Error> {
    let (store, mut bundle) = (Store::open(directory)?, Vec::new());
    Choice::of_range(&store, range)?.write(&mut bundle, &|_| {})?;
    Checker::new(&Trust::default()).check(&bundle[..])
}

#[test]
fn each_change_to_the_file_is_named() {
    for (change, named) in [
        (
            "UPDATE steps SET body = replace(body, 'r2', 'r9') WHERE number = 2",
            "(step of pathway 0000000000000014) was altered",
        ),
        ("UPDATE steps SET pathway = '000000000000000a' WHERE number = 2", "was altered"),
        (
            "UPDATE messages SET body = replace(body, 'answer 3', 'answer 4')",
            "a message of step 0000000000000003",
        ),
        (
            "UPDATE steps SET output = (SELECT output FROM steps WHERE number = 1) WHERE number = 2",
            "the content of step 0000000000000002",
        ),
        ("UPDATE turns SET previous = NULL", "the request of step"),
        (
            "UPDATE steps SET input = NULL, output = NULL, said = NULL, erasure = 1 WHERE number = 2",
            "no signed erasure",
        ),
        ("DELETE FROM steps WHERE number = 2", "is missing"),
        (
            "DELETE FROM entries WHERE number = (SELECT entry FROM steps WHERE number = 2); DELETE FROM steps WHERE number = 2",
            "is missing",
        ),
        ("DELETE FROM edges", "(edge of pathway 000000000000000a) is missing"),
        ("UPDATE edges SET evidence = 'retry'", "was altered"),
        (
            "INSERT INTO edges SELECT 999, pathway, target, source, evidence FROM edges",
            "a row was added to the edges",
        ),
        ("UPDATE pathways SET root = '000000000000000a'", "made up, joined or split"),
        ("UPDATE anchors SET wall_ns = wall_ns + 1", "(anchor) was altered"),
        (
            "UPDATE entries SET from_ns = from_ns + 1 WHERE kind = 'step'",
            "are not those that checkpoint",
        ),
        ("UPDATE runs SET body = json_set(body, '$.host', 'other')", "run 1 was altered"),
        ("DELETE FROM checkpoints WHERE number = 2", "missing"),
        (
            "UPDATE checkpoints SET body = json_set(body, '$.time', '2020-01-01T00:00:00Z') WHERE number = 2",
            "checkpoint 2 was altered",
        ),
        ("DELETE FROM keys", "not signed by this store's key"),
        (HIDE_IN_INDEX, "an index of the steps was altered"),
        ("DROP INDEX steps_by_pathway", "tables or indexes were altered"),
    ] {
        let directory = tempfile::tempdir().unwrap();
        let mut store = begin(directory.path()).0;
        for (number, pathway) in [(1, 10), (2, 20), (3, 10)] {
            add(&mut store, number, pathway, "text");
            store.sign_now().unwrap();
        }
        let (batch, edge) =
            (store.batch(1).unwrap(), Edge { from: Id(1), to: Id(4), evidence: Evidence::Handoff });
        batch.add_step(step(4), &links(Id(10), &[], &[edge])).unwrap();
        batch.commit_signed().unwrap();
        assert_eq!(verify(directory.path()).unwrap().steps, 4);

        let database = rusqlite::Connection::open(directory.path().join("pathprobe.db")).unwrap();
        database.execute_batch(&format!("PRAGMA foreign_keys = off; {change}")).unwrap();
        let fault = verify(directory.path())
            .map(|_| "nothing".to_owned())
            .unwrap_or_else(|it| it.to_string());
        assert!(fault.contains(named), "{change}: {fault}");
    }
}

#[test]
fn retention_spares_what_is_held_and_leaves_a_chain_that_verifies() {
    let directory = tempfile::tempdir().unwrap();
    let (mut store, mut retention) = (begin(directory.path()).0, Retention::new(HOUR, u64::MAX));
    let mut times = Vec::new();
    for number in 1..=30 {
        times.push(add(&mut store, number, number, "text"));
        if number % 4 == 0 {
            store.sign_now().unwrap();
        }
    }
    let (reason, by, time) = (String::new(), String::new(), Timestamp::now());
    let hold =
        Hold { reason, by, time, pathways: vec![Id(2)], keys: vec!["r7".to_owned()], range: None };
    let hold = store.place_hold(&hold).unwrap();
    retention.sweep(&mut store, times[24] + HOUR, HOUR).unwrap();
    assert_eq!(store.pathway_ids(None).unwrap(), [2, 7, 26, 27, 28, 29, 30].map(Id));
    assert_eq!(verify(directory.path()).unwrap().retention.unwrap().pathways_for_age, 23);
    assert_eq!(Store::open(directory.path()).unwrap().verify_pathway(Id(7)).unwrap().steps, 1);

    let whole = bundle_of(directory.path(), Range::default()).unwrap();
    assert_eq!((whole.pathways, whole.range.unwrap().since.is_some()), (5, true));
    let earlier = Range { since: Some(Timestamp::UNIX_EPOCH), until: None };
    assert!(
        bundle_of(directory.path(), earlier)
            .unwrap_err()
            .to_string()
            .contains("retention has deleted")
    );

    store.release_hold(hold, "").unwrap();
    retention.sweep(&mut store, times[29] + HOUR, HOUR).unwrap();
    assert_eq!(verify(directory.path()).unwrap().steps, 0);
}

#[test]
fn a_range_lists_the_outages_that_touch_it_also_one_that_began_before() {
    let directory = tempfile::tempdir().unwrap();
    let (mut store, at) =
        (begin(directory.path()).0, |second| Timestamp::from_second(second).unwrap());
    for (start, end) in [(100, Some(200)), (300, Some(600)), (700, None)] {
        let batch = store.batch(0).unwrap();
        let outage = Outage {
            kind: OutageKind::Paused,
            start: at(start),
            end: end.map(at),
            detail: String::new(),
        };
        batch.add_outage(&outage).and_then(|()| batch.commit()).unwrap();
    }
    let found =
        bundle_of(directory.path(), Range { since: Some(at(400)), until: Some(at(500)) }).unwrap();
    assert_eq!(found.outages.iter().map(|it| it.start).collect::<Vec<_>>(), [at(300), at(700)]);
}

#[test]
fn the_size_limit_is_foreseen_before_it_deletes_anything() {
    let directory = tempfile::tempdir().unwrap();
    let mut store = begin(directory.path()).0;
    let last = (1..=100).map(|number| add(&mut store, number, number, &"x".repeat(50_000))).last();
    let reach = Retention::new(24 * HOUR, 50 << 20)
        .forecast(&store, last.unwrap() + HOUR)
        .unwrap()
        .unwrap();
    assert!((7 * HOUR..11 * HOUR).contains(&reach), "{reach:?}");
}

#[test]
fn an_outage_of_a_pathways_time_cannot_be_left_out_of_its_bundle() {
    let directory = tempfile::tempdir().unwrap();
    let (mut store, at) =
        (begin(directory.path()).0, |second| Timestamp::from_second(second).unwrap());
    for number in 1..=20 {
        add(&mut store, number, number, "text");
        store.sign_now().unwrap();
        if number == 12 {
            let batch = store.batch(0).unwrap();
            let outage = Outage {
                kind: OutageKind::Killed,
                start: at(10_004),
                end: Some(at(10_006)),
                detail: String::new(),
            };
            batch.add_outage(&outage).and_then(|()| batch.commit()).unwrap();
        }
    }
    let check = |bundle: &str| Checker::new(&Trust::default()).check(bundle.as_bytes());
    assert_eq!(check(&bundle_of_one(directory.path(), Id(9))).unwrap().outages, []);
    let bundle = bundle_of_one(directory.path(), Id(5));
    assert_eq!(check(&bundle).unwrap().outages.len(), 1);

    // With its checkpoint or without, the rest is sound. This fault is found before the last hash's.
    let blocks: Vec<&str> = bundle.split("{\"checkpoint\"").collect();
    let place = blocks.iter().position(|block| block.contains("outage_end")).unwrap();
    for kept in [&[blocks[place].split_inclusive('\n').next().unwrap()][..], &[]] {
        let forged =
            [&blocks[..place], kept, &blocks[place + 1..]].concat().join("{\"checkpoint\"");
        assert!(check(&forged).unwrap_err().to_string().contains("may have been left out"));
    }
}

#[test]
fn an_erased_line_stays_erased_through_another_import_and_a_held_one_is_reported() {
    let [host, desk] = [(); 2].map(|()| tempfile::tempdir().unwrap());
    let mut store = begin(host.path()).0;
    let batch = store.batch(1).unwrap();
    for (second, pathway) in [(1, 10), (9, 20)] {
        batch.add_step(step(second), &links(Id(pathway), &[], &[])).unwrap();
    }
    batch.commit().unwrap();
    add_line(&mut store, 1, "Okonkwo");
    add_line(&mut store, 9, "other");
    let (reader, mut both) = (Store::open(host.path()).unwrap(), Vec::new());
    Choice::of_range(&reader, Range::default()).unwrap().write(&mut both, &|_| {}).unwrap();

    let (mut other, trust) = (Store::create(desk.path()).unwrap(), Trust::default());
    let erasure = Erasure { pathways: &[Id(10)], before: None, by: "" };
    other.import(bundle_of_one(host.path(), Id(10)).as_bytes(), &trust).unwrap();
    assert_eq!(other.erase(&erasure, &|| {}).unwrap().log_lines, 1);
    assert_eq!(other.import(&both[..], &trust).unwrap().1, 1);
    assert_eq!(other.pathway(Id(20), Content::All).unwrap().logs[0].text.as_deref(), Some("other"));
    other.purge().unwrap();
    let bytes = fs::read(desk.path().join("pathprobe.db")).unwrap();
    assert!(!String::from_utf8_lossy(&bytes).contains("Okonkwo"));
    assert_eq!(verify(desk.path()).unwrap().runs.len(), 1);

    let (reason, by, time) = (String::new(), String::new(), Timestamp::now());
    let range = Some(Range { since: Some(time), until: None });
    store
        .place_hold(&Hold { reason, by, time, pathways: Vec::new(), keys: Vec::new(), range })
        .unwrap();
    let erased = store.erase(&erasure, &|| {}).unwrap();
    assert_eq!((erased.steps, erased.log_lines, erased.held_log_lines), (1, 0, 1));
}
