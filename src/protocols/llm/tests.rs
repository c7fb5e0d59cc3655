//! The three LLM protocols, without a socket: what their decoders make of a response's bytes, and what
//! their writers make of a message's parts.

use std::sync::Arc;

use proptest::prelude::*;
use proptest::sample::Index;
use proptest::test_runner::RngSeed;
use serde_json::{Value, json};

use super::anthropic::{Anthropic, AnthropicDecoder};
use super::chat::{Chat, ChatDecoder};
use super::negotiate::Attempt;
use super::protocol::{Decoder, LlmProtocol};
use super::reader::Reader;
use super::responses::{Responses, ResponsesDecoder};
use crate::model::{
    Channel, HistoryMessage, Part, ProviderRequest, Role, Signature, StatusUpdate, Stop, TurnErrorKind, Usage,
};
use crate::protocols::Sink;
use crate::protocols::framer::SIZE_LIMIT;
use crate::protocols::json::{items, text};

/// A sink that builds the parts of an answer by the rules that [`Sink`] states.
#[derive(Debug, Default, PartialEq)]
pub struct RecordingSink {
    parts: Vec<Part>,
}

impl RecordingSink {
    pub fn text(&self) -> String {
        self.joined(Channel::Text)
    }

    pub fn reasoning(&self) -> String {
        self.joined(Channel::Reasoning)
    }

    fn joined(&self, channel: Channel) -> String {
        self.parts.iter().filter_map(|part| part.written(channel)).map(|text| &**text).collect()
    }
}

impl Sink for RecordingSink {
    fn write(&mut self, channel: Channel, more: &str) {
        match (self.parts.last_mut(), channel) {
            (Some(Part::Text { text }), Channel::Text)
            | (Some(Part::Reasoning { text, signature: None }), Channel::Reasoning) => {
                *text = format!("{text}{more}").into();
            }
            _ => self.parts.push(Part::new(channel, more)),
        }
    }

    fn signature(&mut self, signature: Signature) {
        match self.parts.last_mut() {
            Some(Part::Reasoning { signature: unsigned @ None, .. }) => *unsigned = Some(signature.into()),
            _ => self.parts.push(Part::Reasoning { text: "".into(), signature: Some(signature.into()) }),
        }
    }

    fn image(&mut self, url: Arc<str>) {
        self.parts.push(Part::Image { url });
    }

    fn status_update(&mut self, update: StatusUpdate) {
        if let StatusUpdate::Notice(text) = update {
            self.parts.push(Part::Notice { text: text.into() });
        }
    }
}

type Decoded = (RecordingSink, Usage, Result<Stop, TurnErrorKind>);

/// Decodes a body that arrives as `writes`, for a request with a budget of 100 tokens.
fn decode(api: &str, writes: &[&[u8]]) -> Decoded {
    fn with<D: Decoder>(writes: &[&[u8]]) -> Decoded {
        let mut sink = RecordingSink::default();
        let mut reader = Reader::<D>::new(&mut sink, Some(100));
        for write in writes {
            reader.feed(write);
        }
        let Attempt { usage, end } = reader.finish(None);
        (sink, usage, end.map_err(|error| error.kind))
    }
    match api {
        "chat" => with::<ChatDecoder>(writes),
        "responses" => with::<ResponsesDecoder>(writes),
        _ => with::<AnthropicDecoder>(writes),
    }
}

/// Splits `bytes` at each of the places in `at`.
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
    let (sink, _, ended) = decode(api, &[body.as_bytes()]);
    assert_eq!((&*sink.text(), ended), (text, end));
}

/// The protocol and body of every 200 in the stream cases.
fn recorded_bodies() -> Vec<(String, Vec<u8>)> {
    let mut files: Vec<_> =
        std::fs::read_dir("tests/cases/streams").unwrap().map(|file| file.unwrap().path()).collect();
    files.sort();
    let bytes =
        |write: &Value| write.as_str().map_or_else(|| hex::decode(text(&write["hex"])).unwrap(), Vec::from);
    let bodies = |path| {
        let case: Value = serde_json::from_slice(&std::fs::read(path).unwrap()).unwrap();
        let replies = items(&case["replies"]).iter().filter(|reply| reply["status"] == 200);
        replies
            .map(|reply| {
                (text(&case["api"]).to_owned(), items(&reply["body"]).iter().flat_map(bytes).collect())
            })
            .collect::<Vec<_>>()
    };
    files.iter().flat_map(bodies).collect()
}

/// Bytes that are spliced into a good stream to damage it.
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
        let (sink, _, end) = decode(api, &cut(body.as_bytes(), &at));
        prop_assert_eq!((sink.text(), end), (tokens.concat(), Ok(Stop::Done)));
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
    let (sink, ..) = decode("responses", &[sse(&events).as_bytes()]);
    assert_eq!(sink.text(), "One. Two. Three.");
    assert_eq!(sink.reasoning(), "hm");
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

/// The base64 of the first eight bytes of every PNG file.
const PNG_BASE64: &str = "iVBORw0KGgo=";
const DONE: &str = "data: [DONE]\n\n";

/// The parts that `body` decodes to, which must be an answer that ends well.
#[track_caller]
fn parts_of(api: &str, body: &str) -> Vec<Part> {
    let (sink, _, end) = decode(api, &[body.as_bytes()]);
    assert_eq!(end, Ok(Stop::Done));
    sink.parts
}

/// The prompt fields of a request whose history is one answer with `parts`.
fn written<P: LlmProtocol>(parts: &[Part]) -> Value {
    let history = vec![HistoryMessage { role: Role::Assistant, parts: parts.to_vec() }];
    let request = ProviderRequest { history, ..ProviderRequest::default() };
    let mut params = P::default_params();
    params.cache_marks = false;
    json!(P::prompt_fields(&request, &params))
}

fn chat_stream(deltas: &[Value]) -> String {
    let chunks: Vec<_> = deltas.iter().map(|delta| json!({"choices": [{"delta": delta}]})).collect();
    sse(&chunks) + DONE
}

fn chat_image(url: &str) -> Value {
    json!({"images": [{"type": "image_url", "image_url": {"url": url}}]})
}

#[test]
fn anthropics_signed_and_redacted_blocks_are_written_back_as_they_came() {
    let blocks = json!([
        {"type": "thinking", "thinking": "Hm.", "signature": "c2lnbmVk"},
        {"type": "redacted_thinking", "data": "aGlkZGVu"},
        {"type": "text", "text": "Yes."},
    ]);
    let start = |block: Value| json!({"type": "content_block_start", "content_block": block});
    let delta = |delta: Value| json!({"type": "content_block_delta", "delta": delta});
    let stop = json!({"type": "content_block_stop"});
    let streamed = sse(&[
        start(json!({"type": "thinking", "thinking": "", "signature": ""})),
        delta(json!({"type": "thinking_delta", "thinking": "Hm."})),
        delta(json!({"type": "signature_delta", "signature": "c2ln"})),
        delta(json!({"type": "signature_delta", "signature": "bmVk"})),
        stop.clone(),
        start(blocks[1].clone()),
        stop,
        start(json!({"type": "text", "text": ""})),
        delta(json!({"type": "text_delta", "text": "Yes."})),
        json!({"type": "message_stop"}),
    ]);
    for body in [streamed, json!({"content": blocks}).to_string()] {
        assert_eq!(written::<Anthropic>(&parts_of("anthropic", &body))["messages"][0]["content"], blocks);
    }
}

#[test]
fn a_responses_reasoning_item_is_kept_once_and_written_back_before_its_message() {
    let summary = json!([{"type": "summary_text", "text": "Hm."}]);
    let reasoning =
        json!({"type": "reasoning", "id": "rs_1", "summary": summary, "encrypted_content": "c2ln"});
    let message = json!({"type": "message", "content": [{"type": "output_text", "text": "Yes."}]});
    let response = json!({"output": [reasoning, message]});
    let streamed = sse(&[
        json!({"type": "response.reasoning_summary_text.delta", "delta": "Hm."}),
        json!({"type": "response.output_item.done", "item": reasoning}),
        json!({"type": "response.output_text.delta", "delta": "Yes."}),
        json!({"type": "response.completed", "response": response}),
    ]);
    for body in [streamed, response.to_string()] {
        let expected = json!([reasoning, {"type": "message", "role": "assistant", "content": "Yes."}]);
        assert_eq!(written::<Responses>(&parts_of("responses", &body))["input"], expected);
    }
}

#[test]
fn the_fragments_of_chats_reasoning_details_are_joined_and_written_back_whole() {
    let fragment = |text: &str, signature: Value| json!([{"type": "reasoning.text", "index": 0, "format": "f", "text": text, "signature": signature}]);
    let encrypted = json!({"type": "reasoning.encrypted", "id": "rs_1", "data": "aGlkZGVu"});
    let body = chat_stream(&[
        json!({"reasoning": "H", "reasoning_details": fragment("H", Value::Null)}),
        json!({"reasoning": "m.", "reasoning_details": fragment("m.", Value::Null)}),
        json!({"content": "", "reasoning_details": fragment("", json!("c2ln"))}),
        json!({"content": "Y", "reasoning_details": fragment("", Value::Null)}),
        json!({"content": "e", "reasoning_details": fragment("", Value::Null)}),
        json!({"content": "s."}),
        json!({"reasoning_details": [encrypted]}),
    ]);
    let parts = parts_of("chat", &body);
    assert!(
        matches!(&parts[..], [Part::Reasoning { text, signature: Some(_) }, Part::Text { .. }, _] if &**text == "Hm.")
    );
    let details = json!([fragment("Hm.", json!("c2ln"))[0], encrypted]);
    let expected = json!([{"role": "assistant", "content": "Yes.", "reasoning_details": details}]);
    assert_eq!(written::<Chat>(&parts)["messages"], expected);
}

#[test]
fn no_protocol_writes_a_notice_unsigned_reasoning_or_another_protocols_signature() {
    let with_signature = |signature: Signature| {
        vec![
            Part::Notice { text: "private".into() },
            Part::new(Channel::Reasoning, "private"),
            Part::Reasoning { text: "private".into(), signature: Some(signature.into()) },
            Part::new(Channel::Text, "Yes."),
        ]
    };
    let from_anthropic = with_signature(Signature::Anthropic { signature: "private".into() });
    let from_chat = with_signature(Signature::Chat { details: vec![json!("private")] });
    for fields in [
        written::<Chat>(&from_anthropic),
        written::<Responses>(&from_anthropic),
        written::<Anthropic>(&from_chat),
    ] {
        let json = fields.to_string();
        assert!(json.contains("Yes.") && !json.contains("private"), "{json}");
    }
}

#[test]
fn a_signature_alone_is_not_output_that_would_prevent_a_retry() {
    let block = json!({"type": "redacted_thinking", "data": "aGlkZGVu"});
    let start = sse(&[json!({"type": "content_block_start", "content_block": block})]);
    let failed = format!("{start}event: error\ndata: overloaded\n\n");
    assert_eq!(decode("anthropic", &[failed.as_bytes()]).0.parts, []);
    assert_eq!(parts_of("anthropic", &format!("{start}{DONE}")).len(), 1);
}

#[test]
fn signatures_that_never_end_are_refused_at_the_limit() {
    let megabyte = "x".repeat(1 << 20);
    let detail = json!({"type": "reasoning.encrypted", "data": megabyte});
    for (api, event) in [
        (
            "anthropic",
            json!({"type": "content_block_delta", "delta": {"type": "signature_delta", "signature": megabyte}}),
        ),
        ("chat", json!({"choices": [{"delta": {"reasoning_details": [detail]}}]})),
    ] {
        let event = sse(&[event]);
        let (sink, _, end) = decode(api, &[event.as_bytes(); 17]);
        assert_eq!((sink.parts.len(), end), (0, Err(TurnErrorKind::Protocol)), "{api}");
    }
}

#[test]
fn an_image_keeps_its_place_and_takes_its_type_from_its_bytes() {
    let expected = [
        Part::new(Channel::Text, "Here."),
        Part::Image { url: format!("data:image/png;base64,{PNG_BASE64}").into() },
    ];
    let chat = chat_stream(&[
        json!({"content": "Here."}),
        chat_image(&format!("data:text/html;base64,{PNG_BASE64}")),
    ]);
    assert_eq!(parts_of("chat", &chat), expected);

    let message = json!({"type": "message", "content": [{"type": "output_text", "text": "Here."}]});
    let image = json!({"type": "image_generation_call", "id": "ig_1", "result": PNG_BASE64});
    let response = json!({"output": [message, image]});
    let streamed = sse(&[
        json!({"type": "response.output_item.done", "item": message}),
        json!({"type": "response.output_item.done", "item": image}),
        json!({"type": "response.completed", "response": response}),
    ]);
    for body in [streamed, response.to_string()] {
        assert_eq!(parts_of("responses", &body), expected);
    }
}

#[test]
fn an_image_that_is_a_link_or_no_raster_or_too_large_is_left_out_with_one_notice() {
    // The first twelve characters are a PNG's first bytes, and the rest is padding.
    let five_mebibytes = format!("data:image/png;base64,iVBORw0KGgoA{}", "A".repeat(5 << 20));
    for (url, kept, reason) in [
        ("https://example.test/a.png", 0, "not an embedded"),
        ("data:image/png;base64,PHN2Zy8+", 0, "not an embedded"),
        ("data:image/png;base64,iVBORw0KGgoA\"><b>", 0, "not an embedded"),
        (five_mebibytes.as_str(), 1, "at most 8 MiB"),
    ] {
        let image = chat_image(url);
        let parts =
            parts_of("chat", &chat_stream(&[image.clone(), image.clone(), image, json!({"content": "a"})]));
        assert_eq!(parts.len(), kept + 2);
        assert!(parts[kept].notice().is_some_and(|notice| notice.contains(reason)));
    }
}
