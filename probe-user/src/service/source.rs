//! The service's config with the files that it names, as the keeper read them. The worker may not be
//! allowed to.

use std::{
    collections::BTreeMap,
    net::SocketAddr,
    path::{Path, PathBuf},
};

use anyhow::{Context, Result};
use serde::{Deserialize, Serialize};

use crate::{
    cli::{self, Content, WrongCall},
    config::{self, Address, Config, Endpoints},
};

#[derive(Clone, Default, Serialize, Deserialize)]
pub struct Source {
    path: Option<PathBuf>,
    text: String,
    files: BTreeMap<PathBuf, String>,
    /// These two are flags, which win over the file.
    content: Option<Content>,
    listen: Option<SocketAddr>,
}

impl Source {
    /// Fails unless all of it can be used.
    pub fn read(path: Option<&Path>, flags: Option<&cli::Run>) -> Result<(Source, Config)> {
        let mut source = Source {
            text: path.map(config::read).transpose()?.unwrap_or_default(),
            path: path.map(std::path::absolute).transpose()?,
            content: flags.and_then(|flags| flags.content),
            listen: flags.and_then(|flags| Some(flags.listen?.0)),
            files: BTreeMap::new(),
        };
        let mut config = source.config()?;
        flags.inspect(|flags| config.take_flags(&flags.probes));
        let mut read = |path: &Path| {
            let text = config::read_named(path)?;
            source.files.insert(path.to_owned(), text.clone());
            Ok(text)
        };
        config
            .endpoints(&mut read)
            .context(WrongCall("the service cannot run with these settings".to_owned()))?;
        Ok((source, config))
    }

    pub fn open(&self) -> Result<(Config, Endpoints)> {
        let config = self.config()?;
        let mut read = |path: &Path| {
            self.files.get(path).cloned().ok_or(format!("{} was not read", path.display()))
        };
        let endpoints = config.endpoints(&mut read)?;
        Ok((config, endpoints))
    }

    pub fn text(&self) -> &str {
        &self.text
    }

    fn config(&self) -> Result<Config> {
        let parse = |path: &PathBuf| Config::parse(&self.text, path);
        let mut config = self.path.as_ref().map(parse).transpose()?.unwrap_or_default();
        (config.is_service, config.content) = (true, self.content.or(config.content));
        config.http.listen = self.listen.map_or(config.http.listen, Address);
        Ok(config)
    }
}
