//! Versions, forks, search and export.

use reqwest::Method;
use serde_json::{Value, json};

use crate::support::*;

async fn titles_found(server: &Greenroom, text: &str) -> Vec<String> {
    let query = url::form_urlencoded::Serializer::new(String::new()).append_pair("q", text).finish();
    let found = server.get(&format!("/api/conversations?{query}")).await;
    found["conversations"].as_array().unwrap().iter().map(|c| c["title"].as_str().unwrap().into()).collect()
}

#[tokio::test]
async fn regenerating_and_editing_keep_every_version() {
    let (upstream, mut server, conversation) = Upstream::start_with_server("").await;
    upstream.serve(server.message(&conversation, json!({"text": "one"})), "1").await;
    let keyed = |server: &Greenroom| {
        server
            .message(&conversation, json!({"text": "two", "context": [{"text": "a page"}]}))
            .header("idempotency-key", "k")
    };
    let (first, events) = upstream.serve(keyed(&server), "2").await;
    let (again, _) =
        upstream.serve(server.request(Method::POST, &format!("{conversation}/regenerate")), "II").await;
    assert_eq!(again.body, first.body);

    let current = server.get(&conversation).await["messages"][2]["id"].clone();
    let (edited, _) = upstream
        .serve(server.message(&conversation, json!({"text": "three", "replaces": current})), "3")
        .await;
    assert_eq!(edited.history(), ["one", "1", &first.history()[2].replace("two", "three")]);
    server.restart().await;
    assert_eq!(reply(keyed(&server)).await.1["turn"], events[0]["turn"]);

    let versions = server.get(&conversation).await["messages"][2]["versions"].clone();
    for (index, expected) in [["done: two", "done: 2"], ["done: two", "done: II"], ["done: three", "done: 3"]]
        .iter()
        .enumerate()
        .rev()
    {
        server.patch(&conversation, json!({"head": versions[index]})).await;
        assert_eq!(server.transcript(&conversation).await[2..], *expected);
    }
    server.send(&conversation, "on").await;
    assert_eq!(upstream.next().await.history()[3..], ["2", "on"]);
    assert_eq!(server.post(&format!("{conversation}/regenerate"), json!({})).await.0, 409);
}

#[tokio::test]
async fn a_fork_is_a_copy_that_outlives_its_source() {
    let (upstream, server, conversation) = Upstream::start_with_server("").await;
    let (first, events) = upstream
        .serve(server.message(&conversation, json!({"text": "one", "context": [{"text": "a page"}]})), "1")
        .await;
    upstream.serve(server.message(&conversation, json!({"text": "two"})), "2").await;
    let fork =
        server.create_at(&format!("{conversation}/fork"), json!({"message": answer(&events)["id"]})).await;
    assert_eq!(server.transcript(&conversation).await.len(), 4);
    reply(server.request(Method::DELETE, &conversation)).await;
    let (sent, _) = upstream.serve(server.message(&fork, json!({"text": "other"})), "x").await;
    assert_eq!(sent.history(), [first.history()[0], "1", "other"]);
}

#[tokio::test]
async fn search_finds_any_part_of_any_script_and_takes_punctuation_literally() {
    let (upstream, mut server, _) = Upstream::start_with_server("").await;
    let mut paths = Vec::new();
    for (title, text) in [
        ("a", "Crème BRÛLÉE, Straße"),
        ("b", "今天学习中文 カタカナ"),
        ("c", r#"100% "x" OR a_b* (c++)"#),
        ("d", "100 x aXb brulee"),
    ] {
        paths.push(server.create(json!({})).await);
        upstream.serve(server.message(paths.last().unwrap(), json!({"text": title})), text).await;
    }
    eventually(async || (titles_found(&server, "aXb").await == ["d"]).then_some(())).await;
    server.restart().await;
    for (query, expected) in [
        ("cre\u{300}me", "a"),
        ("brûlée", "da"),
        ("ULE", "da"),
        ("中文", "b"),
        ("学", "b"),
        ("タカ", "b"),
        ("天学习中", "b"),
        ("文中", ""),
        ("100%", "c"),
        ("%", "c"),
        ("a_b", "c"),
        (r#""x" OR"#, "c"),
        ("(c++", "c"),
        ("b*", "c"),
        ("ème brû", "a"),
        ("axb brulee", "d"),
        ("brulee axb", ""),
        ("crème OR 100", ""),
        ("\0'", ""),
    ] {
        assert_eq!(titles_found(&server, query).await.concat(), expected, "{query}");
    }
    let page = server.get("/api/conversations?q=100&limit=1").await;
    let next = server
        .get(&format!("/api/conversations?q=100&limit=1&cursor={}", page["next"].as_str().unwrap()))
        .await;
    assert_eq!((&next["conversations"][0]["title"], &next["next"]), (&json!("c"), &Value::Null));

    reply(server.request(Method::DELETE, &paths[3])).await;
    server.patch(&paths[1], json!({"title": "Brulee too"})).await;
    eventually(async || (titles_found(&server, "brulee").await == ["Brulee too", "a"]).then_some(())).await;
}

#[tokio::test]
async fn markdown_holds_the_current_branch_and_json_all_of_them() {
    let (upstream, server, conversation) = Upstream::start_with_server("").await;
    upstream
        .serve(server.message(&conversation, json!({"text": "Why?", "images": [PNG]})), "old answer")
        .await;
    upstream.serve(server.request(Method::POST, &format!("{conversation}/regenerate")), "new answer").await;
    let markdown = server
        .request(Method::GET, &format!("{conversation}/export"))
        .send()
        .await
        .unwrap()
        .text()
        .await
        .unwrap();
    assert!(
        markdown.starts_with("# Why?\n")
            && markdown.ends_with("\nnew answer\n")
            && !markdown.contains("old answer")
    );
    let json = server.get(&format!("{conversation}/export?format=json")).await;
    assert_mentions(&json.to_string(), &["old answer", "new answer", PNG]);
}

#[tokio::test]
async fn retention_clears_an_old_conversation_with_its_index_and_attachments_and_spares_its_fork() {
    let (upstream, mut server, conversation) = Upstream::start_with_server("retention_days = 30").await;
    upstream.serve(server.message(&conversation, json!({"text": "needle", "images": [PNG]})), "a").await;
    let fork = server.create_at(&format!("{conversation}/fork"), json!({})).await;
    let id = conversation.rsplit('/').next().unwrap();
    let mut database = server.database().await;
    sqlx::query("UPDATE conversations SET updated_at = 1 WHERE id = $1")
        .bind(id)
        .execute(&mut database)
        .await
        .unwrap();
    server.restart().await;
    eventually(async || (reply(server.request(Method::GET, &conversation)).await.0 == 404).then_some(()))
        .await;
    assert_eq!(server.transcript(&fork).await, ["done: needle", "done: a"]);
    assert_eq!(titles_found(&server, "needle").await, ["needle"]);

    assert_eq!(reply(server.request(Method::DELETE, &fork)).await.0, 204);
    server.until_rows_left(0).await;
}
