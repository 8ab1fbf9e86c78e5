//! Reading `REDIS_URL`.

use percent_encoding::percent_decode_str;
use redis::{
    Client, ConnectionAddr, ConnectionInfo, IntoConnectionInfo, RedisConnectionInfo,
    TlsCertificates, io::tcp::TcpSettings,
};

use super::RedisError;

pub type Node = (String, u16);

#[derive(Clone, Debug, PartialEq)]
pub enum Topology {
    Standalone,
    Sentinel { name: String },
    Cluster,
}

/// Not `Debug`: it holds passwords.
#[derive(Clone)]
pub struct Address {
    pub topology: Topology,
    pub nodes: Vec<Node>,
    pub login: RedisConnectionInfo,
    pub sentinel_login: RedisConnectionInfo,
    tls: bool,
    pub certificates: Option<TlsCertificates>,
}

fn invalid(problem: impl Into<String>) -> RedisError {
    RedisError::Url(problem.into())
}

fn decode(text: &str) -> String {
    percent_decode_str(text).decode_utf8_lossy().into_owned()
}

impl Address {
    /// No error quotes the URL, since any part of a malformed one may be a password.
    pub fn parse(url: &str) -> Result<Self, RedisError> {
        let schemes =
            "it must start with redis://, redis+sentinel:// or redis+cluster://, or rediss for TLS";
        let (scheme, rest) = url.trim().split_once("://").ok_or_else(|| invalid(schemes))?;
        let (protocol, kind) = scheme.split_once('+').unwrap_or((scheme, ""));
        let (rest, query) = rest.split_once('?').unwrap_or((rest, ""));
        let (user_info, rest) = rest.rsplit_once('@').unwrap_or(("", rest));
        let (hosts, path) = rest.split_once('/').unwrap_or((rest, ""));
        let mut path = path.split('/').filter(|segment| !segment.is_empty());

        let (topology, default_port) = match (protocol, kind) {
            ("redis" | "rediss", "") => (Topology::Standalone, 6379),
            ("redis" | "rediss", "cluster") => (Topology::Cluster, 6379),
            ("redis" | "rediss", "sentinel") => {
                let name = path.next().ok_or_else(|| {
                    invalid("it must end in /NAME, the sentinels' name for the primary")
                })?;
                (Topology::Sentinel { name: decode(name) }, 26379)
            }
            _ => return Err(invalid(schemes)),
        };
        let nodes: Vec<_> =
            hosts.split(',').map(|host| node(host, default_port)).collect::<Result<_, _>>()?;
        if topology == Topology::Standalone && nodes.len() > 1 {
            return Err(invalid("several hosts need redis+sentinel:// or redis+cluster://"));
        }

        let mut login = RedisConnectionInfo::default().set_skip_set_lib_name();
        let mut sentinel_login = login.clone();
        if let Some(database) = path.next() {
            login = login
                .set_db(database.parse().map_err(|_| invalid("the database must be a number"))?);
        }
        if path.next().is_some() {
            return Err(invalid("nothing but options may follow the database"));
        }
        if topology == Topology::Cluster && login.db() != 0 {
            return Err(invalid("a Cluster has only database 0"));
        }
        // As for redis-cli, a single word is the password.
        let (user, password) = user_info.split_once(':').unwrap_or(("", user_info));
        if !user.is_empty() {
            login = login.set_username(decode(user));
        }
        if !password.is_empty() {
            login = login.set_password(decode(password));
        }

        let mut certificates = None;
        for option in query.split('&').filter(|option| !option.is_empty()) {
            match option.split_once('=').map(|(name, value)| (name, decode(value))) {
                Some(("sentinel_username", user)) => {
                    sentinel_login = sentinel_login.set_username(user)
                }
                Some(("sentinel_password", word)) => {
                    sentinel_login = sentinel_login.set_password(word)
                }
                Some(("sslrootcert", _)) if protocol != "rediss" => {
                    return Err(invalid("sslrootcert needs rediss"));
                }
                Some(("sslrootcert", path)) => {
                    let unreadable = |error| invalid(format!("cannot read {path}: {error}"));
                    let root_cert = Some(std::fs::read(&path).map_err(unreadable)?);
                    certificates = Some(TlsCertificates { client_tls: None, root_cert });
                }
                _ => {
                    return Err(invalid(
                        "its options are sslrootcert, sentinel_username and sentinel_password",
                    ));
                }
            }
        }
        Ok(Self { topology, nodes, login, sentinel_login, tls: protocol == "rediss", certificates })
    }

    pub fn tcp() -> TcpSettings {
        TcpSettings::default().set_nodelay(true)
    }

    pub fn info(
        &self,
        node: &Node,
        login: &RedisConnectionInfo,
    ) -> redis::RedisResult<ConnectionInfo> {
        let (host, port) = node.clone();
        let address = match self.tls {
            true => ConnectionAddr::TcpTls { host, port, insecure: false, tls_params: None },
            false => ConnectionAddr::Tcp(host, port),
        };
        Ok(address
            .into_connection_info()?
            .set_redis_settings(login.clone())
            .set_tcp_settings(Self::tcp()))
    }

    pub fn client(&self, node: &Node, login: &RedisConnectionInfo) -> redis::RedisResult<Client> {
        match self.certificates.clone() {
            Some(certificates) => Client::build_with_tls(self.info(node, login)?, certificates),
            None => Client::open(self.info(node, login)?),
        }
    }
}

pub fn node(text: &str, default_port: u16) -> Result<Node, RedisError> {
    let (host, port) = match text.rsplit_once(':') {
        Some((host, port)) if !text.ends_with(']') => {
            (host, port.parse().map_err(|_| invalid("a port must be a number up to 65535"))?)
        }
        _ => (text, default_port),
    };
    match host.trim_matches(['[', ']']) {
        "" => Err(invalid("it names no host")),
        host => Ok((host.to_owned(), port)),
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_sentinel_url_gives_hosts_name_database_and_both_logins() {
        let address =
            Address::parse("rediss+sentinel://app:p%40ss@a,[::1]:5000/main/2?sentinel_password=x")
                .unwrap();
        assert_eq!(address.topology, Topology::Sentinel { name: "main".into() });
        assert_eq!(address.nodes, [("a".to_owned(), 26379), ("::1".to_owned(), 5000)]);
        assert_eq!(
            (address.login.username(), address.login.password()),
            (Some("app"), Some("p@ss"))
        );
        assert_eq!((address.login.db(), address.sentinel_login.password()), (2, Some("x")));
        assert!(address.tls);
    }

    #[test]
    fn a_single_word_before_the_host_is_the_password() {
        let login = Address::parse("redis://hunter2@a\n").unwrap().login;
        assert_eq!((login.username(), login.password()), (None, Some("hunter2")));
    }

    #[test]
    fn a_bad_url_is_explained_without_being_quoted() {
        for (url, cause) in [
            ("hunter2", "must start with"),
            ("redis://a,b", "several hosts"),
            ("redis+sentinel://:hunter2@a", "/NAME"),
            ("redis://user:hunter2", "a port"),
            ("redis://:hunter2@", "no host"),
            ("redis://a?password=hunter2", "its options"),
            ("redis+cluster://:hunter2@a/1", "only database 0"),
            ("redis://a/0/hunter2", "follow the database"),
        ] {
            let message = Address::parse(url).err().unwrap().to_string();
            assert!(message.contains(cause) && !message.contains("hunter2"), "{message}");
        }
    }
}
