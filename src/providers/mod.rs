//! The providers that this server offers, and the one way to call them.
//!
//! Conversations, the gateway and pings all take the same steps:
//!
//! 1. [`Providers::reserve`] checks that the person may use the provider and is within their limits.
//! 2. [`Providers::call`] makes a [`ProviderCall`] under that reservation. A turn may make several.
//! 3. The call waits for a slot at the provider, and streams the answer.
//! 4. However the call ends, it records its usage, the provider's health, its metrics and any error.
//! 5. The reservation stores the usage when it is settled or dropped.
//!
//! A *ping* is a small call that tests whether a provider answers. A *slot* is one of the calls that a provider's
//! `max_concurrency` lets run at once.
//!
//! This module knows nothing of conversations or of the HTTP server. How to speak to a provider is in `protocols`.
//!
//! | Module | Job |
//! | --- | --- |
//! | `provider` | One provider. `ProviderLoad` reports how busy it is |
//! | `catalog` | All providers, by name |
//! | `build` | Makes providers from their settings. `endpoint` gives one's address and credentials |
//! | `added` | The providers that admins add through the API |
//! | `sealing` | Encrypts those providers' settings for the store |
//! | `admission` | [`Providers`], and the checks before a call. `CallSize` is the most that a call can use |
//! | `call` | One call. `CallSource` says whether a conversation, the gateway or a ping makes it |
//! | `passthrough` | A call that forwards a gateway request untranslated |
//! | `ping` | Sends a ping |
//! | `slots` | The queue of calls that wait for a slot |
//! | `health` | Whether a provider's latest use worked |
//! | `listing` | The cached list of a provider's models |
//! | `defaults` | Chooses a person's provider and model. `DefaultError` is any failure of that |
//! | `error` | `ChoiceError`: a provider or model cannot be found |

mod added;
mod admission;
mod build;
mod call;
mod catalog;
mod defaults;
mod error;
mod health;
mod listing;
mod passthrough;
mod ping;
mod provider;
mod sealing;
mod slots;

pub use added::{AddError, AddedProviders, ProviderChange};
pub use admission::{CallSize, Providers};
pub use build::{BuildError, build, build_all, endpoint};
pub use call::{CallSource, ProviderCall};
pub use catalog::Catalog;
pub use defaults::DefaultError;
pub use error::ChoiceError;
pub use passthrough::PassthroughCall;
pub use ping::PingError;
pub use provider::{Provider, ProviderLoad};
