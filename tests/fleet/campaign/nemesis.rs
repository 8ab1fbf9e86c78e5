//! The faults, dealt from a shuffled deck so that every kind comes up. Those that last overlap.

use std::time::{Duration, Instant};

use nix::sys::signal::Signal;
use rand::{
    RngExt,
    rngs::StdRng,
    seq::{IndexedRandom, SliceRandom},
};
use tokio::time::sleep;

use super::{
    rig::{LEASE, Rig, Role},
    slowlog,
    squeeze::{TableLock, alter_login, insist},
};
use crate::{
    private::Redis,
    support::{COMMIT, Effect, Proxy, Replica, Trap},
};

/// How long after a thaw a call that was admitted before the freeze may still arrive.
pub const THAW_GRACE: Duration = Duration::from_millis(500);

#[derive(Clone, Copy, Debug, PartialEq)]
enum Store {
    Redis,
    Postgres,
}

#[derive(Clone, Copy, Debug)]
enum Network {
    Delay,
    Cut,
    Blackhole,
    Stall,
    DropReply,
}

#[derive(Clone, Copy, Debug)]
enum Fault {
    Kill(Role),
    Terminate(Role),
    Freeze(Role),
    Link(Store, Network),
    FlushScripts,
    RestartRedis,
    EmptyRedis,
    PromoteReplica,
    RestartPostgres,
    LockTable,
    ReadOnly,
    ExhaustConnections,
}

fn deck() -> Vec<Fault> {
    use {Fault::*, Network::*};
    let mut deck = vec![FlushScripts, RestartRedis, EmptyRedis, PromoteReplica, RestartPostgres];
    deck.extend([LockTable, ReadOnly, ExhaustConnections]);
    deck.extend([Kill, Terminate, Freeze].map(|fault| fault(Role::Coordinator)));
    deck.extend([Kill, Kill, Terminate, Freeze, Freeze].map(|fault| fault(Role::Worker)));
    for store in [Store::Redis, Store::Postgres] {
        let faults = [Delay, Cut, Blackhole, Stall, DropReply, DropReply];
        deck.extend(faults.map(|fault| Link(store, fault)));
    }
    deck
}

pub fn deck_size() -> usize {
    deck().len()
}

/// What ends a fault that lasts.
enum Cure {
    Respawn,
    Thaw,
    Heal(Store),
    /// The node has gone on using this, the old primary.
    Rejoin(Box<Redis>),
    Unlock(Box<TableLock>),
    /// What to alter of the fleet's login.
    Relent(&'static str),
}

struct Lasting {
    node: usize,
    since: Instant,
    until: Instant,
    cure: Cure,
}

pub struct Nemesis<'a> {
    rig: &'a mut Rig,
    random: StdRng,
    lasting: Vec<Lasting>,
    traps: Vec<Trap>,
}

impl<'a> Nemesis<'a> {
    pub fn new(rig: &'a mut Rig, random: StdRng) -> Self {
        Self { rig, random, lasting: Vec::new(), traps: Vec::new() }
    }

    /// Deals `count` faults and cures them all. Returns how many took hold, which leaves out each
    /// reply that was to be dropped and never came.
    pub async fn run(mut self, count: usize) -> usize {
        let mut cards = Vec::new();
        for _ in 0..count {
            if cards.is_empty() {
                cards = deck();
                cards.shuffle(&mut self.random);
            }
            let pause = self.millis(100..1000);
            self.pass(pause).await;
            self.inject(cards.pop().unwrap()).await;
        }
        while !self.lasting.is_empty() {
            self.pass(Duration::from_millis(100)).await;
        }
        count - self.traps.iter().filter(|trap| !trap.is_sprung()).count()
    }

    /// Lets time go by, and cures each fault when its time has come.
    async fn pass(&mut self, time: Duration) {
        let end = Instant::now() + time;
        while Instant::now() < end {
            sleep(Duration::from_millis(25)).await;
            let over: Vec<_> =
                self.lasting.extract_if(.., |fault| fault.until <= Instant::now()).collect();
            for fault in over {
                self.cure(fault).await;
            }
        }
    }

    async fn inject(&mut self, fault: Fault) {
        let coordinators_link = self.random.random_bool(0.25);
        let node = self.pick(match fault {
            Fault::Kill(role) | Fault::Terminate(role) | Fault::Freeze(role) => role,
            Fault::Link(..) if coordinators_link => Role::Coordinator,
            _ => Role::Worker,
        });
        // Both sides of a lease.
        let mut lasts = self.millis(200..3500);
        let since = Instant::now();
        let cure = match fault {
            Fault::Kill(_) | Fault::Terminate(_) | Fault::Freeze(_) => {
                self.note(fault, node);
                self.cure_process(node).await;
                self.rig.note_death(node);
                let (signal, cure) = match fault {
                    Fault::Kill(_) => (Signal::SIGKILL, Cure::Respawn),
                    Fault::Terminate(_) => (Signal::SIGTERM, Cure::Respawn),
                    _ => (Signal::SIGSTOP, Cure::Thaw),
                };
                self.rig.nodes[node].process.signal(signal);
                Some(cure)
            }
            Fault::Link(store, network) => {
                self.note(fault, node);
                self.break_link(node, store, network)
            }
            Fault::PromoteReplica => {
                lasts /= 3;
                Some(self.promote_replica(node).await)
            }
            Fault::LockTable | Fault::ReadOnly | Fault::ExhaustConnections => {
                self.rig.history.note(&format!("{fault:?}"));
                Some(self.squeeze(fault).await)
            }
            _ => {
                self.rig.history.note(&format!("{fault:?}"));
                self.break_store(fault).await;
                None
            }
        };
        let until = Instant::now() + lasts;
        self.lasting.extend(cure.map(|cure| Lasting { node, since, until, cure }));
    }

    fn break_link(&mut self, node: usize, store: Store, network: Network) -> Option<Cure> {
        let delay = self.millis(10..200);
        let requests: &[&[&str]] = match (store, self.rig.nodes[node].role) {
            (Store::Redis, _) => &[&["EVAL"]],
            (Store::Postgres, Role::Coordinator) => &[&["syncfleet.entries", COMMIT]],
            (Store::Postgres, Role::Worker) => {
                &[&["start_jobs", COMMIT], &["commit_jobs", COMMIT], &["into effects", COMMIT]]
            }
        };
        let request = requests.choose(&mut self.random).unwrap();
        let link = self.link(node, store);
        match network {
            Network::Delay => link.delay(delay),
            Network::Blackhole => link.blackhole(),
            Network::Stall => link.stall(),
            Network::Cut => {
                link.cut();
                return None;
            }
            Network::DropReply => {
                let trap = link.trap(request, Effect::DropReply);
                self.traps.push(trap);
                return None;
            }
        }
        Some(Cure::Heal(store))
    }

    async fn squeeze(&mut self, fault: Fault) -> Cure {
        let (change, undo) = match fault {
            Fault::LockTable => return Cure::Unlock(Box::new(TableLock::take(self.rig).await)),
            Fault::ReadOnly => ("set default_transaction_read_only = on", "reset all"),
            _ => ("connection limit 6", "connection limit -1"),
        };
        alter_login(self.rig, change).await;
        Cure::Relent(undo)
    }

    async fn break_store(&mut self, fault: Fault) {
        let crash = self.random.random_bool(0.5);
        self.rig.read_slowlog().await;
        let (fleet, since) = (&mut self.rig.fleet, Instant::now());
        match fault {
            Fault::FlushScripts => fleet.redis(&["SCRIPT", "FLUSH"]).await,
            Fault::RestartRedis => {
                fleet.redis.kill().await;
                fleet.redis.restart().await.unwrap();
            }
            Fault::EmptyRedis => {
                fleet.redis.restart_empty().await.unwrap();
                self.rig.history.excuse(since, LEASE, None);
            }
            _ => {
                let server = fleet.database.own_server();
                if crash {
                    server.kill().await;
                }
                server.restart().await.unwrap();
            }
        }
    }

    /// The replica lags, and one worker goes on using the old primary for a while.
    async fn promote_replica(&mut self, straggler: usize) -> Cure {
        let replica = Replica::of(&self.rig.fleet, slowlog::ARGUMENTS).await;
        replica.fall_behind();
        self.rig.history.note("the replica falls behind");
        let lag = self.millis(100..800);
        sleep(lag).await;
        self.note(Fault::PromoteReplica, straggler);
        self.rig.read_slowlog().await;
        let old = std::mem::replace(&mut self.rig.fleet.redis, replica.promote().await);
        let nodes = self.rig.nodes.iter().enumerate().filter(|(node, _)| *node != straggler);
        for link in nodes.map(|(_, node)| &node.links.redis).chain([&self.rig.client_redis]) {
            link.switch_to(self.rig.fleet.redis.port());
        }
        Cure::Rejoin(Box::new(old))
    }

    async fn cure(&mut self, Lasting { node, since, cure, .. }: Lasting) {
        let name = self.rig.nodes[node].name.clone();
        let event = match cure {
            Cure::Unlock(lock) if !lock.may_end(self.rig).await => {
                let until = Instant::now() + Duration::from_millis(200);
                return self.lasting.push(Lasting { node, since, until, cure: Cure::Unlock(lock) });
            }
            Cure::Unlock(_) => return self.rig.history.note("the table is unlocked"),
            Cure::Relent(change) => {
                insist(self.rig, &format!("alter role {} {change}", self.rig.login)).await;
                return self.rig.history.note(&format!("the login is altered: {change}"));
            }
            Cure::Respawn => {
                // A worker that is slow to leave gets SIGKILL, as it would on Kubernetes.
                self.rig.nodes[node].process.kill().await;
                self.rig.respawn(node);
                "starts again"
            }
            Cure::Thaw => {
                self.rig.nodes[node].process.thaw();
                self.rig.history.excuse(since, THAW_GRACE, Some(&name));
                "thaws"
            }
            Cure::Heal(store) => {
                self.link(node, store).heal();
                "has its link healed"
            }
            Cure::Rejoin(old_primary) => {
                self.link(node, Store::Redis).switch_to(self.rig.fleet.redis.port());
                drop(old_primary);
                self.rig.history.excuse(since, LEASE, None);
                "leaves the old primary"
            }
        };
        self.rig.history.note(&format!("{name} {event}"));
    }

    /// Makes sure that the next signal finds a process that runs.
    async fn cure_process(&mut self, node: usize) {
        let ails = |fault: &Lasting| {
            fault.node == node && matches!(fault.cure, Cure::Respawn | Cure::Thaw)
        };
        if let Some(at) = self.lasting.iter().position(ails) {
            let fault = self.lasting.remove(at);
            self.cure(fault).await;
        }
    }

    fn pick(&mut self, role: Role) -> usize {
        let nodes = 0..self.rig.nodes.len();
        let nodes: Vec<_> = nodes.filter(|node| self.rig.nodes[*node].role == role).collect();
        *nodes.choose(&mut self.random).unwrap()
    }

    fn link(&self, node: usize, store: Store) -> &Proxy {
        let links = &self.rig.nodes[node].links;
        if store == Store::Redis { &links.redis } else { &links.postgres }
    }

    fn millis(&mut self, range: std::ops::Range<u64>) -> Duration {
        Duration::from_millis(self.random.random_range(range))
    }

    fn note(&mut self, fault: Fault, node: usize) {
        self.rig.history.note(&format!("{fault:?} at {}", self.rig.nodes[node].name));
    }
}
