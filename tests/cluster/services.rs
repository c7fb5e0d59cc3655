//! A PostgreSQL and a NATS server for each test, which the test may stop, start and cut a node off from.

use std::process::Stdio;

use futures_util::future::join_all;
use rustix::process::Signal;
use serde_json::Value;
use tempfile::TempDir;
use tokio::net::{TcpListener, TcpStream};
use tokio::process::{Child, Command};
use tokio::sync::watch;

use crate::support::*;

/// One PostgreSQL or NATS server, with TLS and a password. It is killed when this is dropped.
pub struct Service {
    /// `postgres` or `nats`.
    kind: &'static str,
    pub folder: TempDir,
    pub port: u16,
    monitoring_port: u16,
    child: Option<Child>,
}

pub async fn free_port() -> u16 {
    TcpListener::bind("127.0.0.1:0").await.unwrap().local_addr().unwrap().port()
}

impl Service {
    pub async fn new(kind: &'static str) -> Self {
        let folder = TempDir::new().unwrap();
        let port = free_port().await;
        let monitoring_port = free_port().await;
        let mut service = Self { kind, folder, port, monitoring_port, child: None };
        service.start().await;
        service
    }

    /// Starts the server on its own port and data, and waits until it accepts connections.
    pub async fn start(&mut self) {
        let mut command = Command::new(concat!(env!("CARGO_MANIFEST_DIR"), "/tests/cluster/service"));
        command
            .arg(self.kind)
            .arg(self.folder.path())
            .args([self.port, self.monitoring_port].map(|port| port.to_string()));
        self.child =
            Some(command.stdout(Stdio::null()).stderr(Stdio::null()).kill_on_drop(true).spawn().unwrap());
        eventually(async || match self.kind {
            "postgres" => connect(&self.url()).await.ok().map(drop),
            _ => TcpStream::connect(("127.0.0.1", self.port)).await.ok().map(drop),
        })
        .await;
    }

    /// Stops the server as a crash would. PostgreSQL has to replay its log afterwards.
    pub async fn stop(&mut self) {
        let mut child = self.child.take().unwrap();
        signal(&child, if self.kind == "postgres" { Signal::QUIT } else { Signal::KILL });
        soon(child.wait()).await.unwrap();
    }

    pub fn ca_file(&self) -> String {
        self.folder.path().join("ca.pem").display().to_string()
    }

    pub fn url(&self) -> String {
        match self.kind {
            "postgres" => format!(
                "postgres://greenroom:store%2Fsecret@localhost:{}/postgres?sslmode=verify-full&sslrootcert={}",
                self.port,
                self.ca_file()
            ),
            _ => format!("tls://greenroom:bus%2Fsecret@127.0.0.1:{}", self.port),
        }
    }

    /// How many bytes have been published to NATS.
    pub async fn traffic(&self) -> u64 {
        let stats =
            http().get(format!("http://127.0.0.1:{}/varz", self.monitoring_port)).send().await.unwrap();
        stats.json::<Value>().await.unwrap()["in_bytes"].as_u64().unwrap()
    }
}

/// The two services that a cluster needs.
pub struct Services {
    pub postgres: Service,
    pub nats: Service,
}

impl Services {
    pub async fn start() -> Self {
        let (postgres, nats) = tokio::join!(Service::new("postgres"), Service::new("nats"));
        Self { postgres, nats }
    }

    /// The environment variables that make a server a node of this cluster.
    pub fn variables(&self) -> EnvVars {
        [(STORE_URL, self.postgres.url()), (NATS_URL, self.nats.url()), (NATS_CA_FILE, self.nats.ca_file())]
            .into()
    }

    /// Starts the services, and then three nodes at once, on a database that has no tables yet.
    pub async fn with_three_nodes(config: &str) -> (Self, [Greenroom; 3]) {
        let services = Self::start().await;
        let nodes = join_all((0..3).map(|_| Greenroom::start_with(config, services.variables()))).await;
        (services, nodes.try_into().ok().unwrap())
    }

    /// Starts three nodes with a fake chat provider. Also returns a conversation that the first node hosts.
    pub async fn with_upstream(settings: &str) -> (Self, [Greenroom; 3], Upstream, String) {
        let upstream = Upstream::start().await;
        let config = format!("{settings}\n{}[providers.sim]\napi = 'sim'", provider("chat", &upstream.url));
        let (services, nodes) = Self::with_three_nodes(&config).await;
        let conversation = nodes[0].create(serde_json::json!({})).await;
        (services, nodes, upstream, conversation)
    }

    /// Starts three nodes with the simulator as an agent. Also returns a conversation that the first node
    /// hosts.
    pub async fn with_agent(api: &str) -> (Self, [Greenroom; 3], Child, String) {
        let sim = &mut command(&std::env::temp_dir(), &["sim", "--listen", "127.0.0.1:0"]);
        let (sim, url, _) = listening(sim, "http").await;
        let config = format!("[providers.p]\napi = '{api}'\nbase_url = '{url}'");
        let (services, nodes) = Self::with_three_nodes(&config).await;
        let conversation = nodes[0].create(serde_json::json!({})).await;
        (services, nodes, sim, conversation)
    }
}

impl Greenroom {
    /// The status of `/healthz` with this `query`.
    pub async fn health(&self, query: &str) -> u16 {
        reply(http().get(format!("{}/healthz{query}", self.url))).await.0
    }

    pub async fn until_ready(&self, is_ready: bool) {
        eventually(async || ((self.health("?ready").await == 200) == is_ready).then_some(())).await;
    }

    /// Waits until this node has `count` conversations loaded.
    pub async fn until_hosting(&self, count: u64) {
        eventually(async || (self.get("/api/load").await["loaded"] == count).then_some(())).await;
    }
}

/// A TCP proxy between one node and a service, with which a test can partition the network.
pub struct NetworkLink {
    pub port: u16,
    is_connected: watch::Sender<bool>,
}

impl NetworkLink {
    pub async fn to(service: &Service) -> Self {
        let listener = TcpListener::bind("127.0.0.1:0").await.unwrap();
        let target = service.port;
        let port = listener.local_addr().unwrap().port();
        let (is_connected, state) = watch::channel(true);
        tokio::spawn(async move {
            while let Ok((mut node_side, _)) = listener.accept().await {
                let mut service_side = TcpStream::connect(("127.0.0.1", target)).await.unwrap();
                let mut state = state.clone();
                tokio::spawn(async move {
                    tokio::select! {
                        biased;
                        _ = state.wait_for(|is_connected| !is_connected) => {}
                        _ = tokio::io::copy_bidirectional(&mut node_side, &mut service_side) => return,
                    }
                    std::future::pending::<()>().await;
                });
            }
        });
        Self { port, is_connected }
    }

    /// Cuts or restores the link. A cut leaves every connection open but silent for good, as when packets are
    /// lost. Only connections that are made after the link is restored work again.
    pub fn set_connected(&self, is_connected: bool) {
        self.is_connected.send_replace(is_connected);
    }
}
