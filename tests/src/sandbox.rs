//! A network and a mount namespace for the calling thread and all that it starts, with private
//! copies of the TLS libraries bound over the system's.

use std::{
    cell::RefCell,
    ffi::OsStr,
    fs,
    os::unix::fs::PermissionsExt,
    path::{Path, PathBuf},
    process::Command,
    sync::OnceLock,
};

use anyhow::{Context, Result, ensure};
use nix::{
    mount::{MntFlags, MsFlags, mount, umount2},
    sched::{CloneFlags, unshare},
};
use tempfile::TempDir;

use crate::{Finished, Program, built, on_path, program::wait_until, script, tools};

const LIBRARY_DIRECTORIES: [&str; 3] = ["/usr/lib/x86_64-linux-gnu", "/usr/lib64", "/usr/lib"];
const TLS_LIBRARIES: [&str; 2] = ["libssl.so.", "libgnutls.so."];
const NAMES: &str =
    "subjectAltName=DNS:localhost,IP:127.0.0.1,IP:::1,IP:198.51.100.2,IP:2001:db8:2::2";

pub struct Sandbox {
    /// A tmpfs, and the working directory of all that runs here.
    directory: TempDir,
    private: RefCell<Vec<PathBuf>>,
}

impl Sandbox {
    /// Needs root. The thread stays in the namespaces until it ends.
    pub fn enter() -> Result<Sandbox> {
        let directory = tempfile::Builder::new().prefix("pathprobe-").tempdir()?;
        unshare(CloneFlags::CLONE_NEWNS | CloneFlags::CLONE_NEWNET)
            .context("making namespaces needs root")?;
        mount(
            None::<&str>,
            "/",
            None::<&str>,
            MsFlags::MS_REC | MsFlags::MS_PRIVATE,
            None::<&str>,
        )?;
        mount(Some("tmpfs"), directory.path(), Some("tmpfs"), MsFlags::empty(), Some("mode=1777"))?;
        let sandbox = Sandbox { directory, private: RefCell::default() };

        let entries = LIBRARY_DIRECTORIES.iter().flat_map(fs::read_dir).flatten().flatten();
        let libraries = entries.filter(|entry| {
            TLS_LIBRARIES.iter().any(|start| entry.file_name().to_string_lossy().starts_with(start))
        });
        for path in libraries.map(|entry| entry.path()).chain(python_files()?.iter().cloned()) {
            sandbox.make_private(&path)?;
        }
        // The machine's own logs are as little our business as its processes.
        if std::env::var_os(crate::GUEST_VARIABLE).is_none() {
            sandbox.sh(
                "[ ! -e /dev/kmsg ] || mount --bind /dev/null /dev/kmsg
                        [ ! -d /run/systemd/journal ] || mount -t tmpfs none /run/systemd/journal",
            )?;
        }
        sandbox.sh(&format!(
            "ip link set lo up
             openssl req -x509 -newkey ec -pkeyopt ec_paramgen_curve:P-256 -nodes -days 2 \
                 -subj /CN=pathprobe-test -addext {NAMES} -keyout key.pem -out cert.pem"
        ))?;
        Ok(sandbox)
    }

    /// Node has OpenSSL linked in, so it needs a private copy before it is run.
    pub fn with_node(self) -> Result<Sandbox> {
        self.make_private(&on_path("node").context("node is not installed")?)?;
        Ok(self)
    }

    /// Makes private the files that match `pattern` among the workloads' Python packages.
    pub fn with_package(self, pattern: &str) -> Result<Sandbox> {
        let files =
            self.sh(&format!("ls '{}'/venv/lib/*/site-packages/{pattern}", tools().display()))?;
        files.lines().try_for_each(|file| self.make_private(file.as_ref()))?;
        Ok(self)
    }

    /// The command line for a private copy of one build of the Go workloads.
    pub fn go(&self, build: &str, scenario: &str) -> Result<Vec<String>> {
        let copy = self.path(&format!("go-{build}"));
        if !copy.exists() {
            fs::copy(tools().join("go-workloads").join(build), &copy).context("it is not built")?;
        }
        Ok([copy.display().to_string()]
            .into_iter()
            .chain(scenario.split(' ').map(str::to_owned))
            .collect())
    }

    /// HTTP/2, downloads and a forward proxy, in front of the model server. Its program is a copy
    /// that no recording probes.
    pub fn gateway(&self) -> Result<[Program; 2]> {
        fs::copy(tools().join("go-workloads/debian-plain"), self.path("gateway"))?;
        Ok([self.model_server()?, self.serve(&["./gateway", "gateway"])?])
    }

    /// Starts a server that does not say when it is ready, and waits until it listens.
    pub fn serve_on(&self, port: u16, line: &[impl AsRef<OsStr>]) -> Result<Program> {
        let server = self.start(line)?;
        wait_until("the server listens", || {
            Ok(std::net::TcpStream::connect(("127.0.0.1", port)).ok())
        })?;
        Ok(server)
    }

    pub fn make_private(&self, path: &Path) -> Result<()> {
        let path =
            fs::canonicalize(path).with_context(|| format!("{} is not there", path.display()))?;
        if !self.private.borrow().contains(&path) {
            self.replace(&path, &fs::read(&path)?, 0o755)?;
        }
        Ok(())
    }

    /// Makes `path` hold `contents`, in this sandbox only.
    pub fn replace(&self, path: &Path, contents: &[u8], mode: u32) -> Result<()> {
        let copy = self.path(&format!("private-{}", self.private.borrow().len()));
        fs::write(&copy, contents)?;
        fs::set_permissions(&copy, fs::Permissions::from_mode(mode))?;
        mount(Some(&copy), path, None::<&str>, MsFlags::MS_BIND, None::<&str>)?;
        self.private.borrow_mut().push(path.to_owned());
        Ok(())
    }

    pub fn is_private(&self, path: &Path) -> bool {
        path.starts_with(self.directory.path())
            || self.private.borrow().iter().any(|known| known == path)
    }

    pub fn path(&self, name: &str) -> PathBuf {
        self.directory.path().join(name)
    }

    /// A command that trusts the sandbox's certificate, and no proxy.
    pub fn command(&self, line: &[impl AsRef<OsStr>]) -> Command {
        let mut command = Command::new(&line[0]);
        command.args(&line[1..]).current_dir(self.directory.path()).env_clear();
        // A test may put stand-ins in `bin`.
        let path = std::env::var("PATH").unwrap_or_default();
        command.env("PATH", format!("{}:{path}", self.path("bin").display()));
        for name in ["SSL_CERT_FILE", "CURL_CA_BUNDLE", "NODE_EXTRA_CA_CERTS"] {
            command.env(name, self.path("cert.pem"));
        }
        command
            .env("HOME", self.directory.path())
            .env("NODE_PATH", tools().join("node/node_modules"))
            .env("HF_HUB_OFFLINE", "1")
            .env("PYTHONDONTWRITEBYTECODE", "1")
            .env("PYTHONUTF8", "1");
        command
    }

    /// The command line for pathprobe, whose store is in the sandbox.
    pub fn pathprobe_line(arguments: &[impl AsRef<str>]) -> Vec<String> {
        let arguments = arguments.iter().map(|argument| argument.as_ref().to_owned());
        std::iter::once(built("pathprobe").display().to_string()).chain(arguments).collect()
    }

    pub fn pathprobe(&self, arguments: &[impl AsRef<str>]) -> Result<Finished> {
        self.start(&Sandbox::pathprobe_line(arguments))?.finish()
    }

    pub fn start(&self, line: &[impl AsRef<OsStr>]) -> Result<Program> {
        Program::start(self.command(line))
    }

    /// Starts a program, and waits until it prints "ready".
    pub fn serve(&self, line: &[impl AsRef<OsStr>]) -> Result<Program> {
        let mut server = self.start(line)?;
        ensure!(server.line()? == "ready", "a server said something other than \"ready\"");
        Ok(server)
    }

    /// The tests' model server, on loopback.
    pub fn model_server(&self) -> Result<Program> {
        self.serve(&script("server.py"))
    }

    pub fn sh(&self, lines: &str) -> Result<String> {
        Ok(self.start(&["sh", "-ec", lines])?.finish()?.succeeded()?.stdout)
    }
}

impl Drop for Sandbox {
    fn drop(&mut self) {
        let _ = umount2(self.directory.path(), MntFlags::MNT_DETACH);
    }
}

/// Python's program and the libssl that it loads. Either may hold its OpenSSL.
fn python_files() -> Result<&'static [PathBuf]> {
    static FILES: OnceLock<Vec<PathBuf>> = OnceLock::new();
    if let Some(files) = FILES.get() {
        return Ok(files);
    }
    let python = tools().join("venv/bin/python");
    let maps = Command::new(&python)
        .args(["-c", "import ssl; print(open('/proc/self/maps').read())"])
        .output();
    let maps = String::from_utf8(
        maps.context("the workloads are not set up: use `cargo xtask test`")?.stdout,
    )?;
    let mapped = maps.lines().filter_map(|line| line.find('/').map(|start| &line[start..]));
    let libraries = mapped.filter(|path| {
        path.contains("/libssl") || path.contains("/libpython") || path.contains("/_ssl.")
    });
    Ok(FILES.get_or_init(|| libraries.map(PathBuf::from).chain([python]).collect()))
}
