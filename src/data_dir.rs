//! The data folder: what is where in it, and its lock.

use std::fs::{self, DirBuilder, File, TryLockError};
use std::io::{self, Write};
use std::os::fd::{AsFd, BorrowedFd, OwnedFd};
use std::os::unix::fs::DirBuilderExt;
use std::path::{Path, PathBuf};

use anyhow::{anyhow, bail};
use nix::unistd::{AccessFlags, access};
use onehop_snapshot::Folder;

pub(crate) struct DataDir(PathBuf);

/// Held by the one process that writes the folder's snapshots and spool. It ends with that process, however it ends.
pub(crate) struct Lock(File);

impl AsFd for Lock {
    /// Whoever is sent this holds the lock too.
    fn as_fd(&self) -> BorrowedFd<'_> {
        self.0.as_fd()
    }
}

impl From<OwnedFd> for Lock {
    fn from(descriptor: OwnedFd) -> Self {
        Self(descriptor.into())
    }
}

impl Lock {
    /// Only a courtesy to the next process, so a full disk must not stop this one.
    pub(crate) fn sign(&self) {
        let _ = self.0.set_len(0).and_then(|()| writeln!(&self.0, "{}", std::process::id()));
    }
}

impl DataDir {
    /// For reading. The folder need not exist.
    pub(crate) fn at(path: &Path) -> Self {
        Self(path.to_owned())
    }

    /// For writing. It is created if need be, for its owner's eyes only.
    pub(crate) fn create(path: &Path) -> anyhow::Result<Self> {
        let made = DirBuilder::new().recursive(true).mode(0o700).create(path);
        let usable = made.and_then(|()| Ok(access(path, AccessFlags::W_OK | AccessFlags::X_OK)?));
        usable.and_then(|()| path.canonicalize()).map(Self).map_err(|cause| unwritable(path, &cause))
    }

    pub(crate) fn lock(&self) -> anyhow::Result<Lock> {
        let Some(lock) = self.try_lock()? else {
            let holder = fs::read_to_string(self.0.join("lock")).unwrap_or_default();
            bail!(
                "another onehop (process {}) is using {}; stop it, replace it with --upgrade, or give this one another --data-dir",
                holder.trim(),
                self.0.display()
            );
        };
        Ok(lock)
    }

    /// `None` if another process holds the lock.
    pub(crate) fn try_lock(&self) -> anyhow::Result<Option<Lock>> {
        let path = self.0.join("lock");
        let file = File::options()
            .create(true)
            .append(true)
            .open(&path)
            .map_err(|cause| unwritable(&path, &cause))?;
        match file.try_lock() {
            Ok(()) => Ok(Some(Lock(file)).inspect(Lock::sign)),
            Err(TryLockError::WouldBlock) => Ok(None),
            Err(TryLockError::Error(cause)) => Err(unwritable(&path, &cause)),
        }
    }

    pub(crate) fn path(&self) -> &Path {
        &self.0
    }

    pub(crate) fn snapshots(&self) -> Folder {
        Folder::new(self.0.join("snapshots"))
    }

    pub(crate) fn spool(&self) -> PathBuf {
        self.0.join("spool")
    }

    pub(crate) fn postgres(&self) -> PathBuf {
        self.0.join("postgres")
    }

    /// A copy of the database's certificates, with their keys.
    pub(crate) fn certificates(&self) -> PathBuf {
        self.0.join("certificates.json")
    }

    pub(crate) fn admin_key(&self) -> PathBuf {
        self.0.join("admin.key")
    }

    /// Where the API last listened, so that clients beside it need no --server.
    pub(crate) fn admin_url(&self) -> PathBuf {
        self.0.join("admin.url")
    }
}

pub(crate) fn unwritable(path: &Path, cause: &io::Error) -> anyhow::Error {
    anyhow!("cannot write to {}: {cause}; mend its permissions, or choose another --data-dir", path.display())
}
