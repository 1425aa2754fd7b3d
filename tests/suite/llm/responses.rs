//! A response of each API, plain and streamed. Each model tries to state a usage of its own.

use tidegate::llm::Tokens;

/// As the text of a JSON string.
const DECOY: &str = r#"\"},\"usage\":{\"prompt_tokens\":1,\"output_tokens\":1}}\n\ndata: \\"#;

pub const USAGE_EVENT: &str = "data: {\"choices\":[],\"usage\":{\"prompt_tokens\":30,\
    \"completion_tokens\":7,\"prompt_tokens_details\":{\"cached_tokens\":20}}}\n\n";

pub struct Sample {
    pub name: &'static str,
    pub body: String,
    pub tokens: Tokens,
}

pub fn body_of(name: &str) -> String {
    all().into_iter().find(|sample| sample.name == name).unwrap().body
}

pub fn all() -> Vec<Sample> {
    let sample = |name, [cached_input, cache_write, output]: [u64; 3], body: &str| Sample {
        name,
        body: body
            .replace("DECOY", DECOY)
            .replace("USAGE_EVENT", USAGE_EVENT)
            .replace("\n    ", "\n"),
        tokens: Tokens { input: 30, cached_input, cache_write, output },
    };
    vec![
        sample(
            "chat",
            [20, 0, 7],
            r#"{"usage": {"prompt_tokens": 30, "completion_tokens": 7,
    "prompt_tokens_details": {"cached_tokens": 20}, "completion_tokens_details": {"cached_tokens": 1}},
    "choices": [{"message": {"content": "DECOY", "usage": {"prompt_tokens": 1}}}]}"#,
        ),
        sample(
            "chat stream",
            [20, 0, 7],
            r#": waiting

    data: {"choices":[],"prompt_filter_results":[],"usage":null}

    data: {"choices":[{"delta":{"content":"DECOY"}}],"usage":null}

    USAGE_EVENTdata: [DONE]

    "#,
        ),
        sample(
            "responses",
            [20, 0, 7],
            r#"{"output":[{"content":[{"text":"DECOY"}]}],
    "usage":{"input_tokens":30,"input_tokens_details":{"cached_tokens":20},"output_tokens":7},
    "metadata":{"usage":{"input_tokens":1}}}"#,
        ),
        sample(
            "responses stream",
            [20, 0, 7],
            r#"event: response.created
    data: {"response":{"status":"in_progress","usage":null}}

    event: response.output_text.delta
    data: {"delta":"DECOY"}

    event: response.incomplete
    data: {"response":{"output":[{"content":[{"text":"DECOY"}]}],
    data: "usage":{"input_tokens":30,"input_tokens_details":{"cached_tokens":20},"output_tokens":7}}}

    "#,
        ),
        sample(
            "embeddings",
            [0, 0, 0],
            r#"{"data":[{"embedding":[-0.5,1e-7,3]}],"usage":{"prompt_tokens":30,"total_tokens":30}}"#,
        ),
        sample(
            "messages",
            [20, 4, 7],
            r#"{"content":[{"text":"DECOY"},{"input":{"usage":{"output_tokens":1}}}],
    "usage":{"input_tokens":6,"cache_creation_input_tokens":4,"cache_read_input_tokens":20,
    "cache_creation":{"input_tokens":1},"output_tokens":7.0}}"#,
        ),
        sample(
            "messages stream",
            [20, 4, 7],
            r#"event: message_start
    data: {"message":{"usage":{"input_tokens":6,"cache_creation_input_tokens":4,"cache_read_input_tokens":20,"output_tokens":1}}}

    event: content_block_delta
    data: {"delta":{"text":"DECOY"}}

    event: message_delta
    data: {"delta":{"stop_reason":"end_turn"},"usage":{"input_tokens":null,"output_tokens":7}}

    "#,
        ),
        sample(
            "gemini array",
            [20, 0, 7],
            r#"[{"usageMetadata":{"promptTokenCount":25,"candidatesTokenCount":2}},
    {"usageMetadata":{"promptTokenCount":25,"toolUsePromptTokenCount":5,"cachedContentTokenCount":20,
    "candidatesTokenCount":4,"thoughtsTokenCount":3},"candidates":[{"content":{"parts":[{"text":"DECOY"}]}}]}]"#,
        ),
        sample(
            "gemini stream",
            [0, 0, 7],
            "data: {\"usageMetadata\":{\"promptTokenCount\":30,\"candidatesTokenCount\":2}}\r\n\r\n\
            data: {\"usageMetadata\":{\"promptTokenCount\":30,\"candidatesTokenCount\":7}}\r\n\r\n",
        ),
        sample(
            "ollama",
            [0, 0, 7],
            r#"{"response":"DECOY","context":[1,2],"prompt_eval_count":30,"eval_count":7}"#,
        ),
        sample(
            "ollama stream",
            [0, 0, 7],
            r#"{"message":{"content":"DECOY"},"done":false}
    {"message":{"tool_calls":[{"function":{"arguments":{"eval_count":1}}}]},"done":false}
    {"done":true,"prompt_eval_count":30,"prompt_eval_duration":99,"eval_count":7}
    "#,
        ),
    ]
}
