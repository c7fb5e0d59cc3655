//! Changing a provider that an admin has added.

use reqwest::Method;
use serde_json::{Value, json};

use super::listed;
use crate::support::*;

async fn put(server: &Greenroom, settings: Value) -> u16 {
    server.call_as(TOKEN, Method::PUT, "/api/providers/added", settings).await.0
}

#[tokio::test]
async fn a_setting_that_is_left_out_keeps_its_value() {
    let upstream = Upstream::start().await;
    let mut server = Greenroom::start("").await;
    let ben = server.add_user("ben").await;
    assert_eq!(put(&server, json!({"api_key": "old"})).await, 400);
    let settings = json!({
        "api": "chat", "base_url": upstream.url, "api_key": "old", "models": ["m"], "allow": ["ana"],
        "extra_body": {"seed": 7}, "max_concurrency": 3,
    });
    assert_eq!(put(&server, settings).await, 204);
    assert_eq!(put(&server, json!({"api_key": "new"})).await, 204);
    assert_eq!(put(&server, json!({"api": "chat", "base_url": upstream.url, "allow": null})).await, 204);
    assert_eq!(put(&server, json!({"base_url": format!("{}/moved", upstream.url)})).await, 400);
    server.restart().await;

    let conversation = server.create(json!({"provider": "added"})).await;
    let (sent, _) = upstream.serve(server.message(&conversation, json!({"text": "hi"})), "ok").await;
    assert_eq!(sent.headers["authorization"], "Bearer new");
    assert_eq!((&sent.body["model"], &sent.body["seed"]), (&json!("m"), &json!(7)));
    let limit = async || server.get("/api/load").await["providers"][1]["max_concurrency"].take();
    assert_eq!((listed(&server, &ben, "/api/providers", "providers").await, limit().await), (1, json!(3)));

    assert_eq!(put(&server, json!({"allow": "everyone", "max_concurrency": null})).await, 204);
    assert_eq!((listed(&server, &ben, "/api/providers", "providers").await, limit().await), (2, Value::Null));
}

#[tokio::test]
async fn settings_that_cannot_be_read_are_not_replaced_without_allow() {
    let upstream = Upstream::start().await;
    let mut server = Greenroom::start("").await;
    let mut settings = json!({"api": "chat", "base_url": upstream.url, "models": ["m"]});
    assert_eq!(put(&server, settings.clone()).await, 204);
    server.variables.insert("GREENROOM_SECRET_KEY", "another key".into());
    server.restart().await;
    assert_eq!(put(&server, settings.clone()).await, 400);
    settings["allow"] = json!(["ana"]);
    assert_eq!(put(&server, settings).await, 204);
}

#[tokio::test]
async fn changing_an_agent_into_an_llm_does_not_open_it_to_everyone_unasked() {
    let upstream = Upstream::start().await;
    let server = Greenroom::start("").await;
    assert_eq!(put(&server, json!({"api": "runs", "base_url": upstream.url, "models": ["m"]})).await, 204);
    assert_eq!(put(&server, json!({"api": "chat"})).await, 400);
    assert_eq!(put(&server, json!({"api": "chat", "allow": []})).await, 204);
}
