//! Who gets in.

use reqwest::Method;
use serde_json::{Value, json};

use crate::durability::database;
use crate::support::*;

/// Every operation in the OpenAPI document, aimed at the conversation `id`.
async fn operations(server: &Greenroom, id: &str) -> Vec<(Method, String)> {
    let document = server.get("/api/openapi.json").await;
    assert_eq!(document["openapi"], "3.1.0");
    let of_path = |(path, item): (&String, &Value)| -> Vec<_> {
        let path = path.replace("{id}", id).replace("{provider}", "sim");
        item.as_object()
            .unwrap()
            .keys()
            .map(|method| (method.to_uppercase().parse().unwrap(), path.clone()))
            .collect()
    };
    document["paths"].as_object().unwrap().iter().flat_map(of_path).collect()
}

#[tokio::test]
async fn every_route_but_health_and_the_page_needs_the_token() {
    let server = Greenroom::start("").await;
    let conversation = server.create(json!({})).await;
    let operations = operations(&server, conversation.rsplit('/').next().unwrap()).await;
    assert!(operations.len() >= 14);
    for (method, path) in
        operations.into_iter().chain([(Method::GET, "/".into()), (Method::GET, "/unknown".into())])
    {
        let request = || http().request(method.clone(), format!("{}{path}", server.url));
        for request in [request(), request().bearer_auth("wrong"), request().bearer_auth("")] {
            let (status, body) = reply(request).await;
            match path.as_str() {
                "/" | "/healthz" => assert_eq!(status, 200),
                _ => assert_eq!((status, &body["error"]["kind"]), (401, &json!("auth")), "{method} {path}"),
            }
        }
    }
}

#[tokio::test]
async fn another_persons_conversation_does_not_exist() {
    let mut server = Greenroom::start("").await;
    let conversation = server.create(json!({"key": "tab"})).await;
    server.turn(&conversation, "secret tokens=1").await;
    eventually(async || server.get("/api/conversations?q=secret").await["conversations"].get(0).cloned())
        .await;
    let give_away = "INSERT INTO users (id, name, role) VALUES ('other', 'other', 'member');
        UPDATE conversations SET owner = 'other', body = json_set(body, '$.owner', 'other')";
    sqlx::raw_sql(give_away).execute(&mut database(&server).await).await.unwrap();
    server.restart().await;

    let operations = operations(&server, conversation.rsplit('/').next().unwrap()).await;
    let theirs: Vec<_> = operations.into_iter().filter(|(_, path)| path.starts_with(&conversation)).collect();
    assert_eq!(theirs.len(), 16);
    for (method, path) in theirs {
        let body = match path.rsplit('/').next() {
            Some("threads") => json!({"message": "0".repeat(26), "quote": "a"}),
            _ => json!({}),
        };
        assert_eq!(reply(server.request(method.clone(), &path).json(&body)).await.0, 404, "{method} {path}");
    }
    assert_eq!(server.get("/api/conversations").await["conversations"], json!([]));
    assert_eq!(server.get("/api/conversations?q=secret").await["conversations"], json!([]));
    assert_ne!(server.create(json!({"key": "tab"})).await, conversation);
}

#[tokio::test]
async fn every_reference_in_the_openapi_document_resolves() {
    let document = Greenroom::start("").await.get("/api/openapi.json").await;
    let text = document.to_string();
    let references: Vec<_> =
        text.split(r##""$ref":"#"##).skip(1).map(|rest| rest.split('"').next().unwrap()).collect();
    assert!(references.len() > 20);
    references.iter().for_each(|pointer| assert!(document.pointer(pointer).is_some(), "{pointer}"));
}
