//! Which provider a user's new conversations get.

use reqwest::Method;
use serde_json::{Value, json};

use crate::support::*;

const SIMULATORS: &str = "[providers.b]\napi = \"sim\"\nmodels = \"x, y, x\"\n[providers.c]\napi = \"sim\"\n";

/// The provider that a new conversation gets.
async fn default(server: &Greenroom) -> Value {
    server.get(&server.create(json!({})).await).await["provider"].clone()
}

#[tokio::test]
async fn the_first_ping_that_is_answered_moves_the_default_once_and_no_conversation() {
    let upstream = Upstream::start().await;
    let server = Greenroom::start(&(provider("chat", &upstream.url) + SIMULATORS)).await;
    let running = server.create(json!({})).await;
    let refuse = async { upstream.next().await.reply(401, json!({})).await };
    tokio::join!(server.post("/api/providers/p/ping", json!({})), refuse);
    for provider in ["c", "b"] {
        server.post(&format!("/api/providers/{provider}/ping"), json!({})).await;
        assert_eq!(default(&server).await, "c");
    }
    assert_eq!(server.get(&running).await["provider"], "p");
    let choices = server.get("/api/providers").await["choices"].clone();
    let models: Vec<_> = choices.as_array().unwrap().iter().map(|choice| &choice["model"]).collect();
    assert_eq!(models, ["x", "y", "sim", "m"]);
}

#[tokio::test]
async fn a_stale_default_is_repaired_and_the_repair_is_stored() {
    let mut server = Greenroom::start(SIMULATORS).await;
    reply(server.request(Method::PUT, "/api/providers/default").json(&json!({"provider": "c"}))).await;
    assert_eq!(default(&server).await, "c");
    for config in ["[providers.b]\napi = \"sim\"", SIMULATORS] {
        std::fs::write(server.path("greenroom.toml"), config).unwrap();
        server.restart().await;
        assert_eq!(default(&server).await, "b");
    }
}
