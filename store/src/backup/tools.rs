//! Running Postgres's client programs against a database. Its password goes in their environment, never in an argument.

use std::ffi::OsString;
use std::fmt::Display;
use std::io;
use std::os::unix::ffi::OsStringExt;
use std::path::PathBuf;
use std::process::{Child, Command, Stdio};

use tokio_postgres::config::{Host, TargetSessionAttrs};

use super::BackupError;
use crate::DatabaseUrl;
use crate::embedded::programs;

pub(super) struct Tools {
    folder: PathBuf,
    environment: Vec<(&'static str, OsString)>,
}

impl Tools {
    /// Those of the server's own version if they are there, since a later one writes what this server may not read.
    pub(super) fn find(url: &DatabaseUrl, version: u32) -> Result<Self, BackupError> {
        let folder = programs::find_with("pg_dump", |found| found == version)
            .or_else(|| programs::find_with("pg_dump", |found| found > version));
        Ok(Self { folder: folder.ok_or(BackupError::NoTools(version))?, environment: environment(url) })
    }

    pub(super) fn command(&self, program: &str) -> Command {
        let mut command = Command::new(self.folder.join(program));
        let kept = std::env::vars_os().filter(|(name, _)| name == "PATH" || name == "LD_LIBRARY_PATH");
        command.env_clear().envs(kept).envs(self.environment.clone());
        command.arg("--no-password").stdin(Stdio::null()).stderr(Stdio::piped());
        command
    }
}

/// Waits for a program, and returns its output.
pub(super) fn finish(program: &'static str, child: io::Result<Child>) -> Result<String, BackupError> {
    let output = child.and_then(Child::wait_with_output).map_err(|cause| failed(program, &cause))?;
    match String::from_utf8_lossy(&output.stderr).trim() {
        _ if output.status.success() => Ok(String::from_utf8_lossy(&output.stdout).into_owned()),
        "" => Err(failed(program, &output.status)),
        complaint => Err(failed(program, &complaint.trim_start_matches(&format!("{program}: error: ")))),
    }
}

pub(super) fn failed(program: &'static str, reason: &dyn Display) -> BackupError {
    BackupError::Tool { program, reason: reason.to_string() }
}

fn environment(url: &DatabaseUrl) -> Vec<(&'static str, OsString)> {
    let config = &url.config;
    let list = |items: Vec<String>| Some(items.join(",")).filter(|text| !text.is_empty());
    let host = |host: &Host| match host {
        Host::Tcp(name) => name.clone(),
        // The embedded server is named by one of this process's descriptors.
        Host::Unix(path) => {
            path.to_string_lossy().replace("/proc/self/", &format!("/proc/{}/", std::process::id()))
        }
    };
    let must_write = config.get_target_session_attrs() == TargetSessionAttrs::ReadWrite;
    let texts = [
        ("PGHOST", list(config.get_hosts().iter().map(host).collect())),
        ("PGHOSTADDR", list(config.get_hostaddrs().iter().map(ToString::to_string).collect())),
        (
            "PGPORT",
            list(config.get_ports().iter().map(ToString::to_string).collect()).or(Some("5432".into())),
        ),
        ("PGUSER", config.get_user().map(String::from)),
        ("PGDATABASE", config.get_dbname().map(String::from)),
        ("PGOPTIONS", config.get_options().map(String::from)),
        ("PGTARGETSESSIONATTRS", must_write.then(|| "read-write".into())),
    ];
    let texts =
        texts.into_iter().filter_map(|(name, value)| Some((name, value?))).chain(url.libpq_tls.clone());
    let password = config.get_password().map(|bytes| ("PGPASSWORD", OsString::from_vec(bytes.into())));
    texts.map(|(name, value)| (name, value.into())).chain(password).collect()
}
