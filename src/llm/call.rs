//! What a request asks of a model, and the tokens to reserve for it.

use std::sync::LazyLock;

use super::Tokens;
use super::tokens::BYTES_PER_TOKEN;
use crate::body::{FieldName, Fields};

const DEFAULT_OUTPUT_CAP: u64 = 1024;
const TOKENS_PER_FILE: u64 = 1000;

pub const MODEL: &str = "model";
const STREAM: &str = "stream";
const BACKGROUND: &str = "background";
const CHOICES: [&str; 2] = ["n", "generationConfig.candidateCount"];
const OUTPUT_CAPS: [&str; 7] = [
    "max_tokens",
    "max_completion_tokens",
    "max_output_tokens",
    "generationConfig.maxOutputTokens",
    "generation_config.max_output_tokens",
    "options.num_predict",
    "n_predict",
];

/// The fields that a [`ModelCall`] is made from. The model comes first.
pub fn fields() -> &'static [FieldName] {
    static FIELDS: LazyLock<Vec<FieldName>> = LazyLock::new(|| {
        let names = [MODEL, STREAM, BACKGROUND].into_iter().chain(CHOICES).chain(OUTPUT_CAPS);
        names.filter_map(FieldName::new).collect()
    });
    &FIELDS
}

/// What the path says of a call.
#[derive(Debug, Default)]
pub struct Endpoint {
    /// Gemini's paths name the model, as in `/models/gemini-pro:generateContent`.
    models: Vec<String>,
    is_completions: bool,
    is_embeddings: bool,
    is_batch: bool,
}

impl Endpoint {
    /// `readings` are the ways in which a backend may read the path, in lower case.
    pub fn of<'p>(readings: impl Iterator<Item = &'p str>) -> Self {
        let mut endpoint = Self { is_embeddings: true, ..Self::default() };
        for reading in readings {
            let (parent, last) = reading.rsplit_once('/').unwrap_or_default();
            let model = last.rsplit_once(':').filter(|_| parent.ends_with("models"));
            endpoint.models.extend(model.map(|(model, _)| model.into()));
            let action = model.map_or(last, |(_, action)| action);
            endpoint.is_completions |= action == "completions";
            endpoint.is_embeddings &= action.contains("embed");
            endpoint.is_batch |= ["batches", "batchgeneratecontent"].contains(&action);
        }
        endpoint
    }

    /// Makes the path's model that of the body. Gemini's bodies may repeat it as `models/NAME`.
    pub fn add_model(&self, body: &mut Fields) {
        let Some(name) = fields().first() else { return };
        for model in &self.models {
            body.add(name, model, &format!("models/{model}"));
        }
    }
}

#[derive(Clone, Debug, Default)]
pub struct ModelCall {
    /// In lower case. It is empty if the request names none.
    pub model: String,
    /// The output is the request's cap.
    pub estimate: Tokens,
    /// The response may come before the work is done.
    pub is_deferred: bool,
    /// It is a stream that states its usage only if it is asked to.
    pub needs_usage_option: bool,
}

impl ModelCall {
    pub fn of(body: &Fields, endpoint: &Endpoint) -> Self {
        let get = |name: &str| {
            let name = fields().iter().find(|own| own.folded().eq_ignore_ascii_case(name))?;
            Some(&*body.get(name).ok()??.canonical)
        };
        // Python's servers take many words for true.
        let is_on =
            |name| get(name).is_some_and(|word| !["false", "0", "no", "off"].contains(&word));
        // A cap of -1 means that there is none.
        let largest = |names: &[&str]| {
            names.iter().filter_map(|name| get(name)?.parse::<u64>().ok()).filter(|&n| n > 0).max()
        };

        let input = body.content.map_or(TOKENS_PER_FILE, |content| {
            content.text_bytes.div_ceil(BYTES_PER_TOKEN)
                + content.inline_files * TOKENS_PER_FILE
                + content.numbers
        });
        let cap = largest(&OUTPUT_CAPS).unwrap_or(DEFAULT_OUTPUT_CAP);
        let choices = if endpoint.is_embeddings { 0 } else { largest(&CHOICES).unwrap_or(1) };
        Self {
            model: get(MODEL).unwrap_or_default().into(),
            estimate: Tokens { input, output: cap.saturating_mul(choices), ..Tokens::default() },
            is_deferred: endpoint.is_batch || is_on(BACKGROUND),
            needs_usage_option: endpoint.is_completions && body.content.is_some() && is_on(STREAM),
        }
    }
}
