//! The blocklist: hosts and URL prefixes to which no visitor may be sent.
//!
//! The API and the loader match with this one piece of code, so what is refused
//! at creation and what is turned off afterwards cannot differ.

use std::collections::HashMap;

use percent_encoding::percent_decode;
use url::{Host, Position};

use crate::{Destination, DestinationError, Schemes};

/// A blocklist entry in its normal form: a bare host, or a URL.
///
/// A host covers its subdomains. A URL covers the URLs of that one host that
/// start with it, whatever their scheme and port; if it ends in `#`, only itself.
#[derive(Clone, Debug, Eq, PartialEq)]
pub struct Pattern(String);

#[derive(Debug, Eq, PartialEq, thiserror::Error)]
pub enum PatternError {
    #[error("is not a host name or a URL")]
    NotHost,
    #[error("is a single word; to block a whole top-level domain, write it like *.example")]
    SingleLabel,
    #[error(transparent)]
    Url(#[from] DestinationError),
}

#[derive(Debug, Default)]
pub struct Blocklist {
    hosts: HashMap<Box<[u8]>, Blocked>,
}

/// The blocked paths of one host. They are sorted, and none starts with another, so only one can match.
#[derive(Clone, Debug, Default, Eq, PartialEq)]
pub struct Prefixes(pub Vec<Vec<u8>>);

#[derive(Debug)]
enum Blocked {
    Whole,
    Prefixes(Prefixes),
}

impl Pattern {
    pub fn parse(text: &str) -> Result<Self, PatternError> {
        let text = text.trim();
        let bare = text.trim_end_matches('/');
        if let Ok(address) = bare.parse::<std::net::Ipv6Addr>() {
            return Ok(Self(Host::<&str>::Ipv6(address).to_string()));
        }
        if bare.contains(['/', '?']) || bare.contains(':') && !bare.ends_with(']') {
            return Self::of_url(text);
        }
        let name = bare.strip_prefix("*.").or(bare.strip_prefix('.'));
        let host = Host::parse(name.unwrap_or(bare).trim_end_matches('.'))
            .map_err(|_| PatternError::NotHost)?
            .to_string();
        let is_plain = host.bytes().all(|byte| byte.is_ascii_alphanumeric() || b"-_.:[]".contains(&byte));
        if !is_plain || host.len() > 253 || host.split('.').any(str::is_empty) {
            return Err(PatternError::NotHost);
        }
        match (host.contains(['.', ':']), name) {
            (true, _) => Ok(Self(host)),
            (false, Some(_)) => Ok(Self(format!("*.{host}"))),
            (false, None) => Err(PatternError::SingleLabel),
        }
    }

    /// The pattern that covers `url` and nothing longer.
    pub fn exactly(url: &str) -> Result<Self, PatternError> {
        Self::of_url(&format!("{}#", url.split('#').next().unwrap_or(url)))
    }

    pub fn as_str(&self) -> &str {
        &self.0
    }

    /// The host under which it is filed.
    pub fn host(&self) -> &str {
        let host =
            split(self.0.as_bytes()).map_or(self.0.trim_start_matches("*.").as_bytes(), |(host, _)| host);
        str::from_utf8(host).unwrap_or_default()
    }

    fn of_url(text: &str) -> Result<Self, PatternError> {
        // Phishing feeds list URLs with a user name, which a destination may not have.
        let mut url = crate::destination::normalise(text, &Schemes::default())?;
        let _ = (url.set_username(""), url.set_password(None));
        let exact = if url.fragment() == Some("") { "#" } else { "" };
        let pattern = Self(format!("{}{exact}", &url[..Position::AfterQuery]));
        Destination::check_stored(pattern.0.as_bytes())?;
        if (1..=253).contains(&pattern.host().len()) { Ok(pattern) } else { Err(PatternError::NotHost) }
    }
}

impl Blocklist {
    pub fn new(patterns: impl IntoIterator<Item = Pattern>) -> Self {
        let mut hosts = HashMap::<Box<[u8]>, Blocked>::new();
        for pattern in patterns {
            let blocked = hosts
                .entry(pattern.host().as_bytes().into())
                .or_insert(Blocked::Prefixes(Prefixes::default()));
            match (split(pattern.0.as_bytes()), blocked) {
                (Some((_, path)), Blocked::Prefixes(prefixes)) => {
                    prefixes.0.push(comparable(path, path.ends_with(b"#")).collect())
                }
                (_, blocked) => *blocked = Blocked::Whole,
            }
        }
        for blocked in hosts.values_mut() {
            if let Blocked::Prefixes(Prefixes(prefixes)) = blocked {
                prefixes.sort_unstable();
                prefixes.dedup_by(|later, earlier| later.starts_with(earlier));
            }
        }
        Self { hosts }
    }

    /// The hosts under which an entry that covers `url` would be filed.
    pub fn hosts_of(url: &str) -> Vec<String> {
        let host = split(url.as_bytes()).map(|(host, _)| host.to_ascii_lowercase()).unwrap_or_default();
        with_parents(&host).map(|name| String::from_utf8_lossy(name).into_owned()).collect()
    }

    pub fn covers(&self, url: &[u8]) -> bool {
        let Some((host, path)) = (!self.hosts.is_empty()).then(|| split(url)).flatten() else { return false };
        // Only plain SQL, or a scheme other than http and https, leaves capitals in a host.
        let lowered = host.iter().any(u8::is_ascii_uppercase).then(|| host.to_ascii_lowercase());
        with_parents(lowered.as_deref().unwrap_or(host)).any(|name| match self.hosts.get(name) {
            Some(Blocked::Whole) => true,
            Some(Blocked::Prefixes(prefixes)) if name.len() == host.len() => prefixes.cover_path(path),
            _ => false,
        })
    }

    /// The entries that cover some of the URLs which begin with `start`.
    pub fn beyond(&self, start: &[u8]) -> Prefixes {
        let (host, path) = split(start).unwrap_or_default();
        let Some(Blocked::Prefixes(prefixes)) = self.hosts.get(&*host.to_ascii_lowercase()) else {
            return Prefixes::default();
        };
        // What follows could complete an escape.
        let whole = path.iter().rposition(|byte| *byte == b'%').filter(|at| at + 2 >= path.len());
        let path: Vec<_> = comparable(&path[..whole.unwrap_or(path.len())], false).collect();
        Prefixes(prefixes.0.iter().filter(|prefix| prefix.starts_with(&path)).cloned().collect())
    }
}

impl Prefixes {
    /// For a URL of their host. It allocates nothing.
    #[inline]
    pub fn cover(&self, url: &[u8]) -> bool {
        !self.0.is_empty() && split(url).is_some_and(|(_, path)| self.cover_path(path))
    }

    fn cover_path(&self, path: &[u8]) -> bool {
        let after = self.0.partition_point(|prefix| prefix.iter().copied().le(comparable(path, true)));
        self.0[..after]
            .last()
            .is_some_and(|last| comparable(path, true).take(last.len()).eq(last.iter().copied()))
    }
}

/// A URL's host, without user, port or final dot, and all that follows its authority.
fn split(url: &[u8]) -> Option<(&[u8], &[u8])> {
    let rest = url[url.iter().position(|byte| *byte == b':')?..].strip_prefix(b"://")?;
    let (authority, path) =
        rest.split_at(rest.iter().position(|byte| b"/\\?#".contains(byte)).unwrap_or(rest.len()));
    let mut host = authority.rsplit(|byte| *byte == b'@').next()?;
    if let Some(colon) = host.iter().rposition(|byte| *byte == b':').filter(|_| !host.ends_with(b"]")) {
        host = &host[..colon];
    }
    while let [name @ .., b'.'] = host {
        host = name;
    }
    Some((host, path))
}

/// `a.example.com`, `example.com`, `com`. A host longer than DNS allows is known by its end.
fn with_parents(host: &[u8]) -> impl Iterator<Item = &[u8]> {
    let host = &host[host.len().saturating_sub(254)..];
    std::iter::successors(Some(host), |name| Some(&name[name.iter().position(|byte| *byte == b'.')? + 1..]))
}

/// A path and query as a server will see them, so that escapes and doubled
/// slashes hide nothing. `#` marks the end of one that `is_whole`.
fn comparable(path: &[u8], is_whole: bool) -> impl Iterator<Item = u8> {
    let path = path.split(|byte| *byte == b'#').next().unwrap_or(path);
    let mut before = b'/';
    let plain = percent_decode(path)
        .filter(move |byte| (std::mem::replace(&mut before, *byte), *byte) != (b'/', b'/'));
    [b'/'].into_iter().chain(plain).chain(is_whole.then_some(b'#'))
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn patterns_are_normalised_and_normal_forms_are_stable() {
        for (text, normal, host) in [
            (" Evil.Example. ", "evil.example", "evil.example"),
            ("*.bücher.example", "xn--bcher-kva.example", "xn--bcher-kva.example"),
            ("evil.example/", "evil.example", "evil.example"),
            (".zip", "*.zip", "zip"),
            ("192.0.2.1", "192.0.2.1", "192.0.2.1"),
            ("2001:DB8::1", "[2001:db8::1]", "[2001:db8::1]"),
            ("docs.example/d/é", "https://docs.example/d/%C3%A9", "docs.example"),
            ("http://bank@evil.example:81/a?b#c", "http://evil.example:81/a?b", "evil.example"),
            ("https://evil.example/a#", "https://evil.example/a#", "evil.example"),
        ] {
            let pattern = Pattern::parse(text).unwrap();
            assert_eq!((pattern.as_str(), pattern.host()), (normal, host));
            assert_eq!(Pattern::parse(normal).unwrap(), pattern);
        }
        for text in ["", "com", "a b.example", "a..example", "ev*l.example", "ftp://a.example/", "http://./"]
        {
            assert!(Pattern::parse(text).is_err(), "{text}");
        }
    }

    #[test]
    fn host_covers_its_subdomains_and_prefix_covers_its_spellings() {
        let patterns = [
            "evil.example",
            "docs.example/d/Bad",
            "docs.example/d/Bad/x",
            "docs.example/a",
            "one.example/p?id=1#",
            "*.zip",
        ];
        let blocklist = Blocklist::new(patterns.map(|text| Pattern::parse(text).unwrap()));
        for (url, is_covered) in [
            ("https://evil.example/", true),
            ("http://a.b.EVIL.example.:8080/x", true),
            ("myapp://good.example@evil.example", true),
            ("https://a.zip/", true),
            ("https://notevil.example/", false),
            ("https://evil.example.org/?u=https://evil.example/", false),
            ("http://docs.example:81/d/Bad/z?q", true),
            ("https://docs.example//d/%42ad", true),
            ("https://docs.example/d/bad", false),
            ("https://docs.example/b#/a", false),
            ("https://sub.docs.example/d/Bad", false),
            ("https://one.example/p?id=1#top", true),
            ("https://one.example/p?id=12", false),
            ("tel:+15555550100", false),
        ] {
            assert_eq!(blocklist.covers(url.as_bytes()), is_covered, "{url}");
        }
    }
}
