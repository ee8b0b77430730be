//! The process's supply of file descriptors.

use std::io;

use nix::sys::resource::{Resource, getrlimit, setrlimit};

/// Those that visitors may not have: for snapshots, the spool, the database and the admin port.
const RESERVED: u64 = 1024;
/// A table for this many takes 8 MB of the kernel's memory.
const MOST_PREPARED: u64 = 1 << 20;

/// Raises the limit as far as this process may, and returns how many are for visitors.
/// Call it before any thread is started.
pub(super) fn prepare() -> nix::Result<u64> {
    let (soft, hard) = getrlimit(Resource::RLIMIT_NOFILE)?;
    let limit = setrlimit(Resource::RLIMIT_NOFILE, hard, hard).map_or(soft, |()| hard);
    // Each time the kernel enlarges the table of a process with threads, `accept` waits
    // for milliseconds. A high descriptor has it enlarged now, and it never shrinks.
    let _ = rustix::io::fcntl_dupfd_cloexec(io::stderr(), limit.min(MOST_PREPARED) as i32 - 1);
    Ok(limit - RESERVED.min(limit / 2))
}
