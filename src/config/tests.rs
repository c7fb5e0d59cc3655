//! Tests from the text of a config file to the providers that are built from it, as `greenroom serve` does it.

use regex::Regex;

use super::sources::DEFAULTS;
use super::{DataDir, Settings};
use crate::providers::{Provider, build_all};

/// Loads settings from the text of a config file, environment variables and `--provider` flags, and builds the
/// providers.
fn load(file: &str, variables: &[(&str, &str)], flags: &[&str]) -> Result<(Settings, Vec<Provider>), String> {
    let folder = tempfile::tempdir().unwrap();
    let path = folder.path().join("greenroom.toml");
    std::fs::write(&path, file).unwrap();
    let env = variables.iter().map(|&(name, value)| (name.to_owned(), value.to_owned())).collect();
    let flags: Vec<_> = flags.iter().map(|&preset| preset.to_owned()).collect();
    let settings = Settings::load(Some(&path), &env, &flags).map_err(|error| error.to_string())?;
    let providers = build_all(&settings, &env, &DataDir("src".into()))
        .into_iter()
        .collect::<Result<_, _>>()
        .map_err(|error| error.to_string())?;
    Ok((settings, providers))
}

fn ids(providers: &[Provider]) -> Vec<&str> {
    providers.iter().map(|provider| &*provider.id).collect()
}

#[test]
fn the_shipped_examples_load() {
    let keys =
        [("ANTHROPIC_API_KEY", "k"), ("OPENAI_API_KEY", "k"), ("DEEPSEEK_API_KEY", "k"), ("HERMES_KEY", "k")];
    let (_, providers) = load(include_str!("../../config/example.toml"), &keys, &[]).unwrap();
    assert_eq!(ids(&providers), ["claude", "openai", "llama", "hermes", "coder"]);

    let uncommented = Regex::new(r"(?m)^# (\[|\w+ = )").unwrap().replace_all(DEFAULTS, "$1");
    assert_eq!(ids(&load(&uncommented, &keys, &[]).unwrap().1), ["deepseek"]);
}

#[test]
fn variables_override_the_file_and_tokens_and_keys_are_not_settings() {
    let file = "listen = \"a:1\"\n[providers.p]\napi = \"chat\"\napi_key_env = \"GREENROOM_P_KEY\"";
    let variables = [
        ("GREENROOM_LISTEN", "b:2"),
        ("GREENROOM_IDLE_SECONDS", "5"),
        ("GREENROOM_PROVIDERS__P__BASE_URL", "http://host.test"),
        ("GREENROOM_P_KEY", "k"),
        ("GREENROOM_TOKEN", "t"),
        ("GREENROOM_ADMIN_TOKEN", "t"),
    ];
    let (settings, _) = load(file, &variables, &[]).unwrap();
    assert_eq!((&*settings.listen, settings.idle_seconds.get()), ("b:2", 5));
}

#[test]
fn a_variable_finds_its_provider_in_any_case_and_extra_body_keeps_its_types() {
    let variables = [
        ("GREENROOM_PROVIDERS__MY_WORK__API_KEY", "0123"),
        ("GREENROOM_PROVIDERS__MY_WORK__EXTRA_BODY__TEMPERATURE", "0.3"),
    ];
    let (settings, providers) = load("providers.My-Work.api = \"sim\"", &variables, &[]).unwrap();
    assert_eq!(ids(&providers), ["My-Work"]);
    assert_eq!(settings.providers[0].extra_body["temperature"], 0.3);
    assert_eq!(secrecy::ExposeSecret::expose_secret(settings.providers[0].api_key.as_ref().unwrap()), "0123");
}

#[test]
fn providers_from_flags_come_first_and_each_gets_its_own_name() {
    let flags = ["Ollama", "http://localhost:1", "http://127.0.0.1:2/v1", "https://host.test"];
    let (_, providers) = load("providers.mine.api = \"sim\"", &[], &flags).unwrap();
    assert_eq!(ids(&providers), ["ollama", "local", "local-2", "host.test", "mine"]);
}

#[actix::test]
async fn a_file_as_people_save_it_works_like_a_clean_one() {
    let file = "\u{feff}[providers.\"My.One\"]\r\napi = \" Chat \"\r\nbase_url = \" http://host.test/ \"\r\nmodels = \" a, b ,,a\"\r\n";
    let (_, providers) = load(file, &[], &[]).unwrap();
    assert_eq!((&*providers[0].id, providers[0].api), ("My.One", "chat"));
    assert_eq!(providers[0].models().await.models.join("|"), "a|b");
}

#[test]
fn a_mistake_is_named_and_no_secret_is_repeated() {
    let table =
        |line: &str| format!("[providers.p]\napi = \"chat\"\nbase_url = \"http://host.test\"\n{line}");
    let child = |line: &str| format!("[providers.p]\napi = \"acp\"\ncommand = [\"x\"]\n{line}");
    for (file, variables, words) in [
        ("lisen = \"x\"".to_owned(), &[][..], &["greenroom.toml", "`lisen`", "`listen`"][..]),
        (table("api_kye = \"SECRET\""), &[], &["`api_kye`", "`api_key`", "providers.p"]),
        (table("max_tokens = 5"), &[], &["`max_tokens`"]),
        (table("api_key = SECRET"), &[], &["line 4"]),
        (table("headers = \"Bearer SECRET\""), &[], &["providers.p.headers"]),
        (table("headers = { \"a b\" = \"SECRET\" }"), &[], &["headers.a b"]),
        (table("api_key_env = \"sk-SECRET\""), &[], &["name of a variable"]),
        (table("api_key_env = \"UNSET\""), &[], &["UNSET", "not set"]),
        (table("max_concurrency = 0"), &[], &["max_concurrency"]),
        (table("extra_body = { messages = [] }"), &[], &["`messages`"]),
        (
            "providers.p = { api = \"chat\", base_url = \"host.test:80\" }".into(),
            &[],
            &["`base_url`", "http://"],
        ),
        (
            "store.url = \"mysql://me:SECRET@host.test\"".into(),
            &[],
            &["`store.url`", "sqlite://", "postgres://"],
        ),
        ("webhook.url = \"http://host.test\"".into(), &[], &["`webhook.secret` is missing"]),
        ("public_url = \"https://host.test/greenroom\"".into(), &[], &["`public_url`", "no path"]),
        (
            r#"public_url = "https://host.test"
            oidc = { issuer = "https://login.microsoftonline.com/common/v2.0", client_id = "a", groups = ["b"] }"#
                .into(),
            &[],
            &["`oidc.issuer`", "TENANT_ID"],
        ),
        (
            "allowed_origins = [\"localhost:3000\"]".into(),
            &[],
            &["`allowed_origins`", "http://localhost:3000"],
        ),
        ("cluster.nats_url = \"http://me:SECRET@host.test\"".into(), &[], &["`cluster.nats_url`", "tls://"]),
        ("cluster.nats_url = \"nats://me:SECRET@host.test\"".into(), &[], &["`store.url`", "SQLite"]),
        (table("command = [\"x\"]"), &[], &["`command`", "does not apply"]),
        ("providers.p.api = \"acp\"".into(), &[], &["`command`"]),
        (child("cwd = \"/no/such/folder\""), &[], &["/no/such/folder"]),
        (
            child("pass_env = [\"GREENROOM_ADMIN_TOKEN\"]"),
            &[("GREENROOM_ADMIN_TOKEN", "SECRET")],
            &["own token"],
        ),
        (child("cwd = \"src/config\""), &[], &["inside the data folder"]),
        (String::new(), &[("GREENROOM_LISEN", "x")], &["GREENROOM_LISEN", "`listen`"]),
        (String::new(), &[("GREENROOM_WORKERS", "many")], &["GREENROOM_WORKERS", "integer"]),
    ] {
        let Err(message) = load(&file, variables, &[]) else { panic!("{file} was accepted") };
        assert!(words.iter().all(|word| message.contains(word)) && !message.contains("SECRET"), "{message}");
    }
}
