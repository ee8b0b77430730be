//! Database URLs, as libpq and managed services write them.

use std::path::Path;
use std::str::FromStr;
use std::time::Duration;
use std::{env, fmt};

use percent_encoding::percent_decode_str;
use tokio_postgres::Config;
use tokio_postgres::config::{Host, SslMode, TargetSessionAttrs};
use tokio_postgres_rustls::MakeRustlsConnect;

use crate::error::causes;
use crate::tls::{self, Check, Files};

/// How to reach a database. It prints without its password.
#[derive(Clone)]
pub struct DatabaseUrl {
    pub(crate) config: Config,
    pub(crate) tls: MakeRustlsConnect,
    /// The same checks, as variables for Postgres's own programs.
    pub(crate) libpq_tls: Vec<(&'static str, String)>,
}

#[derive(Debug, thiserror::Error)]
#[error("{0}")]
pub struct UrlError(pub(crate) String);

/// Services add these for other clients, or libpq has them and they change nothing here.
const IGNORED: [&str; 9] = [
    "pgbouncer",
    "supa",
    "connection_limit",
    "pool_timeout",
    "statement_cache_size",
    "uselibpqcompat",
    "gssencmode",
    "client_encoding",
    "sslsni",
];

impl FromStr for DatabaseUrl {
    type Err = UrlError;

    fn from_str(text: &str) -> Result<Self, UrlError> {
        let text = text.trim();
        if !text.starts_with("postgres://") && !text.starts_with("postgresql://") {
            return Err(UrlError("it must look like postgres://USER:PASSWORD@HOST:5432/DATABASE".into()));
        }
        let (base, query) = text.split_once('?').unwrap_or((text, ""));
        // The password ends at the last @, since people paste passwords that hold one.
        let base = base.replacen('@', "%40", base.matches('@').count().saturating_sub(1));

        let (mut passed_on, mut mode, mut files) = (Vec::new(), None, Files::default());
        for pair in query.split('&').filter(|pair| !pair.is_empty()) {
            let (key, raw) = pair.split_once('=').unwrap_or((pair, ""));
            let value = percent_decode_str(raw).decode_utf8_lossy().into_owned();
            match key {
                "sslmode" => mode = Some(value),
                "ssl" if matches!(raw, "true" | "1" | "require") => mode = mode.or(Some("require".into())),
                "ssl" if matches!(raw, "false" | "0") => mode = mode.or(Some("disable".into())),
                "sslrootcert" => files.roots = Some(value),
                "sslcert" => files.certificate = Some(value),
                "sslkey" => files.key = Some(value),
                "schema" if raw == "public" => {}
                _ if IGNORED.contains(&key) => {}
                _ => passed_on.push(pair.replace('@', "%40")),
            }
        }
        let mut config: Config = format!("{base}?{}", passed_on.join("&")).parse().map_err(|error| {
            UrlError(format!("{}; percent-encode any /, ? or % in the password", causes(&error)))
        })?;
        if config.get_hosts().is_empty() && config.get_hostaddrs().is_empty() {
            return Err(UrlError(
                "it names no host; for a Unix socket, add ?host=/var/run/postgresql".into(),
            ));
        }
        if let (None, Ok(password)) = (config.get_password(), env::var("PGPASSWORD")) {
            config.password(password);
        }
        let (ssl_mode, check) = security(mode.as_deref(), files.roots.as_deref())?;
        config.ssl_mode(ssl_mode);
        let url = Self::new(config, tls::connector(check, &files)?);
        Ok(Self { libpq_tls: tls::for_libpq(ssl_mode, check, files), ..url })
    }
}

impl DatabaseUrl {
    /// Of several hosts, each new connection then takes the first that is not a standby.
    pub fn of_primary(mut self) -> Self {
        if hosts(&self.config) > 1 {
            self.config.target_session_attrs(TargetSessionAttrs::ReadWrite);
        }
        self
    }

    /// How long making a connection can take when all hosts but the last are silent.
    pub(crate) fn time_to_connect(&self) -> Duration {
        self.config.get_connect_timeout().copied().unwrap_or_default().saturating_mul(hosts(&self.config))
    }

    pub(crate) fn of_socket(folder: &Path, user: &str) -> Self {
        let mut config = Config::new();
        config.host_path(folder).user(user).dbname("postgres").ssl_mode(SslMode::Disable);
        Self::new(config, tls::connector(Check::Nothing, &Files::default()).expect("it reads no file"))
    }

    fn new(mut config: Config, tls: MakeRustlsConnect) -> Self {
        if config.get_application_name().is_none() {
            config.application_name("onehop");
        }
        if config.get_connect_timeout().is_none() {
            // After a failover, every new connection waits this long for the host that is gone.
            config.connect_timeout(Duration::from_secs(if hosts(&config) > 1 { 2 } else { 5 }));
        }
        // By default, a server that vanished would be noticed after two hours.
        if config.get_keepalives_idle() == Config::new().get_keepalives_idle() {
            let seconds = Duration::from_secs;
            config.keepalives_idle(seconds(10)).keepalives_interval(seconds(3)).keepalives_retries(3);
        }
        if config.get_tcp_user_timeout().is_none() {
            config.tcp_user_timeout(Duration::from_secs(30));
        }
        Self { config, tls, libpq_tls: Vec::new() }
    }
}

fn hosts(config: &Config) -> u32 {
    config.get_hosts().len().max(config.get_hostaddrs().len()) as u32
}

/// libpq's modes. As there, `require` checks the certificate only if it is given roots.
fn security(mode: Option<&str>, roots: Option<&str>) -> Result<(SslMode, Check), UrlError> {
    let default = if roots == Some(tls::SYSTEM_ROOTS) { "verify-full" } else { "prefer" };
    Ok(match mode.unwrap_or(default) {
        "disable" => (SslMode::Disable, Check::Nothing),
        "allow" | "prefer" if roots.is_some() => (SslMode::Prefer, Check::Issuer),
        "allow" | "prefer" => (SslMode::Prefer, Check::Nothing),
        "require" if roots.is_some() => (SslMode::Require, Check::Issuer),
        "require" | "no-verify" => (SslMode::Require, Check::Nothing),
        "verify-ca" => (SslMode::Require, Check::Issuer),
        "verify-full" => (SslMode::Require, Check::IssuerAndName),
        other => {
            return Err(UrlError(format!(
                "sslmode is {other:?}; use disable, prefer, require, verify-ca or verify-full"
            )));
        }
    })
}

impl fmt::Display for DatabaseUrl {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let ports = self.config.get_ports();
        let hosts = self.config.get_hosts().iter().enumerate().map(|(place, host)| match host {
            Host::Tcp(name) => format!("{name}:{}", ports.get(place).or(ports.first()).unwrap_or(&5432)),
            Host::Unix(path) => path.display().to_string(),
        });
        let name = self.config.get_dbname().or(self.config.get_user()).unwrap_or_default();
        write!(f, "{name} at {}", hosts.collect::<Vec<_>>().join(","))
    }
}

impl fmt::Debug for DatabaseUrl {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        fmt::Display::fmt(self, f)
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn urls_of_managed_services_are_understood() {
        for (url, place, password, mode) in [
            (
                "postgresql://u:p@ep-1.example/db?sslmode=require&channel_binding=require&options=endpoint%3Dep-1",
                "db at ep-1.example:5432",
                "p",
                SslMode::Require,
            ),
            (
                "postgres://postgres.abc:p@pooler.example:6543/postgres?pgbouncer=true&supa=base-pooler.x&schema=public",
                "postgres at pooler.example:6543",
                "p",
                SslMode::Prefer,
            ),
            (
                "postgres://u%40srv:a@b@db.example/app?ssl=true",
                "app at db.example:5432",
                "a@b",
                SslMode::Require,
            ),
            (" postgres://u:a%2Fb@a:1,b:2/d?sslmode=disable\n", "d at a:1,b:2", "a/b", SslMode::Disable),
            (
                "postgres://u:p@/d?host=/cloudsql/project:region:db",
                "d at /cloudsql/project:region:db",
                "p",
                SslMode::Prefer,
            ),
        ] {
            let url: DatabaseUrl = url.parse().unwrap();
            assert_eq!(url.to_string(), place);
            assert_eq!(url.config.get_password(), Some(password.as_bytes()));
            assert_eq!(url.config.get_ssl_mode(), mode);
        }
    }

    #[test]
    fn several_hosts_mean_whichever_takes_writes() {
        let wanted =
            |url: &str| url.parse::<DatabaseUrl>().unwrap().of_primary().config.get_target_session_attrs();
        assert_eq!(wanted("postgres://u@a,b/d"), TargetSessionAttrs::ReadWrite);
        assert_eq!(wanted("postgres://u@a/d"), TargetSessionAttrs::Any);
    }

    #[test]
    fn bad_urls_name_the_cause_and_never_the_password() {
        for (url, cause) in [
            ("mysql://u:secret@h/d", "must look like postgres://"),
            ("postgres://u:secret@h/d?sslmode=yes", "sslmode is \"yes\""),
            ("postgres://u:secret@h/d?sslmod=require", "sslmod"),
            ("postgres://u:secret@h:port/d", "port"),
            ("postgres://u:secret@/d", "names no host"),
            ("postgres://u:secret@h/d?sslmode=verify-full&sslrootcert=/no/such.pem", "/no/such.pem"),
        ] {
            let message = url.parse::<DatabaseUrl>().unwrap_err().to_string();
            assert!(message.contains(cause) && !message.contains("secret"), "{message}");
        }
    }
}
