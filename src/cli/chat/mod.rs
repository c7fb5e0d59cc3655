//! `greenroom chat`, the terminal client. It uses the same API as any other client of a running server.
//!
//! This file reads the flags and opens the conversation.
//!
//! - `session` runs the turns, `screen` shows an answer, and `steps` describes an agent's steps.
//! - `cards` asks the person about an approval or a question.
//! - `input` makes a message from the arguments and piped input, and `files` reads the files of `--attach`.

mod cards;
mod files;
mod input;
mod screen;
mod session;
mod steps;

use std::io;
use std::path::PathBuf;
use std::process::ExitCode;

use anyhow::Context;
use reqwest::Method;
use serde::Deserialize;
use serde_json::{Value, json};
use url::Url;

use super::client::Client;
use super::terminal::printable;
use crate::config::DataDir;
use crate::model::{ConversationId, ConversationView, Status, Summary};
use session::ChatSession;

/// How many conversations `--list` shows.
const LIST_LENGTH: u32 = 50;
/// The exit status that a shell reports for a program that Ctrl-C ended.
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
        for Summary { id, provider, title, .. } in latest_conversations(&client, LIST_LENGTH).await? {
            say!("{id}  {provider}  {}", printable(&title));
        }
        return Ok(ExitCode::SUCCESS);
    }
    // Read the input first, so that bad input leaves no empty conversation behind.
    // `text` is `None` for an interactive conversation.
    let text = input::single_message(&options.text)?;
    let attachments = files::attachments(&options.attach)?;
    let conversation = open_conversation(&client, &options).await?;
    if !options.attach.is_empty() {
        let path = format!("conversations/{}/attachments", conversation.summary.id);
        client.json::<Value>(Method::POST, &path, Some(attachments)).await?;
    }
    let mut session = ChatSession::new(&client, conversation.summary.id)?;
    let result = match text {
        Some(text) => session.run_turn(&text).await,
        None => session.run_interactive(&conversation).await.map(|()| Status::Done),
    };
    // The status is how the answer ended.
    match result {
        Ok(Status::Done) => Ok(ExitCode::SUCCESS),
        Ok(Status::Cancelled) => Ok(EXIT_CANCELLED.into()),
        Ok(_) => Ok(ExitCode::FAILURE),
        // The reader of the pipe, such as `head`, has read all that it wants.
        Err(error) if is_broken_pipe(&error) => Ok(ExitCode::SUCCESS),
        Err(error) => Err(error),
    }
}

fn is_broken_pipe(error: &anyhow::Error) -> bool {
    error.downcast_ref::<io::Error>().is_some_and(|error| error.kind() == io::ErrorKind::BrokenPipe)
}

async fn latest_conversations(client: &Client, limit: u32) -> anyhow::Result<Vec<Summary>> {
    #[derive(Deserialize)]
    struct List {
        conversations: Vec<Summary>,
    }
    let list: List = client.json(Method::GET, &format!("conversations?limit={limit}"), None).await?;
    Ok(list.conversations)
}

/// Creates a conversation, or reads the one to resume, and sets its provider and model if any are given.
async fn open_conversation(client: &Client, options: &Options) -> anyhow::Result<ConversationView<'static>> {
    let resumed = if options.latest {
        let latest = latest_conversations(client, 1).await?;
        Some(latest.first().context("there is no conversation to continue")?.id)
    } else {
        options.resume
    };
    let model_choice = json!({"provider": options.provider, "model": options.model});
    let Some(id) = resumed else {
        return client.json(Method::POST, "conversations", Some(model_choice)).await;
    };
    let path = format!("conversations/{id}");
    if options.provider.is_none() && options.model.is_none() {
        client.json(Method::GET, &path, None).await
    } else {
        client.json(Method::PATCH, &path, Some(model_choice)).await
    }
}
