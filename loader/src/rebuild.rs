//! How an operator asks a running node to rebuild its view.

use std::path::PathBuf;
use std::{fs, io};

use onehop_snapshot::Folder;

/// A marker file. Whoever may write to the snapshots' folder may ask, and the
/// loader removes the marker when the new view is served.
pub struct RebuildRequest(PathBuf);

impl RebuildRequest {
    pub fn in_folder(folder: &Folder) -> Self {
        Self(folder.path().join("rebuild-requested"))
    }

    pub fn make(&self) -> io::Result<()> {
        self.0.parent().map_or(Ok(()), fs::create_dir_all)?;
        fs::write(&self.0, "")
    }

    pub fn is_pending(&self) -> bool {
        self.0.exists()
    }

    pub fn withdraw(&self) {
        let _ = fs::remove_file(&self.0);
    }
}
