//! Deleting erases, frees space, and is never left half done. Tests named `on_sqlite_` read the store's files.

use futures_util::future::{join, join_all};
use reqwest::Method;
use rustix::process::Signal;
use serde_json::{Value, json};
use tokio::io::AsyncWriteExt;
use tokio::net::TcpStream;

use crate::agents::Simulated;
use crate::support::*;

const MIB: usize = 1 << 20;

async fn open_thread(server: &Greenroom, conversation: &str, answer: &Value) -> (u16, Value) {
    server.post(&format!("{conversation}/threads"), json!({"message": answer["id"], "quote": "t1"})).await
}

/// The paths of the conversations that a search for `text` finds.
async fn found(server: &Greenroom, text: &str) -> Vec<String> {
    let list = server.get(&format!("/api/conversations?q={text}")).await;
    let path = |found: &Value| format!("/api/conversations/{}", found["id"].as_str().unwrap());
    list["conversations"].as_array().unwrap().iter().map(path).collect()
}

#[tokio::test]
async fn on_sqlite_nothing_deleted_is_left_in_the_files_not_even_in_the_search_index() {
    let mut server = Greenroom::start("").await;
    // Rows that stay share their pages with those that go.
    let kept = server.create(json!({})).await;
    let doomed = server.create(json!({})).await;
    let mut last_answer = Value::Null;
    for size in [1, 20, 100, 300, 2000, 20_000].into_iter().cycle().take(36) {
        server.turn(&kept, &format!("tokens=1 ttft_ms=0 {}", "stays ".repeat(size))).await;
        let secret = format!("hunter2 {} 密碼鎖", "hunter2 ".repeat(size));
        let message = json!({"text": format!("tokens=1 ttft_ms=0 {secret}"), "context": [{"text": secret}]});
        last_answer = answer(&Events::open(server.message(&doomed, message)).await.rest().await).clone();
    }
    let thread = open_thread(&server, &doomed, &last_answer).await.1;
    let thread = format!("/api/conversations/{}", thread["id"].as_str().unwrap());
    server.turn(&thread, "tokens=1 hunter2 密碼鎖").await;
    server.patch(&doomed, json!({"title": "hunter2", "instructions": "hunter2"})).await;
    eventually(async || (found(&server, "密碼鎖").await.len() == 2).then_some(())).await;

    server.delete(&doomed).await;
    eventually(async || (!server.stored_and_logged_text().await.contains("hunter2")).then_some(())).await;
    signal(&server.child, Signal::TERM);
    assert!(server.exited().await.success());
    // The index has each run of three characters, without the start that it shares with the run before.
    assert!(!server.stored_and_logged_text().await.contains("碼鎖"));
    server.restart().await;
    assert_eq!(found(&server, "stays").await, [kept]);
}

#[tokio::test]
async fn on_sqlite_forks_take_little_space_and_deleting_the_last_gives_it_all_back() {
    let server = Greenroom::start("").await;
    let size_of = |name: &str| server.path(name).metadata().unwrap().len() as usize;
    // One message is larger than the log is allowed to stay.
    let texts = [2, 2, 10].map(|mib| "x".repeat(mib * MIB));
    let mut conversations = vec![server.create_with_turns_as(TOKEN, texts).await];
    eventually(async || (size_of("data/greenroom.db-wal") < MIB).then_some(())).await;
    for _ in 0..10 {
        let newest = conversations.last().unwrap();
        conversations.push(server.create_at(&format!("{newest}/fork"), json!({})).await);
    }
    assert!(size_of("data/greenroom.db") + size_of("data/greenroom.db-wal") < 17 * MIB);

    for conversation in conversations {
        assert!(size_of("data/greenroom.db") > 14 * MIB);
        server.delete(&conversation).await;
    }
    eventually(async || (server.disk_use() < 2 * MIB as u64).then_some(())).await;
}

#[cfg(target_os = "linux")]
#[tokio::test]
async fn on_sqlite_deleting_works_when_no_file_can_grow() {
    use rustix::process::{Pid, Resource, Rlimit, prlimit};
    let server = Greenroom::start("").await;
    let large = server.create_with_turns_as(TOKEN, vec!["x".repeat(MIB); 14]).await;
    let other = server.create(json!({})).await;
    let limit = Rlimit { current: Some(16 * MIB as u64), maximum: None };
    prlimit(Pid::from_raw(server.child.id().unwrap() as i32), Resource::Fsize, limit).unwrap();
    let attach = async || {
        let page = json!({"context": [{"text": "y".repeat(MIB)}]});
        server.post(&format!("{other}/attachments"), page).await.0
    };
    let mut status = attach().await;
    while status == 200 {
        status = attach().await;
    }
    assert_eq!(status, 503);

    server.delete(&large).await;
    eventually(async || (attach().await == 200).then_some(())).await;
}

#[tokio::test]
async fn on_sqlite_a_store_that_has_lost_its_content_is_refused_and_left_alone() {
    let mut server = Greenroom::start("").await;
    server.create(json!({})).await;
    server.child.kill().await.unwrap();
    let [store, log] = ["data/greenroom.db", "data/greenroom.db-wal"].map(|name| server.path(name));
    let logged = std::fs::read(&log).unwrap();
    let startup_error = async || {
        let ran = run(&mut Greenroom::serve_command(server.home.path(), "127.0.0.1:0"), "").await;
        assert_eq!(ran.code, Some(1));
        ran.stderr
    };
    let advice = ["greenroom.db is empty or missing", "greenroom.db-wal away", "backup"];

    std::fs::write(&store, "").unwrap();
    assert_mentions(&startup_error().await, &advice);
    std::fs::remove_file(&store).unwrap();
    assert_mentions(&startup_error().await, &advice);
    assert_eq!(std::fs::read(&log).unwrap(), logged);

    std::fs::remove_file(&log).unwrap();
    std::os::unix::fs::symlink(server.path("unmounted/greenroom.db"), &store).unwrap();
    assert_mentions(&startup_error().await, &["cannot open", "greenroom.db"]);
    assert!(store.is_symlink());

    std::fs::remove_file(&store).unwrap();
    server.restart().await;
    server.create(json!({})).await;
}

#[tokio::test]
async fn a_thread_that_an_earlier_release_left_without_its_parent_is_erased_with_its_owner() {
    let server = Greenroom::start("").await;
    server.create_with_turns_as(&server.add_user("ana").await, ["left behind".into()]).await;
    let orphan = sqlx::query("UPDATE conversations SET parent = 'deleted'");
    orphan.execute(&mut server.database().await).await.unwrap();
    server.delete("/api/users/ana").await;
    server.delete("/api/users/ana/conversations").await;
    server.until_rows_left(0).await;
}

#[tokio::test]
async fn a_fork_keeps_its_own_turns_and_nothing_else_of_a_deleted_source() {
    let server = Greenroom::start("").await;
    let source = server.create(json!({})).await;
    let send = async |text: &str| {
        let message =
            json!({"text": format!("tokens=1 {text}"), "context": [{"text": format!("page of {text}")}]});
        answer(&Events::open(server.message(&source, message)).await.rest().await).clone()
    };
    let first = send("apples").await;
    send("quinces").await;
    let fork = server.create_at(&format!("{source}/fork"), json!({"message": first["id"]})).await;
    let second = server.create_at(&format!("{fork}/fork"), json!({})).await;
    eventually(async || (found(&server, "apples").await.len() == 3).then_some(())).await;

    server.delete(&source).await;
    server.delete(&fork).await;
    eventually(async || (!server.stored_and_logged_text().await.contains("quinces")).then_some(())).await;
    assert_eq!(found(&server, "t1").await, std::slice::from_ref(&second));
    let export = server.get(&format!("{second}/export?format=json")).await;
    assert_eq!(export["messages"][0]["text"], "tokens=1 apples");
    assert_eq!(export["attachments"].as_object().unwrap().values().collect::<Vec<_>>(), ["page of apples"]);

    server.delete(&second).await;
    server.until_rows_left(0).await;
}

#[tokio::test]
async fn a_delete_is_whole_or_not_at_all_whenever_its_caller_hangs_up() {
    let server = Greenroom::start("").await;
    for _ in 0..3 {
        let conversation = server.create(json!({})).await;
        let quoted_answer = answer(&server.turn(&conversation, "tokens=1").await).clone();
        join_all((0..40).map(|_| open_thread(&server, &conversation, &quoted_answer))).await;
        let mut events = server.follow(&conversation, None).await;

        let mut caller = TcpStream::connect(server.url.trim_start_matches("http://")).await.unwrap();
        let request =
            format!("DELETE {conversation} HTTP/1.1\r\nhost: x\r\nauthorization: Bearer {TOKEN}\r\n\r\n");
        caller.write_all(request.as_bytes()).await.unwrap();
        events.through("deleted").await;
        drop(caller);
        server.until_rows_left(0).await;
    }
}

#[tokio::test]
async fn no_thread_outlives_the_delete_that_it_races_with() {
    let server = Greenroom::start("").await;
    for _ in 0..5 {
        let conversation = server.create(json!({})).await;
        let quoted_answer = answer(&server.turn(&conversation, "tokens=1").await).clone();
        let keep_opening = async |_| {
            let mut opened = Vec::new();
            while let (201, thread) = open_thread(&server, &conversation, &quoted_answer).await {
                opened.push(format!("/api/conversations/{}", thread["id"].as_str().unwrap()));
            }
            opened
        };
        let deleting = async {
            eventually(async || {
                server.get(&format!("{conversation}/threads")).await["threads"][0].is_object().then_some(())
            })
            .await;
            server.delete(&conversation).await;
        };
        let (opened, ()) = join(join_all((0..4).map(keep_opening)), deleting).await;
        for thread in opened.concat() {
            assert_eq!(reply(server.request(Method::GET, &thread)).await.0, 404);
        }
    }
    server.until_rows_left(0).await;
}

#[tokio::test]
async fn a_delete_that_a_crash_cut_short_is_finished_after_the_next_start() {
    let mut server = Greenroom::start("").await;
    let conversation = server.create(json!({})).await;
    let quoted_answer = answer(&server.turn(&conversation, "tokens=1").await).clone();
    open_thread(&server, &conversation, &quoted_answer).await;
    let first_commit = "UPDATE conversations SET is_deleted = 1, body = '[]' WHERE parent IS NULL";
    sqlx::query(first_commit).execute(&mut server.database().await).await.unwrap();
    server.restart().await;
    server.until_rows_left(0).await;
}

#[tokio::test]
async fn deleting_a_conversation_deletes_every_session_that_it_had_with_an_agent() {
    let simulated = Simulated::start("runs", "").await;
    let conversation = simulated.server.create(json!({})).await;
    let session = async || {
        simulated.server.get(&conversation).await["agent_session"]["id"].as_str().unwrap().to_owned()
    };
    simulated.server.turn(&conversation, "tokens=1").await;
    let first = session().await;
    Events::open(simulated.server.request(Method::POST, &format!("{conversation}/regenerate")))
        .await
        .rest()
        .await;
    let (_events, _card) = simulated.server.until_card(&conversation, "approve=1").await;
    let second = session().await;
    assert_ne!(first, second);

    simulated.server.delete(&conversation).await;
    simulated.server.until_rows_left(0).await;
    for session in [first, second] {
        let request = http().delete(format!("{}/api/sessions/{session}", simulated.url));
        assert_eq!(reply(request).await.1["deleted"], false, "the agent still had {session}");
    }
}

#[tokio::test]
async fn removing_a_person_stops_their_work_and_an_admin_can_erase_what_they_own() {
    let simulated = Simulated::start("runs", "allow = 'everyone'").await;
    let server = &simulated.server;
    let ana = server.add_user("ana").await;
    let hers = server.create_with_turns_as(&ana, ["private".into()]).await;
    server.call_as(&ana, Method::PUT, &format!("{hers}/members/owner"), json!({"role": "approver"})).await;
    let shared = server.create(json!({})).await;
    server.share(&shared, "ana", "writer").await;

    let mut followers = Vec::new();
    let mut cards = Vec::new();
    for conversation in [&hers, &shared] {
        let mut events = server.follow(conversation, None).await;
        for text in ["approve=1", "queued"] {
            server
                .call_as(&ana, Method::POST, &format!("{conversation}/messages"), json!({"text": text}))
                .await;
        }
        cards.push(events.card().await);
        followers.push(events);
    }
    let own_turn = server.send(&shared, "tokens=1").await;
    let erase = "/api/users/ana/conversations";
    assert_eq!(reply(server.request(Method::DELETE, erase)).await.0, 409);

    server.delete("/api/users/ana").await;
    assert_eq!(server.pending().await, [""; 0]);
    for (events, card) in followers.iter_mut().zip(&cards) {
        assert_ne!(server.settle(card, json!({"decision": "once"})).await.0, 200);
        events.through("cancelled").await;
        assert_eq!(outcomes(&events.through("cancelled").await), ["withdrawn"]);
    }
    assert_eq!(last(&followers[1].through("done").await)["turn"], own_turn);

    let ben = server.add_user("ben").await;
    assert_eq!(server.call_as(&ben, Method::DELETE, erase, json!({})).await.0, 403);
    server.delete(erase).await;
    followers[0].through("deleted").await;
    assert_eq!(reply(server.request(Method::GET, &hers)).await.0, 404);
    assert_eq!(server.transcript(&shared).await[0], "done: approve=1");
    let entry = &server.get("/api/audit").await["entries"][0];
    assert_eq!([&entry["act"], &entry["subject"]], ["erased", "ana"]);
}
