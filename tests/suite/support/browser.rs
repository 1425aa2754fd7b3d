//! Headless Chromium, by WebDriver.

use std::process::Command;

use serde_json::{Value, json};

use super::{Call, Port, Process, eventually};

pub struct Browser {
    session: String,
    port: Port,
    _driver: Process,
}

impl Browser {
    pub const ENTER: char = '\u{e007}';
    pub const ESCAPE: char = '\u{e00c}';

    pub fn start() -> Self {
        let port = Port::reserve();
        let driver = Process::spawn(
            Command::new("chromedriver").arg(format!("--port={}", port.address.port())),
        );
        port.wait_until_open();
        let quiet = "--headless --disable-gpu --disable-quic --no-first-run --disable-sync \
                     --disable-background-networking --disable-component-update --window-size=1280,900";
        let as_root = rustix::process::geteuid().is_root().then_some("--no-sandbox");
        let arguments: Vec<_> = quiet.split_whitespace().chain(as_root).collect();
        let wishes = json!({ "goog:chromeOptions": { "args": arguments }, "goog:loggingPrefs": { "browser": "ALL" } });
        let mut browser = Self { session: "/session".into(), port, _driver: driver };
        let session = browser.post("", &json!({ "capabilities": { "alwaysMatch": wishes } }));
        browser.session +=
            &format!("/{}", session["sessionId"].as_str().unwrap_or_else(|| panic!("{session}")));
        browser
    }

    pub fn open(&self, url: &str) {
        self.post("/url", &json!({ "url": url }));
    }

    /// The value of a JavaScript expression.
    pub fn evaluate(&self, expression: &str) -> Value {
        self.post("/execute/sync", &json!({ "script": format!("return {expression}"), "args": [] }))
    }

    /// Waits until a visible element that matches `selector` has `text` in it.
    #[track_caller]
    pub fn shows(&self, selector: &str, text: &str) {
        let (quoted, wanted) = (json!(selector), json!(text));
        let test = format!(
            "[...document.querySelectorAll({quoted})].some(it => it.checkVisibility() && it.innerText.includes({wanted}))"
        );
        eventually(&format!("{selector} shows {text:?}"), || self.evaluate(&test) == true);
    }

    #[track_caller]
    pub fn click(&self, xpath: &str) {
        self.act(xpath, "click", &json!({}));
    }

    #[track_caller]
    pub fn type_into(&self, xpath: &str, text: &str) {
        self.act(xpath, "clear", &json!({}));
        self.act(xpath, "value", &json!({ "text": text }));
    }

    /// Focuses the element, and presses a key such as [`Self::ENTER`].
    #[track_caller]
    pub fn press_key(&self, xpath: &str, key: char) {
        self.act(xpath, "value", &json!({ "text": key }));
    }

    /// Script errors and breaches of the content security policy, since the last call.
    pub fn complaints(&self) -> Vec<Value> {
        let entries = self.post("/se/log", &json!({ "type": "browser" }));
        entries
            .as_array()
            .unwrap()
            .iter()
            .filter(|entry| entry["source"] != "network")
            .cloned()
            .collect()
    }

    /// Tries again until it works, since the page redraws its lists as it refreshes.
    #[track_caller]
    fn act(&self, xpath: &str, action: &str, arguments: &Value) {
        eventually(&format!("{xpath} takes a {action}"), || {
            let found = self.post("/element", &json!({ "using": "xpath", "value": xpath }));
            let id = found["element-6066-11e4-a52e-4f735466cecf"].as_str();
            id.is_some_and(|id| self.post(&format!("/element/{id}/{action}"), arguments).is_null())
        });
    }

    fn post(&self, path: &str, body: &Value) -> Value {
        self.call("POST", path).body(&body.to_string()).send().json()["value"].take()
    }

    fn call(&self, method: &str, path: &str) -> Call {
        Call::new(self.port.address, method, &format!("{}{path}", self.session)).host("localhost")
    }
}

impl Drop for Browser {
    fn drop(&mut self) {
        // Killing the driver would leave the browser running.
        let _ = self.call("DELETE", "").begin().try_receive();
    }
}
