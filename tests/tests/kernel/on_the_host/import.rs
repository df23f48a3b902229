//! Files that tcpdump and Wireshark's tools wrote, read without root and checked against tshark.

use std::{collections::BTreeMap, fs};

use anyhow::Result;
use nix::sys::signal::Signal;
use pathprobe_testbed::{
    FAR, FAR_V6, Link, NEAR_INTERFACE, Recording, Sandbox, Way, script, wait_until,
};
use serde_json::{Value, json};

use crate::{number, pick, port, sum, text, whole_call};

const NOBODY: [&str; 4] = ["setpriv", "--reuid=65534", "--regid=65534", "--clear-groups"];

/// Captures calls across a lossy link on three kinds of link header. Returns the client's reports.
fn capture(sandbox: &Sandbox) -> Result<Vec<Value>> {
    let link = Link::new(sandbox)?;
    link.lose(Way::In, "meta length > 200", 9)?;
    link.lose(Way::Out, "meta length > 200", 7)?;
    let _server = link.serve(script("server.py"))?;
    let mut captures = Vec::new();
    for (name, interface, kind) in [
        ("ethernet", NEAR_INTERFACE, "EN10MB"),
        ("cooked1", "any", "LINUX_SLL"),
        ("cooked2", "any", "LINUX_SLL2"),
    ] {
        let line = format!(
            "exec tcpdump -Z root -U --immediate-mode -B 65536 -i {interface} -y {kind} -w - ip or ip6 > {name}.pcap"
        );
        captures.push(sandbox.start(&["sh", "-c", &line])?);
    }
    captures.iter_mut().try_for_each(|capture| capture.until_logged("listening on"))?;
    let mut reports = Vec::new();
    for scenario in [
        format!("every_form {FAR}"),
        format!("once {FAR_V6} 80 2 plain"),
        format!("large 300000 plain {FAR}"),
    ] {
        reports.extend(
            sandbox
                .start(&script(&format!("calls.py {scenario}")))?
                .finish()?
                .succeeded()?
                .json_lines(),
        );
    }
    // Once this has been written, so has all before it.
    sandbox.sh(&format!("bash -c 'echo the-last-packet > /dev/udp/{FAR}/9'"))?;
    wait_until("every file is whole", || {
        Ok(sandbox.sh("grep -l the-last-packet *.pcap | wc -l")?.starts_with('3').then_some(()))
    })?;
    for capture in captures {
        capture.signal(Signal::SIGINT)?;
        capture.finish()?.succeeded()?;
    }
    // The first four calls were over TLS.
    Ok(reports.into_iter().filter(|report| report.get("id").is_some()).skip(4).collect())
}

fn import(sandbox: &Sandbox, file: &str) -> Result<Recording> {
    // The checkout may be closed to other users.
    if !sandbox.path("pathprobe").exists() {
        fs::copy(pathprobe_testbed::built("pathprobe"), sandbox.path("pathprobe"))?;
    }
    Recording::read(
        sandbox,
        sandbox
            .start(&[&NOBODY[..], &["./pathprobe", "import", file]].concat())?
            .finish()?
            .succeeded()?,
    )
}

fn tshark(sandbox: &Sandbox, file: &str, filter: &str, fields: &str) -> Result<Vec<String>> {
    let options = "-o tcp.reassemble_out_of_order:TRUE -T fields -E separator=/s";
    let output = sandbox.sh(&format!(
        "tshark -r {file} {options} -Y '{filter}' -e {}",
        fields.replace(' ', " -e ")
    ))?;
    Ok(output.lines().map(str::to_owned).collect())
}

#[test]
#[ignore = "needs root"]
fn every_format_gives_the_exchanges_and_the_retransmits_that_tshark_finds() -> Result<()> {
    let sandbox = Sandbox::enter()?;
    let reports = capture(&sandbox)?;
    fs::write(
        sandbox.path("vlan.pcap"),
        with_vlan_tags(&fs::read(sandbox.path("ethernet.pcap"))?),
    )?;
    sandbox.sh(
        "editcap -F pcapng ethernet.pcap next.pcapng; editcap -F nsecpcap ethernet.pcap nano.pcap
         editcap -F pcap -L -C 14 -T rawip ethernet.pcap raw.pcap; gzip -k ethernet.pcap next.pcapng; chmod a+r *.pcap*",
    )?;
    for file in "ethernet.pcap cooked1.pcap cooked2.pcap raw.pcap vlan.pcap nano.pcap next.pcapng ethernet.pcap.gz next.pcapng.gz".split(' ') {
        let recording = import(&sandbox, file)?;
        let steps = recording.steps_of("llm");
        reports.iter().for_each(|report| _ = whole_call(&steps, report));
        let exchanges = steps.iter().map(|step| format!("{} {} {}", port(&step["tcp"]["local"]), text(&step["http"]["method"]), text(&step["http"]["path"])));
        let requests = tshark(&sandbox, file, "http.request", "tcp.srcport http.request.method http.request.uri")?;
        assert_eq!(exchanges.collect::<Vec<_>>(), requests, "{file}");

        // tshark calls a segment that is sent again very soon "out of order". This link reorders none.
        let mut resent: BTreeMap<String, f64> = BTreeMap::new();
        for ports in tshark(&sandbox, file, "tcp.analysis.retransmission or tcp.analysis.out_of_order", "tcp.srcport tcp.dstport")? {
            *resent.entry(ports).or_default() += 1.0;
        }
        for connection in &recording.connections {
            let [local, remote] = ["local", "remote"].map(|end| port(&connection[end]));
            let expected = [format!("{local} {remote}"), format!("{remote} {local}")].map(|ports| resent.get(&ports).copied().unwrap_or(0.0));
            assert_eq!(["retransmits", "retransmits_received"].map(|name| number(&connection[name])), expected, "{file} {local}");
        }
        assert!(["/retransmits", "/retransmits_received", "/inbound_gaps"].iter().all(|at| sum(&recording.connections, at) > 0.0));
        assert_eq!(pick(&recording.status, "/connections /unreadable_connections /losses"), json!([4, 1, {}]), "{file}");
        assert_eq!(pick(recording.steps_of("tcp")[0], "/tcp/traffic /process"), json!(["tls", null]));
    }

    // The wall clock is the file's.
    let first = tshark(&sandbox, "ethernet.pcap", "tcp", "frame.time_epoch")?.remove(0);
    let started = sandbox.sh(&format!("date -u -d @{first} +%FT%T.%6NZ"))?;
    assert_eq!(text(&import(&sandbox, "ethernet.pcap")?.pathways[0]["start"]), started.trim());

    sandbox.sh("for file in ethernet.pcap next.pcapng; do head -c -150000 $file > cut-$file; done
                head -c -300 next.pcapng.gz > cut.gz; editcap -s 96 ethernet.pcap headers.pcapng; chmod a+r *")?;
    for file in ["cut-ethernet.pcap", "cut-next.pcapng", "cut.gz"] {
        let recording = import(&sandbox, file)?;
        reports[..5].iter().for_each(|report| _ = whole_call(&recording.steps(), report));
        assert!(
            recording.output.stderr.contains("ends within a packet"),
            "{file}: {}",
            recording.output.stderr
        );
    }
    let (whole, headers) =
        (import(&sandbox, "ethernet.pcap")?, import(&sandbox, "headers.pcapng")?);
    assert!(headers.output.stderr.contains("tcpdump -s 0") && headers.steps_of("tcp").len() >= 4);
    assert_eq!(sum(&headers.connections, "/retransmits"), sum(&whole.connections, "/retransmits"));
    Ok(())
}

/// Gives each Ethernet frame of a pcap file two tags.
fn with_vlan_tags(file: &[u8]) -> Vec<u8> {
    let tags = [0x88, 0xa8, 0, 7, 0x81, 0, 0, 42];
    let (mut tagged, mut rest) = (file[..24].to_vec(), &file[24..]);
    while let Some(header) = rest.split_off(..16) {
        let len = u32::from_le_bytes(header[8..12].try_into().unwrap());
        let (frame, longer) = (rest.split_off(..len as usize).unwrap(), (len + 8).to_le_bytes());
        tagged.extend([&header[..8], &longer, &longer, &frame[..12], &tags, &frame[12..]].concat());
    }
    tagged
}
