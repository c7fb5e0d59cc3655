//! When turns start and end, and which calls they make.
//!
//! In a log, `call a / b` is a call whose request has the messages `a` and `b`, and `done: text` is a turn's end with
//! its answer. A `{notice}` or a message in a request is cut to its first three words.

use super::rig::Input::{
    Cancel, CancelQueued, Checkpoint, Crash, Delete, End, Fail, FailAsTooLarge, OpenSession, Reasoning,
    Replace, Send, SendWhenBusy, SendWithKey, StoreFails, StoreRecovers, Text,
};
use super::rig::{Input, Rig, check};
use crate::actors::conversation::state::OpenTurnCause::{Panic, Restart};
use crate::model::Stop::{Aborted, Done, Length};
use crate::model::WhenBusy::{Interrupt, Reject};

const TWO_TURNS: &[Input] = &[Send("one"), Text("1"), End(Done), Send("two"), Text("2"), End(Done)];

#[test]
fn one_turn_runs_at_a_time_and_each_ends_exactly_once() {
    check(
        Rig::answering_llm,
        &[
            (
                "queued messages start in order",
                &[Send("two"), Send("three"), Text("1"), End(Done), Text("2"), End(Done)],
                &[
                    "queued two",
                    "queued three",
                    "delta 1",
                    "done: 1",
                    "started two",
                    "call one / 1 / two",
                    "delta 2",
                    "done: 2",
                    "started three",
                    "call one / 1 / two / 2 / three",
                ],
            ),
            (
                "an interrupt goes ahead of the queue",
                &[Text("1"), Send("two"), SendWhenBusy("now", Interrupt)],
                &["delta 1", "queued two", "queued now", "cancelled: 1", "started now", "call one / 1 / now"],
            ),
            ("a busy conversation can reject", &[SendWhenBusy("two", Reject)], &["refused Busy"]),
            ("an empty message is refused", &[Send(" ")], &["refused Empty(\"\")"]),
            (
                "a cancel keeps the text so far, and nothing after it counts",
                &[Text("1"), Cancel, Text("late"), End(Done), Cancel],
                &["delta 1", "cancelled: 1"],
            ),
            (
                "a run that the agent aborts is cancelled",
                &[Text("1"), End(Aborted)],
                &["delta 1", "cancelled: 1"],
            ),
            ("a failure keeps the text so far", &[Text("1"), Fail], &["delta 1", "failed: 1"]),
            (
                "a withdrawn message is never sent",
                &[Send("two"), CancelQueued, Text("1"), End(Done), Send("three")],
                &["queued two", "cancelled: ", "delta 1", "done: 1", "started three", "call one / 1 / three"],
            ),
            (
                "deleting ends every open turn",
                &[Text("1"), Send("two"), Delete],
                &["delta 1", "queued two", "cancelled: 1", "cancelled: ", "deleted"],
            ),
        ],
    );
}

#[test]
fn the_queue_holds_128_messages() {
    let log = Rig::answering_llm().play(&[Send("more"); 129]);
    assert_eq!(log[127..], ["queued more", "refused QueueFull"]);
}

#[test]
fn an_idempotency_key_names_one_message() {
    check(
        || Rig::llm().after(&[SendWithKey("one", "a")]),
        &[
            ("while it runs", &[SendWithKey("one", "a")], &["repeat of streaming"]),
            (
                "once it is done",
                &[Text("1"), End(Done), SendWithKey("one", "a")],
                &["delta 1", "done: 1", "repeat of done"],
            ),
            (
                "after a restart",
                &[Crash(Restart), SendWithKey("one", "a")],
                &["interrupted: ", "repeat of interrupted"],
            ),
            (
                "while it waits",
                &[SendWithKey("two", "b"), SendWithKey("two", "b")],
                &["queued two", "repeat of queued"],
            ),
            ("and no other", &[SendWithKey("other", "a")], &["refused KeyReused"]),
        ],
    );
}

#[test]
fn an_edit_or_a_regeneration_starts_a_new_branch() {
    check(
        || Rig::llm().after(TWO_TURNS),
        &[
            ("regenerate", &[Replace(1, None)], &["snapshot one / 1", "started two", "call one / 1 / two"]),
            ("edit", &[Replace(0, Some("new"))], &["snapshot ", "started new", "call new"]),
            (
                "but not while a turn runs",
                &[Send("three"), Replace(0, None)],
                &["started three", "call one / 1 / two / 2 / three", "refused NotIdle"],
            ),
        ],
    );
}

#[test]
fn an_agent_gets_a_new_session_on_a_branch_without_its_latest_turn_and_the_answer_says_so() {
    let mut rig = Rig::agent().after(&[Send("one"), OpenSession, Text("1"), End(Done)]);
    rig.play(&[Send("two"), OpenSession, Text("2"), End(Done)]);
    let log = rig.play(&[Replace(1, None), Text("II"), End(Done)]);
    assert_eq!(log.last().unwrap(), "done: {This version starts}II");
    assert_eq!(rig.state.conversation().earlier_sessions.len(), 1);
}

#[test]
fn an_answer_that_is_cut_for_length_is_continued_once_without_deltas() {
    check(
        || Rig::answering_llm().after(&[Text("Hal"), End(Length)]),
        &[
            ("the rest joins the text", &[Reasoning("hm"), Text("f."), End(Done)], &["done: Half."]),
            ("there is no third call", &[Text("f"), End(Length)], &["done, truncated: Half"]),
            (
                "a failure leaves a notice",
                &[Text("x"), Fail],
                &["notice The rest of", "done, truncated: Hal{The rest of}"],
            ),
            ("a cancel keeps the first half", &[Text("x"), Cancel], &["cancelled, truncated: Hal"]),
        ],
    );
    check(
        Rig::answering_llm,
        &[
            (
                "the second call carries the first half",
                &[Text("Hal"), End(Length)],
                &["delta Hal", "progress The answer reached", "call one / Hal / Your answer was"],
            ),
            (
                "reasoning alone is not continued",
                &[Reasoning("hm"), End(Length)],
                &["reasoning hm", "notice The model used", "done, truncated: (hm){The model used}"],
            ),
        ],
    );
}

#[test]
fn a_request_that_is_too_large_is_shrunk_and_the_answer_keeps_the_notice() {
    let mut rig = Rig::llm().after(TWO_TURNS).after(&[Send("three")]);
    let log = rig.play(&[FailAsTooLarge, Text("3"), End(Done)]);
    assert!(
        log[0].starts_with("notice ") && log[1].starts_with("call ") && !log[1].contains("one"),
        "{log:?}"
    );
    assert!(rig.stored_answer().parts[0].notice().unwrap().contains("oldest turns"));
    assert!(!rig.play(&[Send("four")])[1].contains("one"), "the next turn starts with what fitted");
}

#[test]
fn a_call_that_has_had_output_is_never_made_again() {
    let mut rig = Rig::llm().after(TWO_TURNS).after(&[Send("three")]);
    assert_eq!(rig.play(&[Text("3"), FailAsTooLarge]), ["delta 3", "failed: 3"]);
    assert_eq!(rig.state.conversation().context_trim, None);
}

#[test]
fn nothing_is_announced_or_called_that_the_store_has_refused() {
    check(Rig::llm, &[("a first message", &[StoreFails, Send("one"), StoreRecovers], &["refused Store"])]);
    check(
        Rig::answering_llm,
        &[
            (
                "a queued message",
                &[StoreFails, Send("two"), StoreRecovers, Cancel],
                &["refused Store", "cancelled: "],
            ),
            (
                "the end waits, warns once, and holds back the queue",
                &[Send("two"), Text("1"), StoreFails, End(Done), StoreFails, Cancel, StoreRecovers],
                &[
                    "queued two",
                    "delta 1",
                    "progress The store is",
                    "done: 1",
                    "started two",
                    "call one / 1 / two",
                ],
            ),
            (
                "a recovered turn is silent until its end is stored",
                &[StoreFails, Crash(Restart), StoreFails],
                &[],
            ),
        ],
    );
}

#[test]
fn a_crash_ends_the_turn_with_its_checkpoints_and_the_queue_goes_on() {
    check(
        || Rig::answering_llm().after(&[Text("1"), Checkpoint, Text("2")]),
        &[
            ("a restart interrupts", &[Crash(Restart)], &["interrupted: 1"]),
            ("a panic fails", &[Checkpoint, Crash(Panic)], &["failed: 12"]),
            (
                "the next checkpoint makes up for one that failed",
                &[StoreFails, Checkpoint, StoreRecovers, Text("3"), Checkpoint, Crash(Restart)],
                &["delta 3", "interrupted: 123"],
            ),
            (
                "the next answer gets none of the checkpoints",
                &[Send("two"), Crash(Restart), Crash(Restart)],
                &["queued two", "interrupted: 1", "started two", "call one / 1 / two", "interrupted: "],
            ),
        ],
    );
}
