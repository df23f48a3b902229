//! Times the TC programs with the kernel's test runner. Nothing is attached to any interface.

use std::time::Duration;

use aya::{
    maps::{Array, HashMap},
    programs::{SchedClassifier, TestRun, TestRunOptions},
};
use bytemuck::Zeroable;
use pathprobe_abi::{Flow, Settings, Tuple, tracing};

use crate::{
    Error, Raw,
    btf::KernelTypes,
    error::During,
    features,
    probes::{load, take_map},
};

const OTHER_TRACKED_FLOWS: u16 = 1000;
const PAYLOAD: usize = 1448;

/// Mean times for one full-sized IPv4 packet, with a thousand other flows in the table. Each
/// includes the runner's own loop, which is all that `empty` is.
pub struct Costs {
    pub empty: Duration,
    /// For a tracked flow, then for any other.
    pub ingress: [Duration; 2],
    pub egress: [Duration; 2],
}

/// The runner repeats one packet, so ingress takes the path for a duplicate: all the work for a
/// new segment, and one more count.
pub fn measure(packets: u32) -> Result<Costs, Error> {
    // It is large enough that the limit on a connection's traced packets is what holds.
    let settings =
        Settings { ring_bytes: 1 << 26, tracing: tracing::HEADERS, ..Settings::zeroed() };
    let mut ebpf = load(&KernelTypes::read()?, settings, 0)?;
    let mut flows: HashMap<_, u64, Raw<Flow>> = take_map(&mut ebpf, "FLOWS")?;
    let mut ports: Array<_, u64> = take_map(&mut ebpf, "FLOW_PORTS")?;
    for port in 0..=OTHER_TRACKED_FLOWS {
        let flow = Flow { highest: PAYLOAD as u32, acknowledged: PAYLOAD as u32, ..Flow::zeroed() };
        flows.insert(tuple(port).key(), Raw(flow), 0).during("add a flow")?;
        ports.set(tuple(port).port_slot(), 1, 0).during("add a flow")?;
    }

    let mut time = |name, inbound| -> Result<[Duration; 2], Error> {
        let program: &mut SchedClassifier = features::program(&mut ebpf, name).during("find TC")?;
        program.load().during("load the TC program")?;
        let run = |port| {
            let packet = packet(&tuple(port), inbound);
            let options =
                TestRunOptions { data_in: Some(&packet), repeat: packets, ..Default::default() };
            program.test_run(options).map(|result| result.duration).during("run the TC program")
        };
        Ok([run(0)?, run(OTHER_TRACKED_FLOWS + 1)?])
    };
    let costs = Costs {
        ingress: time("pathprobe_in", true)?,
        // The lower of the two, so that noise cannot flatter the programs.
        empty: time("pathprobe_empty", true)?.into_iter().min().unwrap_or_default(),
        egress: time("pathprobe_out", false)?,
    };
    let Raw(flow) = flows.get(&tuple(0).key(), 0).during("read the flow")?;
    if flow.counts.packets_in != packets || flow.counts.jitter_samples == 0 {
        return Err(Error::System {
            action: "time the TC program".to_owned(),
            cause: format!("it followed {} of {packets} packets", flow.counts.packets_in),
        });
    }
    Ok(costs)
}

fn tuple(number: u16) -> Tuple {
    let address = |last| Tuple::mapped(u32::from_ne_bytes([192, 0, 2, last]));
    Tuple { local: address(1), remote: address(2), local_port: 40000 + number, remote_port: 443 }
}

fn packet(tuple: &Tuple, inbound: bool) -> Vec<u8> {
    let mut ends = [(tuple.local[3], tuple.local_port), (tuple.remote[3], tuple.remote_port)];
    if inbound {
        ends.reverse();
    }
    let [(source, source_port), (destination, destination_port)] = ends;
    let ethernet = [0, 0, 0, 0, 0, 0, 0, 0, 0, 0, 0, 0, 0x08, 0x00];
    let [high, low] = (20 + 20 + PAYLOAD as u16).to_be_bytes();
    let ip = [0x45, 0, high, low, 0, 0, 0x40, 0, 64, 6, 0, 0];
    let after_ports = [0, 0, 0, 0, 0, 0, 0, 0, 0x50, 0x18, 0xff, 0xff, 0, 0, 0, 0];
    [
        &ethernet[..],
        &ip,
        &source.to_ne_bytes(),
        &destination.to_ne_bytes(),
        &source_port.to_be_bytes(),
        &destination_port.to_be_bytes(),
        &after_ports,
        &[0; PAYLOAD],
    ]
    .concat()
}
