//! `tidegate run`.

use std::net::SocketAddr;
use std::path;

use clap::Args;

use super::block_on;
use super::flags::{ConfigFile, parsed};
use crate::config::{Config, FlagConfig, RateSpec, WatchedFiles};
use crate::server::{Options, Server};

// The URLs are parsed later, because clap would quote a bad one, password and all.
#[derive(Args)]
pub struct Run {
    #[command(flatten)]
    file: ConfigFile,
    /// Without a file: where to forward, such as http://127.0.0.1:3000
    #[arg(long, value_name = "URL", requires = "rate", conflicts_with = "config")]
    upstream: Option<String>,
    /// Without a file: the limit for each client address, such as 100/min
    #[arg(long, value_parser = parsed::<RateSpec>, requires = "upstream")]
    rate: Option<RateSpec>,
    /// How many requests may pass at once [default: the rate's count]
    #[arg(long, value_name = "N", requires = "upstream")]
    burst: Option<u64>,
    /// Where to listen [default: 127.0.0.1:8080]
    #[arg(long, value_name = "ADDR", value_parser = parsed::<SocketAddr>, requires = "upstream")]
    listen: Option<SocketAddr>,
    /// Share the counts through this Redis
    #[arg(long, value_name = "URL", requires = "upstream")]
    redis: Option<String>,
    /// Set on requests to the upstream, such as 'X-Real-IP: {client_ip}'
    #[arg(long = "request-header", value_name = "NAME: VALUE", requires = "upstream")]
    request_headers: Vec<String>,
    /// Where to serve metrics, health and the API [default: as in the config, or 127.0.0.1:8081]
    #[arg(long, value_name = "ADDR", value_parser = parsed::<SocketAddr>)]
    admin_listen: Option<SocketAddr>,
    /// Drop this instance's saved counts and bans
    #[arg(long)]
    fresh: bool,
}

impl Run {
    pub fn execute(self) -> anyhow::Result<()> {
        let Self {
            file,
            upstream,
            rate,
            burst,
            listen,
            redis,
            request_headers,
            admin_listen,
            fresh,
        } = self;
        let (config, name, source) = if let Some((upstream, rate)) = upstream.zip(rate) {
            let flags = FlagConfig {
                burst,
                listen,
                redis,
                request_headers,
                ..FlagConfig::new(upstream.clone(), rate)
            };
            (Config::from_flags(flags)?, upstream, None)
        } else {
            let (path, files) = (file.path(), WatchedFiles::default());
            let config = Config::load(&path, &files)?;
            (config, path::absolute(&path)?.display().to_string(), Some((path, files)))
        };
        let options = Options { name: Some(name), admin_listen, fresh };
        block_on(async { Server::start(config, options).await?.wait(source).await })
    }
}
