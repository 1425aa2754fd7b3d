//! Hashes what a TOML file says, so that instances can compare their configs.
//!
//! Instances of different versions compare these hashes, so the bytes are a stored format: they owe
//! nothing to how the parser prints or orders things.

use std::ops::Range;

use sha2::{Digest, Sha256};
use toml::Spanned;
use toml::de::{DeTable, DeValue};

/// Settings in which the instances of one fleet may well differ.
const PER_INSTANCE: [&str; 8] =
    ["listen", "decision_service", "workers", "state_dir", "tls", "admin", "log", "redis"];

pub fn hash_file(file: &DeTable<'_>, hasher: &mut Sha256) {
    let mut bytes = Vec::new();
    hash_table(file, &PER_INSTANCE, &mut bytes);
    hasher.update(bytes);
}

/// Gives a tenants file that is read in parts the hash that it would have as a whole.
#[derive(Default)]
pub struct TenantsDigest {
    bytes: Vec<u8>,
    /// Where each tenant's name is in `bytes`, and where all of it is.
    tenants: Vec<(Range<usize>, Range<usize>)>,
    has_table: bool,
}

impl TenantsDigest {
    pub fn add(&mut self, part: &DeTable<'_>) {
        let Some(DeValue::Table(tenants)) = part.get("tenants").map(Spanned::get_ref) else {
            return;
        };
        self.has_table = true;
        for (name, value) in tenants {
            let (name, start) = (name.get_ref().as_bytes(), self.bytes.len());
            hash_scalar(b'k', name, &mut self.bytes);
            let name = self.bytes.len() - name.len()..self.bytes.len();
            hash_value(value.get_ref(), &mut self.bytes);
            self.tenants.push((name, start..self.bytes.len()));
        }
    }

    pub fn finish(mut self, hasher: &mut Sha256) {
        let mut start = Vec::from("{");
        if self.has_table {
            hash_scalar(b'k', b"tenants", &mut start);
            start.push(b'{');
        }
        hasher.update(start);
        self.tenants.sort_unstable_by_key(|(name, _)| &self.bytes[name.clone()]);
        self.tenants.into_iter().for_each(|(_, all)| hasher.update(&self.bytes[all]));
        hasher.update(if self.has_table { "}}" } else { "}" });
    }
}

fn hash_table(table: &DeTable<'_>, left_out: &[&str], out: &mut Vec<u8>) {
    let mut entries: Vec<_> =
        table.iter().map(|(key, value)| (&**key.get_ref(), value.get_ref())).collect();
    entries.retain(|(key, _)| !left_out.contains(key));
    entries.sort_unstable_by_key(|&(key, _)| key);

    out.extend(b"{");
    for (key, value) in entries {
        hash_scalar(b'k', key.as_bytes(), out);
        hash_value(value, out);
    }
    out.extend(b"}");
}

fn hash_value(value: &DeValue<'_>, out: &mut Vec<u8>) {
    // A number that does not parse fails the load, so its hash is never seen.
    match value {
        DeValue::Table(table) => hash_table(table, &[], out),
        DeValue::Array(items) => {
            out.extend(b"[");
            items.iter().for_each(|item| hash_value(item.get_ref(), out));
            out.extend(b"]");
        }
        DeValue::String(text) => hash_scalar(b's', text.as_bytes(), out),
        DeValue::Integer(written) => {
            let number = i128::from_str_radix(written.as_str(), written.radix());
            hash_scalar(b'i', &number.unwrap_or_default().to_le_bytes(), out);
        }
        DeValue::Float(written) => {
            let number = written.as_str().parse::<f64>();
            hash_scalar(b'f', &number.unwrap_or_default().to_le_bytes(), out);
        }
        DeValue::Boolean(truth) => hash_scalar(b'b', &[u8::from(*truth)], out),
        DeValue::Datetime(time) => hash_scalar(b'd', time.to_string().as_bytes(), out),
    }
}

/// With its kind and length, so that no two files give the same bytes.
fn hash_scalar(kind: u8, bytes: &[u8], out: &mut Vec<u8>) {
    out.extend([kind]);
    out.extend((bytes.len() as u64).to_le_bytes());
    out.extend(bytes);
}
