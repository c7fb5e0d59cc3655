//! What happens when one node or service fails. The first node of each test hosts the conversation.

use futures_util::future::join_all;
use reqwest::Method;
use rustix::process::Signal;
use serde_json::json;

use crate::services::{NetworkLink, Services};
use crate::support::*;

#[tokio::test]
async fn after_a_node_is_killed_its_answer_is_interrupted_its_queue_runs_and_viewers_catch_up() {
    let (_services, [mut host, second, third], upstream, conversation) = Services::with_upstream("").await;
    let mut subscriber = third.follow(&conversation, None).await;
    let mut first = second.stream(&conversation, "one").await;
    let _interrupted = upstream.begin("so far").await;
    let mut queued = third.stream(&conversation, "two").await;
    host.until_checkpoints(1).await;
    host.child.kill().await.unwrap();

    // A message that is sent now waits for the next host, instead of failing.
    second.send(&conversation, "three").await;
    assert_eq!(upstream.answer("2").await.history(), ["one", "so far", "two"]);
    let mut running = upstream.begin("3").await;
    assert_eq!(answer(&first.rest().await)["status"], "interrupted");
    assert_eq!(kinds(&queued.rest().await), ["queued", "started", "delta", "done"]);
    subscriber.through("snapshot").await;
    assert_eq!(
        last(&subscriber.through("snapshot").await)["conversation"]["messages"][1]["status"],
        "interrupted"
    );
    running.finish("stop").await;
    while done_text(&subscriber.through("done").await) != "3" {}
    let expected = ["done: one", "interrupted: so far", "done: two", "done: 2", "done: three", "done: 3"];
    assert_eq!(third.transcript(&conversation).await, expected);
}

#[tokio::test]
async fn a_node_that_comes_back_from_a_pause_stores_nothing_sends_nothing_and_serves_again() {
    let (_services, [host, second, _third], upstream, conversation) = Services::with_upstream("").await;
    let mut own_events = host.stream(&conversation, "one").await;
    let mut stale = upstream.begin("so far").await;
    host.send(&conversation, "two").await;
    host.until_checkpoints(1).await;
    signal(&host.child, Signal::STOP);
    stale.say(" and more").await;
    stale.finish("stop").await;
    let taken_over = upstream.answer("2").await;
    signal(&host.child, Signal::CONT);
    assert_eq!(taken_over.history(), ["one", "so far", "two"]);

    assert_eq!(answer(&own_events.rest().await)["status"], "interrupted");
    host.until_ready(true).await;
    let (exchange, _) = upstream.serve(host.message(&conversation, json!({"text": "three"})), "3").await;
    assert_eq!(exchange.history(), ["one", "so far", "two", "2", "three"]);
    assert_eq!(second.transcript(&conversation).await[1], "interrupted: so far");
}

#[tokio::test]
async fn a_dead_nodes_approval_is_withdrawn_and_its_agent_session_goes_on_with_its_title() {
    let (_services, [mut host, second, third], _sim, conversation) = Services::with_agent("opencode").await;
    second.turn(&conversation, "the first line").await;
    let (mut events, stale) = second.until_card(&conversation, "approve=1 tokens=1").await;
    host.child.kill().await.unwrap();
    assert_eq!(answer(&events.rest().await)["status"], "interrupted");
    assert!(third.pending().await.is_empty());
    assert_eq!(third.settle(&stale, json!({"decision": "once"})).await.0, 409);
    third.turn(&conversation, "tokens=1").await;
    assert_mentions(
        done_text(&second.turn(&conversation, "hello").await),
        &["Turn 4", "greenroom: the first line"],
    );
}

#[tokio::test]
async fn a_question_that_outlives_its_turn_outlives_its_node_too() {
    let (_services, [mut host, second, third], _sim, conversation) = Services::with_agent("squilla").await;
    let (mut events, card) = second.until_card(&conversation, "ask=1").await;
    events.rest().await;
    signal(&host.child, Signal::TERM);
    assert!(host.exited().await.success());
    let (status, accepted) = third.settle(&card, json!({"answer": "blue"})).await;
    assert!(status == 200 && accepted["turn"].is_string(), "{accepted}");
}

#[tokio::test]
async fn a_node_that_is_stopping_finishes_its_turn_and_hands_over_the_rest() {
    let (_services, [mut host, second, third], upstream, conversation) = Services::with_upstream("").await;
    let idle = host.create(json!({"provider": "sim"})).await;
    let mut subscriber = third.follow(&conversation, None).await;
    let mut first = second.stream(&conversation, "one").await;
    let mut exchange = upstream.begin("1").await;
    signal(&host.child, Signal::TERM);
    host.until_ready(false).await;
    assert_eq!(host.health("").await, 200);

    assert_eq!(done_text(&host.turn(&idle, "tokens=1").await), "t1.");
    let mut queued = host.stream(&conversation, "two").await;
    exchange.finish("stop").await;
    assert_eq!(done_text(&first.rest().await), "1");
    upstream.answer("2").await;
    assert_eq!(kinds(&queued.rest().await), ["queued", "started", "delta", "done"]);
    assert!(host.exited().await.success());
    subscriber.through("done").await;
    assert_eq!(kinds(&subscriber.through("done").await), ["started", "delta", "done"]);
}

#[tokio::test]
async fn an_outage_of_either_service_gives_503s_that_name_it_and_a_turn_survives_it() {
    let (mut services, [host, second, _third], upstream, conversation) = Services::with_upstream("").await;
    for (service, name) in [(&mut services.nats, "NATS"), (&mut services.postgres, "PostgreSQL")] {
        let mut events = second.stream(&conversation, "hi").await;
        let mut exchange = upstream.begin("before").await;
        let mut seen = events.through("delta").await;
        service.stop().await;
        second.until_ready(false).await;
        assert_eq!(second.health("").await, 200);
        let refused = soon(second.message(&conversation, json!({"text": "lost"})).send()).await.unwrap();
        assert!(refused.status() == 503 && refused.headers().contains_key("retry-after"));
        assert_mentions(&refused.text().await.unwrap(), &[name]);
        exchange.say(" during").await;
        exchange.finish("stop").await;

        service.start().await;
        seen.extend(events.rest().await);
        assert_eq!([&joined(&seen, "delta"), done_text(&seen)], ["before during"; 2]);
        tokio::join!(host.until_ready(true), second.until_ready(true));
    }
    assert_eq!(second.transcript(&conversation).await, ["done: hi", "done: before during"].repeat(2));
    assert_eq!(second.get("/api/usage").await["usage"][0]["turns"], 2);
}

/// Starts two nodes and a fake provider. The first node hosts the conversation, and reaches the service whose
/// URL is in `variable` through a link that can be cut.
async fn with_cuttable_link(
    services: &Services,
    variable: &'static str,
) -> (NetworkLink, [Greenroom; 2], Upstream, String) {
    let service = if variable == STORE_URL { &services.postgres } else { &services.nats };
    let link = NetworkLink::to(service).await;
    let upstream = Upstream::start().await;
    let mut variables = services.variables();
    variables
        .insert(variable, service.url().replace(&format!(":{}", service.port), &format!(":{}", link.port)));
    let config = provider("chat", &upstream.url);
    let nodes = [
        Greenroom::start_with(&config, variables).await,
        Greenroom::start_with(&config, services.variables()).await,
    ];
    let conversation = nodes[0].create(json!({})).await;
    (link, nodes, upstream, conversation)
}

#[tokio::test]
async fn a_node_that_is_cut_off_from_the_store_shows_nothing_sends_its_viewers_away_and_heals() {
    let services = Services::start().await;
    let (link, [host, other], upstream, conversation) = with_cuttable_link(&services, STORE_URL).await;
    let ana = other.add_user("ana").await;
    other.share(&conversation, "ana", "viewer").await;
    let mut subscriber =
        Events::open(host.request_as(&ana, Method::GET, &format!("{conversation}/events"))).await;
    host.send(&conversation, "one").await;
    let mut exchange = upstream.begin("public").await;
    subscriber.through("delta").await;

    link.set_connected(false);
    let stuck = join_all((0..12).map(|_| reply(host.request(Method::GET, "/api/conversations"))));
    let (replies, removed) =
        tokio::join!(stuck, other.call_as(TOKEN, Method::DELETE, "/api/users/ana", json!({})));
    assert!(removed.0 == 204 && replies.iter().all(|(status, _)| *status == 503));
    exchange.say(" private").await;
    assert_eq!(subscriber.rest().await.len(), 0);

    link.set_connected(true);
    exchange.until_closed().await;
    host.until_ready(true).await;
    let (_, events) = upstream.serve(host.message(&conversation, json!({"text": "two"})), "2").await;
    assert_eq!(done_text(&events), "2");
}

#[tokio::test]
async fn a_node_that_is_cut_off_from_the_bus_lets_others_host_its_conversations() {
    let services = Services::start().await;
    let (link, [host, other], upstream, conversation) = with_cuttable_link(&services, NATS_URL).await;
    let mut subscriber = host.follow(&conversation, None).await;
    link.set_connected(false);
    host.until_hosting(0).await;
    upstream.serve(other.message(&conversation, json!({"text": "one"})), "1").await;
    link.set_connected(true);
    assert_eq!(done_text(&subscriber.through("done").await), "1");
}
