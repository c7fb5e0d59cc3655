//! The three LLM protocols against llama.cpp.

use serde_json::{Value, json};
use tokio::process::Command;

use crate::real::Real;
use crate::support::*;

const APIS: [&str; 3] = ["chat", "responses", "anthropic"];
const PROMPTS: [&str; 2] = ["What is the capital of France?", "What is the capital of Italy?"];

/// Starts llama.cpp, and a server that has one provider for each protocol, named after that protocol.
async fn start(key: &str, extra_body: &str) -> (Real, Greenroom) {
    let llama = Real::start("llama", &[], "/health").await;
    let table = |api| {
        let settings =
            format!("base_url = \"{}\", api_key = \"{key}\", extra_body = {{ {extra_body} }}", llama.url);
        format!("providers.{api} = {{ api = \"{api}\", models = \"smol\", {settings} }}\n")
    };
    let server = Greenroom::start(&APIS.map(table).concat()).await;
    (llama, server)
}

/// Asserts that both prompts were answered, and that the second request included the first turn.
fn assert_two_turns(conversation: &Value) {
    let [_, first, _, second] = &conversation["messages"].as_array().unwrap()[..] else {
        panic!("{conversation}")
    };
    assert_mentions(first["text"].as_str().unwrap(), &["Paris"]);
    assert_mentions(second["text"].as_str().unwrap(), &["Rome"]);
    let tokens = |message: &Value, kind| message["usage"][kind].as_u64().unwrap();
    assert!(tokens(second, "input_tokens") > tokens(first, "input_tokens") + tokens(first, "output_tokens"));
    assert!(tokens(second, "cached_tokens") > 0, "{second}");
}

#[tokio::test]
async fn two_turns_run_on_each_protocol_from_the_terminal_client_and_from_curl() {
    let (_llama, server) = start("test-key", "temperature = 0").await;
    let latest = async || {
        let id = server.get("/api/conversations").await["conversations"][0]["id"].clone();
        server.get(&format!("/api/conversations/{}", id.as_str().unwrap())).await
    };
    for api in APIS {
        let first = run(&mut server.chat_command(&["--provider", api, PROMPTS[0]]), "").await;
        let second = run(&mut server.chat_command(&["--continue"]), PROMPTS[1]).await;
        assert_mentions(&(first.stdout + &second.stdout), &["Paris", "Rome"]);
        assert_two_turns(&latest().await);

        let messages = format!("{}{}/messages", server.url, server.create(json!({"provider": api})).await);
        for prompt in PROMPTS {
            let mut curl = Command::new("curl");
            curl.args([
                "-sN",
                "--noproxy",
                "*",
                "--oauth2-bearer",
                TOKEN,
                "-H",
                "Accept: text/event-stream",
                &messages,
            ]);
            let stream =
                curl.args(["-d", &json!({"text": prompt}).to_string()]).output().await.unwrap().stdout;
            assert_mentions(&String::from_utf8(stream).unwrap(), &[r#""type":"delta""#, r#""type":"done""#]);
        }
        assert_two_turns(&latest().await);
    }
}

#[tokio::test]
async fn a_real_cut_is_continued_and_a_real_overflow_does_not_end_the_conversation() {
    let (_llama, server) = start("test-key", "temperature = 0").await;
    for api in APIS {
        let conversation = server.create(json!({"provider": api})).await;
        let refused = server.turn(&conversation, &"many words ".repeat(3000)).await;
        assert_eq!(answer(&refused)["error"]["kind"], "context_overflow", "{api}");
        assert_mentions(&joined(&server.turn(&conversation, PROMPTS[0]).await, "delta"), &["Paris"]);
    }

    for (api, field) in APIS.into_iter().zip(["max_tokens", "max_output_tokens", "max_tokens"]) {
        let (_llama, server) = start("test-key", &format!("temperature = 0, {field} = 3")).await;
        let events = server.turn(&server.create(json!({"provider": api})).await, PROMPTS[0]).await;
        assert_eq!(kinds(&events), ["started", "delta", "notice", "done"], "{api}");
        assert_eq!(answer(&events)["usage"]["output_tokens"], 6, "{api}");
    }
}

#[tokio::test]
async fn a_wrong_key_is_an_auth_failure() {
    let (_llama, server) = start("wrong-key", "").await;
    for api in APIS {
        let events = server.turn(&server.create(json!({"provider": api})).await, "hi").await;
        assert_eq!(answer(&events)["error"]["kind"], "auth", "{api}");
    }
}

#[tokio::test]
async fn a_chat_runs_on_well_past_the_window_and_few_turns_pay_for_it() {
    const WINDOW: usize = 2048;
    const TURNS: usize = 24;
    let (_llama, server) = start("test-key", "temperature = 0, max_tokens = 8").await;
    let conversation = server.create(json!({"provider": "chat"})).await;
    let mut shrunk_turns = 0;
    for _ in 0..TURNS {
        // Each message takes over an eighth of the context window.
        let events = server.turn(&conversation, &("one two ".repeat(WINDOW / 16) + PROMPTS[0])).await;
        assert_ne!(done_text(&events), "");
        shrunk_turns += usize::from(joined(&events, "notice").contains("oldest turns"));
    }
    assert!((1..=TURNS / 3).contains(&shrunk_turns), "{shrunk_turns}");
    assert_eq!(server.transcript(&conversation).await.len(), 2 * TURNS);
}

#[tokio::test]
async fn the_load_tester_counts_its_tokens_on_each_protocol() {
    let (_llama, server) = start("test-key", "ignore_eos = true").await;
    for api in APIS {
        let flags = format!(
            "--config greenroom.toml --provider {api} --users 2 --turns 2 --prompt-tokens 40 --output-tokens 6"
        );
        let (_, report) = bench(server.home.path(), &flags).await;
        assert_eq!(
            (&report["turns"]["completed"], &report["token_counts"]["from_provider"]),
            (&json!(4), &json!(4)),
            "{report}"
        );
    }
}
