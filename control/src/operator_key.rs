//! The first operator key.

use std::fs::{self, File};
use std::io::{self, Write};
use std::path::{Path, PathBuf};

use onehop_store::Store;
use rand::distr::{Alphanumeric, SampleString};

use crate::auth;

#[derive(Debug, thiserror::Error)]
pub enum OperatorKeyError {
    #[error(transparent)]
    Store(#[from] onehop_store::Error),
    #[error("cannot write the operator key to {}: {cause}", path.display())]
    Write { path: PathBuf, cause: io::Error },
}

/// Lets secret scanners, and people, recognise a key.
const PREFIX: &str = "onehop_";
/// 238 bits.
const RANDOM_CHARS: usize = 40;

/// Gives a new database its operator key, and writes the key to `path`.
///
/// A key that is already in the file is used and not replaced: it may be the
/// only copy of another database's key.
pub async fn ensure_operator_key(store: &Store, path: &Path) -> Result<(), OperatorKeyError> {
    let mut connection = store.connection().await?;
    let transaction = connection.transaction().await?;
    if transaction.db().has_operator_key().await? {
        return Ok(());
    }
    let existing = fs::read_to_string(path).ok().map(|text| text.trim().to_owned());
    let key = match existing.filter(|key| key.starts_with(PREFIX) && key.len() >= PREFIX.len() + RANDOM_CHARS)
    {
        Some(key) => key,
        None => {
            let key = format!("{PREFIX}{}", Alphanumeric.sample_string(&mut rand::rng(), RANDOM_CHARS));
            // The file comes first, so that no crash can leave a key that nobody has.
            write_secret(path, &key)
                .map_err(|cause| OperatorKeyError::Write { path: path.to_owned(), cause })?;
            key
        }
    };
    transaction.db().add_operator_key(auth::hash(&key).as_ref()).await?;
    Ok(transaction.commit().await?)
}

fn write_secret(path: &Path, key: &str) -> io::Result<()> {
    let folder = path.parent().unwrap_or(Path::new("."));
    // A temporary file has mode 0600.
    let mut file = tempfile::NamedTempFile::new_in(folder)?;
    writeln!(file, "{key}")?;
    file.persist(path)?.sync_all()?;
    File::open(folder)?.sync_all()
}
