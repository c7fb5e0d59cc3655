//! ACP agents: their child processes, how they are made to ask, and what their cards and steps show.

use std::path::{Path, PathBuf};

use rustix::process::{Pid, Signal, test_kill_process};
use serde_json::{Value, json};

use crate::support::*;

/// The simulator behind a shell that first runs `before`, in which `$OUT` is a folder for reports.
async fn start(before: &str, settings: &str) -> (Greenroom, tempfile::TempDir) {
    let out = tempfile::tempdir().unwrap();
    let script =
        format!("{before}\necho $$ >> \"$OUT/pids\"; exec {:?} sim --acp", env!("CARGO_BIN_EXE_greenroom"));
    let table = format!(
        "api = \"acp\"\ncommand = [\"/bin/sh\", \"-c\", {script:?}]\nenv = {{ OUT = {:?} }}",
        out.path()
    );
    let other =
        "[providers.other]\napi = \"chat\"\nbase_url = \"http://127.0.0.1:9\"\napi_key_env = \"OTHER_KEY\"";
    (Greenroom::start(&format!("[providers.p]\n{table}\n{settings}\n{other}")).await, out)
}

/// The process ids that the agent's shell has recorded.
fn pids(out: &Path) -> Vec<Pid> {
    let text = std::fs::read_to_string(out.join("pids")).unwrap();
    text.lines().map(|line| Pid::from_raw(line.parse().unwrap()).unwrap()).collect()
}

fn is_running(pid: Pid) -> bool {
    let is_zombie = std::fs::read_to_string(format!("/proc/{}/stat", pid.as_raw_nonzero()))
        .is_ok_and(|stat| stat.contains(") Z"));
    test_kill_process(pid).is_ok() && !is_zombie
}

async fn all_gone(out: &Path) {
    eventually(async || (!pids(out).into_iter().any(is_running)).then_some(())).await;
}

#[tokio::test]
async fn a_child_gets_no_secret_of_the_servers_and_a_fresh_folder_outside_the_data() {
    let (server, out) = start("export -p > \"$OUT/env\"; pwd >> \"$OUT/folders\"", "").await;
    for _ in 0..2 {
        done_text(&server.turn(&server.create(json!({})).await, "tokens=1").await);
    }
    let env = std::fs::read_to_string(out.path().join("env")).unwrap();
    assert!(env.contains("HOME=") && !env.contains(TOKEN) && !env.contains("OTHER_KEY"), "{env}");
    let folders: Vec<_> =
        std::fs::read_to_string(out.path().join("folders")).unwrap().lines().map(PathBuf::from).collect();
    assert_ne!(folders[0], folders[1]);
    assert!(!folders[0].starts_with(server.path("data")) && folders[0].read_dir().unwrap().next().is_none());
}

#[tokio::test]
async fn processes_are_capped_and_an_evicted_or_idle_session_is_loaded_again() {
    let (server, out) = start("", "max_concurrency = 1\nidle_seconds = 1").await;
    let first = server.create(json!({})).await;
    let second = server.create(json!({})).await;
    let (mut busy, card) = server.until_card(&first, "approve=1 tokens=1").await;
    let session = server.get(&first).await["agent_session"].clone();
    let mut waiting = server.stream(&second, "tokens=1").await;
    waiting.through("queued").await;
    server.decide(&card, "once").await;
    done_text(&busy.rest().await);
    done_text(&waiting.rest().await);
    assert!(!is_running(pids(out.path())[0]));

    all_gone(out.path()).await;
    let reloaded = server.turn(&first, "tokens=1").await;
    assert_eq!((done_text(&reloaded), &*joined(&reloaded, "notice")), ("t1.", ""));
    assert_eq!((server.get(&first).await["agent_session"].clone(), pids(out.path()).len()), (session, 3));
}

#[tokio::test]
async fn nothing_that_a_child_started_outlives_the_server_however_it_ends() {
    for ending in [Signal::TERM, Signal::KILL] {
        // It ignores SIGTERM and never reads its stdin.
        let stubborn = "(trap '' TERM; exec /bin/sleep 600) > /dev/null 2>&1 &";
        let (mut server, out) = start(&format!("{stubborn}\necho $! >> \"$OUT/pids\""), "").await;
        done_text(&server.turn(&server.create(json!({})).await, "tokens=1").await);
        assert!(pids(out.path()).into_iter().all(is_running));
        signal(&server.child, ending);
        server.exited().await;
        all_gone(out.path()).await;
    }
}

#[tokio::test]
async fn a_child_that_dies_fails_its_turn_with_its_stderr_and_the_next_turn_starts_another() {
    let (server, out) = start("echo \"running in $OUT\" >&2", "").await;
    let conversation = server.create(json!({})).await;
    let died = server.turn(&conversation, "tokens=2 fail=cut after=1").await;
    assert_eq!(answer(&died)["text"], "t1 ");
    assert_mentions(
        answer(&died)["error"]["message"].as_str().unwrap(),
        &["process ended", "running in [redacted]"],
    );
    done_text(&server.turn(&conversation, "tokens=1").await);
    assert_eq!(pids(out.path()).len(), 2);
}

#[tokio::test]
async fn an_agent_that_refuses_the_asking_mode_gets_no_prompt() {
    let (server, _out) = start("", "mode = \"careful\"").await;
    let events = server.turn(&server.create(json!({})).await, "tokens=1").await;
    assert_eq!(kinds(&events), ["started", "failed"]);
    assert_mentions(answer(&events)["error"]["message"].as_str().unwrap(), &["mode that asks"]);
}

#[tokio::test]
async fn a_command_that_does_not_exist_is_named() {
    let server = Greenroom::start("providers.p = { api = \"acp\", command = [\"no-such-agent\"] }").await;
    let events = server.turn(&server.create(json!({})).await, "hi").await;
    assert_mentions(answer(&events)["error"]["message"].as_str().unwrap(), &["no-such-agent", "`command`"]);
}

/// An ACP agent in shell, which logs what it is sent. Each of `replies` is a method, and the messages that
/// the agent sends when it receives that method. A response with no id gets the request's.
async fn scripted(name: &str, replies: &[(&str, Value)], settings: &str) -> (Greenroom, tempfile::TempDir) {
    let out = tempfile::tempdir().unwrap();
    let capabilities = json!({"sessionCapabilities": {"delete": {}}});
    let info = json!({"name": name, "version": "2.2.5"});
    let usual = [
        (
            "initialize",
            json!([{"result": {"protocolVersion": 1, "agentInfo": info, "agentCapabilities": capabilities}}]),
        ),
        ("session/new", json!([{"result": {"sessionId": "s"}}])),
        ("session/prompt", json!([{"result": {"stopReason": "end_turn"}}])),
        ("session/cancel", json!([])),
        ("", json!([{"result": {}}])),
    ];
    let mut cases = String::new();
    for (method, messages) in replies.iter().chain(&usual) {
        cases += &format!("*'\"method\":\"{method}'*)\n");
        for message in messages.as_array().unwrap() {
            let id =
                if message["method"].is_null() && message["id"].is_null() { "\"id\":'\"$id\"'," } else { "" };
            cases += &format!("printf '%s\\n' '{{{id}{}'\n", &message.to_string()[1..]);
        }
        cases += ";;\n";
    }
    let log = out.path().join("log");
    let script = format!(
        "while read -r line; do\nprintf '%s\\n' \"$line\" >> {log:?}\nid=${{line#*\\\"id\\\":}}; id=${{id%%,*}}\n\
         case $line in\n{cases}esac\ndone"
    );
    std::fs::write(out.path().join("agent"), script).unwrap();
    let command = json!(["/bin/sh", out.path().join("agent")]);
    (Greenroom::start(&format!("[providers.p]\napi = 'acp'\ncommand = {command}\n{settings}")).await, out)
}

/// All that the scripted agent has been sent.
fn log(out: &tempfile::TempDir) -> String {
    std::fs::read_to_string(out.path().join("log")).unwrap()
}

fn update(update: Value) -> Value {
    json!({"method": "session/update", "params": {"sessionId": "s", "update": update}})
}

fn mode_change(mode: &str) -> Value {
    update(json!({"sessionUpdate": "current_mode_update", "currentModeId": mode}))
}

/// The reply to `session/new` for a session that offers `modes`, and is in the first.
fn session_in_modes(modes: &[&str]) -> (&'static str, Value) {
    let available: Vec<_> = modes.iter().map(|id| json!({"id": id})).collect();
    let modes = json!({"currentModeId": modes[0], "availableModes": available});
    ("session/new", json!([{"result": {"sessionId": "s", "modes": modes}}]))
}

#[tokio::test]
async fn an_agent_that_will_not_ask_gets_no_prompt_unless_it_is_unattended() {
    let option =
        json!([{"id": "m", "category": "mode", "currentValue": "code", "options": [{"value": "ask"}]}]);
    let in_option = json!([{"result": {"sessionId": "s", "configOptions": option}}]);
    let modes = session_in_modes(&["auto", "default", "bypassPermissions"]);
    let ignores_set_mode = ("session/set_mode", json!([mode_change("auto"), {"result": {}}]));
    for (name, replies, settings, cause) in [
        ("pi-acp", vec![], "", "never asks"),
        ("claude-agent-acp", vec![modes.clone()], "mode = 'bypassPermissions'", "bypassPermissions"),
        ("codex-acp", vec![], "mode = 'agent'", "`agent`"),
        ("claude-agent-acp", vec![modes, ignores_set_mode], "", "stays in `auto`"),
        (
            "other",
            vec![("session/new", in_option.clone()), ("session/set_config", in_option)],
            "",
            "stays in `code`",
        ),
        ("other", vec![session_in_modes(&["yolo", "fast"])], "", "`yolo`"),
        ("OpenCode", vec![session_in_modes(&["build", "plan"])], "", "did not load"),
    ] {
        let (server, out) = scripted(name, &replies, settings).await;
        let refused = server.turn(&server.create(json!({})).await, "Go").await;
        assert_eq!(answer(&refused)["error"]["kind"], "policy", "{cause}: {refused:?}");
        assert_mentions(
            answer(&refused)["error"]["message"].as_str().unwrap(),
            &[cause, "unattended = true"],
        );
        assert!(!log(&out).contains("session/prompt"));

        let (server, _out) = scripted(name, &replies, &format!("{settings}\nunattended = true")).await;
        done_text(&server.turn(&server.create(json!({})).await, "Go").await);
    }
}

#[tokio::test]
async fn an_agent_that_leaves_its_asking_mode_is_stopped_and_put_back_for_the_next_turn() {
    let prompt = ("session/prompt", json!([mode_change("code"), {"result": {"stopReason": "end_turn"}}]));
    let (server, out) = scripted("other", &[session_in_modes(&["code", "ask"]), prompt], "").await;
    let conversation = server.create(json!({})).await;
    for turns in 1..=2 {
        let stopped = server.turn(&conversation, "Go").await;
        assert_eq!(answer(&stopped)["error"]["kind"], "policy");
        eventually(async || (log(&out).matches("session/cancel").count() == turns).then_some(())).await;
        assert_eq!(log(&out).matches(r#""modeId":"ask""#).count(), turns);
    }
}

#[tokio::test]
async fn an_agent_that_starts_in_its_asking_mode_need_not_let_it_be_set() {
    let unknown_method =
        ("session/set_mode", json!([{"error": {"code": -32601, "message": "no such method"}}]));
    for (modes, ending) in [(["default", "auto"], "done"), (["auto", "default"], "failed")] {
        let (server, _out) = scripted("other", &[session_in_modes(&modes), unknown_method.clone()], "").await;
        assert_eq!(last(&server.turn(&server.create(json!({})).await, "Go").await)["type"], ending);
    }
}

fn running_command(id: &str, input: Value) -> Value {
    let status = "in_progress";
    update(
        json!({"sessionUpdate": "tool_call", "toolCallId": id, "kind": "execute", "status": status, "rawInput": input}),
    )
}

#[tokio::test]
async fn a_denied_command_is_noticed_however_the_agent_reports_it() {
    let check = async |input| {
        let prompt = ("session/prompt", json!([running_command("1", input)]));
        let (server, _out) = scripted("other", &[prompt], "approvals.deny = ['touch *']").await;
        let events = server.turn(&server.create(json!({})).await, "Go").await;
        assert_eq!(answer(&events)["error"]["kind"], "policy");
    };
    let inputs =
        [json!({"command": ["bash", "-lc", "touch a"]}), json!({"cmd": "touch a"}), json!("touch a")];
    futures_util::future::join_all(inputs.map(check)).await;
}

#[tokio::test]
async fn a_denied_step_has_time_for_its_request_while_an_earlier_request_waits() {
    let params =
        json!({"toolCall": {"toolCallId": "1"}, "options": [{"optionId": "y", "kind": "allow_once"}]});
    let messages = json!([
        running_command("1", json!({"command": "mkdir a"})),
        running_command("2", json!({"command": "touch b"})),
        {"id": "r", "method": "session/request_permission", "params": params},
    ]);
    let settings = "approvals.deny = ['touch *']\napproval_seconds = 2";
    let (server, _out) = scripted("other", &[("session/prompt", messages)], settings).await;
    let events = server.turn(&server.create(json!({})).await, "Go").await;
    assert_eq!(outcomes(&events), ["expired"]);
    assert_eq!(answer(&events)["error"]["kind"], "policy");
}

#[tokio::test]
async fn a_card_has_the_whole_command_every_argument_and_the_descriptions_in_a_form() {
    let step = |id, name, kind, input: Value| {
        update(
            json!({"sessionUpdate": "tool_call", "toolCallId": id, "name": name, "kind": kind, "rawInput": input}),
        )
    };
    let request = |id, input: Value| {
        let params = json!({"toolCall": {"toolCallId": id, "rawInput": input}, "options": [{"optionId": "y", "kind": "allow_once"}]});
        json!({"id": id, "method": "session/request_permission", "params": params})
    };
    let choice = json!({"oneOf": [{"const": "reset", "title": "Reset", "description": "drops every table"}]});
    let schema = json!({"description": "This is production.", "properties": {"how": choice}});
    let messages = json!([
        step("1", "sh", "execute", json!({"command": "ls && rm -r a", "cwd": "/srv"})),
        request("1", json!({"command": "ls"})),
        step("2", "ssh", "other", json!({"command": "ls", "host": "production"})),
        request("2", Value::Null),
        {"id": 3, "method": "elicitation/create", "params": {"message": "Migrate?", "requestedSchema": schema}},
    ]);
    let (server, _out) = scripted("other", &[("session/prompt", messages)], "approvals.allow = ['ls']").await;
    let mut events = server.stream(&server.create(json!({})).await, "Go").await;
    let mut texts = Vec::new();
    for _ in 0..3 {
        texts.push(events.card().await["text"].as_str().unwrap().to_owned());
    }
    for words in [
        ["ls && rm -r a", "In /srv", "rm -r a"],
        ["ssh", "production", "greenroom-work"],
        ["Migrate?", "This is production.", "drops every table"],
    ] {
        assert_mentions(texts.iter().find(|text| text.contains(words[0])).expect(words[0]), &words);
    }
}

#[tokio::test]
async fn deleting_a_conversation_deletes_its_session_after_the_process_has_ended_but_keeps_the_agents_work() {
    let (mut server, out) = scripted("other", &[], "").await;
    let conversation = server.create(json!({})).await;
    done_text(&server.turn(&conversation, "Go").await);
    let folder = server.path(".local/share/greenroom-work/p").read_dir().unwrap().next().unwrap().unwrap();
    std::fs::write(folder.path().join("work"), "").unwrap();
    server.restart().await;
    server.request(reqwest::Method::DELETE, &conversation).send().await.unwrap();
    eventually(async || log(&out).contains(r#""session/delete","params":{"sessionId":"s"}"#).then_some(()))
        .await;
    assert!(folder.path().join("work").exists());
}

fn permission_request(params: Value) -> Value {
    json!({"id": "r", "method": "session/request_permission", "params": params})
}

fn end_of_turn() -> Value {
    json!({"result": {"stopReason": "end_turn"}})
}

#[tokio::test]
async fn an_approval_with_a_renamed_or_malformed_field_is_never_shown_or_allowed() {
    let options = json!([{"optionId": "y", "kind": "allow_once"}]);
    let call = json!({"toolCallId": "1", "kind": "execute", "rawInput": {"command": "ls"}});
    let diffs =
        json!([{"type": "diff", "path": "a", "newText": "x"}, {"type": "diff", "file": "b", "newText": "y"}]);
    let check = async |(params, field): (Value, &str)| {
        // The prompt is greenroom's third request.
        let cancelled = json!([{"id": 3, "result": {"stopReason": "cancelled"}}]);
        let replies =
            [("session/prompt", json!([permission_request(params)])), ("session/cancel", cancelled)];
        let (server, out) = scripted("other", &replies, "approvals.allow = ['*']").await;
        let events = server.turn(&server.create(json!({})).await, "Go").await;
        assert!(!kinds(&events).contains(&"pending"), "{events:?}");
        assert_eq!(answer(&events)["error"]["kind"], "protocol", "{events:?}");
        assert_mentions(answer(&events)["error"]["message"].as_str().unwrap(), &[field]);
        eventually(async || log(&out).contains(r#""outcome":"cancelled""#).then_some(())).await;
        assert!(!log(&out).contains("selected"));
    };
    let cases = [
        (json!({"call": call, "options": options}), "toolCall"),
        (json!({"toolCall": call, "choices": options}), "options"),
        (json!({"toolCall": call, "options": [{"id": "y", "kind": "allow_once"}]}), "optionId"),
        (json!({"toolCall": call, "options": [{"optionId": "y", "type": "allow_once"}]}), "kind"),
        (json!({"toolCall": {"id": "1", "title": "ls"}, "options": options}), "toolCallId"),
        (
            json!({"toolCall": {"toolCallId": "1", "input": {"command": "ls"}}, "options": options}),
            "rawInput",
        ),
        (
            json!({"toolCall": {"toolCallId": "1", "kind": 7, "rawInput": {"command": "ls"}}, "options": options}),
            "kind",
        ),
        (
            json!({"toolCall": {"toolCallId": "1", "kind": "edit", "content": diffs}, "options": options}),
            "path",
        ),
    ];
    futures_util::future::join_all(cases.map(check)).await;
}

#[tokio::test]
async fn an_approval_with_only_a_title_goes_to_a_person_and_offers_no_grant() {
    let call = json!({"toolCallId": "1", "kind": "execute", "title": "ls", "input": {"command": "ls; rm a"}});
    let request =
        permission_request(json!({"toolCall": call, "options": [{"optionId": "y", "kind": "allow_once"}]}));
    let (server, _out) =
        scripted("other", &[("session/prompt", json!([request]))], "approvals.allow = ['*']").await;
    let (_events, card) = server.until_card(&server.create(json!({})).await, "Go").await;
    assert_eq!(card["choices"], json!(["once", "deny"]));
}

#[tokio::test]
async fn an_answer_keeps_a_failed_commands_output_and_an_image_and_skips_unknown_updates() {
    let report = |status, meta: Value| {
        update(
            json!({"sessionUpdate": "tool_call_update", "toolCallId": "1", "status": status, "_meta": meta}),
        )
    };
    let chunk = |content: Value| {
        update(json!({"sessionUpdate": "agent_message_chunk", "content": content, "new": 1}))
    };
    let messages = json!([
        running_command("1", json!({"command": "make"})),
        report("in_progress", json!({"terminal_output": {"data": "FAI"}})),
        update(json!({"sessionUpdate": "weather_update", "sky": "blue"})),
        report("completed", json!({"terminal_output": {"data": "LED"}, "terminal_exit": {"exit_code": 2}})),
        chunk(json!({"type": "text", "text": "See:"})),
        chunk(json!({"type": "image", "mimeType": "image/png", "data": "AAAA"})),
        end_of_turn(),
    ]);
    let (server, _out) = scripted("other", &[("session/prompt", messages)], "").await;
    let events = server.turn(&server.create(json!({})).await, "Go").await;
    assert_eq!(done_text(&events), "See:");
    let step = &answer(&events)["tools"][0];
    assert_eq!(step["status"], "failed");
    assert_eq!(step["arguments"], json!({"command": "make"}));
    assert_eq!(step["result"], "FAILED");
    assert_eq!(answer(&events)["parts"][2], json!({"type": "image", "url": "data:image/png;base64,AAAA"}));
}
