//! Reading runs, pathways and connections back.

use std::{
    collections::{BTreeMap, BTreeSet, HashSet},
    time::Duration,
};

use jiff::Timestamp;
use pathprobe_model::{
    Anchor, BootTime, Connection, Edge, Evidence, Id, Message, Pathway, Run, Step,
};
use rusqlite::params;

use crate::{Error, Query, Store, messages, runs, said::Said, timestamp, write::Topical};

/// While its run goes on, a pathway may still get its next step for this long.
pub(crate) const OPEN_FOR: Duration = Duration::from_secs(600);

/// How much of each model call is loaded.
#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Content {
    /// Inputs are left out: every turn of a conversation repeats all the turns before it.
    Outputs,
    All,
}

type Part = Option<i64>;
type Row = (String, Part, Part, Part, Part, bool, i64, Option<String>);

impl Store {
    /// Every run, or the one with `number`, oldest first.
    pub fn runs(&self, number: Option<u64>) -> Result<Vec<(u64, Run)>, Error> {
        let mut select = self
            .database
            .prepare_cached("SELECT id, body FROM runs WHERE ?1 IS NULL OR id = ?1 ORDER BY id")?;
        let rows = select.query_map([number.map(|number| number as i64)], |row| {
            <(i64, String)>::try_from(row)
        })?;
        let parse = |row: rusqlite::Result<(i64, String)>| {
            let (id, body) = row?;
            Ok((id as u64, serde_json::from_str(&body)?))
        };
        let runs = rows.map(parse).collect::<Result<Vec<_>, Error>>()?;
        match number {
            Some(number) if runs.is_empty() => Err(Error::UnknownRun(number)),
            _ => Ok(runs),
        }
    }

    /// The pathways with a step in one run, or all, in the order in which they began.
    pub fn pathway_ids(&self, run: Option<u64>) -> Result<Vec<Id>, Error> {
        let mut ids = Vec::new();
        self.each_pathway(run, |id, _| {
            ids.push(id);
            Ok::<_, Error>(())
        })?;
        Ok(ids)
    }

    /// The same one at a time, each with the time at which it began.
    pub fn each_pathway<E: From<Error>>(
        &self,
        run: Option<u64>,
        mut visit: impl FnMut(Id, Timestamp) -> Result<(), E>,
    ) -> Result<(), E> {
        let query = match run {
            Some(_) => {
                "SELECT id, began_ns FROM pathways WHERE id IN (
                 SELECT root FROM steps JOIN pathways ON pathways.id = pathway WHERE steps.run = ?
             ) ORDER BY run, start_ns, id"
            }
            None => "SELECT id, began_ns FROM pathways WHERE id = root ORDER BY run, start_ns, id",
        };
        if run.is_some() {
            self.runs(run)?;
        }
        let mut select = self.database.prepare(query).map_err(Error::from)?;
        let run = rusqlite::params_from_iter(run.map(|run| run as i64));
        for row in select.query_map(run, |row| row.try_into()).map_err(Error::from)? {
            let (id, began): (String, i64) = row.map_err(Error::from)?;
            visit(parse_id(&id)?, timestamp(began)?)?;
        }
        Ok(())
    }

    /// The pathways with a step that has this request id, response id or business key.
    pub fn labelled(&self, label: &str) -> Result<HashSet<Id>, Error> {
        let query =
            "SELECT root FROM labels JOIN pathways ON pathways.id = pathway WHERE label = ?";
        let mut select = self.database.prepare_cached(query)?;
        select.query_map([label], |row| row.get::<_, String>(0))?.map(|id| parse_id(&id?)).collect()
    }

    /// The pathway that has, had, or holds a step with, an id that starts with `prefix`.
    pub fn resolve(&self, prefix: &str) -> Result<Id, Error> {
        let start = prefix.trim().to_ascii_lowercase();
        if start.is_empty() || !start.bytes().all(|byte| byte.is_ascii_hexdigit()) {
            return Err(Error::UnknownId(prefix.to_owned()));
        }
        // A pathway's id wins over a step's, so that what `list` shows can be shortened freely.
        for query in [
            "SELECT DISTINCT root FROM pathways WHERE id BETWEEN ?1 AND ?1 || 'g' AND id = root LIMIT 4",
            "SELECT root FROM pathways WHERE id BETWEEN ?1 AND ?1 || 'g'
             UNION SELECT root FROM steps JOIN pathways ON pathways.id = steps.pathway
             WHERE steps.id BETWEEN ?1 AND ?1 || 'g' LIMIT 4",
        ] {
            let mut select = self.database.prepare(query)?;
            let found = select
                .query_map([&start], |row| row.get(0))?
                .collect::<Result<Vec<String>, _>>()?;
            match found.as_slice() {
                [] => {}
                [one] => return parse_id(one),
                _ => {
                    return Err(Error::AmbiguousId {
                        prefix: prefix.to_owned(),
                        found: found.join(", "),
                    });
                }
            }
        }
        Err(Error::UnknownId(prefix.to_owned()))
    }

    /// `id` comes from [`Store::pathway_ids`] or [`Store::resolve`].
    pub fn pathway(&self, id: Id, content: Content) -> Result<Pathway, Error> {
        self.pathway_and_context(id, content).map(|(pathway, _)| pathway)
    }

    /// With the entries of the log lines and samples that were joined to it.
    pub(crate) fn pathway_and_context(
        &self,
        id: Id,
        content: Content,
    ) -> Result<(Pathway, Vec<i64>), Error> {
        let root = id.to_string();
        // Its run and its start come from its steps, which the chain covers.
        let (steps, runs) = self.steps(&root, content)?;
        let (&run, first) =
            runs.first().zip(steps.first()).ok_or(Error::UnknownId(root.clone()))?;
        let anchor = anchor(&self.database, run, first.span.start.0 as i64)?;
        let host = self.database.row("SELECT body ->> 'host' FROM runs WHERE id = ?", [run])?;
        let (host,) = host.ok_or(Error::UnknownRun(run as u64))?;
        // The linker may have known of steps that were deleted, or could not be stored.
        let (mut edges, ids) =
            (self.edges(&root)?, HashSet::<Id>::from_iter(steps.iter().map(|it| it.id)));
        edges.retain(|edge| ids.contains(&edge.from) && ids.contains(&edge.to));
        let mut pathway =
            Pathway { id, run: run as u64, host, anchor, steps, edges, ..Pathway::default() };
        pathway.is_open = anchor.wall_time(pathway.span().end + OPEN_FOR) > Timestamp::now()
            && !runs::has_ended(&self.database, *runs.last().unwrap_or(&run))?;
        let query = "SELECT pathway, body FROM pathways JOIN entries ON pathway = pathways.id
                     WHERE root = ? AND kind = 'finding' ORDER BY number";
        let mut latest = BTreeMap::new();
        for (own, body) in self.database.rows::<(String, String)>(query, [&root])? {
            let Topical { topic, finding } = serde_json::from_str(&body)?;
            latest.insert((own, topic), finding);
        }
        pathway.raised = latest.into_values().collect();
        let context = self.surround(&mut pathway, &serde_json::to_string(&runs)?)?;
        Ok((pathway, context))
    }

    /// The messages of one model call's request, if they were stored.
    pub fn input(&self, step: Id) -> Result<Option<Vec<Message>>, Error> {
        let mut select = self.database.prepare_cached("SELECT input FROM steps WHERE id = ?")?;
        let last: Option<i64> = select.query_row([step.to_string()], |row| row.get(0))?;
        last.map(|last| messages::get_list(&self.database, last)).transpose()
    }

    /// Calls `visit` with each connection of one run or of all.
    pub fn connections(
        &self,
        run: Option<u64>,
        mut visit: impl FnMut(Connection),
    ) -> Result<(), Error> {
        let mut select = self.database.prepare("SELECT body FROM connections WHERE run = ?")?;
        for (number, _) in self.runs(run)? {
            for body in select.query_map([number as i64], |row| row.get::<_, String>(0))? {
                visit(serde_json::from_str(&body?)?);
            }
        }
        Ok(())
    }

    /// With the runs that they are from.
    fn steps(&self, root: &str, content: Content) -> Result<(Vec<Step>, BTreeSet<i64>), Error> {
        let mut select = self.database.prepare_cached(
            "SELECT body, input, output, defined, said, erasure IS NOT NULL, steps.run,
                 (SELECT agent FROM aliases WHERE name = body ->> 'agent')
             FROM steps JOIN pathways ON pathways.id = steps.pathway WHERE root = ?",
        )?;
        let (mut steps, mut runs) = (Vec::new(), BTreeSet::new());
        for row in select.query_map([root], |row| row.try_into())? {
            let (body, input, output, defined, said, is_erased, run, alias): Row = row?;
            let mut step = whole_step(&self.database, &body, said)?;
            (step.agent, step.is_erased) = (alias.unwrap_or(step.agent), is_erased);
            runs.insert(run);
            if let Some(llm) = &mut step.llm {
                if let (Some(last), Content::All) = (input, content) {
                    llm.input = Some(messages::get_list(&self.database, last)?);
                }
                if let (Some(id), Content::All) = (defined, content) {
                    llm.definitions = messages::get(&self.database, id)?;
                }
                if let Some(id) = output {
                    let message: Message = messages::get(&self.database, id)?;
                    (llm.output_text, llm.tool_calls) = (Some(message.content), message.tool_calls);
                }
            }
            steps.push(step);
        }
        steps.sort_by_key(|step| (step.span.start, step.id));
        Ok((steps, runs))
    }

    pub(crate) fn edges(&self, root: &str) -> Result<Vec<Edge>, Error> {
        let mut select = self.database.prepare_cached(
            "SELECT source, target, evidence FROM edges JOIN pathways ON pathways.id = edges.pathway WHERE root = ?",
        )?;
        let parse = |row: rusqlite::Result<(String, String, String)>| {
            let (from, to, name) = row?;
            let evidence = Evidence::named(&name)
                .ok_or(Error::Damaged(format!("unknown evidence {name:?}")))?;
            Ok(Edge { from: parse_id(&from)?, to: parse_id(&to)?, evidence })
        };
        select.query_map([root], |row| row.try_into())?.map(parse).collect()
    }
}

/// The last anchor before `time`, else the run's first.
pub(crate) fn anchor(
    database: &rusqlite::Connection,
    run: i64,
    time: i64,
) -> Result<Anchor, Error> {
    let query = "SELECT boot_ns, wall_ns FROM anchors WHERE run = ?1 AND boot_ns = coalesce(
                     (SELECT max(boot_ns) FROM anchors WHERE run = ?1 AND boot_ns <= ?2),
                     (SELECT min(boot_ns) FROM anchors WHERE run = ?1))";
    let found: Option<(i64, i64)> = database.row(query, params![run, time])?;
    let (boot, wall) = found.ok_or_else(|| Error::Damaged(format!("run {run} has no anchor")))?;
    Ok(Anchor { boot: BootTime(boot as u64), wall: timestamp(wall)? })
}

/// A stored step with all but its messages.
pub(crate) fn whole_step(
    database: &rusqlite::Connection,
    body: &str,
    said: Option<i64>,
) -> Result<Step, Error> {
    let mut step: Step = serde_json::from_str(body)?;
    if let Some(id) = said {
        messages::get::<Said>(database, id)?.restore(&mut step);
    }
    Ok(step)
}

pub(crate) fn parse_id(text: &str) -> Result<Id, Error> {
    text.parse().map_err(|error| Error::Damaged(format!("{text:?}: {error}")))
}
