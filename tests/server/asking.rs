//! Agents that act without asking: how they are refused, stopped and reported.

mod squilla;

use reqwest::Method;
use serde_json::{Value, json};

use crate::agents::{APIS, Simulated, on_each};
use crate::support::*;

/// The audit log's entries about steps that ran without an approval.
async fn unasked_entries(server: &Greenroom) -> Vec<Value> {
    let log = server.get("/api/audit").await;
    log["entries"].as_array().unwrap().iter().filter(|entry| entry["act"] == "unasked").cloned().collect()
}

#[tokio::test]
async fn a_step_under_a_rule_with_no_approval_fails_the_turn_and_is_audited() {
    for list in ["ask", "deny"] {
        on_each(&APIS, async |api| {
            let settings = format!("unattended = true\napprovals.{list} = [\"echo 2\"]");
            let server = &Simulated::start(api, &settings).await.server;
            let conversation = server.create(json!({})).await;
            done_text(&server.turn(&conversation, "tool=1 tokens=1").await);
            assert!(unasked_entries(server).await.is_empty());

            // The agent would go on for ever, so this ends only if its run is stopped.
            let events = server.turn(&conversation, "tool=2 fail=stall").await;
            let error = &answer(&events)["error"];
            assert_eq!(error["kind"], "policy", "{api}");
            assert_mentions(error["message"].as_str().unwrap(), &["without asking", list, "echo 2"]);
            let [entry] = &unasked_entries(server).await[..] else { panic!("{api}: not one entry") };
            assert_eq!(entry["subject"], "p");
            let id = conversation.rsplit('/').next().unwrap();
            assert_mentions(entry["detail"].as_str().unwrap(), &["owner", id, "echo 2"]);
            done_text(&server.turn(&conversation, "tokens=1").await);
        })
        .await;
    }
}

#[tokio::test]
async fn the_gateway_is_watched_too_and_only_admins_see_the_warning_even_after_a_restart() {
    let settings = "allow = \"everyone\"\napprovals.ask = [\"echo *\"]";
    let Simulated { server, .. } = &mut Simulated::start("runs", settings).await;
    let ana = server.add_user("ana").await;
    assert_eq!(server.get("/api/providers").await["providers"][0]["unasked"], Value::Null);
    let call = json!({"model": "p", "messages": [{"role": "user", "content": "tool=1 tokens=1"}]});
    let (status, error) = server.call_as(&ana, Method::POST, "/v1/chat/completions", call).await;
    assert!(status >= 400);
    assert_mentions(&error.to_string(), &["without asking"]);

    server.restart().await;
    let warning = &server.get("/api/providers").await["providers"][0]["unasked"];
    assert_mentions(warning["detail"].as_str().unwrap(), &["ana", "echo 1"]);
    let (_, hers) = server.call_as(&ana, Method::GET, "/api/providers", Value::Null).await;
    assert_eq!((&hers["providers"][0]["id"], &hers["providers"][0]["unasked"]), (&json!("p"), &Value::Null));
}
