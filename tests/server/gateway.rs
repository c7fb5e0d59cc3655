//! The gateway: OpenAI's chat completions for every provider, and what its calls are charged.

use reqwest::{Method, RequestBuilder};
use serde_json::{Value, json};

use crate::agents::Simulated;
use crate::support::*;

const KEY: &str = "planted-provider-key";

fn call(server: &Greenroom, body: &Value) -> RequestBuilder {
    server.request(Method::POST, "/v1/chat/completions").json(body)
}

/// A request's body with one user message.
fn saying(text: &str, is_streamed: bool) -> Value {
    json!({"model": "p", "stream": is_streamed, "messages": [{"role": "user", "content": text}]})
}

async fn start(api: &str) -> (Upstream, Greenroom) {
    let upstream = Upstream::start().await;
    let config = format!("system_prompt = \"Ours.\"\n{}api_key = \"{KEY}\"", provider(api, &upstream.url));
    (upstream, Greenroom::start(&config).await)
}

/// Waits for the first usage record.
async fn first_usage(server: &Greenroom) -> Value {
    eventually(async || server.get("/api/usage").await["usage"].get(0).cloned()).await
}

/// Starts a streamed call whose provider sends `frames`, and hangs up once the caller has read `last_read`.
/// Returns the provider's side, which is still open.
async fn hang_up_after(
    upstream: &Upstream,
    request: RequestBuilder,
    frames: Vec<Value>,
    last_read: &str,
) -> Exchange {
    let read = async {
        let mut response = request.send().await.unwrap();
        let mut text = String::new();
        while !text.contains(last_read) {
            text += &String::from_utf8_lossy(&response.chunk().await.unwrap().unwrap());
        }
    };
    let serve = async {
        let mut exchange = upstream.next().await;
        exchange.head(200, []).await;
        for frame in frames {
            exchange.event(frame).await;
        }
        exchange
    };
    tokio::join!(read, serve).1
}

fn delta(delta: Value) -> Value {
    json!({"choices": [{"delta": delta}]})
}

async fn reachable(server: &Greenroom) -> Value {
    server.get("/api/providers").await["providers"][0]["reachable"].take()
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
    body["model"] = json!("m");
    body["stream_options"] = json!({"include_usage": true});
    assert_eq!((sent, got), (body, format!("data: {frame}\n\ndata: [DONE]\n\n")));
    let usage = first_usage(&server).await;
    assert_eq!([&usage["input_tokens"], &usage["output_tokens"], &usage["estimated_tokens"]], [7, 3, 0]);
    assert!(!server.stored_and_logged_text().await.contains("private words"));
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
    assert!(!server.stored_and_logged_text().await.contains(KEY));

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
    for is_streamed in [true, false] {
        let request = call(&server, &saying("hi", is_streamed));
        let caller = tokio::spawn(async { request.send().await?.bytes().await });
        let exchange = upstream.begin("a").await;
        caller.abort();
        exchange.until_closed().await;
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

#[tokio::test]
async fn a_caller_who_hangs_up_at_the_finish_reason_is_charged_the_usage_that_follows() {
    let (upstream, server) = start("chat").await;
    let frames = vec![delta(json!({"content": "42"})), json!({"choices": [{"finish_reason": "stop"}]})];
    let mut exchange =
        hang_up_after(&upstream, call(&server, &saying("hi", true)), frames, "finish_reason").await;
    // No event says that the server has seen the hang-up. It has by the time it answers a later request.
    assert_eq!(server.get("/api/load").await["running"], 1);
    // Nearly all of these tokens are hidden reasoning, which no estimate could find.
    exchange.event(json!({"choices": [], "usage": {"prompt_tokens": 7, "completion_tokens": 8000}})).await;
    exchange.write(b"data: [DONE]\n\n").await;
    let usage = first_usage(&server).await;
    assert_eq!([&usage["input_tokens"], &usage["output_tokens"], &usage["estimated_tokens"]], [7, 8000, 0]);
}

#[tokio::test]
async fn a_finished_answer_whose_usage_never_comes_is_estimated_and_its_call_is_closed() {
    let (upstream, server) = start("chat").await;
    let frames = vec![json!({"choices": [{"delta": {"content": "x".repeat(400)}, "finish_reason": "stop"}]})];
    hang_up_after(&upstream, call(&server, &saying("hi", true)), frames, "finish_reason")
        .await
        .until_closed()
        .await;
    assert_eq!(first_usage(&server).await["output_tokens"], 100);
}

#[tokio::test]
async fn a_caller_who_hangs_up_midway_is_charged_for_text_reasoning_and_tool_arguments() {
    let (upstream, server) = start("chat").await;
    let fifty_tokens = "x".repeat(200);
    let mut frames = Vec::new();
    frames.extend(vec![delta(json!({"reasoning_content": fifty_tokens})); 40]);
    frames.extend(vec![delta(json!({"content": fifty_tokens})); 40]);
    frames.extend(vec![delta(json!({"tool_calls": [{"function": {"arguments": fifty_tokens}}]})); 40]);
    frames.push(delta(json!({"content": "last"})));
    hang_up_after(&upstream, call(&server, &saying("hi", true)), frames, "last").await.until_closed().await;
    assert_eq!(first_usage(&server).await["output_tokens"], 120 * 50 + 1);
}

#[tokio::test]
async fn a_cancelled_call_is_charged_a_fixed_amount_for_an_image() {
    let (upstream, server) = start("chat").await;
    let image = json!({"url": format!("data:image/png;base64,{}", "A".repeat(2_000_000))});
    let mut body = saying("", true);
    body["messages"][0]["content"] = json!([{"type": "image_url", "image_url": image}]);
    let frames = vec![delta(json!({"content": "last"}))];
    hang_up_after(&upstream, call(&server, &body), frames, "last").await.until_closed().await;
    let input_tokens = first_usage(&server).await["input_tokens"].as_u64().unwrap();
    assert!((1000..1100).contains(&input_tokens), "{input_tokens}");
}

#[tokio::test]
async fn a_failed_call_is_logged_and_counted_and_the_provider_is_down_until_a_call_works() {
    let chat_answer = json!({"choices": [{"message": {"content": "ok"}}]});
    let anthropic_answer = json!({"content": [{"type": "text", "text": "ok"}]});
    for (api, answer) in [("chat", chat_answer), ("anthropic", anthropic_answer)] {
        let (upstream, server) = start(api).await;
        let call_with_reply = async |status, body| {
            let serve = async { upstream.next().await.reply(status, body).await };
            tokio::join!(reply(call(&server, &saying("hi", false))), serve);
        };
        call_with_reply(400, json!({"error": "Your request is malformed"})).await;
        assert_eq!(reachable(&server).await, true);
        call_with_reply(503, json!({"error": "Down for repairs"})).await;
        assert_eq!(reachable(&server).await, false);
        call_with_reply(200, answer).await;
        assert_eq!(reachable(&server).await, true);

        let metrics = server.metrics().await;
        for outcome in ["bad_request", "upstream", "done"] {
            let line =
                format!(r#"greenroom_calls_total{{provider="p",source="gateway",outcome="{outcome}"}} 1"#);
            assert_mentions(&metrics, &[&line]);
        }
        assert_mentions(
            &server.stored_and_logged_text().await,
            &["a provider call failed", "Down for repairs"],
        );
    }
}

#[tokio::test]
async fn a_stream_that_reports_an_error_or_is_cut_counts_as_a_failed_call() {
    for (error_frame, outcome) in [(Some(json!({"error": {"code": 500}})), "upstream"), (None, "network")] {
        let (upstream, server) = start("chat").await;
        let serve = async {
            let mut exchange = upstream.begin("a").await;
            if let Some(frame) = error_frame {
                exchange.event(frame).await;
            }
            exchange.write(b"").await;
        };
        let read = async { call(&server, &saying("hi", true)).send().await.unwrap().text().await.unwrap() };
        tokio::join!(read, serve);
        assert_eq!(reachable(&server).await, false);
        assert_mentions(&server.metrics().await, &[&format!(r#"source="gateway",outcome="{outcome}"}} 1"#)]);
    }
}

#[tokio::test]
async fn a_finished_call_that_only_waits_for_its_usage_gets_the_next_call_no_refusal() {
    let upstream = Upstream::start().await;
    let config = format!("[limits]\nconcurrent_turns = 1\n{}", provider("chat", &upstream.url));
    let server = Greenroom::start(&config).await;
    let frames = vec![json!({"choices": [{"delta": {"content": "42"}, "finish_reason": "stop"}]})];
    let _awaiting_usage =
        hang_up_after(&upstream, call(&server, &saying("hi", true)), frames, "finish_reason").await;

    let answer = json!({"choices": [{"message": {"content": "ok"}}]});
    let serve = async { upstream.next().await.reply(200, answer).await };
    let ((status, body), ()) = tokio::join!(reply(call(&server, &saying("again", false))), serve);
    assert_eq!(status, 200, "{body}");
}

#[tokio::test]
async fn a_cancelled_call_is_charged_the_input_tokens_that_were_already_reported() {
    let (upstream, server) = start("anthropic").await;
    let frames = vec![
        json!({"type": "message_start", "message": {"usage": {"input_tokens": 9000, "output_tokens": 1}}}),
        json!({"type": "content_block_delta", "index": 0, "delta": {"type": "text_delta", "text": "last"}}),
    ];
    hang_up_after(&upstream, call(&server, &saying("hi", true)), frames, "last").await.until_closed().await;
    assert_eq!(first_usage(&server).await["input_tokens"], 9000);
}

#[tokio::test]
async fn a_turn_that_is_cancelled_while_it_waits_to_retry_a_refused_request_costs_nothing() {
    let (upstream, server, conversation) = Upstream::start_with_server("").await;
    let mut events = server.stream(&conversation, &"long ".repeat(1000)).await;
    upstream.next().await.head(429, [("retry-after", "20"), ("content-length", "0")]).await;
    events.through("retrying").await;
    reply(server.request(Method::POST, &format!("{conversation}/cancel"))).await;
    assert_eq!(first_usage(&server).await["input_tokens"], 0);
}

#[tokio::test]
async fn a_call_whose_default_model_cannot_be_found_counts_as_a_failed_call() {
    let upstream = Upstream::start().await;
    let server =
        Greenroom::start(&format!("[providers.p]\napi = \"chat\"\nbase_url = \"{}\"", upstream.url)).await;
    let serve = async { upstream.next().await.reply(500, json!({"error": "Down for repairs"})).await };
    let ((status, _), ()) = tokio::join!(reply(call(&server, &saying("hi", false))), serve);
    assert_eq!(status, 502);
    let line = r#"greenroom_calls_total{provider="p",source="gateway",outcome="upstream"} 1"#;
    assert_mentions(&server.metrics().await, &[line]);
}
