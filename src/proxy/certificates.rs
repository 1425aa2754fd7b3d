//! Picks a certificate by the name that the client asks for.

use std::sync::Arc;

use foldhash::HashMap;
use rustls::server::{ClientHello, ResolvesServerCert};
use rustls::sign::CertifiedKey;

#[derive(Debug, Default)]
pub struct Certificates {
    /// By a name in lower case, which may start with `*.`.
    by_name: HashMap<String, Vec<Arc<CertifiedKey>>>,
    default: Option<Arc<CertifiedKey>>,
    /// Each one's file, and when it expires, in Unix seconds.
    pub expiries: Vec<(String, i64)>,
}

impl Certificates {
    /// The first to be added is the default.
    pub fn add<'a>(&mut self, key: CertifiedKey, names: impl Iterator<Item = &'a str>) {
        let key = Arc::new(key);
        for name in names {
            self.by_name.entry(name.to_ascii_lowercase()).or_default().push(key.clone());
        }
        self.default.get_or_insert(key);
    }
}

impl ResolvesServerCert for Certificates {
    fn resolve(&self, hello: ClientHello<'_>) -> Option<Arc<CertifiedKey>> {
        let name = hello.server_name().unwrap_or_default();
        let wildcard =
            name.split_once('.').map(|(_, parent)| format!("*.{parent}")).unwrap_or_default();
        let named =
            [name, &wildcard].into_iter().filter_map(|name| self.by_name.get(name)).flatten();
        // One name may have both an ECDSA and an RSA certificate.
        let mut usable =
            named.filter(|own| own.key.choose_scheme(hello.signature_schemes()).is_some());
        usable.next().or(self.default.as_ref()).cloned()
    }
}
