//! Random clients use the server while it unloads conversations and is killed with SIGKILL. The assertions
//! check the numbered promises in `docs/architecture.md`.
//!
//! Set `CHAOS_ROUNDS` for a longer run, or `CHAOS_SEED` for a different one. The seed fixes what each client
//! does, but not the timing.

use std::cell::Cell;
use std::collections::HashMap;
use std::sync::Arc;

use futures_util::future::join_all;
use parking_lot::Mutex;
use rand::rngs::StdRng;
use rand::seq::IndexedRandom;
use rand::{RngExt, SeedableRng};
use reqwest::{Method, RequestBuilder};
use serde_json::{Value, json};
use tokio::io::{AsyncReadExt, AsyncWriteExt};
use tokio::net::{TcpListener, TcpStream};
use tokio::sync::Notify;

use crate::support::*;

const KEY: &str = "a-planted-provider-key";
const CLIENTS: u64 = 12;
const SIMULATOR_PROMPTS: [&str; 9] = [
    "tokens=30 itl_ms=2",
    "tokens=200 itl_ms=0",
    "tokens=9 reasoning=9 itl_ms=1",
    "tokens=5 approve=2 itl_ms=0",
    "tokens=5 approve=1 tool=2",
    "tokens=9 fail=cut after=3",
    "tokens=9 fail=upstream after=2",
    "fail=context_overflow",
    "tokens=4 truncate=1",
];

fn env_number(name: &str, default: u64) -> u64 {
    std::env::var(name).map_or(default, |given| given.parse().unwrap())
}

/// The server was killed before it had answered a request.
struct ServerDown;

/// A user message that has been sent at least once.
struct SentMessage {
    body: Value,
    /// The message's turn, once the server has acknowledged the message.
    turn: Option<Value>,
}

/// The user of one conversation, with everything that the server has told them.
struct Client {
    path: String,
    random: StdRng,
    /// By idempotency key.
    sent: HashMap<String, SentMessage>,
    cursor: Option<u64>,
    /// The deltas so far of each turn that was followed from its start, by turn.
    streamed: HashMap<String, String>,
    /// The final answer of each turn that has ended, by turn.
    endings: HashMap<String, Value>,
    events: Option<Events>,
}

/// Sends `request`, and checks that the response does not contain the provider's key.
async fn call(request: RequestBuilder) -> Result<(u16, Value), ServerDown> {
    let response = soon(request.send()).await.map_err(|_| ServerDown)?;
    let status = response.status().as_u16();
    let body = response.text().await.map_err(|_| ServerDown)?;
    assert!(!body.contains(KEY), "promise 7: {body}");
    Ok((status, body.parse().unwrap_or_default()))
}

impl Client {
    /// Does one random thing: sends a message, cancels, disconnects, tries a `stranger`'s token, or reads
    /// events.
    async fn act(&mut self, server: &Greenroom, stranger: &str) -> Result<(), ServerDown> {
        let post = |route: &str| server.request(Method::POST, &format!("{}/{route}", self.path));
        match self.random.random_range(0..10) {
            0..4 => {
                let key = format!("marker-{:016x}", self.random.random::<u64>());
                let text = format!("{key} {}", SIMULATOR_PROMPTS.choose(&mut self.random).unwrap());
                let when_busy = ["queue", "queue", "interrupt", "reject"].choose(&mut self.random);
                let page = self
                    .random
                    .random_ratio(1, 8)
                    .then(|| json!([{"title": "Page", "text": "word ".repeat(2000)}]));
                let body = json!({"text": text, "when_busy": when_busy, "context": page});
                self.sent.insert(key.clone(), SentMessage { body, turn: None });
                for _ in 0..self.random.random_range(1..=2) {
                    self.send_message(server, &key).await?;
                }
            }
            4 => {
                call(post("cancel")).await?;
            }
            5 => self.events = None,
            6 => assert_eq!(
                call(server.request_as(stranger, Method::GET, &self.path)).await?.0,
                404,
                "promise 6"
            ),
            _ => {
                let limit = self.random.random_range(1..40);
                self.watch(server, limit).await?;
            }
        }
        Ok(())
    }

    /// Sends the message that has this idempotency key, perhaps not for the first time.
    async fn send_message(&mut self, server: &Greenroom, key: &str) -> Result<(), ServerDown> {
        let Some(SentMessage { body, turn }) = self.sent.get_mut(key) else { return Ok(()) };
        match call(server.message(&self.path, body.clone()).header("idempotency-key", key)).await? {
            (202, accepted) => assert_eq!(
                *turn.get_or_insert(accepted["turn"].clone()),
                accepted["turn"],
                "a key has one turn"
            ),
            (409 | 429, _) if turn.is_none() => {
                self.sent.remove(key);
            }
            other => panic!("{other:?}"),
        }
        Ok(())
    }

    /// Reads up to `limit` events while any of this client's turns is open, and decides each card in two ways
    /// at once.
    async fn watch(&mut self, server: &Greenroom, limit: usize) -> Result<(), ServerDown> {
        for _ in 0..limit {
            if self.sent.values().all(|SentMessage { turn, .. }| {
                turn.as_ref().is_none_or(|turn| self.endings.contains_key(&turn.to_string()))
            }) {
                break;
            }
            if self.events.is_none() {
                let mut request = server.request(Method::GET, &format!("{}/events", self.path));
                if let Some(cursor) = self.cursor {
                    request = request.header("last-event-id", cursor);
                }
                self.events = Some(Events::from(soon(request.send()).await.map_err(|_| ServerDown)?));
            }
            let event =
                self.events.as_mut().unwrap().next_or_error().await.ok().flatten().ok_or(ServerDown)?;
            assert!(!event.to_string().contains(KEY), "promise 7: {event}");
            self.check_event(&event);
            let cards =
                event["conversation"]["pending"].as_array().into_iter().flatten().chain(event.get("pending"));
            for card in cards {
                let decide = |decision| {
                    call(
                        server
                            .request(Method::POST, &format!("/api/pending/{}", card["id"].as_str().unwrap()))
                            .json(&json!({"decision": decision})),
                    )
                };
                let (one, other) = tokio::try_join!(decide("once"), decide("deny"))?;
                assert!((one.0, other.0) != (200, 200), "promise 4: two decisions won");
            }
            // A snapshot that has only the latest page may lack some turns' endings, so read them from the export.
            if event["conversation"]["earlier"].is_string() {
                let ended = self
                    .stored_messages(server)
                    .await?
                    .into_iter()
                    .filter(|message| message["role"] == "assistant" && message["status"] != "streaming");
                for answer in ended {
                    self.endings.entry(answer["turn"].to_string()).or_insert(answer);
                }
                // The export may be ahead of the event stream, so start again from a snapshot.
                self.events = None;
                self.cursor = None;
            }
        }
        Ok(())
    }

    /// Checks that `event` agrees with what came before, and records what it says.
    fn check_event(&mut self, event: &Value) {
        let turn = event["turn"].to_string();
        let before = self.cursor.replace(event["cursor"].as_u64().unwrap());
        match event["type"].as_str().unwrap() {
            "snapshot" => {
                self.streamed.clear();
                let answers = event["conversation"]["messages"].as_array().unwrap().iter();
                for answer in answers
                    .filter(|message| message["role"] == "assistant" && message["status"] != "streaming")
                {
                    assert_eq!(
                        self.endings.entry(answer["turn"].to_string()).or_insert(answer.clone()),
                        answer,
                        "promise 1"
                    );
                }
                assert!(self.cursor >= before);
                return;
            }
            "started" if event["agent"] != true => {
                self.streamed.insert(turn, String::new());
            }
            "delta" => {
                if let Some(text) = self.streamed.get_mut(&turn) {
                    *text += event["text"].as_str().unwrap();
                }
            }
            "done" | "cancelled" | "failed" => {
                let seen = self.streamed.remove(&turn).unwrap_or_default();
                let text = event["message"]["text"].as_str().unwrap();
                assert!(text.starts_with(&seen), "promise 2: {seen:?} is not how {text:?} begins");
                assert_eq!(
                    self.endings.insert(turn, event["message"].clone()),
                    None,
                    "promise 3: it ended twice"
                );
            }
            _ => {}
        }
        // Ids count up by one, except that a conversation which is loaded again starts a new block of ids.
        let is_next_id = |id: u64| Some(id - 1) == before || (id % (1 << 28) == 1 && Some(id) > before);
        assert!(self.cursor.is_some_and(is_next_id), "promise 2: an event was skipped or repeated");
    }

    async fn stored_messages(&self, server: &Greenroom) -> Result<Vec<Value>, ServerDown> {
        let export = call(server.request(Method::GET, &format!("{}/export?format=json", self.path))).await?.1;
        Ok(export["messages"].as_array().unwrap().clone())
    }

    /// Sends again each message that was never acknowledged, and follows every turn to its end.
    async fn finish(&mut self, server: &Greenroom) {
        let unacknowledged: Vec<_> =
            self.sent.iter().filter(|(_, sent)| sent.turn.is_none()).map(|(key, _)| key.clone()).collect();
        for key in unacknowledged {
            assert!(self.send_message(server, &key).await.is_ok());
        }
        assert!(self.watch(server, usize::MAX).await.is_ok());
    }

    /// Checks that the store has exactly what this client sent and was told.
    async fn check(&self, server: &Greenroom) {
        let Ok(messages) = self.stored_messages(server).await else { panic!("the server is down") };
        assert_eq!(messages.len(), 2 * self.sent.len(), "promise 1: a message was lost or doubled");
        for SentMessage { body, turn } in self.sent.values() {
            let message_from = |role| {
                messages
                    .iter()
                    .find(|message| Some(&message["turn"]) == turn.as_ref() && message["role"] == role)
                    .unwrap()
            };
            let user_message = message_from("user");
            let answer = message_from("assistant");
            let ending = &self.endings[&turn.as_ref().unwrap().to_string()];
            assert_eq!(user_message["text"], body["text"], "promise 8");
            assert_eq!(
                user_message["context"][0]["size"].as_u64(),
                body["context"].is_array().then_some(10_000),
                "promise 8"
            );
            assert_eq!(
                (&answer["status"], &answer["text"]),
                (&ending["status"], &ending["text"]),
                "promises 1 and 3"
            );
        }
    }
}

/// Starts a proxy to `target` that records all that is sent through it. Returns its URL and the recording.
/// Without a `target`, it answers every request with a 401 that contains the provider's key.
async fn recording_proxy(target: Option<String>) -> (String, Arc<Mutex<Vec<u8>>>) {
    let listener = TcpListener::bind("127.0.0.1:0").await.unwrap();
    let recorded = Arc::<Mutex<Vec<u8>>>::default();
    let url = format!("http://{}", listener.local_addr().unwrap());
    let shared_recording = recorded.clone();
    tokio::spawn(async move {
        while let Ok((mut client, _)) = listener.accept().await {
            let target = target.clone();
            let recorded = recorded.clone();
            tokio::spawn(async move {
                let mut buffer = vec![0; 1 << 16];
                let Some(target) = target else {
                    let _ = client.read(&mut buffer).await?;
                    return client
                        .write_all(
                            format!(
                                "HTTP/1.1 401 No\r\ncontent-length: {}\r\nconnection: close\r\n\r\n{KEY}",
                                KEY.len()
                            )
                            .as_bytes(),
                        )
                        .await;
                };
                let mut provider = TcpStream::connect(target.trim_start_matches("http://")).await?;
                let (mut from_client, mut to_client) = client.split();
                let (mut from_provider, mut to_provider) = provider.split();
                let forward = async {
                    while let count @ 1.. = from_client.read(&mut buffer).await? {
                        recorded.lock().extend(&buffer[..count]);
                        to_provider.write_all(&buffer[..count]).await?;
                    }
                    Ok(())
                };
                tokio::select! {
                    ended = forward => ended,
                    ended = tokio::io::copy(&mut from_provider, &mut to_client) => ended.map(drop),
                }
            });
        }
    });
    (url, shared_recording)
}

#[tokio::test]
async fn the_promises_hold_through_random_use_evictions_and_kills() {
    let home = tempfile::tempdir().unwrap();
    let (_sim, sim, _) =
        listening(&mut command(home.path(), &["sim", "--listen", "127.0.0.1:0"]), "http").await;
    let (agent, recorded) = recording_proxy(Some(sim.clone())).await;
    let (leaky_provider, _) = recording_proxy(None).await;
    let table = |name, api, url: &str| {
        format!(
            "providers.{name} = {{ api = '{api}', base_url = '{url}', models = 'default', api_key = '{KEY}' }}\n"
        )
    };
    let tables = [
        table("a", "chat", &sim),
        table("b", "opencode", &agent),
        table("c", "anthropic", &sim),
        table("d", "bridge", &agent),
        table("e", "chat", &leaky_provider),
    ];
    let mut server = Greenroom::start(&format!("idle_seconds = 1\n{}", tables.concat())).await;
    let stranger = server.add_user("stranger").await;
    let seed = env_number("CHAOS_SEED", 1);
    let mut clients = Vec::new();
    for (number, provider) in (0..CLIENTS).zip(["a", "b", "c", "d", "e"].iter().cycle()) {
        let path = server.create(json!({"provider": provider})).await;
        let random = StdRng::seed_from_u64(seed * CLIENTS + number);
        clients.push(Client {
            path,
            random,
            sent: HashMap::new(),
            cursor: None,
            streamed: HashMap::new(),
            endings: HashMap::new(),
            events: None,
        });
    }

    let mut random = StdRng::seed_from_u64(seed);
    for round in 0..env_number("CHAOS_ROUNDS", 5) {
        let actions_left = Cell::new(random.random_range(20..150));
        let time_to_kill = Notify::new();
        let acting = clients.iter_mut().map(async |client| {
            while client.act(&server, &stranger).await.is_ok() {
                actions_left.set(actions_left.get() - 1);
                if actions_left.get() == 0 {
                    time_to_kill.notify_one();
                }
            }
            client.events = None;
        });
        let killing = async {
            time_to_kill.notified().await;
            signal(&server.child, rustix::process::Signal::KILL);
        };
        tokio::join!(join_all(acting), killing);
        server.restart().await;
        // In some rounds, also let every conversation go idle and be unloaded.
        if round % 5 == 2 {
            join_all(clients.iter_mut().map(|client| client.finish(&server))).await;
            eventually(async || {
                server.metrics().await.contains("greenroom_conversations_loaded 0").then_some(())
            })
            .await;
        }
    }
    join_all(clients.iter_mut().map(|client| client.finish(&server))).await;
    join_all(clients.iter().map(|client| client.check(&server))).await;
    assert_eq!(server.get("/api/pending").await["pending"], json!([]));
    assert!(!server.stored_and_logged_text().await.contains(KEY));
    let recorded = String::from_utf8_lossy(&recorded.lock()).into_owned();
    // No prompt may reach an agent twice. The quote leaves out session titles, which also contain a prompt's
    // start.
    let prompts = |key: &String| recorded.matches(&format!("\"{key} ")).count();
    assert_eq!(clients.iter().flat_map(|client| client.sent.keys()).map(prompts).max(), Some(1), "promise 4");
}
