//! Approvals and questions: who wins, what is granted, and what is recorded.

use reqwest::Method;
use serde_json::{Value, json};

use crate::agents::{Simulated, on_each};
use crate::support::*;

const APPROVE: &str = "approve=1 tokens=1";

#[tokio::test]
async fn the_first_answer_wins_and_later_ones_learn_who_gave_it() {
    let Simulated { server, .. } = &mut Simulated::start("opencode", "").await;
    let conversation = server.create(json!({})).await;
    let (mut events, card) = server.until_card(&conversation, APPROVE).await;
    assert_eq!(card["choices"], json!(["once", "session", "always", "deny"]));
    assert!(card["deadline"].as_u64() > server.get(&conversation).await["updated_at"].as_u64());
    for wrong in [json!({}), json!({"answer": "yes"}), json!({"decision": "maybe"})] {
        assert_eq!(server.settle(&card, wrong).await.0, 400);
    }

    let decisions = ["once", "deny"].repeat(6);
    let replies = futures_util::future::join_all(
        decisions.iter().map(|d| server.settle(&card, json!({"decision": d}))),
    )
    .await;
    let winners: Vec<_> = decisions.iter().zip(&replies).filter(|(_, (status, _))| *status == 200).collect();
    let [(&winner, _)] = winners[..] else { panic!("{replies:?}") };
    let events = events.rest().await;
    assert_eq!((outcomes(&events), done_text(&events).contains("allowed")), (vec![winner], winner == "once"));

    server.restart().await;
    let (status, late) = server.settle(&card, json!({"decision": "deny"})).await;
    assert_eq!(json!([status, late["error"]["outcome"], late["error"]["by"]]), json!([409, winner, "owner"]));
    let record = &server.get("/api/decisions").await["decisions"];
    assert_eq!(
        json!([record[0]["request"], record[0]["outcome"], record[0]["by"], record[1]]),
        json!([card, winner, "owner", null])
    );
}

#[tokio::test]
async fn several_requests_wait_at_once_and_each_answer_settles_its_own() {
    on_each(&["opencode", "squilla", "bridge", "acp"], async |api| {
        let Simulated { server, .. } = &Simulated::start(api, "").await;
        let (mut events, _) = server.until_card(&server.create(json!({})).await, "approve=2 tokens=1").await;
        events.card().await;
        let cards = server.pending().await;
        let commands: Vec<_> =
            cards.iter().filter_map(|card| card["text"].as_str()?.lines().next()).collect();
        assert_eq!(commands, ["rm scratch-1", "rm scratch-2"]);
        server.decide(&cards[1], "once").await;
        server.decide(&cards[0], "deny").await;
        assert_eq!(done_text(&events.rest().await), "Command 1 was denied. Command 2 was allowed. t1.");
    })
    .await;
}

#[tokio::test]
async fn hermes_requests_are_shown_one_at_a_time_since_it_ignores_ids() {
    let Simulated { server, .. } = &Simulated::start("runs", "").await;
    let (mut events, first) = server.until_card(&server.create(json!({})).await, "approve=2 tokens=1").await;
    assert_eq!((&first["text"], server.pending().await.len()), (&json!("rm scratch-1"), 1));
    server.decide(&first, "once").await;
    let second = events.card().await;
    assert_eq!(server.settle(&first, json!({"decision": "once"})).await.0, 409);
    server.decide(&second, "deny").await;
    assert_eq!(done_text(&events.rest().await), "Command 1 was allowed. Command 2 was denied. t1.");
}

#[tokio::test]
async fn a_grant_covers_one_exact_command_where_it_was_given_until_it_is_revoked() {
    let Simulated { server, .. } = &mut Simulated::start("bridge", "").await;
    let here = server.create(json!({})).await;
    let there = server.create(json!({})).await;
    // Starts a turn, decides its only card, and returns its command.
    let decide_only_card = async |server: &Greenroom, conversation, prompt, decision| {
        let (mut events, card) = server.until_card(conversation, prompt).await;
        server.decide(&card, decision).await;
        assert_eq!(outcomes(&events.rest().await), [decision]);
        card["text"].clone()
    };
    decide_only_card(server, &here, APPROVE, "session").await;
    assert_eq!(decide_only_card(server, &here, "approve=2 tokens=1", "deny").await, "rm scratch-2");
    decide_only_card(server, &there, APPROVE, "always").await;

    server.restart().await;
    let elsewhere = server.create(json!({})).await;
    assert_mentions(&joined(&server.turn(&elsewhere, APPROVE).await, "notice"), &["grant", "rm scratch-1"]);
    let grants = server.get("/api/grants").await["grants"].clone();
    assert_eq!(server.get("/api/decisions").await["decisions"][0]["grant"], grants[1]["id"]);
    assert_eq!((&grants[1]["command"], &grants[1]["conversation"]), (&json!("rm scratch-1"), &Value::Null));

    let revoke = format!("/api/grants/{}", grants[1]["id"].as_str().unwrap());
    assert_eq!(reply(server.request(Method::DELETE, &revoke)).await.0, 204);
    decide_only_card(server, &elsewhere, APPROVE, "deny").await;
    reply(server.request(Method::DELETE, &here)).await;
    assert_eq!(server.get("/api/grants").await["grants"], json!([]));
}

#[tokio::test]
async fn an_answer_given_in_the_agents_own_interface_withdraws_the_card() {
    let simulated = Simulated::start("opencode", "").await;
    let (mut events, card) =
        simulated.server.until_card(&simulated.server.create(json!({})).await, "approve=1 fail=stall").await;
    let theirs = reply(http().get(format!("{}/permission", simulated.url))).await.1[0]["id"].clone();
    reply(
        http()
            .post(format!("{}/permission/{}/reply", simulated.url, theirs.as_str().unwrap()))
            .json(&json!({"reply": "once"})),
    )
    .await;
    assert_eq!(outcomes(&events.through("settled").await), ["withdrawn"]);
    assert_eq!(simulated.server.settle(&card, json!({"decision": "deny"})).await.0, 409);
}

#[tokio::test]
async fn deleting_a_conversation_or_stopping_the_server_withdraws_its_cards_and_stops_its_run() {
    let mut simulated = Simulated::start("opencode", "").await;
    let waiting =
        async || reply(http().get(format!("{}/permission", simulated.url))).await.1.as_array().unwrap().len();
    let conversation = simulated.server.create(json!({})).await;
    let _turn = simulated.server.until_card(&conversation, APPROVE).await;
    reply(simulated.server.request(Method::DELETE, &conversation)).await;
    assert!(simulated.server.pending().await.is_empty());
    eventually(async || (waiting().await == 0).then_some(())).await;

    let (mut events, _) =
        simulated.server.until_card(&simulated.server.create(json!({})).await, APPROVE).await;
    signal(&simulated.server.child, rustix::process::Signal::TERM);
    signal(&simulated.server.child, rustix::process::Signal::INT);
    assert_eq!(kinds(&events.rest().await), ["settled", "failed"]);
    assert!(simulated.server.exited().await.success());
    assert_eq!(waiting().await, 0);
}

#[tokio::test]
async fn a_question_that_outlives_its_turn_survives_a_restart_and_its_answer_starts_a_turn() {
    let Simulated { server, .. } = &mut Simulated::start("squilla", "").await;
    let conversation = server.create(json!({})).await;
    assert!(kinds(&server.turn(&conversation, "ask=1 tokens=1").await).ends_with(&["pending", "done"]));
    server.restart().await;

    let mut events = server.follow(&conversation, None).await;
    let card = events.next().await["conversation"]["pending"][0].clone();
    let (_, accepted) = server.settle(&card, json!({"answer": {"colour": "red ask=1"}})).await;
    let events = events.through("done").await;
    assert_eq!((outcomes(&events), &last(&events)["turn"]), (vec!["answered"], &accepted["turn"]));
    assert_eq!(server.transcript(&conversation).await[2], "done: red ask=1");

    // The agent takes any message as the answer to the question that it has just asked again.
    assert_eq!(server.pending().await.len(), 1);
    server.turn(&conversation, "tokens=1").await;
    assert!(server.pending().await.is_empty());
}
