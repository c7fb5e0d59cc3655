//! An answer keeps its parts in order: in events, in the store and in exports.

use reqwest::Method;
use serde_json::{Value, json};

use crate::agents::{APIS, Simulated, on_each};
use crate::support::*;

/// Builds the `parts` of an answer from its events, by the rules that the API documents.
fn parts_from_events(events: &[Value]) -> Value {
    let mut parts: Vec<Value> = Vec::new();
    for event in events {
        let part = match event["type"].as_str().unwrap() {
            "delta" => json!({"type": "text", "text": event["text"]}),
            "reasoning" => json!({"type": "reasoning", "text": event["text"]}),
            "tool" => json!({"type": "tool", "id": event["id"]}),
            "notice" if event["stored"] == true => json!({"type": "notice", "text": event["text"]}),
            _ => continue,
        };
        let is_streamed = part["type"] == "text" || part["type"] == "reasoning";
        if is_streamed && let Some(last) = parts.last_mut().filter(|last| last["type"] == part["type"]) {
            last["text"] = json!([last["text"].as_str().unwrap(), part["text"].as_str().unwrap()].concat());
        } else if is_streamed || !parts.contains(&part) {
            parts.push(part);
        }
    }
    parts.into()
}

fn part_types(answer: &Value) -> Vec<&str> {
    answer["parts"].as_array().unwrap().iter().map(|part| part["type"].as_str().unwrap()).collect()
}

async fn stored_answer(server: &Greenroom, conversation: &str) -> Value {
    last(server.get(conversation).await["messages"].as_array().unwrap()).clone()
}

async fn markdown_export(server: &Greenroom, conversation: &str) -> String {
    let response = server.request(Method::GET, &format!("{conversation}/export")).send().await.unwrap();
    response.text().await.unwrap()
}

#[tokio::test]
async fn the_events_build_the_parts_that_are_stored_and_exported() {
    on_each(&APIS, async |api| {
        let Simulated { server, .. } = &mut Simulated::start(api, "").await;
        let conversation = server.create(json!({})).await;
        let events = server.turn(&conversation, "tool=2 reasoning=2 tokens=3").await;
        assert_eq!(answer(&events)["parts"], parts_from_events(&events), "{api}");
        assert!(part_types(answer(&events)).ends_with(&["text"]), "{api}");

        server.restart().await;
        assert_eq!(stored_answer(server, &conversation).await, *answer(&events), "{api}");
        let export = server.get(&format!("{conversation}/export?format=json")).await;
        assert_eq!(export["messages"][1], *answer(&events), "{api}");
    })
    .await;
}

#[tokio::test]
async fn a_plain_answer_has_no_list_of_parts() {
    let server = Greenroom::start("").await;
    let events = server.turn(&server.create(json!({})).await, "reasoning=2 tokens=2").await;
    for field in ["parts", "notices", "tools"] {
        assert_eq!(answer(&events).get(field), None);
    }
}

#[tokio::test]
async fn each_step_says_who_or_what_decided_it() {
    let rules = "approvals = { deny = [\"rm scratch-2\"] }";
    on_each(&APIS, async |api| {
        let Simulated { server, .. } = &mut Simulated::start(api, rules).await;
        let name = server.get("/api/me").await["name"].take();
        let conversation = server.create(json!({})).await;
        let (mut events, card) = server.until_card(&conversation, "approve=2 tokens=1").await;
        server.decide(&card, "session").await;
        let events = events.rest().await;
        let by_person = json!({"outcome": "session", "by": "owner", "by_name": name});
        let by_rule = json!({"outcome": "deny", "by": null, "rule": "rm scratch-2"});
        assert!(
            events.iter().any(|event| event["type"] == "tool" && event["decision"] == by_person),
            "{api}"
        );

        server.restart().await;
        let steps = stored_answer(server, &conversation).await["tools"].take();
        let decisions: Vec<_> = steps.as_array().unwrap().iter().map(|step| &step["decision"]).collect();
        assert!(
            decisions.len() == 2 && decisions.contains(&&by_person) && decisions.contains(&&by_rule),
            "{api}: {steps}"
        );

        let granted = server.turn(&conversation, "approve=1 tokens=1").await;
        assert!(answer(&granted)["tools"][0]["decision"]["grant"].is_string(), "{api}: {}", answer(&granted));
        let by_name = format!("allowed for this conversation, by ` {} `", name.as_str().unwrap());
        let expected = [&by_name, "denied, by the rule ` rm scratch-2 `", "by an earlier grant"];
        assert_mentions(&markdown_export(server, &conversation).await, &expected);
    })
    .await;
}

#[tokio::test]
async fn an_expired_card_leaves_a_notice_in_the_answer() {
    let Simulated { server, .. } = &mut Simulated::start("opencode", "approval_seconds = 1").await;
    let conversation = server.create(json!({})).await;
    server.turn(&conversation, "approve=1 tokens=1").await;
    server.restart().await;
    let answer = stored_answer(server, &conversation).await;
    assert_eq!(answer["tools"][0]["decision"], json!({"outcome": "expired", "by": null}));
    assert!(part_types(&answer).starts_with(&["tool", "notice"]), "{answer}");
    assert_mentions(
        answer["notices"][0]["text"].as_str().unwrap(),
        &["Nobody decided in time", "rm scratch-1"],
    );
}

#[tokio::test]
async fn a_decision_and_a_withdrawal_outlast_kill_9() {
    let Simulated { server, .. } = &mut Simulated::start("opencode", "").await;
    let conversation = server.create(json!({})).await;
    let (mut events, first) = server.until_card(&conversation, "approve=2 tokens=1").await;
    events.card().await;
    server.decide(&first, "once").await;
    server.restart().await;

    let answer = stored_answer(server, &conversation).await;
    assert_eq!(answer["status"], "interrupted");
    // The two cards open together, so either step may be the one that was allowed.
    let steps = answer["tools"].as_array().unwrap();
    assert_eq!(steps.len(), 2);
    for step in steps {
        let was_allowed = first["text"].as_str().unwrap().contains(step["preview"].as_str().unwrap());
        assert_eq!(step["decision"]["outcome"], if was_allowed { "once" } else { "withdrawn" });
    }
}

#[tokio::test]
async fn the_reply_to_a_question_that_outlived_its_turn_joins_the_stored_answer() {
    let Simulated { server, .. } = &mut Simulated::start("squilla", "").await;
    let conversation = server.create(json!({})).await;
    server.turn(&conversation, "ask=1 tokens=1").await;
    server.restart().await;
    let card = server.pending().await.remove(0);
    assert_eq!(server.settle(&card, json!({"answer": "red"})).await.0, 200);
    server.restart().await;

    let steps = server.get(&conversation).await["messages"][1]["tools"].take();
    let step = steps.as_array().unwrap().iter().find(|step| step["decision"].is_object()).unwrap();
    assert_eq!(step["decision"]["outcome"], "answered");
    assert_mentions(step["result"].as_str().unwrap(), &["red"]);
}

#[tokio::test]
async fn an_attachment_that_the_model_never_got_is_noted_after_a_restart_and_in_exports() {
    let Simulated { server, .. } = &mut Simulated::start("opencode", "").await;
    let conversation = server.create(json!({})).await;
    let message = json!({"text": "tokens=1", "images": ["https://example.com/chart.png"]});
    Events::open(server.message(&conversation, message)).await.rest().await;
    server.restart().await;

    let answer = stored_answer(server, &conversation).await;
    assert_eq!(part_types(&answer), ["notice", "text"]);
    assert_mentions(answer["notices"][0]["text"].as_str().unwrap(), &["1 image was left out"]);
    assert_mentions(&markdown_export(server, &conversation).await, &["*Notice:* ` 1 image was left out"]);
}

#[tokio::test]
async fn a_step_can_be_read_while_its_turn_runs() {
    let Simulated { server, .. } = &Simulated::start("opencode", "").await;
    let conversation = server.create(json!({})).await;
    let mut events = server.stream(&conversation, "tool=1 exit=1 tokens=2 fail=stall after=1").await;
    events.through("delta").await;
    let answer = stored_answer(server, &conversation).await;
    let steps = format!("{conversation}/messages/{}/tools", answer["id"].as_str().unwrap());
    let step = server.get(&format!("{steps}/{}", answer["tools"][0]["id"].as_str().unwrap())).await;
    assert_eq!(step, answer["tools"][0]);
    assert_eq!(step["status"], "failed");
    assert_mentions(step["result"].as_str().unwrap(), &["FAILED"]);
    assert_eq!(reply(server.request(Method::GET, &format!("{steps}/other"))).await.0, 404);
}

#[tokio::test]
async fn a_long_result_is_cut_in_pages_and_whole_at_its_route_and_in_exports() {
    let mut server = Greenroom::start("").await;
    let conversation = server.create(json!({})).await;
    let events = server.turn(&conversation, "tokens=1").await;
    let id = answer(&events)["id"].as_str().unwrap();

    // The simulator has no long output, so the step is put into the stored answer.
    let result = format!("start{}end", "x".repeat(100_000));
    let mut database = server.database().await;
    let select = sqlx::query_scalar::<_, String>("SELECT body FROM messages WHERE id = $1").bind(id);
    let mut body: Value = select.fetch_one(&mut database).await.unwrap().parse().unwrap();
    let step = json!({"type": "tool", "id": "a/b 1", "name": "shell", "status": "completed", "preview": "", "result": result});
    body["parts"].as_array_mut().unwrap().push(step);
    let update = sqlx::query("UPDATE messages SET body = $1 WHERE id = $2").bind(body.to_string()).bind(id);
    update.execute(&mut database).await.unwrap();
    server.restart().await;

    let cut = stored_answer(&server, &conversation).await["tools"][0].take();
    assert!(cut["result_cut"] == true && cut["result"].as_str().unwrap().len() <= 16 << 10);
    let whole = server.get(&format!("{conversation}/messages/{id}/tools/a%2Fb%201")).await;
    assert!(whole["result"] == result && whole.get("result_cut").is_none());
    let export = server.get(&format!("{conversation}/export?format=json")).await;
    assert!(export["messages"][1]["tools"][0] == whole);
    assert!(markdown_export(&server, &conversation).await.contains(&result));
}
