//! The messages that simulated users send. They differ by seed, load step and conversation, so that the provider's
//! prompt cache cannot have them from an earlier run.
//!
//! A *run* is one whole load test. A *load step* is one stage of a load test, at one number of users or one rate. A
//! *synthetic* message is random words, followed by a *task*: a sentence that asks for a story.

use std::sync::Arc;

use rand::rngs::StdRng;
use rand::seq::IndexedRandom;
use rand::{RngExt, SeedableRng};

use super::dataset::{self, DatasetConversation};
use super::distribution::Distribution;
use super::scenario::Scenario;
use crate::model::{digest, shorten};

/// The default size of a synthetic message, and of its answer.
const DEFAULT_TOKENS: f64 = 128.0;
/// About how many tokens the task at the end of a synthetic message takes.
const TASK_TOKENS: u32 = 10;
/// The fewest random words in a synthetic message, however small a size is asked for.
const MIN_RANDOM_WORDS: u32 = 4;
/// How much of `--prompt` the report quotes.
const MAX_QUOTED_CHARS: usize = 60;
/// The words of synthetic messages. They are common enough to be one token each in any vocabulary.
const WORDS: &str = "time year people way day man thing woman life child world school state family student group country \
    problem hand part place case week company system program question work number night point home water room mother area \
    money story fact month lot right study book eye job word business issue side kind head house service friend father power \
    hour game line end member law car city name team minute idea body back parent face level office door health person art \
    history party result change morning reason research girl moment air teacher force foot boy age music market sense plan \
    field road river tree light fire stone bird fish rain snow wind star ship garden bridge window table paper glass green \
    red blue old young long short warm cold bright dark quiet early late open find give tell call keep walk read write build";

/// Makes the messages of a run. Conversations are identified by their number within a load step.
pub struct Workload {
    source: PromptSource,
    /// The value of `--turns`.
    turns: Option<u32>,
    /// The limits to set on answers, if any.
    output_tokens: Option<Distribution>,
    /// The size of the text with which every conversation begins, from `--prefix-tokens`.
    prefix_tokens: u32,
    /// [`WORDS`], split up.
    words: Vec<&'static str>,
}

/// Where user messages come from.
enum PromptSource {
    /// The text of `--prompt`.
    Exact(Arc<str>),
    /// Random words, in messages of this many tokens.
    Synthetic(Distribution),
    /// The conversations of `--dataset`. There is at least one.
    Dataset(Vec<DatasetConversation>),
}

/// One user message, with the limit to set on its answer.
pub struct Prompt {
    pub text: Arc<str>,
    pub max_output_tokens: Option<u32>,
}

/// What a random number generator is used for. Each use has its own sequence of numbers, so that the course of
/// one turn cannot change what another turn says.
#[derive(Clone, Copy)]
pub enum RandomStream {
    /// The prefix that all conversations of a load step share.
    Prefix,
    /// The gaps between Poisson arrivals.
    Arrivals,
    /// The message, sizes and pauses of one turn. Both numbers count from 0.
    Turn { conversation: u64, turn: u32 },
}

/// Returns a random number generator that gives the same numbers for the same arguments, and unrelated numbers
/// otherwise. `step` is the load step's position in the run.
pub fn seeded_random(seed: u32, step: usize, stream: RandomStream) -> StdRng {
    let stream = match stream {
        RandomStream::Prefix => u64::MAX,
        RandomStream::Arrivals => u64::MAX - 1,
        // `--turns` is at most a million, which fits in 20 bits.
        RandomStream::Turn { conversation, turn } => conversation << 20 | u64::from(turn),
    };
    let mut bytes = [0; 32];
    bytes[..8].copy_from_slice(&u64::from(seed).to_le_bytes());
    bytes[8..16].copy_from_slice(&(step as u64).to_le_bytes());
    bytes[16..24].copy_from_slice(&stream.to_le_bytes());
    StdRng::from_seed(bytes)
}

impl Workload {
    pub fn new(scenario: &Scenario) -> anyhow::Result<Self> {
        let default_size = || Distribution::fixed(DEFAULT_TOKENS);
        let source = match (&scenario.prompt, &scenario.dataset) {
            (Some(text), _) => PromptSource::Exact(text.as_str().into()),
            (_, Some(path)) => PromptSource::Dataset(dataset::read(path)?),
            _ => PromptSource::Synthetic(scenario.prompt_tokens.clone().unwrap_or_else(default_size)),
        };
        let mut output_tokens = scenario.output_tokens.clone();
        if matches!(source, PromptSource::Synthetic(_)) {
            output_tokens.get_or_insert_with(default_size);
        }
        Ok(Self {
            output_tokens,
            source,
            turns: scenario.turns,
            prefix_tokens: scenario.prefix_tokens.unwrap_or(0),
            words: WORDS.split_whitespace().collect(),
        })
    }

    /// Makes the text with which every conversation of a load step begins.
    pub fn prefix(&self, random: &mut StdRng) -> String {
        self.random_words(self.prefix_tokens, random)
    }

    /// The system prompt, which only a data set can give.
    pub fn system(&self, conversation: u64) -> Option<Arc<str>> {
        self.dataset_conversation(conversation)?.system.clone()
    }

    /// How many turns `conversation` has.
    pub fn turns(&self, conversation: u64) -> u32 {
        let Some(recorded) = self.dataset_conversation(conversation) else {
            return self.turns.unwrap_or(1);
        };
        let available = recorded.messages.len() as u32;
        available.min(self.turns.unwrap_or(u32::MAX))
    }

    /// Makes the user message for `turn`, which counts from 0. `prefix` goes in front of the message.
    pub fn prompt(&self, conversation: u64, turn: u32, prefix: &str, random: &mut StdRng) -> Prompt {
        let max_output_tokens = self.output_tokens.as_ref().map(|size| size.sample_count(random));
        let text = match &self.source {
            PromptSource::Exact(text) => text.clone(),
            PromptSource::Synthetic(size) => {
                // An agent takes no limit on its answer, so the size is also asked for in words.
                let task =
                    format!("- write a story of {} words with these.", max_output_tokens.unwrap_or_default());
                let word_count = size.sample_count(random).saturating_sub(TASK_TOKENS).max(MIN_RANDOM_WORDS);
                let words = self.random_words(word_count, random);
                format!("{prefix}{words}{task}").into()
            }
            PromptSource::Dataset(conversations) => {
                let message = &conversation_for_number(conversations, conversation).messages[turn as usize];
                if turn == 0 {
                    // A random tag keeps the provider's cache from recognising a conversation that is used again.
                    format!("{prefix}[{:08x}] {message}", random.random::<u32>()).into()
                } else {
                    message.clone()
                }
            }
        };
        Prompt { text, max_output_tokens }
    }

    /// Describes the messages, for the report. Two runs can be compared only if their descriptions are equal, so
    /// given texts are represented by their `digest`, a short hash. `limits_output` is false for a target that
    /// takes no limit on its answers.
    pub fn describe(&self, limits_output: bool) -> String {
        let source = match &self.source {
            PromptSource::Exact(text) => {
                format!("the message {:?} ({})", shorten(text, MAX_QUOTED_CHARS), digest(text))
            }
            PromptSource::Synthetic(size) => format!("messages of {size} tokens"),
            PromptSource::Dataset(conversations) => {
                let messages = conversations.iter().flat_map(|conversation| &conversation.messages);
                let digests: String = messages.map(|message| digest(message)).collect();
                format!("{} conversations from a data set ({})", conversations.len(), digest(&digests))
            }
        };
        let mut parts = vec![source];
        if limits_output && let Some(size) = &self.output_tokens {
            parts.push(format!("answers of up to {size} tokens"));
        }
        if self.prefix_tokens > 0 {
            parts.push(format!("a shared prefix of {} tokens", self.prefix_tokens));
        }
        if let Some(turns @ 2..) = self.turns {
            parts.push(format!("{turns} turns"));
        }
        parts.join(", ")
    }

    fn dataset_conversation(&self, conversation: u64) -> Option<&DatasetConversation> {
        let PromptSource::Dataset(conversations) = &self.source else { return None };
        Some(conversation_for_number(conversations, conversation))
    }

    /// Returns `count` words, each followed by a space.
    fn random_words(&self, count: u32, random: &mut StdRng) -> String {
        (0..count).filter_map(|_| self.words.choose(random)).flat_map(|word| [word, " "]).collect()
    }
}

/// The data set's conversation for conversation `number`. After its last, the data set starts again.
fn conversation_for_number(conversations: &[DatasetConversation], number: u64) -> &DatasetConversation {
    &conversations[number as usize % conversations.len()]
}
