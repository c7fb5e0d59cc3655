//! What the web app needs of the server. The app itself is tested in `tests/web`.

use reqwest::Method;
use serde_json::json;

use crate::support::*;

#[tokio::test]
async fn assets_need_no_sign_in_are_cached_and_reach_no_file_outside_the_web_folder() {
    let server = Greenroom::start("").await;
    let get = |path: &str| http().get(format!("{}/assets/{path}", server.url));
    let script = get("client.js").send().await.unwrap();
    assert_eq!(script.headers()["content-type"], "text/javascript");
    let again = get("client.js").header("if-none-match", &script.headers()["etag"]).send().await.unwrap();
    assert_eq!(again.status(), 304);
    for path in ["..%2FCargo.toml", "..%2Fapi%2Fme", "%2Fetc%2Fhostname"] {
        assert_eq!(reply(get(path)).await.0, 404, "{path}");
    }
}

#[tokio::test]
async fn deeply_nested_formulas_do_not_crash_the_renderer() {
    let texts = ["{".repeat(1000), r"\sqrt".repeat(800), "{".repeat(4096)].map(|latex| format!("${latex}$"));
    let (status, rendered) = Greenroom::start("").await.post("/api/render", json!({"texts": texts})).await;
    assert_eq!((status, rendered["renderings"].as_array().unwrap().len()), (200, 3));
}

#[tokio::test]
async fn a_person_s_own_instructions_last_and_apply_to_their_conversations_alone() {
    let mut server = Greenroom::start("system_prompt = 'Operator.'\nreply_language = 'fr'").await;
    let member = server.add_user("member").await;
    let conversation = server.create(json!({"instructions": "Here."})).await;
    for (token, preferences) in [
        (TOKEN, json!({"instructions": "Mine.", "reply_language": "de"})),
        (&member, json!({"instructions": "Theirs."})),
    ] {
        assert_eq!(server.call_as(token, Method::PUT, "/api/me/preferences", preferences).await.0, 204);
    }
    server.call_as(TOKEN, Method::PUT, "/api/providers/default", json!({"provider": "sim"})).await;
    server.restart().await;
    let prompt = server.post(&format!("{conversation}/prompt"), json!({"text": "a"})).await.1;
    assert!(
        prompt["system"].as_str().unwrap().starts_with("Operator.\n\nMine.\n\nHere.\n\nReply in German"),
        "{prompt}"
    );
}

#[tokio::test]
async fn limits_that_an_admin_sets_outrank_the_config_and_are_hidden_from_other_members() {
    let mut server = Greenroom::start("[limits]\ntokens = 500\nconcurrent_turns = 3").await;
    let other = server.add_user("other").await;
    server.add_user("member").await;
    server.patch("/api/users/member", json!({"limits": {"tokens": 7}})).await;
    server.restart().await;
    let limits = json!({"tokens": 7, "concurrent_turns": 3, "turns_per_minute": null, "storage_mib": 2048});
    assert_eq!(server.get("/api/budgets").await["budgets"][0]["limits"], limits);
    for path in ["/api/budgets", "/api/users"] {
        let (_, seen_by_other) = server.call_as(&other, Method::GET, path, json!({})).await;
        assert!(!seen_by_other.to_string().contains(r#""tokens":7"#));
    }
}
