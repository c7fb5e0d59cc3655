//! Seeded random use, through evictions and `kill -9`, held to the promises in `docs/architecture.md`.
//!
//! `CHAOS_ROUNDS` and `CHAOS_SEED` give a longer or another run. The seed fixes what each client does, not the timing.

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
const STEERING: [&str; 9] = [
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

fn setting(name: &str, default: u64) -> u64 {
    std::env::var(name).map_or(default, |given| given.parse().unwrap())
}

/// The server was killed under this request.
struct Down;

/// One conversation's user and viewer, and all that the server has told them.
struct Client {
    path: String,
    random: StdRng,
    /// By key: the body, and its turn once that is acknowledged.
    sent: HashMap<String, (Value, Option<Value>)>,
    cursor: Option<u64>,
    /// By turn, the deltas of those that were seen from their start.
    streamed: HashMap<String, String>,
    endings: HashMap<String, Value>,
    events: Option<Events>,
}

async fn call(request: RequestBuilder) -> Result<(u16, Value), Down> {
    let response = soon(request.send()).await.map_err(|_| Down)?;
    let (status, body) = (response.status().as_u16(), response.text().await.map_err(|_| Down)?);
    assert!(!body.contains(KEY), "promise 7: {body}");
    Ok((status, body.parse().unwrap_or_default()))
}

impl Client {
    async fn act(&mut self, server: &Greenroom, stranger: &str) -> Result<(), Down> {
        let post = |route: &str| server.request(Method::POST, &format!("{}/{route}", self.path));
        match self.random.random_range(0..10) {
            0..4 => {
                let key = format!("marker-{:016x}", self.random.random::<u64>());
                let text = format!("{key} {}", STEERING.choose(&mut self.random).unwrap());
                let when_busy = ["queue", "queue", "interrupt", "reject"].choose(&mut self.random);
                let page = self
                    .random
                    .random_ratio(1, 8)
                    .then(|| json!([{"title": "Page", "text": "word ".repeat(2000)}]));
                self.sent.insert(
                    key.clone(),
                    (json!({"text": text, "when_busy": when_busy, "context": page}), None),
                );
                for _ in 0..self.random.random_range(1..=2) {
                    self.deliver(server, &key).await?;
                }
            }
            4 => drop(call(post("cancel")).await?),
            5 => self.events = None,
            6 => assert_eq!(
                call(server.request_as(stranger, Method::GET, &self.path)).await?.0,
                404,
                "promise 6"
            ),
            _ => {
                let limit = self.random.random_range(1..40);
                self.watch(server, limit).await?
            }
        }
        Ok(())
    }

    async fn deliver(&mut self, server: &Greenroom, key: &str) -> Result<(), Down> {
        let Some((body, turn)) = self.sent.get_mut(key) else { return Ok(()) };
        match call(server.message(&self.path, body.clone()).header("idempotency-key", key)).await? {
            (202, accepted) => assert_eq!(
                *turn.get_or_insert(accepted["turn"].clone()),
                accepted["turn"],
                "a key has one turn"
            ),
            (409 | 429, _) if turn.is_none() => drop(self.sent.remove(key)),
            other => panic!("{other:?}"),
        }
        Ok(())
    }

    /// Follows up to `limit` events, while any turn that it has sent is open, and answers what is asked.
    async fn watch(&mut self, server: &Greenroom, limit: usize) -> Result<(), Down> {
        for _ in 0..limit {
            if self.sent.values().all(|(_, turn)| {
                turn.as_ref().is_none_or(|turn| self.endings.contains_key(&turn.to_string()))
            }) {
                break;
            }
            if self.events.is_none() {
                let request = server.request(Method::GET, &format!("{}/events", self.path));
                let request =
                    self.cursor.iter().fold(request, |request, id| request.header("last-event-id", *id));
                self.events = Some(Events::from(soon(request.send()).await.map_err(|_| Down)?));
            }
            let event = self.events.as_mut().unwrap().until_broken().await.ok().flatten().ok_or(Down)?;
            assert!(!event.to_string().contains(KEY), "promise 7: {event}");
            self.hear(&event);
            let cards =
                event["conversation"]["pending"].as_array().into_iter().flatten().chain(event.get("pending"));
            for card in cards {
                let answer = |decision| {
                    call(
                        server
                            .request(Method::POST, &format!("/api/pending/{}", card["id"].as_str().unwrap()))
                            .json(&json!({"decision": decision})),
                    )
                };
                let (one, other) = tokio::try_join!(answer("once"), answer("deny"))?;
                assert!((one.0, other.0) != (200, 200), "promise 4: two answers won");
            }
            if event["conversation"]["earlier"].is_string() {
                let ended = self
                    .stored(server)
                    .await?
                    .into_iter()
                    .filter(|message| message["role"] == "assistant" && message["status"] != "streaming");
                for answer in ended {
                    self.endings.entry(answer["turn"].to_string()).or_insert(answer);
                }
                // That read may be ahead of the stream.
                (self.events, self.cursor) = (None, None);
            }
        }
        Ok(())
    }

    fn hear(&mut self, event: &Value) {
        let (turn, before) =
            (event["turn"].to_string(), self.cursor.replace(event["cursor"].as_u64().unwrap()));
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
                return assert!(self.cursor >= before);
            }
            "started" if event["agent"] != true => drop(self.streamed.insert(turn, String::new())),
            "delta" => self
                .streamed
                .get_mut(&turn)
                .into_iter()
                .for_each(|text| *text += event["text"].as_str().unwrap()),
            "done" | "cancelled" | "failed" => {
                let (seen, text) = (
                    self.streamed.remove(&turn).unwrap_or_default(),
                    event["message"]["text"].as_str().unwrap(),
                );
                assert!(text.starts_with(&seen), "promise 2: {seen:?} is not how {text:?} begins");
                assert_eq!(
                    self.endings.insert(turn, event["message"].clone()),
                    None,
                    "promise 3: it ended twice"
                );
            }
            _ => {}
        }
        let follows = |id: u64| Some(id - 1) == before || id % (1 << 28) == 1 && Some(id) > before;
        assert!(self.cursor.is_some_and(follows), "promise 2: an event was skipped or repeated");
    }

    async fn stored(&self, server: &Greenroom) -> Result<Vec<Value>, Down> {
        let export = call(server.request(Method::GET, &format!("{}/export?format=json", self.path))).await?.1;
        Ok(export["messages"].as_array().unwrap().clone())
    }

    /// Repeats what was never acknowledged, and sees every turn to its end.
    async fn finish(&mut self, server: &Greenroom) {
        let unsure: Vec<_> =
            self.sent.iter().filter(|(_, (_, turn))| turn.is_none()).map(|(key, _)| key.clone()).collect();
        for key in unsure {
            assert!(self.deliver(server, &key).await.is_ok());
        }
        assert!(self.watch(server, usize::MAX).await.is_ok());
    }

    async fn check(&self, server: &Greenroom) {
        let Ok(messages) = self.stored(server).await else { panic!("the server is down") };
        assert_eq!(messages.len(), 2 * self.sent.len(), "promise 1: a message was lost or doubled");
        for (body, turn) in self.sent.values() {
            let of = |role| {
                messages
                    .iter()
                    .find(|message| Some(&message["turn"]) == turn.as_ref() && message["role"] == role)
                    .unwrap()
            };
            let (question, answer, ending) =
                (of("user"), of("assistant"), &self.endings[&turn.as_ref().unwrap().to_string()]);
            assert_eq!(question["text"], body["text"], "promise 8");
            assert_eq!(
                question["context"][0]["size"].as_u64(),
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

/// Stands before the simulated agent and keeps all that is sent to it. With no `target`, it refuses and quotes the request.
async fn wiretap(target: Option<String>) -> (String, Arc<Mutex<Vec<u8>>>) {
    let (listener, heard) =
        (TcpListener::bind("127.0.0.1:0").await.unwrap(), Arc::<Mutex<Vec<u8>>>::default());
    let tapped = (format!("http://{}", listener.local_addr().unwrap()), heard.clone());
    tokio::spawn(async move {
        while let Ok((mut near, _)) = listener.accept().await {
            let (target, heard) = (target.clone(), heard.clone());
            tokio::spawn(async move {
                let mut buffer = vec![0; 1 << 16];
                let Some(target) = target else {
                    let _ = near.read(&mut buffer).await?;
                    return near
                        .write_all(
                            format!(
                                "HTTP/1.1 401 No\r\ncontent-length: {}\r\nconnection: close\r\n\r\n{KEY}",
                                KEY.len()
                            )
                            .as_bytes(),
                        )
                        .await;
                };
                let mut far = TcpStream::connect(target.trim_start_matches("http://")).await?;
                let ((mut from_near, mut to_near), (mut from_far, mut to_far)) = (near.split(), far.split());
                let forward = async {
                    while let count @ 1.. = from_near.read(&mut buffer).await? {
                        heard.lock().extend(&buffer[..count]);
                        to_far.write_all(&buffer[..count]).await?;
                    }
                    Ok(())
                };
                tokio::select! { ended = forward => ended, ended = tokio::io::copy(&mut from_far, &mut to_near) => ended.map(drop) }
            });
        }
    });
    tapped
}

#[tokio::test]
async fn the_promises_hold_through_random_use_evictions_and_kills() {
    let home = tempfile::tempdir().unwrap();
    let (_sim, sim, _) =
        listening(&mut command(home.path(), &["sim", "--listen", "127.0.0.1:0"]), "http").await;
    let ((agent, heard), (leaky, _)) = (wiretap(Some(sim.clone())).await, wiretap(None).await);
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
        table("e", "chat", &leaky),
    ];
    let mut server = Greenroom::start(&format!("idle_seconds = 1\n{}", tables.concat())).await;
    let (stranger, seed, mut clients) =
        (server.add_user("stranger").await, setting("CHAOS_SEED", 1), Vec::new());
    for (number, provider) in (0..CLIENTS).zip(["a", "b", "c", "d", "e"].iter().cycle()) {
        let (path, random) = (
            server.create(json!({"provider": provider})).await,
            StdRng::seed_from_u64(seed * CLIENTS + number),
        );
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
    for round in 0..setting("CHAOS_ROUNDS", 5) {
        let (left, due) = (Cell::new(random.random_range(20..150)), Notify::new());
        let using = clients.iter_mut().map(async |client| {
            while client.act(&server, &stranger).await.is_ok() {
                left.set(left.get() - 1);
                if left.get() == 0 {
                    due.notify_one();
                }
            }
            client.events = None;
        });
        let killing = async {
            due.notified().await;
            signal(&server.child, rustix::process::Signal::KILL);
        };
        tokio::join!(join_all(using), killing);
        server.restart().await;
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
    assert!(!server.everything_kept().await.contains(KEY));
    let heard = String::from_utf8_lossy(&heard.lock()).into_owned();
    // A title repeats the start of a prompt.
    let prompts = |key: &String| heard.matches(&format!("\"{key} ")).count();
    assert_eq!(clients.iter().flat_map(|client| client.sent.keys()).map(prompts).max(), Some(1), "promise 4");
}
