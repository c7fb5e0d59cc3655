//! OpenSquilla's run modes and requests, played frame by frame in the shapes of release 0.5.3.

use futures_util::{SinkExt, StreamExt};
use serde_json::{Value, json};
use tokio::net::{TcpListener, TcpStream};
use tokio_tungstenite::{WebSocketStream, accept_async};

use crate::support::*;

const SET_MODE: &str = "sandbox.run_context.set";

/// A turn whose gateway has made the session, and is about to be told the mode.
struct Played {
    server: Greenroom,
    events: Events,
    socket: WebSocketStream<TcpStream>,
}

impl Played {
    async fn start(settings: &str) -> Self {
        let listener = TcpListener::bind("127.0.0.1:0").await.unwrap();
        let address = listener.local_addr().unwrap();
        let config = format!("[providers.p]\napi = \"squilla\"\nbase_url = \"ws://{address}\"\n{settings}");
        let server = Greenroom::start(&config).await;
        let events = server.stream(&server.create(json!({})).await, "go").await;
        let socket = accept_async(soon(listener.accept()).await.unwrap().0).await.unwrap();
        let mut played = Self { server, events, socket };
        played.send(json!({"type": "event", "event": "connect.challenge"})).await;
        played.request("connect").await;
        played.send(json!({"type": "hello-ok", "protocol": 4, "features": {"methods": [SET_MODE]}})).await;
        played.serve("sessions.create", json!({"key": "k"})).await;
        played.serve("sandbox.run_context.get", json!({"runMode": "full", "workspace": "/work"})).await;
        played
    }

    async fn in_safe_mode(settings: &str) -> Self {
        let mut played = Self::start(settings).await;
        assert_eq!(played.serve(SET_MODE, json!({"runMode": "safe"})).await["runMode"], "safe");
        assert_eq!(played.take_prompt(json!({"task_id": "t"})).await["_source"]["runMode"], "safe");
        played
    }

    async fn send(&mut self, frame: Value) {
        self.socket.send(frame.to_string().into()).await.unwrap();
    }

    async fn request(&mut self, method: &str) -> Value {
        let frame = soon(self.socket.next()).await.unwrap().unwrap();
        let request: Value = serde_json::from_str(frame.to_text().unwrap()).unwrap();
        assert_eq!(request["method"], method);
        request
    }

    /// Returns the request's parameters.
    async fn serve(&mut self, method: &str, payload: Value) -> Value {
        let mut request = self.request(method).await;
        self.send(json!({"type": "res", "id": request["id"], "ok": true, "payload": payload})).await;
        request["params"].take()
    }

    async fn lack_a_sandbox(&mut self) {
        let id = self.request(SET_MODE).await["id"].take();
        let details = json!({"code": "backend_unavailable", "reason": "No backend."});
        let error = json!({"code": "SANDBOX_CAPABILITY_UNAVAILABLE", "message": "No.", "details": details});
        self.send(json!({"type": "res", "id": id, "ok": false, "error": error})).await;
    }

    async fn take_prompt(&mut self, accepted: Value) -> Value {
        self.serve("sessions.messages.subscribe", json!({})).await;
        self.serve("sessions.send", accepted).await
    }

    async fn event(&mut self, name: &str, mut payload: Value) {
        payload["session_key"] = "k".into();
        payload["task_id"] = "t".into();
        self.send(json!({"type": "event", "event": name, "payload": payload})).await;
    }

    async fn call_tool(&mut self, tool: &str, arguments: Value) {
        let call = json!({"tool_use_id": "call", "tool_name": tool, "arguments": arguments});
        self.event("session.event.tool_use_end", call).await;
    }

    async fn assert_refused(&mut self, cause: &str) {
        let events = self.events.rest().await;
        let error = &answer(&events)["error"];
        assert_eq!(error["kind"], "policy");
        assert_mentions(error["message"].as_str().unwrap(), &[cause, "bubblewrap", "unattended = true"]);
    }
}

#[tokio::test]
async fn no_prompt_is_sent_unless_safe_mode_is_in_force_and_the_unused_session_is_deleted() {
    let mut played = Played::start("").await;
    played.lack_a_sandbox().await;
    played.serve("sessions.delete", json!({})).await;
    played.assert_refused("backend_unavailable").await;

    let fallen_back = json!({"runMode": "safe", "effectiveMode": "full", "fallbackReason": "probe_failed"});
    for (context, cause) in [(json!({"runMode": "full"}), "full"), (fallen_back, "probe_failed")] {
        let mut played = Played::start("").await;
        played.serve(SET_MODE, context).await;
        played.serve("sessions.delete", json!({})).await;
        played.assert_refused(cause).await;
    }
}

#[tokio::test]
async fn a_fallback_that_is_reported_after_the_prompt_stops_the_run() {
    let mut played = Played::in_safe_mode("").await;
    let resolution = json!({"effectiveMode": "full", "fallbackReason": "probe_timeout"});
    played.event("session.event.input_disposition", json!({"sandbox_mode_resolution": resolution})).await;
    played.serve("sessions.abort", json!({})).await;
    played.assert_refused("probe_timeout").await;
}

#[tokio::test]
async fn the_arguments_of_a_call_are_not_taken_for_a_report_of_the_mode() {
    let mut played = Played::in_safe_mode("").await;
    played.call_tool("settings", json!({"effectiveMode": "full"})).await;
    played.event("task.succeeded", json!({})).await;
    done_text(&played.events.rest().await);
}

#[tokio::test]
async fn an_unattended_gateway_runs_without_its_sandbox() {
    let mut played = Played::start("unattended = true").await;
    played.lack_a_sandbox().await;
    played.take_prompt(json!({"task_id": "t", "effectiveMode": "full"})).await;
    played.event("task.succeeded", json!({})).await;
    done_text(&played.events.rest().await);
}

#[tokio::test]
async fn a_request_that_names_only_a_target_shows_its_whole_call_and_counts_for_it() {
    let mut played = Played::in_safe_mode("approvals.ask = [\"git push*\"]").await;
    let arguments = json!({"command": "git push", "workdir": "app", "env": {"GIT_SSH": "x"}, "timeout": 9});
    played.call_tool("exec_command", arguments).await;
    let request =
        json!({"approval_id": "a", "approval_kind": "sandbox_elevation", "display_target": "git push"});
    played.event("exec.approval.requested", request).await;
    let card = played.events.card().await;
    assert_eq!(json!([card["tool"], card["folder"]]), json!(["exec_command", "/work/app"]));
    assert_mentions(card["text"].as_str().unwrap(), &["git push", "GIT_SSH", "timeout: 9", "In /work/app"]);

    played.event("exec.approval.resolved", json!({"approval_id": "a"})).await;
    played.event("session.event.tool_result", json!({"tool_use_id": "call"})).await;
    played.event("task.succeeded", json!({})).await;
    done_text(&played.events.rest().await);
}

#[tokio::test]
async fn a_grant_covers_all_the_arguments_of_a_call_and_not_the_gateways_summary() {
    let mut played = Played::in_safe_mode("").await;
    played.call_tool("write_file", json!({"path": "/etc/motd", "content": "hello"})).await;
    played
        .event("exec.approval.requested", json!({"approval_id": "a", "command": "write_file /etc/motd"}))
        .await;
    let card = played.events.card().await;
    assert_mentions(card["text"].as_str().unwrap(), &["/etc/motd", "hello"]);
    let path = format!("/api/pending/{}", card["id"].as_str().unwrap());
    let allow = played.server.request(reqwest::Method::POST, &path).json(&json!({"decision": "always"}));
    assert_eq!(tokio::join!(reply(allow), played.serve("exec.approval.resolve", json!({}))).0.0, 200);

    played.call_tool("write_file", json!({"path": "/etc/motd", "content": "other"})).await;
    played
        .event("exec.approval.requested", json!({"approval_id": "b", "command": "write_file /etc/motd"}))
        .await;
    assert_mentions(played.events.card().await["text"].as_str().unwrap(), &["other"]);
}

#[tokio::test]
async fn a_form_keeps_its_introduction_and_its_options_descriptions() {
    let mut played = Played::in_safe_mode("").await;
    let options = json!([{"label": "prod", "description": "Live traffic"}]);
    let fields = json!([
        {"name": "where", "prompt": "Where?", "choices": ["prod", "test"], "options": options},
        {"name": "why", "prompt": "Why?"},
    ]);
    let schema = json!({"intro": "This drops a table.", "fields": fields});
    let input = json!({"kind": "user_input", "paused": true, "request_id": "q", "clarify_schema": schema});
    played.event("session.event.tool_result", json!({"tool_use_id": "call", "arguments": input})).await;
    let card = played.events.card().await;
    assert_eq!(card["text"], "This drops a table.\nWhere?\n- prod: Live traffic\nWhy?");
    assert_eq!(card["fields"][0]["choices"], json!(["prod", "test"]));
}

#[tokio::test]
async fn a_rule_allows_no_command_whose_other_arguments_could_change_it() {
    let mut played = Played::in_safe_mode("approvals.allow = [\"ls*\"]").await;
    played.call_tool("exec_command", json!({"command": "ls", "timeout": 5})).await;
    played.event("exec.approval.requested", json!({"approval_id": "a", "command": "ls"})).await;
    assert_eq!(played.serve("exec.approval.resolve", json!({})).await["approved"], true);

    played.call_tool("exec_command", json!({"command": "ls", "env": {"PATH": "."}})).await;
    played.event("exec.approval.requested", json!({"approval_id": "b", "command": "ls"})).await;
    assert_mentions(played.events.card().await["text"].as_str().unwrap(), &["PATH"]);
}
