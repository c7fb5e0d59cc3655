//! The order of an answer's parts: in its events, at its end, and after a crash.
//!
//! In a log, an answer is written as its text with `(reasoning)`, `[step]` and `{notice}` in their places. A notice is
//! cut to its first three words.

use super::rig::Input::{
    Cancel, Checkpoint, Crash, End, EndWithText, Image, Notice, Progress, Reasoning, Send, Sign, Step, Text,
};
use super::rig::{Input, Rig, check};
use crate::actors::conversation::state::OpenTurnCause::Restart;
use crate::model::Stop::Done;
use crate::model::ToolStatus::{Completed, Failed, Running};
use crate::model::{Channel, MessageView, Part};

const EVERY_KIND: &[Input] = &[
    Notice("No image."),
    Reasoning("hm"),
    Reasoning("m"),
    Sign,
    Sign,
    Reasoning("so"),
    Text("Look"),
    Text("ing. "),
    Step("a", Running, None),
    Step("b", Running, None),
    Progress("Wait."),
    Text("Meanwhile. "),
    Step("a", Failed, Some("FAILED")),
    Text("Oh. "),
    Step("a", Failed, None),
    Image,
    Notice("No image."),
    Text("Done."),
];

#[test]
fn parts_keep_the_order_of_their_events() {
    let mut rig = Rig::working_agent();
    let log = [rig.play(EVERY_KIND), rig.play(&[End(Done)])].concat();
    let expected = [
        "notice No image.",
        "reasoning hm",
        "reasoning m",
        "reasoning so",
        "delta Look",
        "delta ing. ",
        "tool a Running",
        "tool b Running",
        "progress Wait.",
        "delta Meanwhile. ",
        "tool a Failed = FAILED",
        "delta Oh. ",
        "tool a Failed = FAILED",
        "image",
        "progress No image.",
        "delta Done.",
        "done: {No image.}(hmm)(so)Looking. [a Failed = FAILED][b Stopped]Meanwhile. Oh. <image>Done.",
    ];
    assert_eq!(log, expected);

    let answer = rig.stored_answer();
    let view = MessageView::new(&answer, rig.state.conversation());
    assert_eq!(view.text, "Looking. Meanwhile. Oh. Done.");
    assert_eq!(view.reasoning.as_deref(), Some("hmmso"));
    let is_signed = |part: &&Part| matches!(part, Part::Reasoning { signature: Some(_), .. });
    assert_eq!(answer.parts.iter().filter(is_signed).count(), 2);
    assert!(!serde_json::to_string(&view).unwrap().contains("signature"));
}

#[test]
fn checkpoints_give_the_same_parts_wherever_they_fall() {
    let expected = Rig::working_agent().after(EVERY_KIND).after(&[Cancel]).stored_answer().parts;
    for first in 0..EVERY_KIND.len() {
        for second in first..EVERY_KIND.len() {
            let mut rig = Rig::working_agent();
            for stretch in [&EVERY_KIND[..first], &EVERY_KIND[first..second], &EVERY_KIND[second..]] {
                rig = rig.after(stretch).after(&[Checkpoint]);
            }
            assert_eq!(
                rig.after(&[Crash(Restart)]).stored_answer().parts,
                expected,
                "after {first} and {second}"
            );
        }
    }
}

#[test]
fn the_checkpoints_of_the_released_version_are_read_whole() {
    let mut rig = Rig::working_agent();
    rig.add_checkpoint(r#"[{"type":"reasoning","text":"h"}]"#);
    rig.add_checkpoint(
        r#"[{"type":"reasoning","text":"m"},{"type":"text","text":"One. "},
            {"type":"tool","id":"a","name":"shell","status":"running","preview":"ls"}]"#,
    );
    rig.add_checkpoint(
        r#"[{"type":"text","text":"Two."},{"type":"tool","id":"a","name":"shell","status":"completed","preview":"ls"}]"#,
    );
    assert_eq!(rig.play(&[Crash(Restart)]), ["interrupted: (hm)One. [shell Completed]Two."]);
}

#[test]
fn an_agents_final_text_replaces_the_streamed_one_and_steps_keep_their_places() {
    const A: Input = Step("a", Completed, None);
    const B: Input = Step("b", Completed, None);
    // Each case is what was streamed, the agent's final text, and the answer that results.
    let cases: [(&[Input], &str, &str); 9] = [
        (&[Text("One."), A, Text(" Two.")], "One. Two.", "One.[a] Two."),
        (&[Text("One."), A, Text("\n\nTwo.")], "Two.", "[a]Two."),
        (&[Text("Two."), A, Text("\n\nTwo. Yes.")], "Two. Yes.", "[a]Two. Yes."),
        (&[Text("One.\n"), A, Text("\n\nTwo.")], "One. Two.", "One.[a] Two."),
        (&[Text("One."), A, Text(" Hm."), B, Text(" Two.")], "One. Two.", "One.[a][b] Two."),
        (&[Text("One."), A], "One.", "One.[a]"),
        (&[Text("One."), A], "One. Two.", "One.[a] Two."),
        (&[Text("One."), A, Text(" Two."), Notice("N")], "Other.", "[a]Other.{N}"),
        (&[A], "Never streamed.", "[a]Never streamed."),
    ];
    for (streamed, final_text, expected) in cases {
        let mut rig = Rig::working_agent().after(streamed);
        let log = rig.play(&[EndWithText(final_text)]);
        assert_eq!(log.last().unwrap().replace(" Completed", ""), format!("done: {expected}"));
        assert_eq!(rig.stored_answer().joined_text(), final_text);
    }
}

#[test]
fn an_offer_of_choices_is_in_no_delta_and_no_text() {
    // The rest of an offer whose marker, `CHOICE_REQUEST:`, began in an earlier token.
    const OFFER: &str = r#"CE_REQUEST: {"question": "Which?", "choices": ["Tea"]}"#;
    check(
        Rig::answering_llm,
        &[
            (
                "also after a step",
                &[Text("One. "), Step("a", Completed, None), Text("Pick. CHOI"), Text(OFFER), End(Done)],
                &[
                    "delta One. ",
                    "tool a Completed",
                    "delta Pick. ",
                    "done, with choices: One. [a Completed]Pick.",
                ],
            ),
            (
                "what only began like one stays before the next step",
                &[Text("Plan C"), Step("a", Completed, None), End(Done)],
                &["delta Plan ", "delta C", "tool a Completed", "done: Plan C[a Completed]"],
            ),
            (
                "and survives a cancel",
                &[Text("Plan C"), Cancel],
                &["delta Plan ", "delta C", "cancelled: Plan C"],
            ),
        ],
    );
}

#[test]
fn inline_thinking_is_one_block_before_the_text_and_stays_apart_in_the_parts() {
    let mut rig = Rig::inline_llm().after(&[Send("one")]);
    let log =
        rig.play(&[Reasoning("a"), Reasoning("b"), Text("One."), Reasoning("c"), Text(" Two."), End(Done)]);
    assert_eq!(
        log,
        ["delta <thinking>a", "delta b", "delta </thinking>One.", "delta  Two.", "done: (ab)One.(c) Two."]
    );
    let answer = rig.stored_answer();
    let view = MessageView::new(&answer, rig.state.conversation());
    assert_eq!(view.text, "<thinking>abc</thinking>One. Two.");
    assert_eq!(view.reasoning, None);
}

#[test]
fn an_answer_that_is_only_an_image_is_not_called_empty() {
    assert_eq!(Rig::answering_llm().play(&[Image, End(Done)]), ["image", "done: <image>"]);
}

#[test]
fn a_provider_that_alternates_with_every_token_cannot_multiply_the_parts() {
    let mut rig = Rig::answering_llm();
    for _ in 0..10 {
        rig.play(&[Text("t"), Reasoning("r")].repeat(500));
        rig.play(&[Checkpoint]);
    }
    let answer = rig.after(&[Crash(Restart)]).stored_answer();
    assert_eq!(answer.parts.len(), 4096);
    assert_eq!(answer.joined_text(), "t".repeat(5000));
    assert_eq!(answer.joined(Channel::Reasoning).unwrap().len(), 5000);
}

#[test]
fn a_long_result_is_cut_in_views_and_whole_in_the_store() {
    let result: &str = format!("start{}end", "é".repeat(20_000)).leak();
    let rig = Rig::working_agent().after(&[Step("a", Completed, Some(result)), End(Done)]);
    let answer = rig.stored_answer();
    let cut = &MessageView::new(&answer, rig.state.conversation()).tools[0];
    let text = cut.step.result.as_ref().unwrap();
    assert!(cut.result_cut && text.len() <= 16 << 10 && text.starts_with("start") && text.ends_with("end"));
    let whole = &MessageView::whole(&answer, rig.state.conversation()).tools[0];
    assert!(!whole.result_cut && whole.step.result.as_deref() == Some(result));
}
