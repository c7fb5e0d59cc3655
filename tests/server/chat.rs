//! `greenroom chat`, with pipes for its input and output.

use rustix::process::Signal;
use tokio::io::AsyncReadExt;

use crate::agents::Simulated;
use crate::support::*;

#[tokio::test]
async fn it_finds_the_local_server_and_prints_the_answer_alone() {
    let home = tempfile::tempdir().unwrap();
    let (_server, ..) =
        listening(&mut command(home.path(), &["--listen", "127.0.0.1:0"]), "greenroom chat").await;
    for (arguments, input) in
        [(&["chat", "tokens=2", "truncate=1"][..], ""), (&["chat"], "\u{feff}tokens=4 reasoning=2\r\n")]
    {
        let ran = run(&mut command(home.path(), arguments), input).await;
        assert_eq!((ran.code, &*ran.stdout), (Some(0), "t1 t2 t3 t4.\n"), "{ran:?}");
    }
}

#[tokio::test]
async fn the_token_file_is_only_for_the_server_that_wrote_it() {
    let home = tempfile::tempdir().unwrap();
    let stranger = Upstream::start().await;
    let (mut server, url, _) =
        listening(&mut command(home.path(), &["--listen", "127.0.0.1:0"]), "greenroom chat").await;
    let refused = async |url| {
        let mut chat = command(home.path(), &["chat", "--url", url, "hi"]);
        tokio::select! {
            ran = run(&mut chat, "") => assert_mentions(&ran.stderr, &["GREENROOM_TOKEN"]),
            _ = stranger.next() => panic!("a stranger was sent a request"),
        }
    };
    refused(&stranger.url).await;
    server.kill().await.unwrap();
    refused(&url).await;
}

#[tokio::test]
async fn it_goes_on_with_the_latest_conversation_and_joins_text_and_piped_input() {
    let (upstream, server, _) = Upstream::start_with_server("").await;
    let turn = async |arguments, input| {
        let reply = async {
            let mut exchange = upstream.begin("answer").await;
            exchange.finish("stop").await;
            exchange
        };
        let mut chat = server.chat_command(arguments);
        tokio::join!(run(&mut chat, input), reply).1
    };
    turn(&["one"], "").await;
    assert_eq!(
        turn(&["--continue", "explain"], "code\n").await.history(),
        ["one", "answer", "explain\n\ncode"]
    );
}

#[tokio::test]
async fn a_failed_turn_keeps_its_text_and_exits_with_1() {
    let server = Greenroom::start("").await;
    let ran = run(&mut server.chat_command(&["tokens=5 fail=quota after=2"]), "").await;
    assert_eq!((ran.code, &*ran.stdout), (Some(1), "t1 t2 \n"));
    assert_mentions(&ran.stderr, &["Failed", "Add credit"]);
}

#[tokio::test]
async fn ctrl_c_cancels_the_turn_at_the_provider() {
    let (upstream, server, _) = Upstream::start_with_server("").await;
    let mut chat = server.chat_command(&["hi"]).stdin(std::process::Stdio::null()).spawn().unwrap();
    let exchange = upstream.begin("par").await;
    soon(chat.stdout.as_mut().unwrap().read_exact(&mut [0; 3])).await.unwrap();
    signal(&chat, Signal::INT);
    exchange.until_closed().await;
    assert_eq!(finished(chat).await.code, Some(130));
}

#[tokio::test]
async fn a_denied_step_is_shown_once_with_who_denied_it_and_stays_out_of_the_answer() {
    let simulated = Simulated::start("opencode", "").await;
    let ran = run(&mut simulated.server.chat_command(&["approve=1 tokens=1"]), "").await;
    assert_eq!(ran.code, Some(0), "{ran:?}");
    assert_eq!(ran.stderr.matches("failed, denied by owner: rm scratch-1]").count(), 1, "{ran:?}");
    assert!(!ran.stdout.contains("denied by"), "{ran:?}");
}
