//! Matchers, as in `match` and `except`.

use std::collections::BTreeMap;

use http::header::UPGRADE;
use http::{HeaderName, Method};
use ipnet::IpNet;
use regex::bytes::RegexBuilder;
use schemars::JsonSchema;
use serde::Deserialize;

use super::Context;
use crate::body::FieldName;
use crate::config::key_path::KeyPath;
use crate::config::value::{OneOrMany, Parse, Parsed, listed, parsed};
use crate::config::{Error, suggest};
use crate::policy::{HostPattern, Matcher, Matchers, PathPattern, ValueTest};
use crate::proxy::is_hop_by_hop;

#[derive(Default, Deserialize, JsonSchema)]
#[serde(default, deny_unknown_fields, expecting = "a table such as `{ path = \"/api\" }`")]
pub struct MatcherSection {
    /// A host, or with `*.` any below it.
    host: Option<OneOrMany<Parsed<HostPattern>>>,
    /// GET includes HEAD, unless the limit names HEAD somewhere.
    method: Option<OneOrMany<Parsed<Method>>>,
    /// A path and all below it. `{name}` stands for one segment.
    path: Option<OneOrMany<Parsed<PathPattern>>>,
    /// An expression to find in the path.
    path_regex: Option<OneOrMany<Parsed<PathRegex>>>,
    /// For each name, an expression to find in its value, or whether it is present.
    header: BTreeMap<String, OneOrMany<ValueMatcher>>,
    /// Like `header`, for query parameters.
    query: BTreeMap<String, OneOrMany<ValueMatcher>>,
    /// Like `header`, for the attributes of a question to the decision service.
    attr: BTreeMap<String, OneOrMany<ValueMatcher>>,
    /// Like `header`, for the fields of a JSON body or a form. Letter case is ignored.
    body: BTreeMap<String, OneOrMany<ValueMatcher>>,
    /// The client's address or network.
    ip: Option<OneOrMany<Parsed<IpNet>>>,
    /// Whether the caller has a verified identity.
    authenticated: Option<bool>,
    /// The caller's plan.
    plan: Option<OneOrMany<String>>,
    /// The caller's tenant.
    tenant: Option<OneOrMany<String>>,
}

#[derive(Deserialize, JsonSchema)]
#[serde(
    untagged,
    expecting = "expected a regular expression, or `true` or `false` for presence; a name with dots needs quotes"
)]
enum ValueMatcher {
    Present(bool),
    Matching(String),
}

pub fn build(
    at: &KeyPath<'_>,
    OneOrMany(sections): OneOrMany<MatcherSection>,
    context: &mut Context<'_>,
) -> Result<Matchers, Error> {
    let matchers = sections.into_iter().enumerate();
    let matchers = matchers.map(|(index, section)| section.build(&at.item(index), context));
    Ok(Matchers(matchers.collect::<Result<_, _>>()?))
}

/// The `match` field of the table at `at`, which must not be an empty list.
pub fn build_some(
    at: &KeyPath<'_>,
    sections: OneOrMany<MatcherSection>,
    context: &mut Context<'_>,
) -> Result<Matchers, Error> {
    build(&at.key("match"), OneOrMany(listed(at, "match", Some(sections))?), context)
}

/// Most backends do a GET's work for a HEAD. A limit that names HEAD has its own plans for it.
pub fn let_get_cover_head<'m>(all: impl Iterator<Item = &'m mut Matchers>) {
    let matchers = all.flat_map(|matchers| &mut matchers.0);
    let mut lists: Vec<_> = matchers.map(|matcher| &mut matcher.methods).collect();
    if !lists.iter().any(|methods| methods.contains(&Method::HEAD)) {
        lists.retain(|methods| methods.contains(&Method::GET));
        lists.into_iter().for_each(|methods| methods.push(Method::HEAD));
    }
}

impl MatcherSection {
    fn build(self, at: &KeyPath<'_>, context: &mut Context<'_>) -> Result<Matcher, Error> {
        let mut matcher = Matcher {
            hosts: parsed(at, "host", self.host)?,
            methods: parsed(at, "method", self.method)?,
            paths: parsed(at, "path", self.path)?,
            path_regexes: parsed(at, "path_regex", self.path_regex)?
                .into_iter()
                .map(|PathRegex(pattern)| pattern)
                .collect(),
            ips: parsed(at, "ip", self.ip)?.into_iter().collect(),
            authenticated: self.authenticated,
            plans: listed(at, "plan", self.plan)?,
            tenants: listed(at, "tenant", self.tenant)?,
            ..Matcher::default()
        };
        for (name, expected) in self.header {
            let at = at.key("header");
            let at = at.key(&name);
            let header = HeaderName::parse(&name).map_err(|message| at.error(message))?;
            if is_hop_by_hop(&header) && header != UPGRADE {
                return Err(
                    at.error("this header concerns one hop, and is removed before matching")
                );
            }
            matcher.headers.push((header, value_test(&at, expected, false)?));
        }
        for (name, expected) in self.query {
            let test = value_test(&at.key("query").key(&name), expected, false)?;
            matcher.queries.push((name, test));
        }
        for (name, expected) in self.attr {
            context.need_attributes(&at.key("attr"))?;
            let test = value_test(&at.key("attr").key(&name), expected, false)?;
            matcher.attributes.push((name, test));
        }
        for (name, expected) in self.body {
            let at = at.key("body");
            let at = at.key(&name);
            let field = FieldName::parse(&name).map_err(|message| at.error(message))?;
            matcher.body.push((field, value_test(&at, expected, true)?));
        }

        if matcher.authenticated.is_some() {
            context.need_identity(&at.key("authenticated"), "`authenticated`")?;
        }
        for plan in &matcher.plans {
            context.check_plan(&at.key("plan"), plan)?;
        }
        for tenant in &matcher.tenants {
            context.check_tenant(&at.key("tenant"), tenant)?;
        }
        Ok(matcher)
    }
}

fn value_test(
    at: &KeyPath<'_>,
    OneOrMany(expected): OneOrMany<ValueMatcher>,
    ignores_case: bool,
) -> Result<ValueTest, Error> {
    let regex = |expectation: &ValueMatcher| match expectation {
        ValueMatcher::Matching(text) => {
            let regex = RegexBuilder::new(text).case_insensitive(ignores_case).build();
            regex.map_err(|error| at.error(bad_regex(&error)))
        }
        ValueMatcher::Present(_) => Err(at.error("`true` and `false` cannot be in a list")),
    };
    match &expected[..] {
        [] => Err(at.error("an empty list matches nothing")),
        [ValueMatcher::Present(wanted)] => Ok(ValueTest::Present(*wanted)),
        list => list.iter().map(regex).collect::<Result<_, _>>().map(ValueTest::AnyOf),
    }
}

/// The reason alone: the rest of the message quotes the expression.
fn bad_regex(error: &regex::Error) -> String {
    let message = error.to_string();
    let reason = message.lines().last().unwrap_or_default().trim_start_matches("error: ");
    format!("invalid regular expression: {reason}")
}

struct PathRegex(PathPattern);

impl Parse for PathRegex {
    const EXPECTED: &'static str = "a regular expression";

    fn parse(text: &str) -> Result<Self, String> {
        PathPattern::regex(text).map(Self).map_err(|error| bad_regex(&error))
    }
}

impl Parse for PathPattern {
    const EXPECTED: &'static str = "a path such as \"/channels/{id}\"";

    fn parse(text: &str) -> Result<Self, String> {
        Ok(Self::prefix(text)?)
    }
}

impl Parse for HostPattern {
    const EXPECTED: &'static str = "a host such as \"api.example.com\"";

    fn parse(text: &str) -> Result<Self, String> {
        Ok(Self::new(text)?)
    }
}

impl Parse for Method {
    const EXPECTED: &'static str = "a method such as \"POST\"";

    fn parse(text: &str) -> Result<Self, String> {
        const COMMON: [&str; 7] = ["GET", "HEAD", "POST", "PUT", "PATCH", "DELETE", "OPTIONS"];
        // Any token can be a method, but one that is a slip away from a common one is a typo.
        let name = text.to_ascii_uppercase();
        let near = COMMON.iter().any(|common| strsim::damerau_levenshtein(common, &name) == 1);
        if near && !COMMON.contains(&&*name) {
            return Err(format!("unknown method\n{}", suggest(&name, COMMON)));
        }
        if ["*", "ANY", "ALL"].contains(&&*name) || name.contains('|') {
            return Err(
                "this is not one method\nwrite a list, or leave `method` out for all".into()
            );
        }
        name.parse().map_err(|_| Self::unexpected())
    }
}
