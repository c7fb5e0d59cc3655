//! Restarts, kills and pauses nodes, and then crashes both services, under load from `greenroom bench`.
//! Meanwhile some clients record what they send and see, which is compared with the store at the end.

use std::cell::{Cell, RefCell};
use std::collections::{HashMap, HashSet};
use std::time::Duration;

use futures_util::future::join_all;
use futures_util::{StreamExt, stream};
use rand::seq::IndexedRandom;
use rustix::process::Signal;
use serde_json::{Value, json};
use tokio::time::{interval, timeout};

use crate::services::Services;
use crate::support::*;

const CLIENTS: usize = 12;
/// A client gives up on a node that does not respond for this long, as a load balancer would.
const RESPONSE_TIMEOUT: Duration = Duration::from_secs(3);
const BENCH_FLAGS: &str = "--api greenroom --model sim --users 30 --turns 3 --prompt 'tokens=20 itl_ms=20'";

/// Stands in for a load balancer. All clients share it.
struct Balancer {
    /// The nodes' current addresses. A node gets a new address when it restarts.
    urls: RefCell<Vec<String>>,
    /// Tells the clients to stop sending.
    is_over: Cell<bool>,
}

/// The user of one conversation, who records what the cluster has told them.
#[derive(Default)]
struct CheckedClient {
    path: String,
    /// The texts of the messages that were acknowledged, in order.
    acknowledged: RefCell<Vec<String>>,
    /// Each finished answer as the event stream showed it, by the answer's id.
    seen_answers: RefCell<HashMap<Value, Value>>,
}

impl Balancer {
    /// Sends a request to random nodes, until one of them accepts it.
    async fn send_until_accepted(
        &self,
        request: impl Fn(&str) -> reqwest::RequestBuilder,
    ) -> reqwest::Response {
        eventually(async || {
            let url = self.urls.borrow().choose(&mut rand::rng()).unwrap().clone();
            let response =
                timeout(RESPONSE_TIMEOUT, request(&url).bearer_auth(TOKEN).send()).await.ok()?.ok()?;
            assert!(matches!(response.status().as_u16(), 200 | 202 | 503), "{:?}", response.text().await);
            (response.status() != 503).then_some(response)
        })
        .await
    }
}

impl CheckedClient {
    /// Sends messages until the test is over, keeping one queued behind the running turn.
    async fn send(&self, balancer: &Balancer) {
        for number in (0..).take_while(|_| !balancer.is_over.get()) {
            eventually(async || (self.seen_answers.borrow().len() + 2 > number).then_some(())).await;
            let text = format!("{} {number}", self.path);
            let message =
                |url: &str| http().post(format!("{url}{}/messages", self.path)).json(&json!({"text": text}));
            balancer.send_until_accepted(|url| message(url).header("idempotency-key", number)).await;
            self.acknowledged.borrow_mut().push(text);
        }
    }

    /// Follows the conversation for ever, resuming on any node, and checks that the events agree with each
    /// other.
    async fn watch(&self, balancer: &Balancer) {
        let mut cursor = 0;
        let mut streamed_text = String::new();
        loop {
            let events =
                |url: &str| http().get(format!("{url}{}/events", self.path)).header("last-event-id", cursor);
            let mut events = Events::from(balancer.send_until_accepted(events).await);
            while let Ok(Some(event)) = events.next_or_error().await {
                let id = event["cursor"].as_u64().unwrap();
                assert!(cursor < id, "{event}");
                cursor = id;
                match event["type"].as_str().unwrap() {
                    "started" => streamed_text.clear(),
                    "delta" => streamed_text += event["text"].as_str().unwrap(),
                    "done" => assert_eq!(event["message"]["text"], streamed_text),
                    _ => {}
                }
                let shown = event["conversation"]["messages"]
                    .as_array()
                    .into_iter()
                    .flatten()
                    .chain([&event["message"]]);
                for answer in shown.filter(|message| message["role"] == "assistant") {
                    if answer["status"] == "streaming" {
                        streamed_text = answer["text"].as_str().unwrap().into();
                    } else {
                        let earlier =
                            self.seen_answers.borrow_mut().insert(answer["id"].clone(), answer.clone());
                        assert!(earlier.is_none_or(|earlier| earlier == *answer), "{answer}");
                    }
                }
            }
        }
    }

    /// Checks that the store has exactly what was acknowledged and seen.
    async fn check(&self, node: &Greenroom) {
        eventually(async || {
            (self.seen_answers.borrow().len() >= self.acknowledged.borrow().len()).then_some(())
        })
        .await;
        let export = node.get(&format!("{}/export?format=json", self.path)).await;
        let (user_messages, answers): (Vec<_>, Vec<_>) =
            export["messages"].as_array().unwrap().iter().partition(|message| message["role"] == "user");
        let user_messages: Vec<_> =
            user_messages.iter().map(|message| message["text"].as_str().unwrap()).collect();
        assert_eq!(user_messages, *self.acknowledged.borrow());
        for stored in answers {
            let seen = &self.seen_answers.borrow()[&stored["id"]];
            assert_eq!((&seen["status"], &seen["text"]), (&stored["status"], &stored["text"]));
        }
    }
}

/// Acts as the provider. It answers at a model's pace, and fails if a prompt is sent twice.
async fn serve_prompts(upstream: &Upstream) {
    let prompts = RefCell::new(HashSet::new());
    let answer = async |mut exchange: Exchange| {
        let prompt = exchange.history().last().unwrap().to_string();
        assert!(prompts.borrow_mut().insert(prompt.clone()), "{prompt} was sent twice");
        exchange.head(200, []).await;
        let mut pace = interval(Duration::from_millis(100));
        for number in 0..10 {
            pace.tick().await;
            exchange.say(&format!("{number} ")).await;
        }
        exchange.finish("stop").await;
    };
    stream::repeat(()).filter_map(|()| upstream.try_next()).for_each_concurrent(None, answer).await;
}

#[derive(Default)]
struct TurnCounts {
    completed: u64,
    failed: u64,
}

/// Runs `fault` while `bench` keeps `node` under load, and counts the load's turns. `node` must stay up.
async fn under_load(node: &Greenroom, fault: impl Future<Output = ()>) -> TurnCounts {
    let is_over = Cell::new(false);
    let mut turns = TurnCounts::default();
    let loading = async {
        while !is_over.get() {
            let (_, report) = bench(node.home.path(), &format!("--url {} {BENCH_FLAGS}", node.url)).await;
            turns.completed += report["turns"]["completed"].as_u64().unwrap();
            turns.failed += report["turns"]["failed"].as_u64().unwrap();
        }
    };
    let faulting = async {
        eventually(async || (node.get("/api/load").await["running"].as_u64() >= Some(20)).then_some(()))
            .await;
        fault.await;
        is_over.set(true);
    };
    tokio::join!(loading, faulting);
    turns
}

#[tokio::test]
async fn nothing_acknowledged_is_lost_or_doubled() {
    let (mut services, mut nodes, upstream, _) = Services::with_upstream("").await;
    let balancer = Balancer {
        urls: nodes.iter().map(|node| node.url.clone()).collect::<Vec<_>>().into(),
        is_over: false.into(),
    };
    let paths = join_all(nodes.iter().cycle().take(CLIENTS).map(|node| node.create(json!({})))).await;
    let clients: Vec<_> =
        paths.into_iter().map(|path| CheckedClient { path, ..CheckedClient::default() }).collect();
    let until_all_clients_progress = async || {
        let before: Vec<_> = clients.iter().map(|client| client.seen_answers.borrow().len()).collect();
        let has_moved =
            |(client, before): (&CheckedClient, &usize)| client.seen_answers.borrow().len() > before + 2;
        eventually(async || clients.iter().zip(&before).all(has_moved).then_some(())).await;
    };
    let restart = async |node: &mut Greenroom, index: usize| {
        node.restart().await;
        balancer.urls.borrow_mut()[index] = node.url.clone();
    };

    let faults = async {
        for index in 0..3 {
            let [node, loaded] = nodes.get_disjoint_mut([index, (index + 1) % 3]).unwrap();
            let rolling = async {
                signal(&node.child, Signal::TERM);
                assert!(node.exited().await.success());
                restart(node, index).await;
                until_all_clients_progress().await;
            };
            assert_eq!(under_load(loaded, rolling).await.failed, 0);
        }
        assert!(clients.iter().all(|client| {
            client.seen_answers.borrow().values().all(|answer| answer["status"] == "done")
        }));

        let [first, second, third] = &mut nodes;
        let killed = async {
            first.child.kill().await.unwrap();
            until_all_clients_progress().await;
            restart(first, 0).await;
        };
        assert_eq!(under_load(third, killed).await.failed, 0);
        let paused = async {
            signal(&second.child, Signal::STOP);
            let mut database = third.database().await;
            let count = || sqlx::query_scalar::<_, i64>("SELECT COUNT(*) FROM nodes");
            eventually(async || (count().fetch_one(&mut database).await.unwrap() == 2).then_some(())).await;
            signal(&second.child, Signal::CONT);
            until_all_clients_progress().await;
        };
        assert_eq!(under_load(third, paused).await.failed, 0);
        for service in [&mut services.nats, &mut services.postgres] {
            let restarted = async {
                service.stop().await;
                third.until_ready(false).await;
                service.start().await;
                until_all_clients_progress().await;
            };
            assert!(under_load(third, restarted).await.completed > 0);
        }
        balancer.is_over.set(true);
        nodes
    };
    let scenario = async {
        let (nodes, _) = tokio::join!(faults, join_all(clients.iter().map(|client| client.send(&balancer))));
        join_all(clients.iter().map(|client| client.check(&nodes[0]))).await;
    };
    tokio::select! {
        () = scenario => {}
        () = serve_prompts(&upstream) => unreachable!(),
        _ = join_all(clients.iter().map(|client| client.watch(&balancer))) => unreachable!(),
    }
}
