//! What stays of a removed person, and what a new person with the same name (a namesake) does not inherit.

use reqwest::Method;
use serde_json::{Value, json};

use super::listed;
use crate::agents::Simulated;
use crate::support::*;

async fn get_text(server: &Greenroom, path: &str) -> String {
    server.request(Method::GET, path).send().await.unwrap().text().await.unwrap()
}

async fn remove(server: &Greenroom, user: &str) {
    assert_eq!(reply(server.request(Method::DELETE, &format!("/api/users/{user}"))).await.0, 204);
}

async fn user_command(server: &Greenroom, arguments: &[&str]) -> CommandOutput {
    let mut user = command(server.home.path(), &["user", "--url", &server.url]);
    run(user.args(arguments).env("GREENROOM_TOKEN", TOKEN), "").await
}

/// Rewrites the store as an older release would have left it, and restarts the server. Removed people have no
/// record there, and namesakes have no `id_only` mark.
async fn as_an_older_release_stored_it(server: &mut Greenroom) {
    let forget = r#"UPDATE users SET body = CASE WHEN body LIKE '%removed_at%' THEN NULL
                    ELSE replace(body, ',"id_only":true', '') END"#;
    sqlx::query(forget).execute(&mut server.database().await).await.unwrap();
    server.restart().await;
}

#[tokio::test]
async fn records_keep_a_removed_persons_name() {
    let mut server = Greenroom::start("").await;
    let ana = server.add_user("=Ana María").await;
    let (_, created) = server.call_as(&ana, Method::POST, "/api/conversations", json!({})).await;
    let conversation = format!("/api/conversations/{}", created["id"].as_str().unwrap());
    server
        .call_as(&ana, Method::PUT, &format!("{conversation}/members/owner"), json!({"role": "viewer"}))
        .await;
    let message = server.request_as(&ana, Method::POST, &format!("{conversation}/messages"));
    Events::open(message.json(&json!({"text": "tokens=1"}))).await.rest().await;
    remove(&server, "ana-mar-a").await;

    for is_older_store in [false, true] {
        if is_older_store {
            as_an_older_release_stored_it(&mut server).await;
        }
        let names = [
            server.get("/api/audit").await["entries"][1]["by_name"].take(),
            server.get("/api/usage").await["usage"][0]["user_name"].take(),
            server.get(&format!("{conversation}/members")).await["members"][0]["name"].take(),
            server.get(&conversation).await["messages"][0]["author_name"].take(),
        ];
        assert_eq!(names, ["=Ana María"; 4]);
        assert_mentions(
            &get_text(&server, "/api/audit?format=csv").await,
            &[",by_name\n", "viewer\",\"'=Ana María\"\n"],
        );
        assert_mentions(
            &get_text(&server, "/api/usage?format=csv").await,
            &[",user_name\n", ",\"'=Ana María\"\n"],
        );
        assert_eq!(listed(&server, TOKEN, "/api/users", "users").await, 1);
        assert_eq!(
            user_command(&server, &["list", "--removed"]).await.stdout,
            "ana-mar-a\tmember\t=Ana María\t\n"
        );
    }
}

#[tokio::test]
async fn a_namesake_gets_nothing_that_a_list_gave_by_name_until_it_is_given_to_them() {
    let mut server = Greenroom::start(
        r#"providers.by-name = { api = "sim", allow = ["ana"] }
        providers.by-id = { api = "sim", allow = ["id:ana-2"] }
        limits = { tokens = 10, except = [{ who = ["ana"], tokens = 999 }] }"#,
    )
    .await;
    let upstream = Upstream::start().await;
    let added = json!({"api": "chat", "base_url": upstream.url, "models": ["m"], "allow": ["Ana"]});
    server.call_as(TOKEN, Method::PUT, "/api/providers/added", added).await;
    let rights = async |server: &Greenroom, token: &str| {
        let (_, listed) = server.call_as(token, Method::GET, "/api/providers", Value::Null).await;
        let (_, budgets) = server.call_as(token, Method::GET, "/api/budgets", Value::Null).await;
        let ids: Vec<_> =
            listed["providers"].as_array().unwrap().iter().map(|provider| &provider["id"]).collect();
        json!({"providers": ids, "tokens": budgets["budgets"][0]["limits"]["tokens"]})
    };
    let first = server.add_user("ana").await;
    assert_eq!(rights(&server, &first).await, json!({"providers": ["by-name", "added"], "tokens": 999}));

    remove(&server, "ana").await;
    let second = user_command(&server, &["add", "ANA"]).await;
    assert_mentions(&second.stderr, &["id:ana-2"]);
    let second = second.stdout.trim();
    assert_eq!(rights(&server, second).await, json!({"providers": ["by-id"], "tokens": 10}));
    as_an_older_release_stored_it(&mut server).await;
    server.call_as(TOKEN, Method::PUT, "/api/providers/added", json!({"api_key": "new"})).await;
    assert_eq!(rights(&server, second).await, json!({"providers": ["by-id"], "tokens": 10}));

    server.call_as(TOKEN, Method::PUT, "/api/providers/added", json!({"allow": ["ana"]})).await;
    assert_eq!(rights(&server, second).await["providers"], json!(["by-id", "added"]));
}

#[tokio::test]
async fn a_namesake_of_an_approver_approves_nothing() {
    let server = &Simulated::start("runs", r#"approvals = { approvers = ["ana"] }"#).await.server;
    let first = server.add_user("ana").await;
    let (_events, card) = server.until_card(&server.create(json!({})).await, "approve=1 tokens=1").await;
    assert_eq!(listed(server, &first, "/api/pending", "pending").await, 1);
    remove(server, "ana").await;
    let second = server.add_user("ana").await;
    let path = format!("/api/pending/{}", card["id"].as_str().unwrap());
    assert_eq!(server.call_as(&second, Method::POST, &path, json!({"decision": "once"})).await.0, 404);
}

#[tokio::test]
async fn a_decision_keeps_the_name_of_a_removed_approver() {
    let server = &Simulated::start("runs", "").await.server;
    let ana = server.add_user("Ana María").await;
    let conversation = server.create(json!({})).await;
    server.share(&conversation, "ana-mar-a", "approver").await;
    let (mut events, card) = server.until_card(&conversation, "approve=1 tokens=1").await;
    let path = format!("/api/pending/{}", card["id"].as_str().unwrap());
    server.call_as(&ana, Method::POST, &path, json!({"decision": "once"})).await;
    events.rest().await;
    remove(server, "ana-mar-a").await;
    assert_eq!(server.get("/api/decisions").await["decisions"][0]["by_name"], "Ana María");
}

#[tokio::test]
async fn erasing_from_a_terminal_never_takes_the_wrong_namesakes_conversations() {
    let server = Greenroom::start("").await;
    let add_with_a_shared_conversation = async || {
        let token = server.add_user("Ana María").await;
        let (_, created) = server.call_as(&token, Method::POST, "/api/conversations", json!({})).await;
        let share = format!("/api/conversations/{}/members/owner", created["id"].as_str().unwrap());
        server.call_as(&token, Method::PUT, &share, json!({"role": "viewer"})).await;
    };
    let erase = async |name| {
        let ran = user_command(&server, &["erase", name]).await;
        (ran.stderr, listed(&server, TOKEN, "/api/conversations", "conversations").await)
    };
    add_with_a_shared_conversation().await;
    assert_mentions(&erase("Ana María").await.0, &["has not been removed"]);
    remove(&server, "ana-mar-a").await;
    assert_eq!(erase("Ana María").await, (String::new(), 0));

    add_with_a_shared_conversation().await;
    assert_eq!(erase("ana-mar-a").await, (String::new(), 1));
    remove(&server, "ana-mar-a-2").await;
    assert_mentions(&erase("Ana María").await.0, &["Give the id"]);
    assert_eq!(erase("ana-mar-a-2").await, (String::new(), 0));
}
