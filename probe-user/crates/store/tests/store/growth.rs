//! A store that goes on growing: what retention deletes, and what a feed hands over.

use std::time::Duration;

use pathprobe_store::{Feed, Retention, Swept};

use crate::*;

pub const HOUR: Duration = Duration::from_secs(3600);

/// Stores a call whose request has a message that all share, and returns the time just after.
pub fn add(store: &mut Store, number: u64, pathway: u64, text: &str) -> Timestamp {
    let input =
        vec![Message::new("system", "shared"), Message::new("user", format!("{number} {text}"))];
    let (output_text, response_id) = (Some(format!("answer {number}")), Some(format!("r{number}")));
    let llm = Llm { input: Some(input), output_text, response_id, ..Llm::default() };
    let batch = store.batch(1).unwrap();
    batch.add_step(Step { llm: Some(llm), ..step(number) }, &links(Id(pathway), &[], &[])).unwrap();
    batch.commit().unwrap();
    Timestamp::now()
}

fn rows(directory: &Path) -> [i64; 5] {
    let database = rusqlite::Connection::open(directory.join("pathprobe.db")).unwrap();
    ["pathways", "steps", "labels", "turns", "messages"].map(|table| {
        database.query_row(&format!("SELECT count(*) FROM {table}"), [], |row| row.get(0)).unwrap()
    })
}

#[test]
fn a_pathway_goes_whole_by_its_last_step_with_what_only_it_has() {
    let directory = tempfile::tempdir().unwrap();
    let (mut store, mut retention) = (begin(directory.path()).0, Retention::new(HOUR, u64::MAX));
    add(&mut store, 1, 10, "long-lived");
    let cut = add(&mut store, 2, 20, "short-lived");
    let end = add(&mut store, 3, 10, "long-lived");
    assert_eq!(retention.sweep(&mut store, end, HOUR).unwrap(), Swept::default());
    assert_eq!(store.deleted_up_to().unwrap(), None);

    assert_eq!(
        retention.sweep(&mut store, cut + HOUR, HOUR).unwrap(),
        Swept { for_age: 1, for_size: 0 }
    );
    assert_eq!(
        (rows(directory.path()), store.deleted_up_to().unwrap()),
        ([1, 2, 2, 3, 5], Some(cut))
    );
    let kept = store.pathway(Id(10), Content::All).unwrap();
    assert_eq!(kept.steps[0].llm.as_ref().unwrap().input.as_ref().unwrap()[0].content, "shared");

    // The linker still knows the step that has gone.
    let batch = store.batch(1).unwrap();
    let edge = Edge { from: Id(2), to: Id(4), evidence: Evidence::Continues };
    batch
        .add_step(step(4), &links(Id(10), &[Id(20)], &[edge]))
        .and_then(|_| batch.commit())
        .unwrap();
    assert_eq!(store.pathway(Id(10), Content::All).unwrap().edges, []);
    retention.sweep(&mut store, end + HOUR * 2, HOUR).unwrap();
    assert_eq!(rows(directory.path()), [0; 5]);
    drop(store);
    let bytes = fs::read(directory.path().join("pathprobe.db")).unwrap();
    assert!(!String::from_utf8_lossy(&bytes).contains("-lived"));
}

#[test]
fn past_its_size_the_oldest_go_and_the_file_shrinks() {
    let directory = tempfile::tempdir().unwrap();
    let (mut store, limit) = (begin(directory.path()).0, 4 << 20);
    (1..=400).for_each(|number| _ = add(&mut store, number, number, &"x".repeat(50_000)));
    let swept = Retention::new(HOUR, limit).sweep(&mut store, Timestamp::now(), HOUR).unwrap();
    assert_eq!(
        store.pathway_ids(None).unwrap(),
        (swept.for_size + 1..=400).map(Id).collect::<Vec<_>>()
    );
    drop(store);
    let size = fs::metadata(directory.path().join("pathprobe.db")).unwrap().len();
    assert!((limit * 9 / 10..=limit * 17 / 16).contains(&size), "{size}");
}

#[test]
fn a_feed_gives_each_step_once_when_its_pathway_is_quiet_or_has_waited_long() {
    let directory = tempfile::tempdir().unwrap();
    let (mut store, mut feed) = (begin(directory.path()).0, Feed::default());
    let mut take = |store: &Store, now, delay| {
        let due = feed.due(store, (now, delay), 100).unwrap();
        due.iter().for_each(|instalment| feed.done(instalment));
        feed = serde_json::from_str(&serde_json::to_string(&feed).unwrap()).unwrap();
        let numbers = |ids: &[Id]| ids.iter().map(|id| id.0).collect::<Vec<_>>();
        (
            json!(
                due.iter().map(|it| [numbers(&it.earlier), numbers(&it.new)]).collect::<Vec<_>>()
            ),
            feed.missed,
        )
    };
    add(&mut store, 1, 10, "");
    let first = add(&mut store, 2, 20, "");
    let second = add(&mut store, 3, 10, "");
    assert_eq!(take(&store, first + HOUR, HOUR).0, json!([[[], [2]]]));
    assert_eq!(take(&store, second + HOUR, HOUR).0, json!([[[], [1, 3]]]));

    add(&mut store, 4, 10, "");
    std::thread::sleep(Duration::from_secs(1));
    let last = add(&mut store, 5, 10, "");
    assert_eq!(take(&store, last, Duration::from_millis(99)).0, json!([[[1, 3], [4, 5]]]));

    let last = add(&mut store, 6, 30, "");
    Retention::new(HOUR, u64::MAX).sweep(&mut store, last + HOUR, HOUR).unwrap();
    let last = add(&mut store, 7, 40, "");
    assert_eq!(take(&store, last + HOUR, HOUR), (json!([[[], [7]]]), 1));
}
