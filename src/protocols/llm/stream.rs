//! The skeleton that the SSE protocols share: one request, read until it ends or goes silent.

use std::borrow::Cow;
use std::marker::PhantomData;
use std::pin::pin;
use std::time::Duration;

use futures_util::FutureExt;
use futures_util::future::LocalBoxFuture;
use http_body_util::BodyExt;
use serde::Serialize;
use tokio::time::{Instant, sleep_until, timeout};
use url::Url;

use super::chat::Chat;
use super::negotiate::{Attempt, Negotiator};
use super::params::RequestParams;
use super::reader::{Decoder, Reader};
use crate::model::{Outcome, ProviderRequest, TurnError};
use crate::protocols::endpoint::Versioned;
use crate::protocols::error::ProviderError;
use crate::protocols::http::{Body, Client, HeaderMap, Response};
use crate::protocols::response::TRAILER_WAIT;
pub use crate::protocols::response::{KEEP_ALIVE_SILENCES, accepted, drain, read_up_to, silent};
use crate::protocols::{Backend, CallOptions, Endpoint, Passthrough, SetupError, Sink, http, listing};

/// All that is particular to one protocol.
pub trait Wire: Send + Sync + 'static {
    type Decoder: Decoder;

    const ROUTE: &'static str;
    const VERSIONED: Versioned = Versioned::AnySegment;
    const HEADERS: &'static [(&'static str, &'static str)] = &[];
    /// A header that carries the key beside `Authorization`.
    const KEY_HEADER: Option<&'static str> = None;

    /// The terms of a first request.
    fn terms() -> RequestParams;

    /// The fields of the request that carry the system prompt and the history.
    fn transcript(request: &ProviderRequest, terms: &RequestParams) -> impl Serialize;
}

pub struct Streaming<W> {
    endpoint: Endpoint,
    url: Url,
    headers: HeaderMap,
    negotiator: Negotiator,
    wire: PhantomData<W>,
}

impl<W: Wire> Streaming<W> {
    pub fn open(endpoint: Endpoint) -> Result<Box<dyn Backend>, SetupError> {
        endpoint.reserve(&["model", "stream", "messages", "input", "system", "instructions"])?;
        Ok(Box::new(Self {
            url: endpoint.url(W::ROUTE, W::ROUTE, W::VERSIONED),
            headers: endpoint.header_map(W::HEADERS, W::KEY_HEADER)?,
            negotiator: Negotiator::new(W::terms().with_extra_body(&endpoint.extra_body)?),
            endpoint,
            wire: PhantomData,
        }))
    }

    fn show(&self, fault: &ProviderError) -> TurnError {
        fault.shown(|text| self.endpoint.redact(text))
    }

    async fn attempt(
        &self,
        http: &Client,
        request: &ProviderRequest,
        terms: &RequestParams,
        sink: &mut dyn Sink,
    ) -> Attempt {
        // Boxed, so that a long answer does not hold the memory that sending needed.
        match Box::pin(self.send(http, request, terms)).await {
            Ok(response) => {
                let reader = Reader::<W::Decoder>::new(sink, terms.sent_budget());
                read(response.into_body(), reader, self.endpoint.options.silence).await
            }
            Err(fault) => fault.into(),
        }
    }

    async fn send(
        &self,
        http: &Client,
        request: &ProviderRequest,
        terms: &RequestParams,
    ) -> Result<Response, ProviderError> {
        #[derive(Serialize)]
        struct Payload<'a, T> {
            model: &'a str,
            stream: bool,
            #[serde(flatten)]
            terms: &'a RequestParams,
            #[serde(flatten)]
            transcript: T,
        }

        let mut terms = Cow::Borrowed(terms);
        if !request.sampling.is_empty() {
            terms.to_mut().options.extend(request.sampling.clone());
        }
        let terms = &*terms;
        let body =
            Payload { model: &request.model, stream: true, terms, transcript: W::transcript(request, terms) };
        let sending =
            http.post(self.url.clone()).headers(self.headers.clone()).json(&body).repeatable().send();
        let silence = self.endpoint.options.silence;
        let response = timeout(silence, sending).await.map_err(|_| silent(silence))?;
        accepted(response.map_err(ProviderError::transport)?).await
    }
}

impl<W: Wire> Backend for Streaming<W> {
    fn client(&self) -> Result<Client, http::Error> {
        self.endpoint.client()
    }

    fn output_limit(&self, model: &str) -> u32 {
        self.negotiator.budget(model)
    }

    fn passthrough(&self) -> Option<Passthrough<'_>> {
        (W::ROUTE == Chat::ROUTE).then_some(Passthrough {
            endpoint: &self.endpoint,
            url: &self.url,
            headers: &self.headers,
        })
    }

    fn call<'a>(
        &'a self,
        http: &'a Client,
        request: &'a ProviderRequest,
        policy: CallOptions,
        sink: &'a mut dyn Sink,
    ) -> LocalBoxFuture<'a, Outcome> {
        let attempt = async move |terms: &RequestParams, sink: &mut dyn Sink| {
            self.attempt(http, request, terms, sink).await
        };
        self.negotiator.call(&request.model, policy, sink, |fault| self.show(fault), attempt).boxed_local()
    }

    fn models<'a>(&'a self, http: &'a Client) -> LocalBoxFuture<'a, Result<Option<Vec<String>>, TurnError>> {
        let url = self.endpoint.url(W::ROUTE, "/models", W::VERSIONED);
        listing::list(http, url, &self.headers).map(|listed| listed.map_err(|f| self.show(&f))).boxed_local()
    }
}

async fn read<D: Decoder>(mut body: Body, mut reader: Reader<'_, D>, silence: Duration) -> Attempt {
    let began = Instant::now();
    let (mut heard, mut advanced) = (began, began);
    // Moving a timer for every token would cost more than the token, so it moves only when it fires.
    let mut alarm = pin!(sleep_until(began + silence));
    while !reader.is_terminated() {
        tokio::select! {
            biased;
            frame = body.frame() => match frame {
                Some(Ok(frame)) => {
                    let before = (reader.progress(), reader.has_finish_signal());
                    reader.feed(&frame.into_data().unwrap_or_default());
                    heard = Instant::now();
                    if reader.progress() > before.0 {
                        advanced = heard;
                    } else if heard > advanced + silence * KEEP_ALIVE_SILENCES {
                        return reader.finish(Some(silent(heard - advanced)));
                    }
                    if reader.has_finish_signal() && !before.1 {
                        alarm.as_mut().reset(heard + TRAILER_WAIT);
                    }
                }
                Some(Err(error)) => return reader.finish(Some(ProviderError::transport(error))),
                None => return reader.finish(None),
            },
            () = &mut alarm => match reader.has_finish_signal() {
                true if advanced.elapsed() < TRAILER_WAIT => alarm.as_mut().reset(advanced + TRAILER_WAIT),
                false if heard.elapsed() < silence => alarm.as_mut().reset(heard + silence),
                _ => return reader.finish(Some(silent(silence))),
            },
        }
    }
    let attempt = reader.finish(None);
    if attempt.end.is_ok() {
        drain(body);
    }
    attempt
}

#[cfg(test)]
mod tests {
    use futures_util::{StreamExt, stream};
    use http_body::Frame;
    use http_body_util::StreamBody;

    use super::*;
    use crate::model::{Stop, TurnErrorKind};
    use crate::protocols::llm::chat::ChatDecoder;
    use crate::protocols::llm::reader::tests::Heard;

    const WORD: &str = "data: {\"choices\":[{\"delta\":{\"content\":\"a\"}}]}\n\n";
    const FINISH: &str = "data: {\"choices\":[{\"finish_reason\":\"stop\"}]}\n\n";

    /// Sends each write after its pause in seconds, then stays open. The silence limit is 300 s.
    async fn check(
        writes: Vec<(u64, &'static str)>,
        text: &str,
        end: Result<Stop, TurnErrorKind>,
        took: u64,
    ) {
        let writes = stream::iter(writes).then(async |(pause, write)| {
            tokio::time::sleep(Duration::from_secs(pause)).await;
            Ok(Frame::data(write.into()))
        });
        let body = Body::new(StreamBody::new(writes.chain(stream::pending())));
        let (mut heard, began) = (Heard::default(), Instant::now());
        let attempt =
            read(body, Reader::<ChatDecoder>::new(&mut heard, None), Duration::from_secs(300)).await;
        assert_eq!(
            (&*heard.text, attempt.end.map_err(|f| f.kind), began.elapsed().as_secs()),
            (text, end, took)
        );
    }

    #[tokio::test(start_paused = true)]
    async fn the_timeout_is_on_silence_and_not_on_total_time() {
        check(vec![(299, WORD); 10], "aaaaaaaaaa", Err(TurnErrorKind::Network), 2990 + 300).await;
    }

    #[tokio::test(start_paused = true)]
    async fn keep_alives_alone_do_not_hold_a_turn_open_for_ever() {
        check(vec![(100, ": alive\n\n"); 50], "", Err(TurnErrorKind::Network), 1900).await;
    }

    #[tokio::test(start_paused = true)]
    async fn a_finished_answer_does_not_wait_for_a_connection_that_stays_open() {
        check(vec![(1, WORD), (0, FINISH)], "a", Ok(Stop::Done), 3).await;
        check(vec![(1, WORD), (0, "data: [DONE]\n\n")], "a", Ok(Stop::Done), 1).await;
    }
}
