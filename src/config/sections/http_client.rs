//! The client for a section that has a `url` and a `ca_file`.

use std::path::Path;
use std::time::Duration;

use http::Uri;

use super::tls;
use crate::config::Error;
use crate::config::key_path::KeyPath;
use crate::http_client::HttpClient;
use crate::tls::Authorities;

/// For one call to a lookup or JWKS endpoint.
const FETCH_TIMEOUT: Duration = Duration::from_secs(2);

/// For the `url` and `ca_file` of the table at `at`.
pub fn http_client(
    at: &KeyPath<'_>,
    url: &Uri,
    ca_file: Option<&Path>,
) -> Result<HttpClient, Error> {
    let at = at.key("ca_file");
    let authorities = match (url.scheme_str(), ca_file) {
        (Some("https"), _) => tls::authorities(&at, ca_file)?,
        (_, None) => Authorities::default(),
        (_, Some(_)) => return Err(at.error("`ca_file` means nothing without an https URL")),
    };
    HttpClient::new(&authorities, FETCH_TIMEOUT).map_err(|error| at.error(error.to_string()))
}
