//! A log file, followed by its name as it is made, rotated or truncated.

use std::{
    fs::{self, File},
    io::{self, ErrorKind, Read, Seek, SeekFrom},
    os::unix::fs::{MetadataExt, OpenOptionsExt},
    path::{Path, PathBuf},
};

use super::{MAX_LINE, Outlet};

const POLL_MS: u8 = 50;

pub fn follow(path: PathBuf, mut outlet: Outlet) -> io::Result<()> {
    let mut file = match open(&path) {
        Ok(mut file) => file.seek(SeekFrom::End(0)).map(|_| Some(file))?,
        // The program may be about to make it.
        Err(error) if error.kind() == ErrorKind::NotFound && path.with_file_name(".").exists() => {
            None
        }
        Err(error) => return Err(error),
    };
    super::spawn(move || {
        let (source, mut partial, mut piece) =
            (path.to_string_lossy(), Vec::new(), vec![0; MAX_LINE]);
        loop {
            // This is asked first, so that the old file is read to its end.
            let is_stale =
                file.as_mut().is_none_or(|file| is_replaced(file, &path).unwrap_or(false));
            while let Some(Ok(len @ 1..)) = file.as_mut().map(|file| file.read(&mut piece)) {
                for part in piece[..len].split_inclusive(|&byte| byte == b'\n') {
                    partial.extend(part.iter().take(MAX_LINE - partial.len()));
                    if part.ends_with(b"\n")
                        && !outlet.send(super::line(&source, &std::mem::take(&mut partial)))
                    {
                        return;
                    }
                }
            }
            if is_stale && let Ok(new) = open(&path) {
                (file, partial) = (Some(new), Vec::new());
            } else if !outlet.wait(None, POLL_MS) {
                return;
            }
        }
    })
}

fn open(path: &Path) -> io::Result<File> {
    let file = File::options().read(true).custom_flags(libc::O_NONBLOCK).open(path)?;
    file.metadata()?.is_file().then_some(file).ok_or(io::Error::other("it is not a regular file"))
}

fn is_replaced(file: &mut File, path: &Path) -> io::Result<bool> {
    let (held, named) = (file.metadata()?, fs::metadata(path)?);
    Ok((held.dev(), held.ino()) != (named.dev(), named.ino())
        || held.len() < file.stream_position()?)
}

#[cfg(test)]
mod tests {
    use std::{
        fs,
        io::Write,
        time::{Duration, Instant},
    };

    use crate::{LogSources, Logs};

    #[test]
    fn a_file_is_followed_from_its_end_through_rotation_and_truncation() {
        let directory = tempfile::tempdir().unwrap();
        let path = directory.path().join("app.log");
        fs::write(&path, "before\n").unwrap();
        let files = vec![path.clone(), directory.path().to_owned()];
        let logs = Logs::follow(LogSources { kernel: None, journal: false, files }).unwrap();
        assert_eq!(logs.features.iter().map(|it| it.available).collect::<Vec<_>>(), [true, false]);
        let append = |bytes: &[u8]| {
            fs::File::options()
                .append(true)
                .create(true)
                .open(&path)
                .unwrap()
                .write_all(bytes)
                .unwrap();
        };
        let next = || {
            let deadline = Instant::now() + Duration::from_secs(30);
            let mut polls = std::iter::repeat_with(|| logs.take().next())
                .take_while(|_| Instant::now() < deadline);
            polls.find_map(|line| line?.text).unwrap()
        };
        append(b"in two ");
        append(b"parts \xff\r\nlast of the old\n");
        fs::rename(&path, directory.path().join("app.log.1")).unwrap();
        append(b"first of the new\n");
        assert_eq!(
            [next(), next(), next()],
            ["in two parts \u{fffd}", "last of the old", "first of the new"]
        );
        fs::write(&path, "cut\n").unwrap();
        assert_eq!(next(), "cut");
    }
}
