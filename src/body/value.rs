//! A field's value, and the one form that all its spellings share.

use std::sync::LazyLock;

use regex::Regex;
use unicode_normalization::UnicodeNormalization;

use super::name::fold_case;

/// Every whole number below this is exact in a double.
pub(super) const MAX_EXACT: f64 = (1u64 << 53) as f64;

/// Accents, and characters that do not show. MySQL's default collation ignores both.
static IGNORED: LazyLock<Option<Regex>> = LazyLock::new(|| {
    Regex::new(r"[\u0300-\u036f\p{Default_Ignorable_Code_Point}[\p{Cc}&&\S]]").ok()
});

#[derive(Clone, Debug)]
pub struct Value {
    /// Without surrounding space.
    pub text: String,
    /// See [`Self::canonical`].
    pub canonical: String,
    /// Whether every backend finds it. If not, it is in the query or under another spelling.
    pub is_exact: bool,
}

impl Value {
    pub(super) fn new(text: &str, is_exact: bool) -> Self {
        Self { text: text.trim().into(), canonical: Self::canonical(text), is_exact }
    }

    /// The same for spellings that a backend may take for one account. Django, for one, reads
    /// full-width letters as plain ones. Its digest names keys in Redis, so it is a stored format.
    pub fn canonical(text: &str) -> String {
        if text.bytes().all(|byte| byte.is_ascii_graphic() || byte.is_ascii_whitespace()) {
            return canonical_number(text.trim().to_ascii_lowercase());
        }
        let folded = fold_case(&text.nfkd().collect::<String>()).into_owned();
        let plain = IGNORED.as_ref().map_or((&folded).into(), |all| all.replace_all(&folded, ""));
        canonical_number(plain.trim().into())
    }
}

/// `7` for `007`, `+7`, `7.0` and `7e0`. Any other text stays as it is.
fn canonical_number(text: String) -> String {
    let digits = text.strip_prefix('+').unwrap_or(&text).trim_start_matches('0');
    if !digits.is_empty() && digits.bytes().all(|byte| byte.is_ascii_digit()) {
        return digits.into();
    }
    match text.parse::<f64>() {
        Ok(number) if number.fract() == 0.0 && number.abs() < MAX_EXACT => {
            (number as i64).to_string()
        }
        _ => text,
    }
}
