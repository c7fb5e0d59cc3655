//! Starting the server, and `greenroom check`.

use std::os::unix::fs::PermissionsExt;

use serde_json::json;

use crate::support::*;

/// Runs a server that must refuse to start, and returns its error message.
async fn start_error(command: &mut tokio::process::Command) -> String {
    let ran = run(command, "").await;
    assert_eq!(ran.code, Some(1), "{ran:?}");
    ran.stderr
}

#[tokio::test]
async fn the_first_start_makes_a_private_token_and_later_starts_keep_it_out_of_logs() {
    let home = tempfile::tempdir().unwrap();
    let serve = || command(home.path(), &["--listen", "127.0.0.1:0", "--data-dir", "data"]);
    let (mut first, url, greeting) = listening(&mut serve(), "greenroom chat").await;
    let token = std::fs::read_to_string(home.path().join("data/token")).unwrap().trim().to_owned();
    assert_mentions(&greeting, &[&format!("{url}/#token={token}"), "a simulator"]);
    for (file, mode) in [("data", 0o700), ("data/token", 0o600), ("data/greenroom.db", 0o600)] {
        assert_eq!(home.path().join(file).metadata().unwrap().permissions().mode() & 0o777, mode, "{file}");
    }
    first.kill().await.unwrap();

    let (_second, url, greeting) = listening(&mut serve(), "greenroom chat").await;
    assert!(!greeting.contains(&token));
    assert_eq!(reply(http().get(format!("{url}/api/providers")).bearer_auth(token)).await.0, 200);
}

#[tokio::test]
async fn a_second_server_is_refused_the_same_folder_and_the_same_port() {
    let server = Greenroom::start("").await;
    let same_folder = start_error(&mut Greenroom::serve_command(server.home.path(), "127.0.0.1:0")).await;
    assert_mentions(&same_folder, &["another greenroom server", "--data-dir"]);

    let address = server.url.trim_start_matches("http://");
    let same_port =
        start_error(&mut command(server.home.path(), &["--listen", address, "--data-dir", "other"])).await;
    assert_mentions(&same_port, &[address, "already in use", "--listen"]);
    server.create(json!({})).await;
}

#[tokio::test]
async fn a_store_from_a_newer_release_is_refused() {
    let mut server = Greenroom::start("").await;
    server.child.kill().await.unwrap();
    let upgrade = "INSERT INTO _sqlx_migrations (version, description, success, checksum, execution_time)
        VALUES (999, 'later', TRUE, x'00', 0)";
    sqlx::raw_sql(upgrade).execute(&mut server.database().await).await.unwrap();
    let message = start_error(&mut Greenroom::serve_command(server.home.path(), "127.0.0.1:0")).await;
    assert_mentions(&message, &["newer greenroom", "Upgrade"]);
}

#[tokio::test]
async fn the_store_can_live_outside_the_data_folder() {
    let mut server = Greenroom::start("store.url = \"sqlite://odd name #1%.db\"").await;
    let conversation = server.create(json!({})).await;
    server.restart().await;
    server.get(&conversation).await;
    assert!(server.path("odd name #1%.db-wal").exists() && !server.path("data/greenroom.db").exists());
}

#[tokio::test]
async fn a_preset_without_its_key_names_the_variable() {
    let home = tempfile::tempdir().unwrap();
    assert_mentions(
        &start_error(&mut command(home.path(), &["--provider", "openai"])).await,
        &["OPENAI_API_KEY"],
    );
    assert_mentions(
        &start_error(&mut command(home.path(), &["--provider", "opneai"])).await,
        &["opneai", "openai"],
    );
}

#[tokio::test]
async fn check_names_each_mistake_and_its_fix() {
    let home = tempfile::tempdir().unwrap();
    let upstream = Upstream::start().await;
    let check = async |config: String| {
        std::fs::write(home.path().join("c.toml"), config).unwrap();
        run(&mut command(home.path(), &["check", "--config", "c.toml"]), "").await
    };
    assert_eq!(check("providers.fine.api = \"sim\"".into()).await.code, Some(0));

    let others = "[providers.fine]\napi = \"sim\"\n[providers.odd]\napi = \"grpc\"\n";
    let refuse = async { upstream.next().await.reply(401, json!({"error": "Bad credentials"})).await };
    let (ran, ()) = tokio::join!(check(provider("chat", &upstream.url) + others), refuse);
    assert_eq!(ran.code, Some(1));
    assert_mentions(
        &ran.stdout,
        &["FAIL  provider p", "Bad credentials", "`api_key`", "ok    provider fine", "grpc", "anthropic"],
    );
}

#[tokio::test]
async fn the_example_for_a_team_starts() {
    let server = Greenroom::start_with(
        include_str!("../../config/team.toml"),
        [("GREENROOM_WEBHOOK__SECRET", "s".into())].into(),
    )
    .await;
    assert_eq!(server.get(&server.create(json!({"provider": "reviewer"})).await).await["model"], "qwen3.5");
}
