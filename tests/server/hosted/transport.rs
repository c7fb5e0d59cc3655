//! HTTP/1.1, certificates, proxies and credentials, on the way to a provider.

use serde_json::json;
use tokio::io::{AsyncBufReadExt, AsyncReadExt, AsyncWriteExt, BufReader, copy_bidirectional};
use tokio::net::{TcpListener, TcpStream};

use super::callers::{Caller, for_each_caller, gateway_call, start_server};
use super::h2_provider::{Certificate, Http2Provider};
use crate::support::*;

/// `me:p/w` in Base64.
const BASIC: &str = "Basic bWU6cC93";

async fn listen() -> (TcpListener, String) {
    let listener = TcpListener::bind("127.0.0.1:0").await.unwrap();
    let address = listener.local_addr().unwrap().to_string();
    (listener, address)
}

async fn accept(listener: &TcpListener) -> BufReader<TcpStream> {
    BufReader::new(soon(listener.accept()).await.unwrap().0)
}

/// Reads one request, and returns its head.
async fn read_request(socket: &mut BufReader<TcpStream>) -> String {
    let mut head = String::new();
    while !head.ends_with("\r\n\r\n") {
        assert_ne!(soon(socket.read_line(&mut head)).await.unwrap(), 0, "it hung up after: {head}");
    }
    let length = head.lines().find_map(|line| line.strip_prefix("content-length: "));
    socket.read_exact(&mut vec![0; length.map_or(0, |length| length.parse().unwrap())]).await.unwrap();
    head
}

/// Answers one chat request, and keeps the connection open.
async fn answer_keeping_alive(socket: &mut BufReader<TcpStream>) {
    read_request(socket).await;
    let chunk = json!({"choices": [{"delta": {"content": "Hello."}, "finish_reason": "stop"}]});
    let body = format!("data: {chunk}\n\ndata: [DONE]\n\n");
    let response = format!("HTTP/1.1 200 OK\r\ncontent-length: {}\r\n\r\n{body}", body.len());
    socket.write_all(response.as_bytes()).await.unwrap();
}

/// One turn of a new conversation, which `upstream` answers.
async fn one_turn(server: &Greenroom, upstream: &Upstream) -> Exchange {
    let conversation = server.create(json!({})).await;
    let (exchange, events) =
        upstream.serve(server.message(&conversation, json!({"text": "hi"})), "Hello.").await;
    assert_eq!(done_text(&events), "Hello.");
    exchange
}

#[tokio::test]
async fn a_tls_server_without_http2_gets_a_connection_for_each_call() {
    for_each_caller(async |caller| {
        if let Caller::Agent = caller {
            return;
        }
        let certificate = Certificate::generate("http/1.1");
        let upstream = Upstream::start().await;
        let (listener, address) = listen().await;
        let acceptor = certificate.acceptor.clone();
        let plain = upstream.url.replace("http://", "");
        tokio::spawn(async move {
            loop {
                let handshake = acceptor.accept(listener.accept().await.unwrap().0);
                let mut inner = TcpStream::connect(&plain).await.unwrap();
                tokio::spawn(async move { copy_bidirectional(&mut handshake.await?, &mut inner).await });
            }
        });
        let script = async {
            let mut exchanges = Vec::new();
            for _ in 0..5 {
                exchanges.push(upstream.begin("Hello.").await);
            }
            for exchange in &mut exchanges {
                assert_eq!(
                    (&*exchange.line, &exchange.headers["host"]),
                    ("POST /v1/chat/completions", &address)
                );
                exchange.finish("stop").await;
            }
        };
        let url = format!("https://{address}");
        tokio::join!(caller.run(&url, &certificate.file, 5, 1), script);
    })
    .await;
}

#[tokio::test]
async fn a_call_is_sent_again_if_its_reused_http1_connection_closes_but_not_if_its_new_one_does() {
    let (listener, address) = listen().await;
    let server = start_server("chat", &format!("http://{address}"), &[]).await;
    let status = async || {
        let response = gateway_call(&server).send().await.unwrap();
        let status = response.status().as_u16();
        response.text().await.unwrap();
        status
    };
    let script = async {
        read_request(&mut accept(&listener).await).await;
        let mut kept = accept(&listener).await;
        answer_keeping_alive(&mut kept).await;
        read_request(&mut kept).await;
        drop(kept);
        answer_keeping_alive(&mut accept(&listener).await).await;
    };
    let (statuses, ()) = tokio::join!(async { [status().await, status().await, status().await] }, script);
    assert_eq!(statuses, [502, 200, 200]);
}

#[tokio::test]
async fn bench_reports_a_hang_up_on_a_reused_http1_connection() {
    let (listener, address) = listen().await;
    let home = tempfile::tempdir().unwrap();
    let flags = format!("--url http://{address} --model m --users 1 --turns 2 --think 100ms");
    let script = async {
        let mut kept = accept(&listener).await;
        answer_keeping_alive(&mut kept).await;
        read_request(&mut kept).await;
    };
    let ((_, report), ()) = tokio::join!(bench(home.path(), &flags), script);
    assert_eq!([&report["turns"]["completed"], &report["turns"]["failed"]], [1, 1]);
}

#[tokio::test]
async fn a_certificate_that_is_not_trusted_is_refused() {
    let h2_provider = Http2Provider::start(None).await;
    let other = Certificate::generate("h2");
    let server =
        start_server("chat", &h2_provider.url, &[("SSL_CERT_FILE", other.file.to_str().unwrap())]).await;
    let (status, body) = reply(gateway_call(&server)).await;
    assert_eq!(status, 502);
    assert_mentions(&body.to_string(), &["Could not connect", "certificate"]);
}

#[tokio::test]
async fn plain_http_needs_no_root_certificates_and_takes_credentials_from_the_url() {
    let upstream = Upstream::start().await;
    let url = upstream.url.replace("://", "://me:p%2Fw@");
    let server = start_server("chat", &url, &[("SSL_CERT_FILE", "/dev/null")]).await;
    let exchange = one_turn(&server, &upstream).await;
    assert_eq!(exchange.headers["authorization"], BASIC);
    assert_eq!(format!("http://{}", exchange.headers["host"]), upstream.url);
}

#[tokio::test]
async fn https_goes_through_the_proxys_tunnel() {
    let h2_provider = Http2Provider::start(None).await;
    let (listener, address) = listen().await;
    let proxy = format!("http://me:p%2Fw@{address}");
    let variables =
        [("HTTPS_PROXY", &*proxy), ("SSL_CERT_FILE", h2_provider.certificate.file.to_str().unwrap())];
    let server = start_server("chat", "https://provider.test", &variables).await;
    let mut events = server.stream(&server.create(json!({})).await, "hi").await;

    let mut outer = accept(&listener).await;
    assert_mentions(&read_request(&mut outer).await, &["CONNECT provider.test:443 ", BASIC]);
    outer.write_all(b"HTTP/1.1 200 OK\r\n\r\n").await.unwrap();
    let mut inner = TcpStream::connect(h2_provider.url.replace("https://", "")).await.unwrap();
    tokio::spawn(async move { copy_bidirectional(&mut outer, &mut inner).await });
    h2_provider.next().await.answer();
    assert_eq!(done_text(&events.rest().await), "Hello.");
}

#[tokio::test]
async fn plain_http_goes_to_the_proxy_unless_it_is_for_loopback_or_no_proxy_names_it() {
    let upstream = Upstream::start().await;
    let proxy = upstream.url.replace("://", "://me:p%2Fw@");
    // This address reaches the same listener without counting as loopback.
    let unspecified = upstream.url.replace("127.0.0.1", "0.0.0.0");
    for (url, is_proxied) in [("http://provider.test", true), (&upstream.url, false), (&unspecified, false)] {
        let server = start_server("chat", url, &[("HTTP_PROXY", &proxy), ("NO_PROXY", "0.0.0.0")]).await;
        let exchange = one_turn(&server, &upstream).await;
        assert_eq!(exchange.line, format!("POST {}/v1/chat/completions", if is_proxied { url } else { "" }));
        assert_eq!(
            exchange.headers.get("proxy-authorization").map(String::as_str),
            is_proxied.then_some(BASIC)
        );
    }
}
