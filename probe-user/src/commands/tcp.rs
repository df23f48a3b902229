//! `pathprobe tcp`: every connection in scope, HTTP or not, summed by process and peer.

use std::{collections::BTreeMap, io::Write};

use anyhow::Result;
use hdrhistogram::Histogram;
use pathprobe_model::{Connection, Id, Side, Traffic};
use pathprobe_store::Store;
use serde::{Serialize, Serializer};

use crate::{
    cli,
    terminal::{self, known, time},
};

/// Sums leave out the connections for which a figure is unknown, and are null if it is for all.
#[derive(Default, Serialize)]
struct Row {
    pid: Option<u32>,
    exe: Option<String>,
    service: Option<String>,
    side: Option<Side>,
    /// For a server, the clients' address without a port.
    peer: String,
    /// The port that a server was listening on.
    port: Option<u16>,
    #[serde(flatten)]
    single: Option<Single>,
    connections: u64,
    failed_connects: u64,
    connect_ms: Latencies,
    rtt_ms: Latencies,
    jitter_ms: Option<f64>,
    retransmits: Option<u64>,
    retransmits_received: Option<u64>,
    segments_out: Option<u64>,
    packets_in: Option<u64>,
    inbound_gaps: Option<u64>,
    inbound_gap_ms: Option<f64>,
    duplicates: Option<u64>,
    zero_windows_sent: Option<u64>,
    zero_windows_received: Option<u64>,
    resets_sent: u64,
    resets_received: u64,
    unread_ms: Option<f64>,
    bytes_acked: Option<u64>,
    bytes_received: Option<u64>,
    #[serde(skip)]
    jitter_ns_and_samples: (u64, u64),
}

#[derive(Serialize)]
struct Single {
    connection_id: Id,
    local: String,
    remote: String,
    traffic: Traffic,
    server_name: Option<String>,
}

/// In microseconds. The histogram is made for the second value: most rows have only one.
#[derive(Default)]
struct Latencies {
    longest: Option<u64>,
    histogram: Option<Histogram<u32>>,
}

pub fn run(out: &mut impl Write, options: &cli::Tcp, store: &Store) -> Result<()> {
    let mut rows = BTreeMap::new();
    store.connections(options.runs.run, |connection| {
        let row = Row::new(&connection, options.connections);
        let started = connection.process.as_ref().and_then(|process| process.started);
        let single = options.connections.then_some((connection.span.start, connection.id));
        let key = (single, started, row.pid, row.exe.clone(), row.peer.clone(), row.port);
        rows.entry(key).or_insert(row).add(&connection);
    })?;
    let rows: Vec<Row> = rows.into_values().collect();
    if options.format.json {
        return Ok(terminal::json(out, &rows)?);
    }
    if rows.is_empty() {
        terminal::tell("no TCP connection was recorded");
        return Ok(());
    }
    let header = [
        "PROCESS",
        ">PID",
        "PEER",
        ">CONNS",
        ">FAILED",
        ">CONNECT",
        ">RTT",
        ">MAX RTT",
        ">JITTER",
        ">RESENT",
        ">GAPS",
        ">GAP TIME",
        ">DUPS",
        ">ZERO WIN",
        ">RESETS",
        ">UNREAD",
    ];
    Ok(terminal::table(out, &header, rows.iter().map(Row::cells))?)
}

impl Row {
    fn new(connection: &Connection, is_single: bool) -> Row {
        let Connection { pid, side, local, remote, .. } = *connection;
        let (process, is_server) = (connection.process.as_ref(), side == Some(Side::Server));
        Row {
            pid,
            exe: process.map(|process| process.exe.clone()),
            service: process.map(|process| process.service.clone()),
            side,
            peer: if is_server { remote.ip().to_string() } else { remote.to_string() },
            port: is_server.then_some(local.port()),
            single: is_single.then(|| Single {
                connection_id: connection.id,
                local: local.to_string(),
                remote: remote.to_string(),
                traffic: connection.traffic,
                server_name: connection.server_name.clone(),
            }),
            ..Row::default()
        }
    }

    fn add(&mut self, connection: &Connection) {
        fn sum<T: Default + std::ops::AddAssign>(
            total: &mut Option<T>,
            more: Option<impl Into<T>>,
        ) {
            if let Some(more) = more {
                *total.get_or_insert_default() += more.into();
            }
        }
        let wire = connection.wire;
        self.connections += 1;
        self.failed_connects += u64::from(connection.failed);
        self.resets_sent += u64::from(connection.resets_sent);
        self.resets_received += u64::from(connection.resets_received);
        self.connect_ms.add(connection.connect_ms);
        self.rtt_ms.add(connection.rtt_ms);
        sum(&mut self.retransmits, connection.retransmits);
        sum(&mut self.segments_out, connection.segments_out);
        sum(&mut self.bytes_acked, connection.bytes_acked);
        sum(&mut self.bytes_received, connection.bytes_received);
        sum(&mut self.unread_ms, connection.unread_ms);
        sum(&mut self.inbound_gap_ms, connection.inbound_gap_ms);
        sum(&mut self.packets_in, wire.map(|wire| wire.packets_in));
        sum(&mut self.inbound_gaps, wire.map(|wire| wire.inbound_gaps));
        sum(&mut self.retransmits_received, wire.and_then(|wire| wire.retransmits_received));
        sum(&mut self.duplicates, wire.map(|wire| wire.duplicates));
        sum(&mut self.zero_windows_sent, wire.map(|wire| wire.zero_windows_sent));
        sum(&mut self.zero_windows_received, wire.map(|wire| wire.zero_windows_received));
        let (nanoseconds, samples) = &mut self.jitter_ns_and_samples;
        *nanoseconds += wire.map_or(0, |wire| wire.jitter_sum_ns);
        *samples += wire.map_or(0, |wire| wire.jitter_samples.into());
        self.jitter_ms =
            nanoseconds.checked_div(*samples).map(|mean| (mean / 1000) as f64 / 1000.0);
    }

    fn cells(&self) -> Vec<String> {
        let peer = match (&self.single, self.port) {
            (Some(Single { local, remote, .. }), _) => format!("{local} ↔ {remote}"),
            (None, Some(port)) => format!("{} → :{port}", self.peer),
            (None, None) => self.peer.clone(),
        };
        vec![
            known(self.service.as_ref()),
            known(self.pid),
            peer,
            self.connections.to_string(),
            self.failed_connects.to_string(),
            time(self.connect_ms.at(0.5)),
            time(self.rtt_ms.at(0.5)),
            time(self.rtt_ms.at(1.0)),
            time(self.jitter_ms),
            known(self.retransmits),
            known(self.inbound_gaps),
            time(self.inbound_gap_ms),
            known(self.duplicates),
            known(
                self.zero_windows_sent
                    .zip(self.zero_windows_received)
                    .map(|(sent, received)| sent + received),
            ),
            (self.resets_sent + self.resets_received).to_string(),
            time(self.unread_ms),
        ]
    }
}

impl Latencies {
    fn add(&mut self, milliseconds: Option<f64>) {
        let Some(value) = milliseconds.map(|ms| (ms * 1000.0).round() as u64) else { return };
        if let Some(before) = self.longest {
            let histogram = self.histogram.get_or_insert_with(|| {
                let mut histogram = Histogram::new(3).expect("three digits is a valid precision");
                histogram += before;
                histogram
            });
            *histogram += value;
        }
        self.longest = self.longest.max(Some(value));
    }

    fn at(&self, quantile: f64) -> Option<f64> {
        let longest = self.longest?;
        let value = self
            .histogram
            .as_ref()
            .map_or(longest, |histogram| histogram.value_at_quantile(quantile).min(longest));
        Some(value as f64 / 1000.0)
    }
}

impl Serialize for Latencies {
    fn serialize<S: Serializer>(&self, serializer: S) -> Result<S::Ok, S::Error> {
        let quantiles = self.longest.map(|_| {
            BTreeMap::from([("p50", self.at(0.5)), ("p99", self.at(0.99)), ("max", self.at(1.0))])
        });
        quantiles.serialize(serializer)
    }
}
