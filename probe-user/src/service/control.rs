//! `pathprobe pause` and `resume`, over a socket in the store that only its owner and root can use.

use std::{
    env, fs,
    io::{self, BufRead, BufReader, ErrorKind, Read, Write},
    os::unix::{
        fs::PermissionsExt,
        net::{UnixListener, UnixStream},
    },
    path::Path,
    time::Duration,
};

use anyhow::{Context, Result, bail};

/// It is reached from within its directory, as a socket's path must be short.
const SOCKET: &str = "control.sock";
const DONE: &str = "done";

#[derive(Clone, Copy, PartialEq)]
pub enum Request {
    Pause,
    Resume,
}

impl Request {
    fn word(self) -> &'static str {
        ["pause", "resume"][self as usize]
    }

    /// Returns once the service has done it.
    pub fn make(self, directory: &Path) -> Result<()> {
        let place = directory.display();
        let mut stream =
            match env::set_current_dir(directory).and_then(|()| UnixStream::connect(SOCKET)) {
                Ok(stream) => stream,
                Err(error) if error.kind() == ErrorKind::PermissionDenied => {
                    bail!("only root and the owner of {place} may do this; use sudo")
                }
                Err(_) => bail!(
                    "no service is recording into {place}; start it, or name its store with --store"
                ),
            };
        let mut answer = String::new();
        let mut ask = || {
            stream.set_read_timeout(Some(Duration::from_secs(300)))?;
            writeln!(stream, "{}", self.word())?;
            stream.read_to_string(&mut answer)
        };
        ask().context("the service did not answer")?;
        match answer.trim() {
            DONE => Ok(()),
            "" => bail!("the service ended before it answered"),
            problem => bail!("{problem}"),
        }
    }
}

/// The store must be the working directory, and be claimed.
pub fn listen() -> io::Result<UnixListener> {
    let _ = fs::remove_file(SOCKET);
    let listener = UnixListener::bind(SOCKET)?;
    fs::set_permissions(SOCKET, fs::Permissions::from_mode(0o600))?;
    listener.set_nonblocking(true).map(|()| listener)
}

/// Carries out a request, if one is waiting.
pub fn serve(listener: &UnixListener, act: impl FnOnce(Request) -> Result<()>) {
    let Ok((mut stream, _)) = listener.accept() else { return };
    let mut word = String::new();
    let _ = stream.set_read_timeout(Some(Duration::from_secs(2)));
    let _ = BufReader::new((&stream).take(16)).read_line(&mut word);
    if let Some(request) =
        [Request::Pause, Request::Resume].into_iter().find(|it| it.word() == word.trim())
    {
        let answer = act(request).map_or_else(|error| format!("{error:#}"), |()| DONE.to_owned());
        let _ = writeln!(stream, "{answer}");
    }
}
