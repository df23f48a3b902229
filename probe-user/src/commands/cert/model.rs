//! The embedding model's files: downloaded on first use, or in a directory that the user names.

use std::{
    env,
    fs::{self, File},
    io::{self, Read},
    path::{Path, PathBuf},
    time::Duration,
};

use anyhow::{Context, Result, bail, ensure};
use pathprobe_embed::Model;

use crate::{
    cli::WrongCall,
    terminal::{progress, tell},
    web,
};

const NAME: &str = "all-MiniLM-L6-v2";
const HUB: &str = "https://huggingface.co";
const REMEDY: &str = "run `pathprobe cert --fetch-model` on a host with a network, copy the directory that it prints, and give --model DIR";
/// Each with its BLAKE3 hash, which is fast enough to take at every start. The weights come last.
const FILES: [(&str, &str); 3] = [
    ("config.json", "02ba870d29dc00b373fe71bd273baca30586d6577def4130456e756c7b286890"),
    ("tokenizer.json", "82483bb4f0bdb81779f295ecc5a93285d2156834e994a2169f9800e4c8f250c1"),
    ("model.safetensors", "8087e9bf97c265f8435ed268733ecf3791825ad24850fd5d84d89e32ee3a589a"),
];
const MAX_DOWNLOAD: u64 = 128 << 20;
const READ_TIMEOUT: Duration = Duration::from_secs(60);

pub struct Source {
    named: Option<PathBuf>,
}

pub struct Identity {
    pub name: String,
    /// The same for the same files.
    pub digest: String,
}

impl Source {
    pub fn new(named: Option<&Path>) -> Result<Source> {
        if let Some(directory) = named
            && let Some((file, _)) = FILES.iter().find(|(file, _)| !directory.join(file).is_file())
        {
            let directory = directory.display();
            return Err(WrongCall::error(format!(
                "the model in {directory} has no {file}; {REMEDY}"
            )));
        }
        Ok(Source { named: named.map(Path::to_owned) })
    }

    pub fn identity(&self) -> Result<Identity> {
        let known = FILES.map(|(_, digest)| digest.to_owned());
        let Some(directory) = &self.named else {
            return Ok(Identity { name: NAME.to_owned(), digest: known.concat() });
        };
        let found = read(directory)?.map(|bytes| digest(&bytes));
        if found[2] == known[2] {
            return Ok(Identity { name: NAME.to_owned(), digest: found.concat() });
        }
        let name = directory.display().to_string();
        tell(&format!(
            "{name} is not {NAME}, so its distances and Q cannot be compared with that model's"
        ));
        Ok(Identity { name, digest: found.concat() })
    }

    pub fn load(&self) -> Result<Model> {
        let directory = self.named.clone().map_or_else(|| fetch(None), Ok)?;
        let [config, tokenizer, weights] = read(&directory)?;
        Model::new(&config, &tokenizer, &weights)
            .with_context(|| format!("cannot load the model in {}", directory.display()))
    }
}

/// Downloads each file that is missing, and returns the directory. In the cache, a damaged file is
/// replaced too.
pub fn fetch(named: Option<&Path>) -> Result<PathBuf> {
    let directory = named.map_or_else(cache_directory, |named| Ok(named.to_owned()))?;
    let mut missing = Vec::new();
    for (file, expected) in FILES {
        match fs::read(directory.join(file)) {
            Ok(bytes) if digest(&bytes) == expected => {}
            Ok(_) if named.is_some() => {
                bail!("{} holds another {file}; name an empty directory", directory.display())
            }
            _ => missing.push((file, expected)),
        }
    }
    let download_all = || {
        let is_offline =
            |value: String| ["1", "on", "true", "yes"].contains(&value.to_lowercase().as_str());
        ensure!(!env::var("HF_HUB_OFFLINE").is_ok_and(is_offline), "HF_HUB_OFFLINE is set");
        let hub =
            env::var("HF_ENDPOINT").ok().filter(|hub| !hub.is_empty()).unwrap_or(HUB.to_owned());
        tell(&format!("downloading {NAME} (91 MB, once) from {hub} to {}", directory.display()));
        missing.iter().try_for_each(|(file, expected)| {
            let url = format!(
                "{}/sentence-transformers/{NAME}/resolve/main/{file}",
                hub.trim_end_matches('/')
            );
            save(&directory, file, &download(&url, file, expected).context(url)?)
                .with_context(|| format!("cannot write to {}", directory.display()))
        })
    };
    if !missing.is_empty()
        && let Err(error) = download_all()
    {
        bail!(
            "the embedding model {NAME} is missing and cannot be downloaded ({error:#}); {REMEDY}"
        );
    }
    Ok(directory)
}

fn download(url: &str, file: &str, expected: &str) -> Result<Vec<u8>> {
    let client = web::client().timeout_per_read(Some(READ_TIMEOUT)).build().new_agent();
    let body = client.get(url).call()?.into_body();
    let bar = progress(
        file,
        body.content_length().unwrap_or_default(),
        "{decimal_bytes} of {decimal_total_bytes}",
    );
    let mut bytes = Vec::new();
    bar.wrap_read(body.into_reader().take(MAX_DOWNLOAD)).read_to_end(&mut bytes)?;
    ensure!(digest(&bytes) == expected, "its hash is not that of the published file");
    Ok(bytes)
}

/// The file appears whole or not at all, also when two processes fetch it.
fn save(directory: &Path, file: &str, bytes: &[u8]) -> io::Result<()> {
    fs::create_dir_all(directory)?;
    let partial = directory.join(format!("{file}.{}.part", std::process::id()));
    let saved = File::create(&partial).and_then(|mut to| io::Write::write_all(&mut to, bytes));
    saved
        .and_then(|()| fs::rename(&partial, directory.join(file)))
        .inspect_err(|_| _ = fs::remove_file(&partial))
}

fn cache_directory() -> Result<PathBuf> {
    let named = env::var_os("XDG_CACHE_HOME").map(PathBuf::from).filter(|it| it.is_absolute());
    let cache = named.or_else(|| Some(env::home_dir()?.join(".cache")));
    Ok(cache
        .context("there is no home directory for the model; give --model DIR")?
        .join("pathprobe")
        .join(NAME))
}

fn read(directory: &Path) -> Result<[Vec<u8>; 3]> {
    let [config, tokenizer, weights] = FILES.map(|(file, _)| {
        let path = directory.join(file);
        fs::read(&path).with_context(|| format!("cannot read {}", path.display()))
    });
    Ok([config?, tokenizer?, weights?])
}

fn digest(bytes: &[u8]) -> String {
    blake3::hash(bytes).to_string()
}
