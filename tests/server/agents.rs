//! Every agent protocol, against the simulator.

use serde_json::json;
use tempfile::TempDir;
use tokio::process::Child;

use crate::support::*;

/// The `api` setting of each agent protocol.
pub const APIS: [&str; 5] = ["runs", "opencode", "squilla", "bridge", "acp"];

/// A server, and the simulator that is its agent.
pub struct Simulated {
    pub server: Greenroom,
    /// The simulator's address.
    pub url: String,
    sim: Child,
    home: TempDir,
}

impl Simulated {
    /// A server whose provider `p` is the simulator speaking `api`, with `settings` added to its table.
    pub async fn start(api: &str, settings: &str) -> Self {
        let home = tempfile::tempdir().unwrap();
        let (sim, url, _) =
            listening(&mut command(home.path(), &["sim", "--listen", "127.0.0.1:0"]), "http").await;
        let address_setting = match api {
            "acp" => format!("command = [{:?}, \"sim\", \"--acp\"]", env!("CARGO_BIN_EXE_greenroom")),
            "squilla" => format!("base_url = \"{}/ws\"", url.replace("http", "ws")),
            _ => format!("base_url = \"{url}\""),
        };
        let server =
            Greenroom::start(&format!("[providers.p]\napi = \"{api}\"\n{address_setting}\n{settings}")).await;
        Self { server, url, sim, home }
    }

    /// Restarts the simulator on the same address. It loses its sessions.
    async fn restart_agent(&mut self) {
        self.sim.kill().await.unwrap();
        let mut sim = command(self.home.path(), &["sim", "--listen", self.url.trim_start_matches("http://")]);
        self.sim = listening(&mut sim, "http").await.0;
    }
}

/// Runs `test` for each of `apis`, all at once.
pub async fn on_each(apis: &[&'static str], test: impl AsyncFn(&'static str)) {
    futures_util::future::join_all(apis.iter().map(|api| test(api))).await;
}

#[tokio::test]
async fn every_protocol_passes_the_shared_scenario() {
    on_each(&APIS, async |api| {
        let scenario_prompts = ScenarioPrompts {
            hello: "hello itl_ms=0",
            // The simulator's ACP sessions keep no count beyond their process.
            remembered: if api == "acp" { "Turn 1" } else { "Turn 2" },
            approval: "approve=1 tokens=1",
            command: "rm scratch-1",
            ran: "was allowed",
            stall: "tokens=1 fail=stall after=1",
            failure: "fail=upstream",
            question: match api {
                "bridge" => None,
                "squilla" => Some(["ask=1 tokens=1", "blue", "You wrote: “blue”"]),
                _ => Some(["ask=1 tokens=1", "blue", "You chose blue"]),
            },
        };
        play_scenario(&mut Simulated::start(api, "").await.server, &scenario_prompts).await;
    })
    .await;
}

#[tokio::test]
async fn reasoning_tools_and_failures_become_the_common_events_and_tools_are_stored() {
    on_each(&APIS, async |api| {
        let mut rig = Simulated::start(api, "").await;
        let conversation = rig.server.create(json!({})).await;
        let events = rig.server.turn(&conversation, "tool=2 reasoning=2 tokens=3").await;
        assert_eq!((done_text(&events), &*joined(&events, "delta")), ("t1 t2 t3.", "t1 t2 t3."), "{api}");
        assert_eq!(joined(&events, "reasoning"), if api == "runs" { "" } else { "r1 r2 " }, "{api}");
        let mut steps: Vec<_> = events
            .iter()
            .filter(|event| event["type"] == "tool")
            .map(|event| json!([event["name"], event["status"], event["preview"]]))
            .collect();
        // A step's arguments and result each come as a further event.
        steps.dedup();
        assert_eq!(
            steps[..2],
            [json!(["shell", "running", "echo 1"]), json!(["shell", "completed", "echo 1"])],
            "{api}"
        );

        let failed = rig.server.turn(&conversation, "tokens=3 fail=quota after=1").await;
        assert_eq!([&answer(&failed)["text"], &answer(&failed)["error"]["kind"]], ["t1 ", "quota"], "{api}");
        rig.server.restart().await;
        let stored = &rig.server.get(&conversation).await["messages"][1];
        assert_eq!((stored, stored["tools"].as_array().unwrap().len()), (answer(&events), 2));
    })
    .await;
}

#[tokio::test]
async fn a_step_keeps_its_arguments_and_output_and_a_command_that_exits_with_an_error_has_failed() {
    on_each(&APIS, async |api| {
        let rig = Simulated::start(api, "").await;
        let conversation = rig.server.create(json!({})).await;
        for (prompt, status, output) in [("tool=2", "completed", "2"), ("tool=2 exit=1", "failed", "FAILED")]
        {
            let events = rig.server.turn(&conversation, &format!("{prompt} tokens=1")).await;
            let step = &answer(&events)["tools"][1];
            assert_eq!(step["status"], status, "{api}");
            // The bridge reports neither arguments nor output.
            if api != "bridge" {
                assert_eq!(step["arguments"], json!({"command": "echo 2"}), "{api}");
                assert!(step["result"].as_str().is_some_and(|text| text.contains(output)), "{api}: {step}");
            }
        }
    })
    .await;
}

#[tokio::test]
async fn each_decision_is_kept_on_the_step_that_it_was_about() {
    on_each(&APIS, async |api| {
        let rig = Simulated::start(api, "approvals.allow = [\"rm scratch-1\"]").await;
        let conversation = rig.server.create(json!({})).await;
        let (mut events, card) = rig.server.until_card(&conversation, "approve=2 tokens=1").await;
        rig.server.decide(&card, "deny").await;
        let events = events.rest().await;
        let steps: Vec<_> = answer(&events)["tools"]
            .as_array()
            .unwrap()
            .iter()
            .map(|step| json!([step["preview"], step["status"], step["decision"]["outcome"]]))
            .collect();
        let expected = json!([["rm scratch-1", "completed", "once"], ["rm scratch-2", "failed", "deny"]]);
        assert_eq!(json!(steps), expected, "{api}");
    })
    .await;
}

#[tokio::test]
async fn a_session_is_titled_once_after_its_first_successful_turn() {
    on_each(&APIS, async |api| {
        let rig = Simulated::start(api, "").await;
        let server = &rig.server;
        let conversation = server.create(json!({})).await;
        server.turn(&conversation, "fail=upstream").await;
        server.turn(&conversation, "The  title\ntokens=1").await;
        server.turn(&conversation, "Not the title tokens=1").await;
        let suffix = if api == "runs" {
            format!(" ({})", &conversation[conversation.len() - 6..])
        } else {
            String::new()
        };
        assert_mentions(
            done_text(&server.turn(&conversation, "itl_ms=0").await),
            &[&format!("“greenroom: The title{suffix}”")],
        );
    })
    .await;
}

#[tokio::test]
async fn a_session_that_the_agent_has_lost_is_replaced_with_a_notice() {
    on_each(&["opencode", "squilla", "bridge"], async |api| {
        let mut rig = Simulated::start(api, "").await;
        let conversation = rig.server.create(json!({})).await;
        rig.server.turn(&conversation, "tokens=1").await;
        let old = rig.server.get(&conversation).await["agent_session"].clone();
        rig.restart_agent().await;
        let events = rig.server.turn(&conversation, "itl_ms=0").await;
        assert_mentions(&joined(&events, "notice"), &["no longer has"]);
        assert_mentions(done_text(&events), &["Turn 1"]);
        assert_ne!(rig.server.get(&conversation).await["agent_session"], old);
    })
    .await;
}

#[tokio::test]
async fn a_turn_ends_when_its_agent_restarts_and_its_prompt_is_not_sent_again() {
    on_each(&["runs", "opencode", "squilla", "bridge"], async |api| {
        let mut rig = Simulated::start(api, "").await;
        let conversation = rig.server.create(json!({})).await;
        let (mut events, _) = rig.server.until_card(&conversation, "approve=1").await;
        rig.restart_agent().await;
        let events = events.rest().await;
        assert_eq!(
            (outcomes(&events), &last(&events)["type"]),
            (vec!["withdrawn"], &json!("failed")),
            "{api}"
        );
        assert_mentions(done_text(&rig.server.turn(&conversation, "itl_ms=0").await), &["Turn 1"]);
    })
    .await;
}

#[tokio::test]
async fn an_agent_that_goes_silent_is_stopped_but_waiting_for_a_person_is_not_silence() {
    on_each(&APIS, async |api| {
        let rig = Simulated::start(api, "silence_seconds = 2\napproval_seconds = 3").await;
        let conversation = rig.server.create(json!({})).await;
        let expired = rig.server.turn(&conversation, "approve=1 tokens=1").await;
        assert_eq!(
            (outcomes(&expired), done_text(&expired)),
            (vec!["expired"], "Command 1 was denied. t1."),
            "{api}"
        );

        let silent = rig.server.turn(&conversation, "fail=stall").await;
        assert_eq!(answer(&silent)["error"]["kind"], "network", "{api}");
        done_text(&rig.server.turn(&conversation, "tokens=1").await);
    })
    .await;
}

#[tokio::test]
async fn after_a_crash_the_run_left_behind_is_stopped_without_waiting_for_another_message() {
    on_each(&["runs", "opencode", "squilla"], async |api| {
        let mut rig = Simulated::start(api, "").await;
        let conversation = rig.server.create(json!({})).await;
        let _waiting = rig.server.until_card(&conversation, "approve=1").await;
        let busy = async || {
            reply(http().get(format!("{}/session/status", rig.url))).await.1.as_object().unwrap().len()
        };
        assert_eq!(busy().await, 1);
        rig.server.restart().await;
        eventually(async || (busy().await == 0).then_some(())).await;
        assert_eq!(rig.server.transcript(&conversation).await, ["done: approve=1", "interrupted: "]);
        assert_eq!(rig.server.get("/api/decisions").await["decisions"][0]["outcome"], "withdrawn");
    })
    .await;
}

#[tokio::test]
async fn the_system_prompt_reaches_an_agent_with_no_channel_for_it_once() {
    let rig = Simulated::start("bridge", "").await;
    let conversation = rig.server.create(json!({"instructions": "Be brief."})).await;
    assert_mentions(done_text(&rig.server.turn(&conversation, "itl_ms=0 é🦀").await), &["é🦀", "Be brief."]);
    assert!(!done_text(&rig.server.turn(&conversation, "itl_ms=0").await).contains("Be brief."));
}

#[tokio::test]
async fn check_reaches_each_agent_without_a_prompt() {
    on_each(&APIS, async |api| {
        let rig = Simulated::start(api, "").await;
        let ran =
            run(&mut command(rig.server.home.path(), &["check", "--config", "greenroom.toml"]), "").await;
        assert_eq!(ran.code, Some(0), "{api}: {ran:?}");
        assert_eq!(rig.server.get("/api/providers").await["providers"][0]["models"][0], "default");
    })
    .await;
}

#[tokio::test]
async fn with_no_terminal_the_chat_client_denies_and_says_so() {
    let rig = Simulated::start("opencode", "").await;
    let ran = run(&mut rig.server.chat_command(&["tool=1 approve=1 ask=1 tokens=1"]), "").await;
    assert_eq!((ran.code, &*ran.stdout), (Some(0), "Command 1 was denied. No answer came. t1.\n"), "{ran:?}");
    assert_mentions(&ran.stderr, &["shell done: echo 1", "rm scratch-1", "Which colour?", "no terminal"]);
}

#[tokio::test]
async fn opencode_work_from_its_own_interface_is_waited_for() {
    let Simulated { server, url, .. } = &Simulated::start("opencode", "").await;
    let conversation = server.create(json!({})).await;
    done_text(&server.turn(&conversation, "tokens=1").await);
    let session = server.get(&conversation).await["agent_session"]["id"].clone();
    let session = format!("{url}/session/{}", session.as_str().unwrap());

    let theirs = json!({"parts": [{"type": "text", "text": "tokens=1 fail=stall after=1"}]});
    http().post(format!("{session}/prompt_async")).json(&theirs).send().await.unwrap();
    let mut ours = server.stream(&conversation, "tokens=2").await;
    assert_eq!(kinds(&ours.through("queued").await), ["started", "queued"]);
    http().post(format!("{session}/abort")).json(&json!({})).send().await.unwrap();
    assert_eq!(done_text(&ours.rest().await), numbered(2));
}
