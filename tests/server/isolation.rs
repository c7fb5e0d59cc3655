//! One member cannot hurt the rest. `benches/isolation.py` measures the same cases.

use base64::prelude::{BASE64_STANDARD, Engine};
use futures_util::StreamExt;
use futures_util::future::join_all;
use futures_util::stream::FuturesUnordered;
use reqwest::{Method, RequestBuilder};
use serde_json::{Value, json};

use crate::attachments::pdf;
use crate::support::*;

const MIB: usize = 1 << 20;

/// Sends all of `backlog`, and checks that `other` is answered before most of it. Once the first of the backlog
/// is answered, the rest are known to be waiting in the server.
async fn check_does_not_wait_for(backlog: impl Iterator<Item = RequestBuilder>, other: RequestBuilder) {
    let mut backlog: FuturesUnordered<_> = backlog.map(reply).collect();
    let (status, body) = backlog.next().await.unwrap();
    assert_eq!(status, 200, "{body}");
    let most_of_the_rest = backlog.len() - 2;
    tokio::select! {
        (status, body) = reply(other) => assert_eq!(status, 200, "{body}"),
        _ = backlog.by_ref().take(most_of_the_rest).count() => panic!("it waited for the backlog"),
    }
}

#[tokio::test]
async fn a_backlog_of_searches_renderings_or_pdfs_holds_up_nobody_else() {
    let server = Greenroom::start("").await;
    let ana = server.add_user("ana").await;
    let hers = server.create_with_turns_as(&ana, vec!["é".repeat(100_000); 2]).await;
    let own = server.create(json!({})).await;
    let search = |token| server.request_as(token, Method::GET, "/api/conversations?q=~");
    check_does_not_wait_for((0..12).map(|_| search(&ana)), search(TOKEN)).await;

    let render = |token, text: &str| {
        server.request_as(token, Method::POST, "/api/render").json(&json!({"texts": [text]}))
    };
    let costly = "*a* [b](c) ".repeat(4000);
    check_does_not_wait_for((0..12).map(|_| render(&ana, &costly)), render(TOKEN, "cheap")).await;

    let attach = |token, conversation: &str, lines: usize| {
        let pdf = BASE64_STANDARD.encode(pdf(&"BT /F 12 Tf 10 50 Td (Some words) Tj ET\n".repeat(lines)));
        let request = server.request_as(token, Method::POST, &format!("{conversation}/attachments"));
        request.json(&json!({"context": [{"pdf": pdf}]}))
    };
    check_does_not_wait_for((0..12).map(|_| attach(&ana, &hers, 4000)), attach(TOKEN, &own, 1)).await;
}

#[tokio::test]
async fn a_page_is_bounded_in_bytes_and_the_pages_together_have_every_turn() {
    let mut server = Greenroom::start("").await;
    let conversation =
        server.create_with_turns_as(TOKEN, (0..5).map(|turn| format!("{turn}").repeat(3 * MIB / 2))).await;
    for is_loaded in [true, false] {
        if !is_loaded {
            server.restart().await;
        }
        let mut pages = Vec::new();
        let mut path = conversation.clone();
        loop {
            let page = server.get(&path).await;
            let last_letter = |message: &Value| message["text"].as_str().unwrap().chars().last().unwrap();
            pages.push(page["messages"].as_array().unwrap().iter().map(last_letter).collect::<String>());
            let Some(earlier) = page["earlier"].as_str() else { break };
            path = format!("{conversation}?before={earlier}");
        }
        assert_eq!(pages, ["2.3.4.", "0.1."]);
    }
}

#[tokio::test]
async fn lists_and_renderings_that_are_sent_in_parts_arrive_whole() {
    let server = Greenroom::start("").await;
    let instructions = "é".repeat(100_000);
    let mut newest_first = Vec::new();
    for _ in 0..5 {
        let conversation = server.create(json!({"instructions": instructions})).await;
        server.turn(&conversation, "tokens=1").await;
        newest_first.insert(0, conversation);
    }
    let list = server.get("/api/conversations?limit=4").await;
    let listed = list["conversations"].as_array().unwrap();
    let paths: Vec<_> =
        listed.iter().map(|one| format!("/api/conversations/{}", one["id"].as_str().unwrap())).collect();
    assert_eq!(paths, newest_first[..4]);
    assert!(list["next"].is_string() && listed.iter().all(|one| one["instructions"] == instructions));

    let (_, rendered) = server.post("/api/render", json!({"texts": [instructions]})).await;
    assert_eq!(rendered["renderings"][0]["html"], format!("<p>{instructions}</p>\n"));
}

#[cfg(target_os = "linux")]
#[tokio::test]
async fn unread_exports_and_pages_take_little_memory_and_hold_up_nobody() {
    let server = Greenroom::start("").await;
    let ana = server.add_user("ana").await;
    let conversation = server.create_with_turns_as(&ana, vec!["x".repeat(MIB); 12]).await;
    server
        .call_as(&ana, Method::PUT, &format!("{conversation}/members/owner"), json!({"role": "viewer"}))
        .await;
    let export = format!("{conversation}/export?format=json");
    let newest = server.get(&conversation).await;
    let page = format!("{conversation}?before={}", newest["earlier"].as_str().unwrap());
    let resident_mib = || {
        let status = std::fs::read_to_string(format!("/proc/{}/status", server.child.id().unwrap())).unwrap();
        let kib = status.split_once("VmRSS:").unwrap().1.split_whitespace().next().unwrap();
        kib.parse::<usize>().unwrap() >> 10
    };

    let before = resident_mib();
    let unread =
        [&export, &page].repeat(25).into_iter().map(|path| server.request_as(&ana, Method::GET, path).send());
    let unread = soon(join_all(unread)).await;
    assert!(unread.iter().all(|response| response.as_ref().unwrap().status() == 200));
    assert_eq!(server.get(&export).await["messages"].as_array().unwrap().len(), 24);
    // Held whole, they would take 400 MiB.
    let grown = resident_mib().saturating_sub(before);
    assert!(grown < 150, "{grown} MiB");
}

#[tokio::test]
async fn past_their_storage_limit_a_person_can_read_and_delete_but_add_nothing() {
    let mut server = Greenroom::start("limits.storage_mib = 1").await;
    let ana = server.add_user("ana").await;
    let conversation = server.create_with_turns_as(&ana, ["x".repeat(600_000)]).await;
    let path = |route: &str| format!("{conversation}/{route}");
    let (status, fork) = server.call_as(&ana, Method::POST, &path("fork"), json!({})).await;
    assert_eq!(status, 201, "{fork}");
    let additions = [
        (path("messages"), json!({"text": "tokens=1"})),
        (path("attachments"), json!({"context": [{"text": "a page"}]})),
        (path("fork"), json!({})),
        (path("threads"), json!({"message": fork["messages"][1]["id"], "quote": "t1"})),
        ("/api/conversations".into(), json!({})),
    ];
    for is_restarted in [false, true] {
        if is_restarted {
            server.restart().await;
        }
        for (path, body) in &additions {
            let (status, error) = server.call_as(&ana, Method::POST, path, body.clone()).await;
            assert_eq!(status, 413, "{path}");
            assert_mentions(&error.to_string(), &["storage limit of 1 MiB", "Delete"]);
        }
    }
    let instructions = json!({"instructions": "Be brief."});
    assert_eq!(server.call_as(&ana, Method::PATCH, &conversation, instructions).await.0, 413);
    server.create_with_turns_as(TOKEN, ["others are not affected".into()]).await;
    let budget = server.call_as(&ana, Method::GET, "/api/budgets", json!({})).await.1["budgets"][0].take();
    assert!((1_200_000..1_210_000).contains(&budget["stored_bytes"].as_u64().unwrap()), "{budget}");

    server.patch("/api/users/ana", json!({"limits": {"storage_mib": 2}})).await;
    server.create_with_turns_as(&ana, ["an admin has made room".into()]).await;
    server.patch("/api/users/ana", json!({"limits": {}})).await;
    assert_eq!(server.call_as(&ana, Method::DELETE, &conversation, json!({})).await.0, 204);
    server.create_with_turns_as(&ana, ["deleting has made room".into()]).await;
}

#[tokio::test]
async fn by_default_everyone_but_the_owner_has_a_storage_limit() {
    let server = Greenroom::start("").await;
    server.add_user("ana").await;
    let budgets = server.get("/api/budgets").await;
    let limits: Vec<_> =
        budgets["budgets"].as_array().unwrap().iter().map(|one| &one["limits"]["storage_mib"]).collect();
    assert_eq!(limits, [&json!(2048), &Value::Null]);
}

#[tokio::test]
async fn a_turn_with_too_many_terms_to_index_is_still_found() {
    let server = Greenroom::start("").await;
    let varied = |number: u32| {
        char::from_u32(0x4e00 + number.wrapping_mul(number) % 20_011 + number / 20_011).unwrap()
    };
    let text: String = (0..100_000).map(varied).collect();
    server.create_with_turns_as(TOKEN, [format!("{text} needle")]).await;
    let count = async |text| {
        server.get(&format!("/api/conversations?q={text}")).await["conversations"].as_array().unwrap().len()
    };
    eventually(async || (count("needle").await == 1).then_some(())).await;
    assert_eq!(count("thimble").await, 0);
}
