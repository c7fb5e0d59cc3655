//! The connection to NATS, with a link to each other node. A node hears only the subject with its own id.

use std::collections::{HashMap, HashSet};
use std::sync::Arc;
use std::time::Duration;

use anyhow::{Context, ensure};
use async_nats::{Client, ConnectOptions, Event, Subscriber};
use futures_util::future::try_join_all;
use parking_lot::Mutex;
use percent_encoding::percent_decode_str;
use tokio::sync::watch;
use tokio::time::{Instant, timeout};
use tokio_util::task::TaskTracker;
use url::Url;

use super::link::Link;
use super::message::Outgoing;
use crate::actors::CommandError;
use crate::config::Nats;
use crate::model::NodeId;

/// With the queues below, this bounds what is in flight.
const LARGEST_PIECE: usize = 128 << 10;
const PIECES_OUT: usize = 256;
const PIECES_IN: usize = 4096;
/// Room for the line before a piece.
const HEADER: usize = 64;
/// A quiet link sends an empty piece this often, so that the loss of its last is noticed too.
const QUIET: Duration = Duration::from_secs(2);
const RECONNECT_PAUSE: Duration = Duration::from_millis(250);

pub struct Bus {
    client: Client,
    pub(super) connected: watch::Receiver<bool>,
    links: Mutex<Links>,
    publishers: TaskTracker,
    runtime: tokio::runtime::Handle,
}

#[derive(Default)]
struct Links {
    /// `None` while this node is not listening.
    own: Option<NodeId>,
    open: HashMap<NodeId, Arc<Link>>,
    /// An id never comes back to life, so what such a node still says is stale.
    gone: HashSet<NodeId>,
}

impl Bus {
    pub async fn connect(nats: &Nats) -> anyhow::Result<Self> {
        Self::refuse_open_servers(nats).await?;
        let (state, connected) = watch::channel(true);
        let options = connect_options(nats)
            .ping_interval(QUIET)
            .client_capacity(PIECES_OUT)
            .subscription_capacity(PIECES_IN)
            .reconnect_delay_callback(|attempts| if attempts > 1 { RECONNECT_PAUSE } else { Duration::ZERO })
            .event_callback(move |event| {
                match event {
                    Event::Connected | Event::Disconnected => {
                        state.send_modify(|is_up| *is_up = event == Event::Connected)
                    }
                    _ => tracing::debug!(%event, "from NATS"),
                }
                async {}
            });
        let names: Vec<_> = nats.servers.iter().map(without_credentials).collect();
        let client = options.connect(&names).await.map_err(|error| anyhow::anyhow!("{error}"));
        let client = client.with_context(|| format!("cannot connect to NATS at {}", names.join(", ")))?;
        // This server may have been down a moment ago, when they were all asked.
        require_authentication(nats, &client, &names.join(", "))?;
        if nats.must_authenticate() && !nats.requires_tls() && !client.server_info().tls_required {
            tracing::warn!(
                "the connection to NATS is not encrypted, so its credentials can be overheard. Use `tls://` in `cluster.nats_url`"
            );
        }
        let runtime = tokio::runtime::Handle::current();
        Ok(Self { client, connected, links: Mutex::default(), publishers: TaskTracker::new(), runtime })
    }

    /// Fails if a configured server that must demand credentials does not. One that cannot be reached is skipped,
    /// so that a node can start while part of NATS is down.
    pub async fn refuse_open_servers(nats: &Nats) -> anyhow::Result<()> {
        if !nats.must_authenticate() {
            return Ok(());
        }
        let checks = nats.servers.iter().map(without_credentials).map(async |name| {
            match connect_options(nats).ignore_discovered_servers().connect(&name).await {
                Ok(client) => require_authentication(nats, &client, &name),
                Err(_) => Ok(()),
            }
        });
        try_join_all(checks).await.map(drop)
    }

    pub(super) fn check_connected(&self) -> Result<(), CommandError> {
        let down = || {
            CommandError::Unreachable(
                "this node cannot reach NATS, and so the other nodes. Try again shortly".into(),
            )
        };
        self.connected.borrow().then_some(()).ok_or_else(down)
    }

    /// Starts afresh as `own`.
    pub(super) async fn listen(&self, own: NodeId) -> Option<Subscriber> {
        let mut old = std::mem::take(&mut *self.links.lock());
        old.open.values().for_each(|link| link.close());
        old.gone.extend(old.own);
        *self.links.lock() = Links { own: Some(own), open: HashMap::new(), gone: old.gone };
        self.client.subscribe(subject(own)).await.ok()
    }

    /// `None` if that node is gone, or is this one.
    pub(super) fn link(&self, peer: NodeId) -> Option<Arc<Link>> {
        let mut links = self.links.lock();
        let own = links.own.filter(|own| *own != peer && !links.gone.contains(&peer))?;
        let link = links.open.entry(peer).or_insert_with(|| {
            let link = Arc::new(Link::new(peer));
            let publishing = publish(self.client.clone(), self.connected.clone(), own, link.clone());
            self.publishers.spawn_on(publishing, &self.runtime);
            link
        });
        Some(link.clone())
    }

    pub(super) fn links(&self) -> Vec<Arc<Link>> {
        self.links.lock().open.values().cloned().collect()
    }

    pub(super) fn broadcast(&self, note: &Outgoing) {
        for link in self.links() {
            link.send(note);
        }
    }

    pub(super) fn part_from(&self, peer: NodeId) {
        let mut links = self.links.lock();
        links.gone.insert(peer);
        links.open.remove(&peer).iter().for_each(|link| link.close());
    }

    /// Keeps a link to each that was `living` at some time after `asked`. Returns whether any left unannounced.
    pub(super) fn keep_to(&self, living: &[NodeId], asked: Instant) -> bool {
        living.iter().for_each(|&peer| drop(self.link(peer)));
        let mut dead = self.links();
        dead.retain(|link| link.opened < asked && !living.contains(&link.peer));
        dead.iter().for_each(|link| self.part_from(link.peer));
        !dead.is_empty()
    }

    pub(super) async fn close(&self) {
        self.links.lock().own = None;
        self.links().iter().for_each(|link| link.close());
        self.publishers.close();
        let _ = timeout(QUIET, async { (self.publishers.wait().await, self.client.flush().await) }).await;
    }
}

fn subject(node: NodeId) -> async_nats::Subject {
    format!("greenroom.{node}").into()
}

/// The sender, the number and the piece.
pub(super) fn read_piece(payload: &[u8]) -> Option<(NodeId, u64, &[u8])> {
    let (header, piece) = payload.split_at(payload.iter().position(|&byte| byte == b'\n')? + 1);
    let (sender, number) = str::from_utf8(header).ok()?.trim_end().split_once(' ')?;
    Some((sender.parse().ok()?, number.parse().ok()?, piece))
}

async fn publish(client: Client, connected: watch::Receiver<bool>, own: NodeId, link: Arc<Link>) {
    let (subject, mut number) = (subject(link.peer), 0u64);
    while let Some((bytes, was_dropped)) = link.take() {
        number += u64::from(was_dropped);
        let size = client.max_payload().saturating_sub(HEADER).clamp(1, LARGEST_PIECE);
        for piece in bytes.chunks(size).chain(bytes.is_empty().then_some(&[][..])) {
            // The client would keep it for later, when its sender has long been told that it failed.
            if *connected.borrow() {
                let payload = [format!("{own} {number}\n").as_bytes(), piece].concat();
                let _ = client.publish(subject.clone(), payload.into()).await;
            }
            number += 1;
        }
        if !link.is_closed() {
            let _ = timeout(QUIET, link.ready.notified()).await;
        }
    }
}

/// TLS and credentials. The last credentials that are given serve for every server.
fn connect_options(nats: &Nats) -> ConnectOptions {
    let mut options = ConnectOptions::new().name("greenroom");
    if let Some(path) = &nats.ca_file {
        options = options.add_root_certificates(path.clone());
    }
    if nats.requires_tls() {
        options = options.require_tls(true);
    }
    if !nats.may_discover() {
        options = options.ignore_discovered_servers();
    }
    let decode = |part| percent_decode_str(part).decode_utf8_lossy().into_owned();
    for server in &nats.servers {
        options = match (server.username(), server.password()) {
            ("", None) => options,
            (token, None) => options.token(decode(token)),
            (user, Some(password)) => options.user_and_password(decode(user), decode(password)),
        };
    }
    options
}

/// The library logs its addresses.
fn without_credentials(server: &Url) -> String {
    let mut server = server.clone();
    let _ = server.set_password(None).and(server.set_username(""));
    server.into()
}

/// A NATS with no users accepts any credentials, so having connected with some proves nothing.
fn require_authentication(nats: &Nats, client: &Client, name: &str) -> anyhow::Result<()> {
    ensure!(
        !nats.must_authenticate() || client.server_info().auth_required,
        "NATS at {name} takes clients without credentials, and whoever can publish there can act as any user. \
         Give it a user or a token, and no `no_auth_user`. Or, on a network that only the cluster can reach, set \
         `cluster.insecure = true`"
    );
    Ok(())
}
