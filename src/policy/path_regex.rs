//! A regular expression over paths. It is compiled when a request first needs it, since the index
//! spares most of them from ever running.

use std::sync::OnceLock;

use regex::{Regex, RegexBuilder};
use regex_syntax::hir::literal::Extractor;
use regex_syntax::hir::{Hir, HirKind};

#[derive(Debug)]
pub struct PathRegex {
    text: String,
    pub group_names: Vec<String>,
    exact: OnceLock<Option<Regex>>,
    folded: OnceLock<Option<Regex>>,
    /// Each match has in it one text from each of these lists. They are ASCII, in lower case.
    pub required: Vec<Vec<String>>,
}

impl PathRegex {
    pub fn new(text: &str) -> Result<Self, regex::Error> {
        // This is the larger of the two forms, so if it compiles, both do.
        let group_names = compile(text, true)?.capture_names().flatten().map(Into::into).collect();
        let hir = regex_syntax::parse(text.strip_prefix("(?i)").unwrap_or(text));
        let required = hir.as_ref().map(required_texts).unwrap_or_default();
        Ok(Self {
            text: text.into(),
            group_names,
            exact: OnceLock::new(),
            folded: OnceLock::new(),
            required,
        })
    }

    pub fn exact(&self) -> Option<&Regex> {
        self.exact.get_or_init(|| compile(&self.text, false).ok()).as_ref()
    }

    pub fn folded(&self) -> Option<&Regex> {
        self.folded.get_or_init(|| compile(&self.text, true).ok()).as_ref()
    }
}

fn compile(text: &str, is_folded: bool) -> Result<Regex, regex::Error> {
    RegexBuilder::new(text).case_insensitive(is_folded).build()
}

/// The texts that each part of the expression must start with.
fn required_texts(hir: &Hir) -> Vec<Vec<String>> {
    let parts = match hir.kind() {
        HirKind::Concat(parts) => return parts.iter().flat_map(required_texts).collect(),
        HirKind::Capture(group) => return required_texts(&group.sub),
        _ => Extractor::new().limit_class(4).limit_total(64).extract(hir),
    };
    let texts = parts.literals().unwrap_or_default().iter().map(|literal| {
        let ascii = literal.as_bytes().iter().take_while(|byte| byte.is_ascii());
        Some(ascii.map(|&byte| char::from(byte.to_ascii_lowercase())).collect::<String>())
            .filter(|text| !text.is_empty())
    });
    texts.collect::<Option<Vec<_>>>().into_iter().filter(|texts| !texts.is_empty()).collect()
}
