//! Each mistake gets an error that names its cause, and changes nothing.

use reqwest::Method;
use serde_json::json;
use tokio::io::{AsyncReadExt, AsyncWriteExt};

use crate::support::*;

#[tokio::test]
async fn a_bad_request_is_told_what_is_wrong() {
    let server = Greenroom::start("").await;
    let conversation = server.create(json!({})).await;
    let create = "/api/conversations";
    let messages = &format!("{conversation}/messages");
    let nested = format!("{{\"text\":{}", "[".repeat(100_000));
    let long_title = json!({"title": "x".repeat(201)}).to_string();
    for (method, path, body, status, words) in [
        (Method::POST, &**messages, "{\"text\": \"hi\"", 400, &["not valid JSON", "column 13"][..]),
        (Method::POST, messages, "text=hi", 400, &["JSON object"]),
        (Method::POST, messages, &nested, 400, &["`text`"]),
        (Method::POST, messages, "", 400, &["`text` is empty"]),
        (Method::POST, messages, r#"{"text": " \n"}"#, 400, &["`text` is empty"]),
        (Method::POST, messages, r#"{"text": 5}"#, 400, &["`text`", "string"]),
        (Method::POST, messages, r#"{"text": "hi", "whenBusy": "queue"}"#, 400, &["whenBusy", "when_busy"]),
        (
            Method::POST,
            messages,
            r#"{"text": "hi", "when_busy": "wait"}"#,
            400,
            &["`when_busy`", "`interrupt`"],
        ),
        (Method::POST, create, r#"{"provider": "nope"}"#, 400, &["nope", "one of: sim"]),
        (Method::POST, create, r#"{"model": "nope"}"#, 400, &["nope", "one of: sim"]),
        (Method::PATCH, &conversation, r#"{"title": "ok", "model": "nope"}"#, 400, &["nope"]),
        (Method::PATCH, &conversation, &long_title, 400, &["`title`", "200"]),
        (Method::GET, &format!("{conversation}?before=nope"), "", 400, &["`before`"]),
        (Method::GET, "/api/conversations?cursor=nope", "", 400, &["`cursor`"]),
        (Method::GET, "/api/conversations?limit=many", "", 400, &["`limit`"]),
        (Method::GET, "/api/conversations/nope", "", 404, &["no such conversation"]),
        (Method::GET, "/api/ws", "", 400, &["WebSocket"]),
        (Method::PUT, create, "", 404, &["PUT /api/conversations"]),
    ] {
        let (got, error) = reply(server.request(method, path).body(body.to_owned())).await;
        assert_eq!(got, status, "{path}: {error}");
        assert_mentions(error["error"]["message"].as_str().unwrap(), words);
    }
    let unchanged = server.get(&conversation).await;
    assert_eq!((&unchanged["title"], &unchanged["messages"]), (&json!(""), &json!([])));
}

#[tokio::test]
async fn an_oversized_body_is_refused_on_its_length_alone() {
    let server = Greenroom::start("").await;
    let conversation = server.create(json!({})).await;
    let mut stream = tokio::net::TcpStream::connect(server.url.trim_start_matches("http://")).await.unwrap();
    let headers =
        format!("host: test\r\nauthorization: Bearer {TOKEN}\r\ncontent-length: {}", (16 << 20) + 1);
    stream
        .write_all(format!("POST {conversation}/messages HTTP/1.1\r\n{headers}\r\n\r\n").as_bytes())
        .await
        .unwrap();
    let mut response = String::new();
    soon(stream.read_to_string(&mut response)).await.unwrap();
    assert_mentions(&response, &["413", "too_large", "16 MiB"]);
}

#[tokio::test]
async fn a_body_works_with_a_byte_order_mark_and_any_content_type() {
    let server = Greenroom::start("").await;
    let request = server.request(Method::POST, "/api/conversations").header("content-type", "text/plain");
    assert_eq!(reply(request.body("\u{feff}{\r\n}\r\n")).await.0, 201);
}
