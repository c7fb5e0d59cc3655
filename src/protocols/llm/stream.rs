//! The backend that all LLM protocols share. It sends one request at a time, and reads the response until
//! it ends or goes silent.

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

use super::negotiate::{Attempt, Negotiator};
use super::params::RequestParams;
use super::protocol::{Decoder, LlmProtocol};
use super::reader::Reader;
use crate::model::{Outcome, ProviderRequest, TurnError};
use crate::protocols::error::ProviderError;
use crate::protocols::http::{Body, Client, HeaderMap, Response};
use crate::protocols::response::{KEEP_ALIVE_SILENCES, TRAILER_WAIT, accepted, drain, silent};
use crate::protocols::{Backend, CallOptions, Endpoint, Passthrough, SetupError, Sink, http, listing};

/// The fields of a request that greenroom fills in, and that `extra_body` may therefore not set.
const RESERVED_FIELDS: &[&str] = &["model", "stream", "messages", "input", "system", "instructions"];

/// A provider that speaks the LLM protocol `P`.
pub struct LlmBackend<P> {
    endpoint: Endpoint,
    /// Where requests are posted.
    url: Url,
    headers: HeaderMap,
    /// Retries a failed request, and remembers which parameters each model accepts.
    negotiator: Negotiator,
    protocol: PhantomData<P>,
}

/// The JSON body of a request.
#[derive(Serialize)]
struct RequestBody<'a, T> {
    model: &'a str,
    stream: bool,
    #[serde(flatten)]
    params: &'a RequestParams,
    #[serde(flatten)]
    prompt: T,
}

impl<P: LlmProtocol> LlmBackend<P> {
    /// Checks the provider's settings and makes its backend. Nothing is sent yet.
    pub fn open(endpoint: Endpoint) -> Result<Box<dyn Backend>, SetupError> {
        // Fails if `extra_body`, the operator's own fields for each request, sets one of these.
        endpoint.reserve(RESERVED_FIELDS)?;
        Ok(Box::new(Self {
            // The first argument is removed if the base URL already ends with it, and the second is appended.
            url: endpoint.url(P::ROUTE, P::ROUTE, P::VERSIONED),
            headers: endpoint.header_map(P::HEADERS, P::KEY_HEADER)?,
            negotiator: Negotiator::new(P::default_params().with_extra_body(&endpoint.extra_body)?),
            endpoint,
            protocol: PhantomData,
        }))
    }

    /// `error` as people may see it, without this provider's secrets.
    fn redacted(&self, error: &ProviderError) -> TurnError {
        error.to_turn_error(|text| self.endpoint.redact(text))
    }

    /// Sends one request and streams its answer into `sink`.
    async fn attempt(
        &self,
        http: &Client,
        request: &ProviderRequest,
        params: &RequestParams,
        sink: &mut dyn Sink,
    ) -> Attempt {
        // The future is boxed so that the memory for sending is freed, instead of held for a long answer.
        match Box::pin(self.send(http, request, params)).await {
            Ok(response) => {
                let reader = Reader::<P::Decoder>::new(sink, params.sent_budget());
                read_body(response.into_body(), reader, self.endpoint.options.silence).await
            }
            Err(error) => error.into(),
        }
    }

    /// Sends one request, and waits for the head of a successful response.
    async fn send(
        &self,
        http: &Client,
        request: &ProviderRequest,
        params: &RequestParams,
    ) -> Result<Response, ProviderError> {
        let mut params = Cow::Borrowed(params);
        // `sampling` holds the fields that a gateway caller set, such as `temperature`.
        if !request.sampling.is_empty() {
            params.to_mut().options.extend(request.sampling.clone());
        }
        let params = &*params;
        let body = RequestBody {
            model: &request.model,
            stream: true,
            params,
            prompt: P::prompt_fields(request, params),
        };
        let sending =
            http.post(self.url.clone()).headers(self.headers.clone()).json(&body).repeatable().send();
        let silence = self.endpoint.options.silence;
        let response = timeout(silence, sending).await.map_err(|_| silent(silence))?;
        // `accepted` turns an unsuccessful status into an error.
        accepted(response.map_err(ProviderError::transport)?).await
    }
}

impl<P: LlmProtocol> Backend for LlmBackend<P> {
    fn client(&self) -> Result<Client, http::Error> {
        self.endpoint.client()
    }

    fn output_limit(&self, model: &str) -> u32 {
        self.negotiator.budget(model)
    }

    fn passthrough(&self) -> Option<Passthrough<'_>> {
        let passthrough = Passthrough { endpoint: &self.endpoint, url: &self.url, headers: &self.headers };
        P::IS_CHAT_COMPLETIONS.then_some(passthrough)
    }

    fn call<'a>(
        &'a self,
        http: &'a Client,
        request: &'a ProviderRequest,
        options: CallOptions,
        sink: &'a mut dyn Sink,
    ) -> LocalBoxFuture<'a, Outcome> {
        let attempt = async move |params: &RequestParams, sink: &mut dyn Sink| {
            self.attempt(http, request, params, sink).await
        };
        self.negotiator
            .call(&request.model, options, sink, |error| self.redacted(error), attempt)
            .boxed_local()
    }

    fn models<'a>(&'a self, http: &'a Client) -> LocalBoxFuture<'a, Result<Option<Vec<String>>, TurnError>> {
        let url = self.endpoint.url(P::ROUTE, "/models", P::VERSIONED);
        Box::pin(async move {
            listing::list(http, url, &self.headers).await.map_err(|error| self.redacted(&error))
        })
    }
}

/// Feeds `body` to `reader` until the answer ends, or until the provider has sent nothing for `silence`.
async fn read_body<D: Decoder>(mut body: Body, mut reader: Reader<'_, D>, silence: Duration) -> Attempt {
    // When any bytes last arrived, keep-alives included, and when the answer last grew.
    let mut last_read = Instant::now();
    let mut last_progress = last_read;
    // Resetting a timer for every token would cost more than the token, so it is reset only when it fires.
    let mut timer = pin!(sleep_until(last_read + silence));
    while !reader.is_terminated() {
        tokio::select! {
            biased;
            frame = body.frame() => match frame {
                Some(Ok(frame)) => {
                    let progress_before = reader.progress();
                    let had_finish_signal = reader.has_finish_signal();
                    reader.feed(&frame.into_data().unwrap_or_default());
                    last_read = Instant::now();
                    // `KEEP_ALIVE_SILENCES` is how many times the limit on silence may pass with nothing but
                    // keep-alives.
                    if reader.progress() > progress_before {
                        last_progress = last_read;
                    } else if last_read > last_progress + silence * KEEP_ALIVE_SILENCES {
                        // Nothing but keep-alives has come for too long.
                        return reader.finish(Some(silent(last_read - last_progress)));
                    }
                    // The provider has just said how the answer ended. Only its usage can follow, within
                    // `TRAILER_WAIT`.
                    if reader.has_finish_signal() && !had_finish_signal {
                        timer.as_mut().reset(last_read + TRAILER_WAIT);
                    }
                }
                Some(Err(error)) => return reader.finish(Some(ProviderError::transport(error))),
                None => return reader.finish(None),
            },
            () = &mut timer => {
                // A finished answer waits only briefly for its usage.
                let deadline = if reader.has_finish_signal() {
                    last_progress + TRAILER_WAIT
                } else {
                    last_read + silence
                };
                if Instant::now() >= deadline {
                    return reader.finish(Some(silent(silence)));
                }
                timer.as_mut().reset(deadline);
            }
        }
    }
    let attempt = reader.finish(None);
    if attempt.end.is_ok() {
        // Read the rest in the background, so that the connection can be reused.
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
    use crate::protocols::llm::tests::RecordingSink;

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
        let mut sink = RecordingSink::default();
        let began = Instant::now();
        let attempt =
            read_body(body, Reader::<ChatDecoder>::new(&mut sink, None), Duration::from_secs(300)).await;
        assert_eq!(
            (&*sink.text(), attempt.end.map_err(|error| error.kind), began.elapsed().as_secs()),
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
