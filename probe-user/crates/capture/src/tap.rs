//! All that a reader needs of the probes, as descriptors that can go to another process.

use std::os::{
    fd::OwnedFd,
    unix::net::{UnixDatagram, UnixStream},
};

use aya::Ebpf;
use pathprobe_abi::rules;
use pathprobe_model::FeatureStatus;
use serde::{Deserialize, Serialize};

use crate::{
    Error, Options,
    error::During,
    features::{self, is_available},
    inquiry,
    probes::map_descriptor,
};

pub struct Tap {
    /// Those of `MAPS`, the socket for inquiries, and for the service the one for descriptions.
    pub descriptors: Vec<OwnedFd>,
    pub terms: Terms,
}

/// How the records are to be taken.
#[derive(Clone, Copy, Debug, Serialize, Deserialize)]
pub struct Terms {
    pub(crate) times_unread: bool,
    pub(crate) times_retransmits: bool,
    /// Whether exits are reported of processes that the rules keep out.
    pub(crate) is_narrowed: bool,
}

const MAPS: [&str; 5] = ["EVENTS", "COUNTERS", "LOSSES", "SKIPS", "SHEDDING"];

impl Tap {
    /// With the privileged end of the socket for inquiries.
    pub(crate) fn new(
        ebpf: &Ebpf,
        statuses: &[FeatureStatus],
        options: &Options,
    ) -> Result<(Tap, UnixDatagram), Error> {
        const ACTION: &str = "create a socket pair";
        let maps = MAPS.iter().map(|name| map_descriptor(ebpf, name));
        let mut descriptors = maps.collect::<Result<Vec<_>, _>>()?;
        let (inquiries, asking) = UnixDatagram::pair().during(ACTION)?;
        for end in [&inquiries, &asking] {
            end.set_nonblocking(true).during(ACTION)?;
        }
        descriptors.push(asking.into());
        if options.service_pid.is_some() {
            let (ours, theirs) = UnixStream::pair().during(ACTION)?;
            let thread = std::thread::Builder::new().name("describe".to_owned());
            thread.spawn(|| inquiry::give_descriptions(ours)).during("start a thread")?;
            descriptors.push(theirs.into());
        }
        let has = |name| is_available(statuses, name);
        let terms = Terms {
            times_unread: has(features::PACKETS) && has(features::READS),
            times_retransmits: has(features::RETRANSMITS),
            is_narrowed: options.rules.bits() & rules::ON_TASKS != 0,
        };
        Ok((Tap { descriptors, terms }, inquiries))
    }
}
