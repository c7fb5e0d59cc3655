//! The HTTP client's rules that depend on the clock or the scheduler. `tests/server/hosted.rs` has the rest.

use std::io::Write;
use std::sync::Arc;
use std::time::Duration;

use hyper_util::rt::TokioIo;
use reqwest::multipart::Form;
use tokio::io::{AsyncReadExt, AsyncWriteExt};
use tokio::net::{TcpListener, TcpStream};
use url::Url;

use super::*;

const EMPTY_RESPONSE: &[u8] = b"HTTP/1.1 204 No Content\r\n\r\n";

struct Server {
    listener: TcpListener,
    url: Url,
    client: Client,
}

impl Server {
    async fn start() -> Self {
        let listener = TcpListener::bind("127.0.0.1:0").await.unwrap();
        let url: Url = format!("http://{}", listener.local_addr().unwrap()).parse().unwrap();
        Self { listener, client: Client::new(&url).unwrap(), url }
    }

    async fn accept(&self) -> TcpStream {
        soon(self.listener.accept()).await.unwrap().0
    }

    /// The server's end of a connection that the client has used once, and left idle for `time`.
    async fn idle_connection(&self, time: Duration) -> TcpStream {
        let serving = async { answer(self.accept().await).await };
        let (response, socket) = tokio::join!(self.client.get(self.url.clone()).send(), serving);
        response.unwrap();
        self.client.pool.as_ref().unwrap().until_idle().await;
        skip(time).await;
        socket
    }
}

async fn soon<T>(future: impl Future<Output = T>) -> T {
    tokio::time::timeout(Duration::from_secs(60), future).await.expect("the awaited event never came")
}

/// Moves the clock forward by `time`. It is paused only for the jump, because real sockets are in use.
async fn skip(time: Duration) {
    tokio::time::pause();
    tokio::time::advance(time).await;
    tokio::time::resume();
}

async fn read_through(socket: &mut TcpStream, end: &[u8]) -> Vec<u8> {
    let mut bytes = Vec::new();
    while !bytes.ends_with(end) {
        bytes.push(soon(socket.read_u8()).await.unwrap());
    }
    bytes
}

async fn answer(mut socket: TcpStream) -> TcpStream {
    read_through(&mut socket, b"\r\n\r\n").await;
    socket.write_all(EMPTY_RESPONSE).await.unwrap();
    socket
}

#[tokio::test]
async fn a_quiet_http1_connection_is_used_only_for_a_request_that_can_be_repeated() {
    let server = Server::start().await;
    let post = || server.client.post(server.url.clone());
    let quiet = server.idle_connection(Duration::from_secs(10)).await;
    let (response, _quiet) = tokio::join!(post().repeatable().send(), answer(quiet));
    response.unwrap();

    server.client.pool.as_ref().unwrap().until_idle().await;
    skip(Duration::from_secs(10)).await;
    let (response, _new) = tokio::join!(post().send(), async { answer(server.accept().await).await });
    response.unwrap();
}

#[tokio::test]
async fn an_idle_connection_is_closed_in_time() {
    let server = Server::start().await;
    let mut socket = server.idle_connection(POOL_IDLE_TIMEOUT).await;
    assert_eq!(soon(socket.read(&mut [0])).await.unwrap(), 0);
}

#[tokio::test]
async fn a_timeout_covers_the_responses_body() {
    let server = Server::start().await;
    let serving = async {
        let mut socket = server.accept().await;
        read_through(&mut socket, b"\r\n\r\n").await;
        socket.write_all(b"HTTP/1.1 200 OK\r\ncontent-length: 1\r\n\r\n").await.unwrap();
        socket
    };
    let limit = Duration::from_secs(600);
    let (response, _socket) =
        tokio::join!(server.client.get(server.url.clone()).timeout(limit).send(), serving);
    skip(limit).await;
    assert!(matches!(soon(next_chunk(response.unwrap().body_mut())).await, Err(Error::Lost(_))));
}

#[tokio::test]
async fn a_form_is_sent_with_its_boundary_and_its_length() {
    let server = Server::start().await;
    let form = Form::new().text("file", "the document");
    let boundary = form.boundary().to_owned();
    tokio::spawn(server.client.post(server.url.clone()).multipart(form).send());
    let mut socket = server.accept().await;
    let head = String::from_utf8(read_through(&mut socket, b"\r\n\r\n").await).unwrap();
    let body =
        String::from_utf8(read_through(&mut socket, format!("{boundary}--\r\n").as_bytes()).await).unwrap();
    assert!(head.contains(&format!("multipart/form-data; boundary={boundary}\r\n")), "{head}");
    assert!(head.contains(&format!("content-length: {}\r\n", body.len())), "{head}");
    assert!(body.contains("the document"), "{body}");
}

#[tokio::test]
async fn a_request_for_another_server_is_not_sent() {
    let server = Server::start().await;
    let other = Server::start().await;
    assert!(matches!(soon(server.client.get(other.url).send()).await, Err(Error::Unsent(_))));
}

#[tokio::test]
async fn a_request_is_not_queued_by_a_lower_stream_limit_that_arrives_as_it_leaves() {
    // A SETTINGS frame with MAX_CONCURRENT_STREAMS.
    let settings = |limit: u8| [0, 0, 6, 4, 0, 0, 0, 0, 0, 0, 3, 0, 0, 0, limit];
    let server = Server::start().await;
    let socket = TcpStream::connect(server.listener.local_addr().unwrap()).await.unwrap();
    let mut peer = server.accept().await;
    peer.set_nodelay(true).unwrap();
    peer.write_all(&settings(2)).await.unwrap();
    let connection = Arc::new(http2::Connection::open(Box::new(TokioIo::new(socket))).await.unwrap());
    let request = |body: &'static str| http::Request::post(server.url.as_str()).body(body.into()).unwrap();

    let stream = connection.reserve(2).unwrap();
    let first = request("first");
    tokio::spawn(async move { stream.send(&first).await.is_ok() });
    read_through(&mut peer, b"first").await;

    // After the yield the runtime knows that the socket is readable, but has not yet run the connection's task.
    (&*socket2::SockRef::from(&peer)).write_all(&settings(1)).unwrap();
    tokio::task::yield_now().await;
    let second = request("second");
    tokio::select! {
        biased;
        sent = connection.reserve(2).unwrap().send(&second) => {
            assert!(matches!(sent, Err(error::SendError::NotTaken(_))));
        }
        _ = read_through(&mut peer, b"second") => {}
    }
}
