//! What a cluster requires of PostgreSQL and NATS off loopback.
//!
//! `0.0.0.0` stands for another machine: it does not count as loopback, yet reaches only this one.

use std::process::Stdio;

use tempfile::TempDir;
use tokio::io::{AsyncBufReadExt, BufReader};
use tokio::net::{TcpListener, TcpStream};
use tokio::process::{Child, Command};

use crate::services::{Service, free_port};
use crate::support::*;

const INSECURE: &str = "GREENROOM_CLUSTER__INSECURE";

async fn run_with(subcommand: &[&str], variables: &[(&str, &str)]) -> CommandOutput {
    let home = TempDir::new().unwrap();
    let mut greenroom = command(home.path(), subcommand);
    run(greenroom.env("GREENROOM_ADMIN_TOKEN", TOKEN).envs(variables.iter().copied()), "").await
}

/// Asserts that `serve` and `check` both refuse these `variables`, and that their output mentions `words` and
/// shows no password.
async fn assert_refused(variables: &[(&str, &str)], words: &[&str]) {
    for subcommand in [&["serve", "--listen", "127.0.0.1:0"][..], &["check"]] {
        let ran = run_with(subcommand, variables).await;
        let output = format!("{}{}", ran.stdout, ran.stderr);
        assert!(ran.code == Some(1) && !output.contains("ecret"), "{variables:?}: {ran:?}");
        assert_mentions(&output, words);
        assert_mentions(&output, &["cluster.insecure"]);
    }
}

/// Starts a NATS server without TLS. Returns the process and its port.
async fn plain_nats(config: &str) -> (Child, u16) {
    let port = free_port().await;
    (plain_nats_on(port, config).await, port)
}

async fn plain_nats_on(port: u16, config: &str) -> Child {
    let folder = TempDir::new().unwrap();
    let file = folder.path().join("nats.conf");
    std::fs::write(&file, format!("listen: \"127.0.0.1:{port}\"\n{config}")).unwrap();
    let mut nats = Command::new("nats-server");
    nats.arg("--config").arg(file).env("PATH", std::env::var("PATH").unwrap() + ":/usr/sbin");
    let child = nats.stderr(Stdio::null()).kill_on_drop(true).spawn().unwrap();
    eventually(async || TcpStream::connect(("127.0.0.1", port)).await.ok()).await;
    child
}

#[tokio::test]
async fn insecure_settings_are_refused_before_any_connection() {
    let listener = TcpListener::bind("127.0.0.1:0").await.unwrap();
    let port = listener.local_addr().unwrap().port();
    let remote_store = format!("postgres://me:secret@0.0.0.0:{port}/d");
    let local_store = format!("postgres://me:secret@127.0.0.1:{port}/d");
    let local_bus = format!("nats://127.0.0.1:{port}");
    let hostless_store = format!("postgres:///d?port={port}");
    let weakened_store = format!("{remote_store}?sslmode=require");
    for store in [
        &[(STORE_URL, &*remote_store)][..],
        &[(STORE_URL, &weakened_store), ("PGSSLMODE", "verify-full")],
        &[(STORE_URL, &local_store), ("PGHOSTADDR", "0.0.0.0")],
        &[(STORE_URL, &hostless_store), ("PGHOST", "0.0.0.0")],
    ] {
        assert_refused(&[store, &[(NATS_URL, &local_bus)]].concat(), &["0.0.0.0", "sslmode=verify-full"])
            .await;
    }
    let partly_anonymous = format!("tls://me:secret@0.0.0.0:{port},tls://0.0.0.0:{port}");
    assert_refused(&[(STORE_URL, &local_store), (NATS_URL, &partly_anonymous)], &["USER:PASSWORD@"]).await;
    assert!(listener.into_std().unwrap().accept().is_err(), "a connection was tried");

    for accepted in [&[(NATS_URL, &*local_bus), ("PGSSLMODE", "verify-full")][..], &[]] {
        let ran = run_with(&["check"], &[accepted, &[(STORE_URL, &remote_store)]].concat()).await;
        assert_eq!(ran.code, Some(0), "{ran:?}");
    }
}

#[tokio::test]
async fn a_nats_that_lets_anyone_in_is_refused_whatever_credentials_it_is_given() {
    let (_guarded, guarded) = plain_nats("authorization { user: me, password: secret }").await;
    let optional = "authorization { users: [{ user: me, password: secret }] }\nno_auth_user: me";
    for config in ["", optional] {
        let (_open, open) = plain_nats(config).await;
        let alone = format!("nats://me:secret@0.0.0.0:{open}");
        let among_others = format!("nats://me:secret@0.0.0.0:{guarded},{alone}");
        for bus in [alone, among_others] {
            let variables = [(STORE_URL, "postgres://%2Fno-such-folder/d"), (NATS_URL, &bus)];
            assert_refused(&variables, &[&format!("0.0.0.0:{open}"), "without credentials"]).await;
        }
    }
}

#[tokio::test]
async fn a_node_starts_with_nats_credentials_and_warns_that_they_are_not_encrypted() {
    let postgres = Service::new("postgres").await;
    let (_nats, port) = plain_nats("authorization { token: secret }").await;
    let store = format!("{}&hostaddr=0.0.0.0", postgres.url());
    let variables = [(STORE_URL, store), (NATS_URL, format!("nats://secret@0.0.0.0:{port}"))];
    let node = Greenroom::start_with("", variables.into()).await;
    assert_mentions(&std::fs::read_to_string(node.path("log")).unwrap(), &["not encrypted", "tls://"]);
}

#[tokio::test]
async fn a_node_without_credentials_does_not_follow_nats_to_a_server_that_it_advertises() {
    let postgres = Service::new("postgres").await;
    let advertised = TcpListener::bind("127.0.0.1:0").await.unwrap();
    let address = advertised.local_addr().unwrap().to_string();
    let routes = format!("127.0.0.1:{}", free_port().await);
    let config = format!("cluster {{ name: test, listen: '{routes}' }}");
    let (mut nats, port) = plain_nats(&config).await;
    let cluster = format!("cluster {{ name: test, listen: '127.0.0.1:-1', routes: ['nats://{routes}'] }}");
    let _peer = plain_nats(&format!("client_advertise: '{address}'\n{cluster}")).await;
    eventually(async || {
        let greeting = BufReader::new(TcpStream::connect(("127.0.0.1", port)).await.unwrap());
        greeting.lines().next_line().await.unwrap().filter(|info| info.contains(&address))
    })
    .await;
    let variables = [(STORE_URL, postgres.url()), (NATS_URL, format!("nats://127.0.0.1:{port}"))];
    let node = Greenroom::start_with("", variables.into()).await;
    let until_readiness = async |status| {
        let ask = || http().get(format!("{}/healthz?ready", node.url));
        eventually(async || (reply(ask()).await.0 == status).then_some(())).await;
    };
    nats.kill().await.unwrap();
    until_readiness(503).await;
    let _restarted = plain_nats_on(port, &config).await;
    until_readiness(200).await;
    assert!(advertised.into_std().unwrap().accept().is_err(), "it tried the advertised server");
}

#[tokio::test]
async fn an_operator_can_accept_both_risks() {
    let postgres = Service::new("postgres").await;
    let (_nats, port) = plain_nats("").await;
    let store = format!("postgres://greenroom:store%2Fsecret@0.0.0.0:{}/postgres", postgres.port);
    let variables =
        [(STORE_URL, store), (NATS_URL, format!("nats://0.0.0.0:{port}")), (INSECURE, "true".into())];
    let node = Greenroom::start_with("", variables.into()).await;
    done_text(&node.turn(&node.create(serde_json::json!({})).await, "tokens=1").await);
}

#[tokio::test]
async fn the_compose_files_settings_are_accepted() {
    let placeholder = regex::Regex::new(r"\$\{.*?\}").unwrap();
    let compose = placeholder.replace_all(include_str!("../../deploy/compose.yaml"), TOKEN);
    let compose = compose.replace("@postgres", "@0.0.0.0").replace("@nats", "@0.0.0.0");
    let settings = compose.lines().map(str::trim).filter(|line| line.starts_with("GREENROOM_"));
    let variables: Vec<_> = settings
        .filter_map(|line| line.split_once(": "))
        .map(|(name, value)| (name, value.trim_matches('"')))
        .collect();
    assert!(variables.iter().any(|(name, _)| *name == NATS_URL));
    let ran = run_with(&["check"], &variables).await;
    assert_eq!(ran.code, Some(0), "{ran:?}");
}
