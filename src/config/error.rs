//! A config error, laid out like a compiler's.

use std::ops::Range;
use std::path::Path;

use annotate_snippets::{AnnotationKind, Group, Level, Renderer, Snippet};

use super::redact;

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
        Self { message: message.into(), help: None, excerpt: None }
    }

    pub(super) fn help(self, help: impl Into<String>) -> Self {
        Self { help: Some(help.into()).filter(|help| !help.is_empty()), ..self }
    }

    /// Points at the first line of `span`.
    pub(super) fn at(self, path: &Path, text: &str, span: Range<usize>) -> Self {
        let offset = text.floor_char_boundary(span.start);
        let start = text[..offset].rfind('\n').map_or(0, |newline| newline + 1);
        let (before, rest) = text.split_at(start);
        let end = start + rest.lines().next().unwrap_or_default().len();
        let line = redact::line(&text[..end], start);
        let within = |offset: usize| line.floor_char_boundary(offset.saturating_sub(start));
        let excerpt = Excerpt {
            path: path.display().to_string(),
            number: before.matches('\n').count() + 1,
            span: within(span.start)..within(span.end.max(span.start)),
            line,
        };
        Self { excerpt: Some(Box::new(excerpt)), ..self }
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

/// "did you mean" the nearest of `known`, or else a list of them if that is short.
pub fn suggest<'a>(typed: &str, known: impl IntoIterator<Item = &'a str>) -> String {
    let known: Vec<_> = known.into_iter().collect();
    let typed = typed.to_lowercase().replace('-', "_");
    let likeness =
        |name: &str| strsim::jaro_winkler(&typed, &name.to_lowercase().replace('-', "_"));
    match known.iter().max_by(|a, b| likeness(a).total_cmp(&likeness(b))) {
        Some(nearest) if likeness(nearest) > 0.82 => format!("did you mean `{nearest}`?"),
        _ if known.len() > 50 => "there is none like it".into(),
        _ => format!("the choices are `{}`", known.join("`, `")),
    }
}
