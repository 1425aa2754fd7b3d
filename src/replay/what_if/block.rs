//! A limit's table with other numbers, to paste into the config.

use toml::{Table, Value};

/// `changed` comes first, and then every other field of `table`, so that nothing is lost by
/// pasting this over it.
pub fn block(name: &str, changed: &[(&str, Value)], table: &Table) -> String {
    let is_bare = name.bytes().all(|byte| byte.is_ascii_alphanumeric() || b"-_".contains(&byte));
    let name = if is_bare { name.into() } else { Value::from(name).to_string() };

    let kept = table.iter().filter(|(field, _)| changed.iter().all(|(own, _)| own != field));
    let changed = changed.iter().map(|(field, value)| (*field, value));
    let fields = changed.chain(kept.map(|(field, value)| (&**field, value)));
    fields.fold(format!("[limits.{name}]\n"), |text, (field, value)| {
        format!("{text}{field} = {value}\n")
    })
}
