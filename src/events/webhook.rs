//! Signs and sends an event, as the Standard Webhooks specification describes.

use base64::Engine as _;
use base64::prelude::BASE64_STANDARD;
use hmac::{Hmac, KeyInit, Mac};
use http::header::CONTENT_TYPE;
use http::{Request, StatusCode, Uri};
use sha2::Sha256;

use crate::algorithm::Timestamp;
use crate::http_client::HttpClient;

#[derive(Clone)]
pub struct Webhook {
    pub url: Uri,
    pub key: Vec<u8>,
    pub client: HttpClient,
}

impl Webhook {
    pub(super) async fn send(
        &self,
        id: &str,
        body: &str,
        now: Timestamp,
    ) -> anyhow::Result<StatusCode> {
        let request = Request::post(&self.url)
            .header(CONTENT_TYPE, "application/json")
            .header("webhook-id", id)
            .header("webhook-timestamp", now.unix_seconds())
            .header("webhook-signature", signature(&self.key, id, now.unix_seconds(), body)?)
            .body(body.to_owned().into())?;
        Ok(self.client.fetch(request).await?.status())
    }
}

fn signature(key: &[u8], id: &str, time: u64, body: &str) -> anyhow::Result<String> {
    let mac = Hmac::<Sha256>::new_from_slice(key)?.chain_update(format!("{id}.{time}.{body}"));
    Ok(format!("v1,{}", BASE64_STANDARD.encode(mac.finalize().into_bytes())))
}
