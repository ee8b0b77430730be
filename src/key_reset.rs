//! `onehop key reset`: a new operator key, for whoever can reach the database itself.

use std::io::{self, Write};

use anyhow::bail;
use onehop_control::reset_operator_key;
use onehop_store::{Embedded, Store};

use crate::config::Storage;
use crate::data_dir::DataDir;
use crate::server::Database;

pub(crate) fn run(storage: &Storage) -> anyhow::Result<()> {
    let external = storage.database_url()?;
    if external.is_none() && !DataDir::at(&storage.data_dir).postgres().exists() {
        bail!(
            "{} holds no database; give the server's --data-dir or --database-url",
            storage.data_dir.display()
        );
    }
    let folder = DataDir::create(&storage.data_dir)?;
    let lock = external.is_none().then(|| folder.try_lock()).transpose()?;
    let database = match lock {
        Some(None) => Database::Embedded(Embedded::attach(&folder.postgres())?),
        _ => Database::open(external, &folder)?,
    };
    let revoked = tokio::runtime::Builder::new_current_thread().enable_all().build()?.block_on(async {
        if matches!(lock, Some(Some(_))) {
            database.ready().await?;
        }
        anyhow::Ok(reset_operator_key(&Store::new(&database.url(), 1), &folder.admin_key()).await?)
    })?;
    let path = folder.admin_key();
    Ok(writeln!(io::stdout(), "The new operator key is in {}. Old ones revoked: {revoked}.", path.display())?)
}
