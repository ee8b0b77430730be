//! Putting a backup in the place of all that is there, in one transaction.
//!
//! `pg_restore --clean` would leave the tables that are newer than the backup, and cannot
//! drop partitions. So its script goes through `psql`, after statements of our own.

use std::fs::File;
use std::io::{self, Read, Write};
use std::path::Path;
use std::process::{Child, Stdio};

use super::{BackupError, Backups, tools};
use crate::{Db, Error, migrate};

/// Something in the schema.
pub(super) struct Object {
    /// This and the next are as `DROP` takes them.
    kind: String,
    identity: String,
    name: String,
}

impl Object {
    /// All but partitions and what extensions brought. Nodes read `installation`
    /// first, so to lock it first seldom meets a deadlock.
    pub(super) async fn all(db: Db<'_>) -> Result<Vec<Self>, Error> {
        let sql = "
            SELECT kind, (pg_identify_object(class, id, 0)).identity, name::text FROM (
                SELECT tableoid, oid, relname, relnamespace, CASE WHEN relkind IN ('v', 'm') THEN 'VIEW' ELSE 'TABLE' END
                FROM pg_class WHERE relkind IN ('r', 'p', 'v', 'm') AND NOT relispartition
                UNION ALL SELECT tableoid, oid, proname, pronamespace, 'FUNCTION' FROM pg_proc
                UNION ALL SELECT tableoid, oid, typname, typnamespace, 'DOMAIN' FROM pg_type WHERE typtype = 'd'
            ) AS found (class, id, name, space, kind)
            WHERE space = (SELECT oid FROM pg_namespace WHERE nspname = current_schema())
                AND NOT EXISTS (SELECT FROM pg_depend WHERE (classid, objid, deptype) = (class, id, 'e'))
            ORDER BY name <> 'installation', name";
        let rows = db.all(sql, &[]).await?;
        Ok(rows.iter().map(|row| Self { kind: row.get(0), identity: row.get(1), name: row.get(2) }).collect())
    }
}

impl Backups {
    /// If it fails, the database is as it was.
    pub fn restore(&self, path: &Path) -> Result<(), BackupError> {
        if let Some(other) = self.objects.iter().find(|one| !migrate::creates(&one.kind, &one.name)) {
            return Err(BackupError::Shared(format!("the {} {}", other.kind.to_lowercase(), other.identity)));
        }
        let mut magic = [0; Self::MAGIC.len()];
        if File::open(path).and_then(|mut file| file.read_exact(&mut magic)).is_err() || magic != Self::MAGIC
        {
            return Err(BackupError::NotABackup);
        }
        let definitions = tools::finish("pg_restore", self.read(path, "--schema-only"))?;
        let schema_of = |name: &str| Some(definitions.split_once(name)?.0.rsplit(' ').next()?.to_owned());
        let backup = schema_of(".onehop_migrations").ok_or(BackupError::NotABackup)?;
        if backup != self.schema && backup != self.quoted_schema() {
            return Err(BackupError::OtherSchema { backup, here: self.schema.clone() });
        }
        let preparation = self.preparation(&schema_of(".gin_trgm_ops").unwrap_or(backup));
        let reader = self.read(path, &format!("--schema={}", self.schema));
        self.apply(&preparation, reader.map_err(|cause| tools::failed("pg_restore", &cause))?)
    }

    /// Starts to turn a part of a backup into a script.
    fn read(&self, path: &Path, part: &str) -> io::Result<Child> {
        let mut reader = self.tools.command("pg_restore");
        reader.args(["--no-owner", "--no-privileges", "--no-tablespaces", "--file=-", part]);
        reader.stdin(File::open(path)?).stdout(Stdio::piped()).spawn()
    }

    /// Opens the transaction, drops what is there, and adds the extensions, which the archive does not hold.
    fn preparation(&self, extensions_schema: &str) -> String {
        let drop = |kind: &str| {
            let names: Vec<_> =
                self.objects.iter().filter(|one| one.kind == kind).map(|one| &*one.identity).collect();
            if names.is_empty() { String::new() } else { format!("DROP {kind} {};", names.join(", ")) }
        };
        let drops = ["VIEW", "TABLE", "FUNCTION", "DOMAIN"].map(drop).join("\n");
        format!(
            "BEGIN; SET statement_timeout = 0; SET client_min_messages = error;
            DO $onehop$ BEGIN
                LOOP BEGIN {drops} EXIT; EXCEPTION WHEN deadlock_detected THEN NULL; END; END LOOP;
                IF to_regnamespace($name${extensions_schema}$name$) IS NULL THEN CREATE SCHEMA {extensions_schema}; END IF;
            END $onehop$;
            CREATE EXTENSION IF NOT EXISTS pg_trgm SCHEMA {extensions_schema};
            CREATE EXTENSION IF NOT EXISTS btree_gin SCHEMA {extensions_schema};\n"
        )
    }

    fn apply(&self, preparation: &str, mut reader: Child) -> Result<(), BackupError> {
        let mut psql = self.tools.command("psql");
        psql.args(["--no-psqlrc", "--quiet", "--set=ON_ERROR_STOP=1"])
            .stdin(Stdio::piped())
            .stdout(Stdio::null());
        let mut psql = psql.spawn().map_err(|cause| tools::failed("psql", &cause))?;
        let (mut input, mut script) = psql.stdin.take().zip(reader.stdout.take()).expect("they were piped");
        std::thread::scope(|scope| {
            let applied = scope.spawn(|| tools::finish("psql", Ok(psql)));
            let copied =
                input.write_all(preparation.as_bytes()).and_then(|()| io::copy(&mut script, &mut input));
            drop(script);
            let read = tools::finish("pg_restore", Ok(reader)).map(drop);
            // Only a backup that was read to its end gets the commit.
            let sent = match (copied, &read) {
                (Ok(_), Ok(())) => input.write_all(b"\nANALYZE; COMMIT;\n"),
                (copied, _) => copied.map(drop),
            };
            drop(input);
            let applied = applied.join().expect("waiting does not panic").map(drop);
            // When one of the two fails, so may the other. The cause is the first.
            match sent {
                Ok(()) => read.and(applied),
                Err(cause) => applied.and(Err(tools::failed("psql", &cause))),
            }
        })
    }
}
