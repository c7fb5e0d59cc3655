//! A fake provider. A test takes each request that the server sends to it, and writes the response piece by
//! piece.

use std::collections::HashMap;

use serde_json::{Value, json};
use tokio::io::{AsyncBufReadExt, AsyncReadExt, AsyncWriteExt, BufReader};
use tokio::net::{TcpListener, TcpStream};

use super::{Events, Greenroom, STREAM_LIMIT, provider, soon, within};

/// A fake provider on a loopback port. It does nothing until its test takes a request.
pub struct Upstream {
    listener: TcpListener,
    pub url: String,
}

/// One request, and the connection on which to respond. Dropping this closes the connection.
pub struct Exchange {
    /// The method and path, such as `POST /v1/messages`.
    pub line: String,
    /// By lower-case name.
    pub headers: HashMap<String, String>,
    /// The request's JSON, or null.
    pub body: Value,
    stream: BufReader<TcpStream>,
}

impl Upstream {
    pub async fn start() -> Self {
        let listener = TcpListener::bind("127.0.0.1:0").await.unwrap();
        Self { url: format!("http://{}", listener.local_addr().unwrap()), listener }
    }

    /// Starts a fake chat provider and a server that uses it. Returns both, and the path of a new
    /// conversation.
    pub async fn start_with_server(top_level_settings: &str) -> (Self, Greenroom, String) {
        let upstream = Self::start().await;
        let server =
            Greenroom::start(&format!("{top_level_settings}\n{}", provider("chat", &upstream.url))).await;
        let conversation = server.create(json!({})).await;
        (upstream, server, conversation)
    }

    /// Waits for the next request.
    pub async fn next(&self) -> Exchange {
        self.try_next().await.expect("the request was cut short")
    }

    /// Waits for the next request. Returns `None` if its connection closes before the request is complete.
    pub async fn try_next(&self) -> Option<Exchange> {
        let (stream, _) = soon(self.listener.accept()).await.unwrap();
        soon(Self::read_request(stream)).await
    }

    async fn read_request(stream: TcpStream) -> Option<Exchange> {
        stream.set_nodelay(true).unwrap();
        let mut stream = BufReader::new(stream);
        let mut head = String::new();
        while !head.ends_with("\r\n\r\n") {
            if stream.read_line(&mut head).await.ok()? == 0 {
                return None;
            }
        }
        let fields = head.lines().filter_map(|line| line.split_once(": "));
        let headers: HashMap<_, _> =
            fields.map(|(name, value)| (name.to_lowercase(), value.to_owned())).collect();
        let mut body = vec![0; headers.get("content-length").map_or(0, |length| length.parse().unwrap())];
        stream.read_exact(&mut body).await.ok()?;
        let line = head.split(" HTTP/").next().unwrap().to_owned();
        Some(Exchange { line, headers, body: serde_json::from_slice(&body).unwrap_or_default(), stream })
    }

    /// Answers the next request with a whole chat stream of `text`.
    pub async fn answer(&self, text: &str) -> Exchange {
        let mut exchange = self.begin(text).await;
        exchange.finish("stop").await;
        exchange
    }

    /// Sends a user message by `request`, and answers it with `text`. Returns the provider's request and the
    /// turn's events.
    pub async fn serve(&self, request: reqwest::RequestBuilder, text: &str) -> (Exchange, Vec<Value>) {
        let mut events = Events::open(request).await;
        (self.answer(text).await, events.rest().await)
    }

    /// Takes the next request, and begins a chat stream with `text`. The stream stays open.
    pub async fn begin(&self, text: &str) -> Exchange {
        let mut exchange = self.next().await;
        exchange.head(200, []).await;
        exchange.say(text).await;
        exchange
    }
}

impl Exchange {
    /// Writes the status line and headers of a chunked response.
    pub async fn head(&mut self, status: u64, headers: impl IntoIterator<Item = (&str, &str)>) {
        let headers: String =
            headers.into_iter().map(|(name, value)| format!("{name}: {value}\r\n")).collect();
        let head = format!(
            "HTTP/1.1 {status} X\r\nconnection: close\r\ntransfer-encoding: chunked\r\n{headers}\r\n"
        );
        self.write_raw(head.as_bytes()).await;
    }

    /// Writes one HTTP chunk. An empty chunk ends the body.
    pub async fn write(&mut self, bytes: &[u8]) {
        self.write_raw(&[format!("{:x}\r\n", bytes.len()).as_bytes(), bytes, b"\r\n"].concat()).await;
    }

    /// Writes `text` again and again, until the server closes the connection.
    pub async fn flood(&mut self, text: &str) {
        let chunk = format!("{:x}\r\n{text}\r\n", text.len());
        within(STREAM_LIMIT, async { while self.stream.write_all(chunk.as_bytes()).await.is_ok() {} }).await;
    }

    /// Writes a whole response with a JSON body.
    pub async fn reply(&mut self, status: u64, body: Value) {
        self.head(status, []).await;
        self.write(body.to_string().as_bytes()).await;
        self.write(b"").await;
    }

    /// Writes one server-sent event.
    pub async fn event(&mut self, data: Value) {
        self.write(format!("data: {data}\n\n").as_bytes()).await;
    }

    /// Writes one chat delta.
    pub async fn say(&mut self, text: &str) {
        self.event(json!({"choices": [{"delta": {"content": text}}]})).await;
    }

    /// Ends a chat stream with the finish `reason`, and a usage of 10 input and 5 output tokens.
    pub async fn finish(&mut self, reason: &str) {
        let usage = json!({"prompt_tokens": 10, "completion_tokens": 5});
        let chunk = json!({"choices": [{"finish_reason": reason}], "usage": usage});
        self.write(format!("data: {chunk}\n\ndata: [DONE]\n\n").as_bytes()).await;
        self.write(b"").await;
    }

    /// Waits until greenroom closes the connection.
    pub async fn until_closed(mut self) {
        assert_eq!(soon(self.stream.read(&mut [0])).await.unwrap_or(0), 0);
    }

    /// The text of each message of a chat request, after the system prompt.
    pub fn history(&self) -> Vec<&str> {
        self.body["messages"].as_array().unwrap()[1..]
            .iter()
            .map(|message| message["content"].as_str().unwrap())
            .collect()
    }

    pub fn system(&self) -> &str {
        self.body["messages"][0]["content"].as_str().unwrap()
    }

    async fn write_raw(&mut self, bytes: &[u8]) {
        // greenroom closes the connection as soon as it has read enough, so a failed write is no error.
        let _ = within(STREAM_LIMIT, self.stream.write_all(bytes)).await;
    }
}
