//! `read_file`, `write_file`, `check_file_size` and `list_files`.

use std::rc::Rc;

use nexus_contract::json;
use serde::Serialize;

use super::tree::Tree;
use super::{Action, Arguments, Parameter, Tool, ToolKind, Toolbox};
use crate::host::WORKSPACE;
use crate::plugin::{Boot, Invalid, Plugin};
use crate::text::Text;

const DEFAULT_READ_BYTES: f64 = 4096.0;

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
        /// Not provided; true draws a warning.
        read_image: bool,
        /// Not provided; true draws a warning.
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
        if read_image || read_document {
            boot.warn("tools", "read_image and read_document are not provided");
        }
        let writable = self.allow_external_writes && write_file;
        let (top, beneath) = match boot.open_tool_folder("base_dir", &self.base_dir, writable)? {
            Some(base) if self.allow_external_writes => (base, None),
            base => (WORKSPACE, base),
        };
        let tree = Rc::new(Tree {
            host: Rc::clone(boot.host),
            top,
            beneath,
        });
        let mut add = |enabled,
                       name,
                       description: &str,
                       parameters: Vec<_>,
                       run: fn(&Tree, &Arguments) -> Result<Text, String>| {
            if enabled {
                let tree = Rc::clone(&tree);
                toolbox.add(Tool::new(
                    ToolKind::Workspace,
                    name,
                    &Text::ours(description),
                    parameters,
                    async move |call| run(&tree, call.arguments).map(Action::output),
                ));
            }
        };
        let path = || {
            Parameter::required(
                "path",
                "string",
                "An absolute path, or one relative to the working folder, which `cd` does not change. `~` is not expanded.",
            )
        };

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

        let pattern = Parameter::optional(
            "pattern",
            "string",
            "List only what matches this glob, such as **/*.txt.",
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

fn read(tree: &Tree, arguments: &Arguments) -> Result<Text, String> {
    #[derive(Serialize)]
    struct Excerpt {
        content: String,
        bytes_read: u64,
        offset: u64,
        total_size: u64,
    }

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
    Ok(Text::given(json::to_text(&Excerpt {
        content: chunk.text,
        bytes_read: chunk.bytes,
        offset,
        total_size: chunk.file_size,
    })))
}

fn write(tree: &Tree, arguments: &Arguments) -> Result<Text, String> {
    let path = arguments.required("path")?;
    let content = arguments
        .0
        .get("content")
        .and_then(|content| content.as_str());
    let content =
        content.ok_or("the `content` argument is required, as a string; nothing was written")?;
    let remark = tree.write(path, content)?;
    Ok(Text::ours(format!(
        "Wrote {} bytes to {path}{remark}",
        content.len()
    )))
}

fn size(tree: &Tree, arguments: &Arguments) -> Result<Text, String> {
    Ok(Text::given(
        tree.read(arguments.required("path")?, 0, 0)?
            .file_size
            .to_string(),
    ))
}

fn list(tree: &Tree, arguments: &Arguments) -> Result<Text, String> {
    let path = arguments.text("path").unwrap_or(".");
    let lines = match arguments.text("pattern") {
        Some(pattern) => tree.glob(path, pattern)?,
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
    Ok(Text::given(lines.join("\n")))
}
