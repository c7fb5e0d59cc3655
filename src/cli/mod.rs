//! The command line. Each command has a file or folder, with its `Options` and its `run`.
//!
//! Doc comments on clap's types and fields are the text of `--help`.
//!
//! These modules are not commands, but are shared by them:
//!
//! - `client` calls the API of a running server.
//! - `settings` has the flags that locate the settings and the store. [`Sources`] is `--config` and `--provider`.
//! - `sockets` binds an address, and raises the limit on open files.
//! - `terminal` replaces control characters, so that text from outside is safe to print.

/// Like `println!`, but does not panic if stdout is closed.
macro_rules! say {
    ($($arguments:tt)*) => {{
        use std::io::Write;
        let _ = writeln!(std::io::stdout(), $($arguments)*);
    }};
}

mod backup;
mod bench;
mod chat;
mod check;
mod client;
mod import;
mod serve;
mod settings;
mod sim;
mod sockets;
mod terminal;
mod user;

use std::io::IsTerminal;
use std::process::ExitCode;

use clap::{Parser, Subcommand};
use tracing_subscriber::EnvFilter;

use crate::documents::pdf;
use settings::Sources;
use sockets::listen;
use terminal::printable;

/// Hosts durable, resumable conversations with LLMs and agents. With no command, runs `serve`.
#[derive(Parser)]
#[command(name = "greenroom", version, args_conflicts_with_subcommands = true)]
struct Cli {
    #[command(subcommand)]
    command: Option<Command>,
    #[command(flatten)]
    serve: serve::Options,
}

#[derive(Subcommand)]
enum Command {
    /// Run the server
    Serve(serve::Options),
    /// Talk from the terminal, through a running server
    Chat(chat::Options),
    /// Load-test a provider, an agent or a greenroom server
    Bench(Box<bench::Options>),
    /// Validate the configuration and ping each provider
    Check(Sources),
    /// Add, list, change and remove people, through a running server
    User(user::Options),
    /// Copy the store, even while the server runs
    Backup(backup::Options),
    /// Copy a SQLite store, whole, into an empty PostgreSQL database
    Import(import::Options),
    /// Run a simulated provider that speaks every protocol
    Sim(sim::Options),
    /// The child process in which the server reads a PDF
    #[command(name = pdf::COMMAND, hide = true)]
    ExtractPdf,
}

/// Parses the arguments, runs the command, and prints any error.
pub fn main() -> ExitCode {
    let cli = Cli::parse();
    start_logging();
    let result = actix::System::new().block_on(async {
        match cli.command.unwrap_or(Command::Serve(cli.serve)) {
            Command::Serve(options) => serve::run(options).await,
            Command::Chat(options) => chat::run(options).await,
            Command::Bench(options) => Ok(bench::run(*options).await),
            Command::Check(sources) => check::run(sources).await,
            Command::User(options) => user::run(options).await,
            Command::Backup(options) => backup::run(options).await,
            Command::Import(options) => import::run(options).await,
            Command::Sim(options) => sim::run(options).await,
            Command::ExtractPdf => pdf::serve_extraction().map(|()| ExitCode::SUCCESS),
        }
    });
    result.unwrap_or_else(|error| {
        eprintln!("error: {}", printable(&format!("{error:#}")));
        ExitCode::FAILURE
    })
}

/// Logs to stderr, at the levels that `RUST_LOG` asks for.
fn start_logging() {
    let filter = EnvFilter::try_from_default_env().unwrap_or_else(|_| "warn,greenroom=info".into());
    tracing_subscriber::fmt()
        .with_env_filter(filter)
        .with_writer(std::io::stderr)
        .with_ansi(std::io::stderr().is_terminal())
        .log_internal_errors(false)
        .init();
}
