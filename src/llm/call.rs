//! What a request asks of a model, and the tokens to reserve for it.

use std::sync::LazyLock;

use super::Tokens;
use super::tokens::BYTES_PER_TOKEN;
use crate::body::{FieldName, Fields};

const DEFAULT_OUTPUT_CAP: u64 = 1024;
const TOKENS_PER_FILE: u64 = 1000;

pub const MODEL: &str = "model";
const CHOICES: [&str; 3] =
    ["n", "generationConfig.candidateCount", "generation_config.candidate_count"];
const OUTPUT_CAPS: [&str; 7] = [
    "max_tokens",
    "max_completion_tokens",
    "max_output_tokens",
    "generationConfig.maxOutputTokens",
    "generation_config.max_output_tokens",
    "options.num_predict",
    "n_predict",
];

/// The fields that a [`ModelCall`] is made from.
pub static FIELDS: LazyLock<CallFields> = LazyLock::new(|| {
    let names = |names: &[&str]| names.iter().copied().map(FieldName::literal).collect();
    CallFields {
        model: FieldName::literal(MODEL),
        stream: FieldName::literal("stream"),
        background: FieldName::literal("background"),
        choices: names(&CHOICES),
        output_caps: names(&OUTPUT_CAPS),
    }
});

/// Only the model has to be certain. The others feed an estimate, so a fault in one is passed over.
pub struct CallFields {
    pub model: FieldName,
    stream: FieldName,
    background: FieldName,
    choices: Vec<FieldName>,
    output_caps: Vec<FieldName>,
}

impl CallFields {
    pub fn all(&self) -> impl Iterator<Item = &FieldName> {
        [&self.model, &self.stream, &self.background]
            .into_iter()
            .chain(&self.choices)
            .chain(&self.output_caps)
    }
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
        for model in &self.models {
            body.remove_if(&FIELDS.model, &format!("models/{model}"));
            body.add(&FIELDS.model, model);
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
        let get = |name| Some(&*body.get(name).ok()??.canonical);
        // Python's servers take many words for true, and of conflicting values may take that one.
        let is_on = |name| {
            body.get(name).is_err()
                || get(name).is_some_and(|word| !["false", "0", "no", "off"].contains(&word))
        };
        // A cap of -1 means that there is none, so it counts as the default.
        let largest = |names: &'static [FieldName], default: u64| {
            let number = |text: &str| text.parse().ok().filter(|&n| n > 0).unwrap_or(default);
            names.iter().filter_map(get).map(number).max().unwrap_or(default)
        };

        let input = body.content.map_or(TOKENS_PER_FILE, |content| {
            content.text_bytes.div_ceil(BYTES_PER_TOKEN)
                + content.inline_files * TOKENS_PER_FILE
                + content.numbers
        });
        let cap = largest(&FIELDS.output_caps, DEFAULT_OUTPUT_CAP);
        let choices = if endpoint.is_embeddings { 0 } else { largest(&FIELDS.choices, 1) };
        Self {
            model: get(&FIELDS.model).unwrap_or_default().into(),
            estimate: Tokens { input, output: cap.saturating_mul(choices), ..Tokens::default() },
            is_deferred: endpoint.is_batch || is_on(&FIELDS.background),
            needs_usage_option: endpoint.is_completions
                && body.content.is_some()
                && is_on(&FIELDS.stream),
        }
    }
}
