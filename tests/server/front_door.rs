//! OpenAI's chat completions, for every backend.

use reqwest::{Method, RequestBuilder};
use serde_json::{Value, json};

use crate::agents::Simulated;
use crate::support::*;

const KEY: &str = "planted-provider-key";

fn call(server: &Greenroom, body: &Value) -> RequestBuilder {
    server.request(Method::POST, "/v1/chat/completions").json(body)
}

fn saying(text: &str, streams: bool) -> Value {
    json!({"model": "p", "stream": streams, "messages": [{"role": "user", "content": text}]})
}

async fn start(api: &str) -> (Upstream, Greenroom) {
    let upstream = Upstream::start().await;
    let config = format!("system_prompt = \"Ours.\"\n{}api_key = \"{KEY}\"", provider(api, &upstream.url));
    (upstream, Greenroom::start(&config).await)
}

#[tokio::test]
async fn a_chat_provider_gets_the_request_as_it_is_and_only_usage_is_stored() {
    let (upstream, server) = start("chat").await;
    let mut body = json!({"model": "p/m", "stream": true, "seed": 7, "stream_options": {"include_usage": false}, "tools": [{"type": "function"}], "messages": [{"role": "tool", "content": "private words"}]});
    let frame = json!({"choices": [{"delta": {"tool_calls": [{"id": "c"}]}, "finish_reason": "tool_calls"}], "extra": 1});
    let serve = async {
        let mut exchange = upstream.next().await;
        exchange.head(200, []).await;
        exchange.event(frame.clone()).await;
        exchange.event(json!({"choices": [], "usage": {"prompt_tokens": 7, "completion_tokens": 3}})).await;
        exchange.write(b"data: [DONE]\n\n").await;
        exchange.write(b"").await;
        exchange.body
    };
    let (got, sent) =
        tokio::join!(async { call(&server, &body).send().await.unwrap().text().await.unwrap() }, serve);
    (body["model"], body["stream_options"]) = (json!("m"), json!({"include_usage": true}));
    assert_eq!((sent, got), (body, format!("data: {frame}\n\ndata: [DONE]\n\n")));
    let usage = eventually(async || server.get("/api/usage").await["usage"].get(0).cloned()).await;
    assert_eq!([&usage["input_tokens"], &usage["output_tokens"], &usage["estimated_tokens"]], [7, 3, 0]);
    assert!(!server.everything_kept().await.contains("private words"));
}

#[tokio::test]
async fn errors_have_openais_shape_and_never_the_providers_key() {
    let (upstream, server) = start("chat").await;
    let echo = json!({"error": {"message": format!("Bad key {KEY}")}});
    let refuse = async || upstream.next().await.reply(401, echo.clone()).await;
    let ((status, error), ()) = tokio::join!(reply(call(&server, &saying("hi", true))), refuse());
    assert_eq!((status, &error["error"]["type"]), (502, &json!("server_error")));
    let fail = async {
        let mut exchange = upstream.begin("a").await;
        exchange.event(echo.clone()).await;
        exchange.write(b"").await;
    };
    let (streamed, ()) = tokio::join!(
        async { call(&server, &saying("hi", true)).send().await.unwrap().text().await.unwrap() },
        fail
    );
    let conversation = server.create(json!({})).await;
    let (events, ()) = tokio::join!(server.turn(&conversation, "hi"), refuse());
    let export = server.get(&format!("{conversation}/export?format=json")).await;
    for shown in [error.to_string(), streamed, json!(events).to_string(), export.to_string()] {
        assert!(shown.contains("Bad key [redacted]") && !shown.contains(KEY), "{shown}");
    }
    assert!(!server.everything_kept().await.contains(KEY));

    assert_eq!(
        reply(call(&server, &json!({"model": "p/other"}))).await.1["error"]["code"],
        "model_not_found"
    );
    assert_eq!(
        server.call_as("wrong", Method::GET, "/v1/models", Value::Null).await.1["error"]["type"],
        "authentication_error"
    );
    assert_eq!(server.get("/v1/models").await["data"][0]["id"], "p/m");
}

#[tokio::test]
async fn another_llm_gets_a_translation_and_what_has_none_is_refused_by_name() {
    let (upstream, server) = start("anthropic").await;
    let messages = json!([{"role": "system", "content": "Theirs."}, {"role": "user", "content": [{"type": "text", "text": "hi"}]}]);
    let mut body = json!({"model": "p", "max_tokens": 5, "temperature": 0.5, "messages": messages});
    let serve = async {
        let mut exchange = upstream.next().await;
        exchange
            .reply(200, json!({"content": [{"type": "text", "text": "cut"}], "stop_reason": "max_tokens"}))
            .await;
        exchange.body
    };
    let ((_, got), sent) = tokio::join!(reply(call(&server, &body)), serve);
    assert_eq!(
        [&sent["system"][0]["text"], &sent["max_tokens"], &sent["temperature"]],
        [&json!("Theirs."), &json!(5), &json!(0.5)]
    );
    assert_eq!(
        got["choices"],
        json!([{"index": 0, "message": {"role": "assistant", "content": "cut"}, "finish_reason": "length"}])
    );

    body["tools"] = json!([{"type": "function"}]);
    let (status, error) = reply(call(&server, &body)).await;
    assert!(status == 400 && error["error"]["message"].as_str().unwrap().contains("`tools`"));
}

#[tokio::test]
async fn hanging_up_cancels_the_call() {
    let (upstream, server) = start("chat").await;
    for streams in [true, false] {
        let request = call(&server, &saying("hi", streams));
        let caller = tokio::spawn(async { request.send().await?.bytes().await });
        let exchange = upstream.begin("a").await;
        caller.abort();
        exchange.hung_up().await;
    }
}

#[tokio::test]
async fn a_call_to_an_agent_is_a_conversation_whose_approvals_reach_the_inbox() {
    let server = &Simulated::start("bridge", "").await.server;
    let waiting =
        async || eventually(async || server.get("/api/pending").await["pending"].get(0).cloned()).await;
    let asking = call(server, &saying("approve=1", false));
    let ((_, got), _) = tokio::join!(reply(asking), async { server.decide(&waiting().await, "once").await });
    let text = got["choices"][0]["message"]["content"].as_str().unwrap();
    assert_mentions(text, &["was allowed", "You wrote: “approve=1”"]);

    let caller = tokio::spawn(call(server, &saying("approve=1", true)).send());
    let conversation = format!("/api/conversations/{}", waiting().await["conversation"].as_str().unwrap());
    let mut events = server.follow(&conversation, None).await;
    caller.abort();
    events.through("cancelled").await;
}
