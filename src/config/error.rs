//! A config error, laid out like a compiler's.

use std::ops::Range;
use std::path::Path;

use annotate_snippets::{AnnotationKind, Group, Level, Renderer, Snippet};

use super::redact::{self, Masking};

/// An excerpt is cut to about this many bytes on each side of the mistake, and so is a message.
const MAX_SHOWN: usize = 300;

/// Messages never quote a value, since it may be a secret from the environment. The excerpt shows
/// the text as it was written, with credentials masked.
#[derive(Debug, thiserror::Error)]
#[error("{}", self.render())]
pub struct Error {
    message: String,
    help: Option<String>,
    excerpt: Option<Box<Excerpt>>,
}

#[derive(Debug)]
struct Excerpt {
    path: String,
    number: usize,
    line: String,
    span: Range<usize>,
}

impl Error {
    pub(super) fn new(message: impl Into<String>) -> Self {
        Self { message: shortened(&message.into()), help: None, excerpt: None }
    }

    pub(super) fn help(self, help: impl Into<String>) -> Self {
        Self { help: Some(shortened(&help.into())).filter(|help| !help.is_empty()), ..self }
    }

    /// Points at the first line of `span`.
    pub(super) fn at(self, path: &Path, text: &str, span: Range<usize>, masking: Masking) -> Self {
        let offset = text.floor_char_boundary(span.start);
        let start = text[..offset].rfind('\n').map_or(0, |newline| newline + 1);
        let end = start + text[start..].lines().next().unwrap_or_default().len();
        let line = redact::line(text, start..end, masking);

        let within = |offset: usize| line.floor_char_boundary(offset.saturating_sub(start));
        let shown = within(offset.saturating_sub(MAX_SHOWN))..within(offset + MAX_SHOWN);
        let in_excerpt = |offset| within(offset).clamp(shown.start, shown.end) - shown.start;
        let excerpt = Excerpt {
            path: path.display().to_string(),
            number: text[..start].matches('\n').count() + 1,
            span: in_excerpt(span.start)..in_excerpt(span.end.max(span.start)),
            line: line[shown.clone()].into(),
        };
        Self { excerpt: Some(Box::new(excerpt)), ..self }
    }

    pub(super) fn below(mut self, lines: usize) -> Self {
        self.excerpt.iter_mut().for_each(|excerpt| excerpt.number += lines);
        self
    }

    /// On one line, and with none of the file's text.
    pub fn summary(&self) -> String {
        match self.excerpt.as_deref() {
            Some(Excerpt { path, number, .. }) => format!("{path}:{number}: {}", self.message),
            None => self.message.clone(),
        }
    }

    fn render(&self) -> String {
        let snippet = self.excerpt.as_deref().map(|Excerpt { path, number, line, span }| {
            let mark = AnnotationKind::Primary.span(span.clone());
            Snippet::source(line).path(path).line_start(*number).annotation(mark)
        });
        let report = Group::with_title(Level::ERROR.primary_title(&self.message))
            .elements(snippet)
            .elements(self.help.as_ref().map(|help| Level::HELP.message(help)));
        Renderer::plain().render(&[report])
    }
}

/// Cuts each word that is longer than anyone would type.
fn shortened(text: &str) -> String {
    let cut = |text: &str, most| match text.floor_char_boundary(most) {
        end if end < text.len() => format!("{}…", &text[..end]),
        _ => text.into(),
    };
    let words: Vec<_> = text.splitn(MAX_SHOWN, ' ').map(|word| cut(word, MAX_SHOWN)).collect();
    cut(&words.join(" "), 8 * MAX_SHOWN)
}

/// "did you mean" the nearest of `known`, or else a list of them if that is short.
pub fn suggest<'a>(typed: &str, known: impl IntoIterator<Item = &'a str>) -> String {
    let known: Vec<_> = known.into_iter().collect();
    match nearest(typed, known.iter().copied()) {
        Some(nearest) => format!("did you mean `{nearest}`?"),
        None if known.len() > 50 => "there is none like it".into(),
        None => format!("the choices are `{}`", known.join("`, `")),
    }
}

/// The one of `known` that `typed` is most like, if it is much like any.
pub fn nearest<'a>(typed: &str, known: impl Iterator<Item = &'a str>) -> Option<&'a str> {
    let plain =
        |name: &str| name[..name.floor_char_boundary(MAX_SHOWN)].to_lowercase().replace('-', "_");
    let typed = plain(typed);
    let rated = known.map(|name| (strsim::jaro_winkler(&typed, &plain(name)), name));
    let (likeness, nearest) = rated.max_by(|a, b| a.0.total_cmp(&b.0))?;
    (likeness > 0.82).then_some(nearest)
}
