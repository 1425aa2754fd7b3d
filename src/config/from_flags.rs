//! What the command line can say without a file: one limit, per address.

use std::net::SocketAddr;

use super::root::RawConfig;
use super::sections::limits::LimitSection;
use super::sections::redis::RedisSection;
use super::{Error, Parse, RateSpec};
use crate::algorithm::Algorithm;

pub struct FlagConfig {
    pub upstream: String,
    pub rate: RateSpec,
    pub burst: Option<u64>,
    pub algorithm: Option<Algorithm>,
    pub queue: Option<u32>,
    pub listen: Option<SocketAddr>,
    pub redis: Option<String>,
    /// Each as `Name: value`.
    pub request_headers: Vec<String>,
}

impl FlagConfig {
    pub fn new(upstream: String, rate: RateSpec) -> Self {
        Self {
            upstream,
            rate,
            burst: None,
            algorithm: None,
            queue: None,
            listen: None,
            redis: None,
            request_headers: Vec::new(),
        }
    }

    pub(super) fn into_raw(self) -> Result<RawConfig, Error> {
        let redis = self.redis.map(|url| flag("--redis", &url)).transpose()?;
        let upstream = flag("--upstream", &self.upstream)?;
        let limit = LimitSection::per_address(self.rate, self.burst);
        let limit = limit.with_algorithm(self.algorithm, self.queue);
        let mut config =
            RawConfig::with_one_limit(limit, upstream, self.listen, redis.map(RedisSection::at));
        for header in self.request_headers {
            let (name, value) = header
                .split_once(':')
                .ok_or_else(|| Error::new("--request-header is written 'Name: value'"))?;
            config.request_headers.get_or_insert_default().insert(name.trim().into(), value.into());
        }
        Ok(config)
    }
}

fn flag<T: Parse>(name: &str, text: &str) -> Result<T, Error> {
    T::parse(text).map_err(|message| Error::new(format!("{name}: {message}")))
}
