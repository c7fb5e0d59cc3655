//! Sign-in through a real OpenID provider, and OpenAI's SDK as a client of the gateway.

use std::collections::HashMap;

use reqwest::Method;
use serde_json::{Value, json};
use tokio::process::Command;

use crate::real::{Real, installation, script};
use crate::support::*;

/// Acts as a browser from `/auth/login` on: follows redirects, keeps cookies, and fills in the provider's two
/// forms. Returns the person who is signed in, or the status with which the sign-in failed.
async fn sign_in(server: &Greenroom, provider: &Real, login: &str) -> Result<Value, u16> {
    let mut request = http().get(format!("{}/auth/login", server.url));
    let mut cookies = HashMap::new();
    let mut forms = [format!("prompt=login&login={login}&password=any"), "prompt=consent".into()].into_iter();
    loop {
        let cookie_header = cookies.values().map(String::as_str).collect::<Vec<_>>().join("; ");
        let response = soon(request.header("cookie", cookie_header).send()).await.unwrap();
        for set in response.headers().get_all("set-cookie") {
            let pair = set.to_str().unwrap().split(';').next().unwrap();
            cookies.insert(pair.split('=').next().unwrap().to_owned(), pair.to_owned());
        }
        let next = response.headers().get("location").map(|next| next.to_str().unwrap());
        request = match next.map(|next| next.replace("http://greenroom.test", &server.url)) {
            Some(next) if next == "/" => http().get(format!("{}/api/me", server.url)),
            Some(next) => http().get(response.url().join(&next).unwrap()),
            None if !response.status().is_success() => return Err(response.status().as_u16()),
            None if !response.url().as_str().starts_with(&provider.url) => {
                return Ok(response.json().await.unwrap());
            }
            None => http()
                .post(response.url().clone())
                .header("content-type", "application/x-www-form-urlencoded")
                .body(forms.next().unwrap()),
        };
    }
}

#[tokio::test]
async fn only_the_named_domains_and_groups_get_in_and_a_removed_person_stays_out() {
    let provider = Real::start("oidc", &[], "/.well-known/openid-configuration").await;
    let client = "client_id = \"greenroom\"\nclient_secret = \"test-key\"\nscopes = [\"groups\"]";
    let admitted = "domains = [\"example.com\"]\ngroups = [\"sre\"]";
    let server = Greenroom::start(&format!(
        "public_url = \"http://greenroom.test\"\n[oidc]\nissuer = \"{}\"\n{client}\n{admitted}",
        provider.url
    ))
    .await;
    let sign_in_as = async |login| sign_in(&server, &provider, login).await;

    let first = sign_in_as("one@example.com").await.unwrap();
    assert_eq!((&first["name"], &first["role"]), (&json!("one@example.com"), &json!("member")));
    assert_eq!(sign_in_as("one@example.com").await.as_ref(), Ok(&first));
    assert_eq!(sign_in_as("sre@other.test").await.unwrap()["groups"], json!(["sre"]));
    reply(server.request(Method::DELETE, &format!("/api/users/{}", first["id"].as_str().unwrap()))).await;
    for login in ["one@example.com", "two@other.test", "two@notexample.com", "unverified@example.com"] {
        assert_eq!(sign_in_as(login).await, Err(403), "{login}");
    }
    assert_eq!(reply(http().get(format!("{}/auth/callback?code=a&state=b", server.url))).await.0, 400);
}

#[tokio::test]
async fn openais_sdk_works_on_every_backend_with_tool_calls_on_chat() {
    let model = Real::start("scripted_model.py", &[], "/v1/models").await;
    let home = tempfile::tempdir().unwrap();
    let (_sim, sim, _) =
        listening(&mut command(home.path(), &["sim", "--listen", "127.0.0.1:0"]), "http").await;
    let table = |api| {
        format!(
            "providers.{api} = {{ api = \"{api}\", base_url = \"{}\" }}\n",
            if api == "chat" { &model.url } else { &sim }
        )
    };
    let tables =
        ["chat", "responses", "anthropic", "runs", "opencode", "squilla", "bridge"].map(table).concat();
    let acp = json!([env!("CARGO_BIN_EXE_greenroom"), "sim", "--acp"]);
    let server =
        Greenroom::start(&format!("{tables}providers.acp = {{ api = \"acp\", command = {acp} }}")).await;
    let mut check = Command::new(script("openai"));
    check.arg("check").arg(installation("openai")).args([&server.url, TOKEN]).env("NO_PROXY", "*");
    assert!(soon(check.status()).await.unwrap().success());
}
