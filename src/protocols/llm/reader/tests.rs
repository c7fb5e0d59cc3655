use proptest::prelude::*;
use proptest::sample::Index;
use proptest::test_runner::RngSeed;
use serde_json::{Value, json};

use super::*;
use crate::protocols::json::items;
use crate::protocols::llm::anthropic::AnthropicDecoder;
use crate::protocols::llm::chat::ChatDecoder;
use crate::protocols::llm::responses::ResponsesDecoder;

#[derive(Debug, Default, PartialEq)]
pub struct Heard {
    pub text: String,
    pub reasoning: String,
}

impl Sink for Heard {
    fn write(&mut self, channel: Channel, text: &str) {
        *if channel == Channel::Text { &mut self.text } else { &mut self.reasoning } += text;
    }
}

type Decoded = (Heard, Usage, Result<Stop, TurnErrorKind>);

fn decode(api: &str, writes: &[&[u8]]) -> Decoded {
    fn with<D: Decoder>(writes: &[&[u8]]) -> Decoded {
        let mut heard = Heard::default();
        let mut reader = Reader::<D>::new(&mut heard, Some(100));
        writes.iter().for_each(|write| reader.feed(write));
        let Attempt { usage, end } = reader.finish(None);
        (heard, usage, end.map_err(|fault| fault.kind))
    }
    match api {
        "chat" => with::<ChatDecoder>(writes),
        "responses" => with::<ResponsesDecoder>(writes),
        _ => with::<AnthropicDecoder>(writes),
    }
}

fn cut<'a>(bytes: &'a [u8], at: &[Index]) -> Vec<&'a [u8]> {
    let mut ends: Vec<_> = at.iter().map(|at| at.index(bytes.len() + 1)).chain([0, bytes.len()]).collect();
    ends.sort_unstable();
    ends.windows(2).map(|pair| &bytes[pair[0]..pair[1]]).collect()
}

fn sse(events: &[Value]) -> String {
    events.iter().map(|event| format!("data: {event}\n\n")).collect()
}

#[track_caller]
fn check(api: &str, body: &str, text: &str, end: Result<Stop, TurnErrorKind>) {
    let (heard, _, ended) = decode(api, &[body.as_bytes()]);
    assert_eq!((&*heard.text, ended), (text, end));
}

/// The protocol and body of every 200 in the stream cases.
fn recorded_bodies() -> Vec<(String, Vec<u8>)> {
    let mut files: Vec<_> =
        std::fs::read_dir("tests/cases/streams").unwrap().map(|f| f.unwrap().path()).collect();
    files.sort();
    let bytes =
        |write: &Value| write.as_str().map_or_else(|| hex::decode(text(&write["hex"])).unwrap(), Vec::from);
    let bodies = |path| {
        let case: Value = serde_json::from_slice(&std::fs::read(path).unwrap()).unwrap();
        let replies = items(&case["replies"]).iter().filter(|reply| reply["status"] == 200);
        replies
            .map(|r| (text(&case["api"]).to_owned(), items(&r["body"]).iter().flat_map(bytes).collect()))
            .collect::<Vec<_>>()
    };
    files.iter().flat_map(bodies).collect()
}

const DAMAGE: &[&[u8]] = &[
    b"",
    b"\n\n",
    b"\r",
    b"\"",
    b"{",
    b"}",
    b"[",
    b"]",
    b"null",
    b"\xff",
    b"\xe2\x82",
    b"\\ud83d",
    b"\0",
    b"data:",
    b"event: error\n",
    b"<think>",
    b"</think>",
    b"-1",
    b"18446744073709551615",
    b"1e999",
    b"[DONE]",
];

proptest! {
    #![proptest_config(ProptestConfig { rng_seed: RngSeed::Fixed(1), failure_persistence: None, ..Default::default() })]

    #[test]
    fn no_cut_of_the_bytes_changes_a_recorded_answer(
        (api, body) in prop::sample::select(recorded_bodies()),
        at in prop::collection::vec(any::<Index>(), 1..200),
    ) {
        prop_assert_eq!(decode(&api, &cut(&body, &at)), decode(&api, &[&body]));
    }

    #[test]
    fn no_damage_to_a_recorded_stream_makes_any_decoder_panic_or_depend_on_its_cuts(
        (_, mut body) in prop::sample::select(recorded_bodies()),
        api in prop::sample::select(vec!["chat", "responses", "anthropic"]),
        splices in prop::collection::vec((any::<Index>(), 0..12usize, prop::sample::select(DAMAGE)), 1..6),
        at in prop::collection::vec(any::<Index>(), 0..8),
    ) {
        for (place, length, new) in splices {
            let start = place.index(body.len() + 1);
            body.splice(start..body.len().min(start + length), new.iter().copied());
        }
        prop_assert_eq!(decode(api, &cut(&body, &at)), decode(api, &[&body]));
    }

    #[test]
    fn any_text_survives_any_line_ending_and_any_cut(
        api in prop::sample::select(vec!["chat", "responses", "anthropic"]),
        tokens in prop::collection::vec(any::<Vec<char>>().prop_map(String::from_iter), 0..6),
        newline in prop::sample::select(vec!["\n", "\r\n", "\r"]),
        lead in prop::sample::select(vec!["", "\u{feff}", ": hi\n\n"]),
        at in prop::collection::vec(any::<Index>(), 0..200),
    ) {
        let event = |token: &String| match api {
            "chat" => json!({"choices": [{"delta": {"content": token}}]}),
            "responses" => json!({"type": "response.output_text.delta", "delta": token}),
            _ => json!({"type": "content_block_delta", "delta": {"type": "text_delta", "text": token}}),
        };
        let body = format!("{lead}{}data: [DONE]", sse(&tokens.iter().map(event).collect::<Vec<_>>())).replace('\n', newline);
        let (heard, _, end) = decode(api, &cut(body.as_bytes(), &at));
        prop_assert_eq!((heard.text, end), (tokens.concat(), Ok(Stop::Done)));
    }
}

#[test]
fn every_recorded_answer_reads_the_same_byte_by_byte() {
    for (api, body) in recorded_bodies() {
        assert_eq!(decode(&api, &body.chunks(1).collect::<Vec<_>>()), decode(&api, &[&body]));
    }
}

const WORD: &str = "data: {\"choices\":[{\"delta\":{\"content\":\"a\"}}]}\n\n";

#[test]
fn filler_is_skipped_but_broken_json_fails_the_turn() {
    let filler =
        "data:\n\ndata: {}\n\ndata: ping\n\ndata: {\"choices\":null,\"error\":null}\n\nodd: field\n\n";
    let two_lines = "data:{\"choices\":[{\"delta\":\ndata:{\"content\":\"b\"}}]}\n\n";
    check("chat", &format!("{WORD}{filler}{two_lines}data: [DONE]\n\n"), "ab", Ok(Stop::Done));
    check(
        "chat",
        &format!("{WORD}data: {{\"choices\":[\n\ndata: [DONE]\n\n"),
        "a",
        Err(TurnErrorKind::Protocol),
    );
}

#[test]
fn a_stream_that_never_says_it_is_finished_has_failed() {
    check("chat", WORD, "a", Err(TurnErrorKind::Network));
    check("chat", &format!("{WORD}data: {{\"choi"), "a", Err(TurnErrorKind::Network));
    check("anthropic", "", "", Err(TurnErrorKind::Network));
}

#[test]
fn a_200_that_is_no_answer_is_an_error() {
    for api in ["chat", "responses", "anthropic"] {
        check(api, "\n<!doctype html>", "", Err(TurnErrorKind::Protocol));
        check(api, r#"{"hello":"world"}"#, "", Err(TurnErrorKind::Protocol));
        check(api, r#"[{"error":{"code":429,"message":"slow down"}}]"#, "", Err(TurnErrorKind::RateLimit));
        check(api, r#"{"detail":"Invalid API key"}"#, "", Err(TurnErrorKind::Auth));
        check(api, "event: error\ndata: it broke\n\ndata: [DONE]\n\n", "", Err(TurnErrorKind::Upstream));
    }
}

#[test]
fn a_line_that_never_ends_is_refused_at_the_limit() {
    check("chat", &format!("{WORD}data: {}", "x".repeat(SIZE_LIMIT + 1)), "a", Err(TurnErrorKind::Protocol));
}

#[test]
fn chat_usage_is_found_wherever_it_is_and_absent_is_unknown() {
    let usage = |event| decode("chat", &[sse(&[event]).as_bytes()]).1;
    let counts = json!({"prompt_tokens": 9, "completion_tokens": 2, "prompt_cache_hit_tokens": 4});
    let expected =
        Usage { input_tokens: Some(9), output_tokens: Some(2), cached_tokens: Some(4), ..Usage::default() };
    assert_eq!(usage(json!({"choices": [{"usage": counts}]})), expected);
    assert_eq!(usage(json!({"x_groq": {"usage": counts}})), expected);
    assert_eq!(usage(json!({"choices": [], "usage": null})).known(), None);
}

#[test]
fn a_responses_item_without_deltas_is_taken_once_beside_one_that_had_them() {
    let message =
        |id, text| json!({"id": id, "type": "message", "content": [{"type": "output_text", "text": text}]});
    let thought = json!({"id": "r", "type": "reasoning", "content": [{"type": "output_text", "text": "hm"}]});
    let events = [
        json!({"type": "response.output_item.done", "item": thought}),
        json!({"type": "response.output_text.delta", "item_id": "a", "delta": "One."}),
        json!({"type": "response.output_item.done", "item": message("a", "One.")}),
        json!({"type": "response.output_item.done", "item": message("b", " Two.")}),
        json!({"type": "response.completed", "response": {"output": [thought, message("a", "One."), message("b", " Two."), message("c", " Three.")]}}),
    ];
    let (heard, ..) = decode("responses", &[sse(&events).as_bytes()]);
    assert_eq!(heard, Heard { text: "One. Two. Three.".into(), reasoning: "hm".into() });
}

#[test]
fn a_response_is_judged_by_its_status_and_token_count_and_not_by_its_event() {
    let end = |response: Value| sse(&[json!({"type": "response.completed", "response": response})]);
    check("responses", &end(json!({"status": "incomplete"})), "", Ok(Stop::Length));
    check("responses", &end(json!({"status": "failed"})), "", Err(TurnErrorKind::Upstream));
    check(
        "responses",
        &end(json!({"status": "completed", "usage": {"output_tokens": 100}})),
        "",
        Ok(Stop::Length),
    );
    check(
        "responses",
        &end(json!({"status": "completed", "usage": {"output_tokens": 99}})),
        "",
        Ok(Stop::Done),
    );
}

#[test]
fn an_event_without_a_type_takes_it_from_its_event_line() {
    let body = "event: content_block_delta\ndata: {\"delta\":{\"text\":\"a\"}}\n\n\
                event: novel\ndata: {\"delta\":7}\n\nevent: message_stop\ndata: {}\n\n";
    check("anthropic", body, "a", Ok(Stop::Done));
}

#[test]
fn an_unknown_event_is_an_error_only_if_it_says_so() {
    for api in ["chat", "responses", "anthropic"] {
        let then_done = |event| sse(&[event]) + "data: [DONE]\n\n";
        for harmless in
            [json!({"type": "keepalive", "message": "busy"}), json!({"code": 0, "message": "Success"})]
        {
            check(api, &then_done(harmless), "", Ok(Stop::Done));
        }
        for error in [
            json!({"choices": [], "object": "error"}),
            json!({"detail": "x"}),
            json!({"code": 500, "message": "x"}),
        ] {
            check(api, &then_done(error), "", Err(TurnErrorKind::Upstream));
        }
    }
}

#[test]
fn a_whole_chat_message_counts_only_where_no_delta_has_text() {
    let both = |delta, message| json!({"choices": [{"delta": delta, "message": {"content": message}, "finish_reason": "stop"}]});
    check("chat", &both(json!({}), "a").to_string(), "a", Ok(Stop::Done));
    check("chat", &sse(&[both(json!({"content": "a"}), "a"), both(json!({}), "a")]), "a", Ok(Stop::Done));
}
