//! Finds out which format a line is in, and reads it.

use std::fmt;

use anyhow::ensure;
use jiff::tz::TimeZone;
use serde::Serialize;
use smallvec::SmallVec;

use super::field::{Field, Fields, with_chosen};
use super::json::Object;
use super::template::Template;
use super::time::TimeParser;
use super::unwrap::Unwrapper;
use super::w3c::Columns;
use super::{Entry, combined, formats};

/// What the user has said about the logs.
#[derive(Default)]
pub struct Options {
    pub log_format: Option<String>,
    pub fields: Vec<(Field, String)>,
    /// For times that have none. The default is UTC.
    pub time_zone: Option<TimeZone>,
}

/// One way in which a file's lines were read.
#[derive(Debug, Serialize)]
pub struct FormatUsed {
    pub name: &'static str,
    pub wrapped_in: Option<&'static str>,
    pub client_field: String,
    pub requests: u64,
}

pub enum Line {
    Request(Entry),
    /// A comment, or W3C's list of columns.
    Directive,
    Unusable,
}

pub struct Parser {
    unwrapper: &'static Unwrapper,
    given: Option<Template>,
    text: Vec<(&'static str, Template)>,
    json: Vec<(&'static str, Vec<(Field, String)>)>,
    w3c_names: Vec<(Field, String)>,
    columns: Option<Columns>,
    pub findings: Findings,
}

pub struct Findings {
    pub times: TimeParser,
    pub formats: Vec<FormatUsed>,
    /// Those of `--field` that no request has had yet.
    pub missing_fields: Vec<(Field, String)>,
}

impl Parser {
    pub fn new(options: &Options) -> anyhow::Result<Self> {
        let names = |names| with_chosen(names, &options.fields);
        let given = options.log_format.as_deref().map(|format| given(format, &options.fields));
        let template = |format| Template::new(format, &with_chosen(formats::NGINX, &[]));
        Ok(Self {
            unwrapper: Unwrapper::shared()?,
            given: given.transpose()?,
            text: formats::TEXT.map(|(name, format)| (name, template(format))).into(),
            json: formats::JSON.map(|(name, own)| (name, names(own))).into(),
            w3c_names: names(formats::W3C),
            columns: None,
            findings: Findings {
                times: TimeParser::new(options.time_zone.clone().unwrap_or(TimeZone::UTC)),
                formats: Vec::new(),
                missing_fields: options.fields.clone(),
            },
        })
    }

    pub fn parse(&mut self, whole: &str) -> Line {
        let (line, wrapping) = self.unwrapper.inner(whole);
        if let Some(directive) = line.strip_prefix('#') {
            if let Some(header) = directive.strip_prefix("Fields:") {
                self.columns = Some(Columns::new(header, &self.w3c_names));
            }
            return Line::Directive;
        }

        let entry = if self.given.is_some() {
            // A format may itself begin as a wrapping does, with a time.
            self.as_given(&line, wrapping).or_else(|| self.as_given(whole, None))
        } else if line.starts_with('{') {
            self.as_json(&line, wrapping)
        } else {
            self.as_text(&line, wrapping)
        };
        entry.map_or(Line::Unusable, Line::Request)
    }

    fn as_given(&mut self, line: &str, wrapping: Option<&'static str>) -> Option<Entry> {
        self.findings.named_entry("--log-format", wrapping, &self.given.as_ref()?.parse(line)?)
    }

    fn as_text(&mut self, line: &str, wrapping: Option<&'static str>) -> Option<Entry> {
        let findings = &mut self.findings;
        if let Some(columns) = &self.columns {
            return findings.named_entry(
                "W3C",
                wrapping,
                &columns.parse(line, &mut String::new())?,
            );
        }
        if let Some((format, fields)) = combined::parse(line) {
            return findings.entry(format, wrapping, &fields);
        }
        let mut templates = self.text.iter();
        templates
            .find_map(|(name, template)| findings.entry(name, wrapping, &template.parse(line)?))
    }

    fn as_json(&mut self, line: &str, wrapping: Option<&'static str>) -> Option<Entry> {
        let object = Object::parse(line)?;
        // Other programs have a field `verdict` too.
        let verdict = object.text("verdict").filter(|_| object.text("route").is_some());
        self.json.iter().find_map(|(format, names)| {
            let mut clients = names.iter().filter(|(field, _)| *field == Field::Client);
            clients.find_map(|(_, name)| object.text(name))?;

            let found =
                names.iter().filter_map(|(field, name)| Some((*field, name, object.text(name)?)));
            let (found, mut fields) = (SmallVec::<[_; 16]>::from_iter(found), Fields::default());
            for (field, name, value) in &found {
                fields.offer(*field, name, value);
            }
            let Some(verdict) = &verdict else {
                return self.findings.named_entry(format, wrapping, &fields);
            };

            fields.set(Field::StartTime, fields.get(Field::Time)?);
            let mut entry = self.findings.named_entry("Tidegate", wrapping, &fields)?;
            object.complete(&mut entry, verdict);
            Some(entry)
        })
    }
}

impl Findings {
    /// For the formats whose fields `--field` can name.
    fn named_entry(
        &mut self,
        name: &'static str,
        wrapped_in: Option<&'static str>,
        fields: &Fields<'_>,
    ) -> Option<Entry> {
        let entry = self.entry(name, wrapped_in, fields)?;
        self.missing_fields.retain(|(field, _)| !fields.has(*field));
        Some(entry)
    }

    fn entry(
        &mut self,
        name: &'static str,
        wrapped_in: Option<&'static str>,
        fields: &Fields<'_>,
    ) -> Option<Entry> {
        let (entry, client) = (Entry::new(fields, &mut self.times)?, fields.client_name);
        let is_same = |used: &&mut FormatUsed| {
            (used.name, used.wrapped_in, &*used.client_field) == (name, wrapped_in, client)
        };
        match self.formats.iter_mut().find(is_same) {
            Some(used) => used.requests += 1,
            None => {
                self.formats.push(FormatUsed {
                    name,
                    wrapped_in,
                    client_field: client.into(),
                    requests: 1,
                });
            }
        }
        Some(entry)
    }
}

fn given(format: &str, chosen: &[(Field, String)]) -> anyhow::Result<Template> {
    // In nginx.conf, a format is several strings in single quotes.
    let is_pasted =
        format.trim_start().starts_with(['\'']) || format.trim_start().starts_with("log_format ");
    let pieces = format.split('\'').skip(1).step_by(2);
    let format: String = if is_pasted { pieces.collect() } else { format.into() };

    let template = Template::new(format.trim(), &with_chosen(formats::NGINX, chosen));
    ensure!(
        template.has(Field::Client),
        "--log-format needs $remote_addr, or --field client=VARIABLE"
    );
    ensure!(template.has(Field::Time), "--log-format needs $time_local, $time_iso8601 or $msec");
    ensure!(
        template.has(Field::Request) || (template.has(Field::Method) && template.has(Field::Path)),
        "--log-format needs $request, or $request_method and $request_uri"
    );
    Ok(template)
}

impl fmt::Display for FormatUsed {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let Self { name, wrapped_in, client_field, .. } = self;
        f.write_str(name)?;
        if let Some(wrapping) = wrapped_in {
            write!(f, ", inside {wrapping}")?;
        }
        write!(f, "; the client is {client_field}")
    }
}
