//! Reading `DATABASE_URL`, and connecting to what it names.

use sqlx::{
    ConnectOptions, PgConnection,
    postgres::{PgConnectOptions, PgSslMode},
};
use url::Url;

use super::{
    PostgresError,
    tls::{Pem, Tls},
    tunnel,
};

const ROOTS: &[&str] = &["sslrootcert", "ssl-root-cert", "ssl-ca"];
const CERTIFICATE: &[&str] = &["sslcert", "ssl-cert"];
const KEY: &[&str] = &["sslkey", "ssl-key"];
/// The other parameters that sqlx reads. It would log any that it does not, with its value.
const READ: &str = "sslmode ssl-mode statement-cache-capacity host hostaddr port dbname user \
    password application_name options";
/// Those that are safe to name. Any other name may be the tail of a password with a `&` or `?` in it.
const IGNORED: &str = "channel_binding client_encoding connect_timeout gssencmode keepalives \
    keepalives_count keepalives_idle keepalives_interval load_balance_hosts passfile pgbouncer \
    require_auth schema service sslcrl sslcrldir sslnegotiation sslpassword sslsni \
    target_session_attrs tcp_user_timeout";

#[derive(Clone)]
pub struct Address {
    options: PgConnectOptions,
    /// Set if only the given roots are to be trusted. sqlx would add the system's to them.
    tls: Option<Tls>,
}

impl Address {
    pub fn parse(url: &str) -> Result<Self, PostgresError> {
        if !url.starts_with("postgres://") && !url.starts_with("postgresql://") {
            return Err(PostgresError::Url);
        }
        let url = without_unread_parameters(url.parse().map_err(|_| PostgresError::Url)?);
        let options = PgConnectOptions::from_url(&url).map_err(|_| PostgresError::Url)?;
        // After a mistyped `?` or `&` a password is part of a name, which the server's errors quote.
        let names = [options.get_username(), options.get_database().unwrap_or_default()];
        if names.iter().any(|name| name.contains("password=")) {
            return Err(PostgresError::Url);
        }
        let name = options.get_application_name().unwrap_or("syncfleet").to_owned();
        let options = options
            .application_name(&name)
            // With none, sqlx loses a handler's statement while it looks up a custom type.
            .statement_cache_capacity(100)
            // PgBouncer refuses this start-up parameter.
            .extra_float_digits(None)
            .disable_statement_logging();
        Ok(Self { tls: own_tls(&url, &options), options })
    }

    pub async fn connect(&self) -> Result<PgConnection, sqlx::Error> {
        match &self.tls {
            Some(tls) => tunnel::connect(&self.options, tls).await,
            None => self.options.connect().await,
        }
    }
}

fn without_unread_parameters(url: Url) -> Url {
    let mut kept = url.clone();
    kept.set_query(None);
    for (name, value) in url.query_pairs() {
        let is_in = |list: &str| list.split(' ').any(|known| known == name);
        if is_in(READ)
            || [ROOTS, CERTIFICATE, KEY].concat().contains(&&*name)
            || name.starts_with("options[")
        {
            kept.query_pairs_mut().append_pair(&name, &value);
        } else if is_in(IGNORED) {
            tracing::warn!("DATABASE_URL: `{name}` is not supported, and is ignored");
        } else {
            tracing::warn!("DATABASE_URL: a parameter with an unknown name is ignored");
        }
    }
    kept
}

fn own_tls(url: &Url, options: &PgConnectOptions) -> Option<Tls> {
    let checks_name = match options.get_ssl_mode() {
        PgSslMode::VerifyCa => false,
        PgSslMode::VerifyFull => true,
        _ => return None,
    };
    // sqlx has read these too, but does not give them out.
    let setting = |names: &[&str], variable: &str| {
        let given = url.query_pairs().filter(|(name, _)| names.contains(&&**name)).last();
        given.map(|(_, value)| value.into_owned()).or_else(|| std::env::var(variable).ok())
    };
    let pem = |names: &[&'static str], variable| {
        setting(names, variable).map(|source| Pem { parameter: names[0], source })
    };
    let host = options.get_host().trim_matches(['[', ']']);
    Some(Tls {
        roots: pem(ROOTS, "PGSSLROOTCERT")?,
        certificate: pem(CERTIFICATE, "PGSSLCERT"),
        key: pem(KEY, "PGSSLKEY"),
        name: host.to_owned(),
        host: setting(&["hostaddr"], "PGHOSTADDR").unwrap_or_else(|| host.to_owned()),
        checks_name,
    })
    .filter(|_| options.get_socket().is_none() && !host.starts_with('/'))
}
