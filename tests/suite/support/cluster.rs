//! A Redis Cluster of the test's own.

use super::{Authority, Port, Redis, eventually};

pub struct Cluster {
    /// The primaries, and then any that were added.
    pub nodes: Vec<Redis>,
    options: Vec<&'static str>,
    authority: Option<Authority>,
    buses: Vec<Port>,
}

impl Cluster {
    pub fn start(options: &[&'static str]) -> Self {
        Self::start_with(options, None)
    }

    pub fn start_with(options: &[&'static str], authority: Option<Authority>) -> Self {
        Self::of_size(3, options, authority)
    }

    pub fn of_size(size: usize, options: &[&'static str], authority: Option<Authority>) -> Self {
        let options = [&["--cluster-enabled", "yes"], options].concat();
        let mut cluster = Self { nodes: Vec::new(), options, authority, buses: Vec::new() };
        for nth in 0..size {
            let slots: Vec<_> = (nth * 16_384 / size..(nth + 1) * 16_384 / size)
                .map(|slot| slot.to_string())
                .collect();
            let node = cluster.spawn();
            node.ask::<()>(&format!("CLUSTER SET-CONFIG-EPOCH {}", nth + 1));
            node.ask::<()>(&format!("CLUSTER ADDSLOTS {}", slots.join(" ")));
            cluster.admit(node);
        }
        cluster.wait_until_all("CLUSTER INFO", "cluster_state:ok");
        // Without full coverage, a node is ok before it has heard of the others' slots.
        cluster.wait_until_all("CLUSTER INFO", "cluster_slots_assigned:16384");
        cluster
    }

    /// Adds a node without slots, and returns its position.
    pub fn grow(&mut self) -> usize {
        let node = self.spawn();
        let id: String = node.ask("CLUSTER MYID");
        self.admit(node);
        self.wait_until_all("CLUSTER NODES", &id);
        self.wait_until_all("CLUSTER INFO", "cluster_state:ok");
        self.nodes.len() - 1
    }

    /// Gives a primary a replica, and returns its position.
    pub fn replicate(&mut self, primary: usize) -> usize {
        let (replica, id) = (self.grow(), self.id(primary));
        self.nodes[replica].ask::<()>(&format!("CLUSTER REPLICATE {id}"));
        self.wait_until_all("CLUSTER NODES", &format!("slave {id}"));
        self.nodes[replica].catch_up_with(&self.nodes[primary]);
        replica
    }

    /// The node that has a key which matches `pattern`, and that key.
    pub fn find(&self, pattern: &str) -> (usize, String) {
        let key = |node: &Redis| node.keys(pattern).pop();
        self.nodes.iter().enumerate().find_map(|(nth, node)| Some((nth, key(node)?))).unwrap()
    }

    /// Begins to move the slot of `key`.
    pub fn migrate(&self, key: &str, from: usize, to: usize) -> Migration<'_> {
        let slot: u16 = self.nodes[from].ask(&format!("CLUSTER KEYSLOT {key}"));
        self.nodes[to].ask::<()>(&format!("CLUSTER SETSLOT {slot} IMPORTING {}", self.id(from)));
        self.nodes[from].ask::<()>(&format!("CLUSTER SETSLOT {slot} MIGRATING {}", self.id(to)));
        Migration { from: &self.nodes[from], to: &self.nodes[to], slot }
    }

    /// Names the first node alone, so the others have to be discovered.
    pub fn section(&self, timeout: &str) -> String {
        format!("[redis]\ncluster = ['{}']\ntimeout = '{timeout}'\n", self.nodes[0].url())
    }

    fn id(&self, node: usize) -> String {
        self.nodes[node].ask("CLUSTER MYID")
    }

    fn spawn(&mut self) -> Redis {
        // Before Redis 7, the bus has to be 10,000 above the port.
        let pair = |port: Port| {
            let bus = Port::at(port.address.port().checked_add(10_000)?)?;
            Some((port, bus))
        };
        let (port, bus) = (0..1000).find_map(|_| pair(Port::reserve())).unwrap();
        self.buses.push(bus);
        Redis::start_on(port, &self.options, self.authority.clone())
    }

    fn admit(&mut self, node: Redis) {
        for other in &self.nodes {
            node.ask::<()>(&format!("CLUSTER MEET 127.0.0.1 {}", other.port.address.port()));
        }
        self.nodes.push(node);
    }

    fn wait_until_all(&self, command: &str, text: &str) {
        eventually(&format!("every node says {text}"), || {
            self.nodes.iter().all(|node| node.ask::<String>(command).contains(text))
        });
    }
}

pub struct Migration<'c> {
    from: &'c Redis,
    to: &'c Redis,
    slot: u16,
}

impl Migration<'_> {
    pub fn carry(&self, key: &str) {
        let port = self.to.port.address.port();
        self.from.ask::<()>(&format!("MIGRATE 127.0.0.1 {port} {key} 0 10000"));
    }

    pub fn finish(self) {
        let Self { from, to, slot } = self;
        let keys: Vec<String> = from.ask(&format!("CLUSTER GETKEYSINSLOT {slot} 1000"));
        keys.iter().for_each(|key| self.carry(key));
        let id: String = to.ask("CLUSTER MYID");
        for node in [to, from] {
            node.ask::<()>(&format!("CLUSTER SETSLOT {slot} NODE {id}"));
        }
    }
}
