//! Plays the recorded provider responses in `tests/cases/streams` through the real server.

use std::time::Duration;

use futures_util::{StreamExt, stream};
use serde_json::{Value, json};

use crate::support::*;

/// A pause that makes each write arrive by itself, as the cases require. No test's result depends on its length.
const BETWEEN_WRITES: Duration = Duration::from_millis(10);

/// Answers one request with a case's `reply`.
async fn play(mut exchange: Exchange, reply: &Value) {
    let headers =
        reply["headers"].as_object().unwrap().iter().map(|(name, value)| (&**name, value.as_str().unwrap()));
    exchange.head(reply["status"].as_u64().unwrap(), headers).await;
    for write in reply["body"].as_array().unwrap() {
        let bytes =
            write.as_str().map_or_else(|| hex::decode(write["hex"].as_str().unwrap()).unwrap(), Vec::from);
        exchange.write(&bytes).await;
        tokio::time::sleep(BETWEEN_WRITES).await;
    }
    if reply["end"] == "close" {
        exchange.write(b"").await;
    }
}

/// Runs one turn against the replies of `case`, and checks everything that it expects.
async fn check(name: String, case: Value) {
    let upstream = Upstream::start().await;
    let server = Greenroom::start(&provider(case["api"].as_str().unwrap(), &upstream.url)).await;
    let conversation = server.create(json!({})).await;
    let mut requests = Vec::new();
    let serve = async {
        let replies = case["replies"].as_array().unwrap();
        for reply in replies.iter().chain(std::iter::repeat(replies.last().unwrap())) {
            let exchange = upstream.next().await;
            requests.push(exchange.body.clone());
            play(exchange, reply).await;
        }
    };
    let events = tokio::select! {
        events = server.turn(&conversation, "hi") => events,
        () = serve => unreachable!("the last reply repeats"),
    };

    let message = answer(&events);
    let request = requests.last().unwrap();
    assert_eq!(&server.get(&conversation).await["messages"][1], message, "{name}");
    for (key, expected) in case["expect"].as_object().unwrap() {
        let fields = || expected.as_object().unwrap().iter().map(|(field, value)| (&request[field], value));
        let holds = match key.as_str() {
            "outcome" => last(&events)["type"] == *expected,
            "text" | "reasoning" => message[key] == *expected,
            "truncated" => *expected == (message[key] == true),
            "input_tokens" | "output_tokens" => message["usage"][key] == *expected,
            "error" => message["error"]["kind"] == *expected,
            "requests" => *expected == requests.len(),
            "last_request" => fields().all(|(sent, value)| sent == value),
            "last_request_at_most" => {
                fields().all(|(sent, most)| (Some(1)..=most.as_u64()).contains(&sent.as_u64()))
            }
            "last_request_lacks" => expected
                .as_array()
                .unwrap()
                .iter()
                .all(|field| request.get(field.as_str().unwrap()).is_none()),
            other => panic!("{name}: unknown expectation {other}"),
        };
        assert!(holds, "{name}: expected {key} {expected}, got {message} after {requests:?}");
    }
}

#[tokio::test]
async fn every_recorded_misbehaviour_ends_as_its_case_says() {
    let files = std::fs::read_dir(concat!(env!("CARGO_MANIFEST_DIR"), "/tests/cases/streams")).unwrap();
    let cases: Vec<_> = files.map(|file| file.unwrap().path()).collect();
    assert!(cases.len() >= 40);
    let check_file = async |path: std::path::PathBuf| {
        check(path.display().to_string(), serde_json::from_slice(&std::fs::read(path).unwrap()).unwrap())
            .await;
    };
    stream::iter(cases).for_each_concurrent(8, check_file).await;
}
