//! What a recording missed, in words.

use pathprobe_model::{Library, Provenance, Run, Status};

use crate::words::count;

/// Unreadable programs that are named in a summary. `--json` has them all.
const MAX_NAMED: usize = 5;

/// [`problems`], after the probes that it had to do without.
pub fn problems_of_run(run: &Run) -> Vec<String> {
    let missing = run.status.features.iter().filter(|feature| !feature.available);
    let missing =
        missing.map(|feature| format!("{} was not available: {}", feature.name, feature.detail));
    missing.chain(problems(&run.status)).collect()
}

/// One sentence for each thing that a recording missed.
pub fn problems(status: &Status) -> Vec<String> {
    let mut problems = Vec::new();
    if status.incomplete_steps > 0 {
        problems.push(format!("{} incomplete", count(status.incomplete_steps, "step")));
    }
    if status.lost_bytes > 0 {
        problems.push(format!("{} lost", count(status.lost_bytes, "byte")));
    }
    for (reason, times) in &status.losses {
        let meaning = match reason.as_str() {
            "ring_full" => "records did not fit the ring; raise limits.ring",
            "copy_failed" => "a buffer could not be read from the process",
            "kernel_table_full" => {
                "a kernel table had no room, or a call began while its probes were attached"
            }
            "message_not_decoded" => "HTTP messages were lost or malformed, and gave no step",
            "evicted" => "connections were dropped; raise limits.buffers or limits.connections",
            "ambiguous_link" => {
                "links were left out, as identical text fitted more than one pathway"
            }
            "link_evicted" => "steps were forgotten early, so later links to them are missing",
            "attached_late" => {
                "TLS connections began before their library was probed, and may lack their first calls"
            }
            "new_cgroup" => {
                "connections were made in a cgroup before the scope's rules had been applied to it"
            }
            "content_shed" => "steps were stored without their content, under overload",
            "step_shed" => "steps other than agents' calls were not stored, under overload",
            "connection_shed" => "new connections were not followed, under overload",
            "step_not_stored" => "steps ended while the store could not be written",
            "log_line" => "log lines came too fast, and are in no pathway",
            "snapshot_length" => "packets were captured only in part; capture with `tcpdump -s 0`",
            "packet_not_read" => {
                "packets were IP fragments, or their headers were damaged or cut off"
            }
            "link_type" => "packets were on a kind of link that is not read",
            "file_cut_short" => "the file ends within a packet; all before that was read",
            "file_damaged" => "the file is damaged; all before the damage was read",
            _ => "records were not understood",
        };
        problems.push(format!("{reason} × {times}: {meaning}"));
    }
    problems.extend(status.libraries.iter().filter_map(|library| library_state(library).err()));
    let mut programs: Vec<(&_, usize)> = Vec::new();
    for entry in &status.unreadable {
        match programs.iter_mut().find(|(first, _): &&mut (&pathprobe_model::Unreadable, _)| {
            first.exe == entry.exe && first.reason == entry.reason
        }) {
            Some((_, others)) => *others += 1,
            None => programs.push((entry, 0)),
        }
    }
    for (entry, others) in programs.iter().take(MAX_NAMED) {
        let more = if *others > 0 { format!(" and {others} more") } else { String::new() };
        let who = match (&entry.exe, entry.pid) {
            (exe, Some(pid)) => {
                format!("{} (pid {pid}{more})", exe.as_deref().unwrap_or("a process"))
            }
            (_, None) => count(status.unreadable_connections, "connection"),
        };
        problems.push(format!("cannot read {who}: {}", entry.reason));
    }
    if programs.len() > MAX_NAMED {
        problems.push(format!(
            "cannot read {} more; see `pathprobe status --json`",
            programs.len() - MAX_NAMED
        ));
    }
    problems
}

pub fn library_state(library: &Library) -> Result<String, String> {
    match &library.problem {
        Some(problem) => Err(format!("cannot probe {}: {problem}", library.path)),
        None => Ok(format!(
            "{} ({}): {}, {} emulated",
            library.path,
            library.stack,
            count(library.sites, "probe site"),
            library.emulated_sites
        )),
    }
}

pub fn provenance(Provenance { sha256, signer, signer_checked, .. }: &Provenance) -> String {
    let checked = if *signer_checked { "checked" } else { "not checked" };
    format!("the bundle {sha256}, whose signer {signer} was {checked}")
}
