//! Answers "may this pass?" for a gateway or an application. It knows nothing of sockets.
//!
//! Each protocol reads a [`Question`] and writes an [`Answer`]. `proxy/handle_question.rs` shows the
//! whole way from one to the other.

mod answer;
mod envoy;
mod forward_auth;
mod json;
mod parsed;
mod protocol;
mod question;
mod service;

pub use self::answer::{Answer, Reply};
pub use self::forward_auth::NGINX_STATUS;
pub use self::parsed::{Parsed, ReplyFormat, Unreadable};
pub use self::protocol::Protocol;
pub use self::question::Question;
pub use self::service::DecisionService;
