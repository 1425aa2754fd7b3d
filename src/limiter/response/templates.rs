//! Refusals in the operator's own words.

use std::borrow::Cow;
use std::cmp::Ordering;

use http::header::ACCEPT;
use http::{HeaderMap, HeaderName, HeaderValue};
use mime::Mime;
use minijinja::{AutoEscape, Environment, UndefinedBehavior, context};

use super::{Page, Problem};

const FETCH_MODE: HeaderName = HeaderName::from_static("sec-fetch-mode");
const NAME: &str = "template";
const VARIABLES: [&str; 6] = ["status", "message", "retry_after", "limit", "policy", "request_id"];
/// Escapes for JSON, and leaves the quotes to the template.
const INSIDE_JSON_STRING: AutoEscape = AutoEscape::Custom(Cow::Borrowed("json"));
/// A longer `Accept` is read only this far.
const MAX_RANGES: usize = 16;

#[derive(Debug, Default)]
pub struct Templates(pub Vec<Template>);

#[derive(Debug)]
pub struct Template {
    media_type: Mime,
    content_type: HeaderValue,
    environment: Environment<'static>,
    uses_request_id: bool,
}

impl Template {
    /// Fails, with the reason in words, unless it renders.
    pub fn new(media_type: &Mime, source: &str) -> Result<Self, String> {
        let escapes: &[_] = match (media_type.subtype(), media_type.suffix()) {
            // People write both `"{{ message }}"` and `{{ message }}`, and only one gives JSON.
            _ if is_json(media_type) => &[INSIDE_JSON_STRING, AutoEscape::Json],
            (mime::HTML | mime::XML, _) | (_, Some(mime::XML)) => &[AutoEscape::Html],
            _ => &[AutoEscape::None],
        };
        let mut why = String::new();
        for escape in escapes {
            let template = Self::compile(media_type.clone(), source, escape.clone())?;
            let sample = context! { status => 429, message => "Say \"wait\".", retry_after => 1, limit => 1, policy => "a", request_id => "a" };
            let rendered = template.render(&sample).map_err(|error| describe(&error))?;
            match serde_json::from_str::<serde::de::IgnoredAny>(&rendered) {
                Err(error) if is_json(media_type) => {
                    why = format!("it does not give valid JSON: {error}")
                }
                _ => return Ok(template),
            }
        }
        Err(why)
    }

    fn compile(media_type: Mime, source: &str, escape: AutoEscape) -> Result<Self, String> {
        let mut environment = Environment::new();
        environment.set_undefined_behavior(UndefinedBehavior::Strict);
        if escape == INSIDE_JSON_STRING {
            environment.set_formatter(|out, _, value| {
                match value.as_str().filter(|_| !value.is_safe()) {
                    Some(text) => {
                        let quoted = serde_json::Value::from(text).to_string();
                        Ok(out.write_str(&quoted[1..quoted.len() - 1])?)
                    }
                    None => Ok(write!(out, "{value}")?),
                }
            });
        }
        environment.set_auto_escape_callback(move |_| escape.clone());
        environment
            .add_template_owned(NAME, source.to_owned())
            .map_err(|error| describe(&error))?;

        // A name in a branch that the sample does not take would otherwise fail only when it is live.
        let used = environment
            .get_template(NAME)
            .map_err(|error| describe(&error))?
            .undeclared_variables(false);
        let is_known = |name: &str| {
            VARIABLES.contains(&name) || environment.globals().any(|(own, _)| own == name)
        };
        if let Some(unknown) = used.iter().find(|name| !is_known(name)) {
            return Err(format!("there is no `{unknown}`; there are {}", VARIABLES.join(", ")));
        }
        let charset = if media_type.type_() == mime::TEXT { "; charset=utf-8" } else { "" };
        let content_type = format!("{}{charset}", media_type.essence_str())
            .try_into()
            .or(Err("the type is not valid"))?;
        Ok(Self {
            media_type,
            content_type,
            environment,
            uses_request_id: used.contains("request_id"),
        })
    }

    fn render(&self, variables: &minijinja::Value) -> Result<String, minijinja::Error> {
        self.environment.get_template(NAME)?.render(variables)
    }
}

impl Templates {
    /// `None` means the usual body. `headers` are the request's.
    pub fn render(
        &self,
        problem: &Problem<'_>,
        headers: &HeaderMap,
        request_id: impl FnOnce() -> String,
    ) -> Option<Page> {
        let info = problem.exceeded().filter(|info| !info.limit.unit.is_metered())?;
        let is_navigation =
            headers.iter().any(|(name, mode)| mode == "navigate" && name == FETCH_MODE);
        if is_navigation && !self.0.iter().any(|own| own.media_type.subtype() == mime::HTML) {
            return Some(plain_page(problem));
        }

        let template = self.preferred(headers)?;
        let variables = context! {
            status => problem.status.as_u16(),
            message => problem.detail(),
            retry_after => problem.retry_after(),
            limit => info.quota.rate().count(),
            policy => info.limit.name(),
            request_id => template.uses_request_id.then(request_id),
        };
        let body = template.render(&variables).ok()?.into();
        Some(Page { content_type: template.content_type.clone(), body })
    }

    /// JSON wins a tie, and is the usual body if it has no template.
    fn preferred(&self, headers: &HeaderMap) -> Option<&Template> {
        let json = self.0.iter().find(|own| is_json(&own.media_type));
        if self.0.len() == usize::from(json.is_some()) {
            return json;
        }
        let accept =
            headers.get(ACCEPT).and_then(|accept| accept.to_str().ok()).unwrap_or_default();
        let json_type = json.map_or("application/problem+json", |own| own.media_type.essence_str());
        let (for_own, for_any) =
            (preference(accept, json_type), preference(accept, "application/json"));
        let mut best = (json, if for_own > for_any { for_own } else { for_any });
        for template in &self.0 {
            let own = preference(accept, template.media_type.essence_str());
            if own.0 > 0.0 && own.partial_cmp(&best.1) == Some(Ordering::Greater) {
                best = (Some(template), own);
            }
        }
        best.0
    }
}

/// The `q` that `accept` gives a type, and how closely it names it.
fn preference(accept: &str, media_type: &str) -> (f32, u8) {
    let ranges = accept.split(',').take(MAX_RANGES).filter_map(|range| {
        let mut parts = range.split(';').map(str::trim);
        let name = parts.next()?;
        let closeness = match name.strip_suffix('*') {
            Some("*/") => 1,
            Some(kind) if media_type.get(..kind.len())?.eq_ignore_ascii_case(kind) => 2,
            None if name.eq_ignore_ascii_case(media_type) => 3,
            _ => return None,
        };
        Some((
            parts.find_map(|part| part.strip_prefix("q=")?.parse().ok()).unwrap_or(1.0),
            closeness,
        ))
    });
    ranges.max_by_key(|&(_, closeness)| closeness).unwrap_or_default()
}

fn is_json(media_type: &Mime) -> bool {
    media_type.subtype() == mime::JSON || media_type.suffix() == Some(mime::JSON)
}

fn describe(error: &minijinja::Error) -> String {
    let line = error.line().map(|line| format!(" in line {line}")).unwrap_or_default();
    format!("{}{line}: {}", error.kind(), error.detail().unwrap_or("see the Jinja syntax"))
}

fn plain_page(problem: &Problem<'_>) -> Page {
    let (title, message) =
        (problem.status.canonical_reason().unwrap_or("Refused"), problem.detail());
    let body = format!(
        "<!doctype html>\n<html lang=\"en\">\n<meta name=\"viewport\" content=\"width=device-width\">\n\
         <meta name=\"color-scheme\" content=\"light dark\">\n<title>{title}</title>\n\
         <h1>{title}</h1>\n<p>{}</p>\n",
        html_escape::encode_text(&message)
    );
    Page { content_type: HeaderValue::from_static("text/html; charset=utf-8"), body: body.into() }
}
