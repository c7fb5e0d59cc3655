//! Who may call each route. The routes come from the OpenAPI document, so a new route is checked too.

use std::collections::HashMap;

use reqwest::Method;
use serde_json::json;

use crate::support::*;

/// Returns the method and path of every operation in the OpenAPI document, with `id` as the conversation.
async fn operations(server: &Greenroom, id: &str) -> Vec<(Method, String)> {
    let document = server.get("/api/openapi.json").await;
    assert_eq!(document["openapi"], "3.1.0");
    let any_id = "0".repeat(26);
    let mut operations = Vec::new();
    for (template, item) in document["paths"].as_object().unwrap() {
        let path = template
            .replace("{id}", id)
            .replace("{provider}", "sim")
            .replace("{user}", "guest")
            .replace("{attachment}", &any_id)
            .replace("{message}", &any_id)
            .replace("{step}", "1");
        for method in item.as_object().unwrap().keys() {
            operations.push((method.to_uppercase().parse().unwrap(), path.clone()));
        }
    }
    operations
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
async fn each_route_of_a_conversation_is_hidden_from_strangers_and_admins_and_held_to_its_role() {
    // In order of rising access. The author owns the conversation, and the others get the role of their name.
    const ROLES: [&str; 4] = ["viewer", "writer", "approver", "author"];
    let server = Greenroom::start("").await;
    let mut tokens = HashMap::new();
    for name in ["viewer", "writer", "approver", "author", "stranger", "guest"] {
        tokens.insert(name, server.add_user(name).await);
    }
    let id =
        server.call_as(&tokens["author"], Method::POST, "/api/conversations", json!({})).await.1["id"].take();
    let conversation = format!("/api/conversations/{}", id.as_str().unwrap());
    for role in &ROLES[..3] {
        server
            .call_as(
                &tokens["author"],
                Method::PUT,
                &format!("{conversation}/members/{role}"),
                json!({"role": role}),
            )
            .await;
    }
    let mut routes = operations(&server, id.as_str().unwrap()).await;
    routes.retain(|(_, path)| path.starts_with(&conversation));
    // Delete the conversation last.
    routes.sort_by_key(|(method, path)| *method == Method::DELETE && *path == conversation);
    assert_eq!(routes.len(), 20);
    for (method, path) in routes {
        let (least_role, body) = match (method.as_str(), path[conversation.len()..].split('/').nth(1)) {
            ("GET", _) | (_, Some("fork")) => ("viewer", json!({})),
            (_, None) => ("author", json!({"title": "t"})),
            (_, Some("members")) => ("author", json!({"role": "viewer"})),
            (_, Some("threads")) => ("writer", json!({"message": "0".repeat(26), "quote": "a"})),
            _ => ("writer", json!({})),
        };
        let needed = ROLES.iter().position(|role| *role == least_role).unwrap();
        let status = async |token: &str| {
            soon(server.request_as(token, method.clone(), &path).json(&body).send()).await.unwrap().status()
        };
        assert_eq!([status(TOKEN).await, status(&tokens["stranger"]).await], [404, 404], "{method} {path}");
        for (rank, role) in ROLES.iter().enumerate() {
            let got = status(&tokens[role]).await;
            assert_eq!(got == 403, rank < needed, "{method} {path} as {role}: {got}");
        }
    }
}

#[tokio::test]
async fn every_other_route_is_for_admins_unless_it_is_known_to_be_for_all() {
    let server = Greenroom::start("").await;
    let member = server.add_user("member").await;
    let for_all = [
        "/api/conversations",
        "/api/pending",
        "/api/grants",
        "/api/decisions",
        "/api/me",
        "/api/tokens",
        "/api/ws",
        "/api/openapi",
        "/healthz",
        "/v1/",
        "/api/providers/default",
        "/api/providers/sim/ping",
        "/api/usage",
        "/api/budgets",
        "/api/render",
        "/api/session",
    ];
    for (method, path) in operations(&server, "none").await {
        let is_list = method == Method::GET && ["/api/users", "/api/providers"].contains(&&*path);
        let status = server.call_as(&member, method.clone(), &path, json!({})).await.0;
        assert_eq!(
            status != 403,
            is_list || for_all.iter().any(|start| path.starts_with(start)),
            "{method} {path}"
        );
    }
}

#[tokio::test]
async fn every_reference_in_the_openapi_document_resolves() {
    let document = Greenroom::start("").await.get("/api/openapi.json").await;
    let text = document.to_string();
    let references: Vec<_> =
        text.split(r##""$ref":"#"##).skip(1).map(|rest| rest.split('"').next().unwrap()).collect();
    assert!(references.len() > 20);
    for pointer in references {
        assert!(document.pointer(pointer).is_some(), "{pointer}");
    }
}
