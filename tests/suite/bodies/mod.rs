//! Limits that read a request's body.

mod bounds;
mod limits;
mod spellings;

use crate::support::{Call, Gate};

/// Three tries for each account.
const LOGIN: &str = "limits.per-ip.rate = '1000/day'
                     [limits.account]
                     key = 'body:user.email'
                     match = { method = 'POST', path = '/login' }
                     rate = '3/day'\n";

fn json(gate: &Gate, path: &str, body: &str) -> Call {
    gate.call("POST", path).header("Content-Type", "application/json").body(body)
}

fn login(gate: &Gate, email: &str) -> Call {
    json(gate, "/login", &format!(r#"{{"user":{{"email":"{email}"}}}}"#))
}
