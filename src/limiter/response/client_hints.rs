//! What a request says about the kind of answer that its sender can take.

use http::header::{CONTENT_TYPE, ORIGIN};
use http::{HeaderMap, HeaderValue, Method};

use crate::grpc::GrpcFlavor;

pub struct ClientHints {
    pub(super) grpc: Option<GrpcFlavor>,
    /// Set for a browser.
    pub(super) origin: Option<HeaderValue>,
    pub(super) head_only: bool,
    /// Set under a limit on tokens or money, with the headers that such a client expects.
    pub model_api: Option<Box<HeaderMap>>,
}

impl ClientHints {
    pub fn of(method: &Method, headers: &HeaderMap) -> Self {
        let content_type = if method == Method::POST { headers.get(CONTENT_TYPE) } else { None };
        Self {
            grpc: content_type.and_then(GrpcFlavor::of),
            origin: headers.get(ORIGIN).cloned(),
            head_only: method == Method::HEAD,
            model_api: None,
        }
    }

    pub fn is_grpc(&self) -> bool {
        self.grpc == Some(GrpcFlavor::Native)
    }
}
