//! Where Redis is, and how to get in.

use std::fmt;
use std::time::Duration;

use redis::io::tcp::TcpSettings;
use redis::{
    ConnectionAddr, IntoConnectionInfo, RedisConnectionInfo, RedisResult, TlsCertificates,
};

#[derive(Clone, PartialEq)]
pub struct Settings {
    pub servers: Servers,
    /// For the servers that hold the counts. A sentinel has its own.
    pub login: Login,
    /// PEM authorities to trust in place of the system's.
    pub ca: Option<Vec<u8>>,
    pub prefix: String,
    /// The longest that a request waits for Redis, all told.
    pub timeout: Duration,
    /// The fewest instances to assume until Redis has said.
    pub expected_instances: u32,
}

#[derive(Clone, PartialEq)]
pub enum Servers {
    Single(ConnectionAddr),
    Sentinel {
        sentinels: Vec<Server>,
        master: String,
    },
    /// Some nodes to start from.
    Cluster(Vec<ConnectionAddr>),
}

#[derive(Clone, PartialEq)]
pub struct Server {
    pub address: ConnectionAddr,
    pub login: Login,
}

#[derive(Clone, Default, PartialEq, Eq)]
pub struct Login {
    pub username: Option<String>,
    pub password: Option<String>,
    pub db: i64,
}

impl Settings {
    pub const MAX_INSTANCES: u32 = 10_000;

    /// Tells this fleet's files from those of another.
    pub fn fleet_name(&self) -> String {
        format!("{} {} {}", self.servers, self.login.db, self.prefix)
    }

    pub(super) fn is_cluster(&self) -> bool {
        matches!(self.servers, Servers::Cluster(_))
    }

    pub(super) fn client(
        &self,
        address: &ConnectionAddr,
        login: &Login,
    ) -> RedisResult<redis::Client> {
        let mut info = RedisConnectionInfo::default().set_db(login.db).set_skip_set_lib_name();
        if let Some(username) = &login.username {
            info = info.set_username(username);
        }
        if let Some(password) = &login.password {
            info = info.set_password(password);
        }
        let tcp = TcpSettings::default().set_nodelay(true);
        let info =
            address.clone().into_connection_info()?.set_redis_settings(info).set_tcp_settings(tcp);
        match address {
            ConnectionAddr::TcpTls { .. } => redis::Client::build_with_tls(
                info,
                TlsCertificates { client_tls: None, root_cert: self.ca.clone() },
            ),
            _ => redis::Client::open(info),
        }
    }
}

impl fmt::Display for Servers {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let list = |addresses: Vec<&ConnectionAddr>| {
            addresses.into_iter().map(ConnectionAddr::to_string).collect::<Vec<_>>().join(", ")
        };
        match self {
            Self::Single(address) => write!(f, "Redis at {address}"),
            Self::Cluster(seeds) => write!(f, "Redis Cluster at {}", list(seeds.iter().collect())),
            Self::Sentinel { sentinels, master } => {
                let sentinels = list(sentinels.iter().map(|sentinel| &sentinel.address).collect());
                write!(f, "Redis `{master}`, by way of the sentinels at {sentinels}")
            }
        }
    }
}
