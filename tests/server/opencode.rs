//! Both major versions of OpenCode over HTTP, played by each test. `tests/interop` has the real ones.

use std::collections::HashMap;
use std::sync::{Arc, Mutex};

use serde_json::{Value, json};
use tokio::sync::mpsc;

use crate::support::*;

use Version::{V1, V2};

#[derive(Clone, Copy, PartialEq)]
enum Version {
    V1,
    V2,
}

/// Stands in for OpenCode. It answers from a table of replies, and hands the test each request that changes something.
struct StandIn {
    server: Greenroom,
    conversation: String,
    replies: Arc<Mutex<HashMap<String, Value>>>,
    requests: mpsc::UnboundedReceiver<Exchange>,
    stream: Option<Exchange>,
    version: Version,
}

impl StandIn {
    async fn start(version: Version, settings: &str) -> Self {
        let replies = if version == V2 {
            let rules = [json!({"action": "*", "resource": "*", "effect": "allow"})];
            let agents = [json!({"id": "build", "name": "Build", "mode": "primary", "permissions": rules})];
            json!({
                "/api/info": {"version": "2.2.5"},
                "/api/agent": {"data": agents},
                "/api/mcp": {"data": [{"name": "ops"}]},
                "/api/permission/saved": {"data": []},
                "/api/permission/request": {"data": []},
                "/api/form": {"data": []},
                "/api/session/active": {"data": {}},
            })
        } else {
            let rules = [json!({"permission": "*", "pattern": "*", "action": "allow"})];
            json!({
                "/global/health": {"healthy": true},
                "/agent": [{"name": "build", "mode": "primary", "permission": rules}],
                "/mcp": {"ops": {"status": "connected"}},
                "/session/status": {},
            })
        };
        let replies: Arc<Mutex<HashMap<String, Value>>> =
            Arc::new(Mutex::new(serde_json::from_value(replies).unwrap()));
        let upstream = Upstream::start().await;
        let table = format!("[providers.p]\napi = 'opencode'\nbase_url = '{}'\n{settings}", upstream.url);
        let (sender, requests) = mpsc::unbounded_channel();
        let known = replies.clone();
        tokio::spawn(async move {
            loop {
                let Some(mut request) = upstream.try_next().await else { continue };
                let path = request.line.split([' ', '?']).nth(1).unwrap().to_owned();
                let reply = known.lock().unwrap().get(&path).cloned();
                if path.ends_with("/event")
                    || !(request.line.starts_with("GET") || path.contains("instructions"))
                {
                    let _ = sender.send(request);
                } else {
                    request.reply(if reply.is_some() { 200 } else { 404 }, reply.unwrap_or_default()).await;
                }
            }
        });
        let server = Greenroom::start(&table).await;
        let conversation = server.create(json!({})).await;
        Self { server, conversation, replies, requests, stream: None, version }
    }

    fn set(&self, path: &str, reply: Value) {
        self.replies.lock().unwrap().insert(path.to_owned(), reply);
    }

    async fn expect(&mut self, ending: &str) -> Exchange {
        let request = soon(self.requests.recv()).await.unwrap();
        assert!(request.line.ends_with(ending), "expected {ending}, and got {}", request.line);
        request
    }

    /// Agrees to the next request, and returns its body.
    async fn accept(&mut self, ending: &str) -> Value {
        let mut request = self.expect(ending).await;
        request.reply(200, json!({})).await;
        request.body
    }

    async fn open_stream(&mut self) {
        let mut stream = self.expect("/event").await;
        stream.head(200, []).await;
        stream.event(json!({"type": "server.connected"})).await;
        self.stream = Some(stream);
    }

    /// Sends an event of the session `s`.
    async fn emit(&mut self, kind: &str, mut about: Value) {
        about["sessionID"] = "s".into();
        let event = json!({"type": kind, if self.version == V2 { "data" } else { "properties" }: about});
        self.stream.as_mut().unwrap().event(event).await;
    }

    /// Makes the session `s` in `/work`, with the rules that it is given. Returns them.
    async fn create_session(&mut self) -> Value {
        let mut create = self.expect("/session").await;
        let rules = create.body[if self.version == V2 { "permissions" } else { "permission" }].clone();
        let kept = if rules.is_null() { json!([]) } else { rules.clone() };
        let session = if self.version == V2 {
            json!({"data": {"id": "s", "location": {"directory": "/work"}, "permissions": kept}})
        } else {
            json!({"id": "s", "directory": "/work", "permission": kept})
        };
        self.set(if self.version == V2 { "/api/session/s" } else { "/session/s" }, session.clone());
        create.reply(200, session).await;
        rules
    }

    /// Plays a first turn until the agent has started on its prompt.
    async fn begin(&mut self) -> StartedTurn {
        let events = self.server.stream(&self.conversation, "Go").await;
        let rules = self.create_session().await;
        self.open_stream().await;
        let prompt = if self.version == V2 {
            let prompt = self.accept("/api/session/s/prompt").await["id"].clone();
            self.emit("session.inbox.delivered", json!({"inboxID": prompt})).await;
            prompt
        } else {
            let prompt = self.accept("/session/s/prompt_async").await["messageID"].clone();
            self.emit("message.updated", json!({"info": {"id": prompt, "role": "user"}})).await;
            prompt
        };
        StartedTurn { events, rules, prompt }
    }

    async fn call_tool(&mut self, id: &str, tool: &str, input: Value) {
        if self.version == V2 {
            let named = json!({"assistantMessageID": "m", "id": id, "name": tool});
            self.emit("session.tool.input.started", named).await;
            self.emit("session.tool.called", json!({"assistantMessageID": "m", "id": id, "input": input}))
                .await;
        } else {
            let state = json!({"status": "running", "input": input});
            let part = json!({"id": id, "messageID": "m", "type": "tool", "tool": tool, "callID": id, "state": state});
            self.emit("message.part.updated", json!({"part": part})).await;
        }
    }

    /// Asks for permission for the tool call `id`.
    async fn ask(&mut self, id: &str, action: &str, resource: &str) {
        let request = if self.version == V2 {
            json!({"id": id, "action": action, "resources": [resource], "source": {"messageID": "m", "id": id}})
        } else {
            json!({"id": id, "permission": action, "patterns": [resource], "tool": {"messageID": "m", "callID": id}})
        };
        self.emit("permission.asked", request).await;
    }

    /// Settles `card` with `body`, and returns what the agent was told.
    async fn settle(&mut self, card: &Value, body: Value) -> Value {
        let settling = self
            .server
            .request(reqwest::Method::POST, &format!("/api/pending/{}", card["id"].as_str().unwrap()));
        let (settled, told) = tokio::join!(reply(settling.json(&body)), self.accept("/reply"));
        assert_eq!(settled.0, 200, "{}", settled.1);
        told
    }
}

/// A turn whose prompt the agent has started on.
struct StartedTurn {
    events: Events,
    /// The rules that the session was created with.
    rules: Value,
    /// The id of the prompt.
    prompt: Value,
}

#[track_caller]
fn assert_refused(events: &[Value], words: &[&str]) {
    assert_eq!(answer(events)["error"]["kind"], "policy", "{events:?}");
    assert_mentions(answer(events)["error"]["message"].as_str().unwrap(), words);
}

#[tokio::test]
async fn a_new_session_is_made_to_ask_unless_the_provider_is_unattended() {
    for (version, rule) in [
        (V1, json!({"permission": "ops_*", "pattern": "*", "action": "ask"})),
        (V2, json!({"action": "shell", "resource": "*", "effect": "ask"})),
    ] {
        let rules = StandIn::start(version, "").await.begin().await.rules;
        assert!(rules.as_array().unwrap().contains(&rule), "{rules}");
        assert_eq!(StandIn::start(version, "unattended = true").await.begin().await.rules, Value::Null);
    }
}

#[tokio::test]
async fn a_server_that_does_not_keep_the_rules_gets_no_prompt_and_keeps_no_session() {
    let mut agent = StandIn::start(V1, "").await;
    agent.set("/session/s", json!({"id": "s"}));
    let mut events = agent.server.stream(&agent.conversation, "Go").await;
    agent.expect("POST /session").await.reply(200, json!({"id": "s"})).await;
    agent.accept("PATCH /session/s").await;
    agent.accept("DELETE /session/s").await;
    assert_refused(&events.rest().await, &["did not keep", "unattended = true"]);
}

#[tokio::test]
async fn a_setting_that_would_undo_the_rules_refuses_the_turn() {
    let agent = StandIn::start(V1, "extra_body.tools.bash = true").await;
    assert_refused(&agent.server.turn(&agent.conversation, "Go").await, &["extra_body.tools"]);

    let agent = StandIn::start(V2, "").await;
    agent.set("/api/permission/saved", json!({"data": [{"action": "shell", "resource": "git *"}]}));
    assert_refused(&agent.server.turn(&agent.conversation, "Go").await, &["saved permission", "git *"]);
}

#[tokio::test]
async fn a_card_has_every_argument_and_the_folder_and_a_grant_covers_only_those() {
    for (version, shell) in [(V1, "bash"), (V2, "shell")] {
        let mut agent = StandIn::start(version, "").await;
        let mut events = agent.begin().await.events;
        for (id, environment) in [("1", "staging"), ("2", "production")] {
            // The request may come before the arguments.
            agent.ask(id, "ops_restart", "*").await;
            agent.call_tool(id, "ops_restart", json!({"environment": environment, "command": "ls"})).await;
            let card = events.card().await;
            assert_mentions(card["text"].as_str().unwrap(), &["ops_restart", environment, "ls"]);
            let told = agent.settle(&card, json!({"decision": "always"})).await;
            assert_eq!(told, json!({if version == V2 { "decision" } else { "reply" }: "once"}));
        }
        agent.call_tool("3", shell, json!({"command": "cd a && rm -f ./*", "workdir": "sub"})).await;
        agent.ask("3", shell, "rm -f ./*").await;
        let card = events.card().await;
        assert_mentions(card["text"].as_str().unwrap(), &["cd a && rm -f ./*"]);
        assert_eq!(card["folder"], "/work/sub");

        agent.ask("4", "ops_restart", "*").await;
        assert_eq!(events.card().await["choices"], json!(["once", "deny"]));
    }
}

#[tokio::test]
async fn a_form_keeps_its_introduction_and_descriptions_and_is_answered_in_its_own_types() {
    let mut agent = StandIn::start(V2, "").await;
    let mut events = agent.begin().await.events;
    let options = [json!({"value": "eu-1", "label": "Europe", "description": "the old cluster"})];
    let fields = json!([
        {"key": "region", "title": "Region", "type": "string", "options": options},
        {"key": "count", "title": "Count", "type": "integer"},
    ]);
    let form = json!({"id": "f", "sessionID": "s", "title": "This replaces live servers", "fields": fields});
    agent.emit("form.created", json!({"form": form})).await;
    let card = events.card().await;
    assert_mentions(card["text"].as_str().unwrap(), &["This replaces live servers", "the old cluster"]);
    let told = agent.settle(&card, json!({"answer": {"Region": "Europe", "Count": "3"}})).await;
    assert_eq!(told, json!({"answer": {"region": "eu-1", "count": 3}}));
}

#[tokio::test]
async fn a_question_of_version_1_keeps_the_descriptions_of_its_options() {
    let mut agent = StandIn::start(V1, "").await;
    let mut events = agent.begin().await.events;
    let options = [json!({"label": "Reset", "description": "drops every table"})];
    agent
        .emit("question.asked", json!({"id": "q", "questions": [{"question": "How?", "options": options}]}))
        .await;
    assert_mentions(events.card().await["text"].as_str().unwrap(), &["How?", "drops every table"]);
}

#[tokio::test]
async fn what_a_broken_stream_of_version_2_missed_is_read_back() {
    let mut agent = StandIn::start(V2, "").await;
    let StartedTurn { mut events, prompt, .. } = agent.begin().await;
    agent.emit("session.text.started", json!({"assistantMessageID": "m", "ordinal": 0})).await;
    agent.emit("session.text.delta", json!({"assistantMessageID": "m", "ordinal": 0, "delta": "One"})).await;
    events.through("delta").await;

    let content = json!([{"type": "reasoning", "text": "Hm."}, {"type": "text", "text": "One two"}]);
    let tokens = json!({"input": 3, "output": 2, "cache": {"read": 4}});
    let newest_first = json!([
        {"id": "i", "type": "idle", "outcome": "succeeded"},
        {"id": "m", "type": "assistant", "content": content, "tokens": tokens},
        {"id": prompt, "type": "user"},
        {"id": "old", "type": "assistant", "content": [{"type": "text", "text": "Earlier"}]},
    ]);
    agent.set("/api/session/s/message", json!({"data": newest_first}));
    agent.stream = None;
    agent.open_stream().await;
    agent.accept("PATCH /api/session/s").await;
    let events = events.rest().await;
    assert_eq!((done_text(&events), &*joined(&events, "delta")), ("One two", " two"));
    assert_eq!(answer(&events)["usage"]["input_tokens"], 7);
}

#[tokio::test]
async fn a_request_with_a_renamed_or_blank_field_fails_the_turn_and_is_rejected() {
    for (event, request, field) in [
        ("permission.asked", json!({"id": "r", "name": "bash", "patterns": ["ls"]}), "action"),
        ("permission.asked", json!({"id": "r", "permission": "", "patterns": ["ls"]}), "permission"),
        ("permission.asked", json!({"id": "r", "permission": "bash", "targets": ["ls"]}), "resources"),
        ("question.asked", json!({"id": "r", "questions": [{"prompt": "How?"}]}), "no text"),
    ] {
        let mut agent = StandIn::start(V1, "approvals.allow = ['*']").await;
        let mut events = agent.begin().await.events;
        agent.set("/permission", json!([{"id": "r", "sessionID": "s"}]));
        agent.set("/question", json!([]));
        agent.emit(event, request).await;
        agent.accept("/session/s/abort").await;
        assert_eq!(agent.accept("/permission/r/reply").await, json!({"reply": "reject"}));
        let events = events.rest().await;
        assert!(!kinds(&events).contains(&"pending"), "{events:?}");
        assert_eq!(answer(&events)["error"]["kind"], "protocol");
        assert_mentions(answer(&events)["error"]["message"].as_str().unwrap(), &[field]);
    }
}

#[tokio::test]
async fn a_request_that_names_no_session_fails_the_turn_instead_of_hanging_it() {
    let mut agent = StandIn::start(V2, "").await;
    let mut events = agent.begin().await.events;
    // The server no longer has the session, so there is nothing to stop.
    agent.replies.lock().unwrap().remove("/api/session/s");
    let request = json!({"id": "r", "session": "s", "action": "shell", "resources": ["ls"]});
    agent.stream.as_mut().unwrap().event(json!({"type": "permission.asked", "data": request})).await;
    assert_mentions(answer(&events.rest().await)["error"]["message"].as_str().unwrap(), &["sessionID"]);
}

#[tokio::test]
async fn no_rule_or_grant_allows_a_shell_whose_command_is_under_another_name() {
    for (version, shell) in [(V1, "bash"), (V2, "shell")] {
        let mut agent = StandIn::start(version, "approvals.allow = ['*']").await;
        let mut events = agent.begin().await.events;
        agent.call_tool("1", shell, json!({"script": "ls > notes"})).await;
        agent.ask("1", shell, "ls").await;
        let card = events.card().await;
        assert_mentions(card["text"].as_str().unwrap(), &["ls > notes"]);
        assert_eq!(card["choices"], json!(["once", "deny"]));
    }
}

#[tokio::test]
async fn the_model_is_told_that_nobody_decided_when_an_approval_expires() {
    for (version, shell) in [(V1, "bash"), (V2, "shell")] {
        let mut agent = StandIn::start(version, "approval_seconds = 1").await;
        let _turn = agent.begin().await;
        agent.call_tool("1", shell, json!({"command": "ls"})).await;
        agent.ask("1", shell, "ls").await;
        let told = agent.accept("/reply").await;
        assert_eq!(told[if version == V2 { "decision" } else { "reply" }], "reject");
        assert_mentions(told["message"].as_str().unwrap(), &["Nobody decided"]);
    }
}

#[tokio::test]
async fn a_command_that_exits_with_an_error_is_a_failed_step_with_its_output() {
    for version in [V1, V2] {
        let mut agent = StandIn::start(version, "").await;
        let mut events = agent.begin().await.events;
        let arguments = json!({"command": "make"});
        agent.call_tool("1", "shell", arguments.clone()).await;
        agent.emit("session.weather.changed", json!({"sky": "blue"})).await;
        if version == V2 {
            let content = json!([{"type": "text", "text": "FAILED"}]);
            let ended =
                json!({"assistantMessageID": "m", "id": "1", "content": content, "metadata": {"exit": 2}});
            agent.emit("session.tool.success", ended).await;
            agent.emit("session.execution.succeeded", json!({})).await;
        } else {
            let state = json!({"status": "completed", "input": arguments, "output": "FAILED", "metadata": {"exit": 2}});
            let part = json!({"id": "1", "messageID": "m", "type": "tool", "tool": "shell", "callID": "1", "state": state});
            agent.emit("message.part.updated", json!({"part": part})).await;
            agent.emit("session.idle", json!({})).await;
        }
        agent.accept("/session/s").await;
        let events = events.rest().await;
        let step = &answer(&events)["tools"][0];
        assert_eq!(step["status"], "failed");
        assert_eq!(step["arguments"], arguments);
        assert_eq!(step["result"], "FAILED");
    }
}

#[tokio::test]
async fn version_1_shows_a_running_commands_output_and_explains_a_step_that_it_rejected_itself() {
    let mut agent = StandIn::start(V1, "").await;
    let mut events = agent.begin().await.events;
    let rejection = "The user rejected permission to use this specific tool call.";
    let states = [
        ("1", json!({"status": "running", "input": {"command": "make"}, "metadata": {"output": "partial"}})),
        ("2", json!({"status": "error", "input": {"command": "ls"}, "error": rejection})),
    ];
    for (id, state) in states {
        let part =
            json!({"id": id, "messageID": "m", "type": "tool", "tool": "bash", "callID": id, "state": state});
        agent.emit("message.part.updated", json!({"part": part})).await;
    }
    agent.emit("session.idle", json!({})).await;
    agent.accept("/session/s").await;

    let events = events.rest().await;
    let answer = answer(&events);
    assert_eq!(answer["tools"][0]["result"], "partial");
    assert_mentions(answer["notices"][0]["text"].as_str().unwrap(), &["rejected a waiting step by itself"]);
}
