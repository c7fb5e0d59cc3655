//! The four things that call a provider, driven alike.

use std::path::Path;

use futures_util::future::join_all;
use reqwest::{Method, RequestBuilder};
use serde_json::{Value, json};
use tempfile::TempDir;

use crate::support::*;

#[derive(Clone, Copy, Debug)]
pub enum Caller {
    Conversation,
    Gateway,
    Agent,
    Bench,
}

/// Runs `test` for every caller at once.
pub async fn for_each_caller(test: impl AsyncFn(Caller)) {
    join_all(
        [Caller::Conversation, Caller::Gateway, Caller::Agent, Caller::Bench].map(|caller| test(caller)),
    )
    .await;
}

/// A server with `variables` in its environment, whose provider `p` is at `url`.
pub async fn start_server(api: &str, url: &str, variables: &[(&'static str, &str)]) -> Greenroom {
    let mut environment = store_variables().await;
    environment.extend(variables.iter().map(|(name, value)| (*name, value.to_string())));
    Greenroom::start_with(&provider(api, url), environment).await
}

pub fn gateway_call(server: &Greenroom) -> RequestBuilder {
    let body = json!({"model": "p/m", "stream": true, "messages": [{"role": "user", "content": "hi"}]});
    server.request(Method::POST, "/v1/chat/completions").json(&body)
}

impl Caller {
    /// Has `users` take `turns` each against the provider at `url`, and checks that each turn got "Hello." with no
    /// retry that a person would see.
    pub async fn run(self, url: &str, ca_file: &Path, users: usize, turns: usize) {
        let api = match self {
            Self::Conversation | Self::Gateway => "chat",
            Self::Agent => "bridge",
            Self::Bench => return bench(url, ca_file, users, turns).await,
        };
        let server = start_server(api, url, &[("SSL_CERT_FILE", ca_file.to_str().unwrap())]).await;
        let user = async |_| {
            let conversation = server.create(json!({})).await;
            for _ in 0..turns {
                if let Self::Gateway = self {
                    let response = soon(gateway_call(&server).send()).await.unwrap();
                    assert_mentions(&soon(response.text()).await.unwrap(), &["Hello.", "[DONE]"]);
                } else {
                    let events = server.turn(&conversation, "hi").await;
                    assert_eq!(done_text(&events), "Hello.", "{self:?}");
                    assert!(!kinds(&events).contains(&"retrying"), "{self:?}: {events:?}");
                }
            }
        };
        join_all((0..users).map(user)).await;
    }
}

async fn bench(url: &str, ca_file: &Path, users: usize, turns: usize) {
    let home = TempDir::new().unwrap();
    let flags = format!("bench --json report.json --url {url} --model m --users {users} --turns {turns}");
    let mut bench = command(home.path(), &flags.split(' ').collect::<Vec<_>>());
    let ran = run(bench.env("SSL_CERT_FILE", ca_file), "").await;
    let report: Value = std::fs::read_to_string(home.path().join("report.json")).unwrap().parse().unwrap();
    assert_eq!([&report["turns"]["completed"], &report["turns"]["failed"]], [users * turns, 0], "{ran:?}");
}
