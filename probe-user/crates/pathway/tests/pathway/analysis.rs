//! Findings, cascades and critical paths.

use pathprobe_model::{
    Analysis, Fault, Incomplete, LogLine, Pathway, Relation, Resources, Tcp, Traffic, Waits,
};
use pathprobe_pathway::{ServedModels, analyse, fault_in_log, note_signs};

use crate::*;

/// The steps as they are stored, with the linker's own edges.
fn pathway(steps: impl IntoIterator<Item = Observed>) -> Pathway {
    let mut steps = numbered(steps);
    steps.iter_mut().for_each(note_signs);
    let edge = |(from, to, evidence)| Edge { from: Id(from), to: Id(to), evidence };
    let edges = edges(steps.clone()).into_iter().map(edge).collect();
    Pathway {
        edges,
        steps: steps.into_iter().map(|observed| observed.step).collect(),
        ..Pathway::default()
    }
}

fn kinds(steps: impl IntoIterator<Item = Observed>) -> Vec<&'static str> {
    analyse(&pathway(steps)).findings.iter().map(|finding| finding.kind.name()).collect()
}

fn chains(Analysis { findings, cascades, .. }: &Analysis) -> Vec<String> {
    let name = |index: usize| findings[index].kind.name();
    let sign = |relation| if relation == Relation::Caused { ">" } else { "~" };
    cascades
        .iter()
        .map(|it| format!("{} {} {}", name(it.from), sign(it.relation), name(it.to)))
        .collect()
}

fn answer(text: &str, reason: &str) -> Observed {
    with(call("a", &["hi", text]), |it| llm(it).finish_reason = Some(reason.to_owned()))
}

fn status(code: u16, observed: Observed) -> Observed {
    let observed = with(observed, |it| it.step.http.get_or_insert_default().status = Some(code));
    failed(observed, &format!("HTTP {code}"))
}

fn cut(reason: Incomplete, observed: Observed) -> Observed {
    with(failed(observed, reason.explanation()), |it| it.step.mark(reason))
}

/// With segments sent again, and this much of its second spent on the network.
fn lossy(network: f64, observed: Observed) -> Observed {
    let end = ([192, 0, 2, 1], 80).into();
    let tcp = Tcp {
        connection_id: Id(1),
        shared: false,
        local: end,
        remote: end,
        traffic: Traffic::Http,
        server_name: None,
        tunnel_to: None,
        bytes_sent: None,
        bytes_received: None,
        rtt_ms: None,
        jitter_ms: None,
        retransmits: Some(2),
        spurious_retransmits: None,
        inbound_gaps: None,
        inbound_gap_ms: None,
        inbound_tail_losses: None,
        reset: false,
    };
    with(observed, |it| {
        (it.step.tcp, it.step.wait_ms) =
            (Some(tcp), Waits { network, server: 1000.0 - network, ..Waits::default() })
    })
}

fn line(ms: u64, pid: Option<u32>, text: &str) -> LogLine {
    let (source, fault) = (LogLine::KERNEL.to_owned(), fault_in_log(text));
    LogLine {
        time: BootTime(ms * 1_000_000),
        source,
        pid,
        priority: None,
        fault,
        text: Some(text.to_owned()),
    }
}

#[test]
fn log_lines_are_placed_on_their_layers() {
    for (text, expected) in [
        ("NVRM: Xid (PCI:0000:3b:00): 79, pid=12, GPU has fallen off the bus.", "gpu_xid"),
        ("NVRM: Xid (PCI:0000:3b:00): 48, pid=12, An uncorrectable double bit error", "ecc_error"),
        ("EDAC MC0: 1 CE memory read error on CPU_SrcID#0_Ha#0_Chan#1_DIMM#0", "ecc_error"),
        (
            "CPU3: Package temperature is above threshold, cpu clock is throttled (total events = 9)",
            "throttling",
        ),
        ("    HW Power Brake Slowdown : Active", "throttling"),
        ("    HW Thermal Slowdown : Not Active", ""),
        ("Memory cgroup out of memory: Killed process 12 (python) total-vm:9kB", "oom_kill"),
        ("python[12]: segfault at 0 ip 00007f sp 00007ffc error 4", "crash"),
        ("torch.OutOfMemoryError: CUDA out of memory. Tried to allocate 2.00 GiB", "cuda_error"),
        (
            "vllm.v1.engine.exceptions.EngineDeadError: EngineCore encountered an issue",
            "framework_error",
        ),
        ("EDAC MC: Ver: 3.0.0", ""),
        ("status was CUBLAS_STATUS_SUCCESS, and CUDA graphs are captured", ""),
    ] {
        assert_eq!(fault_in_log(text).map_or("", Fault::name), expected, "{text}");
    }
}

#[test]
fn one_step_shows_its_own_faults() {
    let calling = |name: &str, arguments: Value| {
        with(answer("", "tool_calls"), |it| {
            llm(it).tools = vec!["pay".to_owned()];
            llm(it).tool_calls = vec![ToolCall { id: None, name: name.to_owned(), arguments }];
        })
    };
    for (step, expected) in [
        (answer("Paris.", "stop"), ""),
        (answer("Par", "length"), "truncated_output"),
        (answer(" ", "end_turn"), "empty_output"),
        (answer("", "SAFETY"), "refusal"),
        (answer("I'm sorry, but I can't help with that.", "stop"), "refusal"),
        (with(answer("No.", "stop"), |it| it.clues.is_refusal = true), "refusal"),
        (calling("pay", json!({"sum": 1})), ""),
        (calling("pay", json!("{\"sum\": ")), "malformed_tool_call"),
        (calling("steal", json!({})), "malformed_tool_call"),
        (http("/search", "{}", r#"{"hits": {"total": 0, "hits": []}}"#), "empty_retrieval"),
        (http("/search", "{}", r#"{"errors": [], "hits": [1]}"#), ""),
        (http("/orders", "{}", "[]"), ""),
        (mcp("search_docs", json!({}), "No results found."), "empty_retrieval"),
        (failed(mcp("search_docs", json!({}), ""), "the tool failed"), "failed_retrieval"),
        (failed(mcp("pay", json!({}), ""), "the tool failed"), "tool_error"),
        (status(500, answer("", "")), "api_error"),
        (status(429, answer("", "")), "rate_limit"),
        (status(504, answer("", "")), "timeout"),
        (failed(status(400, answer("", "")), "HTTP 400: unknown parameter `timeout`"), "api_error"),
        (failed(answer("", ""), "HTTP 500: CUDA error: out of memory"), "cuda_error api_error"),
        (cut(Incomplete::Cancelled, answer("", "")), "timeout"),
        (at(0, 50, cut(Incomplete::Cancelled, answer("", ""))), "cancelled"),
        (with(answer("", "stop"), |it| it.step.mark(Incomplete::BytesLost)), "incomplete"),
    ] {
        assert_eq!(kinds([step]).join(" "), expected);
    }
}

#[test]
fn a_new_model_version_is_found_once() {
    let mut models = ServedModels::default();
    let is_new = |version: &str| {
        let mut step = with(answer("OK", "stop"), |it| {
            (llm(it).requested_model, llm(it).model) =
                (Some("m".to_owned()), Some(version.to_owned()))
        })
        .step;
        models.note(&mut step);
        step.signs.has(Fault::ModelChanged)
    };
    assert_eq!(["m-1", "m-1", "m-2", "m-1", "m-2"].map(is_new), [false, false, true, false, false]);
}

#[test]
fn an_error_is_ignored_only_if_the_answer_passes_over_it() {
    let play = |said: &str, is_seen: bool| {
        let [asking, mut told] =
            tool_turn("pay it", "pay", json!({"sum": 100}), "Error: the card was declined");
        llm(&mut told).output_text = Some(said.to_owned());
        let tool = failed(mcp("pay", json!({"sum": 100}), ""), "the tool failed");
        chains(&analyse(&pathway(
            [Some(asking), is_seen.then_some(tool), Some(told)].into_iter().flatten(),
        )))
    };
    for is_seen in [true, false] {
        assert_eq!(play("It is paid.", is_seen), ["tool_error > ignored_tool_error"]);
        assert_eq!(play("I couldn't pay.", is_seen), [""; 0]);
    }
}

#[test]
fn a_handoff_is_dropped_once_nothing_can_follow_it() {
    let [asking, told] = tool_turn("help", "transfer_to_billing", json!({}), "done");
    assert_eq!(kinds([asking.clone(), told]), [""; 0]);
    assert_eq!(kinds([asking.clone()]), ["dropped_handoff"]);
    assert_eq!(analyse(&Pathway { is_open: true, ..pathway([asking]) }).findings, []);
}

#[test]
fn loss_cascades_upward_only_if_it_took_the_time() {
    let play = |network| {
        let pay = || mcp("pay", json!({"sum": 100}), "paid");
        chains(&analyse(&pathway([lossy(network, cut(Incomplete::Cancelled, pay())), pay()])))
    };
    assert_eq!(
        play(900.0),
        ["retransmits > timeout", "timeout > retry", "retry > repeated_tool_call"]
    );
    assert_eq!(
        play(10.0),
        ["retransmits ~ timeout", "timeout > retry", "retry > repeated_tool_call"]
    );
}

#[test]
fn a_loop_cascades_downward_to_a_rate_limit_and_a_storm() {
    let [asking, told] = tool_turn("is it done?", "poll", json!({}), "not yet");
    let round = &told.step.llm.as_ref().unwrap().input.as_ref().unwrap()[2..];
    let turn = |rounds: usize| {
        with(asking.clone(), |it| {
            llm(it)
                .input
                .as_mut()
                .unwrap()
                .extend(std::iter::repeat_n(round, rounds).flatten().cloned())
        })
    };
    let limited = with(status(429, turn(4)), |it| {
        (llm(it).output_text, llm(it).tool_calls) = (None, Vec::new())
    });
    let analysis = analyse(&pathway((0..4).map(turn).chain(vec![limited; 4])));
    assert_eq!(chains(&analysis), ["loop > rate_limit", "rate_limit > retry_storm"]);
}

#[test]
fn a_log_line_is_a_cause_only_for_the_process_that_it_names() {
    let step = with(cut(Incomplete::CutShort, answer("", "")), |it| {
        (it.step.side, it.step.process) =
            (Side::Server, Some(Process { pid: 7, ..Process::default() }))
    });
    let with_logs = |logs| chains(&analyse(&Pathway { logs, ..pathway([step.clone()]) }));
    let (killed, xid) = ("Out of memory: Killed process", "NVRM: Xid (PCI:0:1:0): 31");
    assert_eq!(
        with_logs(vec![line(990, Some(7), &format!("{killed} 7"))]),
        ["oom_kill > api_error"]
    );
    assert_eq!(
        with_logs(vec![line(990, Some(8), &format!("{killed} 8"))]),
        ["oom_kill ~ api_error"]
    );
    // A large process takes seconds to go.
    let slow = with(step.clone(), |it| {
        it.step.span.end = it.step.span.end + std::time::Duration::from_secs(5)
    });
    let logs = vec![line(990, Some(7), &format!("{killed} 7"))];
    assert_eq!(chains(&analyse(&Pathway { logs, ..pathway([slow]) })), ["oom_kill > api_error"]);
    let cuda = line(600, Some(7), "CUDA error: an illegal memory access");
    let during = ["gpu_xid ~ api_error", "cuda_error ~ api_error"];
    assert_eq!(
        with_logs(vec![line(500, Some(7), xid), cuda.clone()]),
        [&["gpu_xid > cuda_error"], &during[..]].concat()
    );
    assert_eq!(with_logs(vec![line(500, Some(8), xid), cuda]), during);
}

#[test]
fn a_cgroup_that_waited_for_much_of_the_time_is_a_finding() {
    let mut process = Process::default();
    process.origin.cgroup = Some("/app".to_owned());
    let used = Resources {
        cgroup: "/app".to_owned(),
        window_ms: 1000.0,
        cpu_ms: None,
        throttled_ms: Some(400.0),
        peak_memory_bytes: None,
        cpu_pressure_ms: Some(300.0),
        memory_pressure_ms: Some(300.0),
        io_pressure_ms: None,
    };
    let pathway = Pathway {
        resources: vec![used],
        ..pathway([with(answer("OK", "stop"), |it| it.step.process = Some(process))])
    };
    let summaries: Vec<String> =
        analyse(&pathway).findings.into_iter().map(|finding| finding.summary).collect();
    assert_eq!(
        summaries,
        [
            "cgroup /app was held back by its CPU limit for 400 ms of CPU time in 1.00 s",
            "cgroup /app waited for memory for 300 ms of 1.00 s"
        ]
    );
}

#[test]
fn the_critical_path_takes_the_slower_branch_and_opens_a_served_request() {
    let spans = [(0, 100), (110, 200), (120, 700), (130, 690), (200, 400), (450, 650), (800, 1000)];
    let step = |(number, (start, end)): (u64, (u64, u64))| {
        let wait_ms =
            Waits { network: 10.0, server: (end - start - 10) as f64, ..Waits::default() };
        Step { id: Id(number), wait_ms, ..at(start, end, Observed::default()).step }
    };
    let edges = [
        (0, 1, Handoff),
        (0, 2, Handoff),
        (2, 3, ServedBy),
        (3, 4, Nested),
        (3, 5, Nested),
        (4, 5, Continues),
        (1, 6, Handoff),
        (2, 6, Handoff),
    ];
    let edges =
        edges.map(|(from, to, evidence)| Edge { from: Id(from), to: Id(to), evidence }).into();
    let path = analyse(&Pathway {
        steps: (0..).zip(spans).map(step).collect(),
        edges,
        ..Pathway::default()
    })
    .critical_path;
    let segments = path.segments.iter().map(|it| {
        format!("{}:{}", it.step.map_or("-".to_owned(), |id| id.0.to_string()), it.duration_ms)
    });
    assert_eq!(
        segments.collect::<Vec<_>>().join(" "),
        "0:100 -:20 2:10 -:70 4:200 -:50 5:200 -:40 2:10 -:100 6:200"
    );
    assert_eq!(
        (path.wait_ms, path.agent_ms),
        (Waits { network: 50.0, server: 670.0, ..Waits::default() }, 280.0)
    );
}

#[test]
fn retransmits_that_were_needless_and_cost_nothing_are_no_finding() {
    let play = |spurious, network| {
        kinds([with(lossy(network, answer("OK", "stop")), |it| {
            it.step.tcp.as_mut().unwrap().spurious_retransmits = Some(spurious)
        })])
        .len()
    };
    assert_eq!([play(2, 5.0), play(1, 5.0), play(2, 600.0)], [0, 1, 1]);
}
