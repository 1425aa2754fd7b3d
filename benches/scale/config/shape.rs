//! The ways in which a config gets large, each with a request that exactly one limit matches.

const NUMBERS: &str = "rate = '1/min'\nburst = 10000000\n";

#[derive(Clone, Copy)]
pub enum Shape {
    Paths,
    Regexes,
    Hosts,
    Tenants,
    /// One limit, and a tenant for each key.
    ApiKeys,
}

impl Shape {
    pub fn name(self) -> &'static str {
        match self {
            Self::Paths => "limits by path",
            Self::Regexes => "limits by path_regex",
            Self::Hosts => "limits by host",
            Self::Tenants => "limits by tenant",
            Self::ApiKeys => "API keys",
        }
    }

    pub fn tables(self, size: u64) -> String {
        let limit = |name, matcher: &str| {
            format!("[limits.limit{name}]\nmatch = {{ {matcher} }}\n{NUMBERS}")
        };
        let tenant = |n| format!("[tenants.tenant{n}]\napi_keys = '{}'\n", api_key(n));
        let entries = (0..size).map(|n| match self {
            Self::Paths => limit(n, &format!("path = '/api/area{n}'")),
            Self::Regexes => limit(n, &format!(r"path_regex = '^/api/area{n}/\w+$'")),
            Self::Hosts => limit(n, &format!("host = 'site{n}.example'")),
            Self::Tenants => tenant(n) + &limit(n, &format!("tenant = 'tenant{n}'")),
            Self::ApiKeys if n == 0 => {
                tenant(n) + &limit(n, "authenticated = true") + "key = 'api_key'\n"
            }
            Self::ApiKeys => tenant(n),
        });
        entries.collect()
    }

    /// A request that concerns the `n`th entry of the config.
    pub fn request(self, n: u64) -> String {
        let credential = match self {
            Self::Paths | Self::Regexes | Self::Hosts => String::new(),
            Self::Tenants | Self::ApiKeys => format!("X-Api-Key: {}\r\n", api_key(n)),
        };
        format!("GET /api/area{n}/items HTTP/1.1\r\nHost: site{n}.example\r\n{credential}\r\n")
    }
}

fn api_key(n: u64) -> String {
    format!("key-{n:032}")
}
