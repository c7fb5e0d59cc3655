//! Pages, PDFs and images, as an LLM provider receives them.

use base64::prelude::{BASE64_STANDARD, Engine};
use reqwest::Method;
use serde_json::{Value, json};

use crate::support::*;

/// A one-page PDF whose page has the drawing commands `content`.
pub fn pdf(content: &str) -> Vec<u8> {
    let font = "/Resources << /Font << /F << /Type /Font /Subtype /Type1 /BaseFont /Helvetica >> >> >>";
    let objects = [
        "<< /Type /Catalog /Pages 2 0 R >>".to_owned(),
        "<< /Type /Pages /Kids [3 0 R] /Count 1 >>".to_owned(),
        format!("<< /Type /Page /Parent 2 0 R /MediaBox [0 0 300 100] /Contents 4 0 R {font} >>"),
        format!("<< /Length {} >>\nstream\n{content}\nendstream", content.len()),
    ];
    let mut file = "%PDF-1.4\n".to_owned();
    let mut table = "xref\n0 5\n0000000000 65535 f \n".to_owned();
    for (number, object) in (1..).zip(objects) {
        table += &format!("{:010} 00000 n \n", file.len());
        file += &format!("{number} 0 obj\n{object}\nendobj\n");
    }
    format!("{file}{table}trailer\n<< /Size 5 /Root 1 0 R >>\nstartxref\n{}\n%%EOF\n", file.len()).into()
}

#[tokio::test]
async fn context_waits_across_a_restart_and_is_kept_beside_the_text() {
    let (upstream, mut server, conversation) = Upstream::start_with_server("").await;
    let attachments = format!("{conversation}/attachments");
    let page = |text| json!({"title": "Plan", "url": "https://me:pw@example.test/a?id=7&access_token=s3", "text": text});
    let (_, waiting) =
        server.post(&attachments, json!({"context": [page("first"), {"text": "unwanted"}]})).await;
    let unwanted = format!("{attachments}/{}", waiting["context"][1]["id"].as_str().unwrap());
    assert_eq!(reply(server.request(Method::DELETE, &unwanted)).await.0, 204);
    assert_eq!(server.transcript(&conversation).await, [""; 0]);
    server.restart().await;

    let (one, _) = upstream.serve(server.message(&conversation, json!({"text": "Why?"})), "So.").await;
    let sent = one.history()[0];
    assert_mentions(sent, &["Plan", "https://example.test/a?id=7&access_token=REDACTED", "first"]);
    assert!(sent.ends_with("Why?") && !sent.contains("unwanted") && !sent.contains("changed"), "{sent}");
    server.restart().await;

    let again = server.message(&conversation, json!({"text": "Now?", "context": [page("second")]}));
    let (two, _) = upstream.serve(again, "Yes.").await;
    assert_eq!((two.system(), two.history()[0]), (one.system(), sent));
    assert_mentions(two.history()[2], &["has changed", "second"]);
    let stored = &server.get(&conversation).await["messages"][0];
    assert_eq!((&stored["text"], &stored["context"][0]["title"]), (&json!("Why?"), &json!("Plan")));
}

#[tokio::test]
async fn each_llm_protocol_gets_images_in_its_own_spelling() {
    let (_, data) = PNG.split_once(',').unwrap();
    let link = "https://example.test/a.png";
    let chat = |url| json!({"type": "image_url", "image_url": {"url": url}});
    let responses = |url| json!({"type": "input_image", "image_url": url, "detail": "auto"});
    let anthropic = json!([
        {"type": "image", "source": {"type": "base64", "media_type": "image/png", "data": data}},
        {"type": "image", "source": {"type": "url", "url": link}},
        {"type": "text", "text": "See", "cache_control": {"type": "ephemeral"}},
    ]);
    for (api, place, expected) in [
        ("chat", "/messages/1", json!([chat(PNG), chat(link), {"type": "text", "text": "See"}])),
        (
            "responses",
            "/input/0",
            json!([responses(PNG), responses(link), {"type": "input_text", "text": "See"}]),
        ),
        ("anthropic", "/messages/0", anthropic),
    ] {
        let upstream = Upstream::start().await;
        let server = Greenroom::start(&provider(api, &upstream.url)).await;
        reply(server.message(&server.create(json!({})).await, json!({"text": "See", "images": [PNG, link]})))
            .await;
        assert_eq!(upstream.next().await.body.pointer(place).unwrap()["content"], expected, "{api}");
    }
}

#[tokio::test]
async fn images_go_first_fit_and_both_sides_learn_what_was_left_out() {
    let (upstream, server, conversation) = Upstream::start_with_server("").await;
    let large = |letter: &str| format!("data:image/png;base64,{}", letter.repeat(2 << 20));
    let mut images =
        vec![large("A"), large("B"), "file:///etc/hosts".into(), "data:image/svg+xml;base64,AAAA".into()];
    images.extend(vec![PNG.to_owned(); 9]);
    let (sent, events) =
        upstream.serve(server.message(&conversation, json!({"text": "See", "images": images})), "ok").await;

    let parts = sent.body["messages"][1]["content"].as_array().unwrap();
    let urls: Vec<_> = parts.iter().filter_map(|part| part["image_url"]["url"].as_str()).collect();
    assert!(urls[0] == large("A") && urls[1..] == [PNG; 7]);
    let reasons = ["2 images were left out, because a turn takes at most 8", "3 MiB", "http(s)", "PNG"];
    assert_mentions(parts[8]["text"].as_str().unwrap(), &reasons);
    assert_mentions(&joined(&events, "notice"), &reasons);

    let read = server.get(&conversation).await;
    assert!(read.to_string().len() + Value::from(events).to_string().len() < 20_000);
    let path =
        format!("{conversation}/attachments/{}", read["messages"][0]["images"][1]["id"].as_str().unwrap());
    let image = server.request(Method::GET, &path).send().await.unwrap();
    assert_eq!(image.headers()["content-type"], "image/png");
    assert!(PNG.ends_with(&BASE64_STANDARD.encode(image.bytes().await.unwrap())));
}

#[tokio::test]
async fn the_terminal_client_attaches_text_pdfs_and_images() {
    let (upstream, server, _) = Upstream::start_with_server("").await;
    let png = BASE64_STANDARD.decode(PNG.split_once(',').unwrap().1).unwrap();
    let files = [
        ("a.txt", "\u{feff}one\r\ntwo".into()),
        ("b", pdf("BT /F 12 Tf 10 50 Td (Hello from a PDF) Tj ET")),
        ("c.jpg", png),
    ];
    let mut chat = server.chat_command(&[]);
    for (name, bytes) in files {
        std::fs::write(server.path(name), bytes).unwrap();
        chat.args(["--attach", name]);
    }
    let (ran, sent) = tokio::join!(run(&mut chat, "Read these"), upstream.answer("Done."));
    assert_eq!((ran.code, &*ran.stdout), (Some(0), "Done.\n"), "{}", ran.stderr);
    let parts = &sent.body["messages"][1]["content"];
    assert_eq!(parts[0]["image_url"]["url"], PNG);
    assert_mentions(
        parts[1]["text"].as_str().unwrap(),
        &["a.txt\n\none\ntwo", "Hello from a PDF", "Read these"],
    );
}

#[tokio::test]
async fn a_file_that_gives_no_text_is_refused_with_the_reason() {
    let server = Greenroom::start("").await;
    for (bytes, why) in
        [(pdf(""), "has no text"), (b"%PDF-1.4 junk".into(), "cannot be read"), (vec![0xff, 0, 1], "UTF-8")]
    {
        std::fs::write(server.path("file"), bytes).unwrap();
        let ran = run(&mut server.chat_command(&["--attach", "file"]), "hi").await;
        assert_eq!(ran.code, Some(1));
        assert_mentions(&ran.stderr, &["file", why]);
    }
}

#[tokio::test]
async fn the_password_in_an_images_link_is_neither_sent_nor_kept() {
    let (upstream, server, conversation) = Upstream::start_with_server("").await;
    let message = json!({"text": "See", "images": ["https://me:hunter2@example.test/a.png"]});
    let (sent, _) = upstream.serve(server.message(&conversation, message), "ok").await;
    assert_eq!(sent.body["messages"][1]["content"][0]["image_url"]["url"], "https://example.test/a.png");
    assert!(!server.stored_and_logged_text().await.contains("hunter2"));
}
