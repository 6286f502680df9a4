//! Messages that the agent is handed, and that no model of this run wrote.

use serde::{Deserialize, Serialize};

use super::AskedCall;

payload! {
    Transcript {
        messages: Vec<PastMessage>,
    }
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub enum PastMessage {
    System(String),
    User(Vec<Part>),
    Assistant(PastReply),
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub enum Part {
    Text(String),
    Image(Image),
}

payload! {
    #[derive(PartialEq)]
    Image {
        /// An image's URL: `https:`, or `data:` with base64.
        #[serde(rename = "URL")]
        url: String,
        #[serde(skip_serializing_if = "Option::is_none")]
        detail: Option<String>,
    }
}

payload! {
    #[derive(PartialEq)]
    PastReply {
        text: String,
        calls: Vec<PastCall>,
    }
}

payload! {
    #[derive(PartialEq)]
    PastCall {
        call: AskedCall,
        result: String,
    }
}

impl Part {
    pub fn as_text(&self) -> Option<&str> {
        match self {
            Self::Text(text) => Some(text),
            Self::Image(_) => None,
        }
    }

    /// What gates and planners read of a message.
    pub fn text_of(parts: &[Self]) -> String {
        let texts: Vec<_> = parts.iter().filter_map(Self::as_text).collect();
        texts.join("\n")
    }

    pub fn has_image(parts: &[Self]) -> bool {
        parts.iter().any(|part| part.as_text().is_none())
    }
}

impl Image {
    /// The kinds that every vendor takes.
    pub const MEDIA_TYPES: [&str; 4] = ["image/png", "image/jpeg", "image/gif", "image/webp"];

    /// The media type and the base64, if the URL holds the image itself.
    pub fn inline(&self) -> Option<(&str, &str)> {
        split_data_url(&self.url)
    }
}

/// The media type and the base64.
pub fn split_data_url(url: &str) -> Option<(&str, &str)> {
    url.strip_prefix("data:")?.split_once(";base64,")
}
