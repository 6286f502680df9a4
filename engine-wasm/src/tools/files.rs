//! Go Nexus's file tools.

use nexus_contract::events::{Media, split_data_url};
use nexus_contract::json;
use serde::Serialize;

use super::tree::Tree;
use super::{Action, Invocation, Parameter, Tool, ToolKind, Toolbox, listing};
use crate::conversation::{ToolOutcome, excerpt, media};
use crate::host::{FileError, Host, Layers, Root, WORKSPACE};
use crate::plugin::{Boot, Invalid, Plugin};
use crate::text::Text;

type Run = fn(&Invocation) -> Result<ToolOutcome, String>;

const DEFAULT_READ_BYTES: f64 = 4096.0;
pub const NOT_UTF8: &str = "the file is not UTF-8, so its text may be shown wrongly; to write that text back would change its bytes";

settings! {
    /// Reads, writes and lists files, in the session's workspace unless `base_dir` is set.
    pub struct FileTools {
        /// A host folder to read from. Needs `--allow-read`.
        base_dir: String,
        /// Writes into `base_dir`, which needs `--allow-write`. Otherwise writes stay in the session.
        allow_external_writes: bool,
        tools: Switches,
    }
    no_effect { blob_store: BlobStore, }
}

settings! {
    struct Switches {
        read_file: bool = true,
        write_file: bool = true,
        check_file_size: bool = true,
        list_files: bool = true,
        /// Shows the model a PNG, JPEG, GIF or WebP.
        read_image: bool,
        /// Shows the model a PDF.
        read_document: bool,
    }
}

settings! { struct BlobStore {} no_effect { byte_budget: u64, inline_threshold: u64, } }

impl Plugin for FileTools {
    type Part = Toolbox;

    fn install(self, boot: &mut Boot, toolbox: &mut Toolbox) -> Result<(), Invalid> {
        let Switches {
            read_file,
            write_file,
            check_file_size,
            list_files,
            read_image,
            read_document,
        } = self.tools;
        let writable = self.allow_external_writes && write_file;
        let (top, beneath) = match boot.open_tool_folder("base_dir", &self.base_dir, writable)? {
            Some(base) if self.allow_external_writes => (base, None),
            base => (WORKSPACE, base),
        };
        let layers = Layers { top, beneath };
        toolbox.layers = layers;

        let mut add = |enabled, name, description: &str, parameters: Vec<_>, run: Run| {
            if enabled {
                toolbox.add(Tool::new(
                    ToolKind::Workspace,
                    name,
                    &Text::ours(description),
                    parameters,
                    async move |call| {
                        let tree = Tree::new(call.context.host(), layers);
                        run(&Invocation { tree, ..*call }).map(Action::Done)
                    },
                ));
            }
        };
        let path = Parameter::path;
        let offset = Parameter::optional("offset", "number", "First byte to read. Default 0.");
        let length =
            Parameter::optional("length", "number", "How many bytes to read. Default 4096.");
        let about = "Read part of a text file. Returns JSON with content, bytes_read, offset and total_size.";
        add(
            read_file,
            "read_file",
            about,
            vec![path(), offset, length],
            read,
        );

        let content = Parameter::required("content", "string", "The whole new text of the file.");
        add(
            write_file,
            "write_file",
            "Create or replace a file, and any folders above it.",
            vec![path(), content],
            write,
        );

        add(
            check_file_size,
            "check_file_size",
            "Get a file's size in bytes.",
            vec![path()],
            size,
        );

        add(
            read_image,
            "read_image",
            "Look at a PNG, JPEG, GIF or WebP file of up to 3.75 MiB.",
            vec![path()],
            image,
        );
        add(
            read_document,
            "read_document",
            "Look at the pages of a PDF file of up to 12 MiB.",
            vec![path()],
            |call| document(call.tree, call.arguments.required("path")?),
        );
        let pattern = Parameter::optional(
            "pattern",
            "string",
            "List only what matches this glob, such as **/*.{txt,md}.",
        );
        add(
            list_files,
            "list_files",
            "List a folder. Use the path . for the working folder.",
            vec![path(), pattern],
            list,
        );
        Ok(())
    }
}

fn read(
    &Invocation {
        tree,
        arguments,
        max_result_bytes,
        ..
    }: &Invocation,
) -> Result<ToolOutcome, String> {
    #[derive(Serialize)]
    struct Excerpt<'a> {
        content: &'a str,
        bytes_read: u64,
        offset: u64,
        total_size: u64,
        #[serde(skip_serializing_if = "Option::is_none")]
        warning: Option<&'static str>,
    }

    arguments.refuse(
        &["start_line", "end_line", "line_count", "limit"],
        "it reads bytes, by `offset` and `length`",
    )?;
    let path = arguments.required("path")?;
    let (offset, length) = match (
        arguments.number("offset").unwrap_or(0.0),
        arguments.number("length").unwrap_or(DEFAULT_READ_BYTES),
    ) {
        (..0.0, _) => return Err("`offset` must not be negative".to_owned()),
        (_, ..1.0) => return Err("`length` must be 1 or more".to_owned()),
        (offset, length) => (offset as u64, length as u64),
    };
    let chunk = tree.read(path, offset, length)?;
    // The content loses its middle, and not the JSON. Escapes lengthen it by an unknown amount.
    let mut room = max_result_bytes;
    loop {
        let text = json::to_text(&Excerpt {
            content: &excerpt::of(&chunk.text, room),
            bytes_read: chunk.bytes,
            offset,
            total_size: chunk.file_size,
            warning: (!chunk.is_utf8).then_some(NOT_UTF8),
        });
        if text.len() <= max_result_bytes {
            return Ok(given(text));
        }
        let shrink = max_result_bytes as f64 / text.len() as f64 * 0.99;
        room = (room.min(chunk.text.len()) as f64 * shrink) as usize;
    }
}

fn write(
    &Invocation {
        tree, arguments, ..
    }: &Invocation,
) -> Result<ToolOutcome, String> {
    arguments.refuse(
        &["append", "mode"],
        "it replaces the whole file, so nothing was written",
    )?;
    let path = arguments.required("path")?;
    let content = arguments
        .0
        .get("content")
        .and_then(|content| content.as_str());
    let content =
        content.ok_or("the `content` argument is required, as a string; nothing was written")?;
    let remark = tree.write(path, content)?;
    Ok(ToolOutcome::succeeded(Text::ours(format!(
        "Wrote {} bytes to {path}{remark}",
        content.len()
    ))))
}

fn size(
    &Invocation {
        tree, arguments, ..
    }: &Invocation,
) -> Result<ToolOutcome, String> {
    Ok(given(
        tree.read(arguments.required("path")?, 0, 0)?
            .file_size
            .to_string(),
    ))
}

fn list(
    &Invocation {
        tree, arguments, ..
    }: &Invocation,
) -> Result<ToolOutcome, String> {
    arguments.refuse(&["glob", "recursive"], "use `pattern`, such as **/*.c")?;
    let path = arguments.text("path").unwrap_or(".");
    let lines = match arguments.text("pattern") {
        Some(pattern) => listing::matching(tree, path, pattern)?,
        None => (tree.entries(path)?.iter())
            .map(|entry| {
                format!(
                    "{}{}\t{} bytes",
                    entry.name,
                    if entry.is_dir { "/" } else { "" },
                    entry.size
                )
            })
            .collect(),
    };
    Ok(given(lines.join("\n")))
}

fn image(
    &Invocation {
        tree, arguments, ..
    }: &Invocation,
) -> Result<ToolOutcome, String> {
    show(
        tree,
        arguments.required("path")?,
        media::MAX_IMAGE_BYTES,
        media::image,
    )
}

pub fn document(tree: Tree, path: &str) -> Result<ToolOutcome, String> {
    tree.with_file(path, require_pdf)?;
    let name = path.rsplit('/').next().unwrap_or(path);
    show(tree, path, media::MAX_PDF_BYTES, |base64| {
        Ok(media::pdf(name, base64))
    })
}

pub fn require_pdf(host: &dyn Host, root: Root, path: &str) -> Result<(), FileError> {
    // It may say so anywhere in its first 1024 bytes.
    let is_pdf = host.read(root, path, 0, 1024)?.text.contains("%PDF-");
    is_pdf
        .then_some(())
        .ok_or_else(|| FileError::Other("it is not a PDF".to_owned()))
}

fn show(
    tree: Tree,
    path: &str,
    max_bytes: u64,
    recognise: impl Fn(&str) -> Result<Media, String>,
) -> Result<ToolOutcome, String> {
    let base64 = tree.with_file(path, |host, root, path| {
        host.read_base64(root, path, max_bytes)
    })?;
    let shown = recognise(&base64).map_err(|cause| format!("cannot show {path:?}: {cause}"))?;
    let (kind, _) = split_data_url(shown.url()).unwrap_or_default();
    let line = format!(
        "Attached {path} ({kind}, {} bytes)",
        media::decoded_size(&base64)
    );
    Ok(ToolOutcome::showing(Text::ours(line), shown))
}

fn given(text: String) -> ToolOutcome {
    ToolOutcome::succeeded(Text::given(text))
}
