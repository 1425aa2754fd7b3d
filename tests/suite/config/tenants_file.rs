//! A tenants file that is large enough to be read in parts.

use std::fs;

use tempfile::TempDir;
use tidegate::config::{Config, WatchedFiles};

const COUNT: usize = 5000;

fn load(tenants: &str) -> Result<Config, String> {
    let folder = TempDir::new().unwrap();
    fs::write(folder.path().join("tenants.toml"), tenants).unwrap();
    let path = folder.path().join("tidegate.toml");
    fs::write(&path, "upstream = 'http://app'\nidentity.tenants_file = 'tenants.toml'").unwrap();
    Config::load(&path, &WatchedFiles::default()).map_err(|error| error.summary())
}

fn layouts() -> [String; 4] {
    let each = |tenant: fn(usize) -> String| (0..COUNT).map(tenant).collect::<String>();
    [
        each(|n| format!("[tenants.t{n}]\nplan = 'pro'\napi_keys = ['k{n}']\n")),
        each(|n| {
            format!(
                "  [tenants.t{0}] # {{}}\r\napi_keys = [\r\n'k{0}'\r\n]\r\nplan = 'pro'\r\n\r\n",
                COUNT - 1 - n
            )
        }),
        "\u{feff}[tenants]\n".to_owned()
            + &each(|n| format!("t{n} = {{ plan = 'pro', api_keys = ['k{n}'] }}\n")),
        each(|n| format!("tenants.t{n}.plan = 'pro'\ntenants.t{n}.api_keys = ['k{n}']\n")),
    ]
}

#[test]
fn every_layout_gives_the_same_tenants_and_digest() {
    let configs = layouts().map(|text| load(&text).unwrap());
    for config in &configs {
        assert_eq!(
            (config.rules.limiter.identity.tenants.names().count(), &config.digest),
            (COUNT, &configs[3].digest)
        );
    }
    assert_ne!(load(&layouts()[0].replace("'k4000'", "'k'")).unwrap().digest, configs[0].digest);
}

#[test]
fn a_mistake_far_down_is_found_with_its_line() {
    for text in layouts() {
        let line = text.lines().position(|line| line.contains("'k4000'")).unwrap() + 1;
        let error = load(&text.replace("'k4000'", "k4000")).err().unwrap();
        assert!(error.contains(&format!("tenants.toml:{line}:")), "{line}: {error}");
    }
    assert!(load(&(layouts()[0].clone() + "[tenants.t0]")).err().unwrap().contains("twice"));
}
