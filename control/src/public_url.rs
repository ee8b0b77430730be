//! The address under which visitors reach the default domain.

use std::fmt;
use std::net::IpAddr;
use std::str::FromStr;

use onehop_model::Destination;
use url::Url;

/// A scheme, a host and perhaps a port.
#[derive(Clone, Debug)]
pub struct PublicUrl(Url);

impl PublicUrl {
    pub fn host(&self) -> &str {
        self.0.host_str().unwrap_or_default().trim_end_matches('.')
    }

    pub fn is_https(&self) -> bool {
        self.0.scheme() == "https"
    }

    /// Whether `destination` would lead back to this server.
    pub(crate) fn covers(&self, destination: &Destination) -> bool {
        let is_loopback = |host: &str| {
            host == "localhost"
                || host.trim_matches(['[', ']']).parse().is_ok_and(|ip: IpAddr| ip.is_loopback())
        };
        let own = self.host();
        destination.port() == self.0.port()
            && destination.web_host().is_some_and(|host| host == own || is_loopback(host) && is_loopback(own))
    }
}

impl FromStr for PublicUrl {
    type Err = String;

    fn from_str(text: &str) -> Result<Self, String> {
        let url = Url::parse(text).ok().filter(|url| matches!(url.scheme(), "http" | "https"));
        let url = url.ok_or("it must look like https://go.example.com")?;
        if url.as_str().trim_end_matches('/') != url.origin().ascii_serialization() {
            return Err(
                "it must have only a scheme, a host and a port, since a code is the whole path".into()
            );
        }
        Ok(Self(url))
    }
}

impl fmt::Display for PublicUrl {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(self.0.as_str().trim_end_matches('/'))
    }
}
