//! What is said of the whole store: the CERT figures and their scores, and what was not captured.

use axum::{
    body::{Body, to_bytes},
    extract::{RawQuery, State},
    http::StatusCode,
};
use jiff::Timestamp;
use pathprobe_cert::{Keyed, Options, Report, Scorer, Scores};
use pathprobe_export::missed::problems_of_run;
use pathprobe_query::{
    coordination::{MAX_STEPS, Recent, fitting_window},
    times,
};
use pathprobe_store::{Score, Store};
use serde_json::json;

use super::{Answer, Failure, aside, json, limit, number, parameters, reading, unknown};
use crate::access::Served;

const MAX_SCORES_BYTES: usize = 2 << 20;

pub async fn cert(State(served): State<Served>, RawQuery(query): RawQuery) -> Answer {
    let (mut since, mut window, mut scorer) = (None, None, None);
    parameters(query, |name, value| {
        match (name, value) {
            ("since", _) => since = Some(times::time(value)?),
            ("window", _) => window = Some(times::length(value)?),
            ("scorer", "wire") => scorer = Some(Scorer::WireSuccess),
            ("scorer", "stored") => scorer = Some(Scorer::Stored),
            ("scorer", _) => return Err("give wire or stored".to_owned()),
            _ => unknown()?,
        }
        Ok(())
    })?;
    reading(served, move |store, site| {
        let scorer = match scorer {
            Some(named) => named,
            None if store.scores(Some(MAX_STEPS))?.is_empty() => Scorer::WireSuccess,
            None => Scorer::Stored,
        };
        let (category_key, start) = (&site.category_key, since.unwrap_or(Timestamp::UNIX_EPOCH));
        let data = Recent { since: start, scorer, category_key, is_discreet: false }.data(store)?;
        let mut options = Options::new(scorer);
        options.alpha = site.alpha.unwrap_or(options.alpha);
        options.selection.since = since;
        options.window = window.or_else(|| Some(fitting_window(&data)));
        let report =
            Report::new(&data, &options, &mut |_| Ok(Vec::new())).map_err(Failure::wrong)?;
        let steps_limit = (store.last_step()? > MAX_STEPS.into()).then_some(MAX_STEPS);
        json(&json!({ "report": report, "steps_limit": steps_limit }))
    })
    .await
}

pub async fn add_scores(State(served): State<Served>, body: Body) -> Answer {
    let bytes = to_bytes(body, MAX_SCORES_BYTES).await.map_err(|_| {
        let why = format!("send at most {} MiB of scores at a time", MAX_SCORES_BYTES >> 20);
        Failure::new(StatusCode::PAYLOAD_TOO_LARGE, why)
    })?;
    aside(served, move |site| {
        let Scores::ById(rows) = Scores::parse(&bytes, false).map_err(Failure::wrong)? else {
            return Err(Failure::wrong(
                "give each score with the `id` of a pathway, a step or a response",
            ));
        };
        let score = |Keyed { id, category, score, .. }| Score {
            id,
            category: category.as_deref().map(str::to_owned),
            score,
        };
        let scores: Vec<Score> = rows.into_iter().map(score).collect();
        Store::change(&site.store)?.add_scores(&scores)?;
        json(&json!({ "stored": scores.len() }))
    })
    .await
}

/// Both lists are paged together, the newest first.
pub async fn coverage(State(served): State<Served>, RawQuery(query): RawQuery) -> Answer {
    let (mut skipped, mut most) = (0, 50);
    parameters(query, |name, value| {
        match name {
            "cursor" => skipped = number(value)?,
            "limit" => most = limit(value)?,
            _ => unknown()?,
        }
        Ok(())
    })?;
    reading(served, move |store, _| {
        let (runs, outages, end) = (store.runs(None)?, store.outages()?, skipped.saturating_add(most));
        let shown = runs.iter().rev().skip(skipped).take(most);
        let shown = shown.map(|(number, run)| json!({ "run": number, "record": run, "problems": problems_of_run(run) }));
        json(&json!({
            "runs": Vec::from_iter(shown),
            "outages": Vec::from_iter(outages.iter().rev().skip(skipped).take(most)),
            "deleted_up_to": store.deleted_up_to()?,
            "next": (runs.len().max(outages.len()) > end).then(|| end.to_string()),
        }))
    })
    .await
}

/// It is cheap, for a client to learn that there is something new.
pub async fn state(State(served): State<Served>) -> Answer {
    reading(served, |store, _| {
        let (signed, entries) = store.signed_entries()?;
        let checkpoint = store.marks(None)?.pop().map(|(mark, _)| mark.to_string());
        let version = env!("CARGO_PKG_VERSION");
        json(&json!({ "version": version, "entries": entries, "signed_entries": signed, "checkpoint": checkpoint }))
    })
    .await
}
