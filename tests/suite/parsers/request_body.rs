//! What must hold for any body of a request. `fuzz/` checks the same.

use serde_json::{Value, json};
use tidegate::body::{FieldName, Format};
use tidegate::llm::ask_for_usage;

/// What serde_json finds in a field is what we find, and asking for usage changes nothing else.
/// Returns whether any format found the field.
pub fn check(body: &[u8]) -> bool {
    let names = [FieldName::new("user.email").unwrap()];
    let formats = [Format::Json, Format::Form, Format::Multipart { boundary: "B".into() }];
    let [as_json, as_form, as_multipart] = formats.map(|format| {
        let fields = format.read(body, "", &names).ok()?;
        Some(fields.get(&names[0]).ok()?.cloned())
    });

    if let (Some(found), Ok(Value::Object(mut members))) = (&as_json, serde_json::from_slice(body))
    {
        if let Some(text) = members.get("user").and_then(|user| user["email"].as_str()) {
            let ours = found.as_ref().map_or("", |value| &value.canonical);
            assert_eq!(ours, tidegate::body::Value::canonical(text));
        }
        if !members.is_empty() {
            let mut asking = body.to_vec();
            ask_for_usage(&mut asking);
            let mut asking: serde_json::Map<_, _> = serde_json::from_slice(&asking).unwrap();
            assert_eq!(asking["stream_options"]["include_usage"], json!(true));
            for all in [&mut asking, &mut members] {
                all.retain(|name, _| name.to_uppercase() != "STREAM_OPTIONS");
            }
            assert_eq!(asking, members);
        }
    }
    [as_json, as_form, as_multipart].iter().flatten().any(Option::is_some)
}
