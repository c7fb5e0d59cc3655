//! What a provider is sent, as seen from its side, and what greenroom shows of its models and health.

use serde_json::{Value, json};

use crate::support::*;

const KEY: &str = "planted-key-0123456789";

/// The second request of a conversation whose first answer was `first_reply`, sent unstreamed.
async fn second_request(api: &str, first_reply: Value) -> Exchange {
    let upstream = Upstream::start().await;
    let extras = "headers = { X-Team = \"platform\" }\nextra_body = { topK = 3, stream_options = { x = 1 } }";
    let config = format!(
        "system_prompt = \"Be brief.\"\n{}api_key = \"{KEY}\"\n{extras}",
        provider(api, &upstream.url)
    );
    let server = Greenroom::start(&config).await;
    let conversation = server.create(json!({"instructions": "No lists."})).await;
    server.send(&conversation, "one").await;
    upstream.next().await.reply(200, first_reply).await;
    server.send(&conversation, "two").await;
    let exchange = upstream.next().await;
    assert_eq!(exchange.headers["authorization"], format!("Bearer {KEY}"));
    assert_eq!(exchange.headers["x-team"], "platform");
    exchange
}

/// Checks that `sent` is the system prompt that [`second_request`] configures, and returns its text.
fn system(sent: &Value) -> &str {
    sent.as_str()
        .filter(|text| text.starts_with("Be brief.\n\nNo lists.\n\nYour replies are rendered"))
        .unwrap()
}

#[tokio::test]
async fn a_chat_request_has_nothing_unasked() {
    let sent = second_request("chat", json!({"choices": [{"message": {"content": "1"}}]})).await;
    assert_eq!(sent.line, "POST /v1/chat/completions");
    let messages = json!([
        {"role": "system", "content": system(&sent.body["messages"][0]["content"])}, {"role": "user", "content": "one"},
        {"role": "assistant", "content": "1"}, {"role": "user", "content": "two"},
    ]);
    let options = json!({"include_usage": true, "x": 1});
    let expected = json!({"model": "m", "stream": true, "max_tokens": 32768, "stream_options": options, "topK": 3, "messages": messages});
    assert_eq!(sent.body, expected);
}

#[tokio::test]
async fn a_responses_request_asks_not_to_be_stored() {
    let output = json!([{"type": "message", "content": [{"type": "output_text", "text": "1"}]}]);
    let sent = second_request("responses", json!({"status": "completed", "output": output})).await;
    assert_eq!(sent.line, "POST /v1/responses");
    let input = json!([
        {"role": "user", "content": "one"}, {"type": "message", "role": "assistant", "content": "1"},
        {"role": "user", "content": "two"},
    ]);
    let expected = json!({"model": "m", "stream": true, "store": false, "max_output_tokens": 32768, "topK": 3,
        "stream_options": {"x": 1}, "instructions": system(&sent.body["instructions"]), "input": input});
    assert_eq!(sent.body, expected);
}

#[tokio::test]
async fn an_anthropic_request_marks_the_system_prompt_and_the_last_message_for_the_cache() {
    let sent = second_request("anthropic", json!({"content": [{"type": "text", "text": "1"}]})).await;
    assert_eq!(sent.line, "POST /v1/messages");
    assert_eq!((&*sent.headers["x-api-key"], &*sent.headers["anthropic-version"]), (KEY, "2023-06-01"));
    let marked = |text| json!([{"type": "text", "text": text, "cache_control": {"type": "ephemeral"}}]);
    let messages = json!([
        {"role": "user", "content": "one"}, {"role": "assistant", "content": "1"}, {"role": "user", "content": marked("two")},
    ]);
    let expected = json!({"model": "m", "stream": true, "max_tokens": 32768, "topK": 3, "stream_options": {"x": 1},
        "system": marked(system(&sent.body["system"][0]["text"])), "messages": messages});
    assert_eq!(sent.body, expected);
}

#[tokio::test]
async fn a_learned_cap_serves_every_conversation() {
    let (upstream, server, first) = Upstream::start_with_server("").await;
    let mut events = server.stream(&first, "hi").await;
    upstream.next().await.reply(400, json!({"error": "max_tokens may be at most 4096"})).await;
    upstream.begin("ok").await.finish("stop").await;
    assert_eq!(kinds(&events.rest().await), ["started", "delta", "done"]);
    for _ in 0..6 {
        server.send(&server.create(json!({})).await, "hi").await;
        let mut exchange = upstream.begin("ok").await;
        assert_eq!(exchange.body["max_tokens"], 4096);
        exchange.finish("stop").await;
    }
}

#[tokio::test]
async fn a_key_that_the_provider_echoes_reaches_no_event_log_or_stored_file() {
    let upstream = Upstream::start().await;
    let server = Greenroom::start(&format!("{}api_key = \"{KEY}\"", provider("chat", &upstream.url))).await;
    let conversation = server.create(json!({})).await;
    let mut events = server.stream(&conversation, "hi").await;
    // The second key straddles the point at which a long message is shortened.
    let echo = json!({"error": {"message": format!("{KEY} {} {KEY}", "x".repeat(440))}});
    upstream.next().await.reply(503, echo.clone()).await;
    upstream.next().await.reply(401, echo).await;
    let events = events.rest().await;
    assert_eq!(kinds(&events), ["started", "retrying", "failed"]);

    let seen = json!([events, server.get("/api/providers").await]).to_string()
        + &server.stored_and_logged_text().await;
    assert!(seen.contains("[redacted]") && !seen.contains(&KEY[..7]));
}

#[tokio::test]
async fn a_redirect_is_not_followed() {
    let (upstream, server, conversation) = Upstream::start_with_server("").await;
    let mut events = server.stream(&conversation, "hi").await;
    let mut exchange = upstream.next().await;
    exchange.head(307, [("location", "/elsewhere")]).await;
    exchange.write(b"").await;
    assert_mentions(
        &answer(&events.rest().await)["error"].to_string(),
        &["redirects to /elsewhere", "base_url"],
    );
}

#[tokio::test]
async fn a_provider_that_goes_silent_fails_the_turn_and_keeps_its_text() {
    let upstream = Upstream::start().await;
    let server = Greenroom::start(&(provider("chat", &upstream.url) + "silence_seconds = 1")).await;
    let mut events = server.stream(&server.create(json!({})).await, "hi").await;
    upstream.begin("so far").await.until_closed().await;
    let events = events.rest().await;
    assert_eq!(
        (&answer(&events)["text"], &answer(&events)["error"]["kind"]),
        (&json!("so far"), &json!("network"))
    );
}

#[tokio::test]
async fn turns_beyond_max_concurrency_wait_for_a_free_place() {
    let upstream = Upstream::start().await;
    let server = Greenroom::start(&(provider("chat", &upstream.url) + "max_concurrency = 1")).await;
    server.send(&server.create(json!({})).await, "first").await;
    let mut first = upstream.begin("a").await;
    let mut second = server.stream(&server.create(json!({})).await, "second").await;
    assert_eq!(kinds(&second.through("queued").await), ["started", "queued"]);
    first.finish("stop").await;
    assert_eq!(upstream.next().await.history(), ["second"]);
}

#[tokio::test]
async fn without_configured_models_the_provider_is_asked_page_by_page() {
    let upstream = Upstream::start().await;
    let server = Greenroom::start(&format!(
        "providers.p = {{ api = \"anthropic\", base_url = \"{}\" }}",
        upstream.url
    ))
    .await;
    let list = async {
        let first =
            json!({"data": [{"id": "text-embedding"}], "has_more": true, "last_id": "text-embedding"});
        upstream.next().await.reply(200, first).await;
        let mut second = upstream.next().await;
        assert_eq!(second.line, "GET /v1/models?after_id=text-embedding");
        second.reply(200, json!([{"id": "models/big"}])).await;
    };
    let (providers, ()) = tokio::join!(server.get("/api/providers"), list);
    let expected = json!([{"id": "p", "api": "anthropic", "models": ["big", "text-embedding"], "reachable": true, "agent": false, "added": false}]);
    assert_eq!(providers["providers"], expected);
    assert_eq!(server.get(&server.create(json!({})).await).await["model"], "big");
}

#[tokio::test]
async fn a_provider_without_a_listing_takes_any_named_model() {
    let upstream = Upstream::start().await;
    let server =
        Greenroom::start(&format!("providers.p = {{ api = \"chat\", base_url = \"{}\" }}", upstream.url))
            .await;
    let no_listing = async { upstream.next().await.reply(404, json!({})).await };
    let ((status, error), ()) = tokio::join!(server.post("/api/conversations", json!({})), no_listing);
    assert_eq!(status, 400);
    assert_mentions(&error.to_string(), &["lists no models", "`model`"]);
    server.create(json!({"model": "anything"})).await;
}

#[tokio::test]
async fn a_ping_is_sent_only_when_asked_for_and_wants_at_most_16_tokens() {
    let (upstream, server, _) = Upstream::start_with_server("").await;
    assert_eq!(server.get("/api/providers").await["providers"][0]["reachable"], Value::Null);
    let pong = async {
        let mut exchange = upstream.begin("O").await;
        assert_eq!(exchange.body["max_tokens"], 16);
        exchange.finish("length").await;
    };
    let ((_, pinged), ()) = tokio::join!(server.post("/api/providers/p/ping", json!({})), pong);
    assert_eq!(pinged["reachable"], true);
}

#[tokio::test]
async fn an_added_provider_works_at_once_and_its_key_is_sealed_and_never_follows_its_address() {
    let upstream = Upstream::start().await;
    let elsewhere = Upstream::start().await;
    let mut server = Greenroom::start("").await;
    let put = async |server: &Greenroom, id: &str, settings: Value| {
        server.call_as(TOKEN, reqwest::Method::PUT, &format!("/api/providers/{id}"), settings).await.0
    };
    let at = |url: &str| json!({"api": "chat", "base_url": url, "models": ["m"]});
    let with = |mut settings: Value, name: &str, value: Value| {
        settings[name] = value;
        settings
    };
    assert_eq!(put(&server, "new", with(at(&upstream.url), "api_key", KEY.into())).await, 204);
    let conversation = server.create(json!({"provider": "new"})).await;
    assert_eq!(
        [put(&server, "new", at(&elsewhere.url)).await, put(&server, "sim", at(&upstream.url)).await],
        [400, 409]
    );
    for (name, value) in
        [("api_key_env", json!("OTHER_KEY")), ("command", json!(["sh"])), ("api", json!("acp"))]
    {
        assert_eq!(put(&server, "other", with(at(&upstream.url), name, value)).await, 400, "{name}");
    }
    assert_eq!(put(&server, "new", at(&upstream.url)).await, 204);
    server.restart().await;
    let (sent, _) = upstream.serve(server.message(&conversation, json!({"text": "hi"})), "ok").await;
    assert_eq!(sent.headers["authorization"], format!("Bearer {KEY}"));
    assert!(!server.stored_and_logged_text().await.contains(KEY));
    assert!(!server.get("/api/providers").await.to_string().contains(KEY));

    assert_eq!(put(&server, "new", with(at(&elsewhere.url), "api_key", "".into())).await, 204);
    let (sent, _) = elsewhere.serve(server.message(&conversation, json!({"text": "hi"})), "ok").await;
    assert!(!sent.headers.contains_key("authorization"));
}

#[tokio::test]
async fn an_assistant_is_a_provider_with_a_prompt_and_its_own_allow() {
    let upstream = Upstream::start().await;
    let assistant = "[assistants.helper]\nprovider = \"p\"\nprompt = \"Review.\"\nallow = [\"ana\"]";
    let server = Greenroom::start(&format!(
        "system_prompt = \"Be kind.\"\n{}{assistant}",
        provider("chat", &upstream.url)
    ))
    .await;
    let (sent, _) = upstream
        .serve(
            server.message(&server.create(json!({"provider": "helper"})).await, json!({"text": "hi"})),
            "ok",
        )
        .await;
    assert!(sent.system().starts_with("Be kind.\n\nReview.\n\n"));
    for (name, status) in [("ana", 201), ("other", 403)] {
        let token = server.add_user(name).await;
        let choice = json!({"provider": "helper"});
        assert_eq!(
            server.call_as(&token, reqwest::Method::POST, "/api/conversations", choice).await.0,
            status
        );
    }
}

#[tokio::test]
async fn a_failed_ping_is_logged_and_counted_and_a_turn_that_works_clears_it() {
    let (upstream, server, conversation) = Upstream::start_with_server("").await;
    let reachable = async || server.get("/api/providers").await["providers"][0]["reachable"].take();
    let fail = async { upstream.next().await.reply(503, json!({"error": "Down for repairs"})).await };
    tokio::join!(server.post("/api/providers/p/ping", json!({})), fail);
    assert_eq!(reachable().await, false);
    assert_mentions(&server.metrics().await, &[r#"source="ping",outcome="upstream"} 1"#]);
    assert_mentions(&server.stored_and_logged_text().await, &["a provider call failed", "Down for repairs"]);

    let mut events = server.stream(&conversation, "hi").await;
    let _unfinished = upstream.begin("a").await;
    events.through("delta").await;
    assert_eq!(reachable().await, true);
}

#[tokio::test]
async fn a_hanging_listing_holds_up_neither_the_pages_nor_a_call_that_names_its_model() {
    let upstream = Upstream::start().await;
    let config = format!(
        "providers.p = {{ api = \"chat\", base_url = \"{}\" }}\nproviders.s.api = \"sim\"",
        upstream.url
    );
    let server = Greenroom::start(&config).await;
    let (page, mut listing) = tokio::join!(server.get("/api/providers"), upstream.next());
    assert_eq!(page["choices"], json!([{"provider": "s", "model": "sim"}]));
    assert_mentions(&page.to_string(), &["has not listed its models yet"]);
    assert_eq!(server.get("/v1/models").await["data"][0]["id"], "s/sim");
    let conversation = server.create(json!({"provider": "p", "model": "m"})).await;
    upstream.serve(server.message(&conversation, json!({"text": "hi"})), "ok").await;

    // The first listing is still open, so none of those requests waited for it to time out.
    listing.reply(200, json!({"data": [{"id": "m"}]})).await;
    eventually(async || (server.get("/v1/models").await["data"][0]["id"] == "p/m").then_some(())).await;
}
