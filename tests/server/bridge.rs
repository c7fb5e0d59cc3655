//! The edge cases of Agent Bridge's protocol, against a mock whose every response the test writes.

use serde_json::{Value, json};

use crate::support::*;

/// A turn on a mock bridge to codex.
struct Rig {
    bridge: Upstream,
    server: Greenroom,
    conversation: String,
    events: Events,
    /// The bridge's response to the prompt.
    stream: Exchange,
}

impl Rig {
    /// Starts a turn, in which the agent starts a step and then sends `approval`.
    async fn start(settings: &str, approval: Value) -> Self {
        let bridge = Upstream::start().await;
        let config = format!("[providers.p]\napi = \"bridge\"\nbase_url = \"{}\"\n{settings}", bridge.url);
        let server = Greenroom::start(&config).await;
        let conversation = server.create(json!({})).await;
        let events = server.stream(&conversation, "go").await;
        bridge.next().await.reply(200, json!({"ok": true, "agent": "codex"})).await;
        let mut stream = bridge.next().await;
        stream.head(200, []).await;
        stream.event(json!({"type": "start", "sessionId": "a b; rm"})).await;
        stream
            .event(json!({"type": "tool", "name": "run", "status": "started", "detail": "make clean"}))
            .await;
        stream.event(approval).await;
        Self { bridge, server, conversation, events, stream }
    }

    /// As [`Rig::start`], and returns the card of `approval` too.
    async fn with_card(approval: Value) -> (Self, Value) {
        let mut rig = Self::start("", approval).await;
        let card = rig.events.card().await;
        let session = &rig.server.get(&rig.conversation).await["agent_session"];
        assert_eq!(session["resume"], "codex resume 'a b; rm'");
        (rig, card)
    }
}

#[tokio::test]
async fn an_unnamed_command_gets_no_grant_and_a_failed_delivery_can_be_repeated() {
    let (Rig { bridge, server, mut events, mut stream, .. }, card) =
        Rig::with_card(json!({"type": "approval", "requestId": "0/1", "command": ""})).await;
    assert_eq!(card["choices"], json!(["once", "deny"]));
    assert_mentions(card["text"].as_str().unwrap(), &["make clean"]);
    assert_eq!(server.settle(&card, json!({"decision": "always"})).await.0, 400);

    for (bridge_status, our_status) in [(500, 502), (200, 200)] {
        let deliver = async {
            let mut exchange = bridge.next().await;
            assert_eq!(
                (&*exchange.line, &exchange.body),
                ("POST /approvals/0%2F1", &json!({"choice": "once"}))
            );
            exchange.reply(bridge_status, json!({})).await;
        };
        assert_eq!(tokio::join!(server.settle(&card, json!({"decision": "once"})), deliver).0.0, our_status);
    }
    stream.event(json!({"type": "delta", "text": "a note"})).await;
    stream.event(json!({"type": "done", "full": "<thinking>\nhm\n</thinking>\nClean."})).await;
    bridge.next().await.reply(501, json!({})).await;
    assert_eq!(done_text(&events.rest().await), "Clean.");
}

#[tokio::test]
async fn where_the_bridge_would_turn_a_choice_into_its_opposite_the_turn_is_ended_instead() {
    let options = json!([{"optionId": "forever", "kind": "allow_always"}]);
    let (Rig { bridge: _bridge, server, mut events, stream, .. }, card) =
        Rig::with_card(json!({"type": "approval", "requestId": 0, "options": options})).await;
    assert_eq!(card["choices"], json!(["deny"]));
    server.decide(&card, "deny").await;
    stream.until_closed().await;
    assert_eq!(kinds(&events.rest().await), ["tool", "settled", "cancelled"]);
}

#[tokio::test]
async fn a_decision_that_never_reached_the_agent_leaves_no_grant() {
    let (Rig { bridge, server, stream: _stream, .. }, card) =
        Rig::with_card(json!({"type": "approval", "requestId": 1, "command": "ls"})).await;
    let refuse = async { bridge.next().await.reply(500, json!({})).await };
    assert_eq!(tokio::join!(server.settle(&card, json!({"decision": "always"})), refuse).0.0, 502);
    assert_eq!(server.get("/api/grants").await["grants"], json!([]));
}

#[tokio::test]
async fn a_grant_holds_only_in_its_folder_which_is_shown_and_recorded() {
    let request = |id, cwd: Option<&str>| json!({"type": "approval", "requestId": id, "command": "rm -f ./*", "cwd": cwd});
    for (granted, other) in [(Some("/a"), Some("/b")), (Some("/a"), None), (None, Some("/b"))] {
        let (Rig { bridge, server, mut events, mut stream, .. }, card) =
            Rig::with_card(request(1, granted)).await;
        let deliver = async || bridge.next().await.reply(200, json!({})).await;
        assert_eq!(card["folder"], json!(granted));
        tokio::join!(server.decide(&card, "always"), deliver());
        assert_eq!(server.get("/api/grants").await["grants"][0]["folder"], json!(granted));
        assert_mentions(&server.get("/api/audit").await.to_string(), granted.as_slice());

        stream.event(request(2, granted)).await;
        deliver().await;
        stream.event(request(3, other)).await;
        assert_eq!(events.card().await["folder"], json!(other));
    }
}

#[tokio::test]
async fn pi_is_sent_no_prompt_unless_it_is_unattended() {
    for unattended in [false, true] {
        let bridge = Upstream::start().await;
        let table = format!("api = \"bridge\", base_url = \"{}\", unattended = {unattended}", bridge.url);
        let server = Greenroom::start(&format!("providers.p = {{ {table} }}")).await;
        let mut events = server.stream(&server.create(json!({})).await, "go").await;
        bridge.next().await.reply(200, json!({"ok": true, "agent": "pi"})).await;
        if unattended {
            assert_eq!(bridge.next().await.line, "POST /turns");
        } else {
            let error = answer(&events.rest().await)["error"].clone();
            assert_eq!(error["kind"], "policy");
            assert_mentions(error["message"].as_str().unwrap(), &["unattended = true"]);
        }
    }
}

#[tokio::test]
async fn the_chat_client_names_the_folder_in_its_own_heading() {
    let bridge = Upstream::start().await;
    let config = format!("providers.p = {{ api = \"bridge\", base_url = \"{}\" }}", bridge.url);
    let server = Greenroom::start(&config).await;
    let agent = async {
        bridge.next().await.reply(200, json!({"ok": true, "agent": "codex"})).await;
        let mut stream = bridge.next().await;
        stream.head(200, []).await;
        stream.event(json!({"type": "approval", "requestId": 1, "command": "ls", "cwd": "/srv/a"})).await;
        bridge.next().await.reply(200, json!({})).await;
        stream.event(json!({"type": "done", "full": "No."})).await;
    };
    let mut chat = server.chat_command(&["go"]);
    assert_mentions(&tokio::join!(run(&mut chat, ""), agent).0.stderr, &["asks to run in \"/srv/a\""]);
}

#[tokio::test]
async fn an_approval_with_a_renamed_or_odd_field_ends_the_turn_and_no_rule_allows_it() {
    for mut approval in [
        json!({"id": 1, "command": "ls"}),
        json!({"requestId": 1, "cmd": "ls"}),
        json!({"requestId": 1, "command": ["ls"]}),
        json!({"requestId": 1, "command": "ls", "cwd": {"path": "/"}}),
    ] {
        approval["type"] = "approval".into();
        let mut rig = Rig::start("approvals.allow = [\"*\"]", approval).await;
        rig.stream.until_closed().await;
        let mut exchange = rig.bridge.next().await;
        assert_eq!(exchange.line, "GET /sessions");
        exchange.reply(200, json!({"sessions": []})).await;
        let events = rig.events.rest().await;
        assert_eq!(kinds(&events), ["started", "tool", "failed"]);
        assert_eq!(answer(&events)["error"]["kind"], "protocol");
    }
}
