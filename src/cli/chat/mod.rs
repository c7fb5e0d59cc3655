//! The terminal client.

mod cards;
mod files;
mod screen;

use std::io::{self, BufRead, IsTerminal};
use std::path::PathBuf;
use std::process::ExitCode;
use std::time::Duration;

use anyhow::{Context, bail, ensure};
use futures_util::FutureExt;
use reqwest::Method;
use rustyline::error::ReadlineError;
use serde::Deserialize;
use serde_json::json;
use tokio::signal::unix::{Signal, SignalKind, signal};
use url::Url;

use super::client::{Client, Follower};
use super::printable;
use crate::config::DataDir;
use crate::model::{Card, ConversationId, ConversationView, Event, Role, Status, Summary, TurnId};
use screen::{Screen, aside};

/// How many earlier messages a resumed conversation shows.
const RECAP: usize = 6;
const INPUT_WAIT: Duration = Duration::from_secs(2);
const SETTLED_POLL: Duration = Duration::from_millis(500);
/// What a shell reports for a program that Ctrl-C ended.
const EXIT_CANCELLED: u8 = 130;

#[derive(clap::Args)]
#[command(
    after_help = "With TEXT or piped input, runs one turn and prints only the answer. Ctrl-C cancels a turn."
)]
pub struct Options {
    /// The message. Piped input is added to it
    text: Vec<String>,
    /// The server [default: the one that uses the data folder, else http://127.0.0.1:7420]
    #[arg(long)]
    url: Option<Url>,
    /// The server's data folder, for its address and token. GREENROOM_TOKEN overrides that token
    #[arg(long, value_name = "DIR", env = "GREENROOM_DATA_DIR")]
    data_dir: Option<PathBuf>,
    /// The provider [default: your default on the server]
    #[arg(long)]
    provider: Option<String>,
    /// The model [default: the provider's first]
    #[arg(long)]
    model: Option<String>,
    /// A text file, PDF or image to send with the next message. May be repeated
    #[arg(long, value_name = "FILE", conflicts_with = "list")]
    attach: Vec<PathBuf>,
    /// Go on with this conversation
    #[arg(long, value_name = "ID", group = "which")]
    resume: Option<ConversationId>,
    /// Go on with the latest conversation
    #[arg(long = "continue", short = 'c', group = "which")]
    latest: bool,
    /// List the latest conversations
    #[arg(long, group = "which", conflicts_with = "text")]
    list: bool,
}

pub async fn run(options: Options) -> anyhow::Result<ExitCode> {
    let client = Client::new(options.url.clone(), DataDir::new(options.data_dir.clone()))?;
    if options.list {
        for Summary { id, provider, title, .. } in latest(&client, 50).await? {
            say!("{id}  {provider}  {}", printable(&title));
        }
        return Ok(ExitCode::SUCCESS);
    }
    let text = one_message(&options.text)?;
    let attachments = files::attachments(&options.attach)?;
    let conversation = open(&client, &options).await?;
    if !options.attach.is_empty() {
        let path = format!("conversations/{}/attachments", conversation.summary.id);
        client.json::<serde_json::Value>(Method::POST, &path, Some(attachments)).await?;
    }
    let mut chat =
        Chat { client: &client, id: conversation.summary.id, ctrl_c: signal(SignalKind::interrupt())? };
    let result = match text {
        Some(text) => chat.turn(&text).await,
        None => chat.converse(&conversation).await.map(|()| Status::Done),
    };
    Ok(match result {
        Ok(Status::Done) => ExitCode::SUCCESS,
        Ok(Status::Cancelled) => EXIT_CANCELLED.into(),
        Ok(_) => ExitCode::FAILURE,
        // The reader of the pipe, such as `head`, has all that it wants.
        Err(error)
            if error.downcast_ref::<io::Error>().is_some_and(|e| e.kind() == io::ErrorKind::BrokenPipe) =>
        {
            ExitCode::SUCCESS
        }
        Err(error) => return Err(error),
    })
}

/// The message of a single turn, or `None` for a conversation at the terminal.
fn one_message(words: &[String]) -> anyhow::Result<Option<String>> {
    let (words, wants_input) = match words {
        [] if io::stdin().is_terminal() => return Ok(None),
        [] => (words, true),
        [lead @ .., last] if last == "-" => (lead, true),
        _ => (words, !io::stdin().is_terminal() && input_arrives()),
    };
    let input = if wants_input { io::read_to_string(io::stdin()) } else { Ok(String::new()) };
    let input = input.context("cannot read the piped input, which must be UTF-8 text")?;
    let parts = [&words.join(" "), input.trim_start_matches('\u{feff}').trim_end_matches(['\r', '\n'])];
    let text = parts.into_iter().filter(|part| !part.trim().is_empty()).collect::<Vec<_>>().join("\n\n");
    ensure!(!text.is_empty(), "the message is empty. Give it as an argument, or pipe it in");
    Ok(Some(text))
}

/// A script's stdin may be a pipe that nothing ever writes to or closes.
fn input_arrives() -> bool {
    let (arrived, arrival) = std::sync::mpsc::channel();
    std::thread::spawn(move || arrived.send(io::stdin().lock().fill_buf().is_ok()));
    arrival.recv_timeout(INPUT_WAIT).unwrap_or_else(|_| {
        aside("[Nothing came on stdin, so only the text is sent. A final `-` waits for it.]", "\n");
        false
    })
}

async fn latest(client: &Client, limit: u32) -> anyhow::Result<Vec<Summary>> {
    #[derive(Deserialize)]
    struct List {
        conversations: Vec<Summary>,
    }
    Ok(client.json::<List>(Method::GET, &format!("conversations?limit={limit}"), None).await?.conversations)
}

async fn open(client: &Client, options: &Options) -> anyhow::Result<ConversationView<'static>> {
    let id = match options.latest {
        true => Some(latest(client, 1).await?.first().context("there is no conversation to continue")?.id),
        false => options.resume,
    };
    let choice = json!({"provider": options.provider, "model": options.model});
    match id.map(|id| format!("conversations/{id}")) {
        None => client.json(Method::POST, "conversations", Some(choice)).await,
        Some(path) if options.provider.is_none() && options.model.is_none() => {
            client.json(Method::GET, &path, None).await
        }
        Some(path) => client.json(Method::PATCH, &path, Some(choice)).await,
    }
}

struct Chat<'a> {
    client: &'a Client,
    id: ConversationId,
    ctrl_c: Signal,
}

impl Chat<'_> {
    async fn converse(&mut self, conversation: &ConversationView<'_>) -> anyhow::Result<()> {
        let Summary { provider, model, .. } = &conversation.summary;
        aside(
            &format!("{provider}/{model}. Ctrl-C cancels an answer, Ctrl-D leaves, a final \\ adds a line."),
            "\n",
        );
        let mut editor = rustyline::DefaultEditor::new()?;
        for message in &conversation.messages[conversation.messages.len().saturating_sub(RECAP)..] {
            match (message.role, message.status) {
                (Role::User, status) => {
                    let author: String = message.author_name.iter().map(|name| format!("{name}: ")).collect();
                    say!("\n> {}", printable(&(author + &message.text)));
                    editor.add_history_entry(&*message.text)?;
                    if status == Status::Queued {
                        self.watch(self.client.follow(self.id), message.turn).await?;
                    }
                }
                (Role::Assistant, Status::Streaming) => {
                    self.watch(self.client.follow(self.id), message.turn).await?;
                }
                (Role::Assistant, _) => _ = Screen::default().finish(message)?,
            }
        }

        for card in &conversation.pending {
            if let Some(turn) = self.settle(card).await? {
                self.watch(self.client.follow(self.id), turn).await?;
            }
        }

        let mut text = String::new();
        loop {
            if text.is_empty() {
                say!();
            }
            match editor.readline(if text.is_empty() { "> " } else { ". " }) {
                Ok(ref line) if let Some(start) = line.strip_suffix('\\') => {
                    text = format!("{text}{start}\n")
                }
                Ok(line) if line.trim().is_empty() && text.trim().is_empty() => text.clear(),
                Ok(line) => {
                    let text = std::mem::take(&mut text) + &line;
                    editor.add_history_entry(&text)?;
                    if let Err(error) = self.turn(&text).await {
                        aside(&format!("[{error:#}]"), "\n");
                    }
                }
                Err(ReadlineError::Interrupted) => text.clear(),
                Err(ReadlineError::Eof) => break,
                Err(error) => return Err(error.into()),
            }
        }
        aside(&format!("To go on later: greenroom chat --resume {}", self.id), "\n");
        Ok(())
    }

    async fn turn(&mut self, text: &str) -> anyhow::Result<Status> {
        // A Ctrl-C from before this turn is not meant for it.
        self.ctrl_c.recv().now_or_never();
        let mut events = self.client.follow(self.id);
        let sending = async {
            // Following first means that none of the turn's notices is missed.
            events.next().await?;
            self.client.submit(self.id, text).await
        };
        let turn = tokio::select! {
            turn = sending => turn?,
            _ = self.ctrl_c.recv() => bail!("stopped while waiting for the server, which may have the message"),
        };
        self.watch(events, turn).await
    }

    /// Shows `turn`, and any turn that an answer to its question starts.
    async fn watch(&mut self, mut events: Follower<'_>, mut turn: TurnId) -> anyhow::Result<Status> {
        let (mut screen, mut cancelled, mut next_turn) = (Screen::default(), false, None);
        loop {
            let envelope = tokio::select! {
                envelope = events.next() => envelope?,
                _ = self.ctrl_c.recv() => {
                    ensure!(!std::mem::replace(&mut cancelled, true), "left without waiting for the server");
                    self.client.cancel(self.id, turn).await?;
                    continue;
                }
            };
            let (mut cards, mut ended) = (Vec::new(), None);
            match envelope.event {
                Event::Snapshot { conversation } => {
                    cards = conversation.pending;
                    let mut messages = conversation.messages.into_iter();
                    match messages.rfind(|message| message.turn == turn && message.role == Role::Assistant) {
                        Some(answer) if answer.status.is_open() => screen.catch_up(&answer)?,
                        answer => ended = answer,
                    }
                }
                _ if envelope.turn != Some(turn) => {}
                Event::Started { agent: true, .. } => screen.for_agent(),
                Event::Delta { text } => screen.text(&text)?,
                Event::Reasoning { text } => screen.reasoning(&text),
                Event::Tool(step) => screen.tool(&step),
                Event::Pending { pending } => cards.push(pending),
                Event::Queued { text, .. } | Event::Retrying { text } | Event::Notice { text, .. } => {
                    screen.status_update(&text)
                }
                Event::Done { message } | Event::Cancelled { message } | Event::Failed { message } => {
                    ended = Some(message)
                }
                _ => {}
            }
            for card in cards.iter().filter(|card| card.turn == turn) {
                screen.make_room();
                next_turn = self.settle(card).await?.or(next_turn);
            }
            if let Some(answer) = ended {
                let status = std::mem::take(&mut screen).finish(&answer)?;
                let Some(next) = next_turn.take() else { return Ok(status) };
                turn = next;
            }
        }
    }

    /// Asks until the request is settled, here or elsewhere. Returns the turn that the answer started.
    async fn settle(&mut self, card: &Card) -> anyhow::Result<Option<TurnId>> {
        while self.client.is_pending(card.id).await {
            let settled_elsewhere = async {
                while self.client.is_pending(card.id).await {
                    tokio::time::sleep(SETTLED_POLL).await;
                }
            };
            let reply = tokio::select! {
            reply = cards::ask(card) => reply?,
            _ = self.ctrl_c.recv() => return self.client.cancel(self.id, card.turn).await.map(|()| None),
            () = settled_elsewhere => {
            aside("\n[The agent no longer waits for this.]", "\n");
            break;
            }
            };
            match self.client.answer(card.id, reply).await {
                Ok(turn) => return Ok(turn),
                Err(error) if io::stdin().is_terminal() => aside(&format!("[{error}]"), "\n"),
                // It expires as denied.
                Err(_) => break,
            }
        }
        Ok(None)
    }
}
