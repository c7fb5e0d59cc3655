//! The limits and access rules of one server also hold across the nodes of a cluster.

use futures_util::future::join_all;
use reqwest::Method;
use rustix::process::Signal;
use serde_json::{Value, json};

use crate::services::Services;
use crate::support::*;

#[tokio::test]
async fn the_first_of_many_decisions_through_different_nodes_wins() {
    let (_services, nodes, _sim, conversation) = Services::with_agent("opencode").await;
    let (mut events, card) = nodes[1].until_card(&conversation, "approve=1 tokens=1").await;
    assert_eq!(nodes[2].pending().await, std::slice::from_ref(&card));
    let decisions = || nodes.iter().cycle().zip(["once", "deny"].repeat(6));
    let replies =
        join_all(decisions().map(|(node, choice)| node.settle(&card, json!({"decision": choice})))).await;
    let mut statuses: Vec<_> =
        replies.iter().map(|(status, _)| *status).zip(decisions().map(|(_, choice)| choice)).collect();
    statuses.sort_unstable();
    assert_eq!([statuses[0].0, statuses[1].0, statuses[11].0], [200, 409, 409]);
    assert_eq!(outcomes(&events.rest().await), [statuses[0].1]);
}

#[tokio::test]
async fn a_budget_and_a_limit_on_turns_count_all_nodes() {
    let limits = "[limits]\nconcurrent_turns = 2\nturns_per_minute = 3\n[[limits.except]]\nwho = ['ana']\ntokens = 100";
    let (_services, nodes, upstream, _) = Services::with_upstream(limits).await;
    let send = async |node: &Greenroom| {
        reply(node.message(&node.create(json!({})).await, json!({"text": "hi"}))).await
    };
    let replies = join_all(nodes.iter().cycle().take(9).map(send)).await;
    assert_eq!(replies.iter().filter(|(status, _)| *status == 202).count(), 2, "{replies:?}");
    assert_eq!(nodes[2].get("/api/budgets").await["budgets"][0]["running"], 2);
    upstream.answer("1").await;
    upstream.answer("2").await;
    eventually(async || (nodes[1].get("/api/budgets").await["budgets"][0]["spent"] == 30).then_some(()))
        .await;
    assert_eq!(send(&nodes[0]).await.0, 202);
    assert_mentions(&send(&nodes[1]).await.1.to_string(), &["3 turns a minute"]);

    let ana = nodes[0].add_user("ana").await;
    let call = json!({"model": "sim", "messages": [{"role": "user", "content": "tokens=200 itl_ms=0"}]});
    assert_eq!(nodes[1].call_as(&ana, Method::POST, "/v1/chat/completions", call.clone()).await.0, 200);
    let error_body = nodes[2].call_as(&ana, Method::POST, "/v1/chat/completions", call).await.1;
    assert_mentions(&error_body.to_string(), &["100 tokens is used up"]);
}

#[tokio::test]
async fn max_concurrency_counts_all_nodes_and_a_dead_node_gives_its_places_back() {
    let upstream = Upstream::start().await;
    let config = provider("chat", &upstream.url) + "max_concurrency = 1";
    let (_services, [mut first, second, third]) = Services::with_three_nodes(&config).await;
    first.send(&first.create(json!({})).await, "first").await;
    let _held = upstream.begin("a").await;
    let mut waiting = Vec::new();
    for (node, text, position) in [(&second, "second", "number 1"), (&third, "third", "number 2")] {
        let events = waiting.push_mut(node.stream(&node.create(json!({})).await, text).await);
        assert_mentions(last(&events.through("queued").await)["text"].as_str().unwrap(), &[position]);
    }
    first.child.kill().await.unwrap();
    for text in ["second", "third"] {
        assert_eq!(upstream.answer("b").await.history(), [text]);
    }
}

#[tokio::test]
async fn a_change_to_people_shares_or_providers_holds_everywhere_once_it_is_acknowledged() {
    let (mut services, [first, second, third], _upstream, conversation) = Services::with_upstream("").await;
    for (name, has_bus) in [("ana", true), ("ben", false)] {
        let token = first.add_user(name).await;
        let events =
            || Events::open(third.request_as(&token, Method::GET, &format!("{conversation}/events")));
        first.share(&conversation, name, "viewer").await;
        let mut viewer = events().await;
        second.call_as(TOKEN, Method::DELETE, &format!("{conversation}/members/{name}"), Value::Null).await;
        assert_eq!(kinds(&viewer.rest().await), ["snapshot"]);

        first.share(&conversation, name, "viewer").await;
        let mut viewer = events().await;
        if !has_bus {
            services.nats.stop().await;
        }
        assert_eq!(
            second.call_as(TOKEN, Method::DELETE, &format!("/api/users/{name}"), Value::Null).await.0,
            204
        );
        assert_eq!(third.call_as(&token, Method::GET, "/api/me", Value::Null).await.0, 401);
        assert_eq!(kinds(&viewer.rest().await), ["snapshot"]);

        let path = format!("/api/providers/{name}");
        let added = Upstream::start().await;
        let settings = json!({"api": "chat", "base_url": added.url, "api_key": "added-key", "models": ["m"]});
        assert_eq!(first.call_as(TOKEN, Method::PUT, &path, settings).await.0, 204);
        third.send(&third.create(json!({"provider": name})).await, "hi").await;
        assert_eq!(added.answer("hello").await.headers["authorization"], "Bearer added-key");
        assert_eq!(second.call_as(TOKEN, Method::DELETE, &path, Value::Null).await.0, 204);
        assert_eq!(third.post("/api/conversations", json!({"provider": name})).await.0, 400);
    }
}

#[tokio::test]
async fn a_node_that_was_paused_honours_no_token_that_was_revoked_meanwhile() {
    let (_services, [first, second, _third]) = Services::with_three_nodes("").await;
    let ana = first.add_user("ana").await;
    signal(&second.child, Signal::STOP);
    let removed = first.call_as(TOKEN, Method::DELETE, "/api/users/ana", Value::Null).await.0;
    signal(&second.child, Signal::CONT);
    assert_eq!(removed, 204);
    assert_ne!(second.call_as(&ana, Method::GET, "/api/me", Value::Null).await.0, 200);
}

#[tokio::test]
async fn a_name_is_given_once_however_many_nodes_are_asked() {
    let (_services, nodes) = Services::with_three_nodes("").await;
    let add = |node| Greenroom::post(node, "/api/users", json!({"name": "ana", "role": "member"}));
    let mut statuses: Vec<_> =
        join_all(nodes.iter().map(add)).await.into_iter().map(|(status, _)| status).collect();
    statuses.sort_unstable();
    assert_eq!(statuses, [201, 409, 409]);
}
