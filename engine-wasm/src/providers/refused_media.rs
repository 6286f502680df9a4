//! Which of the tools' images and documents a server's refusal may be about.

use nexus_contract::events::Media;

use super::fault::Fault;
use crate::conversation::Prompt;
use crate::conversation::media::Attachment;

const SIGNS_OF_MEDIA: [&str; 9] = [
    "document",
    "file_data",
    "image",
    "inline_data",
    "media",
    "mime",
    "multimodal",
    "pdf",
    "vision",
];

/// The media that may have caused a refusal, of those that `author` was shown. `is_repeated` says that
/// some were left out to no avail.
pub fn suspects<'a>(
    fault: &Fault,
    prompt: &Prompt<'a>,
    author: &str,
    is_repeated: bool,
) -> Vec<&'a Attachment> {
    let mut by_step = prompt.messages.iter().rev().map(|message| {
        let attachments = message.outcomes().iter().flat_map(|it| &it.attachments);
        Vec::from_iter(attachments.filter(|it| it.refusal_by(author).is_none()))
    });
    if fault.is_overflow() {
        // An image takes few tokens, and a document any number. Older ones have fitted before.
        let mut unseen = by_step.next().unwrap_or_default();
        unseen.retain(|it| fault.status == Some(413) || matches!(it.media, Media::Pdf(_)));
        unseen
    } else if !refuses_media(fault) {
        Vec::new()
    } else if is_repeated {
        by_step.flatten().collect()
    } else {
        by_step.find(|shown| !shown.is_empty()).unwrap_or_default()
    }
}

fn refuses_media(fault: &Fault) -> bool {
    let text = fault.particulars.to_ascii_lowercase();
    let is_refusal = match fault.status {
        Some(400 | 404 | 415 | 422) => true,
        // As llama.cpp answers.
        Some(500) => text.contains("not supported"),
        _ => false,
    };
    let is_sign = |word: &str| {
        SIGNS_OF_MEDIA.iter().any(|sign| {
            word.strip_prefix(sign)
                .is_some_and(|rest| matches!(rest, "" | "s") || rest.starts_with('_'))
        })
    };
    let mut words = text.split(|letter: char| !letter.is_ascii_alphanumeric() && letter != '_');
    // A server that takes only text may know of no parts at all.
    is_refusal && (words.any(is_sign) || text.contains("content") && text.contains(" string"))
}
