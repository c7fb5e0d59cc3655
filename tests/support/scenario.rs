//! The scenario that every agent must pass, whether simulated or real, and the helpers for cards that it
//! uses.

use serde_json::{Value, json};

use super::{Events, Greenroom, answer, assert_mentions, joined, kinds, last};

/// The prompts that make one agent do each thing in the scenario. The agent is the provider `p`.
pub struct ScenarioPrompts {
    /// A prompt that gets a plain answer.
    pub hello: &'static str,
    /// What the answer to a second `hello` mentions, if the agent remembers the first.
    pub remembered: &'static str,
    /// A prompt that makes the agent ask to run `command`.
    pub approval: &'static str,
    pub command: &'static str,
    /// What the answer mentions only if the command ran.
    pub ran: &'static str,
    /// A prompt whose answer begins and then does not end.
    pub stall: &'static str,
    /// A prompt whose turn fails.
    pub failure: &'static str,
    /// A prompt that makes the agent ask a question, the reply to give, and what its answer then mentions.
    pub question: Option<[&'static str; 3]>,
}

impl Greenroom {
    /// The cards that wait for the owner.
    pub async fn pending(&self) -> Vec<Value> {
        self.get("/api/pending").await["pending"].as_array().unwrap().clone()
    }

    /// Posts a decision or a reply for `card`, and returns the status and the body.
    pub async fn settle(&self, card: &Value, body: Value) -> (u16, Value) {
        self.post(&format!("/api/pending/{}", card["id"].as_str().unwrap()), body).await
    }

    /// Decides an approval, and asserts that the decision is accepted.
    pub async fn decide(&self, card: &Value, decision: &str) {
        let (status, body) = self.settle(card, json!({"decision": decision})).await;
        assert_eq!(status, 200, "{body}");
    }

    /// Starts a turn, and follows it up to its first card.
    pub async fn until_card(&self, conversation: &str, text: &str) -> (Events, Value) {
        let mut events = self.stream(conversation, text).await;
        let card = events.card().await;
        (events, card)
    }
}

impl Events {
    /// Reads up to the next card, and returns that card.
    pub async fn card(&mut self) -> Value {
        last(&self.through("pending").await)["pending"].clone()
    }
}

/// Asserts that the turn ended well, and returns the text of its answer.
#[track_caller]
pub fn done_text(events: &[Value]) -> &str {
    assert_eq!(last(events)["type"], "done", "{}", last(events));
    answer(events)["text"].as_str().unwrap()
}

/// The outcome of each `settled` event.
pub fn outcomes(events: &[Value]) -> Vec<&str> {
    events.iter().filter_map(|event| event["outcome"].as_str()).collect()
}

/// Runs the scenario, and returns the path of its conversation. The first message there is `scenario_prompts.hello`.
pub async fn play_scenario(server: &mut Greenroom, scenario_prompts: &ScenarioPrompts) -> String {
    let conversation = server.create(json!({})).await;
    let first = server.turn(&conversation, scenario_prompts.hello).await;
    assert_eq!(joined(&first, "delta").trim(), done_text(&first).trim());
    assert!(answer(&first)["usage"]["output_tokens"].as_u64() > Some(0));
    let session = server.get(&conversation).await["agent_session"].clone();
    assert!(session["id"].is_string());

    server.restart().await;
    assert_mentions(
        done_text(&server.turn(&conversation, scenario_prompts.hello).await),
        &[scenario_prompts.remembered],
    );

    for (decision, runs) in [("once", true), ("deny", false)] {
        let (mut events, card) = server.until_card(&conversation, scenario_prompts.approval).await;
        assert_mentions(card["text"].as_str().unwrap(), &[scenario_prompts.command]);
        assert_eq!(server.pending().await, std::slice::from_ref(&card));
        assert_eq!(server.get(&conversation).await["pending"][0], card);
        server.decide(&card, decision).await;
        let events = events.rest().await;
        assert_eq!(
            (outcomes(&events), done_text(&events).contains(scenario_prompts.ran)),
            (vec![decision], runs),
            "{events:?}"
        );
        assert_eq!(answer(&events)["tools"][0]["status"], if runs { "completed" } else { "failed" });
    }

    let cancel = format!("{conversation}/cancel");
    let (mut events, stale) = server.until_card(&conversation, scenario_prompts.approval).await;
    server.post(&cancel, json!({})).await;
    assert!(server.pending().await.is_empty());
    assert!(kinds(&events.rest().await).ends_with(&["settled", "cancelled"]));

    let (_events, crashed) = server.until_card(&conversation, scenario_prompts.approval).await;
    server.restart().await;
    assert!(server.pending().await.is_empty());

    // Late decisions on the cancelled card and on the card from before the crash must not affect this card.
    let (mut events, card) = server.until_card(&conversation, scenario_prompts.approval).await;
    for old in [stale, crashed] {
        assert_eq!(server.settle(&old, json!({"decision": "deny"})).await.0, 409);
    }
    server.decide(&card, "session").await;
    assert_mentions(done_text(&events.rest().await), &[scenario_prompts.ran]);
    let granted = server.turn(&conversation, scenario_prompts.approval).await;
    assert_mentions(done_text(&granted), &[scenario_prompts.ran]);
    assert!(!kinds(&granted).contains(&"pending"));

    let mut events = server.stream(&conversation, scenario_prompts.stall).await;
    events.through("delta").await;
    server.post(&cancel, json!({})).await;
    assert_eq!(last(&events.rest().await)["type"], "cancelled");
    assert_eq!(last(&server.turn(&conversation, scenario_prompts.failure).await)["type"], "failed");
    done_text(&server.turn(&conversation, scenario_prompts.hello).await);

    if let Some([prompt, reply, mentioned]) = scenario_prompts.question {
        let mut events = server.follow(&conversation, None).await;
        let turn = server.send(&conversation, prompt).await;
        let card = events.card().await;
        assert_eq!((&card["kind"], card["choices"].as_array().unwrap().len()), (&json!("clarification"), 2));
        assert_mentions(card["text"].as_str().unwrap(), &["Which colour?"]);
        let (status, accepted) = server.settle(&card, json!({"answer": reply})).await;
        assert_eq!(status, 200, "{accepted}");
        let turn = if accepted["turn"].is_null() { turn } else { accepted["turn"].clone() };
        let mut ended = events.through("done").await;
        if last(&ended)["turn"] != turn {
            ended = events.through("done").await;
        }
        assert_mentions(done_text(&ended), &[mentioned]);
    }
    assert_eq!(server.get(&conversation).await["agent_session"], session);
    conversation
}
