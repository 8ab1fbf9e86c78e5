//! A connection whose TLS is ours rather than sqlx's.
//!
//! sqlx takes neither a TLS config nor a stream, so it speaks plain text to a Unix socket that
//! accepts only this process, and a task carries the bytes on until either end closes.

use std::{
    fs::{self, DirBuilder},
    io::{self, ErrorKind, Read, Write},
    os::unix::fs::DirBuilderExt,
    path::PathBuf,
    sync::Mutex,
};

use rustls::ClientConnection;
use sqlx::{
    ConnectOptions, PgConnection,
    postgres::{PgConnectOptions, PgSslMode},
};
use tokio::{
    io::{AsyncReadExt, AsyncWriteExt},
    net::{TcpStream, UnixListener, UnixStream},
};

use super::tls::Tls;
use crate::locked;

const SSL_REQUEST: [u8; 8] = [0, 0, 0, 8, 0x04, 0xd2, 0x16, 0x2f];
/// The most that one TLS record holds.
const CHUNK: usize = 16 * 1024;

pub async fn connect(options: &PgConnectOptions, tls: &Tls) -> Result<PgConnection, sqlx::Error> {
    let session = Session(Mutex::new(tls.session().await.map_err(sqlx::Error::Tls)?));
    let mut server = TcpStream::connect((tls.host.as_str(), options.get_port())).await?;
    server.set_nodelay(true)?;
    server.write_all(&SSL_REQUEST).await?;
    if server.read_u8().await? != b'S' {
        return Err(sqlx::Error::Tls("the server does not offer TLS".into()));
    }
    session.shake_hands(&mut server).await?;

    let folder = Folder::new()?;
    let listener = UnixListener::bind(folder.0.join(format!(".s.PGSQL.{}", options.get_port())))?;
    let plain = options.clone().socket(&folder.0).ssl_mode(PgSslMode::Disable);
    let mut relay = None;
    let accept = async {
        let client = accept_own(listener).await?;
        relay = Some(tokio::spawn(session.relay(client, server)));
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

struct Session(Mutex<ClientConnection>);

impl Session {
    async fn shake_hands(&self, server: &mut TcpStream) -> io::Result<()> {
        let mut buffer = vec![0; CHUNK];
        loop {
            server.write_all(&self.encrypt(&[])?).await?;
            if !locked(&self.0).is_handshaking() {
                return Ok(());
            }
            match server.read(&mut buffer).await? {
                0 => return Err(ErrorKind::UnexpectedEof.into()),
                count => _ = self.decrypt(&buffer[..count])?,
            }
        }
    }

    /// The two directions never wait for each other, or a large query and its notices could deadlock.
    async fn relay(self, mut client: UnixStream, mut server: TcpStream) -> io::Result<()> {
        let ((from_client, to_client), (from_server, to_server)) = (client.split(), server.split());
        tokio::select! {
            // A server that closes says why first.
            biased;
            ended = carry(from_server, to_client, |bytes| self.decrypt(bytes)) => ended,
            ended = carry(from_client, to_server, |bytes| self.encrypt(bytes)) => ended,
        }
    }

    /// Also gives whatever the session itself has to send.
    fn encrypt(&self, plain: &[u8]) -> io::Result<Vec<u8>> {
        let (mut session, mut records) = (locked(&self.0), Vec::new());
        session.writer().write_all(plain)?;
        while session.wants_write() {
            session.write_tls(&mut records)?;
        }
        Ok(records)
    }

    fn decrypt(&self, mut records: &[u8]) -> io::Result<Vec<u8>> {
        let (mut session, mut plain) = (locked(&self.0), Vec::new());
        while !records.is_empty() && session.read_tls(&mut records)? > 0 {
            let state = session.process_new_packets().map_err(io::Error::other)?;
            let start = plain.len();
            plain.resize(start + state.plaintext_bytes_to_read(), 0);
            session.reader().read_exact(&mut plain[start..])?;
        }
        Ok(plain)
    }
}

async fn carry(
    mut from: impl AsyncReadExt + Unpin,
    mut to: impl AsyncWriteExt + Unpin,
    convert: impl Fn(&[u8]) -> io::Result<Vec<u8>>,
) -> io::Result<()> {
    let mut buffer = vec![0; CHUNK];
    loop {
        match from.read(&mut buffer).await? {
            0 => return Ok(()),
            count => to.write_all(&convert(&buffer[..count])?).await?,
        }
    }
}
