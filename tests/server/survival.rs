//! The server keeps serving, within a bound on its memory, when providers and clients misbehave and when the
//! machine runs out of disk space or file descriptors.
#![cfg(target_os = "linux")]

use futures_util::future::join_all;
use reqwest::Method;
use rustix::process::{Pid, Resource, Rlimit, prlimit};
use serde_json::{Value, json};
use tokio::io::{AsyncReadExt, AsyncWriteExt};
use tokio::net::TcpStream;

use crate::support::*;

const MAX_PEAK_MIB: u64 = 400;

fn set_resource_limit(server: &Greenroom, resource: Resource, current: Option<u64>) {
    prlimit(Pid::from_raw(server.child.id().unwrap() as i32), resource, Rlimit { current, maximum: None })
        .unwrap();
}

/// Asserts that the server still answers a turn, and that its memory has never passed [`MAX_PEAK_MIB`].
async fn assert_healthy(server: &Greenroom) {
    let conversation = server.create(json!({"provider": "sim"})).await;
    assert_eq!(answer(&server.turn(&conversation, "tokens=2").await)["text"], "t1 t2.");
    let status = std::fs::read_to_string(format!("/proc/{}/status", server.child.id().unwrap())).unwrap();
    let peak: u64 =
        status.split_once("VmHWM:").unwrap().1.split_whitespace().next().unwrap().parse().unwrap();
    assert!(peak >> 10 < MAX_PEAK_MIB, "{} MiB", peak >> 10);
}

/// Starts a server with a cap on its memory, a fake provider `p` and the simulator `sim`.
async fn start(settings: &str) -> (Upstream, Greenroom, String) {
    let upstream = Upstream::start().await;
    let server = Greenroom::start(&format!(
        "{settings}\n{}[providers.sim]\napi = 'sim'",
        provider("chat", &upstream.url)
    ))
    .await;
    // This limit also counts address space that is reserved and never used, so it has to be loose.
    // `assert_healthy` checks the real bound.
    set_resource_limit(&server, Resource::Data, Some(2 << 30));
    let conversation = server.create(json!({})).await;
    (upstream, server, conversation)
}

/// Connects, and writes the start of a request. The head is complete only if `headers` ends with an empty
/// line.
async fn begin_request(server: &Greenroom, line: &str, headers: &str) -> TcpStream {
    let mut stream = TcpStream::connect(server.url.trim_start_matches("http://")).await.unwrap();
    let head = format!("{line} HTTP/1.1\r\nhost: test\r\nauthorization: Bearer {TOKEN}\r\n{headers}");
    stream.write_all(head.as_bytes()).await.unwrap();
    stream
}

async fn status_line(stream: &mut TcpStream) -> String {
    let mut start = [0; 12];
    soon(stream.read_exact(&mut start)).await.unwrap();
    String::from_utf8_lossy(&start).into()
}

/// A chat stream's event with `size` bytes of text.
fn chat_delta(size: usize) -> String {
    format!("data: {}\n\n", json!({"choices": [{"delta": {"content": "x".repeat(size)}}]}))
}

#[tokio::test]
async fn a_provider_that_floods_or_never_ends_a_line_fails_its_own_turn_alone() {
    for flood in [chat_delta(60_000), "x".repeat(60_000)] {
        let (upstream, server, conversation) = start("").await;
        let mut events = server.stream(&conversation, "one").await;
        let mut exchange = upstream.begin("a").await;
        exchange.write(if flood.starts_with("data") { b":\n" } else { b"data: " }).await;
        let (_, events, ()) = tokio::join!(exchange.flood(&flood), events.rest(), assert_healthy(&server));
        assert_mentions(answer(&events)["error"]["message"].as_str().unwrap(), &["larger than 16 MiB"]);
        assert_healthy(&server).await;
    }
}

#[tokio::test]
async fn subscribers_that_stop_reading_are_dropped_and_hold_nobody_up() {
    let (upstream, server, conversation) = start("").await;
    let line = format!("GET {conversation}/events");
    let mut stalled = join_all((0..50).map(|_| begin_request(&server, &line, "\r\n"))).await;
    join_all(stalled.iter_mut().map(status_line)).await;
    for _ in 0..4 {
        let mut events = server.stream(&conversation, "more").await;
        let mut exchange = upstream.begin("a").await;
        let writing = async {
            for _ in 0..100 {
                exchange.write(chat_delta(60_000).as_bytes()).await;
            }
            exchange.finish("stop").await;
        };
        assert_eq!(answer(&tokio::join!(writing, events.rest()).1)["status"], "done");
    }
    assert_mentions(&server.metrics().await, &["greenroom_viewers 0"]);
    assert_healthy(&server).await;
}

const UPGRADE: &str = "upgrade: websocket\r\nconnection: upgrade\r\nsec-websocket-version: 13\r\nsec-websocket-key: AAAAAAAAAAAAAAAAAAAAAA==\r\n\r\n";

/// Opens a WebSocket, and writes only the header of a text message of `size` bytes.
async fn begin_socket_message(server: &Greenroom, size: usize) -> TcpStream {
    let mut stream = begin_request(server, "GET /api/ws", UPGRADE).await;
    assert_eq!(status_line(&mut stream).await, "HTTP/1.1 101");
    // A final text frame, masked, with a 64-bit length and a mask of zeros.
    stream.write_all(&[&[0x81, 0xff][..], &(size as u64).to_be_bytes(), &[0; 4]].concat()).await.unwrap();
    stream
}

#[tokio::test]
async fn subscribers_that_join_a_large_conversation_and_never_read_share_one_snapshot() {
    let (upstream, server, conversation) = start("").await;
    upstream.serve(server.message(&conversation, json!({"text": "hi"})), &"x".repeat(8 << 20)).await;
    let subscribe =
        json!({"type": "subscribe", "conversation_id": conversation.rsplit('/').next()}).to_string();
    let mut stalled = Vec::new();
    for _ in 0..50 {
        stalled.push(begin_request(&server, &format!("GET {conversation}/events"), "\r\n").await);
        stalled
            .push_mut(begin_socket_message(&server, subscribe.len()).await)
            .write_all(subscribe.as_bytes())
            .await
            .unwrap();
    }
    eventually(async || (server.get("/api/load").await["viewers"] == 100).then_some(())).await;
    assert_healthy(&server).await;
}

#[tokio::test]
async fn sockets_that_never_finish_a_message_give_way_to_a_large_request() {
    let (_upstream, server, conversation) = start("").await;
    let mut unfinished = Vec::new();
    for _ in 0..32 {
        let _ = unfinished
            .push_mut(begin_socket_message(&server, 16_000_000).await)
            .write_all(&vec![b' '; 15_000_000])
            .await;
    }
    server.send(&conversation, &"x".repeat(10 << 20)).await;
    assert_healthy(&server).await;
}

#[tokio::test]
async fn a_chunked_body_that_nobody_reads_does_not_keep_its_connection() {
    let server = Greenroom::start("").await;
    let mut stream = begin_request(&server, "POST /nowhere", "transfer-encoding: chunked\r\n\r\n").await;
    let mut reply = String::new();
    soon(stream.read_to_string(&mut reply)).await.unwrap();
    assert_mentions(&reply, &["404", "connection: close"]);
}

#[tokio::test]
async fn many_lines_that_never_end_share_one_bound() {
    let (upstream, server, _) = start("").await;
    let mut calls = Vec::new();
    for _ in 0..40 {
        let events = server.stream(&server.create(json!({})).await, "one").await;
        let mut exchange = upstream.begin("a").await;
        exchange.write(b"data: ").await;
        calls.push((events, exchange));
    }
    let line = "x".repeat(60_000);
    let fail = async |(mut events, mut exchange): (Events, Exchange)| {
        tokio::join!(events.rest(), exchange.flood(&line)).0
    };
    assert!(
        join_all(calls.into_iter().map(fail)).await.iter().all(|events| answer(events)["status"] == "failed")
    );
    assert_healthy(&server).await;
}

#[tokio::test]
async fn a_gateway_stream_ends_at_done_or_after_endless_keep_alives() {
    let upstream = Upstream::start().await;
    let server = Greenroom::start(&(provider("chat", &upstream.url) + "silence_seconds = 1")).await;
    for (last, ending) in [("data: [DONE]\n\n", "[DONE]"), (":\n\n", "server_error")] {
        let call = json!({"model": "p", "messages": [], "stream": true});
        let reading = async {
            let response = server.request(Method::POST, "/v1/chat/completions").json(&call).send().await;
            response.unwrap().text().await.unwrap()
        };
        let lingering = async {
            let mut exchange = upstream.begin("a").await;
            exchange.write(last.as_bytes()).await;
            let mut keep_alive = tokio::time::interval(std::time::Duration::from_millis(100));
            loop {
                keep_alive.tick().await;
                exchange.write(b":\n\n").await;
            }
        };
        let text = tokio::select! { text = soon(reading) => text, never = lingering => never };
        assert_mentions(text.trim().lines().last().unwrap(), &[ending]);
    }
}

#[tokio::test]
async fn clients_that_trickle_a_request_are_cut_off_or_refused() {
    let (_upstream, server, conversation) = start("").await;
    let line = format!("POST {conversation}/messages");
    let mut unfinished_head = begin_request(&server, &line, "x-slow: ").await;
    let mut unfinished = Vec::new();
    for _ in 0..40 {
        let mut stream = begin_request(&server, &line, "content-length: 16000000\r\n\r\n").await;
        let _ = stream.write_all(&vec![b' '; 15_000_000]).await;
        unfinished.push(stream);
    }
    assert_healthy(&server).await;
    assert_eq!(status_line(&mut unfinished_head).await, "HTTP/1.1 408");
}

#[tokio::test]
async fn each_limit_is_refused() {
    let (_upstream, server, conversation) = start("").await;
    let messages = format!("{conversation}/messages");
    let longer_than = |size: usize| "x".repeat(size + 1);
    let pages =
        |count, size| json!({"context": vec![json!({"title": "Page", "text": longer_than(size)}); count]});
    let check = async |method, path: &str, body: Value, status| {
        assert_eq!(server.call_as(TOKEN, method, path, body).await.0, status, "{path}");
    };
    check(Method::PATCH, &conversation, json!({"title": longer_than(200)}), 400).await;
    check(Method::PATCH, &conversation, json!({"instructions": longer_than(100_000)}), 400).await;
    check(Method::POST, "/api/conversations", json!({"key": longer_than(256)}), 400).await;
    check(Method::GET, &format!("/api/conversations?q={}", longer_than(1000)), json!({}), 400).await;
    check(Method::POST, "/api/render", json!({"texts": vec![""; 201]}), 400).await;
    check(Method::POST, &messages, pages(65, 1), 400).await;
    check(Method::POST, &messages, json!({"images": vec![0; 250_001]}), 413).await;
    check(Method::POST, &format!("{conversation}/prompt"), json!({"text": "\",[{".repeat(100_000)}), 200)
        .await;
    for status in [200, 413] {
        check(
            Method::POST,
            &format!("{conversation}/attachments"),
            pages(1, (9 << 20) + usize::from(status)),
            status,
        )
        .await;
    }
    let busy = server.create(json!({"provider": "sim"})).await;
    for number in 0..130 {
        check(
            Method::POST,
            &format!("{busy}/messages"),
            json!({"text": "fail=stall"}),
            if number < 129 { 202 } else { 429 },
        )
        .await;
    }
    let busy = server.create(json!({"provider": "sim"})).await;
    for status in [202, 202, 202, 429] {
        check(
            Method::POST,
            &format!("{busy}/messages"),
            json!({"text": format!("fail=stall {}", longer_than(15 << 20))}),
            status,
        )
        .await;
    }
    assert_healthy(&server).await;
}

#[tokio::test]
async fn a_full_disk_or_a_locked_store_acknowledges_nothing_and_service_returns_by_itself() {
    for is_full in [true, false] {
        let (upstream, mut server, conversation) = start("").await;
        let other = server.create(json!({"provider": "sim"})).await;
        let mut database = server.database().await;
        let mut events = server.stream(&conversation, "one").await;
        let mut exchange = upstream.begin("kept").await;
        if is_full {
            set_resource_limit(&server, Resource::Fsize, Some(1));
        } else {
            sqlx::raw_sql("BEGIN EXCLUSIVE").execute(&mut database).await.unwrap();
        }
        exchange.finish("stop").await;
        let refused = soon(server.message(&other, json!({"text": "lost"})).send()).await.unwrap();
        assert_eq!((refused.status().as_u16(), refused.headers().contains_key("retry-after")), (503, true));
        assert_mentions(&refused.text().await.unwrap(), &[if is_full { "disk" } else { "locked" }]);
        assert_eq!(kinds(&events.through("notice").await), ["started", "delta", "notice"]);

        set_resource_limit(&server, Resource::Fsize, None);
        drop(database);
        assert_eq!(kinds(&events.rest().await), ["done"]);
        server.turn(&other, "tokens=1").await;
        server.restart().await;
        assert_eq!(server.transcript(&conversation).await, ["done: one", "done: kept"]);
        assert_eq!(server.transcript(&other).await, ["done: tokens=1", "done: t1."]);
    }
}

#[tokio::test]
async fn past_its_capacity_it_refuses_new_turns_and_finishes_the_accepted_ones() {
    let (upstream, server, conversation) = start("max_turns = 1").await;
    let mut events = server.stream(&conversation, "one").await;
    let mut exchange = upstream.begin("a").await;
    let other = server.create(json!({})).await;
    let gateway_request =
        server.request(Method::POST, "/v1/chat/completions").json(&json!({"model": "p", "messages": []}));
    for request in [server.message(&other, json!({"text": "two"})), gateway_request] {
        let refused = soon(request.send()).await.unwrap();
        assert_eq!((refused.status().as_u16(), refused.headers().contains_key("retry-after")), (503, true));
    }
    exchange.finish("stop").await;
    assert_eq!(answer(&events.rest().await)["status"], "done");
    assert_healthy(&server).await;
}

#[tokio::test]
async fn out_of_descriptors_it_turns_connections_away_and_finishes_the_accepted_turns() {
    let home = tempfile::tempdir().unwrap();
    let (_sim, sim, _) =
        listening(&mut command(home.path(), &["sim", "--listen", "127.0.0.1:0"]), "http").await;
    let mut serve = tokio::process::Command::new("/bin/sh");
    // The soft limit is too low to start with, unless the server raises it.
    serve.args(["-c", "ulimit -Sn 24; ulimit -Hn 200; exec \"$0\" \"$@\"", env!("CARGO_BIN_EXE_greenroom")]);
    serve
        .args(["--provider", &sim, "--listen", "127.0.0.1:0", "--workers", "2", "--data-dir"])
        .arg(home.path());
    serve.env("GREENROOM_ADMIN_TOKEN", TOKEN).stdout(std::process::Stdio::piped()).kill_on_drop(true);
    let (_server, url, _) = listening(&mut serve, "greenroom chat").await;
    let client = http();
    let talk = async |_| {
        let post = |path: &str, body| {
            client
                .post(format!("{url}/api/conversations{path}"))
                .bearer_auth(TOKEN)
                .json(&body)
                .header("accept", "text/event-stream")
                .send()
        };
        let mut response = post("", json!({})).await.unwrap();
        if response.status() == 201 {
            let id = response.json::<Value>().await.unwrap()["id"].take();
            response = post(
                &format!("/{}/messages", id.as_str().unwrap()),
                json!({"text": "tokens=3 ttft_ms=1000"}),
            )
            .await
            .unwrap();
        }
        let is_served = response.status() != 503;
        if is_served {
            assert_eq!(kinds(&Events::from(response).rest().await), ["started", "delta", "done"]);
        } else {
            assert!(response.headers().contains_key("retry-after"));
        }
        is_served
    };
    let served = soon(join_all((0..300).map(talk))).await.into_iter().filter(|served| *served).count();
    assert!((1..200).contains(&served), "{served}");
}
