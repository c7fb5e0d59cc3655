//! Builds every request of one turn, for every kind of backend. Stored messages are never changed.

use std::sync::Arc;

use super::context::paragraphs;
use super::{SystemPrompt, context, handover, images, shrink, timestamps};
use crate::model::{
    Attached, Attachment, AttachmentKind, Capabilities, Channel, ContextTrim, Conversation, DOCUMENT_NAME,
    HistoryMessage, LeftOut, Message, ProviderRequest, Role, Session, Status, TurnErrorKind,
};

const CONTINUE: &str = "Your answer was cut off. Carry on from the exact point where it stopped, even in the \
                        middle of a word. Repeat nothing, and add no introduction.";
/// Strict servers refuse an empty message, and some also two of the user's in a row.
const NO_ANSWER: &str = "[This message was not answered.]";
const NO_WORDS: &str = "[The user sent this without a message.]";
const ALREADY_HERE: &str = "The attached content is above, so there is no need to fetch its URL.";

/// A user's message and its answer.
pub(super) type Exchange = [Arc<Message>; 2];

/// After [`RequestBuilder::shrink`], each form is built again, smaller.
#[derive(Clone, Copy, Debug, PartialEq)]
pub enum RequestKind {
    Initial,
    Continuation,
    Rewrite,
}

pub struct RequestBuilder {
    pub capabilities: Capabilities,
    /// What is left out so that the request fits.
    pub context_trim: ContextTrim,
    pub(super) system: Arc<str>,
    pub(super) question: Arc<Message>,
    /// For a thread, or a call through the front door.
    pub(super) asks_once: bool,
    /// How many times turns have been left out.
    pub(super) trims: usize,
    branch: Vec<Arc<Message>>,
    /// A line for the end of every message.
    reminder: Option<String>,
    session: Option<String>,
    backfill: bool,
}

impl RequestBuilder {
    /// For `question`, after the whole of `branch`.
    pub fn new(
        conversation: &Conversation,
        prompt: &SystemPrompt,
        capabilities: Capabilities,
        branch: &[Arc<Message>],
        question: Arc<Message>,
    ) -> Self {
        let Conversation { provider, model, parent, .. } = conversation;
        let holds = |context_trim: &ContextTrim| {
            (&context_trim.provider, &context_trim.model) == (provider, model)
                && branch.iter().rev().any(|message| message.turn == context_trim.turn)
        };
        let whole = || ContextTrim {
            provider: provider.clone(),
            model: model.clone(),
            turn: question.turn,
            skipped: 0,
            stubbed: 0,
            imageless: 0,
        };
        let context_trim = conversation.context_trim.clone().filter(holds).unwrap_or_else(whole);
        Self {
            capabilities,
            context_trim,
            system: prompt.assemble(conversation, &capabilities),
            question,
            asks_once: parent.is_some() || conversation.bare,
            trims: 0,
            branch: branch.to_vec(),
            reminder: prompt
                .language_line()
                .filter(|_| capabilities.forgets_language && parent.is_none() && !conversation.bare),
            session: conversation.sessions.get(provider).map(|session| session.id.clone()),
            backfill: conversation.backfill && capabilities.holds_transcript,
        }
    }

    /// `answer` is the text so far. `session` is the agent's, as it is now.
    pub fn request(&self, form: RequestKind, answer: &str, session: Option<Session>) -> ProviderRequest {
        let (mut history, mut document) = (Vec::new(), None);
        let said = |role, text: &str| HistoryMessage::new(role, text.into());
        match (form, self.capabilities.holds_transcript) {
            (RequestKind::Initial, true) => history.push(self.handover(&mut document)),
            (RequestKind::Continuation, true) => history.push(said(Role::User, CONTINUE)),
            (RequestKind::Rewrite, true) => history.push(said(Role::User, timestamps::REWRITE)),
            (RequestKind::Initial, false) => history = self.history(),
            // It ends with a user's message, since newer models refuse a request that ends with their own.
            (RequestKind::Continuation, false) => {
                history = self.history();
                history.extend([said(Role::Assistant, answer), said(Role::User, CONTINUE)]);
            }
            (RequestKind::Rewrite, false) => {
                let asked = paragraphs([
                    &self.video().map(context::render).unwrap_or_default(),
                    self.question.text(),
                ]);
                history.extend([
                    said(Role::User, &asked),
                    said(Role::Assistant, answer),
                    said(Role::User, timestamps::REWRITE),
                ]);
            }
        }
        ProviderRequest {
            model: self.context_trim.model.clone(),
            system: Some(self.system.clone()).filter(|text| !text.is_empty()),
            history,
            document,
            session,
            ..ProviderRequest::default()
        }
    }

    /// The attachments whose content must be read from the store before any request is built.
    pub fn unloaded(&self) -> Vec<&Attachment> {
        let earlier: Vec<&Attachment> = if self.capabilities.holds_transcript {
            let trailing = self.trailing().iter().flat_map(|[question, _]| &question.attached.items);
            let backfilled = self.backfilled().flat_map(|[question, _]| &question.attached.items);
            trailing.chain(backfilled.filter(|item| !item.is_image())).collect()
        } else {
            self.earlier_attachments().collect()
        };
        let needed = earlier.into_iter().chain(&self.question.attached.items).chain(self.video());
        needed.filter(|item| item.content.get().is_none()).collect()
    }

    /// What the person should know of the first request.
    pub fn notices(&self) -> Vec<String> {
        let mut notices = self.current_attachments().explanations();
        let is_lost =
            |item: &Attachment| self.question.attached.items.iter().all(|own| own.digest != item.digest);
        if let Some([question, answer]) = self.turns().last()
            && was_refused(answer)
            && question.attached.items.iter().any(is_lost)
        {
            notices.push(
                "What was attached to the refused message is not sent again. Attach what you still need."
                    .into(),
            );
        }
        notices
    }

    /// The agent's session that its requests are made for.
    pub fn session(&self) -> Option<&str> {
        self.session.as_deref()
    }

    pub fn carries_backfill(&self) -> bool {
        self.backfill
    }

    /// A thread only flags a cut answer, and has no choices.
    pub fn may_ask_again(&self) -> bool {
        !self.asks_once
    }

    pub(super) fn wants_timestamps(&self, reply: &str) -> bool {
        !self.asks_once && self.video().is_some() && timestamps::notes_lack_times(self.question.text(), reply)
    }

    pub(super) fn turns(&self) -> &[Exchange] {
        self.branch.as_chunks().0
    }

    fn video(&self) -> Option<&Attachment> {
        let earlier = self.turns().iter().rev().map(|[question, _]| &**question);
        timestamps::video(
            [&*self.question]
                .into_iter()
                .chain(earlier)
                .filter(|question| question.status != Status::Cancelled),
        )
    }

    pub(super) fn is_stubbed(&self, turn: usize, item: &Attachment) -> bool {
        match item.is_image() {
            // The image that a question is about stays for as long as that question is the current one.
            true => {
                turn < self.turns().len()
                    && (turn < self.context_trim.stubbed.max(self.context_trim.imageless)
                        || !self.capabilities.images_in_history)
            }
            false => turn < self.context_trim.stubbed && shrink::is_large(item),
        }
    }

    /// For a backend that keeps nothing. Reasoning is never sent back.
    fn history(&self) -> Vec<HistoryMessage> {
        let turns = self.turns();
        let mut history = Vec::with_capacity(2 * (turns.len() - self.context_trim.skipped) + 3);
        for (index, [question, answer]) in turns.iter().enumerate().skip(self.context_trim.skipped) {
            let offer = answer.choices.as_ref().map(|offer| offer.question.as_str().into());
            let answered =
                answer.part(Channel::Text).filter(|text| !text.trim().is_empty()).cloned().or(offer);
            if is_sent_again(question, answer) {
                history.push(self.entry(index, question));
                history
                    .push(HistoryMessage::new(Role::Assistant, answered.unwrap_or_else(|| NO_ANSWER.into())));
            }
        }
        history.push(self.entry(turns.len(), &self.question));
        history
    }

    fn entry(&self, turn: usize, question: &Message) -> HistoryMessage {
        if let Some(words) = question
            .part(Channel::Text)
            .filter(|_| question.attached.is_empty() && question.author_name.is_none())
        {
            return HistoryMessage::new(Role::User, words.clone());
        }
        let (attached, mut entry) =
            (self.taken(question.attached.clone()), HistoryMessage::new(Role::User, "".into()));
        let mut parts = Vec::new();
        for item in &attached.items {
            match (item.is_image(), self.is_stubbed(turn, item)) {
                (true, true) => parts.push("[An image was here.]".into()),
                (true, false) => entry.images.push(item.content()),
                (false, true) => parts.push(context::stub(item)),
                (false, false) => parts.push(context::render(item)),
            }
        }
        HistoryMessage {
            text: paragraphs(parts.into_iter().chain(words(question, &attached))).into(),
            ..entry
        }
    }

    /// For an agent that keeps the transcript: only what its session has not had.
    fn handover(&self, document: &mut Option<Arc<str>>) -> HistoryMessage {
        let attached = self.current_attachments();
        let (images, context): (Vec<_>, Vec<_>) = attached.items.iter().partition(|item| item.is_image());
        let mut run = paragraphs(context.iter().map(|item| context::render(item)));
        if self
            .capabilities
            .uploads_over
            .is_some_and(|limit| context.iter().map(|item| item.size).sum::<usize>() > limit)
        {
            let pointer = format!(
                "Read the attached file {DOCUMENT_NAME} first. It holds the content, so there is no need to fetch any URL."
            );
            *document = Some(std::mem::replace(&mut run, pointer).into());
        } else if context.iter().any(|item| item.url.is_some()) {
            run = paragraphs([&run, ALREADY_HERE]);
        }
        let parts =
            [handover::backfill(self.backfilled()), run].into_iter().chain(words(&self.question, &attached));
        let text = paragraphs(parts.chain(self.reminder.clone())).into();
        HistoryMessage {
            images: images.iter().map(|image| image.content()).collect(),
            ..HistoryMessage::new(Role::User, text)
        }
    }

    fn trailing(&self) -> &[Exchange] {
        handover::trailing(self.turns(), self.session.as_deref())
    }

    fn backfilled(&self) -> impl Iterator<Item = &Exchange> {
        let before_trailing = if self.backfill { self.turns().len() - self.trailing().len() } else { 0 };
        handover::lacking(&self.turns()[..before_trailing], self.session.as_deref())
    }

    /// What goes with this turn's message.
    fn current_attachments(&self) -> Attached {
        let mut attached = self.question.attached.clone();
        if self.capabilities.holds_transcript {
            let unsent = self.trailing().iter().filter(|[question, answer]| is_sent_again(question, answer));
            let mut items: Vec<_> =
                unsent.flat_map(|[question, _]| question.attached.items.clone()).collect();
            // A client that sends its message again attaches the same things again.
            items.retain(|item| attached.items.iter().all(|other| other.digest != item.digest));
            attached = images::gather(Attached { items, ..Attached::default() }, attached, true);
        }
        self.taken(attached)
    }

    /// Without the images that this backend cannot take.
    fn taken(&self, mut attached: Attached) -> Attached {
        let refused = attached
            .items
            .extract_if(.., |item| item.is_image() && !images::is_taken(item, &self.capabilities))
            .count();
        (0..refused).for_each(|_| attached.leave_out(LeftOut::Link));
        attached
    }
}

/// A thread's quote, if every message that has carried it was withdrawn or refused.
pub fn unsent_quote(branch: &[Arc<Message>]) -> Option<Attachment> {
    let quote = branch.first()?.attached.items.iter().find(|item| item.kind == AttachmentKind::Quote)?;
    branch
        .as_chunks()
        .0
        .iter()
        .all(|[question, answer]| !is_sent_again(question, answer))
        .then(|| quote.clone())
}

pub(super) fn is_sent_again(question: &Message, answer: &Message) -> bool {
    question.status != Status::Cancelled && !was_refused(answer)
}

/// Sending again what was refused for its size or content would get every later turn refused too.
fn was_refused(answer: &Message) -> bool {
    use TurnErrorKind::{BadRequest, ContentFilter, ContextOverflow};
    answer
        .error
        .as_ref()
        .is_some_and(|error| matches!(error.kind, ContextOverflow | ContentFilter | BadRequest))
        && answer.text().trim().is_empty()
}

/// The user's words, then what was left out.
fn words(question: &Message, attached: &Attached) -> impl Iterator<Item = String> {
    let words = if question.text().trim().is_empty() { NO_WORDS } else { question.text() };
    [question.author_name.as_ref().map_or_else(|| words.to_owned(), |name| format!("{name}: {words}"))]
        .into_iter()
        .chain(attached.explanations().into_iter().map(|why| format!("[{why}]")))
}
