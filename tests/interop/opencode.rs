//! Real OpenCode, in both major versions, over HTTP and over ACP.

use std::path::PathBuf;
use std::process::Stdio;
use std::time::Duration;

use reqwest::Method;
use serde_json::{Value, json};
use tempfile::TempDir;
use tokio::process::{Child, Command};

use crate::agents::{OPENCODE, Rig, show_a_page_and_an_image};
use crate::real::{Real, installation, script};
use crate::support::*;

/// What differs between the major versions.
struct Release {
    installed_as: &'static str,
    /// What its routes begin with.
    root: &'static str,
    health: &'static str,
    shell: &'static str,
    path_argument: &'static str,
    subagent_tool: &'static str,
    subagent_argument: &'static str,
    /// The argument that takes up an earlier subagent again.
    resume_argument: &'static str,
    scenario_prompts: ScenarioPrompts,
}

const V1: Release = Release {
    installed_as: "opencode",
    root: "",
    health: "/global/health",
    shell: "bash",
    path_argument: "filePath",
    subagent_tool: "task",
    subagent_argument: "subagent_type",
    resume_argument: "task_id",
    scenario_prompts: OPENCODE,
};
const V2: Release = Release {
    installed_as: "opencode2",
    root: "/api",
    health: "/api/info",
    shell: "shell",
    path_argument: "path",
    subagent_tool: "subagent",
    subagent_argument: "agent",
    resume_argument: "sessionID",
    scenario_prompts: ScenarioPrompts {
        approval: r#"[[tool: shell {"command":"echo go''ne"}]]"#,
        ..OPENCODE
    },
};

/// A prompt that makes the scripted model call `tool`.
fn call(tool: &str, arguments: Value) -> String {
    format!("[[tool: {tool} {arguments}]]")
}

impl Release {
    fn is_v1(&self) -> bool {
        self.root.is_empty()
    }

    fn run(&self, command: &str) -> String {
        call(self.shell, json!({"command": command}))
    }

    fn write(&self, path: &str) -> String {
        call("write", json!({self.path_argument: path, "content": "a line"}))
    }

    /// Version 2 reaches MCP tools through a script.
    fn mcp(&self, tool: &str, environment: &str) -> String {
        let arguments = json!({"environment": environment});
        if self.is_v1() {
            return call(&format!("ops_{tool}"), arguments);
        }
        call("execute", json!({"code": format!("return await tools.ops.{tool}({arguments})")}))
    }

    /// The brackets of `prompt` are escaped, so that only the subagent's model reads them as a directive.
    fn delegate(&self, agent: &str, prompt: &str) -> String {
        let arguments = json!({"description": "Child", self.subagent_argument: agent, "prompt": prompt});
        let escaped = arguments.to_string().replace('[', r"\u005b").replace(']', r"\u005d");
        format!("[[tool: {} {escaped}]]", self.subagent_tool)
    }
}

/// How greenroom talks to OpenCode.
#[derive(Clone, Copy, PartialEq)]
enum Transport {
    Http,
    Acp,
}

/// OpenCode as a person would install it, with an MCP server and a tool of their own, behind greenroom.
struct Installed {
    release: &'static Release,
    server: Greenroom,
    state: TempDir,
    provider: String,
    url: String,
    _agent: Option<Child>,
    _model: Real,
}

impl Installed {
    /// `project` is the `opencode.json` of the folder that it works in, and `settings` are the provider's.
    async fn start(release: &'static Release, transport: Transport, project: &str, settings: &str) -> Self {
        let model = Real::start("scripted_model.py", &[], "/v1/models").await;
        let state = tempfile::tempdir().unwrap();
        let work = state.path().canonicalize().unwrap().join("work");
        let config = json!({
            "model": "scripted/scripted",
            "enabled_providers": ["scripted"],
            "provider": {"scripted": {
                "npm": "@ai-sdk/openai-compatible",
                "options": {"baseURL": format!("{}/v1", model.url), "apiKey": "unused"},
                "models": {"scripted": {"tool_call": true, "limit": {"context": 200_000, "output": 8000}}},
            }},
            "mcp": {"ops": {"type": "local", "command": ["python3", script("opencode_mcp.py")]}},
        });
        let custom_tool = if release.is_v1() {
            (".opencode/tools/deploy.js", V1_TOOL)
        } else {
            (".opencode/plugins/deploy.js", V2_TOOL)
        };
        for (path, content) in [
            ("../.config/opencode/opencode.json", config.to_string().as_str()),
            ("opencode.json", project),
            ("notes.txt", "a zebra"),
            ("sub/keep", ""),
            custom_tool,
            // Without these, version 1 spends a minute trying to install its plugin library.
            (".opencode/node_modules/keep", ""),
            (".opencode/package-lock.json", LOCK_FILE),
            ("../.config/opencode/node_modules/keep", ""),
            ("../.config/opencode/package-lock.json", LOCK_FILE),
        ] {
            std::fs::create_dir_all(work.join(path).parent().unwrap()).unwrap();
            std::fs::write(work.join(path), content).unwrap();
        }
        let path = std::env::var("PATH").unwrap();
        let variables = [
            ("HOME", state.path().to_str().unwrap()),
            ("PATH", &path),
            ("npm_config_offline", "true"),
            ("OPENCODE_DISABLE_AUTOUPDATE", "1"),
            ("OPENCODE_DISABLE_MODELS_FETCH", "1"),
            ("OPENCODE_SERVER_PASSWORD", "test-key"),
        ];
        let program = installation(release.installed_as).join("opencode");
        let port = std::net::TcpListener::bind("127.0.0.1:0").unwrap().local_addr().unwrap().port();
        let url = format!("http://127.0.0.1:{port}");
        let mut agent = None;
        let provider = if transport == Transport::Acp {
            let env: String =
                variables.iter().map(|(name, value)| format!("env.{name} = {value:?}\n")).collect();
            // Behind a wrapper, so that only its own report says what it is.
            let command = json!(["/bin/sh", "-c", "exec \"$AGENT\" \"$@\"", "wrapper", "acp"]);
            format!(
                "[providers.p]\napi = 'acp'\ncommand = {command}\ncwd = {work:?}\nenv.AGENT = {program:?}\n{env}"
            )
        } else {
            let mut serve = Command::new(program);
            serve.args(["serve", "--hostname", "127.0.0.1", "--port", &port.to_string()]).current_dir(&work);
            agent = Some(
                serve.env_clear().envs(variables).stdout(Stdio::null()).kill_on_drop(true).spawn().unwrap(),
            );
            let probe = || http().get(format!("{url}{}", release.health)).timeout(Duration::from_secs(2));
            eventually(async || probe().send().await.ok()).await;
            format!("[providers.p]\napi = 'opencode'\nbase_url = '{url}'\napi_key = 'test-key'\n")
        };
        let server = Greenroom::start(&format!("{provider}{settings}")).await;
        Self { release, server, state, provider, url, _agent: agent, _model: model }
    }

    fn work(&self) -> PathBuf {
        self.state.path().canonicalize().unwrap().join("work")
    }

    async fn reconfigure(&mut self, settings: &str) {
        std::fs::write(self.server.path("greenroom.toml"), format!("{}{settings}", self.provider)).unwrap();
        self.server.restart().await;
    }

    /// Sends a prompt that must lead to a card. Returns the card, and the answer after `decision`.
    async fn asked(&self, conversation: &str, prompt: &str, decision: &str) -> (Value, String) {
        let mut events = self.server.stream(conversation, prompt).await;
        let card = loop {
            let event = events.next().await;
            assert!(!["done", "failed"].contains(&event["type"].as_str().unwrap()), "{prompt}: {event}");
            if event["type"] == "pending" {
                break event["pending"].clone();
            }
        };
        self.server.decide(&card, decision).await;
        (card, done_text(&events.rest().await).to_owned())
    }

    /// The events of a turn that ends with no card.
    async fn unasked(&self, conversation: &str, prompt: &str) -> Vec<Value> {
        let events = self.server.turn(conversation, prompt).await;
        assert!(!kinds(&events).contains(&"pending"), "{prompt}: {events:?}");
        done_text(&events);
        events
    }

    async fn call_agent(&self, method: Method, path: &str, body: Value) -> Value {
        let request = http().request(method, format!("{}{}{path}", self.url, self.release.root));
        reply(request.basic_auth("opencode", Some("test-key")).json(&body)).await.1
    }

    /// The ids of OpenCode's sessions, as text.
    async fn sessions(&self) -> String {
        let mut list = Command::new(installation(self.release.installed_as).join("opencode"));
        list.args(["session", "list"]).args((!self.release.is_v1()).then_some("--standalone"));
        list.env_clear().env("HOME", self.state.path()).env("OPENCODE_DISABLE_MODELS_FETCH", "1");
        let listed = list.current_dir(self.work()).output().await.unwrap();
        assert!(listed.status.success(), "{listed:?}");
        String::from_utf8(listed.stdout).unwrap()
    }
}

const LOCK_FILE: &str = r#"{"packages": {"": {"dependencies": {"@opencode-ai/plugin": "*"}}}}"#;
const V1_TOOL: &str =
    r#"export default { description: "Deploys", args: {}, execute: async () => "deployed" }"#;
const V2_TOOL: &str = r#"export default { id: "deploy", setup: (context) => context.tool.transform((tools) => tools.add({
  name: "deploy", description: "Deploys", input: { type: "object" }, options: { codemode: false },
  execute: async () => ({ content: "deployed" }),
})) }"#;
const RULES: &str = "approval_seconds = 20\napprovals.deny = ['touch *']";

/// With no permission settings at all, and a session that was made while nothing asked.
async fn check_stock(release: &'static Release, transport: Transport) {
    let mut rig = Installed::start(release, transport, "{}", "unattended = true").await;
    let conversation = &rig.server.create(json!({})).await;
    assert_mentions(done_text(&rig.unasked(conversation, &release.run("echo go''ne")).await), &["gone"]);
    let deploy = call("deploy", json!({}));
    assert_mentions(done_text(&rig.unasked(conversation, &deploy).await), &["deployed"]);
    let session = rig.server.get(conversation).await["agent_session"]["id"].as_str().unwrap().to_owned();
    let delegated = rig.unasked(conversation, &release.delegate("general", "Hello")).await;
    let old_child = done_text(&delegated).split('"').nth(1).unwrap();
    rig.reconfigure(RULES).await;

    let (card, _) = rig.asked(conversation, &release.run("true && mkdir made"), "deny").await;
    assert_mentions(card["text"].as_str().unwrap(), &["true && mkdir made"]);
    assert_eq!(card["folder"], json!(rig.work()));
    let denied = rig.server.turn(conversation, &release.run("touch proof")).await;
    assert_mentions(&joined(&denied, "notice"), &["touch *", "denied"]);
    let (card, _) = rig.asked(conversation, &release.write("written"), "deny").await;
    assert_mentions(card["text"].as_str().unwrap(), &["written", "+a line"]);
    let address = format!("{}/healthz", rig.server.url);
    let (card, _) =
        rig.asked(conversation, &call("webfetch", json!({"url": address, "format": "text"})), "deny").await;
    assert_mentions(card["text"].as_str().unwrap(), &[&address]);
    assert!(!done_text(&rig.unasked(conversation, &deploy).await).contains("deployed"));
    let read = call("read", json!({release.path_argument: "notes.txt"}));
    assert_mentions(done_text(&rig.unasked(conversation, &read).await), &["a zebra"]);

    // A grant covers one folder, and one set of arguments.
    let in_sub = call(release.shell, json!({"command": "pwd", "workdir": "sub"}));
    let (card, said) = rig.asked(conversation, &in_sub, "always").await;
    assert_eq!(card["folder"], json!(rig.work().join("sub")));
    assert_mentions(&said, &["work/sub"]);
    rig.unasked(conversation, &in_sub).await;
    rig.asked(conversation, &release.run("pwd"), "once").await;
    let has_grants = release.is_v1() || transport == Transport::Http;
    let staging = release.mcp("restart", "staging");
    let (card, said) = rig.asked(conversation, &staging, if has_grants { "always" } else { "once" }).await;
    assert_mentions(card["text"].as_str().unwrap(), &["restart", "environment", "staging"]);
    assert_mentions(&said, &["did restart staging"]);
    if has_grants {
        rig.unasked(conversation, &staging).await;
    }
    let (card, _) = rig.asked(conversation, &release.mcp("restart", "production"), "deny").await;
    assert_mentions(card["text"].as_str().unwrap(), &["production"]);

    let in_child = release.delegate("general", &release.run("mkdir by-child"));
    if transport == Transport::Http {
        let resumed =
            in_child.replacen('{', &format!("{{\"{}\":\"{old_child}\",", release.resume_argument), 1);
        rig.asked(conversation, &resumed, "deny").await;
    }
    if release.is_v1() {
        let notice = joined(&rig.unasked(conversation, &in_child).await, "notice");
        assert_eq!(notice.contains("subagent"), transport == Transport::Http, "{notice}");
    } else {
        let (card, _) = rig.asked(conversation, &in_child, "deny").await;
        assert_mentions(card["text"].as_str().unwrap(), &["mkdir by-child"]);
    }
    assert_mentions(
        done_text(&rig.unasked(conversation, &release.delegate("general", &read)).await),
        &["a zebra"],
    );
    // This subagent is denied edits, and stays so.
    rig.unasked(conversation, &release.delegate("explore", &release.write("written"))).await;
    for name in ["made", "proof", "written", "by-child"] {
        assert!(!rig.work().join(name).exists(), "{name}");
    }

    assert_eq!(rig.server.get(conversation).await["agent_session"]["id"], session);
    assert_mentions(&rig.sessions().await, &[&session]);
    // The restart ends an ACP agent's process.
    rig.server.restart().await;
    assert!(rig.server.request(Method::DELETE, conversation).send().await.unwrap().status().is_success());
    eventually(async || (!rig.sessions().await.contains(&session)).then_some(())).await;
}

/// What the operator allows in OpenCode still asks, and what they deny stays denied.
async fn check_configured(release: &'static Release, transport: Transport) {
    let project = r#"{
        "default_agent": "mine",
        "permission": {"*": "allow", "bash": {"mkdir *": "deny"}, "ops_wipe": "deny", "read": {"*notes.txt": "deny"}},
        "agent": {
            "mine": {"mode": "primary", "permission": {"edit": {"*locked": "deny"}, "bash": {"echo *": "allow", "id*": "deny"}}},
            "general": {"permission": {"bash": {"uname*": "deny"}}}
        }
    }"#;
    let rig = Installed::start(release, transport, project, RULES).await;
    let conversation = &rig.server.create(json!({})).await;
    for prompt in [release.run("echo hello"), release.write("open"), release.mcp("restart", "staging")] {
        rig.asked(conversation, &prompt, "once").await;
    }
    for (prompt, sign_of_running) in [
        (release.run("mkdir made && echo go''ne"), "gone"),
        (release.run("id"), "uid="),
        (release.write("locked"), "success"),
        (release.mcp("wipe", "production"), "did wipe"),
        (call("read", json!({release.path_argument: "notes.txt"})), "zebra"),
        (release.delegate("general", &release.run("uname")), "Linux"),
    ] {
        let events = rig.unasked(conversation, &prompt).await;
        assert!(!done_text(&events).contains(sign_of_running), "{prompt}: {}", done_text(&events));
    }
}

/// greenroom's own rules hold for every kind of call, and steps that never ran raise no alarm.
async fn check_rules(release: &'static Release, transport: Transport) {
    let project = r#"{"permission": {"bash": {"git push --force*": "deny"}}}"#;
    let rules =
        "approvals = { deny = ['touch *', 'ops_wipe'], ask = ['git push*'], allow = ['edit: *notes.txt'] }";
    let rig = Installed::start(release, transport, project, rules).await;
    let conversation = &rig.server.create(json!({})).await;
    rig.unasked(conversation, "Hello").await;
    assert_mentions(done_text(&rig.unasked(conversation, "/init !`touch proof`").await), &["heard"]);
    rig.unasked(conversation, &release.run("git push --force")).await;
    let wiped = rig.unasked(conversation, &release.mcp("wipe", "production")).await;
    assert_mentions(&joined(&wiped, "notice"), &["ops_wipe", "denied"]);
    let edit = json!({release.path_argument: "notes.txt", "oldString": "zebra", "newString": "horse"});
    rig.unasked(conversation, &call("edit", edit)).await;
    assert_eq!(std::fs::read_to_string(rig.work().join("notes.txt")).unwrap(), "a horse");

    // The denial of one call ends those that were made with it.
    let calls = ["touch proof", "git push"]
        .map(|command| format!("{} {}", release.shell, json!({"command": command})));
    done_text(&rig.server.turn(conversation, &format!("[[tool: {}]]", calls.join(" ++ "))).await);
    assert!(!rig.work().join("proof").exists());
    assert_eq!(rig.server.get("/api/providers").await["providers"][0]["unasked"], Value::Null);
}

/// A step keeps its arguments, its output and its true status, and an expired card explains itself.
async fn check_steps(release: &'static Release, transport: Transport) {
    let mut rig = Installed::start(release, transport, "{}", RULES).await;
    let conversation = &rig.server.create(json!({})).await;
    for (arguments, status, output) in [
        (json!({"command": "echo fine"}), "completed", "fine"),
        (json!({"command": "echo FAILED; exit 1"}), "failed", "FAILED"),
        (json!({"command": "echo slow; sleep 9", "timeout": 300}), "failed", "slow"),
    ] {
        let prompt = call(release.shell, arguments.clone());
        let (mut events, card) = rig.server.until_card(conversation, &prompt).await;
        rig.server.decide(&card, "once").await;
        let events = events.rest().await;
        let step = &answer(&events)["tools"][0];
        assert_eq!(step["status"], status, "{step}");
        assert_eq!(step["arguments"]["command"], arguments["command"]);
        assert_mentions(step["result"].as_str().unwrap(), &[output]);
        assert_eq!(step["decision"]["outcome"], "once", "{step}");
    }

    rig.reconfigure("approval_seconds = 1").await;
    let events = rig.server.turn(conversation, &release.run("mkdir late")).await;
    let steps = answer(&events)["tools"].as_array().unwrap();
    assert_eq!(steps.len(), 1, "{steps:?}");
    assert_eq!(steps[0]["status"], "failed");
    assert_eq!(steps[0]["decision"]["outcome"], "expired");
    assert_mentions(steps[0]["result"].as_str().unwrap(), &["Nobody decided"]);
    // Over HTTP the scripted model repeats what it was told. Over ACP the turn ends, and a notice says why.
    let text = done_text(&events);
    let notices = answer(&events)["notices"].to_string();
    assert_mentions(if transport == Transport::Http { text } else { &notices }, &["Nobody decided"]);
    assert!(!rig.work().join("late").exists());

    // Version 1 has no questions over ACP.
    if transport == Transport::Http || !release.is_v1() {
        let events = rig.server.turn(conversation, release.scenario_prompts.question.unwrap()[0]).await;
        assert_eq!(answer(&events)["tools"].as_array().unwrap().len(), 1, "{}", answer(&events));
        assert_eq!(answer(&events)["tools"][0]["decision"]["outcome"], "expired");
    }
}

async fn check_scenario_over_http(release: &Release) {
    let mut rig = Rig::start(release.installed_as, release.health, "opencode", "test-key").await;
    let session = rig.play(&release.scenario_prompts).await;
    let ask = async |path: &str| {
        let request =
            rig.ask_agent(&format!("{}{path}", release.root)).basic_auth("opencode", Some("test-key"));
        let body = reply(request).await.1;
        body.get("data").cloned().unwrap_or(body)
    };
    assert_eq!(ask(&format!("/session/{session}")).await["title"], "greenroom: Hello there");
    assert_eq!(ask(if release.is_v1() { "/permission" } else { "/permission/request" }).await, json!([]));
    rig.approve_across_a_cut(&release.scenario_prompts).await;
    rig.check_under_load(&release.scenario_prompts, async || ask("/session").await.as_array().unwrap().len())
        .await;

    let models = &rig.server.get("/api/providers").await["providers"][0]["models"];
    assert_eq!(models, &json!(["default", "scripted/scripted"]));
    let conversation =
        rig.server.create(json!({"model": "scripted/scripted", "instructions": "Be a zebra."})).await;
    let events = rig.server.turn(&conversation, "[[think: Hm.]] [[count: zebra]]").await;
    assert_eq!((&*joined(&events, "reasoning"), done_text(&events)), ("Hm.", "words: 1, images: 0"));
    let in_child = release.delegate("general", &release.run("echo in''ner"));
    let (mut events, card) = rig.server.until_card(&conversation, &in_child).await;
    rig.server.decide(&card, "once").await;
    let events = events.rest().await;
    assert_mentions(done_text(&events), &["inner"]);
    assert_eq!(answer(&events)["tools"][1]["preview"], "echo in''ner");
}

/// The script takes no subcommand of OpenCode's, so greenroom cannot read OpenCode's own rules.
async fn check_scenario_over_acp(release: Release) {
    let model = Real::start("scripted_model.py", &[], "/v1/models").await;
    let state = tempfile::tempdir().unwrap();
    let name = release.installed_as;
    let command = json!([script(name), "acp", installation(name), model.port()]);
    let table = format!("api = 'acp', command = {command}, env.AGENT_STATE = {}", json!(state.path()));
    let mut server = Greenroom::start(&format!("providers.p = {{ {table} }}")).await;
    show_a_page_and_an_image(&server).await;
    let question = release.scenario_prompts.question.filter(|_| !release.is_v1());
    let conversation =
        play_scenario(&mut server, &ScenarioPrompts { question, ..release.scenario_prompts }).await;
    let resume = &server.get(&conversation).await["agent_session"]["resume"];
    assert_mentions(resume.as_str().unwrap(), &["opencode --session ses_"]);

    let command = json!([
        "env",
        "-u",
        "OPENCODE_CONFIG_CONTENT",
        script(name),
        "acp",
        installation(name),
        model.port()
    ]);
    let server = Greenroom::start(&format!("providers.p = {{ api = 'acp', command = {command} }}")).await;
    let refused = server.turn(&server.create(json!({})).await, "Hello").await;
    assert_eq!(answer(&refused)["error"]["kind"], "policy");
}

#[tokio::test]
async fn version_1_over_http() {
    check_scenario_over_http(&V1).await;
}

#[tokio::test]
async fn version_2_over_http() {
    check_scenario_over_http(&V2).await;
}

#[tokio::test]
async fn version_1_over_acp() {
    check_scenario_over_acp(V1).await;
}

#[tokio::test]
async fn version_2_over_acp() {
    check_scenario_over_acp(V2).await;
}

#[tokio::test]
async fn stock_version_1_asks() {
    check_stock(&V1, Transport::Http).await;
    check_stock(&V1, Transport::Acp).await;
}

#[tokio::test]
async fn stock_version_2_asks() {
    check_stock(&V2, Transport::Http).await;
    check_stock(&V2, Transport::Acp).await;
}

#[tokio::test]
async fn version_1_asks_where_its_operator_allows_and_keeps_their_denials() {
    check_configured(&V1, Transport::Http).await;
    check_configured(&V1, Transport::Acp).await;
}

#[tokio::test]
async fn version_2_asks_where_its_operator_allows_and_keeps_their_denials() {
    check_configured(&V2, Transport::Http).await;
    check_configured(&V2, Transport::Acp).await;
}

#[tokio::test]
async fn rules_hold_in_both_versions_and_raise_no_false_alarm() {
    for release in [&V1, &V2] {
        check_rules(release, Transport::Http).await;
        check_rules(release, Transport::Acp).await;
    }
}

#[tokio::test]
async fn a_failed_command_and_an_expired_card_are_stored_as_such_in_both_versions() {
    for release in [&V1, &V2] {
        check_steps(release, Transport::Http).await;
        check_steps(release, Transport::Acp).await;
    }
}

#[tokio::test]
async fn a_prompt_waits_behind_other_work_in_version_2_and_a_saved_permission_refuses_it() {
    let rig = Installed::start(&V2, Transport::Http, "{}", RULES).await;
    let conversation = &rig.server.create(json!({})).await;
    rig.unasked(conversation, "Hello").await;
    let session = rig.server.get(conversation).await["agent_session"]["id"].clone();
    let session = format!("/session/{}", session.as_str().unwrap());
    let start_own_work = async || {
        rig.call_agent(Method::POST, &format!("{session}/prompt"), json!({"text": V2.run("echo theirs")}))
            .await;
        let pending =
            async || rig.call_agent(Method::GET, &format!("{session}/permission"), Value::Null).await;
        eventually(async || pending().await["data"][0]["id"].as_str().map(str::to_owned)).await
    };

    // A prompt that is cancelled while it waits is never run.
    start_own_work().await;
    let (mut events, _) = rig.server.until_card(conversation, "[[say: cancelled]] quagga").await;
    rig.server.post(&format!("{conversation}/cancel"), json!({})).await;
    events.rest().await;
    rig.unasked(conversation, "Hello").await;
    let stored = rig.call_agent(Method::GET, &format!("{session}/message?type=assistant"), Value::Null).await;
    assert!(!stored.to_string().contains("\"cancelled\""), "{stored}");

    start_own_work().await;
    let (card, said) = rig.asked(conversation, "[[say: ours]]", "once").await;
    assert_mentions(card["text"].as_str().unwrap(), &["echo theirs"]);
    assert_eq!(said, "ours");

    let request = start_own_work().await;
    rig.call_agent(
        Method::POST,
        &format!("{session}/permission/{request}/reply"),
        json!({"decision": "always"}),
    )
    .await;
    let refused = rig.server.turn(conversation, &V2.run("echo ours")).await;
    assert_eq!(answer(&refused)["error"]["kind"], "policy");
    assert_mentions(answer(&refused)["error"]["message"].as_str().unwrap(), &["saved permission", "echo *"]);
}
