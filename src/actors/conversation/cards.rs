//! What a conversation knows of its pending requests. The relay owns them.

use std::sync::Arc;

use crate::fanout::EventLog;
use crate::model::{Card, CardSubject, Event, Pending, PendingId, TurnId, UserId, shorten};
use crate::relay::PendingEvent;

#[derive(Default)]
pub struct Cards {
    /// What viewers have been shown, oldest first.
    shown: Vec<Arc<Pending>>,
    /// The running turn ends only after its viewers have heard the last of these.
    awaited: Vec<Arc<Pending>>,
}

impl Cards {
    pub fn new(shown: Vec<Arc<Pending>>) -> Self {
        Self { shown, awaited: Vec::new() }
    }

    pub fn shown(&self) -> &[Arc<Pending>] {
        &self.shown
    }

    pub fn expect(&mut self, pending: Arc<Pending>) {
        self.awaited.push(pending);
    }

    pub fn holds_turn(&self) -> bool {
        !self.awaited.is_empty()
    }

    /// The requests that end with the running turn.
    pub fn of_turn(&self) -> impl Iterator<Item = PendingId> {
        self.awaited.iter().filter(|pending| !pending.outlives_turn()).map(|pending| pending.id)
    }

    /// Whether `turn` has asked something that the next message will answer.
    pub fn has_parting_question(&self, turn: TurnId) -> bool {
        self.shown.iter().chain(&self.awaited).any(|pending| pending.turn == turn && pending.outlives_turn())
    }

    pub fn all(&self) -> impl Iterator<Item = PendingId> {
        self.shown.iter().chain(&self.awaited).map(|pending| pending.id)
    }

    /// The requests that messages of `author` have led to.
    pub fn of_author(&self, author: &UserId) -> impl Iterator<Item = PendingId> {
        let all = self.shown.iter().chain(&self.awaited);
        all.filter(move |pending| pending.author == *author).map(|pending| pending.id)
    }

    pub fn hear(&mut self, news: PendingEvent, event_log: &mut EventLog) {
        match news {
            PendingEvent::Opened(pending) => {
                event_log.emit(Some(pending.turn), Event::Pending { pending: Card::from(&*pending) });
                self.awaited.retain(|other| other.id != pending.id || !other.outlives_turn());
                self.shown.retain(|other| other.id != pending.id);
                self.shown.push(pending);
            }
            PendingEvent::Settled { decision, shown } => {
                let Pending { id, turn, ask, .. } = &decision.request;
                if shown {
                    // Nothing follows the end of a turn, so a question that outlived its own has none.
                    let turn = self.awaited.iter().any(|other| other.id == *id).then_some(*turn);
                    event_log.emit(
                        turn,
                        Event::Settled { id: *id, outcome: decision.outcome, by: decision.by.clone() },
                    );
                } else if let Some(rule) = &decision.rule {
                    let text = format!(
                        "By the rule {rule:?}, {}: {}",
                        decision.outcome.describe(),
                        shorten(&ask.text, 200)
                    );
                    event_log.emit(Some(*turn), Event::Notice { text: text.into() });
                } else if let (Some(_), CardSubject::Approval { command: Some(command), .. }) =
                    (decision.grant, &ask.subject)
                {
                    let text = format!("Allowed by an earlier grant: {}", shorten(&command.to_string(), 200));
                    event_log.emit(Some(*turn), Event::Notice { text: text.into() });
                }
                self.shown.retain(|other| other.id != *id);
                self.awaited.retain(|other| other.id != *id);
            }
            #[allow(unreachable_patterns)]
            _ => {}
        }
    }
}
