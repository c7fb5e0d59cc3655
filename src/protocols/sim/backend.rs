//! The simulator as an LLM inside this process, which `api = "sim"` selects.
//!
//! A [`Script`] is the plan for one simulated answer, made from words in the prompt.

use std::pin::pin;

use futures_util::future::{self, LocalBoxFuture};
use futures_util::{FutureExt, StreamExt};

use super::ending::Ending;
use super::script::Script;
use crate::model::{HistoryMessage, Outcome, ProviderRequest, Stop, TurnError, TurnErrorKind};
use crate::protocols::error::ProviderError;
use crate::protocols::llm::negotiate::{Attempt, Negotiator};
use crate::protocols::llm::params::{BudgetField, IfRejected, RequestParams};
use crate::protocols::{Backend, CallOptions, Sink, http};

/// The name of the simulator's only model.
pub const MODEL: &str = "sim";

/// Plays scripts straight into a sink. Its errors are retried and corrected like a real provider's.
pub struct Simulator {
    /// Retries a failed request, and corrects its parameters.
    negotiator: Negotiator,
}

impl Simulator {
    pub fn open() -> Box<dyn Backend> {
        // The field that limits the output tokens, and what to do if the provider does not know it.
        let budget = BudgetField { name: "max_tokens", if_rejected: IfRejected::Fail };
        Box::new(Self { negotiator: Negotiator::new(RequestParams::new(budget, [])) })
    }
}

impl Backend for Simulator {
    fn client(&self) -> Result<http::Client, http::Error> {
        Ok(http::Client::without_server())
    }

    fn call<'a>(
        &'a self,
        _: &'a http::Client,
        request: &'a ProviderRequest,
        options: CallOptions,
        sink: &'a mut dyn Sink,
    ) -> LocalBoxFuture<'a, Outcome> {
        let attempt =
            async move |params: &RequestParams, sink: &mut dyn Sink| attempt(request, params, sink).await;
        // The simulator has no secrets, so the text is left as it is.
        let redact = |error: &ProviderError| error.to_turn_error(str::to_owned);
        self.negotiator.call(&request.model, options, sink, redact, attempt).boxed_local()
    }

    fn models<'a>(
        &'a self,
        _: &'a http::Client,
    ) -> LocalBoxFuture<'a, Result<Option<Vec<String>>, TurnError>> {
        future::ok(Some(vec![MODEL.to_owned()])).boxed_local()
    }
}

/// Simulates one request.
async fn attempt(request: &ProviderRequest, params: &RequestParams, sink: &mut dyn Sink) -> Attempt {
    let script = match plan(request, params) {
        Ok(script) => script,
        Err(error) => return error.into(),
    };
    let mut tokens = pin!(script.play());
    while let Some((channel, text)) = tokens.next().await {
        sink.write(channel, &text);
    }
    let end = match &script.ending {
        Ending::Done => Ok(Stop::Done),
        Ending::Length => Ok(Stop::Length),
        Ending::Error(error) => Err(ProviderError::in_stream(&error.body().to_string())),
        Ending::Filtered => Err(ProviderError::filtered()),
        // `Cut` is a stream that closes early. A script that stalls never gets here, since its tokens never
        // end.
        Ending::Cut | Ending::Stall => {
            Err(ProviderError::new(TurnErrorKind::Network, "The simulator cut its stream"))
        }
    };
    Attempt { usage: script.usage, end }
}

/// The script for `request`, or the error with which a server would reject it.
fn plan(request: &ProviderRequest, params: &RequestParams) -> Result<Script, ProviderError> {
    let texts: Vec<_> = request.history.iter().map(HistoryMessage::text).collect();
    let history: Vec<_> =
        request.history.iter().zip(&texts).map(|(message, text)| (message.role, &**text)).collect();
    Script::new(&history, params.sent_budget()).map_err(|error| {
        ProviderError::from_response(error.status, &Default::default(), &error.body().to_string())
    })
}
