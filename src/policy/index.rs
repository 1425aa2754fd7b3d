//! Finds, among many matchers, the few that could hold for a request.
//!
//! Each matcher is filed under something that a request must have to match it: a host, a tenant, a
//! plan, a segment of the path, or a text that its `path_regex` needs. Of those it takes the rarest, so that a thousand limits on
//! `/api/…` are told apart by what follows. The index only shortlists; the matchers still decide.

use std::cmp::Reverse;
use std::collections::BTreeSet;
use std::hash::BuildHasher;

use aho_corasick::AhoCorasick;
use foldhash::HashMap;
use smallvec::SmallVec;

use super::{Caller, HostPattern, Matcher, PathPattern, Request};

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash)]
enum Field {
    Host,
    /// So many bytes at the end of the host.
    HostEnd(usize),
    Segment(usize),
    Tenant,
    Plan,
    /// Anywhere in the path.
    Text,
}

type IndexTerm<'a> = (Field, &'a str);

#[derive(Debug, Default)]
pub struct Index {
    /// The items that have a matcher which has no term.
    always: Vec<usize>,
    /// By a term's hash. A collision only lengthens a shortlist.
    filed: HashMap<u64, Vec<usize>>,
    fields: BTreeSet<Field>,
    /// Finds the terms of [`Field::Text`].
    texts: Option<AhoCorasick>,
}

impl Index {
    /// Each matcher comes with the position of the item that it belongs to.
    pub fn new<'a>(matchers: impl Iterator<Item = (usize, &'a Matcher)> + Clone) -> Self {
        let mut uses = HashMap::<IndexTerm<'a>, usize>::default();
        for (_, matcher) in matchers.clone() {
            let segments = matcher.paths.iter().flat_map(segments).flatten();
            let texts = matcher.path_regexes.iter().flat_map(texts).flatten();
            for term in names(matcher).into_iter().flatten().chain(segments).chain(texts) {
                *uses.entry(term).or_default() += 1;
            }
        }
        let crowd = |terms: &[IndexTerm<'a>]| terms.iter().map(|term| uses[term]).sum::<usize>();

        let shortest = |terms: &[IndexTerm<'a>]| terms.iter().map(|(_, text)| text.len()).min();

        let (mut index, mut filed_texts) = (Self::default(), BTreeSet::new());
        for (item, matcher) in matchers {
            let rarest = |path| segments(path).min_by_key(|spellings| crowd(spellings));
            let paths: Option<Vec<_>> = matcher.paths.iter().map(rarest).collect();
            // A text of one or two bytes is in many paths, however few expressions have it.
            let rarest = |regex| {
                texts(regex)
                    .min_by_key(|own| (shortest(own) < Some(3), crowd(own), Reverse(shortest(own))))
            };
            let regexes: Option<Vec<_>> = matcher.path_regexes.iter().map(rarest).collect();
            let choices = names(matcher).into_iter().chain(paths.map(|paths| paths.concat()));
            let choices = choices.chain(regexes.map(|regexes| regexes.concat()));
            match choices.filter(|terms| !terms.is_empty()).min_by_key(|terms| crowd(terms)) {
                Some(terms) => {
                    filed_texts.extend(
                        terms.iter().filter(|term| term.0 == Field::Text).map(|term| term.1),
                    );
                    terms.into_iter().for_each(|term| index.file(item, term));
                }
                None => index.always.push(item),
            }
        }
        if !filed_texts.is_empty() {
            index.texts = AhoCorasick::new(filed_texts).ok();
        }
        // It would take billions of texts to fail, and then everything has to be tried.
        if index.texts.is_none() && index.fields.contains(&Field::Text) {
            index.always = index.filed.values().flatten().chain(&index.always).copied().collect();
        }
        index
    }

    fn file(&mut self, item: usize, term: IndexTerm<'_>) {
        self.fields.insert(term.0);
        let items = self.filed.entry(self.filed.hasher().hash_one(term)).or_default();
        if items.last() != Some(&item) {
            items.push(item);
        }
    }

    /// In ascending order, without repeats.
    pub fn shortlist(
        &self,
        request: &Request<'_>,
        caller: Option<&Caller>,
    ) -> SmallVec<[usize; 8]> {
        let mut items = SmallVec::from_slice(&self.always);
        for &field in &self.fields {
            let mut look_up = |text: Option<&str>| {
                let hash = text.map(|text| self.filed.hasher().hash_one((field, text)));
                if let Some(filed) = hash.and_then(|hash| self.filed.get(&hash)) {
                    items.extend_from_slice(filed);
                }
            };
            match field {
                Field::Host => look_up(Some(request.host())),
                Field::HostEnd(length) => {
                    look_up(request.host().get(request.host().len().saturating_sub(length)..));
                }
                Field::Segment(position) => {
                    for path in request.path().readings().chain([request.path().sent()]) {
                        look_up(path.split('/').nth(position + 1).map(stem));
                    }
                }
                Field::Text => {
                    let (sent, mut found) = (request.path().sent(), SmallVec::<[_; 4]>::new());
                    let readings = request.path().readings().filter(|&reading| reading != sent);
                    for path in readings.chain([sent]).map(as_searched) {
                        for hit in
                            self.texts.iter().flat_map(|texts| texts.find_overlapping_iter(&path))
                        {
                            if !found.contains(&hit.pattern()) {
                                found.push(hit.pattern());
                                look_up(Some(&path[hit.range()]));
                            }
                        }
                    }
                }
                Field::Tenant => look_up(caller.and_then(|caller| caller.tenant.as_deref())),
                Field::Plan => look_up(caller.and_then(|caller| caller.plan.as_deref())),
            }
        }
        items.sort_unstable();
        items.dedup();
        items
    }
}

/// A request that matches has one term from each of these lists, unless the list is empty.
fn names(matcher: &Matcher) -> [Vec<IndexTerm<'_>>; 3] {
    let hosts = matcher.hosts.iter().map(|host| match host {
        HostPattern::Exact(name) => (Field::Host, &**name),
        HostPattern::Below(suffix) => (Field::HostEnd(suffix.len()), &**suffix),
    });
    let tenants = matcher.tenants.iter().map(|tenant| (Field::Tenant, &**tenant));
    let plans = matcher.plans.iter().map(|plan| (Field::Plan, &**plan));
    [hosts.collect(), tenants.collect(), plans.collect()]
}

/// Each literal segment, in both of its spellings.
fn segments(path: &PathPattern) -> impl Iterator<Item = [IndexTerm<'_>; 2]> {
    let literals = path.literals();
    literals
        .map(|(position, spellings)| spellings.map(|text| (Field::Segment(position), stem(text))))
}

fn texts(regex: &PathPattern) -> impl Iterator<Item = Vec<IndexTerm<'_>>> {
    regex
        .required_texts()
        .iter()
        .map(|texts| texts.iter().map(|text| (Field::Text, &**text)).collect())
}

/// An expression also runs on the path with a slash added, and takes two letters outside ASCII for `k` and `s`.
fn as_searched(path: &str) -> String {
    let fold = |letter: char| match letter {
        '\u{212a}' => 'k',
        '\u{17f}' => 's',
        _ => letter.to_ascii_lowercase(),
    };
    let mut searched = String::with_capacity(path.len() + 1);
    searched.extend(path.chars().map(fold).chain(['/']));
    searched
}

/// A segment also matches with a suffix, so it is filed by what comes before any dot.
fn stem(segment: &str) -> &str {
    segment.split_once('.').map_or(segment, |(stem, _)| stem)
}

#[cfg(test)]
mod tests {
    use http::{HeaderMap, Method};

    use super::*;
    use crate::policy::{MatchMode, Matchers};

    fn matcher(hosts: &[&str], paths: &[&str], tenants: &[&str]) -> Matcher {
        Matcher {
            hosts: hosts.iter().map(|host| HostPattern::new(host).unwrap()).collect(),
            paths: paths.iter().map(|path| PathPattern::prefix(path).unwrap()).collect(),
            tenants: tenants.iter().map(ToString::to_string).collect(),
            ..Matcher::default()
        }
    }

    fn caller(tenant: &str) -> Caller {
        Caller { tenant: Some(tenant.into()), ..Caller::anonymous([192, 0, 2, 1].into()) }
    }

    #[test]
    fn no_matcher_that_holds_is_left_off_the_shortlist() {
        let mut random = fastrand::Rng::with_seed(7);
        let mut some = |of: &[&'static str]| {
            let count = random.usize(..3);
            random.choose_multiple(of.iter().copied(), count)
        };
        let hosts = ["a.test", "b.test", "*.test", "*.a.test"];
        let paths = ["/", "/a", "/A/b", "/{x}", "/{x}/b", "/a/{x}/c", "/é", "/a%2Fb"];
        let matchers: Vec<_> =
            (0..300).map(|_| matcher(&some(&hosts), &some(&paths), &some(&["t", "u"]))).collect();
        let index = Index::new(matchers.iter().enumerate());

        let (headers, caller, mut held) = (HeaderMap::new(), caller("t"), 0);
        for host in ["", "A.test:80", "x.a.test", "other"] {
            for path in
                ["/", "/a", "//A/B/", "/x/../a/1/c", "/a;v/b", "/%C3%A9", "/a%2Fb", "/z/b.x"]
            {
                let request = Request::new(&Method::GET, host, path, &headers);
                let shortlist = index.shortlist(&request, Some(&caller));
                for (item, matcher) in matchers.iter().enumerate() {
                    if Matchers(vec![matcher.clone()]).hold(
                        &request,
                        &caller,
                        MatchMode::AnyVariant,
                    ) {
                        assert!(shortlist.contains(&item), "{host}{path} misses {matcher:?}");
                        held += 1;
                    }
                }
            }
        }
        assert!(held > 500);
    }

    #[test]
    fn an_expression_is_shortlisted_whenever_it_matches_and_seldom_otherwise() {
        let regexes = [
            r"^/v\d+/Users/(?<id>\w+)$",
            "(?i)^/(login|signup)/$",
            r"\.(php|aspx?)$",
            "^/a(bc)?/é+/tasks",
            "^/x|/yz",
            "^/c[a-f]{2}(?i:Ke)y",
            "^/%7Euser",
        ];
        let matcher = |text: &&str| Matcher {
            path_regexes: vec![PathPattern::regex(text).unwrap()],
            ..Matcher::default()
        };
        let matchers: Vec<_> = regexes.iter().map(matcher).collect();
        let (index, headers) = (Index::new(matchers.iter().enumerate()), HeaderMap::new());
        let shortlist =
            |path| index.shortlist(&Request::new(&Method::GET, "", path, &headers), None);
        let paths = [
            "/V1/u%C5%BFers/7",
            "//SIGNUP",
            "/i.ASP",
            "/a/%C3%89/tas%E2%84%AAs",
            "/w/yz",
            "/cafkey",
            "/%7Euser",
        ];
        for (item, path) in paths.into_iter().enumerate() {
            let request = Request::new(&Method::GET, "", path, &headers);
            assert!(
                Matchers(vec![matchers[item].clone()]).hold(
                    &request,
                    &caller("t"),
                    MatchMode::AnyVariant
                ),
                "{path}"
            );
            assert!(shortlist(path).contains(&item), "{path}");
        }
        assert!(shortlist("/orders/7").is_empty());
    }

    #[test]
    fn matchers_are_told_apart_by_what_they_do_not_share() {
        let matchers = (0..300).flat_map(|n| {
            [
                matcher(&["api.test"], &[&format!("/api/{{version}}/thing{n}")], &[]),
                matcher(&[&format!("*.shop{n}.test")], &["/api"], &[]),
                matcher(&["api.test"], &["/api"], &[&format!("tenant{n}")]),
            ]
        });
        let index = Index::new(matchers.collect::<Vec<_>>().iter().enumerate());
        let headers = HeaderMap::new();
        let request = Request::new(&Method::GET, "www.shop1.test", "/api/v1/thing0/7", &headers);
        assert_eq!(*index.shortlist(&request, Some(&caller("tenant2"))), [0, 4, 8]);
    }
}
