//! The list of pathways, and each one in its forms.

use std::io::{self, Write};

use axum::{
    extract::{Path, RawQuery, State},
    http::header,
    response::IntoResponse,
};
use clap::ValueEnum;
use pathprobe_export::{
    jsonl::Record,
    otlp,
    transcript::{self, Said},
    view::View,
};
use pathprobe_model::Step;
use pathprobe_pathway::analyse;
use pathprobe_query::{
    Filter,
    export::{Export, Format},
    search::Search,
    verification,
};
use pathprobe_store::{Content, Error};
use serde_json::json;

use super::{Answer, Failure, json, limit, number, parameters, reading, unknown};
use crate::access::Served;

/// An export is made whole before it is sent, so that a slow reader cannot hold the store open.
const MAX_EXPORT: usize = 64 << 20;
/// A page of messages ends after the step that takes it past this.
const PAGE_BYTES: usize = 2 << 20;

struct Bounded(Vec<u8>);

pub async fn list(State(served): State<Served>, RawQuery(query): RawQuery) -> Answer {
    let mut search = Search { limit: 50, ..Search::default() };
    parameters(query, |name, value| {
        match name {
            "q" => search.words = Some(value.trim().to_owned()),
            "cursor" => search.before = Some(value.parse()?),
            "limit" => search.limit = limit(value)?,
            _ => search.filter.set(name, value)?,
        }
        Ok(())
    })?;
    search.filter.check().map_err(|why| Failure::wrong(why.replace("--", "")))?;
    reading(served, move |store, _| json(&search.page(store)?)).await
}

pub async fn record(State(served): State<Served>, Path(id): Path<String>) -> Answer {
    reading(served, move |store, _| {
        let pathway = store.pathway(store.resolve(&id)?, Content::All)?;
        json(&Record::new(&pathway, &analyse(&pathway)))
    })
    .await
}

pub async fn view(State(served): State<Served>, Path(id): Path<String>) -> Answer {
    reading(served, move |store, _| {
        let pathway = store.pathway(store.resolve(&id)?, Content::Outputs)?;
        json(&View::new(&pathway, &analyse(&pathway), store.timelines(pathway.id)?))
    })
    .await
}

pub async fn messages(
    State(served): State<Served>,
    Path(id): Path<String>,
    RawQuery(query): RawQuery,
) -> Answer {
    let (mut after, mut most) = (0, 50);
    parameters(query, |name, value| {
        match name {
            "cursor" => after = number(value)?,
            "limit" => most = limit(value)?,
            _ => unknown()?,
        }
        Ok(())
    })?;
    reading(served, move |store, _| {
        let pathway = store.pathway(store.resolve(&id)?, Content::Outputs)?;
        let with_input = |place: usize| -> Result<Step, Error> {
            let mut step = pathway.steps[place].clone();
            if let Some(llm) = &mut step.llm {
                llm.input = store.input(step.id)?;
            }
            Ok(step)
        };
        let (mut steps, mut bytes) = (Vec::new(), 0);
        for (place, earlier) in transcript::continued(&pathway).into_iter().enumerate().skip(after)
        {
            if steps.len() == most || bytes > PAGE_BYTES {
                return json(&json!({ "steps": steps, "next": place.to_string() }));
            }
            let said =
                Said::new(&with_input(place)?, earlier.map(with_input).transpose()?.as_ref());
            bytes += said.messages.iter().map(|message| message.content.len()).sum::<usize>();
            steps.push(said);
        }
        json(&json!({ "steps": steps, "next": null }))
    })
    .await
}

pub async fn verification(State(served): State<Served>, Path(id): Path<String>) -> Answer {
    reading(served, move |store, _| json(&verification::of_pathway(store, store.resolve(&id)?)?))
        .await
}

pub async fn export(
    State(served): State<Served>,
    Path(id): Path<String>,
    RawQuery(query): RawQuery,
) -> Answer {
    let mut format = Format::Jsonl;
    parameters(query, |name, value| match name {
        "format" => Format::from_str(value, true)
            .map(|named| format = named)
            .map_err(|_| "give jsonl, otlp, csv, html, pcapng or bundle".to_owned()),
        _ => unknown(),
    })?;
    reading(served, move |store, _| {
        let (ids, filter, mut file) =
            ([store.resolve(&id)?], Filter::default(), Bounded(Vec::new()));
        let otlp = otlp::Options::default();
        let export =
            Export { format, ids: &ids, run: None, filter: &filter, otlp, has_payload: false };
        let exported = export.write(store, &mut file, &|_, _| {})?;
        if exported.bundle.is_some_and(|bundle| bundle.unsigned_pathways > 0) {
            return Err(Failure::wrong(
                "its latest steps are not signed yet; try again in ten seconds",
            ));
        }
        if exported.packets == Some(0) {
            return Err(Failure::wrong("none of its packets is in the store"));
        }
        let name = format.to_possible_value().unwrap_or_default();
        let disposition =
            format!("attachment; filename=\"pathway-{}.{}\"", ids[0], name.get_name());
        let headers = [
            (header::CONTENT_TYPE, "application/octet-stream".to_owned()),
            (header::CONTENT_DISPOSITION, disposition),
        ];
        Ok((headers, file.0).into_response())
    })
    .await
}

impl Write for Bounded {
    fn write(&mut self, bytes: &[u8]) -> io::Result<usize> {
        if self.0.len() + bytes.len() > MAX_EXPORT {
            let why = format!("it is larger than {} MiB; use `pathprobe export`", MAX_EXPORT >> 20);
            return Err(io::Error::new(io::ErrorKind::FileTooLarge, why));
        }
        self.0.write(bytes)
    }

    fn flush(&mut self) -> io::Result<()> {
        Ok(())
    }
}
