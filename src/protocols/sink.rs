//! Where a call's output goes: into a conversation, a gateway response or the load tester's timings.

use std::sync::Arc;

use futures_util::future::LocalBoxFuture;
use tokio_util::sync::CancellationToken;

use super::agents::VerdictSender;
use crate::model::{
    ApprovalPolicy, CardContent, Channel, Session, Signature, StatusUpdate, ToolStep, UnaskedStep, Usage,
};

/// Receives a call's output in order, as soon as it is decoded.
///
/// Only [`Sink::write`] is required. The defaults suit a caller that wants the text and nothing else.
pub trait Sink {
    /// Appends to the answer's text or reasoning. `text` is never empty.
    fn write(&mut self, channel: Channel, text: &str);

    /// Attaches a signature to the reasoning that was just written, and ends it: later reasoning is a new
    /// part. A *signature* is opaque data that the provider needs in order to accept that reasoning in a
    /// later request.
    ///
    /// If the last part is not unsigned reasoning, the signature belongs to a new reasoning part
    /// with no text. That is how encrypted reasoning arrives.
    fn signature(&mut self, _signature: Signature) {}

    /// Appends an image that the model made. `url` is a base64 `data:` URL of a PNG, JPEG, GIF or WebP.
    fn image(&mut self, _url: Arc<str>) {}

    /// Gives the token counts that are known so far, in place of any earlier ones. They matter only if the call is
    /// cancelled, since it then has no outcome to carry them.
    fn usage_so_far(&mut self, _usage: Usage) {}

    /// Tells the person who is waiting what is going on.
    fn status_update(&mut self, _update: StatusUpdate) {}

    /// Reports an agent's tool call, or a change to one that was reported before.
    fn tool(&mut self, _step: ToolStep) {}

    /// Puts an agent's approval or question before a person. Dropping `decision` denies it.
    fn ask(&mut self, _content: CardContent, _decision: VerdictSender) {}

    /// The rules that an agent's steps are checked against.
    fn approval_policy(&self) -> Arc<ApprovalPolicy> {
        Arc::default()
    }

    /// Records a step that the agent ran without the approval it needed, which ends the call.
    /// The future resolves once the record is stored.
    fn record_unasked(&mut self, _step: UnaskedStep) -> LocalBoxFuture<'static, ()> {
        Box::pin(async {})
    }

    /// Stores the agent's session. The future resolves to `true` once the session would survive a crash.
    fn store_session(&mut self, _session: Session) -> LocalBoxFuture<'static, bool> {
        Box::pin(async { true })
    }

    /// A token that is cancelled when an agent's call should stop its run and end.
    fn stop_signal(&self) -> CancellationToken {
        CancellationToken::new()
    }
}
