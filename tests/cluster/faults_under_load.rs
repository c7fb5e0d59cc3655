//! Every fault in turn, under load from `greenroom bench`, while some clients keep a ledger.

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
/// A client gives up on a node that says nothing for this long, as a load balancer would.
const SILENCE: Duration = Duration::from_secs(3);
const LOAD: &str = "--api greenroom --model sim --users 30 --turns 3 --prompt 'tokens=20 itl_ms=20'";

/// What clients share: the nodes' present addresses, and whether to go on.
struct Balancer {
    urls: RefCell<Vec<String>>,
    is_over: Cell<bool>,
}

#[derive(Default)]
struct Ledger {
    path: String,
    acknowledged: RefCell<Vec<String>>,
    /// Each ended answer, by id, as the viewer was told of it.
    seen: RefCell<HashMap<Value, Value>>,
}

impl Balancer {
    /// Tries any node until one takes it.
    async fn until_taken(&self, request: impl Fn(&str) -> reqwest::RequestBuilder) -> reqwest::Response {
        eventually(async || {
            let url = self.urls.borrow().choose(&mut rand::rng()).unwrap().clone();
            let response = timeout(SILENCE, request(&url).bearer_auth(TOKEN).send()).await.ok()?.ok()?;
            assert!(matches!(response.status().as_u16(), 200 | 202 | 503), "{:?}", response.text().await);
            (response.status() != 503).then_some(response)
        })
        .await
    }
}

impl Ledger {
    /// Keeps a message queued behind the running one.
    async fn send(&self, balancer: &Balancer) {
        for number in (0..).take_while(|_| !balancer.is_over.get()) {
            eventually(async || (self.seen.borrow().len() + 2 > number).then_some(())).await;
            let text = format!("{} {number}", self.path);
            let message =
                |url: &str| http().post(format!("{url}{}/messages", self.path)).json(&json!({"text": text}));
            balancer.until_taken(|url| message(url).header("idempotency-key", number)).await;
            self.acknowledged.borrow_mut().push(text);
        }
    }

    async fn watch(&self, balancer: &Balancer) {
        let (mut cursor, mut written) = (0, String::new());
        loop {
            let events =
                |url: &str| http().get(format!("{url}{}/events", self.path)).header("last-event-id", cursor);
            let mut events = Events::from(balancer.until_taken(events).await);
            while let Ok(Some(event)) = events.until_broken().await {
                let id = event["cursor"].as_u64().unwrap();
                assert!(std::mem::replace(&mut cursor, id) < id, "{event}");
                match event["type"].as_str().unwrap() {
                    "started" => written.clear(),
                    "delta" => written += event["text"].as_str().unwrap(),
                    "done" => assert_eq!(event["message"]["text"], written),
                    _ => {}
                }
                let shown = event["conversation"]["messages"]
                    .as_array()
                    .into_iter()
                    .flatten()
                    .chain([&event["message"]]);
                for answer in shown.filter(|message| message["role"] == "assistant") {
                    if answer["status"] == "streaming" {
                        written = answer["text"].as_str().unwrap().into();
                    } else {
                        let earlier = self.seen.borrow_mut().insert(answer["id"].clone(), answer.clone());
                        assert!(earlier.is_none_or(|earlier| earlier == *answer), "{answer}");
                    }
                }
            }
        }
    }

    async fn check(&self, node: &Greenroom) {
        eventually(async || (self.seen.borrow().len() >= self.acknowledged.borrow().len()).then_some(()))
            .await;
        let export = node.get(&format!("{}/export?format=json", self.path)).await;
        let (asked, answers): (Vec<_>, Vec<_>) =
            export["messages"].as_array().unwrap().iter().partition(|message| message["role"] == "user");
        let asked: Vec<_> = asked.iter().map(|message| message["text"].as_str().unwrap()).collect();
        assert_eq!(asked, *self.acknowledged.borrow());
        for stored in answers {
            let seen = &self.seen.borrow()[&stored["id"]];
            assert_eq!((&seen["status"], &seen["text"]), (&stored["status"], &stored["text"]));
        }
    }
}

/// Answers each prompt at a model's pace, and never expects one twice.
async fn provide(upstream: &Upstream) {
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
    stream::repeat(()).filter_map(|()| upstream.try_next()).for_each_concurrent(None, answer).await
}

/// The turns that `bench` completed and failed through `node`, which stays up, while `fault` went on.
async fn under_load(node: &Greenroom, fault: impl Future<Output = ()>) -> [u64; 2] {
    let (is_over, mut turns) = (Cell::new(false), [0; 2]);
    let loading = async {
        while !is_over.get() {
            let (_, report) = bench(node.home.path(), &format!("--url {} {LOAD}", node.url)).await;
            turns = [0, 1]
                .map(|kind| turns[kind] + report["turns"][["completed", "failed"][kind]].as_u64().unwrap());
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
    let ledgers: Vec<_> = paths.into_iter().map(|path| Ledger { path, ..Ledger::default() }).collect();
    let everyone_moves_on = async || {
        let before: Vec<_> = ledgers.iter().map(|ledger| ledger.seen.borrow().len()).collect();
        let has_moved = |(ledger, before): (&Ledger, &usize)| ledger.seen.borrow().len() > before + 2;
        eventually(async || ledgers.iter().zip(&before).all(has_moved).then_some(())).await
    };
    let restart = async |node: &mut Greenroom, place: usize| {
        node.restart().await;
        balancer.urls.borrow_mut()[place] = node.url.clone();
    };

    let faults = async {
        for place in 0..3 {
            let [node, loaded] = nodes.get_disjoint_mut([place, (place + 1) % 3]).unwrap();
            let rolling = async {
                signal(&node.child, Signal::TERM);
                assert!(node.exited().await.success());
                restart(node, place).await;
                everyone_moves_on().await;
            };
            assert_eq!(under_load(loaded, rolling).await[1], 0);
        }
        assert!(
            ledgers.iter().all(|ledger| ledger
                .seen
                .borrow()
                .values()
                .all(|answer| answer["status"] == "done"))
        );

        let [first, second, third] = &mut nodes;
        let killed = async {
            first.child.kill().await.unwrap();
            everyone_moves_on().await;
            restart(first, 0).await;
        };
        assert_eq!(under_load(third, killed).await[1], 0);
        let paused = async {
            signal(&second.child, Signal::STOP);
            let mut database = third.database().await;
            let count = || sqlx::query_scalar::<_, i64>("SELECT COUNT(*) FROM nodes");
            eventually(async || (count().fetch_one(&mut database).await.unwrap() == 2).then_some(())).await;
            signal(&second.child, Signal::CONT);
            everyone_moves_on().await;
        };
        assert_eq!(under_load(third, paused).await[1], 0);
        for service in [&mut services.nats, &mut services.postgres] {
            let restarted = async {
                service.stop().await;
                third.until_ready(false).await;
                service.start().await;
                everyone_moves_on().await;
            };
            assert!(under_load(third, restarted).await[0] > 0);
        }
        balancer.is_over.set(true);
        nodes
    };
    let story = async {
        let (nodes, _) = tokio::join!(faults, join_all(ledgers.iter().map(|ledger| ledger.send(&balancer))));
        join_all(ledgers.iter().map(|ledger| ledger.check(&nodes[0]))).await;
    };
    tokio::select! {
        () = story => {}
        () = provide(&upstream) => unreachable!(),
        _ = join_all(ledgers.iter().map(|ledger| ledger.watch(&balancer))) => unreachable!(),
    }
}
