//! What goes back to the client.

mod annotate;
mod audience;
mod body;
mod document;
mod grpc;
mod problem;

pub use self::annotate::ResponseStyle;
pub use self::audience::Audience;
pub use self::body::{Content, ResponseBody};
pub use self::document::Documents;
pub use self::problem::Problem;
