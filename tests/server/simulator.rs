//! The simulator behaves alike in process and over each protocol.

use serde_json::{Value, json};

use crate::support::*;

/// Checks each steering word against a simulator that is reached through the protocol `api`.
async fn check_steering(api: &str) {
    let home = tempfile::tempdir().unwrap();
    let (_sim, url, _) =
        listening(&mut command(home.path(), &["sim", "--listen", "127.0.0.1:0"]), "http").await;
    let server =
        Greenroom::start(&format!("providers.p = {{ api = \"{api}\", base_url = \"{url}\" }}")).await;
    let check = async |(prompt, expected): (&str, Value)| {
        let events = server.turn(&server.create(json!({})).await, prompt).await;
        let mut message = answer(&events).clone();
        message["error"] = message["error"]["kind"].clone();
        message["output"] = message["usage"]["output_tokens"].clone();
        for (field, value) in expected.as_object().unwrap() {
            assert_eq!(&message[field], value, "{api}, {prompt}: {message}");
        }
    };
    let cases = [
        (
            "tokens=3 reasoning=2",
            json!({"status": "done", "text": "t1 t2 t3.", "reasoning": "r1 r2 ", "output": 5}),
        ),
        ("tokens=2 truncate=1", json!({"text": numbered(4), "truncated": null})),
        ("tokens=2 truncate=2", json!({"text": "t1 t2 t3 t4 ", "truncated": true})),
        ("tokens=2 cap=1000", json!({"status": "done"})),
        ("tokens=9 fail=cut after=2", json!({"text": "t1 t2 ", "error": "network"})),
        ("tokens=9 fail=upstream after=1", json!({"text": "t1 ", "error": "upstream"})),
        ("tokens=9 fail=content_filter after=1", json!({"text": "t1 ", "error": "content_filter"})),
        ("tokens=many", json!({"error": "bad_request"})),
    ];
    let kinds = ["auth", "quota", "rate_limit", "context_overflow", "bad_request", "not_found", "upstream"];
    let prompts = kinds.map(|kind| format!("fail={kind}"));
    let failures =
        prompts.iter().zip(kinds).map(|(prompt, kind)| (&**prompt, json!({"text": "", "error": kind})));
    futures_util::future::join_all(cases.into_iter().chain(failures).map(check)).await;
}

#[tokio::test]
async fn a_prompt_steers_the_simulator_on_every_protocol() {
    futures_util::future::join_all(["sim", "chat", "responses", "anthropic"].map(check_steering)).await;
}

#[tokio::test]
async fn with_no_provider_there_is_a_simulator_that_says_what_it_is() {
    let server = Greenroom::start("").await;
    assert_eq!(server.get("/api/providers").await["providers"][0]["id"], "sim");
    let events = server.turn(&server.create(json!({})).await, "hello").await;
    assert_mentions(&joined(&events, "delta"), &["simulator, not a model", "hello"]);
}

#[tokio::test]
async fn the_simulator_also_answers_unstreamed() {
    let home = tempfile::tempdir().unwrap();
    let (_sim, url, _) =
        listening(&mut command(home.path(), &["sim", "--listen", "127.0.0.1:0"]), "http").await;
    let messages = json!({"messages": [{"role": "user", "content": [{"type": "text", "text": "tokens=2"}]}]});
    for (route, request, pointer) in [
        ("chat/completions", &messages, "/choices/0/message/content"),
        ("messages", &messages, "/content/0/text"),
        ("responses", &json!({"input": "tokens=2"}), "/output/0/content/0/text"),
    ] {
        let (_, body) = reply(http().post(format!("{url}/v1/{route}")).json(request)).await;
        assert_eq!(body.pointer(pointer), Some(&json!("t1 t2.")), "{body}");
    }
}
