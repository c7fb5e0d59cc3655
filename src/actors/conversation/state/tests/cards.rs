//! Every decision on a card is recorded on a step of the answer, and survives later reports and crashes.
//!
//! In a log, a step is its name, its status, the decision, who decided, and `= result`. An answer is its text with
//! `[step]` and `{notice}` in their places. A notice is cut to its first three words, and `pending` is a new card.

use super::rig::Decider::{Grant, Nobody, Person, Rule};
use super::rig::Input::{
    AskApproval, AskLastingQuestion, AskQuestion, Cancel, Checkpoint, Crash, Decided, DecidedUnreported, End,
    Opened, Retracted, Settled, Step, Text,
};
use super::rig::{Rig, check};
use crate::actors::conversation::state::OpenTurnCause::{Panic, Restart};
use crate::model::Settlement::{Answered, Deny, Expired, Once, Withdrawn};
use crate::model::Stop::{Done, Length};
use crate::model::ToolStatus::{Completed, Failed, Running};

/// An agent that has asked about its running step `a`.
fn asking_agent() -> Rig {
    Rig::working_agent().after(&[Step("a", Running, None), AskApproval(Some("a"))])
}

#[test]
fn a_decision_lands_on_its_step_and_outlasts_later_reports() {
    check(
        asking_agent,
        &[
            (
                "by a person",
                &[
                    Opened,
                    Decided(Once, Person),
                    Step("a", Completed, Some("ok")),
                    Settled(Once, Person),
                    End(Done),
                ],
                &[
                    "pending",
                    "tool a Running Once Ana",
                    "tool a Completed Once Ana = ok",
                    "settled Once",
                    "done: [a Completed Once Ana = ok]",
                ],
            ),
            (
                "by a rule",
                &[Decided(Deny, Rule), Settled(Deny, Rule), Step("a", Failed, None), End(Done)],
                &[
                    "tool a Running Deny rule",
                    "progress By the rule",
                    "tool a Failed Deny rule",
                    "done: [a Failed Deny rule]",
                ],
            ),
            (
                "by a grant",
                &[Decided(Once, Grant), Settled(Once, Grant)],
                &["tool a Running Once Ana grant", "progress Allowed by an"],
            ),
            (
                "an expiry also leaves one notice",
                &[Opened, Decided(Expired, Nobody), Settled(Expired, Nobody), End(Done)],
                &[
                    "pending",
                    "tool a Running Expired",
                    "notice Nobody decided in",
                    "settled Expired",
                    "done: [a Stopped Expired]{Nobody decided in}",
                ],
            ),
            (
                "one that never reached the agent is taken back",
                &[Opened, Decided(Once, Person), Retracted, Decided(Deny, Person)],
                &["pending", "tool a Running Once Ana", "tool a Running", "tool a Running Deny Ana"],
            ),
            (
                "a second card about one step gets a step of its own",
                &[Settled(Once, Rule), AskApproval(Some("a")), Opened, Settled(Deny, Person), End(Done)],
                &[
                    "tool a Running Once rule",
                    "progress By the rule",
                    "pending",
                    "tool shell Failed Deny Ana",
                    "settled Deny",
                    "done: [a Stopped Once rule][shell Failed Deny Ana]",
                ],
            ),
        ],
    );
}

#[test]
fn a_turn_does_not_end_before_its_cards_are_settled() {
    check(
        || asking_agent().after(&[Opened]),
        &[
            ("its end waits", &[End(Done)], &[]),
            (
                "for a decision",
                &[End(Done), Settled(Once, Person)],
                &["settled Once", "done: [a Stopped Once Ana]"],
            ),
            (
                "or a withdrawal",
                &[Cancel, Settled(Withdrawn, Nobody)],
                &["settled Withdrawn", "cancelled: [a Stopped Withdrawn]"],
            ),
        ],
    );
}

#[test]
fn a_card_without_a_reported_step_gets_one() {
    check(
        Rig::working_agent,
        &[
            (
                "an approval that names no step",
                &[Text("One."), AskApproval(None), Opened, Settled(Once, Person), Text(" Two."), End(Done)],
                &[
                    "delta One.",
                    "pending",
                    "tool shell Completed Once Ana",
                    "settled Once",
                    "delta  Two.",
                    "done: One.[shell Completed Once Ana] Two.",
                ],
            ),
            (
                "an approval whose step is reported later",
                &[
                    AskApproval(Some("a")),
                    Opened,
                    Settled(Once, Person),
                    Step("a", Completed, None),
                    End(Done),
                ],
                &[
                    "pending",
                    "tool shell Running Once Ana",
                    "settled Once",
                    "tool a Completed Once Ana",
                    "done: [a Completed Once Ana]",
                ],
            ),
            (
                "a question, whose result is the reply",
                &[AskQuestion, Opened, Decided(Answered, Person), Settled(Answered, Person), End(Done)],
                &[
                    "tool question Running",
                    "pending",
                    "tool question Completed Answered Ana = blue",
                    "settled Answered",
                    "done: [question Completed Answered Ana = blue]",
                ],
            ),
        ],
    );
}

#[test]
fn a_question_that_outlives_its_turn_is_settled_in_the_stored_answer() {
    let mut rig = Rig::working_agent().after(&[Text("Hm."), AskLastingQuestion, Opened]);
    assert_eq!(
        rig.play(&[End(Length)]),
        ["done, truncated: Hm.[question Stopped]"],
        "the agent is not asked again"
    );
    let log = rig.play(&[Decided(Answered, Person), Settled(Answered, Person)]);
    assert_eq!(log, ["snapshot go / Hm.[question Completed Answered Ana = blue]", "settled Answered"]);
    assert_eq!(rig.stored_answer().steps().next().unwrap().step.result.as_deref(), Some("blue"));
}

#[test]
fn a_decision_survives_a_crash() {
    check(
        || asking_agent().after(&[Opened, Checkpoint]),
        &[
            (
                "that comes before the next checkpoint",
                &[DecidedUnreported(Once, Person), Crash(Restart)],
                &["interrupted: [a Stopped Once Ana]"],
            ),
            (
                "and is not doubled by one",
                &[Decided(Expired, Nobody), Checkpoint, Crash(Restart)],
                &[
                    "tool a Running Expired",
                    "notice Nobody decided in",
                    "interrupted: [a Stopped Expired]{Nobody decided in}",
                ],
            ),
            (
                "or lands after the turn that a panic ended",
                &[Crash(Panic), Settled(Withdrawn, Nobody)],
                &["failed: [a Stopped]", "settled Withdrawn", "snapshot go / [a Stopped Withdrawn]"],
            ),
        ],
    );
}
