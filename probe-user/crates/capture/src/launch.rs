//! Starts `record`'s command inside its scope, so that not even its first call is missed.

use std::{
    ffi::OsString,
    fs::File,
    io::{self, Write},
    os::{fd::AsRawFd, unix::process::CommandExt},
    process::{Child, Command},
    sync::Arc,
};

use nix::{
    sched::{CloneFlags, unshare},
    sys::{
        resource::{Resource, getrlimit, setrlimit},
        signal::SigSet,
    },
    unistd::{setgid, setgroups, setuid},
};

use crate::{
    Error, Follower, Invoker, Probes, Scope, cgroup::OwnCgroup, error::During, gate::Gate,
    preflight,
};

/// The cgroup for a command. It must outlive the recording.
pub struct Launcher {
    cgroup: OwnCgroup,
}

impl Launcher {
    pub fn new() -> Result<Launcher, Error> {
        preflight::privileges()?;
        Ok(Launcher { cgroup: OwnCgroup::create()? })
    }

    pub fn scope(&self) -> Scope {
        Scope { cgroup: self.cgroup.directory.clone(), pids: None }
    }

    /// Runs `program` with the signal mask `signals`, as `invoker` if there is one.
    pub fn launch(
        &self,
        mut probes: Probes,
        command: (&OsString, &[OsString]),
        invoker: Option<Invoker>,
        signals: SigSet,
    ) -> Result<(Follower, Child), Error> {
        let (gate, status) = Gate::open();
        probes.features.push(status);
        let gate = gate.map(Arc::new);
        let follower = Follower::with_gate(probes, gate.clone())?;
        match self.spawn(gate, command, invoker, signals) {
            Ok(child) => Ok((follower, child)),
            Err(error) => follower.stop().and(Err(error)),
        }
    }

    /// The same for the service, which never holds a process.
    pub fn launch_freely(
        &self,
        command: (&OsString, &[OsString]),
        invoker: Option<Invoker>,
        signals: SigSet,
    ) -> Result<Child, Error> {
        self.spawn(None, command, invoker, signals)
    }

    fn spawn(
        &self,
        gate: Option<Arc<Gate>>,
        (program, arguments): (&OsString, &[OsString]),
        invoker: Option<Invoker>,
        signals: SigSet,
    ) -> Result<Child, Error> {
        let gate_fd = gate.as_ref().map(|gate| gate.as_fd().as_raw_fd());
        // Each held open costs us a descriptor, and is denied if we have none.
        let files = getrlimit(Resource::RLIMIT_NOFILE).during("read the limit on open files")?;
        setrlimit(Resource::RLIMIT_NOFILE, files.1, files.1)
            .during("raise the limit on open files")?;
        let members = File::options().write(true).open(self.cgroup.directory.join("cgroup.procs"));
        let members = members.during("open the command's cgroup")?;

        let mut command = Command::new(program);
        command.args(arguments);
        if let Some(invoker) = &invoker {
            command.env_clear().envs(&invoker.environment);
        }
        let prepare = move || -> io::Result<()> {
            // The exec itself is held. With a copy of the gate open, it would wait for ever if we
            // were killed just then.
            if let Some(fd) = gate_fd {
                nix::unistd::close(fd)?;
            }
            (&members).write_all(b"0")?;
            setrlimit(Resource::RLIMIT_NOFILE, files.0, files.1)?;
            signals.thread_set_mask()?;
            if let Some(invoker) = &invoker {
                setgroups(&invoker.groups)?;
                setgid(invoker.gid)?;
                setuid(invoker.uid)?;
            }
            Ok(())
        };
        // SAFETY: `prepare` only makes system calls. It allocates nothing and takes no lock.
        unsafe { command.pre_exec(prepare) };

        let spawn = move || {
            if let Some(gate) = gate {
                unshare(CloneFlags::CLONE_NEWNS).during("give the command a mount namespace")?;
                gate.mark_mounts().during("read the mount table")?;
            }
            let program = command.get_program().to_string_lossy().into_owned();
            command.spawn().map_err(|cause| Error::Command { program, cause })
        };
        crate::on_own_thread(spawn)
    }
}
