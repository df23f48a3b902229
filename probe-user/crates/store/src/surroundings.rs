//! Log lines and cgroup samples. They are stored by time, and joined to a pathway when it is read.

use std::{collections::BTreeSet, time::Duration};

use pathprobe_model::{LogLine, Pathway, Resources, Span, Usage};
use rusqlite::params;

use crate::{
    Batch, Error, Query, Store,
    chain::{Head, Kind, Times, content_digest},
    messages::{self, Stored},
    nanoseconds,
    read::anchor,
};

/// A line may be written this long before a pathway's first request, or be read this long after
/// its end.
const LOG_MARGIN: Duration = Duration::from_millis(500);
/// A sample further from the pathway says nothing of it.
const SAMPLE_MARGIN: Duration = Duration::from_secs(2);
/// Of more lines, those that report a fault are kept first.
const MAX_LOGS: usize = 1000;

impl Batch<'_> {
    pub fn add_log(&self, mut line: LogLine) -> Result<(), Error> {
        let text = line.text.take().map(|text| messages::put(&self.transaction, &text));
        self.add_log_facts(&line, text.transpose()?).map(drop)
    }

    /// Stores a line whose text has been taken out and stored. Returns its entry.
    pub(crate) fn add_log_facts(&self, line: &LogLine, text: Option<Stored>) -> Result<i64, Error> {
        let pid = line.pid.filter(|_| !line.fault.is_some_and(|fault| fault.is_host_wide()));
        let content = content_digest([None, None, None, text.map(|text| text.digest)]);
        let at = nanoseconds(
            anchor(&self.transaction, self.run, line.time.0 as i64)?.wall_time(line.time),
        );
        let (run, times) = (Some(self.run), Some(Times(at, at)));
        let head = Head { run, times, content: Some(content), ..Head::of(Kind::Log) };
        let (body, said) = (serde_json::to_string(line)?, text.map(|text| text.id));
        let (entry, time) = (self.append(head, &body)?, line.time.0 as i64);
        let values = params![entry, self.run, time, pid, line.fault.is_none(), said, content, body];
        self.execute("INSERT INTO logs VALUES (?, ?, ?, ?, ?, ?, ?, NULL, ?)", values)
            .map(|()| entry)
    }

    pub fn add_usage(&self, usage: &Usage) -> Result<(), Error> {
        let values = params![
            self.next_entry()?,
            self.run,
            usage.cgroup,
            usage.time.0 as i64,
            serde_json::to_string(usage)?
        ];
        self.execute("INSERT INTO usage VALUES (?, ?, ?, ?, ?) ON CONFLICT DO NOTHING", values)?;
        self.append_row(Head { run: Some(self.run), ..Head::of(Kind::Usage) })
    }
}

impl Store {
    /// `runs` is a JSON list of those that the pathway has steps in. Returns the entries that it took.
    pub(crate) fn surround(&self, pathway: &mut Pathway, runs: &str) -> Result<Vec<i64>, Error> {
        let (Span { start, end }, mut entries) = (pathway.span(), Vec::new());
        let (lines, total) = self.lines_of(pathway, runs, MAX_LOGS as i64)?;
        pathway.logs_omitted = total.saturating_sub(MAX_LOGS as u64);
        for entry in lines {
            let query = "SELECT body, said FROM logs WHERE entry = ?";
            let Some((body, said)) = self.database.row::<(String, Option<_>)>(query, [entry])?
            else {
                continue;
            };
            let text = said.map(|id| messages::get(&self.database, id)).transpose()?;
            pathway.logs.push(LogLine { text, ..serde_json::from_str(&body)? });
            entries.push(entry);
        }

        let processes = pathway.steps.iter().filter_map(|step| step.process.as_ref());
        let cgroups: BTreeSet<&String> =
            processes.filter_map(|it| it.origin.cgroup.as_ref()).collect();
        let mut select = self.database.prepare_cached(
            "WITH own AS NOT MATERIALIZED (
                 SELECT entry, time_ns, body FROM usage WHERE run IN (SELECT value FROM json_each(?1)) AND cgroup = ?2
             ) SELECT entry, body FROM own WHERE time_ns
                 BETWEEN coalesce((SELECT max(time_ns) FROM own WHERE time_ns BETWEEN ?3 - ?5 AND ?3), ?3)
                 AND coalesce((SELECT min(time_ns) FROM own WHERE time_ns BETWEEN ?4 AND ?4 + ?5), ?4)
             ORDER BY time_ns",
        )?;
        for cgroup in cgroups {
            let values = params![
                runs,
                cgroup,
                start.0 as i64,
                end.0 as i64,
                SAMPLE_MARGIN.as_nanos() as i64
            ];
            let mut samples: Vec<Usage> = Vec::new();
            for row in select.query_map(values, |row| <(i64, String)>::try_from(row))? {
                let (entry, body) = row?;
                samples.push(serde_json::from_str(&body)?);
                entries.push(entry);
            }
            pathway.resources.extend(Resources::over(&samples));
        }
        Ok(entries)
    }

    /// The entries of at most `limit` of a pathway's log lines, in order of time, and how many it has.
    pub(crate) fn lines_of(
        &self,
        pathway: &Pathway,
        runs: &str,
        limit: i64,
    ) -> Result<(Vec<i64>, u64), Error> {
        let Span { start, end } = pathway.span();
        let commands = pathway.steps.iter().filter_map(|step| Some(step.exec.as_ref()?.pid));
        let pids: BTreeSet<u32> =
            pathway.steps.iter().filter_map(|step| step.pid()).chain(commands).collect();
        let query = "SELECT time_ns, entry, count(*) OVER () FROM logs
                     WHERE run IN (SELECT value FROM json_each(?)) AND time_ns BETWEEN ? AND ?
                         AND (pid IS NULL OR +pid IN (SELECT value FROM json_each(?)))
                     ORDER BY rank, time_ns LIMIT ?";
        let [from, until] = [start - LOG_MARGIN, end + LOG_MARGIN].map(|time| time.0 as i64);
        let values = params![runs, from, until, serde_json::to_string(&pids)?, limit];
        let mut lines: Vec<(i64, i64, i64)> = self.database.rows(query, values)?;
        lines.sort_unstable();
        Ok((
            lines.iter().map(|line| line.1).collect(),
            lines.first().map_or(0, |line| line.2 as u64),
        ))
    }
}
