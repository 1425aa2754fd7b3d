//! Loads a config where its secrets are not at hand, as in CI.

use sha2::{Digest, Sha256};
use toml::de::{DeTable, DeValue};

use super::redact::{is_secret, is_url_field};

/// Takes out the fields whose files hold keys and passwords, and those that go with them.
pub fn remove_secret_files(config: &mut DeTable<'_>) {
    let is_empty = |listen: &toml::Spanned<DeValue<'_>>| {
        listen.get_ref().as_array().is_some_and(|all| all.is_empty())
    };
    if config.remove("tls").is_some() && config.get("listen").is_some_and(is_empty) {
        config.remove("listen");
    }
    if let Some(DeValue::Table(redis)) = config.get_mut("redis").map(toml::Spanned::get_mut) {
        for field in ["username", "password_file", "ca_file", "cert_file", "key_file"] {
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
/// A field with a form of its own, such as a rate, has none.
pub fn stand_in(path: &[&str], variable: &str) -> Option<String> {
    let is_any_text = matches!(
        path,
        ["state_dir"]
            | ["log", "access"]
            | ["redis", "prefix" | "master"]
            | ["identity", "jwt", "issuer" | "audience"]
    );
    (is_any_text || is_secret(path) || path.first() == Some(&"test"))
        .then(|| hex::encode(Sha256::digest(variable)))
}
