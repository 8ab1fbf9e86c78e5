//! A connection whose TLS is ours rather than sqlx's.
//!
//! sqlx takes neither a TLS config nor a stream, so it speaks plain text to a Unix socket that
//! accepts only this process, and a task carries the bytes on until either end closes.

use std::{
    fs::{self, DirBuilder},
    io,
    os::unix::fs::DirBuilderExt,
    path::PathBuf,
};

use sqlx::{
    ConnectOptions, PgConnection,
    postgres::{PgConnectOptions, PgSslMode},
};
use tokio::{
    io::{AsyncReadExt, AsyncWriteExt, copy, split},
    net::{TcpStream, UnixListener, UnixStream},
};
use tokio_rustls::{TlsConnector, client::TlsStream};

use super::tls::Tls;

const SSL_REQUEST: [u8; 8] = [0, 0, 0, 8, 0x04, 0xd2, 0x16, 0x2f];

pub async fn connect(options: &PgConnectOptions, tls: &Tls) -> Result<PgConnection, sqlx::Error> {
    let connector = TlsConnector::from(tls.config().await.map_err(sqlx::Error::Tls)?);
    let name = tls.name.clone().try_into().map_err(|error| sqlx::Error::Tls(Box::new(error)))?;
    let mut server = TcpStream::connect((tls.host.as_str(), options.get_port())).await?;
    server.set_nodelay(true)?;
    server.write_all(&SSL_REQUEST).await?;
    if server.read_u8().await? != b'S' {
        return Err(sqlx::Error::Tls("the server does not offer TLS".into()));
    }
    let server = connector.connect(name, server).await?;

    let folder = Folder::new()?;
    let listener = UnixListener::bind(folder.0.join(format!(".s.PGSQL.{}", options.get_port())))?;
    let plain = options.clone().socket(&folder.0).ssl_mode(PgSslMode::Disable);
    let mut relay = None;
    let accept = async {
        let client = accept_own(listener).await?;
        relay = Some(tokio::spawn(self::relay(client, server)));
        Ok(())
    };
    match (tokio::try_join!(plain.connect(), accept), relay) {
        // sqlx only saw its socket close. The relay knows why, such as a refused client certificate.
        (Err(sqlx::Error::Io(closed)), Some(relay)) => {
            Err(relay.await.ok().and_then(Result::err).unwrap_or(closed).into())
        }
        (connected, _) => connected.map(|(connection, ())| connection),
    }
}

/// Anyone else would get a session that carries our client certificate.
async fn accept_own(listener: UnixListener) -> io::Result<UnixStream> {
    loop {
        let (client, _) = listener.accept().await?;
        if client.peer_cred()?.pid() == Some(std::process::id().cast_signed()) {
            return Ok(client);
        }
    }
}

/// Where the socket is. On Linux it is an abstract name, which needs no writable file system.
struct Folder(PathBuf);

impl Folder {
    const IS_ABSTRACT: bool = cfg!(target_os = "linux");

    fn new() -> io::Result<Self> {
        let name = format!("syncfleet-{:016x}", rand::random::<u64>());
        if Self::IS_ABSTRACT {
            return Ok(Self(format!("\0{name}").into()));
        }
        let path = std::env::temp_dir().join(name);
        DirBuilder::new().mode(0o700).create(&path)?;
        Ok(Self(path))
    }
}

impl Drop for Folder {
    fn drop(&mut self) {
        if !Self::IS_ABSTRACT {
            let _ = fs::remove_dir_all(&self.0);
        }
    }
}

/// The two directions never wait for each other, or a large query and its notices could deadlock.
async fn relay(mut client: UnixStream, server: TlsStream<TcpStream>) -> io::Result<u64> {
    let (mut from_client, mut to_client) = client.split();
    let (mut from_server, mut to_server) = split(server);
    tokio::select! {
        // A server that closes says why first.
        biased;
        ended = copy(&mut from_server, &mut to_client) => ended,
        ended = copy(&mut from_client, &mut to_server) => ended,
    }
}
