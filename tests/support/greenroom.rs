use std::path::{Path, PathBuf};
use std::process::{ExitStatus, Stdio};
use std::sync::Arc;

use reqwest::{Method, RequestBuilder};
use rustix::process::{Pid, Signal, kill_process};
use serde_json::{Value, json};
use tempfile::TempDir;
use tokio::io::{AsyncBufReadExt, AsyncWriteExt, BufReader};
use tokio::process::{Child, Command};

use super::{Events, NATS_URL, Variables, chosen_store, eventually, soon};

pub const TOKEN: &str = "test-owner-token";

/// The binary, with `home` as its home folder and nothing else from this environment.
pub fn command(home: &Path, arguments: &[&str]) -> Command {
    let mut command = Command::new(env!("CARGO_BIN_EXE_greenroom"));
    command.args(arguments).env_clear().env("HOME", home).current_dir(home).kill_on_drop(true);
    command.stdin(Stdio::piped()).stdout(Stdio::piped()).stderr(Stdio::piped());
    command
}

#[derive(Debug)]
pub struct Ran {
    pub code: Option<i32>,
    pub stdout: String,
    pub stderr: String,
}

pub async fn run(command: &mut Command, input: &str) -> Ran {
    let mut child = command.spawn().unwrap();
    // The command may rightly exit without reading.
    let _ = child.stdin.take().unwrap().write_all(input.as_bytes()).await;
    finished(child).await
}

pub async fn finished(child: Child) -> Ran {
    let output = soon(child.wait_with_output()).await.unwrap();
    let text = |bytes| String::from_utf8(bytes).unwrap();
    Ran { code: output.status.code(), stdout: text(output.stdout), stderr: text(output.stderr) }
}

/// Runs `greenroom bench`, and checks that its exit status agrees with its report.
pub async fn bench(home: &Path, flags: &str) -> (Ran, Value) {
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

/// Starts a server, and returns it with its URL and what it printed up to the line with `last`.
pub async fn listening(command: &mut Command, last: &str) -> (Child, String, String) {
    let mut child = command.spawn().unwrap();
    let (mut stdout, mut greeting) = (BufReader::new(child.stdout.take().unwrap()), String::new());
    while !greeting.contains(last) {
        assert_ne!(soon(stdout.read_line(&mut greeting)).await.unwrap(), 0, "it exited after: {greeting}");
    }
    let url = greeting.split_whitespace().find(|word| word.starts_with("http://")).unwrap();
    (child, url.trim_end_matches('/').to_owned(), greeting.clone())
}

pub fn http() -> reqwest::Client {
    reqwest::Client::builder()
        .redirect(reqwest::redirect::Policy::none())
        .no_proxy()
        .tls_certs_only([])
        .build()
        .unwrap()
}

/// The table of a provider named `p`, whose one model is `m`.
pub fn provider(api: &str, url: &str) -> String {
    format!("[providers.p]\napi = \"{api}\"\nbase_url = \"{url}\"\nmodels = [\"m\"]\n")
}

pub struct Greenroom {
    pub child: Child,
    pub url: String,
    pub home: Arc<TempDir>,
    pub variables: Variables,
    /// In a cluster, the node on which this one's conversations are created.
    afar: Option<Box<Greenroom>>,
    http: reqwest::Client,
}

impl Greenroom {
    pub async fn start(config: &str) -> Self {
        let mut server = Self::start_with(config, chosen_store().await).await;
        if server.variables.contains_key(NATS_URL) {
            let afar = Self::start_in(server.home.clone(), server.variables.clone()).await;
            server.afar = Some(afar.into());
        }
        server
    }

    pub async fn start_with(config: &str, variables: Variables) -> Self {
        let home = TempDir::new().unwrap();
        std::fs::write(home.path().join("greenroom.toml"), config).unwrap();
        Self::start_in(Arc::new(home), variables).await
    }

    async fn start_in(home: Arc<TempDir>, variables: Variables) -> Self {
        let log = std::fs::File::options().create(true).append(true).open(home.path().join("log")).unwrap();
        let mut serve = Self::serve_command(home.path(), "127.0.0.1:0");
        let (child, url, _) = listening(serve.envs(&variables).stderr(log), "greenroom chat").await;
        Self { child, url, home, variables, afar: None, http: http() }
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

    pub fn path(&self, name: &str) -> PathBuf {
        self.home.path().join(name)
    }

    pub async fn exited(&mut self) -> ExitStatus {
        soon(self.child.wait()).await.unwrap()
    }

    /// `kill -9` if it is still running, then a new server on the same data.
    pub async fn restart(&mut self) {
        let _ = self.child.kill().await;
        if let Some(afar) = &mut self.afar {
            afar.child.kill().await.unwrap();
            Box::pin(afar.take_over()).await;
        }
        *self = Self {
            afar: self.afar.take(),
            ..Self::start_in(self.home.clone(), self.variables.clone()).await
        };
    }

    /// What a cluster does some seconds after its nodes have died: a new one closes what they left open.
    async fn take_over(&mut self) {
        let mut database = self.database().await;
        sqlx::query("DELETE FROM nodes").execute(&mut database).await.unwrap();
        let mut requests_of_turns = async || {
            let query =
                "SELECT p.id::text FROM pending p JOIN messages m USING (conversation) WHERE is_open = 1";
            sqlx::query_scalar::<_, String>(query).fetch_all(&mut database).await.unwrap()
        };
        let left = requests_of_turns().await;
        self.restart().await;
        eventually(async || requests_of_turns().await.iter().all(|id| !left.contains(id)).then_some(()))
            .await;
    }

    pub fn request(&self, method: Method, path: &str) -> RequestBuilder {
        self.request_as(TOKEN, method, path)
    }

    pub async fn get(&self, path: &str) -> Value {
        let (status, body) = reply(self.request(Method::GET, path)).await;
        assert_eq!(status, 200, "{body}");
        body
    }

    pub async fn post(&self, path: &str, body: Value) -> (u16, Value) {
        reply(self.request(Method::POST, path).json(&body)).await
    }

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

    /// Returns the path of a new conversation of `token`'s, with one turn of the simulator for each of `texts`.
    pub async fn filled_as(&self, token: &str, texts: impl IntoIterator<Item = String>) -> String {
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
        self.request(Method::GET, "/metrics").send().await.unwrap().text().await.unwrap()
    }

    /// Returns the new conversation's path.
    pub async fn create(&self, settings: Value) -> String {
        self.create_at("/api/conversations", settings).await
    }

    pub async fn create_at(&self, path: &str, settings: Value) -> String {
        let (status, body) = self.afar.as_deref().unwrap_or(self).post(path, settings).await;
        assert_eq!(status, 201, "{body}");
        format!("/api/conversations/{}", body["id"].as_str().unwrap())
    }

    pub fn message(&self, conversation: &str, body: Value) -> RequestBuilder {
        self.request(Method::POST, &format!("{conversation}/messages")).json(&body)
    }

    /// Returns the turn's id once the message is acknowledged.
    pub async fn send(&self, conversation: &str, text: &str) -> Value {
        let (status, body) = reply(self.message(conversation, json!({"text": text}))).await;
        assert_eq!(status, 202, "{body}");
        body["turn"].clone()
    }

    pub async fn stream(&self, conversation: &str, text: &str) -> Events {
        Events::open(self.message(conversation, json!({"text": text}))).await
    }

    /// Every event of one turn.
    pub async fn turn(&self, conversation: &str, text: &str) -> Vec<Value> {
        self.stream(conversation, text).await.rest().await
    }

    pub async fn follow(&self, conversation: &str, cursor: Option<&Value>) -> Events {
        let request = self.request(Method::GET, &format!("{conversation}/events"));
        Events::open(
            cursor.iter().fold(request, |request, id| request.header("last-event-id", id.to_string())),
        )
        .await
    }

    /// Each message's status and text, as `status: text`.
    pub async fn transcript(&self, conversation: &str) -> Vec<String> {
        let line = |m: &Value| format!("{}: {}", m["status"].as_str().unwrap(), m["text"].as_str().unwrap());
        self.get(conversation).await["messages"].as_array().unwrap().iter().map(line).collect()
    }
}

/// The status, and the JSON body or null.
pub async fn reply(request: RequestBuilder) -> (u16, Value) {
    let response = soon(request.send()).await.unwrap();
    (response.status().as_u16(), response.json().await.unwrap_or_default())
}
