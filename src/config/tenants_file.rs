//! Reads `identity.tenants_file` in parts. Parsed whole, it would take over a kilobyte for each tenant.

use std::collections::BTreeMap;
use std::path::Path;

use serde::Deserialize;
use serde::de::DeserializeOwned;

use super::digest::TenantsDigest;
use super::key_path::KeyPath;
use super::loader::Source;
use super::{Error, WatchedFiles};

/// A million tenants with a key each take about 120 MiB.
const MAX_BYTES: u64 = 256 << 20;
const PART_BYTES: usize = 64 * 1024;
const HEADER: &str = "[tenants]\n";

#[derive(Deserialize)]
#[serde(deny_unknown_fields, expecting = "a table")]
struct Part<T> {
    #[serde(default = "BTreeMap::new")]
    tenants: BTreeMap<String, T>,
}

/// Gives `add` the tenants of each part, with the place of that part.
pub fn read<T: DeserializeOwned>(
    at: &KeyPath<'_>,
    path: &Path,
    mut add: impl FnMut(&KeyPath<'_>, BTreeMap<String, T>) -> Result<(), Error>,
) -> Result<(), Error> {
    let text = String::from_utf8(at.read_up_to(path, MAX_BYTES)?);
    let text = text.map_err(|_| at.error("the file that is named here is not UTF-8"))?;
    let (path, files) = (at.source.resolve(path), at.source.files);
    let (mut rest, mut header, mut lines_before) = (&*text, "", 0);
    let mut digest = TenantsDigest::default();
    while !rest.is_empty() {
        let (length, next_header) = first_part(rest, header);
        if length as u64 > WatchedFiles::MAX_BYTES {
            return Err(at.error(
                "a tenants file of over 32 MiB needs a `[tenants.NAME]` line for each tenant",
            ));
        }
        let mut source = Source::new(&path, &[header, &rest[..length]].concat(), files);
        source.lines_before = lines_before - header.lines().count();
        source.has_secrets = at.source.has_secrets;
        let Part { tenants } = source.deserialize_with(|table| digest.add(table))?;
        add(&source.root(), tenants)?;

        lines_before += rest[..length].lines().count();
        (rest, header) = (&rest[length..], next_header);
    }
    digest.finish(&mut files.meaning.lock());
    Ok(())
}

/// A part ends before a table's header, or after a tenant that is all on one line under `[tenants]`.
/// Also returns the header that the next part lacks.
fn first_part(text: &str, mut header: &'static str) -> (usize, &'static str) {
    let mut length = 0;
    for line in text.split_inclusive('\n') {
        let (is_full, bare) = (length >= PART_BYTES, line.trim_start_matches('\u{feff}').trim());
        if bare.starts_with("[tenants") {
            if is_full {
                return (length, "");
            }
            header = if bare.starts_with(HEADER.trim_end()) { HEADER } else { "" };
        }
        length += line.len();
        if is_full && header == HEADER && bare.ends_with('}') && !bare.contains('#') {
            break;
        }
    }
    (length, header)
}
