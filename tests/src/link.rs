//! A second host behind a router that can lose packets.
//!
//! The sandbox reaches the router through `near`, and the router reaches the far host. Packets are
//! dropped in the router: a drop in the receiver's own firewall would come after TC had seen them.

use anyhow::Result;

use crate::{Program, Sandbox};

pub const FAR: &str = "198.51.100.2";
pub const FAR_V6: &str = "2001:db8:2::2";
pub const NEAR_INTERFACE: &str = "near";

/// Seen from the sandbox.
#[derive(Clone, Copy)]
pub enum Way {
    In,
    Out,
}

pub struct Link<'a> {
    sandbox: &'a Sandbox,
    /// Each holds a network namespace open.
    router: Program,
    far: Program,
}

impl Link<'_> {
    pub fn new(sandbox: &Sandbox) -> Result<Link<'_>> {
        let host = || sandbox.serve(&["unshare", "--net", "sh", "-c", "echo ready; exec cat"]);
        let link = Link { sandbox, router: host()?, far: host()? };
        let (router, far) = (link.router.pid(), link.far.pid());
        // Without duplicate address detection, an IPv6 address is usable at once.
        let configure = |interface: &str, v4: &str, v6: &str| {
            format!(
                "echo 0 > /proc/sys/net/ipv6/conf/{interface}/accept_dad
                 printf '%s\\n' 'address add {v4}/24 dev {interface}' 'address add {v6}/64 dev {interface}' \
                     'link set {interface} up' 'link set lo up' | ip -batch -\n"
            )
        };
        let route =
            |v4, v6| format!("ip route add default via {v4}; ip -6 route add default via {v6}");
        sandbox.sh(&format!(
            "ip link add {NEAR_INTERFACE} type veth peer name to-near netns {router}"
        ))?;
        link.run_in(
            router,
            &format!(
                "ip link add to-far type veth peer name far netns {far}\n{}{}
                 echo 1 | tee /proc/sys/net/ipv4/ip_forward > /proc/sys/net/ipv6/conf/all/forwarding
                 nft 'add table inet link; add chain inet link loss {{ type filter hook forward priority 0; }}'",
                configure("to-near", "192.0.2.1", "2001:db8:1::1"),
                configure("to-far", "198.51.100.1", "2001:db8:2::1"),
            ),
        )?;
        link.run_in(
            far,
            &(configure("far", FAR, FAR_V6) + &route("198.51.100.1", "2001:db8:2::1")),
        )?;
        sandbox.sh(&(configure(NEAR_INTERFACE, "192.0.2.2", "2001:db8:1::2")
            + &route("192.0.2.1", "2001:db8:1::1")))?;
        Ok(link)
    }

    /// Of the TCP packets that go this way and match the nftables expression `which`, drops the
    /// last of every `period`.
    pub fn lose(&self, way: Way, which: &str, period: u32) -> Result<()> {
        self.block(way, &format!("{which} numgen inc mod {period} == {}", period - 1))
    }

    /// Drops all of those packets.
    pub fn block(&self, way: Way, which: &str) -> Result<()> {
        let interface = match way {
            Way::In => "to-far",
            Way::Out => "to-near",
        };
        let rule = format!("iifname {interface} meta l4proto tcp {which} counter drop");
        self.run_in(self.router.pid(), &format!("nft 'add rule inet link loss {rule}'")).map(drop)
    }

    pub fn mend(&self) -> Result<()> {
        self.run_in(self.router.pid(), "nft flush chain inet link loss").map(drop)
    }

    /// How many packets each rule has dropped.
    pub fn dropped(&self) -> Result<Vec<u64>> {
        let rules = self.run_in(self.router.pid(), "nft list ruleset")?;
        let counts =
            rules.split("counter packets ").skip(1).filter_map(|rest| rest.split(' ').next());
        Ok(counts.map(str::parse).collect::<Result<_, _>>()?)
    }

    /// Starts a server on the far host.
    pub fn serve(&self, line: Vec<String>) -> Result<Program> {
        self.sandbox.serve(&self.on_far_host(line))
    }

    /// The command line that runs `line` there.
    pub fn on_far_host(&self, line: Vec<String>) -> Vec<String> {
        let enter = ["nsenter".to_owned(), format!("--net=/proc/{}/ns/net", self.far.pid())];
        enter.into_iter().chain(line).collect()
    }

    fn run_in(&self, pid: u32, lines: &str) -> Result<String> {
        let line = ["nsenter", &format!("--net=/proc/{pid}/ns/net"), "sh", "-ec", lines];
        Ok(self.sandbox.start(&line)?.finish()?.succeeded()?.stdout)
    }
}
