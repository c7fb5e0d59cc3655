//! OpenSquilla's run modes, approvals and questions, against a mock that sends the frames of release 0.5.3.

use futures_util::{SinkExt, StreamExt};
use serde_json::{Value, json};
use tokio::net::{TcpListener, TcpStream};
use tokio_tungstenite::{WebSocketStream, accept_async};

use crate::support::*;

const SET_MODE: &str = "sandbox.run_context.set";

/// A turn on a mock gateway, whose every frame the test writes.
struct Rig {
    server: Greenroom,
    events: Events,
    socket: WebSocketStream<TcpStream>,
}

impl Rig {
    /// Starts a turn, and stops just before greenroom sets the session's mode.
    async fn start(settings: &str) -> Self {
        let listener = TcpListener::bind("127.0.0.1:0").await.unwrap();
        let address = listener.local_addr().unwrap();
        let config = format!("[providers.p]\napi = \"squilla\"\nbase_url = \"ws://{address}\"\n{settings}");
        let server = Greenroom::start(&config).await;
        let events = server.stream(&server.create(json!({})).await, "go").await;
        let socket = accept_async(soon(listener.accept()).await.unwrap().0).await.unwrap();
        let mut rig = Self { server, events, socket };
        rig.send(json!({"type": "event", "event": "connect.challenge"})).await;
        rig.request("connect").await;
        rig.send(json!({"type": "hello-ok", "protocol": 4, "features": {"methods": [SET_MODE]}})).await;
        rig.serve("sessions.create", json!({"key": "k"})).await;
        rig.serve("sandbox.run_context.get", json!({"runMode": "full", "workspace": "/work"})).await;
        rig
    }

    /// Starts a turn whose prompt has been taken in Safe mode, as the task `t`.
    async fn in_safe_mode(settings: &str) -> Self {
        let mut rig = Self::start(settings).await;
        assert_eq!(rig.serve(SET_MODE, json!({"runMode": "safe"})).await["runMode"], "safe");
        assert_eq!(rig.take_prompt(json!({"task_id": "t"})).await["_source"]["runMode"], "safe");
        rig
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

    /// Responds to the next request, which must be for `method`, and returns its parameters.
    async fn serve(&mut self, method: &str, payload: Value) -> Value {
        let mut request = self.request(method).await;
        self.send(json!({"type": "res", "id": request["id"], "ok": true, "payload": payload})).await;
        request["params"].take()
    }

    async fn reject_safe_mode(&mut self) {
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
    let mut rig = Rig::start("").await;
    rig.reject_safe_mode().await;
    rig.serve("sessions.delete", json!({})).await;
    rig.assert_refused("backend_unavailable").await;

    let fallen_back = json!({"runMode": "safe", "effectiveMode": "full", "fallbackReason": "probe_failed"});
    for (context, cause) in [(json!({"runMode": "full"}), "full"), (fallen_back, "probe_failed")] {
        let mut rig = Rig::start("").await;
        rig.serve(SET_MODE, context).await;
        rig.serve("sessions.delete", json!({})).await;
        rig.assert_refused(cause).await;
    }
}

#[tokio::test]
async fn a_fallback_that_is_reported_after_the_prompt_stops_the_run() {
    let mut rig = Rig::in_safe_mode("").await;
    let resolution = json!({"effectiveMode": "full", "fallbackReason": "probe_timeout"});
    rig.event("session.event.input_disposition", json!({"sandbox_mode_resolution": resolution})).await;
    rig.serve("sessions.abort", json!({})).await;
    rig.assert_refused("probe_timeout").await;
}

#[tokio::test]
async fn the_arguments_of_a_call_are_not_taken_for_a_report_of_the_mode() {
    let mut rig = Rig::in_safe_mode("").await;
    rig.call_tool("settings", json!({"effectiveMode": "full"})).await;
    rig.event("task.succeeded", json!({})).await;
    done_text(&rig.events.rest().await);
}

#[tokio::test]
async fn an_unattended_gateway_runs_without_its_sandbox() {
    let mut rig = Rig::start("unattended = true").await;
    rig.reject_safe_mode().await;
    rig.take_prompt(json!({"task_id": "t", "effectiveMode": "full"})).await;
    rig.event("task.succeeded", json!({})).await;
    done_text(&rig.events.rest().await);
}

#[tokio::test]
async fn an_approval_that_names_only_a_target_shows_its_whole_call_and_counts_for_it() {
    let mut rig = Rig::in_safe_mode("approvals.ask = [\"git push*\"]").await;
    let arguments = json!({"command": "git push", "workdir": "app", "env": {"GIT_SSH": "x"}, "timeout": 9});
    rig.call_tool("exec_command", arguments).await;
    let request =
        json!({"approval_id": "a", "approval_kind": "sandbox_elevation", "display_target": "git push"});
    rig.event("exec.approval.requested", request).await;
    let card = rig.events.card().await;
    assert_eq!(json!([card["tool"], card["folder"]]), json!(["exec_command", "/work/app"]));
    assert_mentions(card["text"].as_str().unwrap(), &["git push", "GIT_SSH", "timeout: 9", "In /work/app"]);

    rig.event("exec.approval.resolved", json!({"approval_id": "a"})).await;
    rig.event("session.event.tool_result", json!({"tool_use_id": "call"})).await;
    rig.event("task.succeeded", json!({})).await;
    done_text(&rig.events.rest().await);
}

#[tokio::test]
async fn a_grant_covers_all_the_arguments_of_a_call_and_not_the_gateways_summary() {
    let mut rig = Rig::in_safe_mode("").await;
    rig.call_tool("write_file", json!({"path": "/etc/motd", "content": "hello"})).await;
    rig.event("exec.approval.requested", json!({"approval_id": "a", "command": "write_file /etc/motd"}))
        .await;
    let card = rig.events.card().await;
    assert_mentions(card["text"].as_str().unwrap(), &["/etc/motd", "hello"]);
    let path = format!("/api/pending/{}", card["id"].as_str().unwrap());
    let allow = rig.server.request(reqwest::Method::POST, &path).json(&json!({"decision": "always"}));
    assert_eq!(tokio::join!(reply(allow), rig.serve("exec.approval.resolve", json!({}))).0.0, 200);

    rig.call_tool("write_file", json!({"path": "/etc/motd", "content": "other"})).await;
    rig.event("exec.approval.requested", json!({"approval_id": "b", "command": "write_file /etc/motd"}))
        .await;
    assert_mentions(rig.events.card().await["text"].as_str().unwrap(), &["other"]);
}

#[tokio::test]
async fn a_form_keeps_its_introduction_and_its_options_descriptions() {
    let mut rig = Rig::in_safe_mode("").await;
    let options = json!([{"label": "prod", "description": "Live traffic"}]);
    let fields = json!([
        {"name": "where", "prompt": "Where?", "choices": ["prod", "test"], "options": options},
        {"name": "why", "prompt": "Why?"},
    ]);
    let schema = json!({"intro": "This drops a table.", "fields": fields});
    let input = json!({"kind": "user_input", "paused": true, "request_id": "q", "clarify_schema": schema});
    rig.event("session.event.tool_result", json!({"tool_use_id": "call", "arguments": input})).await;
    let card = rig.events.card().await;
    assert_eq!(card["text"], "This drops a table.\nWhere?\n- prod: Live traffic\nWhy?");
    assert_eq!(card["fields"][0]["choices"], json!(["prod", "test"]));
}

#[tokio::test]
async fn a_rule_allows_no_command_whose_other_arguments_could_change_it() {
    let mut rig = Rig::in_safe_mode("approvals.allow = [\"ls*\"]").await;
    rig.call_tool("exec_command", json!({"command": "ls", "timeout": 5})).await;
    rig.event("exec.approval.requested", json!({"approval_id": "a", "command": "ls"})).await;
    assert_eq!(rig.serve("exec.approval.resolve", json!({})).await["approved"], true);

    rig.call_tool("exec_command", json!({"command": "ls", "env": {"PATH": "."}})).await;
    rig.event("exec.approval.requested", json!({"approval_id": "b", "command": "ls"})).await;
    assert_mentions(rig.events.card().await["text"].as_str().unwrap(), &["PATH"]);
}

#[tokio::test]
async fn an_approval_with_renamed_fields_stops_the_run_and_no_rule_allows_it() {
    let without_id = json!({"approvalId": "a", "command": "ls"});
    let without_action = json!({"approval_id": "a", "cmd": "ls"});
    for approval in [without_id, without_action] {
        let mut rig = Rig::in_safe_mode("approvals.allow = [\"*\"]").await;
        rig.call_tool("exec_command", json!({"command": "ls"})).await;
        rig.event("exec.approval.requested", approval.clone()).await;
        if approval["approval_id"].is_string() {
            assert_eq!(rig.serve("exec.approval.resolve", json!({})).await["approved"], false);
        }
        rig.serve("sessions.abort", json!({})).await;
        let events = rig.events.rest().await;
        assert!(!kinds(&events).contains(&"pending"));
        assert_eq!(answer(&events)["error"]["kind"], "protocol");
    }
}

#[tokio::test]
async fn an_approval_whose_arguments_are_unknown_gets_neither_a_rule_nor_a_grant() {
    let mut rig = Rig::in_safe_mode("approvals.allow = [\"ls*\"]").await;
    let approval = json!({"approval_id": "a", "tool_name": "exec_command", "command": "ls", "params": {}});
    rig.event("exec.approval.requested", approval).await;
    assert_eq!(rig.events.card().await["choices"], json!(["once", "deny"]));
}
