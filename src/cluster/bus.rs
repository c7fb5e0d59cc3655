//! The connection to NATS, with a link to each other node. A node subscribes only to the subject with its own id.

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

use super::link::{Link, Unsent};
use super::message::Outgoing;
use crate::actors::CommandError;
use crate::config::Nats;
use crate::model::NodeId;

/// The largest packet. With the lengths of the NATS client's two queues below, this bounds the bytes in flight.
const MAX_PACKET_BYTES: usize = 128 << 10;
/// How many packets the NATS client may hold on their way out.
const MAX_QUEUED_OUT: usize = 256;
/// How many received packets the NATS client may hold until this node reads them.
const MAX_QUEUED_IN: usize = 4096;
/// Room for a packet's header line.
const HEADER_BYTES: usize = 64;
/// An idle link sends an empty packet this often, so that the loss of its last real packet is noticed too.
const KEEP_ALIVE: Duration = Duration::from_secs(2);
const RECONNECT_PAUSE: Duration = Duration::from_millis(250);

/// This node's connection to NATS.
pub struct Bus {
    client: Client,
    /// Whether the connection to NATS is up.
    pub(super) connected: watch::Receiver<bool>,
    links: Mutex<Links>,
    /// One task for each link.
    publishers: TaskTracker,
    /// Where those tasks run, whichever thread opens the link.
    runtime: tokio::runtime::Handle,
}

#[derive(Default)]
struct Links {
    /// This node's id. `None` while it is not listening.
    own: Option<NodeId>,
    open: HashMap<NodeId, Arc<Link>>,
    /// The nodes that have left or died. An id is never used again, so later packets from these are ignored.
    gone: HashSet<NodeId>,
}

impl Bus {
    pub async fn connect(nats: &Nats) -> anyhow::Result<Self> {
        Self::refuse_open_servers(nats).await?;
        let (state, connected) = watch::channel(true);
        let options = connect_options(nats)
            .ping_interval(KEEP_ALIVE)
            .client_capacity(MAX_QUEUED_OUT)
            .subscription_capacity(MAX_QUEUED_IN)
            .reconnect_delay_callback(|attempts| if attempts > 1 { RECONNECT_PAUSE } else { Duration::ZERO })
            .event_callback(move |event| {
                match event {
                    Event::Connected | Event::Disconnected => {
                        state.send_modify(|is_up| *is_up = event == Event::Connected);
                    }
                    _ => tracing::debug!(%event, "from NATS"),
                }
                async {}
            });
        let names: Vec<_> = nats.servers.iter().map(without_credentials).collect();
        let client = options.connect(&names).await.map_err(|error| anyhow::anyhow!("{error}"));
        let client = client.with_context(|| format!("cannot connect to NATS at {}", names.join(", ")))?;
        // This server may have been down during `refuse_open_servers`, and so not checked there.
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
        try_join_all(checks).await?;
        Ok(())
    }

    pub(super) fn check_connected(&self) -> Result<(), CommandError> {
        if *self.connected.borrow() {
            return Ok(());
        }
        Err(CommandError::Unreachable(
            "this node cannot reach NATS, and so the other nodes. Try again shortly".into(),
        ))
    }

    /// Closes every link, and subscribes to the packets for the node id `own`.
    pub(super) async fn listen(&self, own: NodeId) -> Option<Subscriber> {
        let mut old = std::mem::take(&mut *self.links.lock());
        for link in old.open.values() {
            link.close();
        }
        old.gone.extend(old.own);
        *self.links.lock() = Links { own: Some(own), open: HashMap::new(), gone: old.gone };
        self.client.subscribe(subject(own)).await.ok()
    }

    /// The link to `peer`, which is opened if need be. `None` if that node is gone, or is this one.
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

    pub(super) fn broadcast(&self, message: &Outgoing) {
        for link in self.links() {
            link.send(message);
        }
    }

    /// Closes the link to a node that has left or died, for good.
    pub(super) fn close_link(&self, peer: NodeId) {
        let mut links = self.links.lock();
        links.gone.insert(peer);
        if let Some(link) = links.open.remove(&peer) {
            link.close();
        }
    }

    /// Opens a link to each node in `living`, and closes the others. Returns whether any was closed, which means that
    /// its node died without saying that it leaves.
    ///
    /// A link that was opened after `queried_at` stays, since its node may have joined after `living` was read.
    pub(super) fn sync_links(&self, living: &[NodeId], queried_at: Instant) -> bool {
        for &peer in living {
            self.link(peer);
        }
        let mut dead = self.links();
        dead.retain(|link| link.opened < queried_at && !living.contains(&link.peer));
        for link in &dead {
            self.close_link(link.peer);
        }
        !dead.is_empty()
    }

    /// Closes every link, and waits briefly for the queued messages to reach NATS.
    pub(super) async fn close(&self) {
        self.links.lock().own = None;
        for link in self.links() {
            link.close();
        }
        self.publishers.close();
        let flushing = async {
            self.publishers.wait().await;
            self.client.flush().await
        };
        let _ = timeout(KEEP_ALIVE, flushing).await;
    }
}

fn subject(node: NodeId) -> async_nats::Subject {
    format!("greenroom.{node}").into()
}

/// One NATS message: the line `SENDER NUMBER`, and then the next bytes of the sender's link.
pub(super) struct Packet<'a> {
    pub sender: NodeId,
    pub number: u64,
    pub bytes: &'a [u8],
}

impl<'a> Packet<'a> {
    pub fn parse(payload: &'a [u8]) -> Option<Self> {
        let header_end = payload.iter().position(|&byte| byte == b'\n')?;
        let (sender, number) = str::from_utf8(&payload[..header_end]).ok()?.split_once(' ')?;
        Some(Self {
            sender: sender.parse().ok()?,
            number: number.parse().ok()?,
            bytes: &payload[header_end + 1..],
        })
    }

    fn encode(&self) -> Vec<u8> {
        [format!("{} {}\n", self.sender, self.number).as_bytes(), self.bytes].concat()
    }
}

/// Publishes what is sent on `link`, until it is closed.
async fn publish(client: Client, connected: watch::Receiver<bool>, own: NodeId, link: Arc<Link>) {
    let subject = subject(link.peer);
    let mut number = 0;
    // `follows_drop` is set if the link threw earlier bytes away, because too many were waiting.
    while let Some(Unsent { bytes: backlog, follows_drop }) = link.take_unsent() {
        if follows_drop {
            // Skipping a number shows the receiver that something is missing.
            number += 1;
        }
        let packet_size = client.max_payload().saturating_sub(HEADER_BYTES).clamp(1, MAX_PACKET_BYTES);
        // With nothing to send, one empty packet goes out as a keep-alive.
        let keep_alive = backlog.is_empty().then_some(&[][..]);
        for bytes in backlog.chunks(packet_size).chain(keep_alive) {
            // While disconnected, packets are dropped. The NATS client would deliver them later, long after their
            // senders have been told that they failed.
            if *connected.borrow() {
                let packet = Packet { sender: own, number, bytes };
                let _ = client.publish(subject.clone(), packet.encode().into()).await;
            }
            number += 1;
        }
        if !link.is_closed() {
            let _ = timeout(KEEP_ALIVE, link.ready.notified()).await;
        }
    }
}

/// Sets up TLS and credentials. The last credentials in the list of servers are used for all of them.
fn connect_options(nats: &Nats) -> ConnectOptions {
    let mut options = ConnectOptions::new().name("greenroom");
    if let Some(path) = &nats.ca_file {
        options = options.add_root_certificates(path.clone());
    }
    if nats.requires_tls() {
        options = options.require_tls(true);
    }
    // To discover is to use the further servers that a NATS server advertises.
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

/// The NATS library logs the addresses that it is given, so credentials are taken out of them.
fn without_credentials(server: &Url) -> String {
    let mut server = server.clone();
    let _ = server.set_password(None);
    let _ = server.set_username("");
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
