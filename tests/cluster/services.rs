//! A PostgreSQL and a NATS for one test, which it may stop and start.

use std::process::Stdio;

use futures_util::future::join_all;
use rustix::process::Signal;
use serde_json::Value;
use tempfile::TempDir;
use tokio::net::{TcpListener, TcpStream};
use tokio::process::{Child, Command};
use tokio::sync::watch;

use crate::support::*;

pub struct Service {
    kind: &'static str,
    pub folder: TempDir,
    pub port: u16,
    monitoring: u16,
    child: Option<Child>,
}

pub async fn free_port() -> u16 {
    TcpListener::bind("127.0.0.1:0").await.unwrap().local_addr().unwrap().port()
}

impl Service {
    pub async fn new(kind: &'static str) -> Self {
        let (folder, port, monitoring) = (TempDir::new().unwrap(), free_port().await, free_port().await);
        let mut service = Self { kind, folder, port, monitoring, child: None };
        service.start().await;
        service
    }

    pub async fn start(&mut self) {
        let mut command = Command::new(concat!(env!("CARGO_MANIFEST_DIR"), "/tests/cluster/service"));
        command
            .arg(self.kind)
            .arg(self.folder.path())
            .args([self.port, self.monitoring].map(|port| port.to_string()));
        self.child =
            Some(command.stdout(Stdio::null()).stderr(Stdio::null()).kill_on_drop(true).spawn().unwrap());
        eventually(async || match self.kind {
            "postgres" => connect(&self.url()).await.ok().map(drop),
            _ => TcpStream::connect(("127.0.0.1", self.port)).await.ok().map(drop),
        })
        .await
    }

    /// As in a crash. PostgreSQL has to replay its log afterwards.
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
        let figures = http().get(format!("http://127.0.0.1:{}/varz", self.monitoring)).send().await.unwrap();
        figures.json::<Value>().await.unwrap()["in_bytes"].as_u64().unwrap()
    }
}

pub struct Services {
    pub postgres: Service,
    pub nats: Service,
}

impl Services {
    pub async fn start() -> Self {
        let (postgres, nats) = tokio::join!(Service::new("postgres"), Service::new("nats"));
        Self { postgres, nats }
    }

    pub fn variables(&self) -> Variables {
        [(STORE_URL, self.postgres.url()), (NATS_URL, self.nats.url()), (NATS_CA_FILE, self.nats.ca_file())]
            .into()
    }

    /// They start together, on a database that has no tables yet.
    pub async fn with_three_nodes(config: &str) -> (Self, [Greenroom; 3]) {
        let services = Self::start().await;
        let nodes = join_all((0..3).map(|_| Greenroom::start_with(config, services.variables()))).await;
        (services, nodes.try_into().ok().unwrap())
    }

    /// With a chat provider that the test plays, and a conversation that the first node hosts.
    pub async fn with_upstream(settings: &str) -> (Self, [Greenroom; 3], Upstream, String) {
        let upstream = Upstream::start().await;
        let config = format!("{settings}\n{}[providers.sim]\napi = 'sim'", provider("chat", &upstream.url));
        let (services, nodes) = Self::with_three_nodes(&config).await;
        let conversation = nodes[0].create(serde_json::json!({})).await;
        (services, nodes, upstream, conversation)
    }

    /// With the simulator as an agent, and a conversation that the first node hosts.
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
    pub async fn health(&self, query: &str) -> u16 {
        reply(http().get(format!("{}/healthz{query}", self.url))).await.0
    }

    pub async fn until_ready(&self, is_ready: bool) {
        eventually(async || ((self.health("?ready").await == 200) == is_ready).then_some(())).await
    }

    pub async fn until_hosting(&self, count: u64) {
        eventually(async || (self.get("/api/load").await["loaded"] == count).then_some(())).await
    }
}

/// One node's way to a service. Cutting it silences the connections so far, and new ones until it is mended.
pub struct Cable {
    pub port: u16,
    is_whole: watch::Sender<bool>,
}

impl Cable {
    pub async fn to(service: &Service) -> Self {
        let (listener, target) = (TcpListener::bind("127.0.0.1:0").await.unwrap(), service.port);
        let (port, (is_whole, state)) = (listener.local_addr().unwrap().port(), watch::channel(true));
        tokio::spawn(async move {
            while let Ok((mut near, _)) = listener.accept().await {
                let (mut far, mut state) =
                    (TcpStream::connect(("127.0.0.1", target)).await.unwrap(), state.clone());
                tokio::spawn(async move {
                    tokio::select! {
                        biased;
                        _ = state.wait_for(|is_whole| !is_whole) => {}
                        _ = tokio::io::copy_bidirectional(&mut near, &mut far) => return,
                    }
                    std::future::pending().await
                });
            }
        });
        Self { port, is_whole }
    }

    pub fn set_whole(&self, is_whole: bool) {
        self.is_whole.send_replace(is_whole);
    }
}
