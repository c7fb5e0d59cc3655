//! `greenroom sim`: runs the simulated provider, over HTTP or as an ACP agent on stdin and stdout.
//!
//! ACP is the Agent Client Protocol. In the help text, `ttft_ms` is the time to first token, and `itl_ms` is the
//! gap between tokens.

use std::process::ExitCode;

use super::sockets::listen;

#[derive(clap::Args)]
#[command(after_help = "Steer an answer with words in the prompt: tokens=N reasoning=N ttft_ms=N itl_ms=N \
                        truncate=N cap=N fail=KIND after=N, and for agents tool=N approve=N ask=N. See docs/simulator.md.")]
pub struct Options {
    /// The address to serve on
    #[arg(long, value_name = "ADDR", default_value = "127.0.0.1:7421")]
    listen: String,
    /// Speak ACP on stdin and stdout instead, as a provider's `command`
    #[arg(long, conflicts_with = "listen")]
    acp: bool,
}

pub async fn run(options: Options) -> anyhow::Result<ExitCode> {
    if options.acp {
        crate::sim::serve_acp().await?;
        return Ok(ExitCode::SUCCESS);
    }
    let (listener, url) = listen(&options.listen)?;
    let server = crate::sim::run(listener)?;
    // These are protocols, by their names in a provider's `api`: three for LLMs, and then four for agents. `runs` is
    // Hermes's, `squilla` is OpenSquilla's, and `bridge` is Agent Bridge's.
    say!(
        "The simulator is at {url} and speaks chat, responses, anthropic, runs, opencode, squilla and bridge."
    );
    server.await?;
    Ok(ExitCode::SUCCESS)
}
