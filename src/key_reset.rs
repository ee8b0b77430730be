//! `onehop key reset`: a new operator key, for whoever can reach the database itself.

use std::io::{self, Write};

use onehop_control::reset_operator_key;
use onehop_store::Store;

use crate::config::Storage;
use crate::data_dir::DataDir;
use crate::visit::Visit;

pub(crate) fn run(storage: &Storage) -> anyhow::Result<()> {
    let visit = Visit::to_existing(storage)?;
    let path = DataDir::create(&storage.data_dir)?.admin_key();
    let revoked = visit.runtime.block_on(reset_operator_key(&Store::new(&visit.url(), 1), &path))?;
    Ok(writeln!(io::stdout(), "The new operator key is in {}. Old ones revoked: {revoked}.", path.display())?)
}
