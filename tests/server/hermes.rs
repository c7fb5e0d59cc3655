//! The edge cases of Hermes's protocol, against a mock whose every response the test writes.

use serde_json::{Value, json};

use crate::support::*;

/// The start of the request that reads a session's stored messages.
const READ_SESSION: &str = "GET /api/sessions/";

/// A server with one conversation, whose provider is a mock of Hermes.
struct Rig {
    hermes: Upstream,
    server: Greenroom,
    conversation: String,
}

impl Rig {
    async fn new() -> Self {
        Self::with("").await
    }

    /// As [`Rig::new`], with `settings` in the provider's table.
    async fn with(settings: &str) -> Self {
        let hermes = Upstream::start().await;
        let config = format!("[providers.p]\napi = \"runs\"\nbase_url = \"{}/v1\"\n{settings}", hermes.url);
        let server = Greenroom::start(&config).await;
        Self { conversation: server.create(json!({})).await, hermes, server }
    }

    /// Returns the next request, which must start with `line`. greenroom reads the session in the background
    /// for the steps' output, so such reads may come at any time. Unless one is expected, they get a 404.
    async fn next_request(&self, line: &str) -> Exchange {
        loop {
            let Some(mut exchange) = self.hermes.try_next().await else { continue };
            if exchange.line.starts_with(line) {
                return exchange;
            }
            assert!(exchange.line.starts_with(READ_SESSION), "expected {line}, got {}", exchange.line);
            exchange.reply(404, json!({})).await;
        }
    }

    /// Responds to the next request, which must start with `line`, and returns its body.
    async fn expect(&self, line: &str, status: u64, reply: Value) -> Value {
        let mut exchange = self.next_request(line).await;
        exchange.reply(status, reply).await;
        exchange.body
    }

    /// Starts the run `r`, and returns our events and Hermes's stream.
    async fn run(&self, text: &str) -> (Events, Exchange) {
        let events = self.server.stream(&self.conversation, text).await;
        self.expect("POST /v1/runs", 202, json!({"run_id": "r"})).await;
        let mut stream = self.hermes.next().await;
        stream.head(200, []).await;
        (events, stream)
    }

    async fn expect_stop(&self) {
        self.expect("POST /v1/runs/r/stop", 404, json!({})).await;
    }
}

/// A tool call as Hermes stores it.
fn stored_call(id: &str, tool: &str, arguments: &Value) -> Value {
    json!({"id": id, "function": {"name": tool, "arguments": arguments.to_string()}})
}

async fn request_approval(stream: &mut Exchange, command: &str) {
    stream.event(json!({"event": "tool.started", "tool": "terminal"})).await;
    stream.event(json!({"event": "approval.request", "command": command, "choices": ["once", "deny"]})).await;
}

#[tokio::test]
async fn history_goes_as_strings_the_repeated_answer_is_dropped_and_a_refused_title_is_never_asked_for_again()
{
    let mut rig = Rig::new().await;
    let (mut events, mut stream) = rig.run("one").await;
    stream.event(json!({"event": "message.delta", "delta": "\n\nok"})).await;
    stream.event(json!({"event": "reasoning.available", "text": "ok"})).await;
    stream.event(json!({"event": "run.completed", "output": "ok"})).await;
    rig.expect("PATCH /api/sessions/", 400, json!({"error": {"code": "invalid_title"}})).await;
    let events = events.rest().await;
    assert_eq!((kinds(&events), &*joined(&events, "delta")), (vec!["started", "delta", "done"], "ok"));

    rig.server.restart().await;
    let (mut events, mut stream) = rig.run("two").await;
    stream.event(json!({"event": "run.completed", "output": "fine"})).await;
    events.rest().await;
    rig.server.send(&rig.conversation, "three").await;
    let sent = rig.expect("POST /v1/runs", 202, json!({})).await;
    assert_eq!(sent["conversation_history"][1], json!({"role": "assistant", "content": "ok"}));
    assert_eq!(
        (&sent["input"], sent["conversation_history"].as_array().unwrap().len()),
        (&json!("three"), 4)
    );
    assert_eq!(sent["session_id"], rig.server.get(&rig.conversation).await["agent_session"]["id"]);
}

#[tokio::test]
async fn a_prompt_is_sent_again_after_a_429_but_never_after_a_lost_reply_or_a_5xx() {
    let rig = Rig::new().await;
    let mut events = rig.server.stream(&rig.conversation, "one").await;
    rig.expect("POST /v1/runs", 429, json!({})).await;
    drop(rig.hermes.next().await);
    assert_eq!(kinds(&events.rest().await), ["started", "retrying", "failed"]);

    let mut events = rig.server.stream(&rig.conversation, "two").await;
    assert_eq!(rig.expect("POST /v1/runs", 502, json!({})).await["input"], "two");
    assert_eq!(kinds(&events.rest().await), ["started", "failed"]);
}

#[tokio::test]
async fn a_cancel_that_crosses_the_prompt_stops_the_run_once_it_has_a_name() {
    let rig = Rig::new().await;
    rig.server.send(&rig.conversation, "one").await;
    let mut prompt = rig.hermes.next().await;
    rig.server.post(&format!("{}/cancel", rig.conversation), json!({})).await;
    assert_eq!(rig.server.transcript(&rig.conversation).await[1], "cancelled: ");
    prompt.reply(202, json!({"run_id": "r"})).await;
    rig.expect_stop().await;
}

#[tokio::test]
async fn a_broken_stream_is_polled_and_what_nobody_saw_is_denied() {
    let rig = Rig::new().await;
    let (mut events, stream) = rig.run("one").await;
    drop(stream);
    rig.expect("GET /v1/runs/r", 200, json!({"status": "waiting_for_approval"})).await;
    assert_eq!(rig.expect("POST /v1/runs/r/approval", 200, json!({})).await["choice"], "deny");
    rig.expect("GET /v1/runs/r", 200, json!({"status": "completed", "output": "whole"})).await;
    rig.expect("PATCH", 200, json!({})).await;
    assert_eq!(done_text(&events.rest().await), "whole");
}

#[tokio::test]
async fn an_approval_that_hermes_timed_out_is_withdrawn_and_cannot_approve_the_next() {
    let rig = Rig::new().await;
    let (mut events, mut stream) = rig.run("one").await;
    request_approval(&mut stream, "harmless").await;
    let stale = events.card().await;
    assert_eq!(stale["choices"], json!(["once", "deny"]));
    stream.event(json!({"event": "tool.completed", "tool": "terminal", "error": true})).await;
    request_approval(&mut stream, "harmful").await;
    let live = events.card().await;
    assert_eq!(rig.server.settle(&stale, json!({"decision": "once"})).await.0, 409);
    let ((), sent) = tokio::join!(
        rig.server.decide(&live, "deny"),
        rig.expect("POST /v1/runs/r/approval", 200, json!({}))
    );
    assert_eq!(sent, json!({"choice": "deny"}));
}

#[tokio::test]
async fn a_decision_that_was_rejected_stays_pending_but_one_with_no_reply_is_never_repeated() {
    let rig = Rig::new().await;
    let (mut events, mut stream) = rig.run("one").await;
    request_approval(&mut stream, "ls").await;
    let card = events.card().await;
    let allow = || rig.server.settle(&card, json!({"decision": "once"}));

    let ((status, _), _) = tokio::join!(allow(), rig.expect("POST /v1/runs/r/approval", 500, json!({})));
    assert_eq!((status, rig.server.pending().await.len()), (502, 1));
    assert_eq!(rig.server.get("/api/decisions").await["decisions"], json!([]));

    let ((status, _), ()) =
        tokio::join!(allow(), async { drop(rig.next_request("POST /v1/runs/r/approval").await) });
    assert_eq!(status, 409);
    rig.expect_stop().await;
    assert_eq!(last(&events.rest().await)["type"], "failed");
}

#[tokio::test]
async fn a_command_with_a_masked_part_gets_no_grant() {
    let rig = Rig::new().await;
    let (mut events, mut stream) = rig.run("go").await;
    stream.event(json!({"event": "approval.request", "command": "TOKEN=*** ./deploy"})).await;
    let shown = events.through("pending").await;
    let card = &shown.last().unwrap()["pending"];
    assert_eq!(card["choices"], json!(["once", "deny"]));
    assert_mentions(card["text"].as_str().unwrap(), &["TOKEN=*** ./deploy", "hidden part"]);
}

#[tokio::test]
async fn an_image_goes_as_a_part_and_later_as_a_marker_and_an_overflow_is_sent_again_smaller() {
    let rig = Rig::new().await;
    let message =
        json!({"text": "See", "images": [PNG], "context": [{"title": "Big", "text": "p".repeat(9000)}]});
    let mut events = Events::open(rig.server.message(&rig.conversation, message)).await;
    let mut sizes = Vec::new();
    for end in [
        json!({"event": "run.failed", "error": "context length exceeded"}),
        json!({"event": "run.completed", "output": "ok"}),
    ] {
        let parts =
            rig.expect("POST /v1/runs", 202, json!({"run_id": "r"})).await["input"][0]["content"].take();
        assert_eq!(parts[0], json!({"type": "image_url", "image_url": {"url": PNG}}));
        sizes.push(parts[1]["text"].as_str().unwrap().len());
        let mut stream = rig.hermes.next().await;
        stream.head(200, []).await;
        stream.event(end).await;
    }
    rig.expect("PATCH", 200, json!({})).await;
    assert!(done_text(&events.rest().await) == "ok" && sizes[0] > 9000 && sizes[1] < 1000);

    rig.server.send(&rig.conversation, "more").await;
    let history = rig.expect("POST /v1/runs", 202, json!({})).await["conversation_history"].take();
    assert_mentions(history[0]["content"].as_str().unwrap(), &["Big", "[An image was here.]", "See"]);
}

#[tokio::test]
async fn a_conversation_that_starts_over_gets_a_new_session_since_hermes_would_load_the_old_one() {
    let rig = Rig::new().await;
    let mut sessions = Vec::new();
    for (action, body) in [("messages", json!({"text": "one"})), ("regenerate", json!({}))] {
        let path = format!("{}/{action}", rig.conversation);
        let mut events = Events::open(rig.server.request(reqwest::Method::POST, &path).json(&body)).await;
        let sent = rig.expect("POST /v1/runs", 202, json!({"run_id": "r"})).await;
        assert_eq!(sent["conversation_history"], json!([]));
        sessions.push(sent["session_id"].clone());
        let mut stream = rig.hermes.next().await;
        stream.head(200, []).await;
        stream.event(json!({"event": "run.completed", "output": "ok"})).await;
        rig.expect("PATCH", 200, json!({})).await;
        done_text(&events.rest().await);
    }
    assert_ne!(sessions[0], sessions[1]);
    assert_eq!(rig.server.get(&rig.conversation).await["agent_session"]["id"], sessions[1]);
}

/// Starts a shell step, asks for `approval` if there is one, and serves a session that holds `calls`.
async fn start_stored_step(
    rig: &Rig,
    stream: &mut Exchange,
    preview: &str,
    approval: Option<&str>,
    calls: &[Value],
) {
    stream.event(json!({"event": "tool.started", "tool": "terminal", "preview": preview})).await;
    if let Some(command) = approval {
        stream.event(json!({"event": "approval.request", "command": command})).await;
    }
    let calls: Vec<_> = calls
        .iter()
        .enumerate()
        .map(|(index, arguments)| stored_call(&index.to_string(), "terminal", arguments))
        .collect();
    let messages = json!([{"role": "user"}, {"role": "assistant", "tool_calls": calls}]);
    rig.expect(READ_SESSION, 200, json!({"data": messages})).await;
}

#[tokio::test]
async fn a_card_has_the_arguments_from_the_session_and_no_grant_where_the_folder_is_in_doubt() {
    let plain = json!({"command": "rm -f ./*"});
    let placed = json!({"command": "rm -f ./*", "workdir": "/srv/a", "background": true});
    for (calls, shown, choices) in [
        (vec![placed.clone()], "background: true\n\nIn /srv/a", 4),
        (vec![json!({"command": "cd /srv/b"}), plain.clone()], "may have changed", 2),
        (vec![placed, plain], "could not be read", 2),
    ] {
        let rig = Rig::new().await;
        let (mut events, mut stream) = rig.run("go").await;
        start_stored_step(&rig, &mut stream, "rm -f ./*", Some("rm -f ./*"), &calls).await;
        let card = events.card().await;
        assert_mentions(card["text"].as_str().unwrap(), &[shown]);
        assert_eq!(card["choices"].as_array().unwrap().len(), choices, "{card}");
    }
}

#[tokio::test]
async fn a_denied_command_that_the_preview_leaves_out_stops_the_run_as_it_starts() {
    let rig = Rig::with("approvals.deny = [\"sudo *\"]").await;
    let (mut events, mut stream) = rig.run("go").await;
    start_stored_step(&rig, &mut stream, "make + 1 command", None, &[json!({"command": "make && sudo id"})])
        .await;
    rig.expect_stop().await;
    assert_eq!(answer(&events.rest().await)["error"]["kind"], "policy");
}

#[tokio::test]
async fn an_approval_counts_for_the_step_whose_shortened_preview_fits_it_and_for_no_other() {
    for (preview, command, end) in [
        ("git push origin + 1 command", "cd a && git push origin 2>&1 && make", "done"),
        ("git push origin ma...", "git push origin main", "done"),
        ("git push origin", "rm -r a", "failed"),
    ] {
        let rig = Rig::with("approvals.ask = [\"git push*\"]").await;
        let (mut events, mut stream) = rig.run("go").await;
        stream.event(json!({"event": "tool.started", "tool": "terminal", "preview": preview})).await;
        rig.expect(READ_SESSION, 404, json!({})).await;
        stream.event(json!({"event": "approval.request", "command": command})).await;
        events.card().await;
        stream.event(json!({"event": "approval.responded", "choice": "once"})).await;
        stream.event(json!({"event": "tool.completed", "tool": "terminal"})).await;
        stream.event(json!({"event": "run.completed", "output": "ok"})).await;
        // The title, or the stop.
        rig.expect("P", 404, json!({})).await;
        assert_eq!(last(&events.rest().await)["type"], end, "{preview}");
    }
}

#[tokio::test]
async fn after_a_broken_stream_steps_are_watched_in_the_session_or_else_the_run_is_stopped() {
    let call = json!({"id": "1", "function": {"name": "terminal", "arguments": r#"{"command": "sudo id"}"#}});
    let ran = json!({"data": [{"tool_calls": [call]}, {"role": "tool", "tool_call_id": "1"}]});
    for (status, session, kind) in [(200, ran, "policy"), (404, json!({}), "network")] {
        let rig = Rig::with("approvals.deny = [\"sudo *\"]").await;
        let (mut events, stream) = rig.run("go").await;
        drop(stream);
        rig.expect("GET /v1/runs/r", 200, json!({"status": "running"})).await;
        rig.expect(READ_SESSION, status, session).await;
        rig.expect("POST /v1/runs/r/stop", 409, json!({"error": {"code": "run_not_active"}})).await;
        assert_eq!(answer(&events.rest().await)["error"]["kind"], kind);
    }
}

#[tokio::test]
async fn an_approval_waits_55_seconds_unless_hermes_says_how_long_it_waits() {
    for (settings, timeout, seconds) in
        [("", Value::Null, 55), ("", json!(300), 295), ("approval_seconds = 600", json!(300), 295)]
    {
        let rig = Rig::with(settings).await;
        let (mut events, mut stream) = rig.run("go").await;
        stream.event(json!({"event": "approval.request", "command": "ls", "timeout_s": timeout})).await;
        let card = events.card().await;
        let opened = card["id"].as_str().unwrap().parse::<ulid::Ulid>().unwrap().timestamp_ms();
        assert_eq!((card["deadline"].as_u64().unwrap() - opened).div_ceil(5000) * 5, seconds);
    }
}

#[tokio::test]
async fn a_subagents_command_gets_no_grant_since_its_folder_is_unknown() {
    let rig = Rig::new().await;
    let (mut events, mut stream) = rig.run("go").await;
    stream.event(json!({"event": "tool.started", "tool": "delegate_task", "preview": "Tidy up"})).await;
    for command in ["rm -f ./*", "rm -r a"] {
        stream.event(json!({"event": "approval.request", "command": command})).await;
        assert_eq!(events.card().await["choices"], json!(["once", "deny"]));
        stream.event(json!({"event": "approval.responded", "choice": "once"})).await;
    }
}

#[tokio::test]
async fn an_approval_whose_command_cannot_be_read_stops_the_run_and_no_rule_allows_it() {
    for mut approval in [
        json!({"cmd": "ls"}),
        json!({"command": null}),
        json!({"command": " "}),
        json!({"command": ["ls"]}),
        json!({"command": "ls", "choices": "deny"}),
    ] {
        let rig = Rig::with("approvals.allow = [\"*\"]").await;
        let (mut events, mut stream) = rig.run("go").await;
        approval["event"] = "approval.request".into();
        stream.event(approval).await;
        rig.expect_stop().await;
        let events = events.rest().await;
        assert_eq!(kinds(&events), ["started", "failed"]);
        let error = &answer(&events)["error"];
        assert_eq!(error["kind"], "protocol");
        assert_mentions(error["message"].as_str().unwrap(), &["approval.request"]);
    }
}

#[tokio::test]
async fn unknown_events_extra_fields_and_odd_values_that_decide_nothing_are_skipped() {
    let rig = Rig::new().await;
    let (mut events, mut stream) = rig.run("go").await;
    for event in [
        json!({"event": "subagent.start", "command": 7}),
        json!({"heartbeat": true}),
        json!({"event": "message.delta", "delta": null}),
        json!({"event": "approval.request", "command": "ls", "description": {}, "choices": ["once", 7], "new": 1}),
    ] {
        stream.event(event).await;
    }
    let card = events.card().await;
    assert_eq!((&card["text"], &card["choices"]), (&json!("ls"), &json!(["once", "deny"])));
    stream.event(json!({"event": "run.completed", "output": "ok", "usage": null, "error": null})).await;
    rig.expect("PATCH", 200, json!({})).await;
    assert_eq!(done_text(&events.rest().await), "ok");
}

#[tokio::test]
async fn a_step_gets_the_output_of_its_own_stored_call_with_the_key_redacted() {
    let rig = Rig::with("api_key = \"hermes-key-0123456789\"").await;
    let (mut events, mut stream) = rig.run("go").await;
    for (tool, preview, failed) in [("read_file", "b.txt", false), ("terminal", "env + 1 command", true)] {
        stream.event(json!({"event": "tool.started", "tool": tool, "preview": preview})).await;
        stream.event(json!({"event": "tool.completed", "tool": tool, "error": failed})).await;
    }
    stream.event(json!({"event": "run.completed", "output": "ok"})).await;
    // Hermes blocked the first call, which therefore has no events.
    let calls = [
        stored_call("1", "read_file", &json!({"path": "a.txt"})),
        stored_call("2", "read_file", &json!({"path": "b.txt"})),
        stored_call("3", "terminal", &json!({"command": "env; exit 1"})),
    ];
    let shell_result = json!({"output": "KEY=hermes-key-0123456789", "exit_code": 1, "error": null});
    let messages = json!([
        {"role": "user", "tool_calls": null},
        {"role": "assistant", "content": null, "tool_calls": calls},
        {"role": "tool", "tool_call_id": "1", "content": "Blocked"},
        {"role": "tool", "tool_call_id": "2", "content": "Text of b"},
        {"role": "tool", "tool_call_id": "3", "content": shell_result.to_string()},
    ]);
    rig.expect(READ_SESSION, 200, json!({"data": messages})).await;
    rig.expect("PATCH", 200, json!({})).await;
    let events = events.rest().await;
    let details = |step: &Value| json!([step["status"], step["arguments"], step["result"]]);
    let steps = &answer(&events)["tools"];
    assert_eq!(details(&steps[0]), json!(["completed", {"path": "b.txt"}, "Text of b"]));
    assert_eq!(details(&steps[1]), json!(["failed", {"command": "env; exit 1"}, "KEY=[redacted]"]));
}

#[tokio::test]
async fn a_steps_output_arrives_while_the_run_goes_on_and_is_cut_if_it_is_huge() {
    let rig = Rig::new().await;
    let (mut events, mut stream) = rig.run("go").await;
    stream.event(json!({"event": "tool.started", "tool": "read_file", "preview": "log"})).await;
    stream.event(json!({"event": "tool.completed", "tool": "read_file"})).await;
    let messages = json!([
        {"tool_calls": [stored_call("1", "read_file", &json!({"path": "log"}))]},
        {"tool_call_id": "1", "content": format!("first{}last", "x".repeat(3 << 20))},
    ]);
    rig.expect(READ_SESSION, 200, json!({"data": messages})).await;
    let result = loop {
        if let Value::String(result) = events.next().await["result"].take() {
            break result;
        }
    };
    assert!(result.starts_with("first") && result.ends_with("last") && result.len() <= 1 << 20);
    stream.event(json!({"event": "run.completed", "output": "ok"})).await;
    rig.expect("PATCH", 200, json!({})).await;
    assert_eq!(done_text(&events.rest().await), "ok");
}

#[tokio::test]
async fn the_agent_is_told_that_nobody_replied_to_an_expired_question() {
    let rig = Rig::with("approval_seconds = 1").await;
    let (_events, mut stream) = rig.run("go").await;
    stream.event(json!({"event": "clarify.request", "clarify_id": "q", "question": "Which?"})).await;
    let sent = rig.expect("POST /v1/runs/r/clarifications/q/respond", 200, json!({})).await;
    assert_mentions(sent["response"].as_str().unwrap(), &["in time", "did not refuse"]);
}

#[tokio::test]
async fn an_expired_approval_is_left_to_hermess_own_timeout_and_denied_only_if_that_does_not_come() {
    for hermes_times_out in [true, false] {
        let rig = Rig::new().await;
        let (mut events, mut stream) = rig.run("go").await;
        stream.event(json!({"event": "tool.started", "tool": "terminal"})).await;
        stream.event(json!({"event": "approval.request", "command": "ls", "timeout_s": 1})).await;
        while events.next().await["decision"]["outcome"] != "expired" {}
        if !hermes_times_out {
            assert_eq!(rig.expect("POST /v1/runs/r/approval", 200, json!({})).await["choice"], "deny");
        }
        stream.event(json!({"event": "tool.completed", "tool": "terminal", "error": true})).await;
        assert_eq!(outcomes(&events.through("settled").await), ["expired"]);
        stream.event(json!({"event": "run.completed", "output": "ok"})).await;
        rig.expect("PATCH", 200, json!({})).await;
    }
}
