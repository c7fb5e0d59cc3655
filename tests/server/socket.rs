//! The WebSocket API, on which one connection carries many conversations.

use std::collections::HashMap;

use futures_util::{SinkExt, StreamExt};
use serde_json::{Value, json};
use tokio_tungstenite::tungstenite::client::IntoClientRequest;
use tokio_tungstenite::tungstenite::{self, Message};
use tokio_tungstenite::{MaybeTlsStream, WebSocketStream, connect_async};

use crate::support::*;

/// A client's WebSocket.
struct Socket(WebSocketStream<MaybeTlsStream<tokio::net::TcpStream>>);

impl Socket {
    /// Connects with `token` in a subprotocol, since that is the only way in which a browser can send it.
    async fn open(server: &Greenroom, token: &str) -> tungstenite::Result<Self> {
        let mut request = format!("{}/api/ws", server.url.replace("http", "ws")).into_client_request()?;
        request
            .headers_mut()
            .insert("sec-websocket-protocol", format!("greenroom, bearer.{token}").parse().unwrap());
        Ok(Self(soon(connect_async(request)).await?.0))
    }

    /// Sends a command of type `kind`, about the conversation with this path.
    async fn send(&mut self, kind: &str, conversation: &str, mut fields: Value) {
        fields["type"] = kind.into();
        fields["conversation_id"] = conversation.rsplit('/').next().into();
        self.send_json(&fields).await;
    }

    /// Sends a command that names no conversation, or that already has all of its fields.
    async fn send_json(&mut self, command: &Value) {
        self.0.send(command.to_string().into()).await.unwrap();
    }

    /// Returns the next text or close frame that is not a heartbeat. Heartbeats do not extend the time limit.
    async fn next_frame(&mut self) -> Message {
        soon(async {
            loop {
                match self.0.next().await.expect("the socket has ended").unwrap() {
                    Message::Text(text) if text.parse::<Value>().unwrap()["type"] == "heartbeat" => {}
                    frame @ (Message::Text(_) | Message::Close(_)) => return frame,
                    _ => {}
                }
            }
        })
        .await
    }

    async fn next(&mut self) -> Value {
        match self.next_frame().await {
            Message::Text(text) => text.parse().unwrap(),
            other => panic!("the socket was closed: {other:?}"),
        }
    }

    /// Returns the frames up to and including the next one of type `kind`.
    async fn through(&mut self, kind: &str) -> Vec<Value> {
        soon(async {
            let mut frames = vec![self.next().await];
            while last(&frames)["type"] != kind {
                frames.push(self.next().await);
            }
            frames
        })
        .await
    }
}

#[tokio::test]
async fn one_socket_carries_many_conversations_each_in_its_own_order() {
    let server = Greenroom::start("").await;
    let mut socket = Socket::open(&server, TOKEN).await.unwrap();
    for _ in 0..50 {
        let conversation = server.create(json!({})).await;
        socket.send("subscribe", &conversation, json!({})).await;
        socket.send("send", &conversation, json!({"text": "tokens=20 itl_ms=1"})).await;
    }
    let mut by_conversation = HashMap::<String, Vec<Value>>::new();
    for _ in 0..50 {
        for frame in socket.through("done").await.into_iter().filter(|frame| frame["type"] != "ok") {
            by_conversation.entry(frame["conversation_id"].as_str().unwrap().into()).or_default().push(frame);
        }
    }
    assert_eq!(by_conversation.len(), 50);
    for events in by_conversation.values() {
        assert_eq!(
            (kinds(events), joined(events, "delta")),
            (vec!["snapshot", "started", "delta", "done"], numbered(20))
        );
    }
}

#[tokio::test]
async fn a_new_socket_resumes_from_a_cursor_and_can_cancel() {
    let (upstream, server, conversation) = Upstream::start_with_server("").await;
    let mut socket = Socket::open(&server, TOKEN).await.unwrap();
    socket.send("subscribe", &conversation, json!({})).await;
    socket.send("send", &conversation, json!({"text": "hi"})).await;
    let mut exchange = upstream.begin("seen").await;
    let cursor = last(&socket.through("delta").await)["cursor"].clone();
    drop(socket);

    exchange.say(" missed").await;
    let mut socket = Socket::open(&server, TOKEN).await.unwrap();
    socket.send("subscribe", &conversation, json!({"cursor": cursor})).await;
    let resumed = socket.through("delta").await;
    assert!(!kinds(&resumed).contains(&"snapshot"));
    assert_eq!(joined(&resumed, "delta"), " missed");
    socket.send("cancel", &conversation, json!({})).await;
    assert_eq!(answer(&socket.through("cancelled").await)["text"], "seen missed");
    exchange.until_closed().await;
}

#[tokio::test]
async fn subscribing_twice_doubles_nothing_and_unsubscribing_stops_the_events() {
    let server = Greenroom::start("").await;
    let conversation = server.create(json!({})).await;
    let mut socket = Socket::open(&server, TOKEN).await.unwrap();
    for _ in 0..2 {
        socket.send("subscribe", &conversation, json!({})).await;
        socket.through("ok").await;
    }
    server.turn(&conversation, "tokens=1").await;
    socket.send("unsubscribe", &conversation, json!({})).await;
    assert_eq!(kinds(&socket.through("ok").await), ["started", "delta", "done", "ok"]);
    server.turn(&conversation, "tokens=1").await;
    socket.send("cancel", &conversation, json!({"ref": 7})).await;
    assert_eq!(socket.next().await, json!({"type": "ok", "ref": 7, "turn": null}));
}

#[tokio::test]
async fn a_bad_command_gets_an_error_and_the_socket_lives_on() {
    let server = Greenroom::start("").await;
    assert!(Socket::open(&server, "wrong").await.is_err());
    let conversation = server.create(json!({})).await;
    let mut socket = Socket::open(&server, TOKEN).await.unwrap();
    socket.0.send("{oops".into()).await.unwrap();
    assert_mentions(&socket.next().await.to_string(), &["bad_request", "not valid JSON"]);
    socket.send("shout", &conversation, json!({"ref": "a"})).await;
    assert_mentions(&socket.next().await.to_string(), &[r#""ref":"a""#, "`shout`", "`subscribe`"]);
    socket.send("subscribe", &"0".repeat(26), json!({})).await;
    assert_eq!(socket.next().await["error"]["kind"], "not_found");
    socket.send("send", &conversation, json!({"text": " "})).await;
    assert_mentions(&socket.next().await.to_string(), &["`text` is empty"]);
}

#[tokio::test]
async fn a_stopping_server_tells_its_sockets_to_come_back() {
    let server = Greenroom::start("").await;
    let mut socket = Socket::open(&server, TOKEN).await.unwrap();
    signal(&server.child, rustix::process::Signal::TERM);
    let Message::Close(Some(frame)) = socket.next_frame().await else { panic!("no close frame") };
    assert_eq!(u16::from(frame.code), 1012);
}

#[tokio::test]
async fn every_command_keeps_to_its_role_and_the_inbox_and_revocation_are_live() {
    let server = &crate::agents::Simulated::start("runs", "allow = \"everyone\"").await.server;
    let ana = server.add_user("ana").await;
    let conversation = server.create(json!({})).await;
    let (_events, card) = server.until_card(&conversation, "approve=1").await;
    let mut socket = Socket::open(server, &ana).await.unwrap();
    let id = conversation.rsplit('/').next();
    let turn = "0".repeat(26);
    let commands = [
        json!({"type": "subscribe", "conversation_id": id}),
        json!({"type": "cancel", "conversation_id": id, "turn": turn}),
        json!({"type": "send", "conversation_id": id, "text": "hi", "when_busy": "reject"}),
        json!({"type": "answer", "id": card["id"]}),
    ];
    for (role, expected) in [
        ("", ["not_found"; 4]),
        ("viewer", ["ok", "forbidden", "forbidden", "forbidden"]),
        ("writer", ["ok", "ok", "busy", "forbidden"]),
        ("approver", ["ok", "ok", "busy", "bad_request"]),
    ] {
        if !role.is_empty() {
            server.share(&conversation, "ana", role).await;
        }
        for (command, expected) in commands.iter().zip(expected) {
            socket.send_json(command).await;
            let replies = socket.through(if expected == "ok" { "ok" } else { "error" }).await;
            assert_eq!(
                last(&replies)["error"]["kind"].as_str().unwrap_or("ok"),
                expected,
                "{role} {command}"
            );
        }
    }

    socket.send_json(&json!({"type": "inbox"})).await;
    assert_eq!(last(&socket.through("inbox").await)["pending"], json!([card]));
    reply(server.request(reqwest::Method::DELETE, &format!("{conversation}/members/ana"))).await;
    let frames = socket.through("inbox").await;
    assert!(kinds(&frames).contains(&"unshared") && last(&frames)["pending"] == json!([]));
    reply(server.request(reqwest::Method::DELETE, "/api/users/ana")).await;
    assert!(matches!(socket.next_frame().await, Message::Close(_)));
}

#[tokio::test]
async fn activity_reaches_those_who_can_see_the_conversation_and_the_list_says_what_runs() {
    let server = Greenroom::start("").await;
    let member = server.add_user("member").await;
    let conversation = server.create(json!({})).await;
    let mut socket = Socket::open(&server, &member).await.unwrap();
    socket.send_json(&json!({"type": "activity"})).await;
    let mut listed_after_activity = async || {
        socket.through("activity").await;
        server.call_as(&member, reqwest::Method::GET, "/api/conversations", json!({})).await.1["conversations"].take()
    };
    assert_eq!(listed_after_activity().await, json!([]));
    server.share(&conversation, "member", "viewer").await;
    assert_eq!(listed_after_activity().await[0]["running"], false);
    server.send(&conversation, "fail=stall").await;
    assert_eq!(listed_after_activity().await[0]["running"], true);
    server.call_as(TOKEN, reqwest::Method::DELETE, &conversation, json!({})).await;
    assert_eq!(listed_after_activity().await, json!([]));
}

#[tokio::test]
async fn a_card_makes_only_those_who_can_see_it_read_their_inbox() {
    let simulated = crate::agents::Simulated::start("runs", "").await;
    let server = &simulated.server;
    let mut sockets = Vec::new();
    for token in [TOKEN, &server.add_user("ana").await] {
        let mut socket = Socket::open(server, token).await.unwrap();
        socket.send_json(&json!({"type": "inbox"})).await;
        socket.through("inbox").await;
        sockets.push(socket);
    }
    // From now on, reading Ana's inbox would fail, and that would close her socket.
    let unreadable = "INSERT INTO members (conversation, member, body) VALUES ('?', 'ana', '?')";
    sqlx::query(unreadable).execute(&mut server.database().await).await.unwrap();

    let (_events, card) = server.until_card(&server.create(json!({})).await, "approve=1").await;
    assert_eq!(last(&sockets[0].through("inbox").await)["pending"], json!([card]));
    server.decide(&card, "deny").await;
    assert_eq!(last(&sockets[0].through("inbox").await)["pending"], json!([]));
    sockets[1].send_json(&json!({"type": "activity"})).await;
    sockets[1].through("activity").await;
}

#[tokio::test]
async fn a_message_that_is_sent_just_before_the_socket_closes_is_stored() {
    let server = Greenroom::start("").await;
    let conversation = server.create(json!({})).await;
    let mut socket = Socket::open(&server, TOKEN).await.unwrap();
    socket.send("subscribe", &conversation, json!({})).await;
    socket.through("ok").await;
    let id = conversation.rsplit('/').next();
    // `feed` does not flush, so the message and the close frame go out in one write.
    socket
        .0
        .feed(json!({"type": "send", "conversation_id": id, "text": "tokens=1"}).to_string().into())
        .await
        .unwrap();
    socket.0.close(None).await.unwrap();
    eventually(async || (server.transcript(&conversation).await.len() == 2).then_some(())).await;
}
