//! What a decoder writes to. It passes the answer on to the sink, and enforces the limits on its size.
//!
//! A *signature* is opaque data that comes with a model's reasoning. The provider needs it in order to accept
//! that reasoning in a later request.

use super::image::{self, ImageError};
use crate::model::{Channel, Signature, StatusUpdate, Stop, Usage};
use crate::protocols::error::ProviderError;
use crate::protocols::framer::SIZE_LIMIT;
use crate::protocols::sink::Sink;

/// The bytes that each signature or image counts for beyond its own, which bounds their number.
const PART_OVERHEAD: usize = 1024;

/// Everything that has been decoded from one response so far.
pub struct Output<'a> {
    /// The limit on output tokens that the request stated.
    pub budget: Option<u32>,
    pub usage: Usage,
    /// How the answer ended, once the provider has said so. Usage may still follow.
    pub end: Option<Result<Stop, ProviderError>>,
    /// Set once the stream's last event has been read, or reading has failed.
    pub terminated: bool,
    sink: &'a mut dyn Sink,
    /// The answer's size in bytes, including what a decoder still holds.
    size: usize,
    /// How much of `size` is images.
    image_size: usize,
    /// Whether any text, reasoning or image has gone to the sink.
    has_begun: bool,
    /// Signatures that arrived before anything else. A call cannot be retried once its sink has output, and
    /// a signature alone is not worth that, so these wait until the answer begins or ends well.
    early_signatures: Vec<Signature>,
    /// Whether the person has been told that an image was left out. They are told only once.
    has_reported_image: bool,
}

impl<'a> Output<'a> {
    pub fn new(sink: &'a mut dyn Sink, budget: Option<u32>) -> Self {
        Self {
            budget,
            usage: Usage::default(),
            end: None,
            terminated: false,
            sink,
            size: 0,
            image_size: 0,
            has_begun: false,
            early_signatures: Vec::new(),
            has_reported_image: false,
        }
    }

    /// The answer's size in bytes. It grows with the answer, but not with keep-alives.
    pub fn size(&self) -> usize {
        self.size
    }

    /// Whether the answer has passed its size limit. Nothing more goes to the sink after that.
    pub fn is_oversized(&self) -> bool {
        self.size > SIZE_LIMIT
    }

    /// Counts `bytes` towards the size limit. A decoder calls this for whatever it buffers.
    pub fn add_size(&mut self, bytes: usize) {
        self.size += bytes;
    }

    /// Appends to the answer's text or reasoning. `text` may be empty.
    pub fn write(&mut self, channel: Channel, text: &str) {
        self.size += text.len();
        if !text.is_empty() && !self.is_oversized() {
            self.begin();
            self.sink.write(channel, text);
        }
    }

    /// Attaches `signature` to the reasoning that was just written, and so ends that reasoning.
    pub fn signature(&mut self, signature: Signature) {
        self.size += signature.size() + PART_OVERHEAD;
        if self.is_oversized() {
            return;
        }
        if self.has_begun {
            self.sink.signature(signature);
        } else {
            self.early_signatures.push(signature);
        }
    }

    /// Appends an image that is given as a `data:` URL or as bare base64. An image that cannot be kept is
    /// left out with a notice, and the rest of the answer goes on.
    pub fn image(&mut self, encoded: &str) {
        match image::data_url(encoded, image::MAX_TOTAL_SIZE.saturating_sub(self.image_size)) {
            Ok(url) => {
                self.image_size += url.len();
                self.size += url.len() + PART_OVERHEAD;
                if !self.is_oversized() {
                    self.begin();
                    self.sink.image(url);
                }
            }
            Err(error) => self.report_image(error),
        }
    }

    /// Records token counts. They are running totals, so a later count replaces an earlier one.
    pub fn count(&mut self, usage: Usage) {
        self.usage = self.usage.updated(usage);
        self.sink.usage_so_far(self.usage);
    }

    /// Marks the answer as begun, and passes on the signatures that were waiting for that.
    pub fn begin(&mut self) {
        if !self.has_begun {
            self.has_begun = true;
            for signature in self.early_signatures.drain(..) {
                self.sink.signature(signature);
            }
        }
    }

    fn report_image(&mut self, error: ImageError) {
        if !self.has_reported_image {
            self.has_reported_image = true;
            let notice = format!("An image that the model made was left out, because {error}.");
            self.sink.status_update(StatusUpdate::Notice(notice));
        }
    }
}
