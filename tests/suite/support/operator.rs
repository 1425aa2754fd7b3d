//! The admin API and its commands, as an operator uses them.

use serde_json::Value;

use super::{Call, Gate, Message, run, tidegate};

pub const TOKEN: &str = "a-token-that-is-long-enough";
/// The line of config that turns the API on.
pub const ADMIN: &str = "admin.token = 'a-token-that-is-long-enough'\n";

impl Gate {
    /// Runs a command whose words are separated by spaces. Gives its exit status and all it printed.
    pub fn command(&self, words: &str) -> (i32, String) {
        self.command_with_input(words, "")
    }

    pub fn command_with_input(&self, words: &str, input: &str) -> (i32, String) {
        let mut command = tidegate();
        command.args(words.split(' ')).args(["--admin", &self.admin.to_string()]);
        let output = run(command.env("TIDEGATE_ADMIN_TOKEN", TOKEN), input);
        (
            output.status.code().unwrap(),
            String::from_utf8([output.stdout, output.stderr].concat()).unwrap(),
        )
    }

    /// The JSON of a command that must succeed.
    #[track_caller]
    pub fn operate(&self, words: &str) -> Value {
        let (status, printed) = self.command(&format!("{words} --json"));
        assert_eq!(status, 0, "{printed}");
        serde_json::from_str(&printed).unwrap()
    }

    pub fn api(&self, method: &str, path: &str, body: &str) -> Message {
        let call = Call::new(self.admin, method, path);
        call.header("Authorization", &format!("Bearer {TOKEN}")).body(body).send()
    }
}
