//! What an agent that keeps its own transcript is sent, seen from an Agent Bridge.

use reqwest::{Method, RequestBuilder};
use serde_json::{Value, json};

use crate::support::*;

struct Rig {
    bridge: Upstream,
    server: Greenroom,
    conversation: String,
    sessions: u32,
    titled: Vec<String>,
}

impl Rig {
    async fn new() -> Self {
        let bridge = Upstream::start().await;
        let server =
            Greenroom::start(&format!("{}\n[providers.llm]\napi = \"sim\"", provider("bridge", &bridge.url)))
                .await;
        Self { conversation: server.create(json!({})).await, bridge, server, sessions: 0, titled: Vec::new() }
    }

    async fn say(&mut self, message: Value) -> Value {
        self.play(self.server.message(&self.conversation, message), true).await.0
    }

    /// Plays the bridge for one turn. Returns the turn's request and its events.
    async fn play(&mut self, request: RequestBuilder, accept: bool) -> (Value, Vec<Value>) {
        let (mut events, mut sent) = (Events::open(request).await, Value::Null);
        let bridge = async {
            loop {
                let mut exchange = self.bridge.next().await;
                match &*exchange.line.clone() {
                    "POST /turns" if accept => {
                        self.sessions += 1;
                        let id = exchange.body["sessionId"]
                            .as_str()
                            .map_or(format!("s{}", self.sessions), Into::into);
                        exchange.head(200, []).await;
                        exchange.event(json!({"type": "start", "sessionId": id})).await;
                        exchange.event(json!({"type": "delta", "text": "agent's answer"})).await;
                        exchange.event(json!({"type": "done"})).await;
                        sent = exchange.body;
                    }
                    "POST /turns" => exchange.reply(401, json!({})).await,
                    other => {
                        self.titled.extend(other.strip_suffix("/title").map(str::to_owned));
                        exchange.reply(200, json!({})).await;
                    }
                }
            }
        };
        let events = tokio::select! { events = events.rest() => events, () = bridge => unreachable!() };
        (sent, events)
    }

    async fn ask_llm(&self, text: &str) {
        self.server.patch(&self.conversation, json!({"provider": "llm"})).await;
        self.server.turn(&self.conversation, &format!("{text} tokens=1")).await;
    }
}

fn text(sent: &Value) -> &str {
    sent["text"].as_str().unwrap()
}

fn with_page(text: &str, page: &str) -> Value {
    json!({"text": text, "context": [{"url": "https://example.test/", "text": page}]})
}

#[tokio::test]
async fn an_agent_gets_each_page_once_even_if_its_first_turn_failed() {
    let mut rig = Rig::new().await;
    rig.play(rig.server.message(&rig.conversation, with_page("lost words", "page A")), false).await;
    let first = rig.say(with_page("one", "page B")).await;
    let places = ["page A", "page B", "no need to fetch", "\n\none", "Markdown"]
        .map(|part| text(&first).find(part).unwrap());
    assert!(places.is_sorted() && !text(&first).contains("lost words"));
    assert_eq!(rig.say(json!({"text": "two"})).await, json!({"text": "two", "sessionId": "s1"}));
    rig.server.patch(&rig.conversation, json!({"instructions": "Never deploy."})).await;
    assert_mentions(text(&rig.say(json!({"text": "three"})).await), &["Never deploy."]);
}

#[tokio::test]
async fn a_link_that_the_agent_cannot_take_is_left_out_and_named() {
    let mut rig = Rig::new().await;
    let images = json!([PNG, "http://example.test/a.png", "https://example.test/b.png"]);
    let (sent, events) =
        rig.play(rig.server.message(&rig.conversation, json!({"text": "See", "images": images})), true).await;
    assert_eq!(sent["images"], json!([images[0], images[2]]));
    assert_mentions(text(&sent), &["1 image was left out", "link"]);
    assert_mentions(&joined(&events, "notice"), &["1 image was left out", "link"]);
}

#[tokio::test]
async fn backfill_is_on_request_once_and_only_what_the_session_lacks() {
    let mut rig = Rig::new().await;
    rig.say(json!({"text": "known"})).await;
    rig.ask_llm("elsewhere").await;
    rig.server.patch(&rig.conversation, json!({"provider": "p"})).await;
    assert_eq!(text(&rig.say(json!({"text": "unasked"})).await), "unasked");

    rig.server.patch(&rig.conversation, json!({"backfill": true})).await;
    rig.play(rig.server.message(&rig.conversation, json!({"text": "refused"})), false).await;
    let carried = rig.say(json!({"text": "now"})).await;
    assert_mentions(text(&carried), &["User: elsewhere", "Assistant: t1"]);
    assert!(
        ["known", "unasked", "agent's answer"].iter().all(|had| !text(&carried).contains(had)),
        "{carried}"
    );
    assert_eq!(text(&rig.say(json!({"text": "later", "backfill": true})).await), "later");
}

#[tokio::test]
async fn a_long_backfill_keeps_its_last_200_000_characters() {
    let mut rig = Rig::new().await;
    rig.ask_llm(&format!("oldest {} newest", "字".repeat(250_000))).await;
    rig.server.patch(&rig.conversation, json!({"provider": "p", "backfill": true})).await;
    let sent = rig.say(json!({"text": "now"})).await;
    assert_mentions(text(&sent), &["start is left out", "newest"]);
    assert!(
        (199_900..200_000).contains(&text(&sent).matches('字').count()) && !text(&sent).contains("oldest")
    );
}

#[tokio::test]
async fn a_thread_a_fork_and_a_new_version_each_get_a_session_of_their_own() {
    let mut rig = Rig::new().await;
    let main = rig.conversation.clone();
    let (_, events) = rig.play(rig.server.message(&main, json!({"text": "one"})), true).await;
    let about = json!({"message": answer(&events)["id"], "quote": "answer"});
    rig.conversation = rig.server.create_at(&format!("{main}/threads"), about).await;
    let first = rig.say(json!({"text": "Why?"})).await;
    assert_mentions(text(&first), &["agent's answer", "> answer", "Why?"]);
    assert_eq!(rig.say(json!({"text": "And?"})).await, json!({"text": "And?", "sessionId": "s2"}));
    assert_eq!(rig.titled, ["POST /threads/s1"]);

    rig.conversation = rig.server.create_at(&format!("{main}/fork"), json!({})).await;
    let forked = rig.say(json!({"text": "aside"})).await;
    assert!(text(&forked).starts_with("aside") && forked["sessionId"].is_null());
    let (again, _) = rig.play(rig.server.request(Method::POST, &format!("{main}/regenerate")), true).await;
    assert!(text(&again).starts_with("one") && again["sessionId"].is_null());
}
