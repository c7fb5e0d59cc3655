//! An operator's rules for approvals, and the webhook.

use hmac::{Hmac, KeyInit, Mac};
use reqwest::Method;
use serde_json::{Value, json};

use crate::agents::{APIS, Simulated, on_each};
use crate::support::*;

#[tokio::test]
async fn rules_allow_and_deny_unasked_and_no_grant_is_offered_under_an_ask_rule() {
    let rules = "approvals = { allow = [\"rm *\"], deny = [\"rm scratch-2\"], ask = [\"*-3\"] }";
    on_each(&APIS, async |api| {
        let server = &Simulated::start(api, rules).await.server;
        let conversation = server.create(json!({})).await;
        let (mut events, card) = server.until_card(&conversation, "approve=3 tokens=1").await;
        assert_mentions(card["text"].as_str().unwrap(), &["rm scratch-3"]);
        assert_eq!(card["choices"], json!(["once", "deny"]), "{api}");
        for grant in ["session", "always"] {
            assert_eq!(server.settle(&card, json!({"decision": grant})).await.0, 400);
        }
        server.decide(&card, "once").await;
        assert_mentions(done_text(&events.rest().await), &["1 was allowed", "2 was denied", "3 was allowed"]);
        assert_mentions(
            &server.get("/api/audit").await.to_string(),
            &["denied by the rule", "allowed once by the rule"],
        );
    })
    .await;
}

#[tokio::test]
async fn an_ask_rule_outranks_a_grant_that_was_given_before_it() {
    let Simulated { server, .. } = &mut Simulated::start("runs", "").await;
    let conversation = server.create(json!({})).await;
    let (mut events, card) = server.until_card(&conversation, "approve=1 tokens=1").await;
    server.decide(&card, "always").await;
    events.rest().await;

    let path = server.home.path().join("greenroom.toml");
    let config = std::fs::read_to_string(&path).unwrap();
    std::fs::write(path, config.replace("[providers.p]", "[providers.p]\napprovals.ask = [\"rm *\"]"))
        .unwrap();
    server.restart().await;
    assert_eq!(server.until_card(&conversation, "approve=1").await.1["text"], "rm scratch-1");
}

#[tokio::test]
async fn a_named_approver_sees_only_the_request_and_nobody_approves_their_own_even_by_grant() {
    let policy = "allow = \"everyone\"\napprovals = { approvers = [\"ana\"], self_approval = false }";
    let server = &Simulated::start("runs", policy).await.server;
    let ana = server.add_user("ana").await;
    let conversation = server.create(json!({})).await;
    let decide = async |token: &str, card: &Value, decision: &str| {
        let path = format!("/api/pending/{}", card["id"].as_str().unwrap());
        server.call_as(token, Method::POST, &path, json!({"decision": decision})).await.0
    };
    let (mut events, card) = server.until_card(&conversation, "approve=1 tokens=1").await;
    assert_eq!(
        server.call_as(&ana, Method::GET, "/api/pending", Value::Null).await.1["pending"],
        json!([card])
    );
    assert_eq!(server.call_as(&ana, Method::GET, &conversation, Value::Null).await.0, 404);
    assert_eq!(card["choices"], json!(["once", "session", "deny"]));
    assert_eq!([decide(TOKEN, &card, "once").await, decide(&ana, &card, "always").await], [403, 400]);
    assert_eq!(decide(&ana, &card, "session").await, 200);
    events.rest().await;

    server.share(&conversation, "ana", "approver").await;
    let hers = server
        .request_as(&ana, Method::POST, &format!("{conversation}/messages"))
        .json(&json!({"text": "approve=1"}));
    let card = Events::open(hers).await.card().await;
    assert_eq!([decide(&ana, &card, "once").await, decide(&ana, &card, "deny").await], [403, 200]);
    assert_eq!(server.post(&format!("{conversation}/regenerate"), json!({})).await.0, 403);
}

#[tokio::test]
async fn an_approver_reads_their_own_decisions_in_anothers_conversation_and_nobody_elses() {
    let server = &Simulated::start("runs", "approvals.approvers = [\"ana\", \"ben\"]").await.server;
    let ana = server.add_user("ana").await;
    let ben = server.add_user("ben").await;
    let viewer = server.add_user("viewer").await;
    let conversation = server.create(json!({})).await;
    server.share(&conversation, "viewer", "viewer").await;
    for (token, decision) in [(&*ana, "once"), (&ben, "deny"), (TOKEN, "deny")] {
        let (mut events, card) = server.until_card(&conversation, "approve=1 tokens=1").await;
        let path = format!("/api/pending/{}", card["id"].as_str().unwrap());
        assert_eq!(server.call_as(token, Method::POST, &path, json!({"decision": decision})).await.0, 200);
        events.rest().await;
    }
    server.delete(&conversation).await;

    for (token, expected) in
        [(&*ana, &["ana"][..]), (&ben, &["ben"]), (&viewer, &[]), (TOKEN, &["owner", "ben", "ana"])]
    {
        let (_, page) = server.call_as(token, Method::GET, "/api/decisions", Value::Null).await;
        let deciders: Vec<_> = page["decisions"].as_array().unwrap().iter().map(|one| &one["by"]).collect();
        assert_eq!(deciders, expected);
    }
}

#[tokio::test]
async fn a_waiting_request_is_announced_with_a_signature() {
    let receiver = Upstream::start().await;
    let server =
        &Simulated::start("runs", &format!("[webhook]\nurl = \"{}/hook\"\nsecret = \"shh\"", receiver.url))
            .await
            .server;
    let (_events, card) = server.until_card(&server.create(json!({})).await, "approve=1").await;
    let hook = receiver.next().await;
    assert_eq!((&*hook.line, &hook.body["pending"]), ("POST /hook", &card));
    let (time, signature) =
        hook.headers["greenroom-signature"].strip_prefix("t=").unwrap().split_once(",v1=").unwrap();
    let mac =
        Hmac::<sha2::Sha256>::new_from_slice(b"shh").unwrap().chain_update(format!("{time}.{}", hook.body));
    assert_eq!(hex::encode(mac.finalize().into_bytes()), signature);
}

#[tokio::test]
async fn the_load_testers_allow_patterns_also_match_whole_words() {
    let simulated = Simulated::start("runs", "").await;
    for (pattern, allowed) in [("rm*", 1), ("rm scratch*", 0)] {
        let scenario = format!(
            "prompt = 'approve=1 tokens=1'\napprovals = [{{ command = '{pattern}', decision = 'allow' }}]"
        );
        std::fs::write(simulated.server.home.path().join("scenario.toml"), scenario).unwrap();
        let flags = "scenario.toml --config greenroom.toml --provider p --users 1 --turns 1";
        let (_, report) = bench(simulated.server.home.path(), flags).await;
        assert_eq!(report["requests"]["allowed_or_answered"], allowed, "{report}");
    }
}
