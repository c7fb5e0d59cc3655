//! Invitations, cookies and origins.

use serde_json::json;

use crate::support::*;

#[tokio::test]
async fn an_invitation_signs_one_browser_in_and_its_cookie_writes_only_from_known_origins() {
    let server = Greenroom::start("allowed_origins = [\"chrome-extension://ours\"]").await;
    let invite = async || server.post("/api/users", json!({"name": "ana", "invite": true})).await;
    invite().await;
    let (_, invited) = invite().await;
    let link = invited["link"].as_str().unwrap();
    let code = link.split_once("code=").unwrap().1;
    assert_eq!(reply(server.request_as(code, reqwest::Method::GET, "/api/me")).await.0, 401);
    assert_eq!(reply(http().get(link)).await.0, 200);
    let accept = async || http().post(link).header("origin", &server.url).send().await.unwrap();
    let set = accept().await.headers()["set-cookie"].to_str().unwrap().to_owned();
    assert_mentions(&set, &["HttpOnly", "SameSite=Lax"]);
    assert_eq!([accept().await.status().as_u16(), invite().await.0], [404, 409]);

    let (cookie, url) = (set.split(';').next().unwrap(), |path| format!("{}/api/{path}", server.url));
    let me = async || reply(http().get(url("me")).header("cookie", cookie)).await;
    assert_eq!(me().await.1["name"], "ana");
    for (origin, known) in [
        ("", false),
        ("null", false),
        ("http://other.test", false),
        (&server.url, true),
        ("chrome-extension://ours", true),
    ] {
        let write = http().post(url("conversations"));
        let socket = http().get(url("ws")).header("upgrade", "websocket");
        for request in [write, socket] {
            let response = request.header("cookie", cookie).header("origin", origin).send().await.unwrap();
            assert_eq!(response.status() != 403, known, "{origin}");
            assert_eq!(
                response.headers().contains_key("access-control-allow-origin"),
                origin.starts_with("chrome")
            );
        }
    }
    reply(http().delete(url("session")).header("cookie", cookie).header("origin", &server.url)).await;
    assert_eq!(me().await.0, 401);
}

#[tokio::test]
async fn behind_tls_the_cookie_is_secure_and_links_use_the_public_address() {
    let server = Greenroom::start("public_url = \"https://greenroom.test\"").await;
    let (_, invited) = server.post("/api/users", json!({"name": "ana", "invite": true})).await;
    assert!(invited["link"].as_str().unwrap().starts_with("https://greenroom.test/auth/"));
    let session = server.request(reqwest::Method::POST, "/api/session").send().await.unwrap();
    assert_mentions(session.headers()["set-cookie"].to_str().unwrap(), &["Secure"]);
}
