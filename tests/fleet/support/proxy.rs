//! A TCP proxy on loopback that misbehaves on request, to put between a process and a store.
//!
//! ```ignore
//! let proxy = Proxy::postgres(&fleet).await;
//! let _worker = fleet.command(&["worker"]).env("DATABASE_URL", proxy.url()).start().await;
//! let trap = proxy.trap(&["insert into charges", COMMIT], Effect::DropReply);
//! ```

use std::{
    io,
    sync::{Arc, Mutex},
    time::Duration,
};

use tokio::{
    io::{AsyncReadExt, AsyncWriteExt},
    net::{
        TcpListener, TcpStream,
        tcp::{ReadHalf, WriteHalf},
    },
    sync::watch,
    task::JoinSet,
    time::{sleep, timeout},
};
use tokio_util::task::AbortOnDropHandle;

use super::{DEADLINE, Fleet};

/// A COMMIT, as PostgreSQL's protocol spells it.
pub const COMMIT: &str = "commit\0";

/// What happens to the request that springs a trap.
#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Effect {
    /// The server acts on it, and the connection closes in place of the reply.
    DropReply,
    /// It never arrives, and neither end hears of the other again.
    Silence,
    /// It arrives once the [`Trap`] is dropped.
    Hold,
}

/// Disarmed when dropped.
#[must_use = "dropping a trap disarms it"]
pub struct Trap(watch::Receiver<bool>);

impl Trap {
    pub fn is_sprung(&self) -> bool {
        *self.0.borrow()
    }

    pub async fn sprung(&mut self) {
        let sprung = timeout(DEADLINE, self.0.wait_for(|sprung| *sprung)).await;
        sprung.expect("no request sprang the trap").unwrap();
    }
}

struct Armed {
    texts: Vec<String>,
    effect: Effect,
    /// For each text seen so far, the connection that sent it.
    seen: Vec<u64>,
    sprung: watch::Sender<bool>,
}

impl Armed {
    fn springs(&mut self, connection: u64, request: &[u8]) -> bool {
        let next = self.seen.iter().filter(|by| **by == connection).count();
        if find(request, &self.texts[next]).is_none() {
            return false;
        }
        self.seen.push(connection);
        next + 1 == self.texts.len()
    }
}

#[derive(Clone, Copy, Default)]
struct Network {
    target: u16,
    delay: Duration,
    refusing: bool,
    stalled: bool,
    /// Connections so far, which is also the next one's number.
    opened: u64,
    cut_below: u64,
    silent_below: u64,
}

#[derive(Default)]
struct Shared {
    network: watch::Sender<Network>,
    traps: Mutex<Vec<Armed>>,
    rewrites: Mutex<Vec<(String, String)>>,
}

pub struct Proxy {
    url: String,
    port: u16,
    shared: Arc<Shared>,
    _server: AbortOnDropHandle<()>,
}

impl Proxy {
    pub async fn redis(fleet: &Fleet) -> Self {
        Self::to(&fleet.redis.url()).await
    }

    pub async fn postgres(fleet: &Fleet) -> Self {
        Self::to(fleet.database.url()).await
    }

    /// Stands in for the loopback port that `url` names.
    pub async fn to(url: &str) -> Self {
        let mut url = url::Url::parse(url).unwrap();
        let shared = Arc::new(Shared::default());
        shared.network.send_modify(|network| network.target = url.port().unwrap());
        let listener = TcpListener::bind("127.0.0.1:0").await.unwrap();
        let port = listener.local_addr().unwrap().port();
        url.set_port(Some(port)).unwrap();
        let server = AbortOnDropHandle::new(tokio::spawn(accept(listener, shared.clone())));
        Self { url: url.into(), port, shared, _server: server }
    }

    /// The server's URL, with the proxy's port.
    pub fn url(&self) -> &str {
        &self.url
    }

    pub fn port(&self) -> u16 {
        self.port
    }

    /// Holds each piece of data this long, in both directions.
    pub fn delay(&self, delay: Duration) {
        self.change(|network| network.delay = delay);
    }

    /// Closes the connections that are open now.
    pub fn cut(&self) {
        self.change(|network| network.cut_below = network.opened);
    }

    /// Closes every connection, new ones too, until [`Self::heal`].
    pub fn refuse(&self) {
        self.change(|network| (network.refusing, network.cut_below) = (true, network.opened));
    }

    /// The connections that are open now carry nothing more, not even a close. New ones work.
    pub fn silence(&self) {
        self.change(|network| network.silent_below = network.opened);
    }

    /// As [`Self::silence`], also for every connection made before [`Self::heal`].
    pub fn blackhole(&self) {
        self.change(|network| network.silent_below = u64::MAX);
    }

    /// Carries nothing until [`Self::heal`], and then delivers all of it, late.
    pub fn stall(&self) {
        self.change(|network| network.stalled = true);
    }

    /// Ends any delay, refusal, blackhole or stall. Connections that went silent stay so.
    pub fn heal(&self) {
        self.change(|network| {
            (network.delay, network.refusing, network.stalled) = Default::default();
            network.silent_below = network.silent_below.min(network.opened);
        });
    }

    /// Cuts every connection, and leads new ones to another loopback port, as a failover does.
    pub fn switch_to(&self, port: u16) {
        self.change(|network| (network.target, network.cut_below) = (port, network.opened));
    }

    /// Springs once, when one connection has sent each of `texts`, in separate requests and in order.
    pub fn trap(&self, texts: &[&str], effect: Effect) -> Trap {
        let (sprung, trap) = watch::channel(false);
        let texts = texts.iter().map(ToString::to_string).collect();
        self.shared.traps.lock().unwrap().push(Armed { texts, effect, seen: Vec::new(), sprung });
        Trap(trap)
    }

    /// Replaces `text` in requests. Spaces pad the replacement, so that lengths stay true.
    pub fn rewrite(&self, text: &str, replacement: &str) {
        assert!(replacement.len() <= text.len());
        let padded = format!("{replacement:0$}", text.len());
        self.shared.rewrites.lock().unwrap().push((text.to_owned(), padded));
    }

    fn change(&self, change: impl FnOnce(&mut Network)) {
        self.shared.network.send_modify(change);
    }
}

async fn accept(listener: TcpListener, shared: Arc<Shared>) {
    let mut connections = JoinSet::new();
    loop {
        let Ok((client, _)) = listener.accept().await else { continue };
        while connections.try_join_next().is_some() {}
        let Network { opened, refusing, target, .. } = *shared.network.borrow();
        if !refusing {
            shared.network.send_modify(|network| network.opened += 1);
            let (shared, muted) = (shared.clone(), Default::default());
            connections.spawn(Connection { number: opened, shared, muted }.serve(client, target));
        }
    }
}

struct Connection {
    number: u64,
    shared: Arc<Shared>,
    /// The effect of the trap that has ended this connection's life.
    muted: Mutex<Option<Effect>>,
}

impl Connection {
    async fn serve(self, mut client: TcpStream, target: u16) -> io::Result<()> {
        let relay = async {
            self.passable().await;
            let mut server = TcpStream::connect(("127.0.0.1", target)).await?;
            client.set_nodelay(true)?;
            server.set_nodelay(true)?;
            let ((from_client, to_client), (from_server, to_server)) =
                (client.split(), server.split());
            tokio::select! {
                ended = self.requests(from_client, to_server) => ended,
                ended = self.replies(from_server, to_client) => ended,
            }
        };
        tokio::select! {
            biased;
            () = self.until(|network| self.number < network.cut_below) => Ok(()),
            ended = relay => ended,
        }
    }

    async fn requests(&self, mut from: ReadHalf<'_>, mut to: WriteHalf<'_>) -> io::Result<()> {
        let mut data = Vec::with_capacity(1 << 16);
        while self.receive(&mut from, &mut data).await {
            for (text, replacement) in self.shared.rewrites.lock().unwrap().iter() {
                while let Some(at) = find(&data, text) {
                    data[at..at + text.len()].copy_from_slice(replacement.as_bytes());
                }
            }
            if let Some(Armed { effect, sprung, .. }) = self.spring(&data) {
                sprung.send_replace(true);
                match effect {
                    Effect::Hold => sprung.closed().await,
                    _ => *self.muted.lock().unwrap() = Some(effect),
                }
                self.passable().await;
            }
            to.write_all(&data).await?;
        }
        Ok(())
    }

    async fn replies(&self, mut from: ReadHalf<'_>, mut to: WriteHalf<'_>) -> io::Result<()> {
        let mut data = Vec::with_capacity(1 << 16);
        while self.receive(&mut from, &mut data).await && self.muted.lock().unwrap().is_none() {
            to.write_all(&data).await?;
        }
        Ok(())
    }

    /// Returns false for a close, which is held back just as data is.
    async fn receive(&self, from: &mut ReadHalf<'_>, data: &mut Vec<u8>) -> bool {
        data.clear();
        let open = from.read_buf(data).await.is_ok_and(|read| read > 0);
        let delay = self.shared.network.borrow().delay;
        if !delay.is_zero() {
            sleep(delay).await;
        }
        self.passable().await;
        open
    }

    fn spring(&self, request: &[u8]) -> Option<Armed> {
        let mut traps = self.shared.traps.lock().unwrap();
        traps.retain(|trap| !trap.sprung.is_closed());
        let sprung = traps.iter_mut().position(|trap| trap.springs(self.number, request))?;
        Some(traps.remove(sprung))
    }

    async fn passable(&self) {
        let silenced = *self.muted.lock().unwrap() == Some(Effect::Silence);
        self.until(|network| !silenced && !network.stalled && self.number >= network.silent_below)
            .await;
    }

    async fn until(&self, holds: impl Fn(&Network) -> bool) {
        self.shared.network.subscribe().wait_for(holds).await.unwrap();
    }
}

fn find(data: &[u8], text: &str) -> Option<usize> {
    data.windows(text.len()).position(|window| window == text.as_bytes())
}
