//! Certificates: ours in `[tls]`, and the authorities that we trust.

use std::net::SocketAddr;
use std::path::{Path, PathBuf};
use std::sync::Arc;

use rustls::ServerConfig;
use rustls::crypto::aws_lc_rs::default_provider;
use rustls::pki_types::pem::PemObject;
use rustls::pki_types::{CertificateDer, PrivateKeyDer};
use rustls::sign::CertifiedKey;
use schemars::JsonSchema;
use serde::Deserialize;
use x509_parser::extensions::GeneralName;

use crate::config::Error;
use crate::config::key_path::KeyPath;
use crate::config::value::{OneOrMany, Parsed, listed, parsed};
use crate::proxy::{Certificates, Tls};
use crate::tls::Authorities;

#[derive(Deserialize, JsonSchema)]
#[serde(deny_unknown_fields, expecting = "a table")]
pub struct TlsSection {
    /// Addresses that serve HTTPS.
    listen: OneOrMany<Parsed<SocketAddr>>,
    /// PEM certificate chains, chosen by the name that the client asks for. The first is the default.
    cert: OneOrMany<PathBuf>,
    /// The PEM private key of each.
    key: OneOrMany<PathBuf>,
}

impl TlsSection {
    pub fn build(self, at: &KeyPath<'_>) -> Result<(Vec<SocketAddr>, Tls), Error> {
        let (chains, keys) = (listed(at, "cert", Some(self.cert))?, self.key.0);
        if chains.len() != keys.len() {
            return Err(at.key("key").error("`key` needs one file for each of `cert`"));
        }
        let mut all = Certificates::default();
        for (nth, (chain, key)) in chains.iter().zip(&keys).enumerate() {
            add(&mut all, (&at.key("cert").item(nth), chain), (&at.key("key").item(nth), key))?;
        }

        let certificates = Arc::new(all);
        let builder = ServerConfig::builder_with_provider(default_provider().into())
            .with_safe_default_protocol_versions();
        let builder = builder.map_err(|error| at.error(error.to_string()))?;
        let mut config = builder.with_no_client_auth().with_cert_resolver(certificates.clone());
        config.alpn_protocols = ["h2", "http/1.1", "http/1.0"].map(Vec::from).into();
        Ok((
            parsed(at, "listen", Some(self.listen))?,
            Tls { config: Arc::new(config), certificates },
        ))
    }
}

fn add(
    all: &mut Certificates,
    (at, path): (&KeyPath<'_>, &Path),
    (at_key, key): (&KeyPath<'_>, &Path),
) -> Result<(), Error> {
    let chain = certificates(at, path)?;
    let certified =
        CertifiedKey::from_der(chain.clone(), private_key(at_key, key)?, &default_provider())
            .map_err(|error| {
                at_key.error(format!("this key cannot be used with `cert`: {error}"))
            })?;
    let leaf = chain.first().and_then(|leaf| x509_parser::parse_x509_certificate(leaf).ok());
    let (_, leaf) = leaf.ok_or_else(|| at.error("this certificate cannot be read"))?;

    let names =
        leaf.subject_alternative_name().ok().flatten().map(|names| &*names.value.general_names);
    all.add(
        certified,
        names.unwrap_or_default().iter().filter_map(|name| match name {
            GeneralName::DNSName(name) => Some(*name),
            _ => None,
        }),
    );
    all.expiries.push((path.display().to_string(), leaf.validity().not_after.timestamp()));
    Ok(())
}

pub fn private_key(at: &KeyPath<'_>, path: &Path) -> Result<PrivateKeyDer<'static>, Error> {
    PrivateKeyDer::from_pem_slice(&at.read(path)?).map_err(|_| {
        at.error("this file has no private key").help("it must be PEM, with no passphrase")
    })
}

pub fn certificates(at: &KeyPath<'_>, path: &Path) -> Result<Vec<CertificateDer<'static>>, Error> {
    let found = CertificateDer::pem_slice_iter(&at.read(path)?).collect::<Result<Vec<_>, _>>();
    let found = found.ok().filter(|certificates| !certificates.is_empty());
    found.ok_or_else(|| at.error("this file has no valid PEM certificate"))
}

/// The authorities in `ca_file`, or else the system's.
pub fn authorities(at: &KeyPath<'_>, ca_file: Option<&Path>) -> Result<Authorities, Error> {
    let authorities = match ca_file {
        Some(path) => Authorities::new(certificates(at, path)?),
        None => Authorities::of_system(),
    };
    if authorities.is_empty() {
        return Err(at
            .error("there is no certificate authority to verify the server with")
            .help("name a CA file, or install the system's CA certificates"));
    }
    Ok(authorities)
}
