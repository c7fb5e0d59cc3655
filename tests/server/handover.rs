//! What an agent that keeps its own transcript is sent, seen from an Agent Bridge.

use reqwest::{Method, RequestBuilder};
use serde_json::{Value, json};

use crate::support::*;

/// A server with two providers: `p`, an Agent Bridge that the test plays, and `llm`, the simulator.
struct BridgeFixture {
    bridge: Upstream,
    server: Greenroom,
    conversation: String,
    /// How many turns the bridge has accepted. A new session is named after this count.
    sessions: u32,
    /// The sessions that were given a title, each as the start of its request line.
    titled: Vec<String>,
}

/// What the bridge does with a turn.
#[derive(Clone, Copy, PartialEq)]
enum BridgeResponse {
    Answer,
    Unauthorized,
}

impl BridgeFixture {
    async fn new() -> Self {
        let bridge = Upstream::start().await;
        let server =
            Greenroom::start(&format!("{}\n[providers.llm]\napi = \"sim\"", provider("bridge", &bridge.url)))
                .await;
        Self { conversation: server.create(json!({})).await, bridge, server, sessions: 0, titled: Vec::new() }
    }

    /// Sends `message`, and returns the request that the bridge got for it.
    async fn say(&mut self, message: Value) -> Value {
        self.play(self.server.message(&self.conversation, message), BridgeResponse::Answer).await.0
    }

    /// Sends `request`, and plays the bridge for that turn. Returns what the bridge got, and the turn's events.
    async fn play(&mut self, request: RequestBuilder, response: BridgeResponse) -> (Value, Vec<Value>) {
        let mut events = Events::open(request).await;
        let mut sent = Value::Null;
        let bridge = async {
            loop {
                let mut exchange = self.bridge.next().await;
                match &*exchange.line.clone() {
                    "POST /turns" if response == BridgeResponse::Answer => {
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

    /// Moves the conversation to the LLM, and takes one turn there.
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
    let mut fixture = BridgeFixture::new().await;
    fixture
        .play(
            fixture.server.message(&fixture.conversation, with_page("lost words", "page A")),
            BridgeResponse::Unauthorized,
        )
        .await;
    let first = fixture.say(with_page("one", "page B")).await;
    let places = ["page A", "page B", "no need to fetch", "\n\none", "Markdown"]
        .map(|part| text(&first).find(part).unwrap());
    assert!(places.is_sorted() && !text(&first).contains("lost words"));
    assert_eq!(fixture.say(json!({"text": "two"})).await, json!({"text": "two", "sessionId": "s1"}));
    fixture.server.patch(&fixture.conversation, json!({"instructions": "Never deploy."})).await;
    assert_mentions(text(&fixture.say(json!({"text": "three"})).await), &["Never deploy."]);
}

#[tokio::test]
async fn a_link_that_the_agent_cannot_take_is_left_out_and_named() {
    let mut fixture = BridgeFixture::new().await;
    let images = json!([PNG, "http://example.test/a.png", "https://example.test/b.png"]);
    let (sent, events) = fixture
        .play(
            fixture.server.message(&fixture.conversation, json!({"text": "See", "images": images})),
            BridgeResponse::Answer,
        )
        .await;
    assert_eq!(sent["images"], json!([images[0], images[2]]));
    assert_mentions(text(&sent), &["1 image was left out", "link"]);
    assert_mentions(&joined(&events, "notice"), &["1 image was left out", "link"]);
}

#[tokio::test]
async fn backfill_is_on_request_once_and_only_what_the_session_lacks() {
    let mut fixture = BridgeFixture::new().await;
    fixture.say(json!({"text": "known"})).await;
    fixture.ask_llm("elsewhere").await;
    fixture.server.patch(&fixture.conversation, json!({"provider": "p"})).await;
    assert_eq!(text(&fixture.say(json!({"text": "unasked"})).await), "unasked");

    fixture.server.patch(&fixture.conversation, json!({"backfill": true})).await;
    fixture
        .play(
            fixture.server.message(&fixture.conversation, json!({"text": "refused"})),
            BridgeResponse::Unauthorized,
        )
        .await;
    let carried = fixture.say(json!({"text": "now"})).await;
    assert_mentions(text(&carried), &["User: elsewhere", "Assistant: t1"]);
    assert!(
        ["known", "unasked", "agent's answer"].iter().all(|had| !text(&carried).contains(had)),
        "{carried}"
    );
    assert_eq!(text(&fixture.say(json!({"text": "later", "backfill": true})).await), "later");
}

#[tokio::test]
async fn a_long_backfill_keeps_its_last_200_000_characters() {
    let mut fixture = BridgeFixture::new().await;
    fixture.ask_llm(&format!("oldest {} newest", "字".repeat(250_000))).await;
    fixture.server.patch(&fixture.conversation, json!({"provider": "p", "backfill": true})).await;
    let sent = fixture.say(json!({"text": "now"})).await;
    assert_mentions(text(&sent), &["start is left out", "newest"]);
    assert!(
        (199_900..200_000).contains(&text(&sent).matches('字').count()) && !text(&sent).contains("oldest")
    );
}

#[tokio::test]
async fn a_thread_a_fork_and_a_new_version_each_get_a_session_of_their_own() {
    let mut fixture = BridgeFixture::new().await;
    let main = fixture.conversation.clone();
    let (_, events) =
        fixture.play(fixture.server.message(&main, json!({"text": "one"})), BridgeResponse::Answer).await;
    let about = json!({"message": answer(&events)["id"], "quote": "answer"});
    fixture.conversation = fixture.server.create_at(&format!("{main}/threads"), about).await;
    let first = fixture.say(json!({"text": "Why?"})).await;
    assert_mentions(text(&first), &["agent's answer", "> answer", "Why?"]);
    assert_eq!(fixture.say(json!({"text": "And?"})).await, json!({"text": "And?", "sessionId": "s2"}));
    assert_eq!(fixture.titled, ["POST /threads/s1"]);

    fixture.conversation = fixture.server.create_at(&format!("{main}/fork"), json!({})).await;
    let forked = fixture.say(json!({"text": "aside"})).await;
    assert!(text(&forked).starts_with("aside") && forked["sessionId"].is_null());
    let (again, _) = fixture
        .play(fixture.server.request(Method::POST, &format!("{main}/regenerate")), BridgeResponse::Answer)
        .await;
    assert!(text(&again).starts_with("one") && again["sessionId"].is_null());
}
