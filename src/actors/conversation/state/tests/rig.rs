//! Plays a script of [`Input`]s against a [`State`], and logs what comes out.

use std::borrow::Cow;
use std::sync::Arc;
use std::time::Duration;

use crate::actors::conversation::commands::Submit;
use crate::actors::conversation::state::{
    Action, Admission, Change, ChangeKind, EventSink, NamedDecision, OpenTurnCause, State, TurnContext,
    TurnInput,
};
use crate::model::{
    Capabilities, CardContent, CardSubject, Channel, Choice, Conversation, Decision, Event, Field, GrantId,
    Message, MessageView, Outcome, Overflow, Part, PartView, Pending, Role, Session, Settlement, Signature,
    Status, StatusUpdate, StepView, Stop, Thinking, ToolStatus, ToolStep, TurnError, TurnErrorKind, TurnId,
    UserId, WhenBusy,
};
use crate::relay::CardUpdate;
use crate::store::Loaded;

/// One thing that a person, the provider, the relay or the store does.
#[derive(Clone, Copy)]
pub enum Input {
    Send(&'static str),
    SendWhenBusy(&'static str, WhenBusy),
    /// A text, and its idempotency key.
    SendWithKey(&'static str, &'static str),
    /// Replaces the turn with this index in the branch. With no text it is a regeneration.
    Replace(usize, Option<&'static str>),
    Cancel,
    CancelQueued,
    Delete,

    Text(&'static str),
    Reasoning(&'static str),
    /// The vendor signs the reasoning so far.
    Sign,
    Image,
    Notice(&'static str),
    Progress(&'static str),
    /// Reports the step with this id, and perhaps its result.
    Step(&'static str, ToolStatus, Option<&'static str>),
    /// The agent reports its session.
    OpenSession,
    End(Stop),
    /// Ends an agent's call with its own version of the text.
    EndWithText(&'static str),
    Fail,
    FailAsTooLarge,

    /// The agent asks for an approval, perhaps of a step that it names.
    AskApproval(Option<&'static str>),
    AskQuestion,
    /// The agent asks a question to which the next user message is the reply.
    AskLastingQuestion,
    /// The relay reports on the latest card.
    Opened,
    Decided(Settlement, Decider),
    Retracted,
    Settled(Settlement, Decider),
    /// The relay stores a decision, and the crash comes before its report.
    DecidedUnreported(Settlement, Decider),

    Checkpoint,
    StoreFails,
    StoreRecovers,
    /// The actor is lost, and a new one loads what was stored.
    Crash(OpenTurnCause),
}

/// Who or what decides a card. `Nobody` is for an expiry or a withdrawal.
#[derive(Clone, Copy, PartialEq)]
pub enum Decider {
    Person,
    Rule,
    Grant,
    Nobody,
}

/// A state, with stand-ins for its driver and its store.
pub struct Rig {
    pub state: State,
    capabilities: Capabilities,
    log: Log,
    is_store_failing: bool,
    /// What the store holds, besides the conversation's record.
    messages: Vec<Arc<Message>>,
    checkpoints: Vec<Part>,
    decisions: Vec<Decision>,
    latest_card: Option<Arc<Pending>>,
    is_latest_card_shown: bool,
    grant: GrantId,
}

/// Plays each case on a new rig. A case is the rule that it shows, a script, and the whole log that is expected.
#[track_caller]
pub fn check(new_rig: fn() -> Rig, cases: &[(&str, &[Input], &[&str])]) {
    for (rule, script, expected) in cases {
        assert_eq!(new_rig().play(script), *expected, "{rule}");
    }
}

impl Rig {
    pub fn llm() -> Self {
        Self::new(Capabilities::LLM, Thinking::Omit)
    }

    /// An LLM whose reasoning is sent in the text, as a `<thinking>` block.
    pub fn inline_llm() -> Self {
        Self::new(Capabilities::LLM, Thinking::Inline)
    }

    pub fn agent() -> Self {
        Self::new(Capabilities { takes_system_prompt: true, ..Capabilities::AGENT }, Thinking::Omit)
    }

    /// An agent whose first turn has started.
    pub fn working_agent() -> Self {
        Self::agent().after(&[Input::Send("go"), Input::OpenSession])
    }

    /// An LLM whose first turn has started.
    pub fn answering_llm() -> Self {
        Self::llm().after(&[Input::Send("one")])
    }

    fn new(capabilities: Capabilities, thinking: Thinking) -> Self {
        let conversation =
            Conversation { thinking, ..Conversation::new(UserId::owner(), "p".into(), "m".into()) };
        Self {
            state: State::new(conversation.into(), OpenTurnCause::Restart),
            capabilities,
            log: Log::default(),
            is_store_failing: false,
            messages: Vec::new(),
            checkpoints: Vec::new(),
            decisions: Vec::new(),
            latest_card: None,
            is_latest_card_shown: false,
            grant: GrantId::generate(),
        }
    }

    /// Plays `script`, and drops its log.
    pub fn after(mut self, script: &[Input]) -> Self {
        self.play(script);
        self
    }

    /// Plays `script`, and returns its log.
    pub fn play(&mut self, script: &[Input]) -> Vec<String> {
        for input in script {
            self.play_one(*input);
            self.advance();
        }
        std::mem::take(&mut self.log.lines)
    }

    /// Returns the last answer as the store has it, after a trip through JSON.
    pub fn stored_answer(&self) -> Message {
        let answer = self.messages.iter().rfind(|message| message.role == Role::Assistant).unwrap();
        serde_json::from_str(&serde_json::to_string(answer).unwrap()).unwrap()
    }

    fn play_one(&mut self, input: Input) {
        let submit = |text: &str| Submit::new(UserId::owner(), text.into());
        let failure = |kind| Outcome::from(TurnError::new(kind, "No."));
        match input {
            Input::Send(text) => self.submit(submit(text)),
            Input::SendWhenBusy(text, when_busy) => self.submit(Submit { when_busy, ..submit(text) }),
            Input::SendWithKey(text, key) => {
                self.submit(Submit { idempotency_key: Some(key.into()), ..submit(text) });
            }
            Input::Replace(turn, text) => {
                // Each turn is two messages, and this is its answer.
                let replaces = Some(self.state.branch[2 * turn + 1].id);
                self.submit(Submit { replaces, text: text.map(Arc::from), ..submit("") });
            }
            Input::Cancel => {
                self.state.stop(None, Status::Cancelled);
            }
            Input::CancelQueued => {
                let turn = self.state.queued_turns().next().unwrap();
                self.commit(self.state.withdraw(turn).unwrap());
            }
            Input::Delete => {
                self.commit(self.state.delete());
            }

            Input::Text(text) => self.handle(TurnInput::Written(Channel::Text, text)),
            Input::Reasoning(text) => self.handle(TurnInput::Written(Channel::Reasoning, text)),
            Input::Sign => {
                self.handle(TurnInput::Signature(Box::new(Signature::Anthropic { signature: "s".into() })));
            }
            Input::Image => self.handle(TurnInput::Image("data:image/png;base64,AA==".into())),
            Input::Notice(text) => self.handle(TurnInput::Status(StatusUpdate::Notice(text.into()))),
            Input::Progress(text) => self.handle(TurnInput::Status(StatusUpdate::Progress(text.into()))),
            Input::Step(id, status, result) => self.handle(TurnInput::Tool(ToolStep {
                id: id.into(),
                name: id.into(),
                status,
                preview: String::new(),
                arguments: None,
                result: result.map(String::from),
            })),
            Input::OpenSession => {
                let session = Session { id: "session".into(), ..Session::default() };
                self.commit(self.state.record_session(session).unwrap());
            }
            Input::End(stop) => self.handle(TurnInput::CallEnded(Ok(stop).into())),
            Input::EndWithText(text) => {
                self.handle(TurnInput::CallEnded(Outcome {
                    text: Some(text.into()),
                    ..Ok(Stop::Done).into()
                }));
            }
            Input::Fail => self.handle(TurnInput::CallEnded(failure(TurnErrorKind::Upstream))),
            Input::FailAsTooLarge => {
                let overflow = Some(Overflow { room: None });
                self.handle(TurnInput::CallEnded(Outcome {
                    overflow,
                    ..failure(TurnErrorKind::ContextOverflow)
                }));
            }

            Input::AskApproval(step) => {
                let command = Some("rm x".into());
                self.ask(
                    step,
                    CardSubject::Approval {
                        tool: "shell".into(),
                        command,
                        folder: None,
                        widest: Choice::Always,
                    },
                );
            }
            Input::AskQuestion | Input::AskLastingQuestion => {
                let outlives_turn = matches!(input, Input::AskLastingQuestion);
                self.ask(None, CardSubject::Clarification { fields: vec![Field::default()], outlives_turn });
            }
            Input::Opened => {
                self.is_latest_card_shown = true;
                self.report(CardUpdate::Opened(self.latest_card.clone().unwrap()));
            }
            Input::Decided(outcome, decider) => {
                let decision = self.store_decision(outcome, decider);
                self.report(CardUpdate::Decided(decision));
            }
            Input::Retracted => {
                self.decisions.pop();
                self.report(CardUpdate::Retracted(self.latest_card.clone().unwrap()));
            }
            Input::Settled(outcome, decider) => {
                let decision = self.store_decision(outcome, decider);
                self.report(CardUpdate::Settled { decision, shown: self.is_latest_card_shown });
            }
            Input::DecidedUnreported(outcome, decider) => {
                self.store_decision(outcome, decider);
            }

            Input::Checkpoint => self.checkpoint(),
            Input::StoreFails => self.is_store_failing = true,
            Input::StoreRecovers => self.is_store_failing = false,
            Input::Crash(cause) => self.reload(cause),
        }
    }

    /// Does what the state asks for, as the driver does.
    fn advance(&mut self) {
        loop {
            let change = match self.state.next_action() {
                Action::Wait => return,
                Action::Call { request, .. } => {
                    let texts: Vec<String> =
                        request.history.iter().map(|message| first_words(&message.text()).into()).collect();
                    self.log.lines.push(format!("call {}", texts.join(" / ")));
                    self.handle(TurnInput::CallStarted);
                    continue;
                }
                Action::End(change) => *change,
                Action::StartQueued => self.state.start_queued(&self.context()).unwrap(),
            };
            if !self.commit(change) {
                return self.handle(TurnInput::StoreFailed);
            }
        }
    }

    fn handle(&mut self, input: TurnInput) {
        self.state.handle(input, &mut self.log);
    }

    fn context(&self) -> TurnContext<'static> {
        TurnContext {
            prompt: Cow::default(),
            capabilities: self.capabilities,
            allows_self_approval: true,
            is_shutting_down: false,
            hands_over_at_shutdown: false,
        }
    }

    fn submit(&mut self, submit: Submit) {
        match self.state.admit(&submit, &[], &self.context(), &name_of) {
            Ok(Admission::New(_, change)) => {
                let interrupts = submit.when_busy == WhenBusy::Interrupt && self.state.is_running();
                if !self.commit(*change) {
                    self.log.lines.push("refused Store".into());
                } else if interrupts {
                    self.state.stop(None, Status::Cancelled);
                }
            }
            Ok(Admission::Repeat(last)) => self.log.lines.push(format!("repeat of {}", last.status.as_str())),
            Err(error) => self.log.lines.push(format!("refused {error:?}")),
        }
    }

    /// Stores and applies `change`, and returns whether the store took it.
    fn commit(&mut self, change: Change) -> bool {
        if self.is_store_failing {
            return false;
        }
        let written: Vec<&Arc<Message>> = match &change.kind {
            ChangeKind::Queue { user_message } => vec![user_message],
            ChangeKind::Start(start) => vec![&start.user_message, &start.answer],
            ChangeKind::Withdraw { user_message, answer } => vec![user_message, answer],
            ChangeKind::End { answer, has_checkpoints } => {
                if *has_checkpoints {
                    self.checkpoints.clear();
                }
                vec![answer]
            }
            ChangeKind::Card(card) => card.amended_answer.iter().collect(),
            _ => Vec::new(),
        };
        for message in written {
            self.messages.retain(|old| old.id != message.id);
            self.messages.push(message.clone());
        }
        self.state.apply(change, &mut self.log);
        true
    }

    fn checkpoint(&mut self) {
        if let Some(checkpoint) = self.state.checkpoint()
            && !self.is_store_failing
        {
            let json = serde_json::to_string(&checkpoint.parts).unwrap();
            self.checkpoints.extend(serde_json::from_str::<Vec<Part>>(&json).unwrap());
            self.handle(TurnInput::CheckpointStored(checkpoint.turn, checkpoint.mark));
        }
    }

    /// Adds checkpoints as an earlier version of greenroom wrote them.
    pub fn add_checkpoint(&mut self, json: &str) {
        self.checkpoints.extend(serde_json::from_str::<Vec<Part>>(json).unwrap());
    }

    fn reload(&mut self, cause: OpenTurnCause) {
        let mut loaded = Loaded::from(self.state.conversation().clone());
        let mut next = loaded.conversation.head;
        while let Some(message) = self.messages.iter().find(|message| Some(message.id) == next) {
            loaded.branch.insert(0, message.clone());
            next = message.parent;
        }
        loaded.queued =
            self.messages.iter().filter(|message| message.status == Status::Queued).cloned().collect();
        loaded.queued.sort_by_key(|message| message.place);
        loaded.checkpoints = self.checkpoints.clone();
        self.state = State::new(loaded, cause);
        for decision in &self.decisions {
            let decider_name = decision.by.as_ref().and_then(name_of);
            self.state.recover_decision(&NamedDecision { decision, decider_name });
        }
    }

    fn ask(&mut self, step: Option<&str>, subject: CardSubject) {
        let content = CardContent {
            text: "Well?".into(),
            subject,
            timeout: Duration::MAX,
            step: step.map(String::from),
        };
        self.latest_card = self.state.expect_card(content);
        self.is_latest_card_shown = false;
    }

    fn store_decision(&mut self, outcome: Settlement, decider: Decider) -> Arc<Decision> {
        let decision = Decision {
            request: Pending::clone(self.latest_card.as_ref().unwrap()),
            outcome,
            by: matches!(decider, Decider::Person | Decider::Grant).then(UserId::owner),
            at: 0,
            grant: (decider == Decider::Grant).then_some(self.grant),
            rule: (decider == Decider::Rule).then(|| "rm *".into()),
            answer: (outcome == Settlement::Answered).then(|| "blue".into()),
        };
        self.decisions.retain(|earlier| earlier.request.id != decision.request.id);
        self.decisions.push(decision.clone());
        Arc::new(decision)
    }

    fn report(&mut self, event: CardUpdate) {
        let ended_answer = self.state.ended_turn_of(&event).and_then(|turn| self.state.last_message_of(turn));
        self.commit(self.state.card_changed(event, ended_answer.as_deref(), name_of));
    }
}

fn name_of(_: &UserId) -> Option<Arc<str>> {
    Some("Ana".into())
}

#[derive(Default)]
struct Log {
    lines: Vec<String>,
}

impl EventSink for Log {
    fn emit(&mut self, _: Option<TurnId>, event: Event) {
        self.lines.push(match event {
            Event::Snapshot { conversation } => {
                let messages: Vec<String> = conversation.messages.iter().map(describe_parts).collect();
                format!("snapshot {}", messages.join(" / "))
            }
            Event::Queued { message, .. } => format!("queued {}", message.unwrap().text),
            Event::Started { message, .. } => format!("started {}", message.text),
            Event::Notice { text, stored: true } => format!("notice {}", first_words(&text)),
            Event::Notice { text, stored: false } => format!("progress {}", first_words(&text)),
            Event::Delta { text } => format!("delta {text}"),
            Event::Reasoning { text } => format!("reasoning {text}"),
            Event::Tool(step) => format!("tool {}", describe_step(&step)),
            Event::Image { .. } => "image".into(),
            Event::Pending { .. } => "pending".into(),
            Event::Settled { outcome, .. } => format!("settled {outcome:?}"),
            Event::Done { message } | Event::Cancelled { message } | Event::Failed { message } => {
                let truncated = if message.truncated { ", truncated" } else { "" };
                let choices = if message.choices.is_some() { ", with choices" } else { "" };
                format!("{}{truncated}{choices}: {}", message.status.as_str(), describe_parts(&message))
            }
            other => format!("{other:?}").to_lowercase(),
        });
    }
}

/// Writes texts as they are, and other parts in brackets: `(reasoning)`, `[step]` and `{notice}`.
fn describe_parts(message: &MessageView) -> String {
    if message.parts.is_empty() {
        let reasoning = message.reasoning.as_ref().map(|text| format!("({text})")).unwrap_or_default();
        return reasoning + &message.text;
    }
    let describe = |part: &PartView| match part {
        PartView::Text { text } => text.to_string(),
        PartView::Reasoning { text } => format!("({text})"),
        PartView::Tool { id } => {
            format!("[{}]", describe_step(message.tools.iter().find(|view| view.step.id == *id).unwrap()))
        }
        PartView::Notice { text } => format!("{{{}}}", first_words(text)),
        PartView::Image { .. } => "<image>".into(),
    };
    message.parts.iter().map(describe).collect()
}

fn describe_step(StepView { step, decision, .. }: &StepView) -> String {
    let mut words = vec![step.name.clone(), format!("{:?}", step.status)];
    if let Some(decision) = decision {
        words.push(format!("{:?}", decision.outcome));
        words.extend(decision.by_name.clone());
        words.extend(decision.rule.as_ref().map(|_| "rule".into()));
        words.extend(decision.grant.map(|_| "grant".into()));
    }
    words.extend(step.result.as_ref().map(|result| format!("= {result}")));
    words.join(" ")
}

/// Returns the first three words of `text`, which is enough to tell the server's sentences apart.
fn first_words(text: &str) -> &str {
    text.match_indices(' ').nth(2).map_or(text, |(end, _)| &text[..end])
}
