//! A file of policy tests.

use std::collections::BTreeMap;
use std::net::IpAddr;
use std::time::Duration;

use http::{HeaderName, Method, StatusCode, Uri};
use serde::Deserialize;

use crate::algorithm::MAX_UNITS;
use crate::config::{Parse, Parsed, suggest};
use crate::llm::Tokens;
use crate::policy::{Limit, Policy};

const MAX_TIMES: u64 = 1_000_000;

#[derive(Deserialize)]
#[serde(deny_unknown_fields)]
pub struct TestFile {
    #[serde(default)]
    pub test: Vec<PolicyTest>,
}

#[derive(Deserialize)]
#[serde(deny_unknown_fields, expecting = "a table with a `name` and `steps`")]
pub struct PolicyTest {
    pub name: String,
    pub steps: Vec<Step>,
}

#[derive(Default, Deserialize, PartialEq)]
#[serde(default, deny_unknown_fields, expecting = "a table with a `request` or a `wait`")]
pub struct Step {
    pub wait: Option<Parsed<Duration>>,
    pub request: Option<Parsed<RequestLine>>,
    pub times: Option<u64>,
    /// The wait after each of the `times`.
    pub every: Option<Parsed<Duration>>,
    pub ip: Option<IpAddr>,
    pub tenant: Option<String>,
    pub user: Option<String>,
    pub plan: Option<String>,
    pub api_key: Option<String>,
    pub headers: BTreeMap<String, String>,
    pub attributes: BTreeMap<String, String>,
    pub body: String,
    pub status: Option<u16>,
    pub duration: Option<Parsed<Duration>>,
    pub cost: Option<u64>,
    pub tokens: Option<Usage>,
    pub expect: Option<Parsed<Expect>>,
    pub by: Option<String>,
}

#[derive(Clone, Copy, Default, Deserialize, PartialEq)]
#[serde(
    default,
    deny_unknown_fields,
    expecting = "a table such as `{ input = 100, output = 500 }`"
)]
pub struct Usage {
    input: u64,
    cached_input: u64,
    cache_write: u64,
    output: u64,
}

#[derive(PartialEq)]
pub struct RequestLine(pub Method, pub Uri);

#[derive(Clone, Copy, PartialEq)]
pub enum Expect {
    Allowed,
    Delayed,
    WouldRefuse,
    Refused,
}

impl TestFile {
    /// Finds the mistakes that would make a test prove nothing.
    pub fn validate(&self, policy: &Policy) -> Result<(), String> {
        if self.test.is_empty() {
            return Err("there is no [[test]]".into());
        }
        for PolicyTest { name, steps } in &self.test {
            if steps.iter().all(|step| step.expect.is_none()) {
                return Err(format!("no step of {name:?} has an `expect`"));
            }
            for (step, nth) in steps.iter().zip(1..) {
                step.validate(policy)
                    .map_err(|mistake| format!("step {nth} of {name:?}: {mistake}"))?;
            }
        }
        Ok(())
    }
}

impl Step {
    fn validate(&self, policy: &Policy) -> Result<(), String> {
        let names = || policy.all_limits().map(Limit::name);
        let mistake = match self {
            Self { request: None, wait: None, .. } => "it needs a `request` or a `wait`".into(),
            Self { wait: wait @ Some(_), .. }
                if *self != (Self { wait: *wait, ..Self::default() }) =>
            {
                "a `wait` is a step of its own".into()
            }
            Self { times: Some(times), .. } if !(1..=MAX_TIMES).contains(times) => {
                format!("`times` is from 1 to {MAX_TIMES}")
            }
            Self { cost: Some(cost), .. } if *cost > MAX_UNITS => {
                format!("`cost` is at most {MAX_UNITS}")
            }
            Self { status: Some(status), .. } if StatusCode::from_u16(*status).is_err() => {
                "`status` is from 100 to 999".into()
            }
            Self { by: Some(_), expect: None | Some(Parsed(Expect::Allowed)), .. } => {
                r#"`by` goes with an `expect` of "refused", "would-refuse" or "delayed""#.into()
            }
            Self { by: Some(by), .. } if names().all(|name| name != by) => {
                format!("the config has no limit {by:?}; {}", suggest(by, names()))
            }
            _ => match self.headers.keys().find(|name| name.parse::<HeaderName>().is_err()) {
                Some(name) => format!("{name:?} is not a header's name"),
                None => return Ok(()),
            },
        };
        Err(mistake)
    }
}

impl From<Usage> for Tokens {
    fn from(Usage { input, cached_input, cache_write, output }: Usage) -> Self {
        Self { input, cached_input, cache_write, output }
    }
}

impl Parse for RequestLine {
    const EXPECTED: &'static str = r#"a method and a path or URL, such as "POST /login""#;

    fn parse(text: &str) -> Result<Self, String> {
        let (method, url) = text.trim().split_once(' ').ok_or_else(Self::unexpected)?;
        let url = url.trim().parse().ok().filter(|url: &Uri| url.path().starts_with('/'));
        Ok(Self(Parse::parse(method)?, url.ok_or_else(Self::unexpected)?))
    }
}

impl Expect {
    pub fn name(self) -> &'static str {
        match self {
            Self::Allowed => "allowed",
            Self::Delayed => "delayed",
            Self::WouldRefuse => "would-refuse",
            Self::Refused => "refused",
        }
    }
}

impl Parse for Expect {
    const EXPECTED: &'static str = r#""allowed", "refused", "delayed" or "would-refuse""#;

    fn parse(text: &str) -> Result<Self, String> {
        let all = [Self::Allowed, Self::Delayed, Self::WouldRefuse, Self::Refused];
        all.into_iter()
            .find(|own| own.name().eq_ignore_ascii_case(text))
            .ok_or_else(Self::unexpected)
    }
}
