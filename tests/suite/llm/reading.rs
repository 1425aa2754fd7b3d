//! The reader of responses, wherever their chunks split.

use bytes::Bytes;
use tidegate::llm::{ResponseReader, Tokens};

use super::responses::{self, USAGE_EVENT};
use crate::parsers::model_response::read_in_pieces;

#[test]
fn each_apis_usage_is_read_and_its_bytes_pass_wherever_they_are_split() {
    let mut random = fastrand::Rng::with_seed(7);
    for sample in responses::all() {
        for line_end in ["\n", "\r\n", "\r"] {
            let body = sample.body.replace("\r\n", "\n").replace('\n', line_end);
            for longest in (1..40).chain([body.len()]) {
                let read = read_in_pieces(body.as_bytes(), false, || random.usize(1..=longest));
                assert_eq!(read, (body.clone().into_bytes(), sample.tokens), "{}", sample.name);
            }
        }
    }
}

#[test]
fn only_the_usage_event_is_hidden_wherever_the_stream_is_split() {
    let mut random = fastrand::Rng::with_seed(7);
    let with_a_choice = "data: {\"choices\":[{}],\"usage\":{\"completion_tokens\":1}}\n\n";
    let stream = with_a_choice.to_owned() + &responses::body_of("chat stream") + "data: {\"cut";
    for line_end in ["\n", "\r\n", "\r"] {
        let [sent, expected] =
            [&stream, &stream.replace(USAGE_EVENT, "")].map(|text| text.replace('\n', line_end));
        for longest in 1..sent.len() {
            let (passed, tokens) =
                read_in_pieces(sent.as_bytes(), true, || random.usize(1..=longest));
            assert_eq!((String::from_utf8(passed).unwrap(), tokens.output), (expected.clone(), 7));
        }
    }
}

#[test]
fn an_event_is_held_only_until_it_is_complete_or_too_long_to_be_the_usage() {
    let mut reader = ResponseReader::new(true);
    let mut read = |text: &str| reader.read(Bytes::from(text.to_owned())).len();
    assert_eq!([read("data: 1\n\ndata: 2"), read("\n"), read("\ndata: \"")], [9, 0, 9]);
    assert_eq!([read(&"x".repeat(16_000)), read(&"x".repeat(1000)), read("x")], [0, 17_007, 1]);
}

#[test]
fn text_that_came_after_the_last_count_is_estimated() {
    let delta =
        "data: {\"delta\":{\"text\":\"twelve bytes\"}}\n\ndata: {\"delta\":{\"text\":\"a\"}}\n\n";
    let started = "data: {\"message\":{\"usage\":{\"input_tokens\":30,\"output_tokens\":1}}}\n\n";
    let repeated = "data: {\"delta\":\"twelve bytes\"}\n\ndata: {\"text\":\"twelve bytes\"}\n\n";
    for (body, input, output) in
        [(delta, 99, 4), (&[started, delta].concat(), 30, 5), (repeated, 99, 3)]
    {
        let (_, tokens) = read_in_pieces(body.as_bytes(), false, || 5);
        assert_eq!(tokens, Tokens { input, output, ..Tokens::default() }, "{body}");
    }
}
