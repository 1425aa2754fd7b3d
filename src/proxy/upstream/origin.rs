//! Where an upstream is.

use std::str::FromStr;
use std::{fmt, io};

use http::uri::Authority;
use http::{HeaderValue, Uri};
use tokio::net::TcpStream;

#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Origin {
    authority: Authority,
    port: u16,
}

impl Origin {
    /// The `Host` for a request that came without one.
    pub(super) fn authority(&self) -> HeaderValue {
        HeaderValue::from_str(self.authority.as_str())
            .unwrap_or(HeaderValue::from_static("localhost"))
    }

    pub(super) async fn connect(&self) -> io::Result<TcpStream> {
        let host = self.authority.host().trim_matches(['[', ']']);
        let stream = TcpStream::connect((host, self.port)).await?;
        stream.set_nodelay(true)?;
        Ok(stream)
    }
}

impl FromStr for Origin {
    type Err = &'static str;

    fn from_str(text: &str) -> Result<Self, Self::Err> {
        const EXPECTED: &str = "expected a URL such as `http://127.0.0.1:3000`";
        let uri: Uri = text.trim().parse().or(Err(EXPECTED))?;
        let (Some("http"), Some(authority)) = (uri.scheme_str(), uri.authority()) else {
            return Err(EXPECTED);
        };
        if authority.as_str().contains('@') {
            return Err("an upstream takes no user name or password");
        }
        if uri.path() != "/" || uri.query().is_some() {
            return Err("an upstream has no path: each request keeps its own");
        }
        let port = match authority.port_u16() {
            None if authority.as_str() == authority.host() => 80,
            Some(port @ 1..) if !authority.host().is_empty() => port,
            _ => return Err(EXPECTED),
        };
        Ok(Self { authority: authority.clone(), port })
    }
}

impl fmt::Display for Origin {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "http://{}", self.authority)
    }
}
