//! Puts cards and their decisions on the steps of an answer.
//!
//! A card belongs to the step that the agent named. It gets a step of its own, with the card's id, if the agent named
//! none or if that step already has another card. Recording the same thing twice changes nothing, so a decision can
//! be taken from the relay's first report, from its last, and from the store after a crash.
//!
//! A card's `ask` field is its `CardContent`, and `CardSubject::Clarification` is a question. In a `Decision`,
//! `request` is the card and `answer` is the person's reply.
//!
//! A `Draft` is the answer that is being changed, and `emit` takes the events that tell subscribers of the change.

use std::sync::Arc;

use serde_json::json;

use super::draft::Draft;
use crate::model::{
    Action, CardSubject, Decision, Event, Pending, Settlement, StepDecision, StepRecord, ToolStatus,
    ToolStep, shorten,
};

/// The name of the step that stands for an agent's question.
const QUESTION_STEP: &str = "question";
/// The most characters of a card that the preview of its step has.
const PREVIEW_LIMIT: usize = 500;
/// The most characters of a card that a notice quotes.
const QUOTE_LIMIT: usize = 200;

/// A decision, with the name of the person who made it.
pub struct NamedDecision<'a> {
    pub decision: &'a Decision,
    pub decider_name: Option<Arc<str>>,
}

/// Gives a question its step as soon as it is asked. An approval changes no step until it is decided.
pub fn record_opened(draft: &mut Draft, card: &Pending, emit: impl FnMut(Event)) {
    if let CardSubject::Clarification { .. } = card.ask.subject {
        put_if_changed(draft, step_of(draft, card), emit);
    }
}

/// Puts a decision on the step of its card. An expiry also leaves a notice.
pub fn record_decision(draft: &mut Draft, named: &NamedDecision, mut emit: impl FnMut(Event)) {
    let Decision { request: card, outcome, by, grant, rule, answer: reply, .. } = named.decision;
    let mut record = step_of(draft, card);
    let earlier_outcome = record.decision.as_ref().map(|earlier| earlier.outcome);
    record.decision = Some(StepDecision {
        outcome: *outcome,
        by: by.clone(),
        by_name: named.decider_name.as_deref().map(String::from),
        rule: rule.clone(),
        grant: *grant,
    });
    if record.step.result.is_none() {
        record.step.result = reply.clone();
    }
    if is_own_step(&record, card) {
        // No agent will report on this step, so the decision is all that happens to it.
        record.step.status = match outcome {
            // Allowed once, for this conversation or for all of them, or else a question that got its reply.
            Settlement::Once | Settlement::Session | Settlement::Always | Settlement::Answered => {
                ToolStatus::Completed
            }
            Settlement::Deny | Settlement::Expired => ToolStatus::Failed,
            Settlement::Withdrawn => ToolStatus::Stopped,
        };
    }
    put_if_changed(draft, record, &mut emit);

    if *outcome == Settlement::Expired && earlier_outcome != Some(Settlement::Expired) {
        draft.add_notice(&expiry_notice(card), emit);
    }
}

/// Takes a decision off its step, because it never reached the agent and the card waits again.
pub fn retract_decision(draft: &mut Draft, card: &Pending, emit: impl FnMut(Event)) {
    let mut record = step_of(draft, card);
    let Some(retracted) = record.decision.take() else { return };
    if retracted.outcome == Settlement::Answered {
        record.step.result = None;
    }
    if is_own_step(&record, card) {
        record.step.status = ToolStatus::Running;
    }
    draft.put_step(record, emit);
}

/// Returns what to tell subscribers of a decision by a rule or a grant, for which they saw no card.
pub fn describe_automatic(decision: &Decision) -> Option<String> {
    let content = &decision.request.ask;
    if let Some(rule) = &decision.rule {
        let outcome = decision.outcome.describe();
        return Some(format!("By the rule {rule:?}, {outcome}: {}", shorten(&content.text, QUOTE_LIMIT)));
    }
    if decision.grant.is_some()
        && let CardSubject::Approval { command: Some(command), .. } = &content.subject
    {
        return Some(format!("Allowed by an earlier grant: {}", shorten(&command.to_string(), QUOTE_LIMIT)));
    }
    None
}

fn expiry_notice(card: &Pending) -> String {
    let quote = preview(card, QUOTE_LIMIT);
    match card.ask.subject {
        CardSubject::Approval { .. } => format!("Nobody decided in time, so this was not allowed: {quote}"),
        CardSubject::Clarification { .. } => format!("Nobody replied in time to this question: {quote}"),
    }
}

/// Returns a copy of the step that `card` belongs to, or a new step if the draft has none for it.
fn step_of(draft: &Draft, card: &Pending) -> StepRecord {
    let own_id = card.id.to_string();
    let is_free =
        |id: &&String| draft.step(id).and_then(|record| record.card).is_none_or(|other| other == card.id);
    let id = card.ask.step.as_ref().filter(is_free).unwrap_or(&own_id);
    match draft.step(id) {
        Some(known) => StepRecord { card: Some(card.id), ..known.clone() },
        None => StepRecord { step: new_step(id, card), card: Some(card.id), decision: None },
    }
}

/// Returns whether the step was made for the card, and is not one that the agent named.
fn is_own_step(record: &StepRecord, card: &Pending) -> bool {
    card.ask.step.as_ref() != Some(&record.step.id)
}

/// Describes a step from its card, for a step that the agent has not reported.
fn new_step(id: &str, card: &Pending) -> ToolStep {
    let name = match &card.ask.subject {
        CardSubject::Approval { tool, .. } => tool,
        CardSubject::Clarification { .. } => QUESTION_STEP,
    };
    let arguments = match &card.ask.subject {
        CardSubject::Approval { command: Some(Action::Command(command)), .. } => {
            Some(json!({"command": command}))
        }
        // What is to be approved is a tool call with JSON arguments, and not a shell command.
        CardSubject::Approval { command: Some(Action::Call { arguments, .. }), .. } => {
            serde_json::from_str(arguments).ok()
        }
        CardSubject::Approval { command: None, .. } => Some(json!({"text": card.ask.text})),
        CardSubject::Clarification { .. } => Some(json!({"question": card.ask.text})),
    };
    ToolStep {
        id: id.to_owned(),
        name: name.to_owned(),
        status: ToolStatus::Running,
        preview: preview(card, PREVIEW_LIMIT),
        arguments,
        result: None,
    }
}

/// Returns the first `limit` characters of the card's command, or else of its text.
fn preview(card: &Pending, limit: usize) -> String {
    match &card.ask.subject {
        CardSubject::Approval { command: Some(command), .. } => shorten(&command.to_string(), limit),
        _ => shorten(&card.ask.text, limit),
    }
}

fn put_if_changed(draft: &mut Draft, record: StepRecord, emit: impl FnMut(Event)) {
    if draft.step(&record.step.id) != Some(&record) {
        draft.put_step(record, emit);
    }
}
