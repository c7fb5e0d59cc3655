//! Providers that speak TLS and HTTP/2.
//!
//! The provider answers no call until all are open, so a call that waits for a stream hangs its test.

// Elsewhere the system's verifier does not read `SSL_CERT_FILE`.
#![cfg(target_os = "linux")]

mod callers;
mod h2_provider;
mod transport;

use std::collections::HashMap;

use futures_util::future::join_all;
use serde_json::json;

use crate::support::*;
use callers::{Caller, for_each_caller, gateway_call, start_server};
use h2_provider::{Call, ConnectionLoss, Http2Provider, INTERNAL_ERROR, REFUSED_STREAM};

/// A test's server has two workers, each with connections of its own.
const WORKERS: usize = 2;

impl Http2Provider {
    /// Plays the provider with `script` while `users` of `caller` take `turns` each.
    async fn check(&self, caller: Caller, users: usize, turns: usize, script: impl Future<Output = ()>) {
        tokio::join!(caller.run(&self.url, &self.certificate.file, users, turns), script);
        self.assert_no_call().await;
    }

    async fn server(&self, api: &str) -> Greenroom {
        start_server(api, &self.url, &[("SSL_CERT_FILE", self.certificate.file.to_str().unwrap())]).await
    }
}

fn most_on_one_connection(calls: &[Call]) -> usize {
    let mut counts = HashMap::new();
    for call in calls {
        *counts.entry(call.connection.number).or_insert(0) += 1;
    }
    counts.into_values().max().unwrap()
}

fn answer_all(calls: &[Call]) {
    for call in calls {
        call.answer();
    }
}

#[tokio::test]
async fn every_caller_opens_the_connections_that_the_stream_limit_calls_for() {
    for (limit, users) in [(Some(1), 6), (Some(10), 45), (None, 110)] {
        for_each_caller(async |caller| {
            let provider = Http2Provider::start(limit).await;
            let limit = limit.map_or(users, |limit| limit as usize);
            let script = async {
                let calls = provider.gather(users).await;
                assert!(most_on_one_connection(&calls) <= limit, "{caller:?}");
                assert!(provider.connections() <= users.div_ceil(limit) + WORKERS, "{caller:?}");
                answer_all(&calls);
            };
            provider.check(caller, users, 1, script).await;
        })
        .await;
    }
}

#[tokio::test]
async fn a_burst_opens_just_enough_connections_and_all_at_once() {
    for limit in [100, 250] {
        let provider = Http2Provider::start(Some(limit)).await;
        let needed = 2000 / limit as usize;
        provider.handshakes.send_replace(1);
        let script = async {
            provider.until_connections(needed).await;
            provider.handshakes.send_replace(usize::MAX);
            let calls = provider.gather(2000).await;
            assert_eq!((provider.connections(), most_on_one_connection(&calls)), (needed, limit as usize));
            answer_all(&calls);
        };
        provider.check(Caller::Bench, 2000, 1, script).await;
    }
}

#[tokio::test]
async fn a_burst_on_a_cold_pool_learns_the_limit_from_one_connection_and_then_opens_the_rest_at_once() {
    let provider = Http2Provider::start(Some(5)).await;
    let server = provider.server("chat").await;
    provider.handshakes.send_replace(0);
    let conversations = join_all((0..60).map(|_| server.create(json!({})))).await;
    let mut turns =
        join_all(conversations.iter().map(|conversation| server.stream(conversation, "hi"))).await;
    provider.until_connections(WORKERS).await;
    assert_eq!(provider.connections(), WORKERS);
    provider.handshakes.send_replace(WORKERS);
    provider.until_connections(12).await;
    provider.handshakes.send_replace(usize::MAX);
    answer_all(&provider.gather(60).await);
    for events in &mut turns {
        done_text(&events.rest().await);
    }
    assert!(provider.connections() <= 12 + WORKERS);
}

#[tokio::test]
async fn a_limit_that_changes_on_an_open_connection_is_followed() {
    for (before, after) in [(20, 2), (2, 20), (20, 0)] {
        for_each_caller(async |caller| {
            let provider = Http2Provider::start(Some(before)).await;
            let script = async {
                let calls = provider.gather(8).await;
                for call in &calls {
                    call.connection.set_stream_limit(after).await;
                }
                let changed = provider.connections();
                answer_all(&calls);
                let (mut on_changed, on_new): (Vec<_>, Vec<_>) =
                    provider.gather(8).await.into_iter().partition(|call| call.connection.number <= changed);
                match after {
                    0 => assert!(on_changed.is_empty(), "{caller:?}"),
                    2 => assert!(
                        on_changed.is_empty() || most_on_one_connection(&on_changed) <= 2,
                        "{caller:?}"
                    ),
                    _ => assert!(most_on_one_connection(&on_changed) > 2, "{caller:?}"),
                }
                on_changed.extend(on_new);
                answer_all(&on_changed);
            };
            provider.check(caller, 8, 2, script).await;
        })
        .await;
    }
}

#[tokio::test]
async fn a_goaway_lets_accepted_calls_finish_and_moves_the_others() {
    // As with nginx's `keepalive_requests 3`, on a connection that advertises far more.
    const LAST_STREAM: u32 = 5;
    for_each_caller(async |caller| {
        let provider = Http2Provider::start(Some(100)).await;
        let script = async {
            let mut accepted = Vec::new();
            while accepted.len() < 40 {
                let call = provider.next().await;
                if call.stream <= LAST_STREAM {
                    accepted.push(call);
                } else {
                    call.connection.go_away(LAST_STREAM);
                }
            }
            answer_all(&accepted);
        };
        tokio::join!(caller.run(&provider.url, &provider.certificate.file, 40, 1), script);
    })
    .await;
}

#[tokio::test]
async fn a_refused_stream_is_sent_again() {
    for_each_caller(async |caller| {
        let provider = Http2Provider::start(Some(100)).await;
        let script = async {
            for _ in 0..4 {
                provider.next().await.reset(REFUSED_STREAM);
            }
            provider.next().await.answer();
        };
        provider.check(caller, 1, 1, script).await;
    })
    .await;
}

#[tokio::test]
async fn a_provider_that_refuses_every_stream_fails_the_call() {
    let provider = Http2Provider::start(Some(100)).await;
    let server = provider.server("chat").await;
    let refusing = async {
        loop {
            provider.next().await.reset(REFUSED_STREAM);
        }
    };
    let (status, body) =
        tokio::select! { reply = reply(gateway_call(&server)) => reply, never = refusing => never };
    assert_eq!(status, 502);
    assert_mentions(&body.to_string(), &["refused stream"]);
}

#[tokio::test]
async fn an_idle_connection_that_has_died_fails_no_call() {
    let check = |loss| {
        for_each_caller(async move |caller| {
            let provider = Http2Provider::start(Some(100)).await;
            let script = async {
                let first = provider.next().await;
                first.answer();
                first.connection.die(loss);
                let second = provider.next().await;
                assert_ne!(second.connection.number, first.connection.number, "{caller:?}, {loss:?}");
                second.answer();
            };
            provider.check(caller, 1, 2, script).await;
        })
    };
    join_all([ConnectionLoss::Closed, ConnectionLoss::Reset, ConnectionLoss::Dropped].map(check)).await;
}

#[tokio::test]
async fn a_prompt_that_an_agent_may_have_taken_is_never_sent_again() {
    let provider = Http2Provider::start(Some(100)).await;
    let server = provider.server("bridge").await;
    let conversation = server.create(json!({})).await;
    let failures: [fn(&Call); 3] = [
        |call| call.reset(INTERNAL_ERROR),
        |call| call.connection.die(ConnectionLoss::Closed),
        |call| {
            call.connection.go_away(call.stream);
            call.connection.die(ConnectionLoss::Closed);
        },
    ];
    for failure in failures {
        let mut events = server.stream(&conversation, "deploy").await;
        failure(&provider.next().await);
        assert_eq!(last(&events.rest().await)["type"], "failed");
        provider.assert_no_call().await;
    }
}

#[tokio::test]
async fn callers_that_stop_reading_hold_a_bounded_amount_and_stall_nobody_else() {
    const DONE: &str = "data: [DONE]\n\n";
    let provider = Http2Provider::start(Some(100)).await;
    let server = provider.server("chat").await;
    let event = format!("data: {}\n\n", json!({"choices": [{"delta": {"content": "a".repeat(16_000)}}]}));
    let end = async |call: &Call| eventually(async || call.try_write(DONE).then_some(())).await;
    let mut paused = Vec::new();
    for _ in 0..8 {
        let begin = async {
            let call = provider.next().await;
            call.begin();
            assert!(call.try_write(&event));
            call
        };
        paused.push(tokio::join!(gateway_call(&server).send(), begin));
    }

    // Fills the sockets to the callers, and then each stream's window, until nothing has moved for a while.
    let mut written = 0;
    let mut polls_without_progress = 0;
    eventually(async || {
        polls_without_progress += 1;
        for (_, call) in &paused {
            while call.try_write(&event) {
                written += event.len();
                polls_without_progress = 0;
            }
        }
        assert!(written < paused.len() * (32 << 20), "the server reads what its callers do not");
        (polls_without_progress == 20).then_some(())
    })
    .await;

    // A long answer still gets through on one of the same connections.
    let answering = async {
        let call = provider.next().await;
        call.begin();
        for _ in 0..40 {
            eventually(async || call.try_write(&event).then_some(())).await;
        }
        end(&call).await;
    };
    let reading = async { gateway_call(&server).send().await.unwrap().text().await.unwrap() };
    let (text, ()) = tokio::join!(reading, answering);
    assert_eq!(text.matches(&event).count(), 40);
    assert!(provider.connections() <= WORKERS);

    // The paused callers were not cut off to make that room.
    for (response, call) in paused {
        let (text, ()) = tokio::join!(response.unwrap().text(), end(&call));
        assert!(text.unwrap().ends_with(DONE));
    }
}
