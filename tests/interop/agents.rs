//! The real agents, each running on a model that the prompt scripts.

use std::sync::Arc;

use reqwest::Method;
use serde_json::{Value, json};
use tokio::net::{TcpListener, TcpStream};
use tokio::sync::Notify;

use crate::real::Real;
use crate::support::*;

pub const OPENCODE: ScenarioPrompts = ScenarioPrompts {
    hello: "Hello there",
    remembered: "heard 2",
    approval: r#"[[tool: bash {"command":"echo go''ne","description":"Say it"}]]"#,
    command: "echo go''ne",
    ran: "gone",
    stall: "[[slow: 300]]",
    failure: "[[fail: 400]]",
    question: Some([
        r#"[[tool: question {"questions":[{"question":"Which colour?","header":"Colour","options":[{"label":"Red","description":"warm"},{"label":"Blue","description":"cool"}]}]}]]"#,
        "Blue",
        "Blue",
    ]),
};
const HERMES: ScenarioPrompts = ScenarioPrompts {
    approval: r#"[[tool: terminal {"command": "mkdir -p scratch && rm -r scratch && echo go''ne"}]]"#,
    question: None,
    ..OPENCODE
};
const SQUILLA: ScenarioPrompts = ScenarioPrompts {
    // The gateway adds a user message of its own.
    remembered: "heard 3",
    approval: r#"[[tool: exec_command {"command": "mkdir -p scratch && rm -r scratch && echo go''ne"}]]"#,
    question: Some([
        r#"[[tool: meta_invoke {"name": "ask-colour"}]]"#,
        r#"[[say: {"colour": "red"}]]"#,
        "You chose red.",
    ]),
    ..OPENCODE
};

const RULES: &str = r#"approvals = { deny = ["touch *", "rm -r kept"], ask = ["echo secret*"] }"#;

/// A real agent behind a proxy whose connections can be cut, and a server that uses it.
pub struct Rig {
    pub server: Greenroom,
    agent: Real,
    cut: Arc<Notify>,
    _model: Real,
}

impl Rig {
    pub async fn start(name: &str, ready: &str, api: &str, key: &str) -> Self {
        let model = Real::start("scripted_model.py", &[], "/v1/models").await;
        let agent = Real::start(name, &[model.port()], ready).await;
        let listener = TcpListener::bind("127.0.0.1:0").await.unwrap();
        let cut = Arc::new(Notify::new());
        let table = format!(
            "api = \"{api}\", base_url = \"http://{}\", api_key = \"{key}\", {RULES}",
            listener.local_addr().unwrap()
        );
        tokio::spawn(proxy(listener, format!("127.0.0.1:{}", agent.port()), cut.clone()));
        Self {
            server: Greenroom::start(&format!("providers.p = {{ {table} }}")).await,
            agent,
            cut,
            _model: model,
        }
    }

    /// Plays the scenario, then cuts every connection in the middle of an answer. Returns the session.
    pub async fn play(&mut self, scenario_prompts: &ScenarioPrompts) -> String {
        assert_eq!(self.server.post("/api/providers/p/ping", json!({})).await.1["reachable"], true);
        show_a_page_and_an_image(&self.server).await;
        let conversation = play_scenario(&mut self.server, scenario_prompts).await;
        let mut events = self.server.stream(&conversation, "[[slow: 20]]").await;
        events.through("delta").await;
        self.cut.notify_waiters();
        let words: Vec<_> = (0..20).map(|number| format!("w{number}")).collect();
        assert_eq!(done_text(&events.rest().await), words.join(" "));

        let session = self.server.get(&conversation).await["agent_session"].clone();
        assert_mentions(session["resume"].as_str().unwrap(), &[session["id"].as_str().unwrap()]);
        session["id"].as_str().unwrap().to_owned()
    }

    /// The approval stays answerable although the connection that announced it is gone.
    pub async fn approve_across_a_cut(&self, scenario_prompts: &ScenarioPrompts) {
        let (mut events, card) =
            self.server.until_card(&self.server.create(json!({})).await, scenario_prompts.approval).await;
        self.cut.notify_waiters();
        eventually(async || {
            (self.server.settle(&card, json!({"decision": "once"})).await.0 == 200).then_some(())
        })
        .await;
        assert_mentions(done_text(&events.rest().await), &[scenario_prompts.ran]);
    }

    /// Checks that a step keeps its arguments and its output, and that a non-zero exit fails it.
    async fn check_results(&self, shell_tool: &str) {
        for (command, status, output) in
            [("echo go''od", "completed", "good"), ("echo FAIL''ED; exit 1", "failed", "FAILED")]
        {
            let arguments = json!({"command": command});
            let prompt = format!("[[tool: {shell_tool} {arguments}]]");
            let events = self.server.turn(&self.server.create(json!({})).await, &prompt).await;
            let step = &answer(&events)["tools"][0];
            assert_eq!((&step["status"], &step["arguments"]), (&json!(status), &arguments), "{step}");
            assert_mentions(step["result"].as_str().unwrap(), &[output]);
        }
    }

    /// Checks rules and grants. The agent must ask about `rm -r`, and not about `touch` or `echo`.
    async fn check_policy(&self, shell_tool: &str) {
        let run = |arguments: Value| format!("[[tool: {shell_tool} {arguments}]]");
        let turn = async |command: &str| {
            self.server.turn(&self.server.create(json!({})).await, &run(json!({"command": command}))).await
        };
        let denied = turn("true && rm -r kept").await;
        assert_mentions(&joined(&denied, "notice"), &["By the rule", "denied"]);
        done_text(&denied);
        for unasked in ["echo one && touch proof", "echo one && echo secret"] {
            assert_eq!(answer(&turn(unasked).await)["error"]["kind"], "policy", "{unasked}");
        }

        // Two folders that every agent may work in. A grant for one says nothing of the other.
        let folders = [tempfile::tempdir().unwrap(), tempfile::tempdir().unwrap()];
        for folder in &folders {
            let prompt = run(json!({"command": "rm -rf ./scratch", "workdir": folder.path()}));
            let (mut events, card) =
                self.server.until_card(&self.server.create(json!({})).await, &prompt).await;
            assert_eq!(card["folder"], json!(folder.path()));
            self.server.decide(&card, "always").await;
            done_text(&events.rest().await);
            let again = self.server.turn(&self.server.create(json!({})).await, &prompt).await;
            assert_mentions(&joined(&again, "notice"), &["earlier grant"]);
        }
    }

    /// Deleting a conversation leaves none of its sessions in `listing`, even if it has started over.
    async fn check_deletion(&self, listing: impl AsyncFn() -> usize) {
        let before = listing().await;
        let conversation = self.server.create(json!({})).await;
        done_text(&self.server.turn(&conversation, "Hello").await);
        let regenerate = self.server.request(Method::POST, &format!("{conversation}/regenerate"));
        done_text(&Events::open(regenerate.json(&json!({}))).await.rest().await);
        self.server.stream(&conversation, "[[slow: 300]]").await.through("delta").await;
        assert!(listing().await > before);
        assert_eq!(reply(self.server.request(Method::DELETE, &conversation)).await.0, 204);
        eventually(async || (listing().await == before).then_some(())).await;
    }

    /// The load tester gets through the agent's approvals, and leaves none of its sessions in `listing`.
    pub async fn check_under_load(
        &self,
        scenario_prompts: &ScenarioPrompts,
        listing: impl AsyncFn() -> usize,
    ) {
        let home = self.server.home.path();
        let before = listing().await;
        let scenario = format!(
            "prompt = {}\napprovals = [{{ decision = 'allow', delay = '1s' }}]",
            json!(scenario_prompts.approval)
        );
        std::fs::write(home.join("scenario.toml"), scenario).unwrap();
        let (_, report) =
            bench(home, "scenario.toml --config greenroom.toml --provider p --users 2 --turns 2").await;
        assert_eq!(
            (&report["turns"]["completed"], &report["sessions_left"]),
            (&json!(4), &json!(0)),
            "{report}"
        );
        assert_eq!((&report["requests"]["allowed_or_answered"], listing().await), (&json!(4), before));
    }

    /// A GET request to the agent itself.
    pub fn ask_agent(&self, path: &str) -> reqwest::RequestBuilder {
        http().get(format!("{}{path}", self.agent.url))
    }
}

/// Checks that a page and an image both reach the agent's model. The page is long enough to be an upload for OpenSquilla.
pub async fn show_a_page_and_an_image(server: &Greenroom) {
    let page = json!({"title": "Long", "text": "A zebra grazes here. ".repeat(4000)});
    let message = json!({"text": "[[count: zebra]]", "context": [page], "images": [PNG]});
    let events = Events::open(server.message(&server.create(json!({})).await, message)).await.rest().await;
    assert_eq!(done_text(&events), "words: 4000, images: 1");
}

/// Forwards connections to `target`, and closes them all whenever `cut` is notified.
async fn proxy(listener: TcpListener, target: String, cut: Arc<Notify>) {
    while let Ok((mut near, _)) = listener.accept().await {
        let mut far = TcpStream::connect(&target).await.unwrap();
        let cut = cut.clone();
        tokio::spawn(async move {
            tokio::select! {
                _ = tokio::io::copy_bidirectional(&mut near, &mut far) => {}
                () = cut.notified() => {}
            }
        });
    }
}

#[tokio::test]
async fn hermes() {
    let key = "test-key-0123456789";
    let mut rig = Rig::start("hermes", "/health", "runs", key).await;
    let session = rig.play(&HERMES).await;
    let (_, stored) = reply(rig.ask_agent(&format!("/api/sessions/{session}")).bearer_auth(key)).await;
    assert!(stored["session"]["title"].as_str().unwrap().starts_with("greenroom: Hello there ("), "{stored}");
    let listing = async || {
        reply(rig.ask_agent("/api/sessions?limit=100").bearer_auth(key)).await.1["data"]
            .as_array()
            .unwrap()
            .len()
    };
    rig.check_results("terminal").await;
    let read = r#"[[tool: read_file {"path": "no-such-file.txt"}]]"#;
    let events = rig.server.turn(&rig.server.create(json!({})).await, read).await;
    let step = &answer(&events)["tools"][0];
    assert!(step["arguments"]["path"] == "no-such-file.txt" && step["result"].is_string(), "{step}");
    rig.check_policy("terminal").await;
    rig.check_deletion(listing).await;
    rig.check_under_load(&HERMES, listing).await;
}

#[tokio::test]
async fn opensquilla() {
    let mut rig = Rig::start("opensquilla", "/ready", "squilla", "test-key").await;
    let session = rig.play(&SQUILLA).await;
    let ask = async |path: &str| reply(rig.ask_agent(path).bearer_auth("test-key")).await.1;
    let sessions = ask("/api/sessions").await;
    let own = sessions["sessions"].as_array().unwrap().iter().find(|listed| listed["key"] == session);
    assert_mentions(&own.map(Value::to_string).unwrap(), &["greenroom: Hello there"]);
    assert_eq!(ask("/api/approvals").await["pending"], json!([]));
    rig.approve_across_a_cut(&SQUILLA).await;
    rig.check_results("exec_command").await;
    rig.check_policy("exec_command").await;
    let listing = async || ask("/api/sessions").await["sessions"].as_array().unwrap().len();
    rig.check_deletion(listing).await;
    rig.check_under_load(&SQUILLA, listing).await;
}
