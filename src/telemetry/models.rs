//! Counts tokens by model. Callers choose the names, so only the first few get series.

use std::sync::Once;

use foldhash::HashSet;
use parking_lot::Mutex;
use prometheus::IntCounterVec;
use tracing::warn;

use crate::llm::Tokens;

/// With the one for all others, that makes 50.
const MAX_MODELS: usize = 49;
const MAX_NAME: usize = 128;
const OTHERS: &str = "(other)";

pub struct ModelCounters {
    tokens: IntCounterVec,
    missing_usage: IntCounterVec,
    named: Mutex<HashSet<Box<str>>>,
}

impl ModelCounters {
    pub(super) fn new(tokens: IntCounterVec, missing_usage: IntCounterVec) -> Self {
        Self { tokens, missing_usage, named: Mutex::default() }
    }

    /// For a call that the upstream has accepted, so that misspelt names take up no series.
    pub fn count(&self, model: &str, tokens: Tokens) {
        let model = self.label(model);
        for (direction, count) in [("input", tokens.input), ("output", tokens.output)] {
            self.tokens.with_label_values(&[direction, model]).inc_by(count);
        }
    }

    pub fn count_missing_usage(&self, model: &str) {
        static WARNING: Once = Once::new();
        let model = self.label(model);
        self.missing_usage.with_label_values(&[model]).inc();
        WARNING.call_once(|| {
            warn!(model, "a successful response stated no usage; such calls pay an estimate");
        });
    }

    fn label<'m>(&self, model: &'m str) -> &'m str {
        let mut named = self.named.lock();
        if named.len() < MAX_MODELS
            && (1..=MAX_NAME).contains(&model.len())
            && !named.contains(model)
        {
            named.insert(model.into());
        }
        if named.contains(model) { model } else { OTHERS }
    }
}
