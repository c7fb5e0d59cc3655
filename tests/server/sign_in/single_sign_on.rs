//! Single sign-on against a stand-in provider, which sends the claims that each vendor documents.

use std::collections::HashMap;

use base64::prelude::{BASE64_URL_SAFE_NO_PAD, Engine};
use hmac::{Hmac, KeyInit, Mac};
use reqwest::{Method, Response};
use serde_json::{Value, json};
use url::Url;

use super::{cookie_of, me};
use crate::support::*;

const SECRET: &str = "the-client-secret";
const BY_DOMAIN: &str = r#"domains = ["example.com"]"#;
const BY_GROUP: &str = r#"groups = ["sre"]"#;

/// A fake identity provider, and a server that signs people in through it.
struct Fixture {
    provider: Upstream,
    issuer: String,
    server: Greenroom,
}

/// A sign-in that greenroom has redirected to the identity provider.
struct PendingSignIn {
    cookie: String,
    query: HashMap<String, String>,
}

impl PendingSignIn {
    fn from_redirect(redirect: &Response) -> Self {
        let url = Url::parse(redirect.headers()["location"].to_str().unwrap()).unwrap();
        Self { cookie: cookie_of(redirect), query: url.query_pairs().into_owned().collect() }
    }
}

impl Fixture {
    /// `issuer_path` is added to the identity provider's URL, and `settings` to the `[oidc]` table. The model
    /// provider `private` is allowed by name, which shows whether a name gives rights.
    async fn start(issuer_path: &str, settings: &str) -> Self {
        let provider = Upstream::start().await;
        let issuer = format!("{}{issuer_path}", provider.url);
        let server = Greenroom::start(&format!(
            r#"public_url = "http://greenroom.test"
            providers.private = {{ api = "sim", allow = ["boss@example.com", "boss"] }}
            [oidc]
            issuer = "{issuer}"
            client_id = "greenroom"
            client_secret = "{SECRET}"
            {settings}"#
        ))
        .await;
        Self { provider, issuer, server }
    }

    /// Requests `path` as a browser does, and answers greenroom's requests to the identity provider
    /// meanwhile.
    async fn visit(&self, path: &str, cookie: &str, id_token: &Value, user_info: &Value) -> Response {
        let url = &self.provider.url;
        let serve_as_provider = async {
            loop {
                let mut exchange = self.provider.next().await;
                let body = match exchange.line.rsplit('/').next().unwrap() {
                    "openid-configuration" => json!({
                        "issuer": self.issuer,
                        "authorization_endpoint": format!("{url}/authorize"),
                        "token_endpoint": format!("{url}/token"),
                        "userinfo_endpoint": format!("{url}/userinfo"),
                        "jwks_uri": format!("{url}/keys"),
                        "response_types_supported": ["code"],
                        "subject_types_supported": ["public"],
                        "id_token_signing_alg_values_supported": ["HS256"],
                    }),
                    "keys" => json!({"keys": []}),
                    "token" => {
                        json!({"access_token": "a", "token_type": "Bearer", "id_token": signed_id_token(id_token)})
                    }
                    _ => user_info.clone(),
                };
                exchange.head(200, [("content-type", "application/json")]).await;
                exchange.write(body.to_string().as_bytes()).await;
                exchange.write(b"").await;
            }
        };
        let request = http().get(format!("{}{path}", self.server.url)).header("cookie", cookie);
        tokio::select! {
            response = soon(request.send()) => response.unwrap(),
            never = serve_as_provider => never,
        }
    }

    async fn begin(&self, path: &str) -> PendingSignIn {
        PendingSignIn::from_redirect(&self.visit(path, "", &Value::Null, &Value::Null).await)
    }

    /// Goes through a whole sign-in in which the ID token has `claims`, and returns the callback's response.
    async fn sign_in(&self, mut claims: Value, user_info: Value) -> Response {
        let PendingSignIn { cookie, query } = self.begin("/auth/login").await;
        let now = jiff::Timestamp::now().as_second();
        let standard = json!({"iss": self.issuer, "aud": "greenroom", "iat": now, "exp": now + 600, "nonce": query["nonce"]});
        claims.as_object_mut().unwrap().extend(standard.as_object().unwrap().clone());
        self.visit(&format!("/auth/callback?code=c&state={}", query["state"]), &cookie, &claims, &user_info)
            .await
    }

    /// Asserts that the sign-in succeeds. Returns the person, with the field `may_use_private` added.
    async fn expect_admitted(&self, claims: Value, user_info: Value) -> Value {
        let response = self.sign_in(claims, user_info).await;
        assert_eq!(response.status(), 303, "{}", self.log());
        let cookie = cookie_of(&response);
        let (_, mut person) = me(&self.server, &cookie).await;
        let token = cookie.split_once('=').unwrap().1;
        let (_, listed) = self.server.call_as(token, Method::GET, "/api/providers", Value::Null).await;
        person["may_use_private"] = (listed["providers"][0]["id"] == "private").into();
        person
    }

    /// Asserts that the sign-in is refused with a page that has a way back, and that the log mentions
    /// `logged`.
    async fn expect_refused(&self, claims: Value, user_info: Value, logged: &str) {
        let earlier = self.log().len();
        let response = self.sign_in(claims, user_info).await;
        assert_eq!(response.status(), 403, "{}", self.log());
        assert!(!response.headers().contains_key("set-cookie"));
        assert_has_a_way_back(response).await;
        assert_mentions(&self.log()[earlier..], &[logged]);
    }

    fn log(&self) -> String {
        std::fs::read_to_string(self.server.path("log")).unwrap()
    }
}

fn signed_id_token(claims: &Value) -> String {
    let content = [&json!({"alg": "HS256"}), claims]
        .map(|part| BASE64_URL_SAFE_NO_PAD.encode(part.to_string()))
        .join(".");
    let mac = Hmac::<sha2::Sha256>::new_from_slice(SECRET.as_bytes()).unwrap().chain_update(&content);
    format!("{content}.{}", BASE64_URL_SAFE_NO_PAD.encode(mac.finalize().into_bytes()))
}

async fn assert_has_a_way_back(response: Response) {
    assert_mentions(response.headers()["content-type"].to_str().unwrap(), &["text/html"]);
    assert_mentions(&response.text().await.unwrap(), &[r#"href="/auth/login""#, r#"href="/""#]);
}

#[tokio::test]
async fn a_google_account_needs_hd_as_well_as_a_verified_address() {
    let fixture = Fixture::start("", &format!("{BY_DOMAIN}\nrequire_hd = true")).await;
    let account =
        |hd: Value| json!({"sub": "1", "email": "boss@example.com", "email_verified": true, "hd": hd});
    fixture.expect_refused(account(Value::Null), json!({}), "`hd` claim is missing").await;
    fixture.expect_refused(account("other.test".into()), json!({}), "`hd` claim has the domain").await;
    let boss = fixture.expect_admitted(account("example.com".into()), json!({})).await;
    assert_eq!((&boss["name"], &boss["may_use_private"]), (&json!("boss@example.com"), &json!(true)));
}

#[tokio::test]
async fn entra_vouches_for_an_address_with_xms_edov() {
    let fixture = Fixture::start("/0b1c2d3e/v2.0", BY_DOMAIN).await;
    let account = |verified: Value| json!({"sub": "1", "email": "ana@example.com", "xms_edov": verified});
    fixture.expect_refused(json!({"sub": "1", "email": "ana@example.com"}), json!({}), "`xms_edov`").await;
    fixture.expect_refused(account(false.into()), json!({}), "`xms_edov` claim is not true").await;
    fixture
        .expect_refused(
            json!({"sub": "1", "preferred_username": "ana@example.com"}),
            json!({}),
            "`email` claim is missing",
        )
        .await;
    // The claim vouches for the ID token's address, and not for another in UserInfo.
    let ana =
        fixture.expect_admitted(account(true.into()), json!({"sub": "1", "email": "boss@example.com"})).await;
    assert_eq!(ana["name"], "ana@example.com");
}

#[tokio::test]
async fn entras_group_overage_admits_nobody_and_keeps_no_stale_group() {
    let fixture = Fixture::start("/0b1c2d3e/v2.0", &format!("{BY_DOMAIN}\n{BY_GROUP}")).await;
    let ben =
        json!({"sub": "2", "name": "Ben Okri", "preferred_username": "ben@example.com", "groups": ["sre"]});
    assert_eq!(fixture.expect_admitted(ben, json!({})).await["name"], "Ben Okri");
    fixture
        .expect_refused(json!({"sub": "2", "_claim_names": {"groups": "src1"}}), json!({}), "overage")
        .await;

    let mut ana = json!({"sub": "1", "email": "ana@example.com", "xms_edov": true, "groups": ["sre"]});
    assert_eq!(fixture.expect_admitted(ana.clone(), json!({})).await["groups"], json!(["sre"]));
    ana.as_object_mut().unwrap().remove("groups");
    ana["hasgroups"] = true.into();
    assert_eq!(fixture.expect_admitted(ana, json!({})).await["groups"], json!([]));
}

#[tokio::test]
async fn another_claim_can_stand_for_the_groups() {
    let fixture = Fixture::start("", &format!("{BY_GROUP}\ngroups_claim = \"roles\"")).await;
    fixture
        .expect_refused(json!({"sub": "1", "groups": ["sre"]}), json!({}), "`roles` claim is missing")
        .await;
    assert_eq!(
        fixture.expect_admitted(json!({"sub": "1", "roles": ["sre"]}), json!({})).await["groups"],
        json!(["sre"])
    );
}

#[tokio::test]
async fn authentiks_unverified_address_or_chosen_name_gives_no_right() {
    let fixture = Fixture::start("/application/o/greenroom/", &format!("{BY_DOMAIN}\n{BY_GROUP}")).await;
    let account = |sub: &str, name: Value, groups: &[&str]| json!({"sub": sub, "email": "boss@example.com", "email_verified": false, "preferred_username": name, "groups": groups});
    fixture
        .expect_refused(account("0", "boss".into(), &[]), json!({}), "`email_verified` claim is not true")
        .await;
    for (sub, chosen, name) in [
        ("1", json!("boss"), "boss"),
        ("2", json!("boss@example.com"), "boss (2)"),
        ("3", Value::Null, "boss (3)"),
        ("4", json!("owner"), "owner (2)"),
    ] {
        let person = fixture.expect_admitted(account(sub, chosen, &["sre"]), json!({})).await;
        assert_eq!((&person["name"], &person["may_use_private"]), (&json!(name), &json!(false)));
    }
}

#[tokio::test]
async fn a_keycloak_group_is_its_whole_path() {
    let fixture = Fixture::start("/realms/team", r#"groups = ["sre", "/eng/platform"]"#).await;
    let account = |groups: &[&str]| json!({"sub": "1", "preferred_username": "ana", "groups": groups});
    fixture.expect_refused(account(&["/guests/sre", "/platform"]), json!({}), "none of `oidc.groups`").await;
    assert_eq!(fixture.expect_admitted(account(&["/sre"]), json!({})).await["groups"], json!(["sre"]));
    let ana = fixture.expect_admitted(account(&["/eng/platform"]), json!({})).await;
    assert_eq!((&ana["name"], &ana["groups"]), (&json!("ana"), &json!(["eng/platform"])));
}

#[tokio::test]
async fn cognito_writes_booleans_as_strings_and_has_its_own_claim_for_groups() {
    let fixture = Fixture::start("/eu-west-1_pool", &format!("{BY_DOMAIN}\n{BY_GROUP}")).await;
    let account =
        |verified: &str| json!({"sub": "1", "email": "ana@example.com", "email_verified": verified});
    fixture.expect_refused(account("false"), account("false"), "`email_verified` claim is not true").await;
    assert_eq!(fixture.expect_admitted(account("true"), account("true")).await["name"], "ana@example.com");
    let ben = fixture
        .expect_admitted(json!({"sub": "2", "cognito:username": "ben", "cognito:groups": ["sre"]}), json!({}))
        .await;
    assert_eq!((&ben["name"], &ben["groups"]), (&json!("ben"), &json!(["sre"])));
}

#[tokio::test]
async fn an_address_that_passes_to_another_account_brings_no_right_with_it() {
    let fixture = Fixture::start("", BY_DOMAIN).await;
    let account = |sub: &str| json!({"sub": sub, "email": "boss@example.com", "email_verified": true});
    assert_eq!(fixture.expect_admitted(account("1"), json!({})).await["may_use_private"], true);
    let second = fixture.expect_admitted(account("2"), json!({})).await;
    reply(fixture.server.request(Method::DELETE, "/api/users/boss@example.com")).await;
    let third = fixture.expect_admitted(account("3"), json!({})).await;
    assert_eq!([&second["name"], &third["name"]], ["boss@example.com (2)", "boss@example.com"]);
    assert_eq!([&second["may_use_private"], &third["may_use_private"]], [false, false]);

    let removed = fixture.sign_in(account("1"), json!({})).await;
    assert_eq!(removed.status(), 403);
    assert_has_a_way_back(removed).await;
}

#[tokio::test]
async fn a_provider_that_refuses_the_profile_scope_is_asked_without_it_and_other_errors_are_pages() {
    let fixture = Fixture::start("", BY_DOMAIN).await;
    let refuse = async |pending: &PendingSignIn, error: &str| {
        let path = format!("/auth/callback?error={error}&state={}", pending.query["state"]);
        fixture.visit(&path, &pending.cookie, &Value::Null, &Value::Null).await
    };
    let first = fixture.begin("/auth/login?other_account=true").await;
    let second = PendingSignIn::from_redirect(&refuse(&first, "invalid_scope").await);
    assert_eq!([&first.query["scope"], &second.query["scope"]], ["openid email profile", "openid email"]);
    assert_eq!(second.query["prompt"], "login");
    assert_has_a_way_back(refuse(&second, "invalid_scope").await).await;
    assert!(!refuse(&first, "<script>").await.text().await.unwrap().contains("<script>"));
    assert_has_a_way_back(
        fixture.visit("/auth/callback?code=a&state=b", "", &Value::Null, &Value::Null).await,
    )
    .await;
}
