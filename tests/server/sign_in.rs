//! Invitations, cookies and origins.

mod recovery;
mod single_sign_on;

use reqwest::{Method, RequestBuilder, Response};
use serde_json::{Value, json};

use crate::support::*;

/// Prepares a request as greenroom's own page sends it: with a cookie, and from the server's origin.
fn from_page(server: &Greenroom, cookie: &str, method: Method, path: &str) -> RequestBuilder {
    http()
        .request(method, format!("{}{path}", server.url))
        .header("cookie", cookie)
        .header("origin", &server.url)
}

/// The `NAME=VALUE` of the cookie that `response` sets.
fn cookie_of(response: &Response) -> String {
    response.headers()["set-cookie"].to_str().unwrap().split(';').next().unwrap().into()
}

/// Sends a request that signs a browser in, and returns the cookie that it sets.
async fn session_cookie(request: RequestBuilder) -> String {
    cookie_of(&soon(request.send()).await.unwrap())
}

/// Asks whose session `cookie` is.
async fn me(server: &Greenroom, cookie: &str) -> (u16, Value) {
    reply(from_page(server, cookie, Method::GET, "/api/me")).await
}

/// Prepares the request that the button on a link's page sends. It goes to `server`, whichever node made the
/// link.
fn accept_link(server: &Greenroom, cookie: &str, link: &Value) -> RequestBuilder {
    let link = link.as_str().unwrap();
    from_page(server, cookie, Method::POST, &link[link.find("/auth/").unwrap()..])
}

#[tokio::test]
async fn a_second_invitation_replaces_the_first_ones_link_role_and_groups() {
    let server = Greenroom::start("").await;
    let first = json!({"name": "ana", "invite": true, "role": "admin", "groups": ["sre"]});
    let (_, first) = server.post("/api/users", first).await;
    let (_, second) = server.post("/api/users", json!({"name": "ana", "invite": true})).await;
    assert_eq!(reply(accept_link(&server, "", &first["link"])).await.0, 404);
    let (_, ana) = me(&server, &session_cookie(accept_link(&server, "", &second["link"])).await).await;
    assert_eq!(ana, json!({"id": "ana", "name": "ana", "role": "member", "groups": []}));
}

#[tokio::test]
async fn signing_out_ends_every_renewal_of_that_session_and_no_other_session() {
    let mut server = Greenroom::start("").await;
    let first = session_cookie(server.request(Method::POST, "/api/session")).await;
    let other_browser = session_cookie(server.request(Method::POST, "/api/session")).await;
    let second = session_cookie(from_page(&server, &first, Method::POST, "/api/session")).await;
    server.restart().await;
    let third = session_cookie(from_page(&server, &second, Method::POST, "/api/session")).await;
    assert_eq!(server.get("/api/tokens").await["tokens"].as_array().unwrap().len(), 2);
    let events = format!("{}/events", server.create(json!({})).await);
    let mut stream = Events::open(from_page(&server, &first, Method::GET, &events)).await;

    assert_eq!(reply(from_page(&server, &third, Method::DELETE, "/api/session")).await.0, 204);
    assert_eq!(kinds(&stream.rest().await), ["snapshot"]);
    for (cookie, status) in [(first, 401), (second, 401), (third, 401), (other_browser, 200)] {
        assert_eq!(me(&server, &cookie).await.0, status);
    }
}

#[tokio::test]
async fn a_page_is_refused_once_its_browser_has_signed_in_as_someone_else() {
    let server = Greenroom::start("").await;
    let owners = session_cookie(server.request(Method::POST, "/api/session")).await;
    let (_, invited) = server.post("/api/users", json!({"name": "<b>ana", "invite": true})).await;
    let page = http().get(invited["link"].as_str().unwrap()).header("cookie", &owners).send().await.unwrap();
    assert_mentions(&page.text().await.unwrap(), &["as &lt;b&gt;ana", "signed in as owner"]);

    let anas = session_cookie(accept_link(&server, &owners, &invited["link"])).await;
    assert_eq!(me(&server, &owners).await.0, 401);
    for (user, status) in [("owner", 401), ("b-ana", 201)] {
        let create = from_page(&server, &anas, Method::POST, "/api/conversations");
        assert_eq!(reply(create.header("greenroom-user", user)).await.0, status);
        let socket = from_page(&server, &anas, Method::GET, "/api/ws")
            .header("sec-websocket-protocol", format!("greenroom, user.{user}"));
        assert_eq!(reply(socket).await.0 == 401, status == 401);
    }
}

#[tokio::test]
async fn an_invitation_signs_one_browser_in_and_its_cookie_writes_only_from_known_origins() {
    let server = Greenroom::start("allowed_origins = [\"chrome-extension://ours\"]").await;
    let invite = async || server.post("/api/users", json!({"name": "ana", "invite": true})).await;
    invite().await;
    let (_, invited) = invite().await;
    let link = invited["link"].as_str().unwrap();
    let code = link.split_once("code=").unwrap().1;
    assert_eq!(reply(server.request_as(code, Method::GET, "/api/me")).await.0, 401);
    assert_eq!(reply(http().get(link)).await.0, 200);
    let accept = async || http().post(link).header("origin", &server.url).send().await.unwrap();
    let set = accept().await.headers()["set-cookie"].to_str().unwrap().to_owned();
    assert_mentions(&set, &["HttpOnly", "SameSite=Lax"]);
    assert_eq!([accept().await.status().as_u16(), invite().await.0], [404, 409]);

    let cookie = set.split(';').next().unwrap();
    let url = |path| format!("{}/api/{path}", server.url);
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
    let session = server.request(Method::POST, "/api/session").send().await.unwrap();
    assert_mentions(session.headers()["set-cookie"].to_str().unwrap(), &["Secure"]);
}

#[tokio::test]
async fn invitations_and_browsers_tokens_expire_and_a_programs_does_not() {
    let mut server = Greenroom::start("").await;
    let program = server.add_user("ana").await;
    let invited = server.post("/api/users", json!({"name": "ben", "invite": true})).await.1;
    let session = server.request(Method::POST, "/api/session").send().await.unwrap();
    let cookie = session.headers()["set-cookie"].to_str().unwrap().split(';').next().unwrap();
    // A token's age comes from the timestamp at the start of its id. Move that back to the 1970s.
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
