//! Recovery links, and ending all of a person's tokens.

use futures_util::future::join_all;
use reqwest::Method;
use serde_json::{Value, json};

use super::{accept_link, from_page, me, session_cookie};
use crate::support::*;

async fn recovery_link(server: &Greenroom, user: &str) -> Value {
    let (status, mut made) = server.post(&format!("/api/users/{user}/recovery"), json!({})).await;
    assert_eq!(status, 201, "{made}");
    made["link"].take()
}

async fn add_admin(server: &Greenroom) -> String {
    let token = server.add_user("admin").await;
    server.patch("/api/users/admin", json!({"role": "admin"})).await;
    token
}

#[tokio::test]
async fn someone_who_signed_out_gets_their_own_account_back_with_a_link_from_the_terminal() {
    let server = Greenroom::start("").await;
    let invite = async || server.post("/api/users", json!({"name": "Ana María", "invite": true})).await;
    let cookie = session_cookie(accept_link(&server, "", &invite().await.1["link"])).await;
    let (_, created) = reply(from_page(&server, &cookie, Method::POST, "/api/conversations")).await;
    reply(from_page(&server, &cookie, Method::DELETE, "/api/session")).await;
    let (status, refused) = invite().await;
    assert_eq!(status, 409);
    assert_mentions(&refused.to_string(), &["greenroom user recover"]);

    let mut recover = command(server.home.path(), &["user", "recover", "ana maría", "--url", &server.url]);
    let link = json!(run(recover.env("GREENROOM_TOKEN", TOKEN), "").await.stdout.trim());
    let code = link.as_str().unwrap().split_once("code=").unwrap().1;
    assert_eq!(server.call_as(code, Method::GET, "/api/me", Value::Null).await.0, 401);
    assert_eq!(reply(http().get(link.as_str().unwrap())).await.0, 200, "a preview does not use it up");
    let cookie = session_cookie(accept_link(&server, "", &link)).await;
    let conversation = format!("/api/conversations/{}", created["id"].as_str().unwrap());
    assert_eq!(reply(from_page(&server, &cookie, Method::GET, &conversation)).await.0, 200);
    assert!(!server.stored_and_logged_text().await.contains(code));
}

#[tokio::test]
async fn a_recovery_link_is_audited_and_shown_only_to_its_person() {
    let mut server = Greenroom::start("").await;
    let ana = server.add_user("ana").await;
    let link = recovery_link(&server, "ana").await;
    let made = server.call_as(&ana, Method::GET, "/api/me", Value::Null).await.1["recoveries"][0].take();
    assert!(made["made_at"].is_u64() && made["used_at"].is_null(), "{made}");

    let cookie = session_cookie(accept_link(&server, "", &link)).await;
    let audit = server.get("/api/audit").await;
    for (act, by) in [("recovery_link_made", "owner"), ("recovered", "ana")] {
        let entry = audit["entries"].as_array().unwrap().iter().find(|entry| entry["act"] == act).unwrap();
        assert_eq!((&entry["by"], &entry["subject"]), (&json!(by), &json!("ana")));
    }
    // Making more links than `/api/me` lists must not push the used link out of that list.
    for _ in 0..21 {
        recovery_link(&server, "ana").await;
    }
    server.restart().await;
    assert!(me(&server, &cookie).await.1["recoveries"][0]["used_at"].is_u64());
    assert!(!server.get("/api/users").await.to_string().contains("recoveries"));
}

#[tokio::test]
async fn only_the_servers_own_token_makes_a_recovery_link() {
    let server = Greenroom::start("").await;
    let ana = server.add_user("ana").await;
    let admin = add_admin(&server).await;
    let (_, owners_other) = server.post("/api/tokens", json!({"name": "laptop"})).await;
    let owners_cookie = session_cookie(server.request(Method::POST, "/api/session")).await;
    let path = "/api/users/ana/recovery";
    for request in [
        server.request_as(&ana, Method::POST, path),
        server.request_as(&admin, Method::POST, path),
        server.request_as(owners_other["token"].as_str().unwrap(), Method::POST, path),
        from_page(&server, &owners_cookie, Method::POST, path),
    ] {
        assert_eq!(reply(request).await.0, 403);
    }
    reply(server.request(Method::DELETE, "/api/users/ana")).await;
    assert_eq!(server.post(path, json!({})).await.0, 404);
}

#[tokio::test]
async fn only_the_latest_link_works_and_only_for_one_of_many_who_race_on_any_node() {
    let server = Greenroom::start("").await;
    let mut other_node = None;
    if server.variables.contains_key(NATS_URL) {
        other_node = Some(Greenroom::start_with("", server.variables.clone()).await);
    }
    server.add_user("ana").await;
    let earlier = recovery_link(&server, "ana").await;
    let link = recovery_link(&server, "ana").await;
    assert_eq!(reply(accept_link(&server, "", &earlier)).await.0, 404);

    let nodes = [&server, other_node.as_ref().unwrap_or(&server)];
    let replies =
        join_all(nodes.iter().cycle().take(8).map(|node| reply(accept_link(node, "", &link)))).await;
    let mut statuses: Vec<_> = replies.iter().map(|(status, _)| *status).collect();
    statuses.sort();
    assert_eq!(statuses, [303, 404, 404, 404, 404, 404, 404, 404]);
}

#[tokio::test]
async fn a_recovery_link_expires_after_an_hour() {
    let mut server = Greenroom::start("").await;
    let ana = server.add_user("ana").await;
    let link = recovery_link(&server, "ana").await;
    let (_, listed) = server.call_as(&ana, Method::GET, "/api/tokens", Value::Null).await;
    let made = listed["tokens"].as_array().unwrap().iter().find(|token| token["kind"] == "recovery").unwrap();
    // A token's age comes from the timestamp in its id.
    let older = ulid::Ulid::from_parts(made["created_at"].as_u64().unwrap() - 61 * 60_000, 0);
    let age = sqlx::query("UPDATE tokens SET body = replace(body, id, $1) WHERE id = $2");
    let age = age.bind(older.to_string()).bind(made["id"].as_str().unwrap());
    age.execute(&mut server.database().await).await.unwrap();
    server.restart().await;
    assert_eq!(reply(accept_link(&server, "", &link)).await.0, 404);
}

#[tokio::test]
async fn an_admin_ends_all_of_a_persons_tokens_streams_and_links_and_gains_no_way_in() {
    let server = Greenroom::start("").await;
    let ana = server.add_user("ana").await;
    let admin = add_admin(&server).await;
    let cookie = session_cookie(server.request_as(&ana, Method::POST, "/api/session")).await;
    let link = recovery_link(&server, "ana").await;
    let conversation = server.create(json!({})).await;
    server.share(&conversation, "ana", "viewer").await;
    let mut stream =
        Events::open(server.request_as(&ana, Method::GET, &format!("{conversation}/events"))).await;
    let (_, never_signed_in) = server.post("/api/users", json!({"name": "ben", "invite": true})).await;

    for name in ["ana", "ben", "owner"] {
        let mut end = command(server.home.path(), &["user", "end-tokens", name, "--url", &server.url]);
        assert_eq!(run(end.env("GREENROOM_TOKEN", &admin), "").await.code, Some(0));
    }
    assert_eq!(kinds(&stream.rest().await), ["snapshot"]);
    assert_eq!(server.call_as(&ana, Method::GET, "/api/me", Value::Null).await.0, 401);
    assert_eq!(me(&server, &cookie).await.0, 401);
    for link in [&link, &never_signed_in["link"]] {
        assert_eq!(reply(accept_link(&server, "", link)).await.0, 404);
    }
    let entry = &server.get("/api/audit").await["entries"][2];
    assert_eq!([&entry["act"], &entry["by"], &entry["subject"]], ["tokens_ended", "admin", "ana"]);
    for (name, status) in [("ana", 409), ("owner", 409), ("ben", 201)] {
        let invitation = json!({"name": name, "invite": true});
        assert_eq!(server.call_as(&admin, Method::POST, "/api/users", invitation).await.0, status, "{name}");
    }
}

#[tokio::test]
async fn someone_who_came_in_by_a_recovery_link_cannot_be_invited_again() {
    let server = Greenroom::start("").await;
    let invite = async || server.post("/api/users", json!({"name": "ana", "invite": true})).await;
    let (_, invited) = invite().await;
    let cookie = session_cookie(accept_link(&server, "", &recovery_link(&server, "ana").await)).await;
    reply(from_page(&server, &cookie, Method::DELETE, "/api/session")).await;
    assert_eq!([reply(accept_link(&server, "", &invited["link"])).await.0, invite().await.0], [404, 409]);
}
