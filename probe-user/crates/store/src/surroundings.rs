//! Log lines and cgroup samples. They are stored by time, and joined to a pathway when it is read.

use std::{collections::BTreeSet, time::Duration};

use pathprobe_model::{LogLine, Pathway, Resources, Span, Usage};
use rusqlite::params;

use crate::{Batch, Error, Store};

/// A line may be written this long before a pathway's first request, or be read this long after
/// its end.
const LOG_MARGIN: Duration = Duration::from_millis(500);
/// A sample further from the pathway says nothing of it.
const SAMPLE_MARGIN: Duration = Duration::from_secs(2);
/// Of more lines, those that report a fault are kept first.
const MAX_LOGS: usize = 1000;

impl Batch<'_> {
    pub fn add_log(&self, line: &LogLine) -> Result<(), Error> {
        let pid = line.pid.filter(|_| !line.fault.is_some_and(|fault| fault.is_host_wide()));
        let values = params![
            self.stored,
            self.run,
            line.time.0 as i64,
            pid,
            line.fault.is_none(),
            serde_json::to_string(line)?
        ];
        self.execute("INSERT INTO logs VALUES (?, ?, ?, ?, ?, ?)", values)
    }

    pub fn add_usage(&self, usage: &Usage) -> Result<(), Error> {
        let values = params![
            self.stored,
            self.run,
            usage.cgroup,
            usage.time.0 as i64,
            serde_json::to_string(usage)?
        ];
        self.execute("INSERT INTO usage VALUES (?, ?, ?, ?, ?) ON CONFLICT DO NOTHING", values)
    }
}

impl Store {
    /// `runs` is a JSON list of those that the pathway has steps in.
    pub(crate) fn surround(&self, pathway: &mut Pathway, runs: &str) -> Result<(), Error> {
        let Span { start, end } = pathway.span();
        let commands = pathway.steps.iter().filter_map(|step| Some(step.exec.as_ref()?.pid));
        let pids: BTreeSet<u32> =
            pathway.steps.iter().filter_map(|step| step.pid()).chain(commands).collect();
        let mut select = self.database.prepare_cached(
            "SELECT body, total FROM logs JOIN (
                 SELECT rowid AS line, count(*) OVER () AS total FROM logs
                 WHERE run IN (SELECT value FROM json_each(?)) AND time_ns BETWEEN ? AND ?
                     AND (pid IS NULL OR +pid IN (SELECT value FROM json_each(?)))
                 ORDER BY rank, time_ns LIMIT ?
             ) ON logs.rowid = line ORDER BY time_ns, line",
        )?;
        let [from, until] = [start - LOG_MARGIN, end + LOG_MARGIN].map(|time| time.0 as i64);
        let values = params![runs, from, until, serde_json::to_string(&pids)?, MAX_LOGS as i64];
        for row in select.query_map(values, |row| <(String, i64)>::try_from(row))? {
            let (body, total) = row?;
            pathway.logs.push(serde_json::from_str(&body)?);
            pathway.logs_omitted = (total as u64).saturating_sub(MAX_LOGS as u64);
        }

        let processes = pathway.steps.iter().filter_map(|step| step.process.as_ref());
        let cgroups: BTreeSet<&String> =
            processes.filter_map(|it| it.origin.cgroup.as_ref()).collect();
        let mut select = self.database.prepare_cached(
            "WITH own AS NOT MATERIALIZED (
                 SELECT time_ns, body FROM usage WHERE run IN (SELECT value FROM json_each(?1)) AND cgroup = ?2
             ) SELECT body FROM own WHERE time_ns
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
            let bodies = select.query_map(values, |row| row.get::<_, String>(0))?;
            let samples = bodies.map(|body| Ok(serde_json::from_str(&body?)?));
            pathway
                .resources
                .extend(Resources::over(&samples.collect::<Result<Vec<Usage>, Error>>()?));
        }
        Ok(())
    }
}
