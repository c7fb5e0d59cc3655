//! Builds every request of one turn, for every kind of backend. Stored messages are never changed.
//!
//! An LLM keeps nothing between requests, so it gets the whole history. An agent that keeps its own
//! transcript gets one message, the *handover*, with only what its session has not seen.
//!
//! Of an earlier answer, only the text is sent. Notices and decisions are for people. Vendors need
//! reasoning back only beside the result of a tool call that their model made, and no request has those.
//!
//! A *page* is any attachment that is text. A *stub* is a short note that stands in for an attachment that did not fit.
//! A *backfill* is a transcript of the turns that an agent's session lacks.
//!
//! An `Exchange` is the two messages of one turn. An attachment's `digest` is a hash of its content. A `ContextTrim`
//! counts turns from the oldest: `skipped` turns are not sent, `stubbed` ones have stubs for their large attachments,
//! and `imageless` ones have no images.

use std::sync::Arc;

use super::context::{self, paragraphs};
use super::exchange::{self, Exchange, is_sent_again};
use super::prompt::SystemPrompt;
use super::{handover, images, timestamps};
use crate::model::{
    Attached, Attachment, Capabilities, Channel, ContextTrim, Conversation, DOCUMENT_NAME, HistoryMessage,
    LeftOut, Message, ProviderRequest, Role, Session, Status,
};

/// The user message that asks for the rest of an answer that was cut for length.
pub(super) const CONTINUE: &str = "Your answer was cut off. Carry on from the exact point where it stopped, \
                                   even in the middle of a word. Repeat nothing, and add no introduction.";
/// Stands in for an empty answer. Strict servers reject an empty message, and some also reject two user
/// messages in a row.
pub(super) const NO_ANSWER: &str = "[This message was not answered.]";
/// Stands in for the text of a user message that has only attachments.
pub(super) const NO_WORDS: &str = "[The user sent this without a message.]";
/// Stands in for an image that is not sent.
pub(super) const IMAGE_MARKER: &str = "[An image was here.]";
/// Keeps an agent from downloading a page whose text it has just been given.
const NO_NEED_TO_FETCH: &str = "The attached content is above, so there is no need to fetch its URL.";

/// The purpose of one request within a turn.
#[derive(Clone, Copy, Debug, PartialEq)]
pub enum RequestKind {
    /// Asks for the answer to the user message.
    Initial,
    /// Asks for the rest of an answer that was cut for length.
    Continuation,
    /// Asks for the same notes on a video again, with timestamps.
    Rewrite,
}

/// Everything that the requests of one turn are built from.
///
/// Turns are numbered from 0 along the branch, and the turn in progress has the last number.
pub struct RequestBuilder {
    /// What the turn's backend can take.
    pub capabilities: Capabilities,
    /// What is left out so that the request fits. [`RequestBuilder::shrink`] adds to it.
    pub context_trim: ContextTrim,
    /// The system prompt, which may be empty.
    pub(super) system: Arc<str>,
    /// The user message that opened this turn.
    pub(super) user_message: Arc<Message>,
    /// How many times this turn has dropped old turns to make its request fit.
    pub(super) trim_count: usize,
    /// Set for a thread or a gateway call, where an answer that is cut or too large is only reported.
    is_single_request: bool,
    /// The messages before this turn, oldest first.
    branch: Vec<Arc<Message>>,
    /// A line that names the reply language, for an agent that needs it at the end of every message.
    language_reminder: Option<String>,
    /// The id of the agent's session when the turn began.
    session: Option<String>,
    /// Whether the handover includes a transcript of the turns that the agent's session lacks.
    backfill: bool,
}

/// The one message that an agent with its own transcript is sent.
struct Handover {
    message: HistoryMessage,
    /// Attached text that is uploaded as a file, because it is too long for the message.
    document: Option<Arc<str>>,
}

impl RequestBuilder {
    /// Prepares the turn that answers `user_message`, which follows the messages of `branch`.
    pub fn new(
        conversation: &Conversation,
        prompt: &SystemPrompt,
        capabilities: Capabilities,
        branch: &[Arc<Message>],
        user_message: Arc<Message>,
    ) -> Self {
        // A conversation with a parent is a thread, and a `bare` one was made by the gateway.
        let is_single_request = conversation.parent.is_some() || conversation.bare;
        let needs_reminder = capabilities.forgets_language && !is_single_request;
        Self {
            capabilities,
            context_trim: initial_trim(conversation, branch, &user_message),
            system: prompt.assemble(conversation, &capabilities),
            user_message,
            trim_count: 0,
            is_single_request,
            branch: branch.to_vec(),
            language_reminder: if needs_reminder { prompt.language_line() } else { None },
            session: conversation.sessions.get(&conversation.provider).map(|session| session.id.clone()),
            backfill: conversation.backfill && capabilities.holds_transcript,
        }
    }

    /// Builds a request. `answer` is the turn's text so far, and `session` the agent's session as it is now.
    pub fn request(&self, kind: RequestKind, answer: &str, session: Option<Session>) -> ProviderRequest {
        let user = |text: &str| HistoryMessage::new(Role::User, text.into());
        let answer_so_far = || HistoryMessage::new(Role::Assistant, answer.into());
        let mut document = None;
        let history = if self.capabilities.holds_transcript {
            match kind {
                RequestKind::Initial => {
                    let handover = self.handover();
                    document = handover.document;
                    vec![handover.message]
                }
                RequestKind::Continuation => vec![user(CONTINUE)],
                RequestKind::Rewrite => vec![user(timestamps::REWRITE)],
            }
        } else {
            match kind {
                RequestKind::Initial => self.history(),
                RequestKind::Continuation => {
                    // Newer models reject a request that ends with their own message, so a user message follows.
                    let mut history = self.history();
                    history.extend([answer_so_far(), user(CONTINUE)]);
                    history
                }
                RequestKind::Rewrite => {
                    let transcript = self.video().map(context::render).unwrap_or_default();
                    let asked = paragraphs([&*transcript, &*self.user_message.joined_text()]);
                    vec![user(&asked), answer_so_far(), user(timestamps::REWRITE)]
                }
            }
        };
        ProviderRequest {
            model: self.context_trim.model.clone(),
            system: (!self.system.is_empty()).then(|| self.system.clone()),
            history,
            document,
            session,
            ..ProviderRequest::default()
        }
    }

    /// The attachments whose content must be read from the store before any request is built.
    pub fn unloaded_attachments(&self) -> Vec<&Attachment> {
        let mut needed: Vec<&Attachment> = Vec::new();
        if self.capabilities.holds_transcript {
            for [user_message, _] in self.unanswered_turns() {
                needed.extend(&user_message.attached.items);
            }
            for [user_message, _] in self.backfilled_turns() {
                needed.extend(user_message.attached.items.iter().filter(|item| !item.is_image()));
            }
        } else {
            needed.extend(self.earlier_attachments());
        }
        needed.extend(&self.user_message.attached.items);
        needed.extend(self.video());
        needed.retain(|item| item.content.get().is_none());
        needed
    }

    /// The notices that the answer starts with: which attachments the model will not get, and why.
    pub fn notices(&self) -> Vec<String> {
        let mut notices = self.current_attachments().explanations();
        let is_attached_again = |item: &Attachment| {
            self.user_message.attached.items.iter().any(|current| current.digest == item.digest)
        };
        if let Some([previous, answer]) = self.turns().last()
            && exchange::was_rejected(answer)
            && !previous.attached.items.iter().all(is_attached_again)
        {
            notices.push(
                "What was attached to the refused message is not sent again. Attach what you still need."
                    .into(),
            );
        }
        notices
    }

    /// The id of the agent's session that the requests are built for.
    pub fn session(&self) -> Option<&str> {
        self.session.as_deref()
    }

    /// Whether the first request includes a transcript of the turns that the agent's session lacks.
    pub fn carries_backfill(&self) -> bool {
        self.backfill
    }

    /// Whether the turn may continue, rewrite or shrink with a further request, and may offer choices.
    /// A thread or a gateway call does none of these.
    pub fn may_send_more_requests(&self) -> bool {
        !self.is_single_request
    }

    /// Whether `answer` is a set of notes on a video that should be rewritten with timestamps.
    pub(super) fn wants_timestamps(&self, answer: &str) -> bool {
        self.may_send_more_requests()
            && self.video().is_some()
            && timestamps::notes_lack_times(&self.user_message.joined_text(), answer)
    }

    /// The turns before this one, oldest first.
    pub(super) fn turns(&self) -> &[Exchange] {
        exchange::exchanges(&self.branch)
    }

    /// Whether `item`, an attachment of the turn numbered `turn`, is replaced by a short placeholder.
    pub(super) fn is_stubbed(&self, turn: usize, item: &Attachment) -> bool {
        let trim = &self.context_trim;
        if !item.is_image() {
            return turn < trim.stubbed && context::is_large(item);
        }
        // The current turn always keeps its images, since they are what the user is asking about.
        let is_earlier_turn = turn < self.turns().len();
        is_earlier_turn && (turn < trim.stubbed.max(trim.imageless) || !self.capabilities.images_in_history)
    }

    /// The attachments of earlier turns that are still sent in full.
    pub(super) fn earlier_attachments(&self) -> impl Iterator<Item = &Attachment> {
        self.sent_turns().flat_map(move |(turn, [user_message, _])| {
            user_message.attached.items.iter().filter(move |item| !self.is_stubbed(turn, item))
        })
    }

    /// The earlier turns that an LLM is sent, each with its number.
    fn sent_turns(&self) -> impl Iterator<Item = (usize, &Exchange)> {
        let kept = self.turns().iter().enumerate().skip(self.context_trim.skipped);
        kept.filter(|(_, exchange)| is_sent_again(exchange))
    }

    /// The transcript of the video that the conversation is about at present, if any.
    fn video(&self) -> Option<&Attachment> {
        let earlier = self.turns().iter().rev().map(|[user_message, _]| &**user_message);
        let newest_first = std::iter::once(&*self.user_message).chain(earlier);
        timestamps::video(newest_first.filter(|message| message.status != Status::Cancelled))
    }

    /// The whole history, for a backend that keeps none. It ends with this turn's user message.
    fn history(&self) -> Vec<HistoryMessage> {
        let current_turn = self.turns().len();
        // Room for the earlier turns, the user message, and the two messages that a continuation adds.
        let mut history = Vec::with_capacity(2 * (current_turn - self.context_trim.skipped) + 3);
        for (turn, [user_message, answer]) in self.sent_turns() {
            history.push(self.user_message_to_send(turn, user_message));
            history.push(answer_to_send(answer));
        }
        history.push(self.user_message_to_send(current_turn, &self.user_message));
        history
    }

    /// The user message of the turn numbered `turn`, with its attachments written out or stubbed.
    fn user_message_to_send(&self, turn: usize, message: &Message) -> HistoryMessage {
        let is_plain = message.attached.is_empty() && message.author_name.is_none();
        if is_plain && let Some(text) = message.joined(Channel::Text) {
            return HistoryMessage::new(Role::User, text);
        }
        let attached = self.without_unsupported_images(message.attached.clone());
        let mut images = Vec::new();
        let mut texts = Vec::new();
        for item in &attached.items {
            let is_stubbed = self.is_stubbed(turn, item);
            if !item.is_image() {
                texts.push(if is_stubbed { context::stub(item) } else { context::render(item) });
            } else if is_stubbed {
                texts.push(IMAGE_MARKER.to_owned());
            } else {
                images.push(item.content());
            }
        }
        texts.push(user_text(message, &attached));
        HistoryMessage::with_images(Role::User, paragraphs(texts).into(), images)
    }

    /// The message for an agent that keeps its own transcript: only what its session has not seen.
    fn handover(&self) -> Handover {
        let attached = self.current_attachments();
        let images = attached.items.iter().filter(|item| item.is_image()).map(Attachment::content).collect();
        let pages: Vec<_> = attached.items.iter().filter(|item| !item.is_image()).collect();
        let pages_text = paragraphs(pages.iter().map(|page| context::render(page)));
        let pages_size: usize = pages.iter().map(|page| page.size).sum();

        let mut texts = vec![handover::transcript(self.backfilled_turns())];
        let mut document = None;
        // `uploads_over` is the most characters of attached text that this agent takes inside a message.
        if self.capabilities.uploads_over.is_some_and(|limit| pages_size > limit) {
            document = Some(pages_text.into());
            texts.push(format!(
                "Read the attached file {DOCUMENT_NAME} first. It holds the content, so there is no need to \
                 fetch any URL."
            ));
        } else {
            texts.push(pages_text);
            if pages.iter().any(|page| page.url.is_some()) {
                texts.push(NO_NEED_TO_FETCH.to_owned());
            }
        }
        texts.push(user_text(&self.user_message, &attached));
        texts.extend(self.language_reminder.clone());
        Handover {
            message: HistoryMessage::with_images(Role::User, paragraphs(texts).into(), images),
            document,
        }
    }

    /// The turns just before this one that got no answer. An agent gets their attachments with this turn.
    fn unanswered_turns(&self) -> &[Exchange] {
        handover::unanswered_at_end(self.turns(), self.session())
    }

    /// The turns that the handover's transcript covers, newest first. There are none without backfill.
    fn backfilled_turns(&self) -> Vec<&Exchange> {
        if !self.backfill {
            return Vec::new();
        }
        let answered = self.turns().len() - self.unanswered_turns().len();
        handover::missed_by_session(&self.turns()[..answered], self.session())
    }

    /// The attachments that are sent with this turn's user message.
    fn current_attachments(&self) -> Attached {
        let mut attached = self.user_message.attached.clone();
        if self.capabilities.holds_transcript {
            let mut carried_over = Attached::default();
            for [user_message, _] in self.unanswered_turns().iter().filter(|turn| is_sent_again(turn)) {
                carried_over.items.extend_from_slice(&user_message.attached.items);
            }
            // A client that sends its message again attaches the same things again.
            carried_over.items.retain(|item| attached.items.iter().all(|own| own.digest != item.digest));
            let prefers_new_images = true;
            attached = images::merge_attachments(carried_over, attached, prefers_new_images);
        }
        self.without_unsupported_images(attached)
    }

    /// Removes the image links that this backend cannot take, and counts them as left out.
    fn without_unsupported_images(&self, mut attached: Attached) -> Attached {
        let count_before = attached.items.len();
        attached
            .items
            .retain(|item| !item.is_image() || images::is_image_supported(item, &self.capabilities));
        for _ in attached.items.len()..count_before {
            attached.leave_out(LeftOut::Link);
        }
        attached
    }
}

/// What an earlier turn of `branch` had to leave out for this provider and model, or else a trim that leaves
/// nothing out.
fn initial_trim(conversation: &Conversation, branch: &[Arc<Message>], user_message: &Message) -> ContextTrim {
    if let Some(trim) = &conversation.context_trim
        && trim.provider == conversation.provider
        && trim.model == conversation.model
        && branch.iter().rev().any(|message| message.turn == trim.turn)
    {
        return trim.clone();
    }
    ContextTrim {
        provider: conversation.provider.clone(),
        model: conversation.model.clone(),
        turn: user_message.turn,
        skipped: 0,
        stubbed: 0,
        imageless: 0,
    }
}

/// An earlier answer as the model is shown it: its text, or a stand-in if it has none.
fn answer_to_send(answer: &Message) -> HistoryMessage {
    let text = if let Some(text) = exchange::answer_text(answer) {
        text
    } else if let Some(offer) = &answer.choices {
        // The answer was only a question with suggested replies.
        offer.question.as_str().into()
    } else if exchange::has_image(answer) {
        // Providers take images only in user messages.
        IMAGE_MARKER.into()
    } else {
        NO_ANSWER.into()
    };
    HistoryMessage::new(Role::Assistant, text)
}

/// What the user wrote, after their name in a shared conversation, and then which images were left out.
fn user_text(message: &Message, attached: &Attached) -> String {
    let words = if message.has_words() { message.joined_text() } else { NO_WORDS.into() };
    let mut texts = vec![match &message.author_name {
        Some(name) => format!("{name}: {words}"),
        None => words.into_owned(),
    }];
    texts.extend(attached.explanations().iter().map(|explanation| format!("[{explanation}]")));
    paragraphs(texts)
}
