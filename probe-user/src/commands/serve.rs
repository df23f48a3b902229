//! `pathprobe serve`: the web page and the API, with no recording.

use std::{io::Write, net::Ipv4Addr};

use anyhow::{Context, Result};
use clap::Args;
use nix::sys::signal::{SigSet, Signal};
use pathprobe_serve::Server;

use crate::{
    cli::WrongCall,
    config::{self, Address, Config},
    location::Location,
    terminal::tell,
};

/// The one after the service's, so that both can run.
const PORT: u16 = 9478;

#[derive(Args)]
pub struct Options {
    /// Port 0 takes any that is free [default: 127.0.0.1:9478]
    #[arg(long, value_name = "ADDR")]
    listen: Option<Address>,
}

pub fn run(
    out: &mut impl Write,
    options: &Options,
    config: &Config,
    location: &Location,
) -> Result<()> {
    location.open()?;
    let (given, identity) = config
        .credentials(&mut config::read_named)
        .context(WrongCall("cannot serve with these settings".to_owned()))?;
    let made =
        getrandom::u64().and_then(|high| Ok(format!("{high:016x}{:016x}", getrandom::u64()?)))?;
    let fragment = if given.is_some() { String::new() } else { format!("#token={made}") };
    let address = options.listen.map_or((Ipv4Addr::LOCALHOST, PORT).into(), |Address(it)| it);
    let site = config.site(location.directory.clone(), given.or(Some(made)));

    // The server's threads inherit the mask.
    let endings = SigSet::from_iter([Signal::SIGINT, Signal::SIGTERM]);
    endings.thread_block()?;
    let server = Server::start(address, identity.as_ref(), site, None)?;
    if identity.is_none() && !address.ip().is_loopback() {
        tell(
            "the token and the messages cross the network in the clear; set http.certificate and http.key",
        );
    }
    tell(&format!(
        "serving {} until Ctrl-C; open this in a browser:",
        location.directory.display()
    ));
    writeln!(
        out,
        "http{}://{}/{fragment}",
        if identity.is_some() { "s" } else { "" },
        server.address()
    )?;
    out.flush()?;
    Ok(endings.wait().map(drop)?)
}
