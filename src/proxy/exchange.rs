//! The guard that lives as long as a request does, however it ends.

use std::sync::Arc;

use http::{Response, StatusCode};

use super::Snapshot;
use super::body::{Content, ResponseBody};
use super::connection::Client;

/// nginx's status for a client that left before it was answered.
const CLIENT_LEFT: u16 = 499;

pub struct Exchange {
    pub client: Arc<Client>,
    pub snapshot: Arc<Snapshot>,
    status: Option<StatusCode>,
}

impl Exchange {
    pub fn begin(client: Arc<Client>) -> Self {
        client.activity.request_began();
        Self { snapshot: client.worker.proxy.snapshot.load_full(), client, status: None }
    }

    /// Hands the guard to the response's body, which is the last thing to go.
    pub fn attach_to(mut self, response: Response<Content>) -> Response<ResponseBody> {
        self.status = Some(response.status());
        response.map(|content| ResponseBody::new(content, self))
    }
}

impl Drop for Exchange {
    fn drop(&mut self) {
        self.client.activity.request_ended();
        let status = self.status.or_else(|| StatusCode::from_u16(CLIENT_LEFT).ok());
        self.snapshot.responses.response(status.unwrap_or_default());
    }
}
