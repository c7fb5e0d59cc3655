//! A store written by the released version opens whole.
//!
//! `upgrade/record.py` made the fixtures with the released binary, and says what is in them.

use std::collections::HashMap;

use reqwest::Method;
use serde::Deserialize;
use serde_json::{Value, json};
use sqlx::Connection;
use tempfile::TempDir;
use tokio::process::Child;

use crate::support::*;

/// The JSON file of a fixture.
#[derive(Deserialize)]
struct Recording {
    config: String,
    secret_key: String,
    /// By the name of their holder.
    tokens: HashMap<String, String>,
    /// Paths, by the names that `record.py` gives them.
    conversations: HashMap<String, String>,
    responses: Vec<Response>,
}

/// What the released API answered to one `GET`.
#[derive(Deserialize)]
struct Response {
    #[serde(rename = "as")]
    person: String,
    path: String,
    body: Value,
}

/// Today's server, started on the released store.
struct Upgraded {
    server: Greenroom,
    recording: Recording,
    _simulator: Child,
    _folder: TempDir,
}

impl Upgraded {
    async fn start() -> Self {
        let folder = tempfile::tempdir().unwrap();
        let (store_url, dump, recording) = match std::env::var("TEST_POSTGRES") {
            Ok(server) => (
                new_database(&server).await,
                include_str!("upgrade/postgres.sql"),
                include_str!("upgrade/postgres.json"),
            ),
            Err(_) => {
                let file = folder.path().join("released.db");
                std::fs::write(&file, "").unwrap();
                let url = format!("sqlite://{}", file.display());
                (url, include_str!("upgrade/sqlite.sql"), include_str!("upgrade/sqlite.json"))
            }
        };
        let mut database = connect(&store_url).await.unwrap();
        sqlx::raw_sql(dump).execute(&mut database).await.unwrap();
        database.close().await.unwrap();

        let recording: Recording = serde_json::from_str(recording).unwrap();
        let mut simulate = command(folder.path(), &["sim", "--listen", "127.0.0.1:0"]);
        let (simulator, agent_url, _) = listening(&mut simulate, "http").await;
        let variables = [(STORE_URL, store_url), ("GREENROOM_SECRET_KEY", recording.secret_key.clone())];
        let config = recording.config.replace("AGENT_URL", &agent_url);
        let server = Greenroom::start_with(&config, variables.into()).await;
        Self { server, recording, _simulator: simulator, _folder: folder }
    }

    fn path(&self, conversation: &str) -> &str {
        &self.recording.conversations[conversation]
    }

    /// The response's JSON, or its text if it is not JSON.
    async fn get(&self, person: &str, path: &str) -> Value {
        let request = self.server.request_as(&self.recording.tokens[person], Method::GET, path);
        let response = soon(request.send()).await.unwrap();
        assert_eq!(response.status(), 200, "{person} reads {path}");
        let text = response.text().await.unwrap();
        serde_json::from_str(&text).unwrap_or(Value::String(text))
    }

    /// Every event of one turn of ana's.
    async fn turn(&self, conversation: &str, text: &str) -> Vec<Value> {
        let path = format!("{}/messages", self.path(conversation));
        let request = self.server.request_as(&self.recording.tokens["ana"], Method::POST, &path);
        Events::open(request.json(&json!({"text": text}))).await.rest().await
    }
}

/// Lists where `now` has lost or changed something of `released`. An object may have gained fields.
fn differences(released: &Value, now: &Value, place: &str) -> Vec<String> {
    let mut found = Vec::new();
    match (released, now) {
        (Value::Object(fields), Value::Object(_)) => {
            for (name, value) in fields {
                found.extend(differences(value, &now[name], &format!("{place}.{name}")));
            }
        }
        (Value::Array(items), Value::Array(items_now)) if items.len() == items_now.len() => {
            for (index, item) in items.iter().enumerate() {
                found.extend(differences(item, &now[index], &format!("{place}[{index}]")));
            }
        }
        _ if released != now => found.push(format!("{place} was {released}, and is {now}")),
        _ => {}
    }
    found
}

#[tokio::test]
async fn every_field_and_search_result_of_a_released_store_reads_back_equal() {
    let upgraded = Upgraded::start().await;
    let mut found = Vec::new();
    for Response { person, path, body } in &upgraded.recording.responses {
        let mut now = upgraded.get(person, path).await;
        if path == "/api/audit" {
            // Withdrawing the card that was left open has added an entry.
            let latest = now["entries"].as_array_mut().unwrap().remove(0);
            assert_mentions(latest["detail"].as_str().unwrap(), &["withdrawn, for cy"]);
        }
        found.extend(differences(body, &now, &format!("{person}'s {path}")));
    }
    assert!(found.is_empty(), "{found:#?}");

    let providers = upgraded.get("owner", "/api/providers").await;
    let added = providers["providers"].as_array().unwrap().iter().find(|provider| provider["id"] == "added");
    assert_eq!(added.unwrap()["models"], json!(["kept"]));
    let removed = upgraded.server.request_as(&upgraded.recording.tokens["gone"], Method::GET, "/api/me");
    assert_eq!(reply(removed).await.0, 401);

    // The released version showed ben no decisions, since he owns no conversation.
    let decisions = upgraded.get("ben", "/api/decisions").await["decisions"].clone();
    assert_eq!(
        json!([decisions[0]["by"], decisions[0]["outcome"], decisions[1]]),
        json!(["ben", "once", null])
    );
}

#[tokio::test]
async fn work_that_a_released_server_left_unfinished_is_recovered() {
    let upgraded = Upgraded::start().await;
    let messages = eventually(async || {
        let messages = upgraded.get("cy", upgraded.path("cut")).await["messages"].clone();
        (messages[3]["status"] == "done").then_some(messages)
    })
    .await;
    assert_eq!(messages[1]["status"], "interrupted");
    assert_eq!(messages[1]["text"].as_str().unwrap().trim(), "t1 t2 t3");
    assert_mentions(messages[1]["reasoning"].as_str().unwrap(), &["1", "2"]);
    assert_eq!(json!([messages[2]["text"], messages[3]["text"]]), json!(["tokens=2 queued", "t1 t2."]));

    assert_eq!(upgraded.get("cy", "/api/pending").await["pending"], json!([]));
    assert_eq!(upgraded.get("cy", "/api/decisions").await["decisions"][0]["outcome"], "withdrawn");
    assert_eq!(upgraded.get("cy", upgraded.path("asking")).await["messages"][1]["status"], "interrupted");
}

#[tokio::test]
async fn released_conversations_take_new_turns_and_released_grants_still_apply() {
    let upgraded = Upgraded::start().await;
    for conversation in ["chat", "fork", "thread"] {
        assert_eq!(done_text(&upgraded.turn(conversation, "tokens=2 after the upgrade").await), "t1 t2.");
    }
    eventually(async || {
        let found = upgraded.get("ana", "/api/conversations?q=after+the+upgrade").await;
        (found["conversations"].as_array().unwrap().len() == 3).then_some(())
    })
    .await;

    let events = upgraded.turn("agent", "approve=1 tokens=1").await;
    assert_mentions(done_text(&events), &["was allowed"]);
    assert!(!kinds(&events).contains(&"pending"));
}
