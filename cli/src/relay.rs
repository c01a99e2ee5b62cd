//! `weft relay`: the gateway of the relay transport, and its key.

use crate::daemon;
use anyhow::{Error, Result};
use std::{net::SocketAddr, path::PathBuf, process::ExitCode};
use weft_gateway::{Key, Server};

#[derive(clap::Subcommand)]
pub(crate) enum Command {
    /// Write a new key. Its holders can use the gateway, and cannot read each other's traffic
    Keygen {
        /// The file to create. Ranks look at transport.relay.key_file
        file: PathBuf,
    },
    /// Be a gateway for the holders of a key, until a signal comes
    Serve {
        /// Where to listen, such as 0.0.0.0:7400 or [::]:7400. It may be repeated
        #[arg(long, value_name = "ADDRESS:PORT", required = true)]
        listen: Vec<SocketAddr>,
        /// The file from `weft relay keygen`
        #[arg(long, value_name = "FILE")]
        key_file: PathBuf,
        /// The most connections. A rank takes one, and a relayed pair two. Each holds up to
        /// 64 KiB [default: 16384, or what `ulimit -Hn` allows]
        #[arg(long, value_name = "N")]
        #[arg(value_parser = clap::value_parser!(u32).range(4..))]
        max_connections: Option<u32>,
    },
}

pub(crate) fn main(command: Command) -> Result<ExitCode> {
    match command {
        Command::Keygen { file } => _ = Key::create(&file).map_err(Error::msg)?,
        Command::Serve { listen, key_file, max_connections } => {
            let (key, stop) = (Key::read(&key_file).map_err(Error::msg)?, daemon::prepare()?);
            let server = Server::open(&listen, key, max_connections.map(|it| it as usize))
                .map_err(Error::msg)?;
            for address in server.addresses() {
                let most = server.max_connections();
                eprintln!("weft: relaying at {address}, for up to {most} connections");
            }
            server.run(stop)?;
        }
    }
    Ok(ExitCode::SUCCESS)
}
