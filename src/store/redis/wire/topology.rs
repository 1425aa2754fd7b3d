//! Which server holds which keys: one for good, the one that the sentinels name, or by slot.

use std::ops::RangeInclusive;
use std::sync::Arc;
use std::time::Duration;

use arc_swap::{ArcSwap, Guard};
use futures_util::future::select_ok;
use redis::{ConnectionAddr, FromRedisValue, Value, cmd};
use tokio::sync::Notify;
use tokio::time::{sleep, timeout};

use super::connection::Connection;
use crate::algorithm::Digest;
use crate::store::redis::health::Health;
use crate::store::redis::{Failure, Server, Servers, Settings, script};

const POLL: Duration = Duration::from_millis(500);
/// Between looks, however many redirects ask for one.
const MIN_POLL: Duration = Duration::from_millis(50);
/// How long one server has to answer before the next is asked as well.
const STAGGER: Duration = Duration::from_millis(100);
/// Finds a caller on any node with 1% of the slots. The search holds up a worker's requests.
const MAX_GUESSES: u128 = 1024;

#[derive(Default, PartialEq)]
pub struct Map {
    nodes: Vec<ConnectionAddr>,
    /// In order. Empty unless it is a cluster.
    ranges: Vec<SlotRange>,
}

#[derive(PartialEq)]
struct SlotRange {
    slots: RangeInclusive<u16>,
    /// The owner's position among the map's nodes.
    node: usize,
}

impl Map {
    fn single(address: ConnectionAddr) -> Self {
        Self { nodes: vec![address], ranges: Vec::new() }
    }

    fn cluster(mut owners: Vec<(RangeInclusive<u16>, ConnectionAddr)>) -> Self {
        owners.sort_unstable_by_key(|(slots, _)| *slots.start());

        let mut map = Self::default();
        for (slots, address) in owners {
            let known = map.nodes.iter().position(|node| *node == address);
            map.ranges.push(SlotRange { slots, node: known.unwrap_or(map.nodes.len()) });
            if known.is_none() {
                map.nodes.push(address);
            }
        }
        map
    }

    pub fn nodes(&self) -> &[ConnectionAddr] {
        &self.nodes
    }

    /// A caller whose keys `node` holds, with which to try it out. Any, if it holds next to none.
    pub fn caller_on(&self, node: &ConnectionAddr) -> Digest {
        let caller = |n: u128| Digest(std::array::from_fn(|i| n.to_le_bytes()[i]));
        let is_held = |guess: &Digest| self.node(script::slot(*guess)) == Some(node);
        (0..MAX_GUESSES).map(caller).find(is_held).unwrap_or(caller(0))
    }

    pub fn node(&self, slot: u16) -> Option<&ConnectionAddr> {
        if self.ranges.is_empty() {
            return self.nodes.first();
        }
        let position = self.ranges.partition_point(|range| *range.slots.end() < slot);
        let range = self.ranges.get(position).filter(|range| range.slots.contains(&slot))?;
        self.nodes.get(range.node)
    }
}

pub struct Topology {
    map: ArcSwap<Map>,
    doubted: Notify,
}

impl Topology {
    pub fn new(settings: &Settings) -> Self {
        let map = match &settings.servers {
            Servers::Single(address) => Map::single(address.clone()),
            _ => Map::default(),
        };
        Self { map: ArcSwap::from_pointee(map), doubted: Notify::new() }
    }

    pub fn map(&self) -> Guard<Arc<Map>> {
        self.map.load()
    }

    /// Asks for a fresh look.
    pub fn doubt(&self) {
        self.doubted.notify_one();
    }

    /// Keeps the map up to date. While nobody can say, the last one stands.
    pub async fn follow(&self, settings: &Settings, health: &Health) {
        if let Servers::Single(_) = settings.servers {
            return;
        }
        let mut down = None;
        loop {
            match self.refresh(settings).await {
                Err(failure) if self.map().nodes.is_empty() => health.failed(&failure, &mut down),
                _ => down = None,
            }
            sleep(MIN_POLL).await;
            let _ = timeout(POLL, self.doubted.notified()).await;
        }
    }

    pub async fn refresh(&self, settings: &Settings) -> Result<(), Failure> {
        let map = match &settings.servers {
            Servers::Single(_) => return Ok(()),
            Servers::Sentinel { sentinels, master } => {
                let ask = |sentinel| ask_sentinel(settings, sentinel, master);
                first_of(sentinels.iter().map(ask)).await?
            }
            Servers::Cluster(seeds) => {
                let known = self.map.load_full();
                let mut addresses: Vec<_> = known.nodes.iter().collect();
                // A node that is cut off from the rest should not be the only one that we hear.
                fastrand::shuffle(&mut addresses);
                let ask = |address| ask_node(settings, address);
                first_of(addresses.into_iter().chain(seeds).map(ask)).await?
            }
        };
        if **self.map() != map {
            self.map.store(Arc::new(map));
        }
        Ok(())
    }
}

async fn first_of(
    asks: impl Iterator<Item: Future<Output = Result<Map, Failure>>>,
) -> Result<Map, Failure> {
    let mut staggered = Vec::new();
    for (ask, nth) in asks.zip(0..) {
        staggered.push(Box::pin(async move {
            sleep(STAGGER * nth).await;
            ask.await
        }));
    }
    if staggered.is_empty() {
        return Err(Failure::NoPrimary);
    }
    Ok(select_ok(staggered).await?.0)
}

async fn ask_sentinel(
    settings: &Settings,
    sentinel: &Server,
    master: &str,
) -> Result<Map, Failure> {
    let mut command = cmd("SENTINEL");
    command.arg("GET-MASTER-ADDR-BY-NAME").arg(master);
    let primary: Option<(String, u16)> =
        Connection::ask_once(settings, &sentinel.address, &sentinel.login, &command).await?;
    let (host, port) = primary.ok_or(Failure::UnknownMaster)?;
    Ok(Map::single(sibling(&sentinel.address, &host, port)))
}

async fn ask_node(settings: &Settings, node: &ConnectionAddr) -> Result<Map, Failure> {
    let rows: Vec<Vec<Value>> =
        Connection::ask_once(settings, node, &settings.login, cmd("CLUSTER").arg("SLOTS")).await?;
    let owner = |row: &Vec<Value>| {
        let [first, last, Value::Array(primary), ..] = &row[..] else { return None };
        let host = Option::<String>::from_redis_value_ref(primary.first()?).ok()?;
        let number = |value| u16::from_redis_value_ref(value).ok();
        let address = sibling(node, &host.unwrap_or_default(), number(primary.get(1)?)?);
        Some((number(first)?..=number(last)?, address))
    };
    let owners: Vec<_> = rows.iter().map(owner).collect::<Option<_>>().ok_or(Failure::Garbled)?;
    if owners.is_empty() { Err(Failure::NoPrimary) } else { Ok(Map::cluster(owners)) }
}

/// A server that `known` has named: reached the same way, and on the same host if it named none.
pub fn sibling(known: &ConnectionAddr, host: &str, port: u16) -> ConnectionAddr {
    let mut address = known.clone();
    match &mut address {
        ConnectionAddr::Tcp(own_host, own_port)
        | ConnectionAddr::TcpTls { host: own_host, port: own_port, .. } => {
            if !host.is_empty() {
                *own_host = host.into();
            }
            *own_port = port;
            address
        }
        _ => ConnectionAddr::Tcp(host.into(), port),
    }
}
