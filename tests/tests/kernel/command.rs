//! `record -- COMMAND` leaves the command as it would have been.

use std::{os::unix::process::ExitStatusExt, path::Path};

use anyhow::Result;
use nix::sys::signal::Signal;
use pathprobe_testbed::{Sandbox, built, script, wait_until};

#[test]
#[ignore = "needs root"]
fn the_exit_status_is_the_commands() -> Result<()> {
    let sandbox = Sandbox::enter()?;
    for (command, code) in [
        (&["sh", "-c", "exit 7"][..], 7),
        (&["sh", "-c", "kill $$"], 143),
        (&["no-such-program"], 127),
        (&["./cert.pem"], 126),
    ] {
        let output = sandbox.start_recording(&[], command)?.program.finish()?;
        assert_eq!((output.status.code(), output.stdout.as_str()), (Some(code), ""), "{output:?}");
    }
    let interrupted =
        sandbox.start_recording(&[], &["sh", "-c", "kill -INT $$"])?.program.finish()?;
    assert_eq!(interrupted.status.signal(), Some(Signal::SIGINT as i32));
    Ok(())
}

#[test]
#[ignore = "needs root"]
fn it_inherits_nothing_of_ours() -> Result<()> {
    let sandbox = Sandbox::enter()?;
    let line = [
        "sh",
        "-c",
        "grep -E '^Sig(Blk|Ign)' /proc/self/status; ls /proc/self/fd; ulimit -n; umask; env",
    ];
    // Both go through `env`, so that this program starts them in the same way.
    let output = |prefix: Vec<String>| -> Result<String> {
        let line = [vec!["env".to_owned()], prefix, line.map(str::to_owned).to_vec()].concat();
        Ok(sandbox.start(&line)?.finish()?.succeeded()?.stdout)
    };
    assert_eq!(output(Sandbox::pathprobe_line(&["record", "--"]))?, output(Vec::new())?);
    Ok(())
}

#[test]
#[ignore = "needs root"]
fn signals_reach_it_once_and_the_terminal_is_its_own() -> Result<()> {
    let sandbox = Sandbox::enter()?;
    let mut recorder = sandbox.start_recording(
        &[],
        &["sh", "-c", "trap 'exit 9' TERM; echo running; while sleep 0.05; do :; done"],
    )?;
    recorder.program.line()?;
    recorder.program.signal(Signal::SIGTERM)?;
    assert_eq!(recorder.program.finish()?.status.code(), Some(9));

    // pathprobe reads its signals lowest first, so a forwarded SIGINT would come before the SIGUSR1.
    let program = "import os, signal as s
s.pthread_sigmask(s.SIG_BLOCK, [s.SIGINT, s.SIGUSR1])
print('read', input('name?'), os.isatty(1), 'interrupt?', flush=True)
s.sigwait([s.SIGINT]); os.kill(os.getppid(), s.SIGUSR1); s.sigwait([s.SIGUSR1])
print('pending', len(s.sigpending()), 'done')";
    let terminal = script("terminal.py");
    let record = Sandbox::pathprobe_line(&["record", "--", &terminal[0], "-c", program]);
    let seen = sandbox.start(&[terminal, record].concat())?.finish()?.succeeded()?.stdout;
    assert!(
        ["read typed True", "pending 0", "status 0"].iter().all(|part| seen.contains(part)),
        "{seen}"
    );
    Ok(())
}

#[test]
#[ignore = "needs root"]
fn killing_pathprobe_releases_a_held_command() -> Result<()> {
    let sandbox = Sandbox::enter()?;
    std::fs::write(sandbox.path("unseen"), "released\n")?;
    let mut recorder = sandbox.start_recording(
        &[],
        &["sh", "-c", "echo $$; read -r line; read -r line < unseen; echo $line"],
    )?;
    let pid = recorder.program.line()?;
    recorder.program.signal(Signal::SIGSTOP)?;
    let state = |pid: &str| std::fs::read_to_string(format!("/proc/{pid}/wchan"));
    let threads = format!("/proc/{}/task", recorder.program.pid());
    wait_until("pathprobe has stopped", || {
        let mut states = std::fs::read_dir(&threads)?
            .map(|thread| std::fs::read_to_string(thread?.path().join("status")));
        Ok(states.all(|status| status.is_ok_and(|status| status.contains("stopped"))).then_some(()))
    })?;
    recorder.program.nudge()?;
    wait_until("the command is held", || Ok(state(&pid)?.contains("notify").then_some(())))?;
    recorder.program.signal(Signal::SIGKILL)?;
    assert_eq!(recorder.program.line()?, "released");
    Ok(())
}

#[test]
#[ignore = "needs root"]
fn what_it_leaves_running_goes_back_to_our_cgroup() -> Result<()> {
    let sandbox = Sandbox::enter()?;
    let recording = sandbox.record(&[], &["sh", "-c", "sleep 300 > /dev/null 2>&1 & echo $!"])?;
    let pid = recording.output.stdout.trim();
    let cgroups = sandbox.sh(&format!("cat /proc/{pid}/cgroup; kill {pid}"))?;
    assert_eq!(cgroups, sandbox.sh("cat /proc/self/cgroup")?);
    Ok(())
}

#[test]
#[ignore = "needs root"]
fn under_sudo_it_runs_as_the_invoking_user_who_owns_the_store() -> Result<()> {
    let sandbox = Sandbox::enter()?;
    let _server = sandbox.model_server()?;
    let rules = "Defaults env_reset, secure_path=/usr/bin:/bin, !syslog, !pam_session, !pam_acct_mgmt, !fqdn
                 nobody ALL=(ALL) NOPASSWD: ALL\n";
    sandbox.replace(Path::new("/etc/sudoers"), rules.as_bytes(), 0o440)?;
    std::fs::copy(built("pathprobe"), sandbox.path("pathprobe"))?;
    let agent = r#"#!/bin/sh
        echo "$(id -un) $(id -g) $HOME $MINE ${SUDO_USER:-unset}"
        curl -sS https://127.0.0.1:8443/v1/chat/completions -d '{"model": "m", "messages": []}' > /dev/null"#;
    std::fs::write(sandbox.path("agent"), agent)?;
    let output = sandbox.sh(
        r#"mkdir home; mv agent home; chmod +x home/agent; chown -R nobody home
        export HOME=$PWD/home PATH=$PWD/home:/usr/bin:/bin MINE=kept
        setpriv --reuid nobody --regid 65534 --clear-groups sh -ec 'sudo ./pathprobe record -- agent; ./pathprobe list'
        find home ! -user nobody"#,
    )?;
    let lines: Vec<&str> = output.lines().collect();
    assert_eq!(lines[0], format!("nobody 65534 {} kept unset", sandbox.path("home").display()));
    assert!(lines.len() == 3 && lines[2].ends_with("curl"), "{output}");
    Ok(())
}
