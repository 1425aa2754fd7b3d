//! Loads a config where its secrets are not at hand, as in CI.

use sha2::{Digest, Sha256};
use toml::de::{DeTable, DeValue};

use super::redact::{is_secret, is_url_field};

/// Takes out the fields whose files hold keys and passwords, or are mounted beside those.
pub fn remove_secret_files(config: &mut DeTable<'_>) {
    config.remove("tls");
    if let Some(DeValue::Table(redis)) = config.get_mut("redis").map(toml::Spanned::get_mut) {
        for field in ["password_file", "ca_file", "cert_file", "key_file"] {
            redis.remove(field);
        }
    }
}

/// A whole value, for a field at `path` that wants a URL and has a variable that is not set.
pub fn stand_in_url(path: &[&str]) -> Option<&'static str> {
    match path {
        ["redis", ..] if is_url_field(path) => Some("rediss://unset.invalid"),
        _ if is_url_field(path) || path == ["events", "webhook"] => Some("https://unset.invalid"),
        _ => None,
    }
}

/// What a variable that is not set stands for at `path`. It passes for a key, a digest or a name.
/// The variables that decide what the limits do have none.
pub fn stand_in(path: &[&str], variable: &str) -> Option<String> {
    let decides = matches!(
        path,
        ["limits" | "prices" | "client", ..]
            | ["tenants", _, "plan" | "billing_day"]
            | [.., "listen"]
    );
    (!decides || (path.first() == Some(&"limits") && is_secret(path)))
        .then(|| hex::encode(Sha256::digest(variable)))
}
