//! The system prompt, and when and how a provider is asked again.

use reqwest::Method;
use serde_json::{Value, json};

use crate::support::*;

/// An answer that counts as notes, and has no timestamp.
const NOTES: &str = "These notes go on for long enough to be notes, and name no time.";

/// Rejects the next request for its size, and returns that request.
async fn reject_as_too_long(upstream: &Upstream) -> Exchange {
    let mut exchange = upstream.next().await;
    exchange
        .reply(
            400,
            json!({"error": {"message": "The prompt is too long", "code": "context_length_exceeded"}}),
        )
        .await;
    exchange
}

/// A message with a video's transcript attached.
fn video(text: &str) -> Value {
    json!({"text": text, "context": [{"title": "Talk", "kind": "video", "text": "[0:05] the transcript"}]})
}

#[tokio::test]
async fn the_system_prompt_keeps_its_order_and_the_preview_is_what_is_sent() {
    let (upstream, server, conversation) =
        Upstream::start_with_server("system_prompt = \" Be kind. \"\nreply_language = \"de\"").await;
    server.patch(&conversation, json!({"instructions": "No lists."})).await;
    upstream.serve(server.message(&conversation, json!({"text": "one"})), "1").await;
    let (_, preview) = server.post(&format!("{conversation}/prompt"), video("two")).await;
    assert_eq!(server.transcript(&conversation).await.len(), 2);

    let (sent, _) = upstream.serve(server.message(&conversation, video("two")), "2").await;
    let previewed: Vec<_> =
        preview["messages"].as_array().unwrap().iter().map(|entry| &entry["text"]).collect();
    assert_eq!((&preview["system"], json!(previewed)), (&json!(sent.system()), json!(sent.history())));
    let places = ["Be kind.", "No lists.", "German", "Markdown", "CHOICE_REQUEST:"]
        .map(|part| sent.system().find(part).unwrap());
    assert!(places[0] == 0 && places.is_sorted());
}

#[tokio::test]
async fn an_overflow_stubs_attachments_then_drops_old_turns_and_what_fitted_is_remembered() {
    let (upstream, mut server, conversation) = Upstream::start_with_server("").await;
    let page = "p".repeat(8000);
    for number in 0..6 {
        let context = if number == 5 { json!([{"title": "Big", "text": page}]) } else { json!([]) };
        let message = json!({"text": format!("{number} {}", "q".repeat(400)), "context": context});
        upstream.serve(server.message(&conversation, message), "a").await;
    }
    let mut events = server.stream(&conversation, "now").await;
    assert!(reject_as_too_long(&upstream).await.history()[10].contains(&page));
    let stubbed = reject_as_too_long(&upstream).await;
    assert_mentions(stubbed.history()[10], &["Big", "8000 characters", "attach"]);
    let mut fitted = upstream.begin("cut ").await;
    fitted.finish("length").await;
    let continued = upstream.answer("rest").await;
    let kept = fitted.history();
    assert!(kept.len() < 13 && kept.len() > 1 && stubbed.history().ends_with(&kept));
    assert!(continued.history().starts_with(&kept));
    let events = events.rest().await;
    assert_mentions(&joined(&events, "notice"), &["large attachments", "oldest turns"]);
    assert_eq!(done_text(&events), "cut rest");

    server.restart().await;
    let (next, events) = upstream.serve(server.message(&conversation, json!({"text": "more"})), "b").await;
    assert!(next.history().starts_with(&kept) && !kinds(&events).contains(&"notice"));
    assert_mentions(
        &server.get(&format!("{conversation}/export?format=json")).await.to_string(),
        &[&page, "0 qqq"],
    );
}

#[tokio::test]
async fn shrinking_that_cannot_succeed_is_bounded_and_costs_later_turns_nothing() {
    let (upstream, server, conversation) = Upstream::start_with_server("").await;
    for _ in 0..70 {
        upstream.serve(server.message(&conversation, json!({"text": "q"})), "a").await;
    }
    let mut events = server.stream(&conversation, "too much").await;
    let mut requests = 1;
    while reject_as_too_long(&upstream).await.history().len() > 1 {
        requests += 1;
    }
    assert!(requests <= 8, "{requests}");
    assert_eq!(answer(&events.rest().await)["error"]["kind"], "context_overflow");
    let (next, _) = upstream.serve(server.message(&conversation, json!({"text": "less"})), "a").await;
    assert_eq!(next.history().len(), 141);
}

#[tokio::test]
async fn video_notes_are_rewritten_once_from_the_transcript_alone() {
    let (upstream, server, conversation) = Upstream::start_with_server("").await;
    upstream.serve(server.message(&conversation, json!({"text": "earlier"})), "a").await;
    upstream.serve(server.message(&conversation, video("What does it denote?")), NOTES).await;

    let mut events = server.stream(&conversation, "Summarize it").await;
    upstream.answer(NOTES).await;
    let rewritten = format!("Again: {NOTES}");
    let rewrite = upstream.answer(&rewritten).await;
    let [asked, reply, _] = rewrite.history()[..] else { panic!("{}", rewrite.body) };
    assert_mentions(asked, &["the transcript", "Summarize it"]);
    let events = events.rest().await;
    assert_eq!((reply, &*joined(&events, "delta"), done_text(&events)), (NOTES, NOTES, &*rewritten));
    assert_eq!(answer(&events)["usage"], json!({"input_tokens": 20, "output_tokens": 10}));

    let mut events = server.stream(&conversation, "Notes again").await;
    upstream.answer(NOTES).await;
    upstream.next().await.reply(400, json!({})).await;
    assert_eq!(done_text(&events.rest().await), NOTES);

    // The video is no longer the subject.
    let (_, events) =
        upstream.serve(server.message(&conversation, json!({"text": "Outline my essay"})), NOTES).await;
    assert_eq!(kinds(&events), ["started", "delta", "done"]);
}

#[tokio::test]
async fn choices_arrive_as_data_and_never_as_deltas() {
    let (upstream, server, conversation) = Upstream::start_with_server("").await;
    let mut events = server.stream(&conversation, "go").await;
    let mut exchange = upstream.begin("Pick one.\nCHOI").await;
    assert_eq!(joined(&events.through("delta").await, "delta"), "Pick one.\n");
    exchange.say(r#"CE_REQUEST: {"question": "Which?", "#).await;
    exchange.say(r#""choices": ["Left", "Right"]}"#).await;
    exchange.finish("stop").await;
    let events = events.rest().await;
    assert_eq!((kinds(&events), done_text(&events)), (vec!["done"], "Pick one."));
    assert_eq!(answer(&events)["choices"], json!({"question": "Which?", "choices": ["Left", "Right"]}));

    let (sent, events) =
        upstream.serve(server.message(&conversation, json!({"text": "Left"})), "CHOICE_REQUEST: {no").await;
    assert_eq!((sent.history()[1], done_text(&events)), ("Pick one.", "CHOICE_REQUEST: {no"));
}

#[tokio::test]
async fn continue_is_an_ordinary_turn() {
    let (upstream, server, conversation) = Upstream::start_with_server("").await;
    let path = format!("{conversation}/continue");
    let mut events = server.stream(&conversation, "go").await;
    for part in ["ha", "lf"] {
        upstream.begin(part).await.finish("length").await;
    }
    assert_eq!(answer(&events.rest().await)["truncated"], true);
    let (sent, events) = upstream.serve(server.request(Method::POST, &path), "rest").await;
    assert_eq!(server.post(&path, json!({})).await.0, 409);
    assert!(sent.history().starts_with(&["go", "half"]) && sent.history()[2].starts_with("Continue"));
    assert_eq!(done_text(&events), "rest");
}

#[tokio::test]
async fn a_thread_has_only_the_reply_and_the_excerpt_and_makes_one_request() {
    let (upstream, server, conversation) = Upstream::start_with_server("system_prompt = \"Be kind.\"").await;
    let (_, events) =
        upstream.serve(server.message(&conversation, video("secret question")), "A whole reply.").await;
    let threads = format!("{conversation}/threads");
    let thread =
        server.create_at(&threads, json!({"message": answer(&events)["id"], "quote": "whole"})).await;

    let mut events = server.stream(&thread, "Why?").await;
    let mut sent = upstream.begin("cut").await;
    sent.finish("length").await;
    assert_eq!(answer(&events.rest().await)["truncated"], true);
    assert_mentions(&sent.history().concat(), &["A whole reply.", "> whole", "Why?"]);
    assert!(
        ["secret", "transcript", "Be kind", "CHOICE"]
            .iter()
            .all(|word| !sent.body.to_string().contains(word))
    );
    let mut events = server.stream(&thread, "More").await;
    reject_as_too_long(&upstream).await;
    assert_eq!(kinds(&events.rest().await), ["started", "failed"]);

    assert_eq!(server.transcript(&conversation).await.len(), 2);
    assert_eq!(server.get("/api/conversations").await["conversations"].as_array().unwrap().len(), 1);
    assert!(thread.ends_with(server.get(&threads).await["threads"][0]["id"].as_str().unwrap()));
    reply(server.request(Method::DELETE, &conversation)).await;
    assert_eq!(reply(server.request(Method::GET, &thread)).await.0, 404);
}

#[tokio::test]
async fn old_turns_give_way_to_a_new_page_and_the_trim_stays_on_its_branch() {
    let (upstream, server, conversation) = Upstream::start_with_server("").await;
    for _ in 0..4 {
        upstream.serve(server.message(&conversation, json!({"text": "q".repeat(8000)})), "a").await;
    }
    let page = "p".repeat(9000);
    let mut events =
        Events::open(server.message(&conversation, json!({"text": "Read", "context": [{"text": page}]})))
            .await;
    reject_as_too_long(&upstream).await;
    let fitted = upstream.answer("ok").await;
    assert!(fitted.history().len() == 5 && fitted.history()[4].contains(&page));
    events.rest().await;

    let first = server.get(&conversation).await["messages"][0]["id"].clone();
    upstream.serve(server.message(&conversation, json!({"text": "new", "replaces": first})), "a").await;
    for turns in 1..7 {
        let (sent, _) = upstream.serve(server.message(&conversation, json!({"text": "q"})), "a").await;
        assert_eq!(sent.history().len(), 2 * turns + 1);
    }
}

#[tokio::test]
async fn an_earlier_image_that_is_refused_does_not_fail_later_turns() {
    let (upstream, server, conversation) = Upstream::start_with_server("").await;
    upstream.serve(server.message(&conversation, json!({"text": "See", "images": [PNG]})), "Red").await;
    let mut events = server.stream(&conversation, "And?").await;
    upstream.next().await.reply(400, json!({"error": {"message": "content must be a string"}})).await;
    assert_mentions(upstream.answer("ok").await.history()[0], &["[An image was here.]"]);
    assert_mentions(&joined(&events.rest().await, "notice"), &["without earlier images"]);
    let (next, _) = upstream.serve(server.message(&conversation, json!({"text": "More"})), "ok").await;
    assert!(!next.body.to_string().contains(PNG));
}

#[tokio::test]
async fn a_refusal_names_the_attachments_that_it_cost_and_never_costs_a_thread_its_quote() {
    let (upstream, server, conversation) = Upstream::start_with_server("").await;
    let refused = async |path: &str| {
        let mut events = Events::open(server.message(path, video("What?"))).await;
        upstream.next().await.reply(400, json!({})).await;
        events.rest().await;
        upstream.serve(server.message(path, json!({"text": "Why?"})), "A reply.").await
    };
    let (_, events) = refused(&conversation).await;
    assert_mentions(&joined(&events, "notice"), &["not sent again"]);
    let about = json!({"message": answer(&events)["id"], "quote": "reply"});
    let (sent, _) = refused(&server.create_at(&format!("{conversation}/threads"), about).await).await;
    assert_mentions(sent.history()[0], &["> reply", "Why?"]);
}

#[tokio::test]
async fn a_withdrawn_message_is_never_sent_by_a_rewrite_or_a_regeneration() {
    let (upstream, server, conversation) = Upstream::start_with_server("").await;
    let mut events = server.stream(&conversation, "first").await;
    let (_, queued) = reply(server.message(&conversation, video("withdrawn"))).await;
    server.post(&format!("{conversation}/cancel"), queued).await;
    upstream.answer("a").await;
    events.rest().await;
    let fork = server.create_at(&format!("{conversation}/fork"), json!({})).await;

    let (_, events) = upstream.serve(server.message(&fork, json!({"text": "Outline it"})), NOTES).await;
    assert_eq!(kinds(&events), ["started", "delta", "done"]);
    let (again, _) =
        upstream.serve(server.request(Method::POST, &format!("{conversation}/regenerate")), "b").await;
    assert_eq!(again.history(), ["first"]);
}

#[tokio::test]
async fn what_one_model_had_no_room_for_is_sent_to_another() {
    let upstream = Upstream::start().await;
    let server =
        Greenroom::start(&provider("chat", &upstream.url).replace(r#"["m"]"#, r#"["m", "larger"]"#)).await;
    let conversation = server.create(json!({})).await;
    upstream.serve(server.message(&conversation, json!({"text": "old"})), "a").await;
    let mut events = server.stream(&conversation, "new").await;
    reject_as_too_long(&upstream).await;
    assert_eq!(upstream.answer("b").await.history(), ["new"]);
    events.rest().await;
    server.patch(&conversation, json!({"model": "larger"})).await;
    let (sent, _) = upstream.serve(server.message(&conversation, json!({"text": "more"})), "c").await;
    assert_eq!(sent.history(), ["old", "a", "new", "b", "more"]);
}

#[tokio::test]
async fn an_answer_that_spent_its_whole_budget_before_a_word_is_not_continued() {
    let (upstream, server, conversation) = Upstream::start_with_server("").await;
    let mut events = server.stream(&conversation, "think").await;
    upstream.begin("").await.finish("length").await;
    assert_mentions(&joined(&events.through("notice").await, "notice"), &["before it began to answer"]);
    assert_eq!(answer(&events.rest().await)["truncated"], true);
}

#[tokio::test]
async fn an_agent_is_not_prompted_again_when_its_context_overflows() {
    let server = &crate::agents::Simulated::start("opencode", "").await.server;
    let message = json!({"text": "fail=context_overflow", "context": [{"text": "p".repeat(9000)}]});
    let events = Events::open(server.message(&server.create(json!({})).await, message)).await.rest().await;
    assert_eq!(
        (kinds(&events), &answer(&events)["error"]["kind"]),
        (vec!["started", "failed"], &json!("context_overflow"))
    );
}

#[tokio::test]
async fn a_models_signed_reasoning_and_image_are_kept_but_only_its_text_is_sent_back() {
    let (upstream, mut server, conversation) = Upstream::start_with_server("").await;
    let mut events = server.stream(&conversation, "Draw").await;
    let mut exchange = upstream.begin("").await;
    let detail = json!({"type": "reasoning.text", "text": "Hm.", "signature": "the-signature"});
    for delta in [
        json!({"reasoning_details": [detail]}),
        json!({"content": "Here."}),
        json!({"images": [{"image_url": {"url": PNG}}, {"image_url": {"url": "https://example.test/a.png"}}]}),
    ] {
        exchange.event(json!({"choices": [{"delta": delta}]})).await;
    }
    exchange.finish("stop").await;
    events.rest().await;
    server.restart().await;

    let stored = &server.get(&conversation).await["messages"][1];
    let expected = json!([
        {"type": "reasoning", "text": "Hm."},
        {"type": "text", "text": "Here."},
        {"type": "image", "url": PNG},
        {"type": "notice", "text": stored["notices"][0]["text"]},
    ]);
    assert_eq!(stored["parts"], expected);
    assert_mentions(&stored["notices"].to_string(), &["image", "left out"]);
    assert!(server.stored_and_logged_text().await.contains("the-signature"));
    let (sent, _) = upstream.serve(server.message(&conversation, json!({"text": "More"})), "ok").await;
    assert_eq!(sent.body["messages"][2], json!({"role": "assistant", "content": "Here."}));
}
