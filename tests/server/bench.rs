//! `greenroom bench` as a command. Its timings are tested on a paused clock, in `src/bench`.

use std::path::Path;

use rustix::process::Signal;
use serde_json::{Value, json};
use tempfile::TempDir;
use tokio::process::Child;

use crate::support::*;

/// Starts the simulator. Returns a home folder, the process and its URL.
async fn simulator() -> (TempDir, Child, String) {
    let home = TempDir::new().unwrap();
    let (sim, url, _) =
        listening(&mut command(home.path(), &["sim", "--listen", "127.0.0.1:0"]), "http").await;
    (home, sim, url)
}

/// Reads the lines that `--records turns.jsonl` wrote.
fn records(home: &Path) -> Vec<Value> {
    std::fs::read_to_string(home.join("turns.jsonl"))
        .unwrap()
        .lines()
        .map(|line| line.parse().unwrap())
        .collect()
}

#[tokio::test]
async fn every_protocol_runs_its_turns_and_an_agent_s_approvals_are_denied() {
    let (home, _sim, url) = simulator().await;
    let acp = format!("--command '{} sim --acp'", env!("CARGO_BIN_EXE_greenroom"));
    for api in ["chat", "responses", "anthropic", "runs", "opencode", "squilla", "bridge", "acp"] {
        let target_flags = if api == "acp" { acp.clone() } else { format!("--url {url}") };
        let (_, report) = bench(
            home.path(),
            &format!("--api {api} {target_flags} --users 3 --turns 2 --prompt 'tokens=7 approve=1'"),
        )
        .await;
        assert_eq!(
            (&report["turns"]["completed"], &report["turns"]["failed"]),
            (&json!(6), &json!(0)),
            "{api}: {report}"
        );
        let asked = if ["chat", "responses", "anthropic"].contains(&api) { 0 } else { 6 };
        assert_eq!(report["requests"], json!({"asked": asked, "allowed_or_answered": 0}), "{api}");
        assert_eq!(report["sessions_left"], if api == "bridge" { 3 } else { 0 }, "{api}");
    }
    assert_eq!(home.path().join(".local/share/greenroom-work/acp").read_dir().unwrap().count(), 0);
}

#[tokio::test]
async fn a_greenroom_server_is_driven_through_its_own_api_and_left_clean() {
    let (home, _sim, url) = simulator().await;
    let server = Greenroom::start(&format!(
        "providers.llm.api = 'sim'\nproviders.coder = {{ api = 'opencode', base_url = '{url}' }}"
    ))
    .await;
    let script = "approvals = [{ decision = 'allow' }]\nquestions = [{ answer = 'red' }]";
    std::fs::write(home.path().join("script.toml"), script).unwrap();
    let flags = format!("script.toml --api greenroom --url {} --users 2 --turns 2", server.url);
    let (_, report) = bench(home.path(), &format!("{flags} --model sim --prompt tokens=9")).await;
    assert_eq!((&report["model"], &report["output_tokens"]), (&json!("llm/sim"), &json!(36)));
    assert_eq!(server.get("/api/conversations").await["conversations"], json!([]));

    bench(home.path(), &format!("{flags} --model coder --prompt 'approve=1 ask=1 tokens=1' --keep-sessions"))
        .await;
    let id = server.get("/api/conversations").await["conversations"][1]["id"].take();
    let transcript = server.transcript(&format!("/api/conversations/{}", id.as_str().unwrap())).await;
    assert_eq!(transcript[3], "done: Command 1 was allowed. You chose red. t1.");
}

#[tokio::test]
async fn a_turn_is_one_request_with_exactly_the_prompt_and_a_failure_is_reported_without_the_key() {
    let upstream = Upstream::start().await;
    let home = TempDir::new().unwrap();
    let config = provider("chat", &upstream.url) + "api_key = 'a-planted-key'";
    std::fs::write(home.path().join("greenroom.toml"), config).unwrap();
    let flags = "--config greenroom.toml --provider p --turns 3 --prompt ' <b>Hi ' --html report.html --records turns.jsonl";
    let failing_provider = async {
        for (status, message) in
            [(429, "slow down, a-planted-key"), (500, "<script>"), (400, "unknown field stream_options")]
        {
            let mut exchange = upstream.next().await;
            assert_eq!(exchange.body["messages"], json!([{"role": "user", "content": " <b>Hi "}]));
            exchange.reply(status, json!({"error": {"message": message}})).await;
        }
    };
    let ((ran, report), ()) = tokio::join!(bench(home.path(), flags), failing_provider);
    assert_eq!((&report["turns"]["failed"], &report["ttft_ms"]["p50"]), (&json!(3), &Value::Null));
    let causes: Vec<_> = records(home.path()).iter().map(|record| record["cause"].clone()).collect();
    assert_eq!(causes, ["rate_limit", "upstream", "bad_request"]);
    let page = std::fs::read_to_string(home.path().join("report.html")).unwrap();
    assert!(
        page.contains("&lt;script&gt;")
            && !(page + &ran.stdout + &report.to_string()).contains("a-planted-key")
    );
}

#[tokio::test]
async fn the_example_scenario_runs_with_flags_over_it() {
    let (home, _sim, url) = simulator().await;
    let scenario = concat!(env!("CARGO_MANIFEST_DIR"), "/config/scenario.toml");
    let (_, report) = bench(home.path(), &format!("{scenario} --url {url} --users 2 --turns 1")).await;
    assert_eq!(
        (&report["requests"], &report["slo"][1]["limit"]),
        (&json!({"asked": 6, "allowed_or_answered": 4}), &json!("stall_max<2s"))
    );
}

#[tokio::test]
async fn a_data_set_gives_each_conversation_its_turns_however_it_was_saved() {
    let home = TempDir::new().unwrap();
    let lines = [
        json!({"messages": [{"role": "user", "content": "tokens=1"}, {"role": "assistant", "content": "a"}, {"role": "User", "content": "tokens=2"}]}),
        json!({"conversations": [{"from": "human", "value": "tokens=30"}]}),
        json!({"prompt": "tokens=400 itl_ms=0"}),
    ];
    std::fs::write(
        home.path().join("set.jsonl"),
        format!("\u{feff}{}\r\n\r\n {}\r\n{}", lines[0], lines[1], lines[2]),
    )
    .unwrap();
    assert_eq!(bench(home.path(), "--api sim --dataset set.jsonl --users 3").await.1["output_tokens"], 433);
}

#[tokio::test]
async fn an_interrupted_run_still_reports() {
    let upstream = Upstream::start().await;
    let home = TempDir::new().unwrap();
    let flags =
        ["bench", "--url", &upstream.url, "--model", "m", "--duration", "1h", "--json", "report.json"];
    let child = command(home.path(), &flags).spawn().unwrap();
    let _exchange = upstream.next().await;
    signal(&child, Signal::INT);
    let ran = finished(child).await;
    assert_eq!((ran.code, ran.stdout.contains("1 unfinished")), (Some(2), true), "{ran:?}");
    assert_mentions(&std::fs::read_to_string(home.path().join("report.json")).unwrap(), &["interrupted"]);
}

#[tokio::test]
async fn bad_usage_names_its_cause_and_exits_with_2() {
    let home = TempDir::new().unwrap();
    for (name, text) in [
        ("typo.toml", "userz = 3"),
        ("broken.toml", "\nheaders.key = 'secret"),
        ("set.jsonl", "{\"prompt\": \"a\"}\n{\"text\": 1}"),
    ] {
        std::fs::write(home.path().join(name), text).unwrap();
    }
    for (flags, cause) in [
        ("--users 1", "say what to test"),
        ("--api sim --users 0", "from 1 to"),
        ("--api sim --rate 5", "needs --duration"),
        ("--api sim --slo ttft_p99<500", "its unit"),
        ("--api sim --json missing/report.json", "cannot write"),
        ("--api sim --dataset set.jsonl", "line 2"),
        ("--api chat --url http://127.0.0.1:1 --api-key-env UNSET", "UNSET"),
        ("typo.toml", "`userz` is not a key"),
        ("broken.toml", "line 2"),
    ] {
        let ran = run(command(home.path(), &["bench"]).args(flags.split(' ')), "").await;
        assert!(
            ran.code == Some(2) && ran.stderr.contains(cause) && !ran.stderr.contains("secret"),
            "{flags}: {ran:?}"
        );
    }
}
