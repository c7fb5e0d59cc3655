//! Runs the turns of one conversation: sends each message, follows its events, and asks about the agent's cards.
//!
//! A [`Screen`] prints one answer. An *aside* is a line on stderr, apart from the answer's text.

use std::io::{self, IsTerminal};
use std::time::Duration;

use anyhow::{bail, ensure};
use futures_util::FutureExt;
use rustyline::DefaultEditor;
use rustyline::error::ReadlineError;
use tokio::signal::unix::{Signal, SignalKind, signal};

use super::cards;
use super::screen::{Screen, print_aside};
use crate::cli::client::{Client, EventStream};
use crate::cli::terminal::printable;
use crate::model::{
    Card, ConversationId, ConversationView, Event, MessageView, Role, Status, Summary, TurnId,
};

/// How many earlier messages are shown when a conversation is resumed.
const RECENT_MESSAGES: usize = 6;
/// How often to check whether the card on the screen has been settled somewhere else.
const CARD_POLL_INTERVAL: Duration = Duration::from_millis(500);

/// The terminal's side of one conversation.
pub struct ChatSession<'a> {
    client: &'a Client,
    conversation: ConversationId,
    ctrl_c: Signal,
}

impl<'a> ChatSession<'a> {
    /// Creates the terminal's side of `conversation`. From now on, Ctrl-C cancels a turn instead of ending the process.
    pub fn new(client: &'a Client, conversation: ConversationId) -> io::Result<Self> {
        Ok(Self { client, conversation, ctrl_c: signal(SignalKind::interrupt())? })
    }

    /// Shows the end of `conversation`, and then reads and sends messages until Ctrl-D.
    pub async fn run_interactive(&mut self, conversation: &ConversationView<'_>) -> anyhow::Result<()> {
        let Summary { provider, model, .. } = &conversation.summary;
        print_aside(&format!(
            "{provider}/{model}. Ctrl-C cancels an answer, Ctrl-D leaves, a final \\ adds a line."
        ));
        let mut editor = DefaultEditor::new()?;
        let first_shown = conversation.messages.len().saturating_sub(RECENT_MESSAGES);
        for message in &conversation.messages[first_shown..] {
            if message.role == Role::User {
                editor.add_history_entry(&*message.text)?;
            }
            self.show_earlier_message(message).await?;
        }
        // The cards that are still open.
        for card in &conversation.pending {
            if let Some(turn) = self.settle(card).await? {
                self.show_turn(self.events(), turn).await?;
            }
        }

        while let Some(text) = read_message(&mut editor)? {
            editor.add_history_entry(&text)?;
            if let Err(error) = self.run_turn(&text).await {
                print_aside(&format!("[{error:#}]"));
            }
        }
        print_aside(&format!("To go on later: greenroom chat --resume {}", self.conversation));
        Ok(())
    }

    /// Sends `text`, shows the answer, and returns how the answer ended.
    pub async fn run_turn(&mut self, text: &str) -> anyhow::Result<Status> {
        // Discard any Ctrl-C that was pressed before this turn.
        self.ctrl_c.recv().now_or_never();
        let mut events = self.events();
        let sending = async {
            // Subscribe before sending, so that none of the turn's events is missed. Asking for the first event, a
            // snapshot of the conversation, is what connects.
            events.next().await?;
            self.client.submit(self.conversation, text).await
        };
        let turn = tokio::select! {
            turn = sending => turn?,
            _ = self.ctrl_c.recv() => bail!("stopped while waiting for the server, which may have the message"),
        };
        self.show_turn(events, turn).await
    }

    fn events(&self) -> EventStream<'a> {
        self.client.follow(self.conversation)
    }

    /// Shows a message of a resumed conversation. If its turn is not over, follows that turn to its end.
    async fn show_earlier_message(&mut self, message: &MessageView<'_>) -> anyhow::Result<()> {
        if message.role == Role::User {
            let line = match &message.author_name {
                Some(name) => format!("{name}: {}", message.text),
                None => message.text.to_string(),
            };
            say!("\n> {}", printable(&line));
        }
        match (message.role, message.status) {
            (Role::User, Status::Queued) | (Role::Assistant, Status::Streaming) => {
                self.show_turn(self.events(), message.turn).await?;
            }
            (Role::Assistant, _) => Screen::default().finish(message)?,
            (Role::User, _) => {}
        }
        Ok(())
    }

    /// Shows `turn` until it ends, and returns how it ended. If a reply to the agent's question starts another
    /// turn, that turn is shown too. The first Ctrl-C cancels the turn, and the second gives up waiting.
    async fn show_turn(&mut self, mut events: EventStream<'_>, mut turn: TurnId) -> anyhow::Result<Status> {
        let mut screen = Screen::default();
        let mut has_cancelled = false;
        let mut next_turn = None;
        loop {
            let envelope = tokio::select! {
                envelope = events.next() => envelope?,
                _ = self.ctrl_c.recv() => {
                    ensure!(!has_cancelled, "left without waiting for the server");
                    has_cancelled = true;
                    self.client.cancel(self.conversation, turn).await?;
                    continue;
                }
            };
            let mut cards = Vec::new();
            let mut final_answer = None;
            match envelope.event {
                // The conversation's whole state. It comes first, and may come again after a lost connection.
                Event::Snapshot { conversation } => {
                    cards = conversation.pending;
                    let mut messages = conversation.messages.into_iter();
                    match messages.rfind(|message| message.turn == turn && message.role == Role::Assistant) {
                        // The answer is still being written. Show what the screen lacks of it.
                        Some(answer) if answer.status.is_open() => screen.catch_up(&answer)?,
                        answer => final_answer = answer,
                    }
                }
                _ if envelope.turn != Some(turn) => {}
                // An agent's final text may differ from what it streams, so a pipe gets only the final text.
                Event::Started { agent: true, .. } => screen.expect_agent(),
                // The next piece of the answer's text.
                Event::Delta { text } => screen.text(&text)?,
                Event::Reasoning { text } => screen.reasoning(&text),
                Event::Tool(step) => screen.step(&step),
                Event::Notice { text, .. } => screen.notice(&text),
                Event::Queued { text, .. } | Event::Retrying { text } => screen.status_line(&text),
                // A card has opened.
                Event::Pending { pending } => cards.push(pending),
                Event::Done { message } | Event::Cancelled { message } | Event::Failed { message } => {
                    final_answer = Some(message);
                }
                _ => {}
            }
            for card in cards.iter().filter(|card| card.turn == turn) {
                screen.end_line();
                if let Some(started) = self.settle(card).await? {
                    next_turn = Some(started);
                }
            }
            if let Some(answer) = final_answer {
                screen.finish(&answer)?;
                let Some(next) = next_turn.take() else { return Ok(answer.status) };
                turn = next;
                screen = Screen::default();
            }
        }
    }

    /// Asks the person about `card` until it is settled, here or somewhere else. Returns the turn that their
    /// reply started, if it started one.
    async fn settle(&mut self, card: &Card) -> anyhow::Result<Option<TurnId>> {
        while self.client.is_pending(card.id).await {
            let settled_elsewhere = async {
                while self.client.is_pending(card.id).await {
                    tokio::time::sleep(CARD_POLL_INTERVAL).await;
                }
            };
            let reply = tokio::select! {
                reply = cards::ask(card) => reply?,
                _ = self.ctrl_c.recv() => {
                    self.client.cancel(self.conversation, card.turn).await?;
                    break;
                }
                () = settled_elsewhere => {
                    print_aside("\n[The agent no longer waits for this.]");
                    break;
                }
            };
            match self.client.settle(card.id, reply).await {
                Ok(turn) => return Ok(turn),
                Err(error) if io::stdin().is_terminal() => print_aside(&format!("[{error}]")),
                // There is nobody to ask again, so leave the card to expire.
                Err(_) => break,
            }
        }
        Ok(None)
    }
}

/// Reads one message, in which a line that ends with `\` is followed by another. Returns `None` at Ctrl-D.
fn read_message(editor: &mut DefaultEditor) -> rustyline::Result<Option<String>> {
    let mut text = String::new();
    loop {
        if text.is_empty() {
            say!();
        }
        let prompt = if text.is_empty() { "> " } else { ". " };
        let line = match editor.readline(prompt) {
            Ok(line) => line,
            Err(ReadlineError::Interrupted) => {
                text.clear();
                continue;
            }
            Err(ReadlineError::Eof) => return Ok(None),
            Err(error) => return Err(error),
        };
        if let Some(continued) = line.strip_suffix('\\') {
            text.push_str(continued);
            text.push('\n');
            continue;
        }
        text.push_str(&line);
        if !text.trim().is_empty() {
            return Ok(Some(text));
        }
        text.clear();
    }
}
