//! What a tool call came to.

use std::borrow::Cow;

use nexus_contract::events::{Media, Part};

use super::excerpt;
use super::media::{self, Attachment};
use crate::text::{Size, Text};

#[derive(Default)]
pub struct ToolOutcome {
    pub output: Text,
    pub error: Option<String>,
    /// The media in it. There are none beside an error, where Anthropic refuses them.
    pub attachments: Vec<Attachment>,
    /// A memory plugin has put a stand-in in its place.
    pub is_cleared: bool,
}

impl ToolOutcome {
    /// About how much of a model's window it takes.
    pub fn size(&self) -> Size {
        let chars = self.attachments.len() as u64 * media::CHARS_EACH;
        Size::of(&self.as_seen_by_model())
            + Size {
                bytes: chars,
                chars,
            }
    }

    pub fn succeeded(output: Text) -> Self {
        Self {
            output,
            ..Self::default()
        }
    }

    pub fn failed(error: impl Into<String>) -> Self {
        Self {
            error: Some(error.into()),
            ..Self::default()
        }
    }

    /// A failure in another program's words, which may be none.
    pub fn reported_failure(words: &str) -> Self {
        Self::failed(if words.trim().is_empty() {
            "the tool failed"
        } else {
            words
        })
    }

    pub fn showing(output: Text, media: Media) -> Self {
        Self {
            attachments: vec![media.into()],
            ..Self::succeeded(output)
        }
    }

    /// An outcome from another program's texts and images. A line marks the place of each image.
    pub fn of_parts(parts: impl IntoIterator<Item = Part>) -> Self {
        let mut attachments = Vec::new();
        let lines = parts.into_iter().map(|part| match part {
            Part::Text(text) => Text::given(text),
            Part::Image(image) => Text::ours(match media::foreign_image(image) {
                Ok(image) => {
                    attachments.push(Attachment::from(image));
                    format!("[image {}, attached]", attachments.len())
                }
                Err(cause) => format!("[an image, which is not shown: {cause}]"),
            }),
        });
        let output = Text::lines(lines);
        Self {
            attachments,
            ..Self::succeeded(output)
        }
    }

    pub fn as_seen_by_model(&self) -> Cow<'_, str> {
        nexus_contract::text::as_seen_by_model(self.output.as_str(), self.error.as_deref())
    }

    /// Cuts it until the model would see at most so many bytes.
    pub fn fit(&mut self, max_bytes: usize) {
        let lengths = [
            self.output.as_str().len(),
            self.error.as_ref().map_or(0, String::len),
        ];
        let joints = self.as_seen_by_model().len() - lengths[0] - lengths[1];
        let share = excerpt::fair_share(&lengths, max_bytes.saturating_sub(joints));
        if let Cow::Owned(cut) = excerpt::of(self.output.as_str(), share) {
            self.output = Text::given(cut);
        }
        self.error = self
            .error
            .as_ref()
            .map(|error| excerpt::of(error, share).into_owned());
    }
}
