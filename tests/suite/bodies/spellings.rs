//! Whatever a backend would read as one account is one bucket, or is refused.

use http::{HeaderMap, HeaderName};
use tidegate::body::{FieldName, Format};

const JSON: &str = "content-type: application/json";
const FORM: &str = "content-type: application/x-www-form-urlencoded";
const MULTIPART: &str = "content-type: multipart/form-data; boundary=B";

/// The value of `user.email`, or the status and the message of the refusal.
fn read(head: &str, query: &str, body: &[u8]) -> Result<Option<String>, String> {
    let header = |line: &str| {
        let (name, value) = line.split_once(": ").unwrap();
        (name.parse::<HeaderName>().unwrap(), value.parse().unwrap())
    };
    let headers: HeaderMap = head.lines().map(header).collect();
    let names = [FieldName::new("user.email").unwrap()];
    let fields = Format::of(&headers).and_then(|format| format.read(body, query, &names));
    let value = fields.and_then(|fields| {
        Ok(fields.get(&names[0]).map_err(Clone::clone)?.map(|value| value.canonical.clone()))
    });
    value.map_err(|error| format!("{} {error}", error.status().0.as_u16()))
}

fn part(head: &str, value: &str) -> String {
    format!("--B\r\nContent-Disposition: form-data; {head}\r\n\r\n{value}\r\n")
}

fn multipart(head: &str, value: &str) -> String {
    part(head, value) + "--B--\r\n"
}

#[test]
fn every_spelling_of_an_account_is_the_same_value() {
    let with_file = part(r#"name="a"; filename="x; \"y\".png""#, "user[email]=bob")
        + &multipart("name=\"user[email]\"\r\nContent-Type: text/plain; charset=UTF-8", "Kim@x.io");
    for (head, query, body) in [
        (JSON, "", r#"{"a":[{"user":{"email":"bob"}}],"user":{"email":"kim@x.io"},"email":"bob"}"#),
        (JSON, "", "\u{feff} \r\n{\"USER\":{\"Email\":\" KIM@X.io\\t\"}}\n"),
        (JSON, "", r#"{"u\u017fer":{"\u0065mail":"\u212aim@x.io"}}"#),
        (JSON, "", r#"{"user":{"email":"ｋí\u200bm@x.io\u0000"}}"#),
        (JSON, "", r#"{"user":{"email":"kim@x.io","email":"Kim@x.io"}}"#),
        (JSON, "", r#"{"user.email":"kim@x.io"}"#),
        (JSON, "", r#"{"email":"kim@x.io"}"#),
        (JSON, "user[email]=kim@x.io", "{}"),
        (JSON, "user.email=kim@x.io", ""),
        (
            "content-type: Application/Vnd.Api+JSON; Charset=\"UTF-8\"",
            "",
            r#"{"email":"kim@x.io"}"#,
        ),
        ("content-type: text/plain", "", r#"{"user":{"email":"kim@x.io"}}"#),
        (FORM, "", r#"{"user":{"email":"kim@x.io"}}"#),
        (FORM, "", "a=1&user%5Bemail%5D=+kim%40x.io&user[emails]=bob&user[email_to]=bob"),
        (FORM, "", "a=1;user[email]=kim@x.io"),
        (FORM, "", "+User_Email%00x=kim@x.io"),
        (FORM, "", "user]email=kim@x.io"),
        (FORM, "", "user[email]x=kim@x.io"),
        (FORM, "", "a&[user]x[email]=kim@x.io"),
        ("", "", "user.email=kim@x.io"),
        (MULTIPART, "", &multipart("name=user.email", "kim@x.io")),
        (MULTIPART, "", &with_file),
    ] {
        assert_eq!(read(head, query, body.as_bytes()), Ok(Some("kim@x.io".into())), "{body}");
    }
}

#[test]
fn every_spelling_of_a_number_is_the_same_value() {
    for value in ["7", "7.0", "0.7e1", r#""007""#, r#"" +7 ""#, r#""７""#] {
        let body = format!(r#"{{"user":{{"email":{value}}}}}"#);
        assert_eq!(read(JSON, "", body.as_bytes()), Ok(Some("7".into())), "{value}");
    }
}

#[test]
fn a_field_that_is_absent_null_or_empty_is_missing() {
    for body in
        ["", "{}", r#"{"user":7}"#, r#"{"user":{"email":null}}"#, r#"{"user":{"email":" "}}"#]
    {
        assert_eq!(read(JSON, "", body.as_bytes()), Ok(None), "{body}");
    }
}

#[test]
fn a_body_on_which_backends_could_differ_is_refused_with_the_cause() {
    let named = r#"name="user[email]""#;
    let deep = format!(r#"{{"a":{}"#, "[".repeat(1_000_000));
    let long = format!("user.email={}", "a".repeat(70_000));
    let after_bare_lf = multipart("name=a", &format!("x\n{}", part(named, "bob")));
    for (head, query, body, refusal) in [
        (
            JSON,
            "",
            r#"{"user":{"email":"a","EMAIL":"b"}}"#,
            "400 The field `user.email` has conflicting",
        ),
        (JSON, "", r#"{"user":{"email":"a","email":null}}"#, "conflicting"),
        (JSON, "", r#"{"user":{"email":"a"},"user":{}}"#, "conflicting"),
        (JSON, "user[email]=b", r#"{"user":{"email":"a"}}"#, "conflicting"),
        (FORM, "", r#"{"user":{"email":"a"},"b":"&user.email=b&"}"#, "conflicting"),
        (FORM, "", "user[email]=a&user[email]=b", "conflicting"),
        (JSON, "", r#"{"email":"a","USER":{"email":"b"}}"#, "conflicting"),
        (JSON, "", r#"{"email":["a"]}"#, "one value"),
        (
            FORM,
            "",
            &format!("user.email={}&", "é".repeat(1000)).repeat(3),
            "4 KiB if it is not ASCII",
        ),
        (FORM, "", "user[email]=a;b", "conflicting"),
        (JSON, "", r#"{"user":{"email":["a"]}}"#, "400 The field `user.email` must be one value"),
        (JSON, "", r#"{"user":{"email":{"$ne":""}}}"#, "one value"),
        (FORM, "", "user[email][]=a", "one value"),
        (FORM, "", "user[email][0]=a", "one value"),
        (MULTIPART, "", &multipart(&format!(r#"{named}; filename="""#), "a"), "one value"),
        (JSON, "", r#"{"user":{"email":1e30}}"#, "as a string"),
        (FORM, "", "user[email]=%ff", "not valid UTF-8"),
        (FORM, "", &long, "longer than 64 KiB"),
        (FORM, "", &"a&".repeat(10_001), "more than 10,000"),
        (
            JSON,
            "",
            r#"{"user":{"email":"a"}} x"#,
            "400 The body is not a valid JSON object: trailing",
        ),
        (JSON, "", r#"{"user":{"email":"a"},}"#, "trailing comma"),
        (JSON, "", r#"[{"user":{"email":"a"}}]"#, "does not start with"),
        (FORM, "", r#"/**/{"user":{"email":"a"}}"#, "does not start with"),
        (JSON, "", &deep, "recursion limit"),
        (FORM, "", "\0{\0}", "415 The body's charset"),
        ("content-type: application/json; charset=utf-7", "", "{}", "415 The body's charset"),
        ("content-encoding: gzip", "", "{}", "415 The body must be sent without"),
        ("content-type: application/xml", "", "<email/>", "415 The body must be JSON"),
        ("content-type: multipart/mixed; boundary=B", "", "--B--", "415 The body must be JSON"),
        (&format!("{JSON}\n{FORM}"), "", "{}", "400 The request needs one valid Content-Type"),
        (&format!("{MULTIPART}; boundary=C"), "", "--B--", "one plain boundary"),
        (MULTIPART, "", &multipart("name*=utf-8''user.email", "a"), "plain Content-Disposition"),
        (MULTIPART, "", &multipart(&format!("name=a; {named}"), "a"), "plain Content-Disposition"),
        (
            MULTIPART,
            "",
            &multipart(r#"name=a; filename="; name=user.email""#, "a"),
            "plain Content-D",
        ),
        (
            MULTIPART,
            "",
            &multipart("name=a\r\nContent-Disposition: form-data; name=b", "a"),
            "plain Content-D",
        ),
        (
            MULTIPART,
            "",
            &multipart(&format!("{named}\r\nContent-Transfer-Encoding: base64"), "YQ=="),
            "Transfer-Encoding",
        ),
        (MULTIPART, "", &after_bare_lf, "line of its own"),
        (MULTIPART, "", &part(named, "a"), "closing boundary"),
        (MULTIPART, "", &(multipart("name=a", "") + &multipart(named, "a")), "line of its own"),
    ] {
        let found = read(head, query, body.as_bytes());
        assert!(found.as_ref().is_err_and(|why| why.contains(refusal)), "{body:.80}: {found:?}");
    }
}
