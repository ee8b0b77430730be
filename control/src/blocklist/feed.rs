//! Reading the public feeds: hosts files, and lists of one host or URL a line.

use std::net::IpAddr;

use onehop_model::{Pattern, PatternError};

/// The names with which every hosts file begins.
const LOCAL_NAMES: [&str; 4] = ["localhost", "localhost.localdomain", "local", "broadcasthost"];

/// Each entry of a feed: its line number, and its pattern or its text and fault.
pub(super) fn entries(feed: &str) -> impl Iterator<Item = (u64, Result<Pattern, (&str, PatternError)>)> {
    let lines = feed.lines().flat_map(|line| line.split('\r'));
    (1..).zip(lines).flat_map(|(number, line)| {
        names(line).into_iter().map(move |text| (number, Pattern::parse(text).map_err(|fault| (text, fault))))
    })
}

fn names(line: &str) -> Vec<&str> {
    let line = line.trim();
    // A `#` inside a URL starts its fragment. One after a space starts a comment.
    let is_comment = |at: usize| line[..at].ends_with(char::is_whitespace) || !line[..at].contains('/');
    let comment = line.match_indices('#').map(|(at, _)| at).find(|at| is_comment(*at));
    let line = line[..comment.unwrap_or(line.len())].trim_end();
    let is_address = |word: &str| word.split('%').next().is_some_and(|ip| ip.parse::<IpAddr>().is_ok());
    match line.split_once(char::is_whitespace) {
        _ if line.is_empty() || line.starts_with(['!', ';']) => Vec::new(),
        Some((address, hosts)) if is_address(address) => {
            let is_local = |name: &str| {
                let name = name.to_ascii_lowercase();
                LOCAL_NAMES.contains(&&*name) || name.starts_with("ip6-") || is_address(&name)
            };
            hosts.split_whitespace().filter(|name| !is_local(name)).collect()
        }
        _ => vec![line.trim_matches('"')],
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn hosts_files_and_url_lists_give_their_entries_and_name_their_bad_lines() {
        let feed = "# A feed\r\n127.0.0.1 localhost\r\n::1 ip6-loopback\nfe80::1%lo0 localhost\n0.0.0.0 0.0.0.0\n\n\
                    0.0.0.0\tBad.example  worse.example#ads\n! note\n  plain.example \r203.0.113.9\n\
                    http://u:p@host.example/a b#frag # seen twice\nnot a host\n";
        let read = |(line, entry): (u64, Result<Pattern, _>)| match entry {
            Ok(pattern) => format!("{line} {}", pattern.as_str()),
            Err((text, _)) => format!("{line} bad: {text}"),
        };
        assert_eq!(
            entries(feed).map(read).collect::<Vec<_>>(),
            [
                "7 bad.example",
                "7 worse.example",
                "9 plain.example",
                "10 203.0.113.9",
                "11 http://host.example/a%20b",
                "12 bad: not a host"
            ]
        );
    }
}
