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

#[tokio::test]
async fn invitations_and_browsers_tokens_expire_and_a_programs_does_not() {
    let mut server = Greenroom::start("").await;
    let (program, invited) = (
        server.add_user("ana").await,
        server.post("/api/users", json!({"name": "ben", "invite": true})).await.1,
    );
    let session = server.request(reqwest::Method::POST, "/api/session").send().await.unwrap();
    let cookie = session.headers()["set-cookie"].to_str().unwrap().split(';').next().unwrap();
    // An id begins with its time.
    let age = "UPDATE tokens SET body = replace(body, id, '00' || substr(id, 3))";
    sqlx::query(age).execute(&mut server.database().await).await.unwrap();
    server.restart().await;

    let code = invited["link"].as_str().unwrap().split_once("code=").unwrap().1;
    let accept =
        http().post(format!("{}/auth/invitation?code={code}", server.url)).header("origin", &server.url);
    let me = || http().get(format!("{}/api/me", server.url));
    for (request, status) in
        [(accept, 404), (me().header("cookie", cookie), 401), (me().bearer_auth(program), 200)]
    {
        assert_eq!(reply(request).await.0, status);
    }
}
