//! What a person attaches. A message holds only the description; the content is a row of its own.

use std::collections::BTreeMap;
use std::sync::{Arc, OnceLock};

use serde::{Deserialize, Serialize};
use utoipa::ToSchema;

use super::{AttachmentId, digest};

/// The description of a page, document or image that goes with a user message.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize, ToSchema)]
pub struct Attachment {
    pub id: AttachmentId,
    pub kind: AttachmentKind,
    pub title: String,
    /// Where a page came from, or an image that is not embedded. It is never fetched.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub url: Option<String>,
    /// The number of characters in the text, or in an image's URL.
    pub size: usize,
    /// A hash of the content.
    pub digest: String,
    /// Whether the same page was attached before, with other content.
    #[serde(default, skip_serializing_if = "std::ops::Not::not")]
    pub changed: bool,
    /// The text, or an image's URL. In a message read from the store, it is empty until a turn needs it.
    #[serde(skip)]
    pub content: OnceLock<Arc<str>>,
}

/// What an attachment holds.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize, Deserialize, ToSchema)]
#[serde(rename_all = "snake_case")]
pub enum AttachmentKind {
    // The text of a web page, or any other plain text.
    #[default]
    Page,
    /// A video's transcript.
    Video,
    /// The text of a PDF.
    Pdf,
    Image,
    /// The answer, and the excerpt from it, that a thread is about.
    Quote,
}

impl Attachment {
    pub fn new(kind: AttachmentKind, title: String, url: Option<String>, content: Arc<str>) -> Self {
        Self {
            id: AttachmentId::generate(),
            kind,
            title,
            url,
            size: content.chars().count(),
            digest: digest(&content),
            changed: false,
            content: content.into(),
        }
    }

    pub fn is_image(&self) -> bool {
        self.kind == AttachmentKind::Image
    }

    /// Returns the content, or an empty text if it has not been loaded.
    pub fn content(&self) -> Arc<str> {
        self.content.get().cloned().unwrap_or_default()
    }
}

/// Attachments, and how many images were left out for each reason.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
pub struct Attached {
    pub items: Vec<Attachment>,
    #[serde(default, skip_serializing_if = "BTreeMap::is_empty")]
    pub left_out: BTreeMap<LeftOut, usize>,
}

impl Attached {
    pub fn is_empty(&self) -> bool {
        self.items.is_empty() && self.left_out.is_empty()
    }

    /// Returns the number of characters in all the attachments.
    pub fn size(&self) -> usize {
        self.items.iter().map(|item| item.size).sum()
    }

    /// Counts one more image as left out.
    pub fn leave_out(&mut self, why: LeftOut) {
        *self.left_out.entry(why).or_default() += 1;
    }

    /// Returns a sentence for each reason why images were left out. The person and the model both get them.
    pub fn explanations(&self) -> Vec<String> {
        let explain = |(why, &count): (&LeftOut, &usize)| {
            let subject = if count == 1 { "1 image was".into() } else { format!("{count} images were") };
            format!("{subject} left out, because {}.", why.reason())
        };
        self.left_out.iter().map(explain).collect()
    }
}

/// Why an image was not sent to the provider.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum LeftOut {
    TooMany,
    TooLarge,
    Malformed,
    /// Its file format is not supported.
    Format,
    /// It is a link of a kind that the provider does not take.
    Link,
    /// The agent takes no images, or refused these.
    Unwanted,
}

impl LeftOut {
    fn reason(self) -> &'static str {
        match self {
            Self::TooMany => "a turn takes at most 8",
            Self::TooLarge => "a turn's images may be at most 3 MiB in size",
            Self::Malformed => "an image must be an http(s) URL or a valid base64 `data:image/` URL",
            Self::Format => "only the PNG, JPEG, GIF and WebP formats are supported",
            Self::Link => "this provider takes no such link to an image, and greenroom fetches none",
            Self::Unwanted => "the agent does not take them",
        }
    }
}

/// Splits an embedded image, which is a `data:` URL, into its media type and its base64. Returns `None` for a link.
pub fn embedded(url: &str) -> Option<(&str, &str)> {
    url.strip_prefix("data:")?.split_once(";base64,")
}

/// A `#[serde(with)]` format for [`Attached`] that includes the content.
///
/// Commands to a conversation's actor use it, because they may travel to another node before the content is stored.
pub mod with_content {
    use std::sync::Arc;

    use serde::{Deserialize, Deserializer, Serialize, Serializer};

    use super::{Attached, Attachment};

    pub fn serialize<S: Serializer>(attached: &Attached, serializer: S) -> Result<S::Ok, S::Error> {
        let contents: Vec<Arc<str>> = attached.items.iter().map(Attachment::content).collect();
        (attached, contents).serialize(serializer)
    }

    pub fn deserialize<'a, D: Deserializer<'a>>(deserializer: D) -> Result<Attached, D::Error> {
        let (mut attached, contents) = <(Attached, Vec<Arc<str>>)>::deserialize(deserializer)?;
        for (item, content) in attached.items.iter_mut().zip(contents) {
            item.content = content.into();
        }
        Ok(attached)
    }
}
