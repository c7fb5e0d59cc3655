//! Runs the real binary, and calls a running server's API. A "conversation" here is its API path.

use std::path::{Path, PathBuf};
use std::process::{ExitStatus, Stdio};
use std::sync::Arc;

use reqwest::{Method, RequestBuilder};
use rustix::process::{Pid, Signal, kill_process};
use serde_json::{Value, json};
use tempfile::TempDir;
use tokio::io::{AsyncBufReadExt, AsyncWriteExt, BufReader};
use tokio::process::{Child, Command};

use super::{EnvVars, Events, NATS_URL, eventually, soon, store_variables};

/// The owner's token on every test server.
pub const TOKEN: &str = "test-owner-token";

/// Prepares to run the binary, with `home` as its home folder and none of this process's environment.
pub fn command(home: &Path, arguments: &[&str]) -> Command {
    let mut command = Command::new(env!("CARGO_BIN_EXE_greenroom"));
    command.args(arguments).env_clear().env("HOME", home).current_dir(home).kill_on_drop(true);
    command.stdin(Stdio::piped()).stdout(Stdio::piped()).stderr(Stdio::piped());
    command
}

/// The exit status and output of a command that has ended.
#[derive(Debug)]
pub struct CommandOutput {
    pub code: Option<i32>,
    pub stdout: String,
    pub stderr: String,
}

/// Runs `command` to its end, with `input` on its stdin.
pub async fn run(command: &mut Command, input: &str) -> CommandOutput {
    let mut child = command.spawn().unwrap();
    // A command may exit without reading its input, so a failed write is no error.
    let _ = soon(child.stdin.take().unwrap().write_all(input.as_bytes())).await;
    finished(child).await
}

/// Waits for `child` to exit, and collects its output.
pub async fn finished(child: Child) -> CommandOutput {
    let output = soon(child.wait_with_output()).await.unwrap();
    let text = |bytes| String::from_utf8(bytes).unwrap();
    CommandOutput { code: output.status.code(), stdout: text(output.stdout), stderr: text(output.stderr) }
}

/// Runs `greenroom bench`, and checks that its exit status agrees with its report. Returns the JSON report
/// too.
pub async fn bench(home: &Path, flags: &str) -> (CommandOutput, Value) {
    let mut bench = command(home, &["bench", "--json", "report.json"]);
    bench
        .args(shlex::split(flags).unwrap())
        .env("GREENROOM_TOKEN", TOKEN)
        .env("PATH", std::env::var_os("PATH").unwrap());
    let ran = run(&mut bench, "").await;
    let report: Value = std::fs::read_to_string(home.join("report.json"))
        .unwrap()
        .parse()
        .unwrap_or_else(|_| panic!("{ran:?}"));
    assert_eq!(
        ["pass", "miss", "invalid"][ran.code.unwrap() as usize],
        report["verdict"]["outcome"],
        "{ran:?}"
    );
    (ran, report)
}

pub fn signal(child: &Child, signal: Signal) {
    kill_process(Pid::from_raw(child.id().unwrap() as i32).unwrap(), signal).unwrap();
}

/// Starts a server, and reads its stdout up to the line that contains `last`. Returns the process, the URL
/// that it printed, and all that was read.
pub async fn listening(command: &mut Command, last: &str) -> (Child, String, String) {
    let mut child = command.spawn().unwrap();
    let mut stdout = BufReader::new(child.stdout.take().unwrap());
    let mut greeting = String::new();
    soon(async {
        while !greeting.contains(last) {
            assert_ne!(stdout.read_line(&mut greeting).await.unwrap(), 0, "it exited after: {greeting}");
        }
    })
    .await;
    let url = greeting.split_whitespace().find(|word| word.starts_with("http://")).unwrap();
    (child, url.trim_end_matches('/').to_owned(), greeting.clone())
}

/// An HTTP client that follows no redirect and uses no proxy.
pub fn http() -> reqwest::Client {
    reqwest::Client::builder()
        .redirect(reqwest::redirect::Policy::none())
        .no_proxy()
        .tls_certs_only([])
        .build()
        .unwrap()
}

/// The config table of a provider named `p`, whose only model is `m`.
pub fn provider(api: &str, url: &str) -> String {
    format!("[providers.p]\napi = \"{api}\"\nbase_url = \"{url}\"\nmodels = [\"m\"]\n")
}

/// A running server, which is killed when this is dropped. Requests carry the owner's token unless their
/// method's name ends in `_as`.
pub struct Greenroom {
    pub child: Child,
    pub url: String,
    /// Has the config file `greenroom.toml`, the data folder `data`, and the server's stderr as `log`.
    pub home: Arc<TempDir>,
    /// The environment variables that choose the store and the cluster.
    pub variables: EnvVars,
    /// In a cluster, a second node on which conversations are created, so that every request crosses the bus.
    hosting_node: Option<Box<Greenroom>>,
    http: reqwest::Client,
}

impl Greenroom {
    /// Starts a server with the TOML `config`, on the store that this test run uses.
    pub async fn start(config: &str) -> Self {
        let mut server = Self::start_with(config, store_variables().await).await;
        if server.variables.contains_key(NATS_URL) {
            let hosting_node = Self::start_in(server.home.clone(), server.variables.clone()).await;
            server.hosting_node = Some(hosting_node.into());
        }
        server
    }

    /// Starts one server with the TOML `config` and exactly these environment `variables`.
    pub async fn start_with(config: &str, variables: EnvVars) -> Self {
        let home = TempDir::new().unwrap();
        std::fs::write(home.path().join("greenroom.toml"), config).unwrap();
        Self::start_in(Arc::new(home), variables).await
    }

    async fn start_in(home: Arc<TempDir>, variables: EnvVars) -> Self {
        let log = std::fs::File::options().create(true).append(true).open(home.path().join("log")).unwrap();
        let mut serve = Self::serve_command(home.path(), "127.0.0.1:0");
        let (child, url, _) = listening(serve.envs(&variables).stderr(log), "greenroom chat").await;
        Self { child, url, home, variables, hosting_node: None, http: http() }
    }

    pub fn serve_command(home: &Path, listen: &str) -> Command {
        let mut serve = command(home, &["serve", "--config", "greenroom.toml", "--data-dir", "data"]);
        serve.args(["--listen", listen, "--workers", "2"]).env("GREENROOM_ADMIN_TOKEN", TOKEN);
        serve.env("RUST_LOG", "greenroom=debug").env("OTHER_KEY", "a-provider-key");
        serve
    }

    pub fn chat_command(&self, arguments: &[&str]) -> Command {
        let mut chat = command(self.home.path(), &["chat", "--url", &self.url]);
        chat.args(arguments).env("GREENROOM_TOKEN", TOKEN);
        chat
    }

    /// The path of a file in the server's home folder.
    pub fn path(&self, name: &str) -> PathBuf {
        self.home.path().join(name)
    }

    pub async fn exited(&mut self) -> ExitStatus {
        soon(self.child.wait()).await.unwrap()
    }

    /// Kills the server with SIGKILL if it still runs, and starts a new server on the same data.
    pub async fn restart(&mut self) {
        let _ = self.child.kill().await;
        if let Some(hosting_node) = &mut self.hosting_node {
            hosting_node.child.kill().await.unwrap();
            Box::pin(hosting_node.take_over()).await;
        }
        *self = Self {
            hosting_node: self.hosting_node.take(),
            ..Self::start_in(self.home.clone(), self.variables.clone()).await
        };
    }

    /// Restarts this killed node without waiting for its lease to expire, and waits until the new node has
    /// withdrawn the cards of the turns that were left open.
    async fn take_over(&mut self) {
        let mut database = self.database().await;
        sqlx::query("DELETE FROM nodes").execute(&mut database).await.unwrap();
        let mut cards_of_open_turns = async || {
            let query =
                "SELECT p.id::text FROM pending p JOIN messages m USING (conversation) WHERE is_open = 1";
            sqlx::query_scalar::<_, String>(query).fetch_all(&mut database).await.unwrap()
        };
        let left = cards_of_open_turns().await;
        self.restart().await;
        eventually(async || cards_of_open_turns().await.iter().all(|id| !left.contains(id)).then_some(()))
            .await;
    }

    pub fn request(&self, method: Method, path: &str) -> RequestBuilder {
        self.request_as(TOKEN, method, path)
    }

    /// Returns the JSON at `path`, and asserts that the status is 200.
    pub async fn get(&self, path: &str) -> Value {
        let (status, body) = reply(self.request(Method::GET, path)).await;
        assert_eq!(status, 200, "{body}");
        body
    }

    /// Returns the status and the body, whether or not the request succeeds.
    pub async fn post(&self, path: &str, body: Value) -> (u16, Value) {
        reply(self.request(Method::POST, path).json(&body)).await
    }

    /// Returns the body, and asserts that the status is 200.
    pub async fn patch(&self, path: &str, body: Value) -> Value {
        let (status, body) = reply(self.request(Method::PATCH, path).json(&body)).await;
        assert_eq!(status, 200, "{body}");
        body
    }

    /// Adds a member, and returns their token.
    pub async fn add_user(&self, name: &str) -> String {
        let (status, added) = self.post("/api/users", json!({"name": name, "role": "member"})).await;
        assert_eq!(status, 201, "{added}");
        added["token"].as_str().unwrap().into()
    }

    pub fn request_as(&self, token: &str, method: Method, path: &str) -> RequestBuilder {
        self.http.request(method, format!("{}{path}", self.url)).bearer_auth(token)
    }

    /// Sends a JSON `body` with `token`, and returns the status and the response's body.
    pub async fn call_as(&self, token: &str, method: Method, path: &str, body: Value) -> (u16, Value) {
        reply(self.request_as(token, method, path).json(&body)).await
    }

    pub async fn share(&self, conversation: &str, user: &str, role: &str) {
        let (status, body) = self
            .call_as(TOKEN, Method::PUT, &format!("{conversation}/members/{user}"), json!({"role": role}))
            .await;
        assert_eq!(status, 200, "{body}");
    }

    pub async fn delete(&self, path: &str) {
        let (status, body) = reply(self.request(Method::DELETE, path)).await;
        assert_eq!(status, 204, "{body}");
    }

    /// Creates a conversation with `token`, and runs one simulated turn for each of `texts`. Returns its
    /// path.
    pub async fn create_with_turns_as(&self, token: &str, texts: impl IntoIterator<Item = String>) -> String {
        let (status, created) = self.call_as(token, Method::POST, "/api/conversations", json!({})).await;
        assert_eq!(status, 201, "{created}");
        let conversation = format!("/api/conversations/{}", created["id"].as_str().unwrap());
        for text in texts {
            let request = self.request_as(token, Method::POST, &format!("{conversation}/messages"));
            let body = json!({"text": format!("tokens=1 ttft_ms=0\n{text}")});
            super::done_text(&Events::open(request.json(&body)).await.rest().await);
        }
        conversation
    }

    pub async fn metrics(&self) -> String {
        let response = soon(self.request(Method::GET, "/metrics").send()).await.unwrap();
        soon(response.text()).await.unwrap()
    }

    /// Creates a conversation, and returns its path.
    pub async fn create(&self, settings: Value) -> String {
        self.create_at("/api/conversations", settings).await
    }

    /// Creates a conversation by posting to `path`, such as that of a fork or a thread.
    pub async fn create_at(&self, path: &str, settings: Value) -> String {
        let (status, body) = self.hosting_node.as_deref().unwrap_or(self).post(path, settings).await;
        assert_eq!(status, 201, "{body}");
        format!("/api/conversations/{}", body["id"].as_str().unwrap())
    }

    /// Prepares the request that sends a user message.
    pub fn message(&self, conversation: &str, body: Value) -> RequestBuilder {
        self.request(Method::POST, &format!("{conversation}/messages")).json(&body)
    }

    /// Sends a user message, and returns its turn's id once the message is acknowledged.
    pub async fn send(&self, conversation: &str, text: &str) -> Value {
        let (status, body) = reply(self.message(conversation, json!({"text": text}))).await;
        assert_eq!(status, 202, "{body}");
        body["turn"].clone()
    }

    /// Sends a user message, and returns the stream of its turn's events.
    pub async fn stream(&self, conversation: &str, text: &str) -> Events {
        Events::open(self.message(conversation, json!({"text": text}))).await
    }

    /// Sends a user message, and returns all the events of its turn.
    pub async fn turn(&self, conversation: &str, text: &str) -> Vec<Value> {
        self.stream(conversation, text).await.rest().await
    }

    /// Subscribes to a conversation's events, from `cursor` or else from a snapshot.
    pub async fn follow(&self, conversation: &str, cursor: Option<&Value>) -> Events {
        let mut request = self.request(Method::GET, &format!("{conversation}/events"));
        if let Some(cursor) = cursor {
            request = request.header("last-event-id", cursor.to_string());
        }
        Events::open(request).await
    }

    /// Each message's status and text, as `status: text`.
    pub async fn transcript(&self, conversation: &str) -> Vec<String> {
        let line = |m: &Value| format!("{}: {}", m["status"].as_str().unwrap(), m["text"].as_str().unwrap());
        self.get(conversation).await["messages"].as_array().unwrap().iter().map(line).collect()
    }
}

/// Sends `request`. Returns the status, and the body as JSON or else null.
pub async fn reply(request: RequestBuilder) -> (u16, Value) {
    let response = soon(request.send()).await.unwrap();
    (response.status().as_u16(), soon(response.json()).await.unwrap_or_default())
}
