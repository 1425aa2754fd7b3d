//! What must hold for any response of a model. `fuzz/` checks the same.

use bytes::Bytes;
use serde_json::Value;
use tidegate::llm::{ResponseReader, Tokens};

/// Gives what is passed on, and the tokens with an estimated input of 99.
pub fn read_in_pieces(
    mut body: &[u8],
    hides_usage: bool,
    mut next_length: impl FnMut() -> usize,
) -> (Vec<u8>, Tokens) {
    let (mut reader, mut passed) = (ResponseReader::new(hides_usage), Vec::new());
    while !body.is_empty() {
        let piece;
        (piece, body) = body.split_at(next_length().min(body.len()));
        passed.extend(reader.read(Bytes::copy_from_slice(piece)));
    }
    passed.extend(reader.finish());
    (passed, reader.tokens(99))
}

/// The splits change nothing, and serde_json agrees on the count. Returns whether there was one.
pub fn check(body: &[u8]) -> bool {
    let body = &body[..body.len().min(16 * 1024)];
    let (passed, tokens) = read_in_pieces(body, false, || usize::MAX);
    let hiding = read_in_pieces(body, true, || usize::MAX);
    assert_eq!((&passed[..], hiding.1), (body, tokens));
    for length in [1, 2, 7] {
        assert_eq!(read_in_pieces(body, false, || length), (passed.clone(), tokens));
        assert_eq!(read_in_pieces(body, true, || length), hiding);
    }

    // Escapes in names, and a second count of the input, are beyond this comparison.
    let mentions =
        |word: &str| body.windows(word.len()).filter(|own| *own == word.as_bytes()).count();
    if let Ok(document) = serde_json::from_slice::<Value>(body)
        && let Some(stated) = document["usage"]["prompt_tokens"].as_u64()
        && (mentions("prompt_"), mentions("Count"), mentions("\\u")) == (1, 0, 0)
    {
        assert_eq!(tokens.input, stated);
    }
    tokens.input != 99
}
