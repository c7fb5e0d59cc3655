//! People, tokens, sharing, `allow`, the audit log and backups.

mod added_providers;
mod removed;

use reqwest::Method;
use serde_json::{Value, json};

use crate::agents::Simulated;
use crate::support::*;

/// Gets `path` with `token`, and returns the length of the list in `field`.
async fn listed(server: &Greenroom, token: &str, path: &str, field: &str) -> usize {
    server.call_as(token, Method::GET, path, Value::Null).await.1[field].as_array().unwrap().len()
}

#[tokio::test]
async fn a_shared_conversation_names_authors_and_a_removed_share_ends_its_streams() {
    let (upstream, server, conversation) = Upstream::start_with_server("").await;
    let ana = server.add_user("Ana María").await;
    let (_, events) = upstream.serve(server.message(&conversation, json!({"text": "secret"})), "one").await;
    let thread = server
        .create_at(
            &format!("{conversation}/threads"),
            json!({"message": answer(&events)["id"], "quote": "o"}),
        )
        .await;
    let seen = async |path| listed(&server, &ana, path, "conversations").await;
    eventually(async || {
        (listed(&server, TOKEN, "/api/conversations?q=secret", "conversations").await == 1).then_some(())
    })
    .await;
    assert_eq!([seen("/api/conversations").await, seen("/api/conversations?q=secret").await], [0, 0]);

    server.share(&conversation, "ana-mar-a", "writer").await;
    assert_eq!([seen("/api/conversations").await, seen("/api/conversations?q=secret").await], [1, 1]);
    let anas_message = server
        .request_as(&ana, Method::POST, &format!("{conversation}/messages"))
        .json(&json!({"text": "hello"}));
    let (sent, events) = upstream.serve(anas_message, "two").await;
    assert_eq!(
        (sent.history(), &events[0]["message"]["author_name"]),
        (vec!["secret", "one", "Ana María: hello"], &json!("Ana María"))
    );

    let follow = |path| Events::open(server.request_as(&ana, Method::GET, &format!("{path}/events")));
    let streams = [follow(&conversation).await, follow(&thread).await];
    reply(server.request(Method::DELETE, &format!("{conversation}/members/ana-mar-a"))).await;
    for mut stream in streams {
        assert_eq!(kinds(&stream.rest().await), ["snapshot"]);
    }
    assert_eq!(server.call_as(&ana, Method::GET, &thread, Value::Null).await.0, 404);
    assert_eq!(server.transcript(&conversation).await[2], "done: hello");
}

#[tokio::test]
async fn a_removed_person_is_cut_off_and_a_namesake_inherits_nothing() {
    let (upstream, mut server, conversation) = Upstream::start_with_server("").await;
    let ana = server.add_user("ana").await;
    assert_eq!(server.post("/api/users", json!({"name": " ANA "})).await.0, 409);
    server.share(&conversation, "ana", "writer").await;
    let mut running = server.stream(&conversation, "mine").await;
    let mut queued = Events::open(
        server
            .request_as(&ana, Method::POST, &format!("{conversation}/messages"))
            .json(&json!({"text": "hers"})),
    )
    .await;
    let mut watching = server.follow(&conversation, None).await;
    assert_eq!(reply(server.request(Method::DELETE, "/api/users/ana")).await.0, 204);
    assert_eq!(kinds(&queued.rest().await), ["queued"]);
    assert_eq!(answer(&watching.through("cancelled").await)["author"], "ana");
    upstream.answer("a").await;
    done_text(&running.rest().await);

    server.restart().await;
    assert_eq!(server.call_as(&ana, Method::GET, "/api/me", Value::Null).await.0, 401);
    let namesake = server.add_user("ana").await;
    assert_eq!(server.call_as(&namesake, Method::GET, &conversation, Value::Null).await.0, 404);
    assert_eq!(reply(server.request(Method::DELETE, "/api/users/owner")).await.0, 403);
}

#[tokio::test]
async fn a_token_is_stored_hashed_and_revoking_it_ends_only_its_own_streams() {
    let server = Greenroom::start("").await;
    let conversation = server.create(json!({})).await;
    let (_, made) = server.post("/api/tokens", json!({"name": "=script"})).await;
    let token = made["token"].as_str().unwrap();
    let mut revoked =
        Events::open(server.request_as(token, Method::GET, &format!("{conversation}/events"))).await;
    let mut kept = server.follow(&conversation, None).await;
    reply(server.request(Method::DELETE, &format!("/api/tokens/{}", made["id"].as_str().unwrap()))).await;
    server.send(&conversation, "tokens=1").await;
    kept.through("done").await;
    assert_eq!(kinds(&revoked.rest().await), ["snapshot"]);
    assert!(!server.stored_and_logged_text().await.contains(token));
    let csv =
        server.request(Method::GET, "/api/audit?format=csv").send().await.unwrap().text().await.unwrap();
    assert_mentions(&csv, &["at,by,act", r#""owner","token_revoked","owner","'=script""#]);
}

#[tokio::test]
async fn an_agent_is_for_admins_unless_allow_says_more_and_a_child_also_needs_a_sandbox() {
    let allow = "allow = [\"group:Platform\"]";
    for (api, settings, allowed) in [
        ("runs", "", false),
        ("runs", allow, true),
        ("acp", allow, false),
        ("acp", &format!("{allow}\nsandboxed = true"), true),
    ] {
        let server = &Simulated::start(api, settings).await.server;
        let ana = server.add_user("ana").await;
        let conversation = server.create(json!({})).await;
        server.share(&conversation, "ana", "writer").await;
        let send = async || {
            server
                .call_as(&ana, Method::POST, &format!("{conversation}/messages"), json!({"text": "tokens=1"}))
                .await
                .0
        };
        assert_eq!(send().await, 403);
        server.patch("/api/users/ana", json!({"groups": ["platform"]})).await;
        let created =
            server.call_as(&ana, Method::POST, "/api/conversations", json!({"provider": "p"})).await.0;
        let got = (send().await, created, listed(server, &ana, "/api/providers", "providers").await);
        assert_eq!(got, if allowed { (202, 201, 1) } else { (403, 403, 0) }, "{api} {settings}");
    }
}

#[tokio::test]
async fn only_an_approver_decides_and_a_grant_does_not_cover_another_authors_turns() {
    let server = &Simulated::start("runs", "allow = \"everyone\"").await.server;
    let ana = server.add_user("ana").await;
    let conversation = server.create(json!({})).await;
    let (mut events, card) = server.until_card(&conversation, "approve=1 tokens=1").await;
    let path = format!("/api/pending/{}", card["id"].as_str().unwrap());
    let decide = async || server.call_as(&ana, Method::POST, &path, json!({"decision": "session"})).await.0;
    assert_eq!(decide().await, 404);
    for (role, waiting, status) in [("writer", 0, 403), ("approver", 1, 200)] {
        server.share(&conversation, "ana", role).await;
        assert_eq!(
            (listed(server, &ana, "/api/pending", "pending").await, decide().await),
            (waiting, status)
        );
    }
    events.rest().await;
    let entry = &server.get("/api/audit").await["entries"][0];
    assert_eq!((&entry["by"], &entry["act"]), (&json!("ana"), &json!("decided")));
    assert_mentions(entry["detail"].as_str().unwrap(), &["allowed", "for owner", "rm scratch-1"]);

    assert!(!kinds(&server.turn(&conversation, "approve=1 tokens=1").await).contains(&"pending"));
    let anas_message = server
        .request_as(&ana, Method::POST, &format!("{conversation}/messages"))
        .json(&json!({"text": "approve=1"}));
    server.decide(&Events::open(anas_message).await.card().await, "deny").await;
    server.share(&conversation, "ana", "viewer").await;
    server.until_card(&conversation, "approve=1 tokens=1").await;
}

#[tokio::test]
async fn people_are_managed_from_a_terminal_and_a_live_backup_restores_into_an_empty_folder() {
    let (upstream, mut server, conversation) = Upstream::start_with_server("").await;
    let cli = async |arguments: &[&str]| {
        run(
            command(server.home.path(), arguments).args(["--data-dir", "data"]).env("GREENROOM_TOKEN", TOKEN),
            "",
        )
        .await
    };
    let ana = cli(&["user", "add", "Ana", "--groups", "a,b"]).await.stdout;
    cli(&["user", "add", "gone"]).await;
    cli(&["user", "change", "ana", "--role", "admin"]).await;
    cli(&["user", "remove", "gone"]).await;
    assert_eq!(cli(&["user", "list"]).await.stdout, "ana\tadmin\tAna\ta,b\nowner\tadmin\towner\t\n");
    upstream.serve(server.message(&conversation, json!({"text": "kept"})), "too").await;
    assert_eq!(
        [cli(&["backup", "copy"]).await.code, cli(&["backup", "copy"]).await.code],
        [Some(0), Some(1)]
    );

    server.child.kill().await.unwrap();
    std::fs::remove_dir_all(server.path("data")).unwrap();
    std::fs::create_dir(server.path("data")).unwrap();
    std::fs::rename(server.path("copy"), server.path("data/greenroom.db")).unwrap();
    server.restart().await;
    assert_eq!(server.transcript(&conversation).await, ["done: kept", "done: too"]);
    assert_eq!(server.call_as(ana.trim(), Method::GET, "/api/me", Value::Null).await.1["name"], "Ana");
}

#[tokio::test]
async fn someone_who_may_no_longer_write_has_their_queued_message_withdrawn() {
    let (_upstream, server, conversation) = Upstream::start_with_server("").await;
    let ana = server.add_user("ana").await;
    server.share(&conversation, "ana", "writer").await;
    server.send(&conversation, "mine").await;
    server.call_as(&ana, Method::POST, &format!("{conversation}/messages"), json!({"text": "hers"})).await;
    server.share(&conversation, "ana", "viewer").await;
    assert_eq!(server.transcript(&conversation).await[2], "cancelled: hers");
}

#[tokio::test]
async fn a_right_that_is_revoked_while_a_request_body_arrives_no_longer_counts() {
    use tokio::io::{AsyncReadExt, AsyncWriteExt};
    let server = Greenroom::start("").await;
    let ana = server.add_user("ana").await;
    let conversation = server.create(json!({})).await;
    let messages = format!("{conversation}/messages");
    let share = format!("{conversation}/members/ana");
    for (path, body, method, revoking_path, revoking_body, expected) in [
        (&*messages, json!({"text": "hi"}), Method::PUT, &*share, json!({"role": "viewer"}), 403),
        (&messages, json!({"text": "hi"}), Method::DELETE, &share, json!({}), 404),
        (
            "/api/users",
            json!({"name": "ben"}),
            Method::PATCH,
            "/api/users/ana",
            json!({"role": "member"}),
            403,
        ),
        ("/api/tokens", json!({"name": "spare"}), Method::DELETE, "/api/users/ana", json!({}), 401),
    ] {
        server.share(&conversation, "ana", "writer").await;
        server.patch("/api/users/ana", json!({"role": "admin"})).await;
        let mut stream =
            tokio::net::TcpStream::connect(server.url.trim_start_matches("http://")).await.unwrap();
        let body = body.to_string();
        let mut status = [0; 12];
        let head = format!("host: test\r\nauthorization: Bearer {ana}\r\ncontent-length: {}", body.len());
        stream.write_all(format!("POST {path} HTTP/1.1\r\n{head}\r\n\r\n").as_bytes()).await.unwrap();
        server.call_as(TOKEN, method, revoking_path, revoking_body).await;
        stream.write_all(body.as_bytes()).await.unwrap();
        soon(stream.read_exact(&mut status)).await.unwrap();
        assert_eq!(String::from_utf8_lossy(&status), format!("HTTP/1.1 {expected}"));
    }
    assert!(server.transcript(&conversation).await.is_empty());
}

#[tokio::test]
async fn an_idempotency_key_gives_the_same_turn_only_to_the_same_author_with_the_same_attachments() {
    let server = Greenroom::start("").await;
    let ana = server.add_user("ana").await;
    let conversation = server.create(json!({})).await;
    server.share(&conversation, "ana", "writer").await;
    for (token, page, status) in [(TOKEN, "a", 202), (TOKEN, "a", 202), (TOKEN, "b", 409), (&ana, "a", 409)] {
        let request = server.request_as(token, Method::POST, &format!("{conversation}/messages"));
        let message = json!({"text": "Summarise", "context": [{"text": page}]});
        assert_eq!(reply(request.header("idempotency-key", "k").json(&message)).await.0, status);
    }
}
