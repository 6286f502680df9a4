//! Images and documents in results, and the sizes that every vendor takes.

use std::cell::RefCell;

use nexus_contract::events::{Image, Media, Pdf, split_data_url};

/// The largest image. As base64 this is 5 MiB, which is Anthropic's limit.
pub const MAX_IMAGE_BYTES: u64 = 15 << 18;
pub const MAX_PDF_BYTES: u64 = 12 << 20;
/// The most images in one request. Past 20, Anthropic wants smaller images.
pub const MAX_SHOWN: usize = 20;
/// The most bytes of media in one request, as base64. Gemini takes 20 MB with the text.
pub const MAX_SHOWN_BYTES: usize = 17 << 20;
/// About the 1,600 tokens of a large image, for the estimates that go by characters.
pub const CHARS_EACH: u64 = 6400;

pub struct Attachment {
    pub media: Media,
    /// Each model that refused it, and why.
    refusals: RefCell<Vec<(String, String)>>,
}

impl From<Media> for Attachment {
    fn from(media: Media) -> Self {
        Self {
            media,
            refusals: RefCell::default(),
        }
    }
}

impl Attachment {
    pub fn refusal_by(&self, author: &str) -> Option<String> {
        let refusals = self.refusals.borrow();
        refusals
            .iter()
            .find(|(by, _)| by == author)
            .map(|(_, why)| why.clone())
    }

    pub fn withhold_from(&self, author: &str, why: &str) {
        self.refusals
            .borrow_mut()
            .push((author.to_owned(), why.to_owned()));
    }
}

/// An image's type, by the file's first bytes, as base64 spells them. Vendors refuse a type that is not
/// the true one.
fn image_type(base64: &str) -> Option<&'static str> {
    let signatures = [
        ("iVBORw0KGg", "image/png"),
        ("/9j/", "image/jpeg"),
        ("R0lGOD", "image/gif"),
    ];
    let is_webp = base64.starts_with("UklGR") && base64.get(12..16) == Some("RUJQ");
    let signed = signatures
        .into_iter()
        .find(|(signature, _)| base64.starts_with(signature));
    signed
        .map(|(_, kind)| kind)
        .or(is_webp.then_some("image/webp"))
}

pub fn decoded_size(base64: &str) -> u64 {
    base64.trim_end_matches('=').len() as u64 * 3 / 4
}

fn data_url(kind: &str, base64: &str) -> String {
    ["data:", kind, ";base64,", base64].concat()
}

pub fn image(base64: &str) -> Result<Media, String> {
    let kind =
        image_type(base64).ok_or("it is no PNG, JPEG, GIF or WebP; convert it to one of those")?;
    Ok(Media::Image(Image {
        url: data_url(kind, base64),
        detail: None,
    }))
}

pub fn pdf(name: &str, base64: &str) -> Media {
    Media::Pdf(Pdf {
        name: name.to_owned(),
        url: data_url("application/pdf", base64),
    })
}

/// An image from the data of an MCP server, which may be wrapped in lines or be a whole URL. `None` if
/// it is no image that models take.
pub fn labelled_image(label: &str, data: &str) -> Option<Image> {
    let base64 = split_data_url(data)
        .map_or(data, |(_, base64)| base64)
        .replace(['\r', '\n'], "");
    let is_base64 = base64
        .bytes()
        .all(|byte| byte.is_ascii_alphanumeric() || b"+/=".contains(&byte));
    let kind =
        image_type(&base64).or(Image::MEDIA_TYPES.into_iter().find(|kind| *kind == label))?;
    (is_base64 && !base64.is_empty()).then(|| Image {
        url: data_url(kind, &base64),
        detail: None,
    })
}

/// An image that a harness or an MCP server sent.
pub fn foreign_image(mut image: Image) -> Result<Media, String> {
    if let Some((declared, base64)) = image.inline() {
        let size = decoded_size(base64);
        if size > MAX_IMAGE_BYTES {
            return Err(format!(
                "it has {size} bytes, and the limit is {MAX_IMAGE_BYTES}"
            ));
        }
        image.url = data_url(image_type(base64).unwrap_or(declared), base64);
    }
    Ok(Media::Image(image))
}
