//! What a check of signatures found, in words.

use jiff::Timestamp;
use pathprobe_export::{
    html::{State, Verification},
    missed::{problems_of_run, provenance},
    words::count,
};
use pathprobe_model::{Id, Outage};
use pathprobe_store::{Error, Store, Verified};

/// Of a longer list, the latest are given. `verify --json` has them all.
const MAX_LISTED: usize = 10;

type Facts = Vec<(&'static str, String)>;

pub fn of_pathway(store: &Store, id: Id) -> Result<Verification, Error> {
    let (state, headline, mut facts) = match store.verify_pathway(id) {
        Ok(found) if found.unsigned_entries > 0 => (
            State::Unsigned,
            "Not yet signed in full: its latest entries are newer than the last checkpoint"
                .to_owned(),
            signatures(&found),
        ),
        Ok(found) => {
            let facts = [signatures(&found), coverage(&found)].concat();
            (State::Verified, "Verified: this pathway is as it was signed".to_owned(), facts)
        }
        Err(Error::Refused(why)) => (State::Unsigned, format!("Not yet signed: {why}"), Vec::new()),
        Err(error @ (Error::Altered(_) | Error::Damaged(_))) => {
            (State::Altered, format!("ALTERED: {error}"), Vec::new())
        }
        Err(other) => return Err(other),
    };
    facts.extend(store.hold_on(id)?.map(|hold| ("legal hold", format!("hold {hold} covers it"))));
    Ok(Verification { state, headline, facts })
}

/// Who signed, and up to when.
pub fn signatures(found: &Verified) -> Facts {
    let mut facts = Facts::new();
    facts.extend(found.sha256.clone().map(|sha256| ("bundle", sha256)));
    let checked = if found.signer_checked { "checked" } else { "NOT checked against a known key" };
    facts.extend(found.signers.last().map(|key| ("signer", format!("{key}, {checked}"))));
    facts.extend(found.signers.iter().rev().skip(1).map(|key| ("earlier key", key.clone())));
    if found.lost_keys > 0 {
        facts.push((
            "lost keys",
            format!("{} did not vouch for the next", count(found.lost_keys, "key")),
        ));
    }
    if let (Some(mark), Some(time)) = (&found.last_checkpoint, found.as_of) {
        facts.push(("checkpoint", format!("{mark}, of {}", date(time))));
    }
    if found.confirmed_checkpoints > 0 {
        facts.push((
            "confirmed",
            format!(
                "{} of {} are as kept outside",
                found.confirmed_checkpoints,
                count(found.checkpoints, "checkpoint")
            ),
        ));
    }
    facts
}

/// What it has, and what it is proved to have.
pub fn contents(found: &Verified) -> Facts {
    let (pathways, steps) = (count(found.pathways, "pathway"), count(found.steps, "step"));
    let mut facts =
        vec![("contents", format!("{pathways} with {steps}; entries: {}", found.entries))];
    if found.sha256.is_some() {
        facts.push((
            "complete",
            found.range.map_or("each pathway's steps, and the gaps and outages of its time; log lines are not proved so".to_owned(), |range| {
                let since = range.since.map_or("the store's beginning".to_owned(), date);
                let until = range.until.map(date).unwrap_or_default();
                format!("nothing that was stored is left out, from {since} to {until}")
            }),
        ));
    }
    if found.unsigned_entries > 0 {
        facts.push((
            "unsigned",
            format!("entries after the last checkpoint: {}", found.unsigned_entries),
        ));
    }
    facts
}

/// Where it was recorded, and all that is known to be missing.
pub fn coverage(found: &Verified) -> Facts {
    let mut facts = Facts::new();
    if found.open_pathways > 0 {
        facts.push((
            "open",
            format!("{} may have had later steps", count(found.open_pathways, "pathway")),
        ));
    }
    for (number, run) in found.runs.iter().rev().take(MAX_LISTED).rev() {
        let content = if run.content { "with" } else { "without" };
        facts.push((
            "recorded",
            format!(
                "run {number} on {}, Linux {}, pathprobe {}, {content} content: {}",
                run.host, run.kernel, run.version, run.scope
            ),
        ));
        facts.extend(run.bundle.iter().map(|bundle| ("imported from", provenance(bundle))));
        facts.extend(
            problems_of_run(run).into_iter().map(|it| ("missed", format!("in run {number}, {it}"))),
        );
    }
    add_latest(&mut facts, "outage", &found.outages, |Outage { kind, start, end, detail }| {
        let end = end.map_or("with no end yet".to_owned(), |end| format!("to {}", date(end)));
        format!("{} from {} {end}: {detail}", kind.name(), date(*start))
    });
    add_latest(&mut facts, "gap", &found.gaps, |gap| {
        format!(
            "run {} missed something between {} and {}",
            gap.run,
            date(gap.since),
            date(gap.until)
        )
    });
    add_latest(&mut facts, "erased", &found.erasures, |note| {
        let entries = note.entries.len();
        format!("on {} by {}, for {}; entries: {entries}", date(note.time), note.by, note.cause)
    });
    add_latest(&mut facts, "config", &found.config_changes, |note| {
        let time = note["time"].as_str().and_then(|it| it.parse().ok()).map(date);
        format!("from {}: {}", time.unwrap_or_default(), note["settings"])
    });
    let whole_from = found.retention.as_ref().and_then(|cut| cut.whole_from);
    facts.extend(
        whole_from
            .map(|it| ("retention", format!("it has deleted pathways from before {}", date(it)))),
    );
    facts
}

fn add_latest<T>(facts: &mut Facts, label: &'static str, all: &[T], words: impl Fn(&T) -> String) {
    let (earlier, latest) = all.split_at(all.len().saturating_sub(MAX_LISTED));
    if !earlier.is_empty() {
        facts.push((
            label,
            format!("{} earlier; `pathprobe verify --json` lists them", earlier.len()),
        ));
    }
    facts.extend(latest.iter().map(|it| (label, words(it))));
}

fn date(time: Timestamp) -> String {
    time.strftime("%F %T UTC").to_string()
}
