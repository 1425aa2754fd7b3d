//! IP networks.

use std::fmt;
use std::net::{IpAddr, Ipv4Addr, Ipv6Addr};

use ipnet::IpNet;
use sha2::{Digest, Sha256};

use crate::algorithm::CallerKey;

/// The part of an address that makes one client: all of IPv4, and a prefix of IPv6.
pub fn client_network(address: IpAddr, ipv6_prefix: u8) -> IpAddr {
    /// NAT64 puts the whole IPv4 internet inside 64:ff9b::/96.
    const NAT64: u128 = 0x64_ff9b << 64;
    let IpAddr::V6(address) = address else { return address };
    let bits = address.to_bits();
    if bits >> 32 == NAT64 {
        return Ipv4Addr::from_bits(bits as u32).into();
    }
    let host_bits = u128::MAX.checked_shr(ipv6_prefix.into()).unwrap_or(0);
    Ipv6Addr::from_bits(bits & !host_bits).into()
}

/// For Tidegate's own limits on an address or an IPv6 /64.
pub fn address_key(address: IpAddr) -> CallerKey {
    Sha256::new_with_prefix(client_network(address, 64).to_string()).into()
}

/// Sorted and disjoint, so that a long block list costs a binary search.
#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub struct Networks(Vec<IpNet>);

impl Networks {
    pub fn contains(&self, address: IpAddr) -> bool {
        // Aggregating has cleared the host bits.
        let after = self.0.partition_point(|network| network.addr() <= address);
        self.0[..after].last().is_some_and(|network| network.contains(&address))
    }

    pub fn is_empty(&self) -> bool {
        self.0.is_empty()
    }
}

impl FromIterator<IpNet> for Networks {
    fn from_iter<I: IntoIterator<Item = IpNet>>(networks: I) -> Self {
        let mut networks = IpNet::aggregate(&networks.into_iter().collect());
        networks.sort_unstable();
        Self(networks)
    }
}

impl fmt::Display for Networks {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(&self.0.iter().map(IpNet::to_string).collect::<Vec<_>>().join(" or "))
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn nested_networks_and_both_families_are_found() {
        let networks = ["2001:db8::/32", "10.1.0.0/16", "10.0.0.0/8", "255.255.255.255/32"];
        let networks: Networks = networks.iter().map(|text| text.parse().unwrap()).collect();
        let has = |address: &str| networks.contains(address.parse().unwrap());
        assert!(["10.2.0.1", "10.1.0.1", "255.255.255.255", "2001:db8::1"].into_iter().all(has));
        assert!(!["9.255.255.255", "11.0.0.0", "::1", "2001:db9::"].into_iter().any(has));
    }
}
