//! The snapshot reader. An input is a file, whose length and checksums are mended so that the reader gets past them.

use std::cell::RefCell;
use std::sync::Arc;

use onehop_snapshot::{Builder, Damage, Publisher, Snapshot, View, merge};
use xxhash_rust::xxh3::xxh3_64;

use crate::fixture;
use crate::http::Machine;

const HEADER_BYTES: usize = 128;
const MAX_BYTES: u64 = 16 * 1024;

thread_local! {
    static NODE: (Publisher, RefCell<Machine>) = {
        let views = Publisher::default();
        let machine = Machine::new(&views).into();
        (views, machine)
    };
}

/// Whatever opens can be served and merged, and whatever verifies gives the same entries after a merge.
pub(crate) fn check(input: &[u8]) {
    drop(Snapshot::from_bytes(input.to_vec()));
    let opened = match Snapshot::from_bytes(sealed(input.to_vec())) {
        Err(Damage::Length { expected: expected @ ..MAX_BYTES, .. }) => {
            let mut file = input.to_vec();
            file.resize(expected as usize, 0);
            Snapshot::from_bytes(sealed(file))
        }
        other => other,
    };
    let Ok(snapshot) = opened.map(Arc::new) else { return };
    let is_sound = snapshot.verify().is_ok();
    let merged = merge(std::slice::from_ref(&snapshot), |span| Ok(Builder::in_memory(span)));
    let Ok(view) = View::new(snapshot).map(Arc::new) else { return };
    if is_sound {
        let merged = merged.unwrap();
        merged.verify().unwrap();
        for (key, entry) in view.select(&Some) {
            assert_eq!([view.get(key), merged.get(key)], [Some(entry); 2]);
        }
    }
    NODE.with(|(views, machine)| {
        views.publish(view.clone());
        for (key, _) in view.select(&Some) {
            let code: String = key.code.iter().map(|byte| format!("%{byte:02X}")).collect();
            let requests =
                ["s", "any"].map(|host| format!("GET /{code}?q HTTP/1.1\r\nHost: {host}.example\r\n\r\n"));
            machine.borrow_mut().talk(requests.concat().as_bytes(), usize::MAX);
        }
        views.release_unused();
    });
}

pub(crate) fn seeds() -> Vec<Vec<u8>> {
    let seed = fixture::publisher().current().unwrap().snapshots()[0].as_bytes().to_vec();
    assert_eq!(sealed(seed.clone()), seed, "the checksums have moved");
    vec![seed]
}

/// The header ends with the body's checksum and its own.
fn sealed(mut file: Vec<u8>) -> Vec<u8> {
    if let Some((header, body)) = file.split_at_mut_checked(HEADER_BYTES) {
        header[HEADER_BYTES - 16..][..8].copy_from_slice(&xxh3_64(body).to_le_bytes());
        let (rest, own) = header.split_at_mut(HEADER_BYTES - 8);
        own.copy_from_slice(&xxh3_64(rest).to_le_bytes());
    }
    file
}
