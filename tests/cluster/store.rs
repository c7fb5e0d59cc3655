//! PostgreSQL as a store: moving in and out, starting on it, and losing its replies.

use std::sync::Arc;
use std::sync::atomic::{AtomicUsize, Ordering};

use reqwest::Method;
use rustix::process::Signal;
use serde_json::{Value, json};
use tokio::io::{AsyncReadExt, AsyncWriteExt};
use tokio::net::{TcpListener, TcpStream};

use crate::services::{Service, Services};
use crate::support::*;

/// Runs a command of the binary on the data folder of `server`.
async fn cli(server: &Greenroom, variables: &EnvVars, arguments: &[&str]) -> CommandOutput {
    run(command(server.home.path(), arguments).args(["--data-dir", "data"]).envs(variables), "").await
}

/// All that the API shows of what is stored.
async fn api_snapshot(server: &Greenroom, ana: &str, conversation: &str) -> Value {
    let search = "/api/conversations?q=%E7%AD%94%E6%A1%88";
    eventually(async || server.get(search).await["conversations"].as_array().unwrap().first().map(|_| ()))
        .await;
    let mut export = server.get(&format!("{conversation}/export?format=json")).await;
    export["exported_at"].take();
    let mut all = vec![export, server.call_as(ana, Method::GET, "/api/conversations", Value::Null).await.1];
    for path in [search, "/api/users", "/api/audit", "/api/usage", "/api/grants", "/api/decisions"] {
        all.push(server.get(path).await);
    }
    all.into()
}

#[tokio::test]
async fn a_store_is_copied_whole_from_sqlite_and_back() {
    let postgres = Service::new("postgres").await;
    let agent = format!(
        "[providers.p]\napi = 'acp'\ncommand = [{:?}, 'sim', '--acp']",
        env!("CARGO_BIN_EXE_greenroom")
    );
    let mut server = Greenroom::start_with(&agent, EnvVars::new()).await;
    let ana = server.add_user("ana").await;
    let conversation = server.create(json!({"key": "tab\0"})).await;
    server.share(&conversation, "ana", "writer").await;
    let message = json!({"text": "答案\0 tokens=2", "images": [PNG], "context": [{"title": "Page", "text": "é".repeat(9)}]});
    Events::open(server.message(&conversation, message)).await.rest().await;
    let (mut events, card) = server.until_card(&conversation, "approve=1 tokens=1").await;
    server.decide(&card, "always").await;
    events.rest().await;
    let added = json!({"api": "chat", "base_url": "http://127.0.0.1:1", "models": ["m"]});
    server.call_as(TOKEN, Method::PUT, "/api/providers/added", added).await;
    for _ in 0..300 {
        server.post(&format!("{conversation}/fork"), json!({})).await;
    }
    server.restart().await;
    eventually(async || {
        server.get("/api/conversations?q=t2&limit=300").await["next"].is_string().then_some(())
    })
    .await;
    let before = api_snapshot(&server, &ana, &conversation).await;

    let variables = EnvVars::from([(STORE_URL, postgres.url())]);
    assert_mentions(&cli(&server, &variables, &["import"]).await.stderr, &["import a backup"]);
    signal(&server.child, Signal::TERM);
    server.exited().await;
    let imported = cli(&server, &variables, &["import"]).await;
    assert!(imported.code == Some(0) && !imported.stdout.contains("secret@"), "{imported:?}");
    assert_mentions(&cli(&server, &variables, &["import"]).await.stderr, &["already has greenroom data"]);

    let assert_whole = async |server: &mut Greenroom| {
        server.restart().await;
        eventually(async || {
            server.get("/api/conversations?q=t2&limit=300").await["next"].is_string().then_some(())
        })
        .await;
        assert_eq!(api_snapshot(server, &ana, &conversation).await, before);
        server.create(json!({"provider": "added"})).await
    };
    server.variables = variables.clone();
    let extra = assert_whole(&mut server).await;
    server.call_as(TOKEN, Method::DELETE, &extra, Value::Null).await;
    assert_eq!(cli(&server, &variables, &["backup", "copy.db"]).await.code, Some(0));
    server.variables = [(STORE_URL, "sqlite://copy.db".into())].into();
    assert_whole(&mut server).await;
}

#[tokio::test]
async fn a_start_that_would_be_unsafe_is_refused_with_its_cause_and_no_password() {
    let services = Services::start().await;
    let home = tempfile::tempdir().unwrap();
    let startup_error = async |changes: &[(&str, String)]| {
        let mut serve = command(home.path(), &["--listen", "127.0.0.1:0"]);
        serve.env("GREENROOM_ADMIN_TOKEN", TOKEN).envs(services.variables()).envs(changes.iter().cloned());
        let ran = run(&mut serve, "").await;
        assert!(ran.code == Some(1) && !ran.stderr.contains("ecret"), "{ran:?}");
        ran.stderr
    };
    let store = services.postgres.url();
    let bus = services.nats.url();
    for (name, value, cause) in [
        (STORE_URL, store.replace("store%2F", "wrong"), "password authentication failed"),
        (STORE_URL, store.replace(&services.postgres.ca_file(), &services.nats.ca_file()), "certificate"),
        (STORE_URL, String::new(), "cannot share SQLite"),
        (NATS_URL, bus.replace("bus%2F", "wrong"), "authorization"),
        (NATS_CA_FILE, services.postgres.ca_file(), "certificate"),
        ("GREENROOM_ADMIN_TOKEN", String::new(), "the same on every node"),
    ] {
        assert_mentions(&startup_error(&[(name, value)]).await, &[cause]);
    }

    let mut node = Greenroom::start_with("", services.variables()).await;
    assert!(!node.path("data").exists());
    assert_mentions(&startup_error(&[(NATS_URL, String::new())]).await, &["another greenroom server"]);
    node.variables.remove(NATS_URL);
    node.restart().await;
    assert_mentions(&startup_error(&[]).await, &["another greenroom server"]);
}

/// A proxy to PostgreSQL that cuts the connection at the commit of each message with "doomed" in it. The second
/// such commit still reaches the database, and only its reply is lost. The others never arrive.
async fn lose_commits(listener: TcpListener, port: u16) {
    let doomed_commits = Arc::new(AtomicUsize::new(0));
    while let Ok((client, _)) = listener.accept().await {
        let server = TcpStream::connect(("127.0.0.1", port)).await.unwrap();
        let doomed_commits = doomed_commits.clone();
        tokio::spawn(async move {
            let (mut from_client, mut to_client) = client.into_split();
            let (mut from_server, mut to_server) = server.into_split();
            let replies =
                tokio::spawn(async move { tokio::io::copy(&mut from_server, &mut to_client).await });
            let mut buffer = vec![0; 1 << 16];
            let mut is_doomed = false;
            while let Ok(size @ 1..) = from_client.read(&mut buffer).await {
                let text = String::from_utf8_lossy(&buffer[..size]);
                is_doomed |= text.contains("doomed") && text.contains("streaming");
                if is_doomed && text.contains("COMMIT") {
                    replies.abort();
                    let arrives = doomed_commits.fetch_add(1, Ordering::Relaxed) == 1;
                    return to_server.write_all(&buffer[..if arrives { size } else { 0 }]).await;
                }
                to_server.write_all(&buffer[..size]).await?;
            }
            Ok(())
        });
    }
}

#[tokio::test]
async fn a_commit_whose_reply_is_lost_is_acknowledged_only_if_it_took_place() {
    let postgres = Service::new("postgres").await;
    let listener = TcpListener::bind("127.0.0.1:0").await.unwrap();
    let url = format!(
        "postgres://greenroom:store%2Fsecret@{}/postgres?sslmode=disable",
        listener.local_addr().unwrap()
    );
    tokio::spawn(lose_commits(listener, postgres.port));
    let mut server = Greenroom::start_with("", [(STORE_URL, url)].into()).await;
    let conversation = server.create(json!({})).await;
    for (text, status) in [("doomed first", 503), ("doomed second fail=stall", 202)] {
        assert_eq!(reply(server.message(&conversation, json!({"text": text}))).await.0, status);
    }
    server.restart().await;
    assert_eq!(server.transcript(&conversation).await, ["done: doomed second fail=stall", "interrupted: "]);
}

#[tokio::test]
async fn a_server_on_its_own_outlasts_a_restart_of_postgresql() {
    let mut postgres = Service::new("postgres").await;
    let server = Greenroom::start_with("", [(STORE_URL, postgres.url())].into()).await;
    let conversation = server.create(json!({})).await;
    postgres.stop().await;
    assert_eq!(reply(server.message(&conversation, json!({"text": "lost"}))).await.0, 503);
    assert_eq!([server.health("").await, server.health("?ready").await], [200, 503]);
    postgres.start().await;
    server.turn(&conversation, "tokens=1").await;
    assert_eq!(server.get("/api/conversations").await["conversations"][0]["title"], "tokens=1");
}
