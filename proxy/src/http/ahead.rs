//! Looking ahead, so that lookups do not wait for memory one after another.
//!
//! A lookup in a large view misses the cache twice, which takes longer than
//! all the parsing. So codes are guessed from the raw bytes and their memory is
//! asked for early. A wrong guess costs a little time and changes no answer.

use std::sync::LazyLock;

use memchr::memchr2;
use memchr::memmem::Finder;
use onehop_model::{DomainId, Key};
use onehop_snapshot::View;

/// About the cache misses that a core can have in flight.
pub(crate) const LOOK_AHEAD: usize = 16;

static END_OF_HEAD: LazyLock<Finder<'_>> = LazyLock::new(|| Finder::new(b"\n\r\n"));

/// Prepares the lookups of the first few `heads`, taking them all to be for `domain`.
#[inline]
pub(super) fn prepare<'a>(view: &View, domain: DomainId, heads: impl Iterator<Item = &'a [u8]>) {
    let (mut codes, mut count) = ([&[][..]; LOOK_AHEAD], 0);
    for code in heads.take(LOOK_AHEAD).filter_map(guess_code) {
        view.prefetch_bucket(Key { domain, code });
        (codes[count], count) = (code, count + 1);
    }
    // With only one, this would wait for its bucket, which can arrive during the parsing instead.
    if count > 1 {
        codes[..count].iter().for_each(|&code| view.prefetch_record(Key { domain, code }));
    }
}

/// `input` from the start of each of its heads.
#[inline]
pub(super) fn heads(input: &[u8]) -> impl Iterator<Item = &[u8]> {
    std::iter::successors(Some(input), |rest| Some(&rest[END_OF_HEAD.find(rest)? + 3..]))
}

#[inline]
fn guess_code(head: &[u8]) -> Option<&[u8]> {
    let target = head.strip_prefix(b"GET /")?;
    Some(&target[..memchr2(b' ', b'?', target)?])
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn codes_are_guessed_from_each_get_whose_target_has_arrived() {
        let input =
            b"GET /a?x HTTP/1.1\r\nHost: h\r\n\r\nPUT /b HTTP/1.1\r\n\r\nGET /c/d HTTP/1.0\r\n\r\nGET /e";
        assert_eq!(heads(input).filter_map(guess_code).collect::<Vec<_>>(), [&b"a"[..], b"c/d"]);
    }
}
