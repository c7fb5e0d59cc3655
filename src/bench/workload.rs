//! What users say. It differs by seed, step and conversation, so that no cache holds it from before.

use std::sync::Arc;

use rand::rngs::StdRng;
use rand::seq::IndexedRandom;
use rand::{RngExt, SeedableRng};

use super::dataset::{self, Dialogue};
use super::scenario::Scenario;
use super::spread::Spread;
use crate::model::{digest, shorten};

const DEFAULT_TOKENS: f64 = 128.0;
/// Common enough to be one token each in any vocabulary.
const WORDS: &str = "time year people way day man thing woman life child world school state family student group country \
    problem hand part place case week company system program question work number night point home water room mother area \
    money story fact month lot right study book eye job word business issue side kind head house service friend father power \
    hour game line end member law car city name team minute idea body back parent face level office door health person art \
    history party result change morning reason research girl moment air teacher force foot boy age music market sense plan \
    field road river tree light fire stone bird fish rain snow wind star ship garden bridge window table paper glass green \
    red blue old young long short warm cold bright dark quiet early late open find give tell call keep walk read write build";

pub struct Workload {
    source: Source,
    turns: Option<u32>,
    output: Option<Spread>,
    prefix_tokens: u32,
    words: Vec<&'static str>,
}

enum Source {
    Exact(Arc<str>),
    MadeUp(Spread),
    Dataset(Vec<Dialogue>),
}

pub struct Prompt {
    pub text: Arc<str>,
    pub ceiling: Option<u32>,
}

/// The same for the same arguments, and unrelated otherwise.
pub fn random(seed: u32, step: usize, stream: u64) -> StdRng {
    StdRng::from_seed(
        [seed.into(), step as u64, stream, 0].map(u64::to_le_bytes).concat().try_into().unwrap_or_default(),
    )
}

impl Workload {
    pub fn new(scenario: &Scenario) -> anyhow::Result<Self> {
        let usual = || Spread::fixed(DEFAULT_TOKENS);
        let source = match (&scenario.prompt, &scenario.dataset) {
            (Some(text), _) => Source::Exact(text.as_str().into()),
            (_, Some(path)) => Source::Dataset(dataset::read(path)?),
            _ => Source::MadeUp(scenario.prompt_tokens.clone().unwrap_or_else(usual)),
        };
        Ok(Self {
            output: scenario.output_tokens.clone().or(matches!(source, Source::MadeUp(_)).then(usual)),
            source,
            turns: scenario.turns,
            prefix_tokens: scenario.prefix_tokens.unwrap_or(0),
            words: WORDS.split_whitespace().collect(),
        })
    }

    pub fn prefix(&self, random: &mut StdRng) -> String {
        self.filler(self.prefix_tokens, random)
    }

    pub fn system(&self, conversation: u64) -> Option<Arc<str>> {
        self.dialogue(conversation)?.system.clone()
    }

    pub fn turns(&self, conversation: u64) -> u32 {
        let own = self.dialogue(conversation).map(|dialogue| dialogue.messages.len() as u32);
        own.into_iter().chain(self.turns).min().unwrap_or(1)
    }

    /// `turn` counts from 0.
    pub fn prompt(&self, conversation: u64, turn: u32, prefix: &str, random: &mut StdRng) -> Prompt {
        let ceiling = self.output.as_ref().map(|output| output.count(random));
        let text = match (&self.source, self.dialogue(conversation)) {
            (Source::Exact(text), _) => text.clone(),
            (Source::MadeUp(size), _) => {
                // An agent takes no limit on its answer, so the size is also asked for in words.
                let task = format!("- write a story of {} words with these.", ceiling.unwrap_or_default());
                let filler = self.filler(size.count(random).saturating_sub(10).max(4), random);
                format!("{prefix}{filler}{task}").into()
            }
            (_, Some(dialogue)) if turn > 0 => dialogue.messages[turn as usize].clone(),
            (_, dialogue) => {
                let first = dialogue.map_or("", |dialogue| &dialogue.messages[0]);
                format!("{prefix}[{:08x}] {first}", random.random::<u32>()).into()
            }
        };
        Prompt { text, ceiling }
    }

    /// Two runs that describe themselves alike can be compared.
    pub fn describe(&self, limits_output: bool) -> String {
        let source = match &self.source {
            Source::Exact(text) => format!("the message {:?} ({})", shorten(text, 60), digest(text)),
            Source::MadeUp(size) => format!("messages of {size} tokens"),
            Source::Dataset(dialogues) => {
                let each: String =
                    dialogues.iter().flat_map(|own| &own.messages).map(|message| digest(message)).collect();
                format!("{} conversations from a data set ({})", dialogues.len(), digest(&each))
            }
        };
        let parts = [
            Some(source),
            self.output
                .as_ref()
                .filter(|_| limits_output)
                .map(|output| format!("answers of up to {output} tokens")),
            (self.prefix_tokens > 0).then(|| format!("a shared prefix of {} tokens", self.prefix_tokens)),
            self.turns.filter(|turns| *turns > 1).map(|turns| format!("{turns} turns")),
        ];
        parts.into_iter().flatten().collect::<Vec<_>>().join(", ")
    }

    fn dialogue(&self, conversation: u64) -> Option<&Dialogue> {
        let Source::Dataset(dialogues) = &self.source else { return None };
        dialogues.get(conversation as usize % dialogues.len())
    }

    fn filler(&self, count: u32, random: &mut StdRng) -> String {
        (0..count).filter_map(|_| self.words.choose(random)).flat_map(|word| [word, " "]).collect()
    }
}
