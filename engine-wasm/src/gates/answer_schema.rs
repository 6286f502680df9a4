use std::cell::Cell;

use nexus_contract::json::unfenced;
use serde_json::{Map, Value};

use super::{Gate, Gates, Review};
use crate::context::Context;
use crate::host::SchemaId;
use crate::plugin::{Boot, Invalid, Plugin};
use crate::text::Text;

const RETRY_PROMPT: &str = "Your answer must be JSON that satisfies this schema:\n{schema}\n\n\
                            It does not: {error}\n\nReply with the corrected JSON and nothing else.";

settings! {
    /// Requires the answer to be JSON that fits a schema, and blocks it once the retries are spent.
    pub struct AnswerSchema {
        /// A mapping, or JSON in a string. A `$ref` cannot point outside it.
        schema: Option<SchemaSource>,
        /// Wins over `schema`. Needs `--allow-read`.
        schema_file: String,
        max_retries: u64 = 3,
        /// May use `{schema}`, `{error}` and `{content}`.
        retry_prompt: String,
    }
}

shapes! { enum SchemaSource { Text(String), Map(Map<String, Value>) } }

struct SchemaGate {
    schema: Text,
    compiled: SchemaId,
    prompt: Text,
    max_retries: u64,
    retries: Cell<u64>,
}

impl Plugin for AnswerSchema {
    type Part = Gates;

    fn install(self, boot: &mut Boot, gates: &mut Gates) -> Result<(), Invalid> {
        let (key, source) = if self.schema_file.is_empty() {
            (
                "schema",
                self.schema
                    .ok_or_else(|| Invalid::new("", "needs `schema` or `schema_file`"))?,
            )
        } else {
            let Some(text) = boot.read_text("schema_file", &self.schema_file)? else {
                return Ok(());
            };
            ("schema_file", SchemaSource::Text(text))
        };
        let schema = match source {
            SchemaSource::Map(map) => Value::Object(map).to_string(),
            SchemaSource::Text(text) => text,
        };
        let compiled = boot
            .host
            .compile_schema(&schema)
            .map_err(|cause| Invalid::new(key, cause))?;
        let prompt = Text::given_or(self.retry_prompt, RETRY_PROMPT);
        gates.add(
            boot,
            SchemaGate {
                schema: Text::given(schema),
                compiled,
                prompt,
                max_retries: self.max_retries,
                retries: Cell::new(0),
            },
        );
        Ok(())
    }
}

impl Gate for SchemaGate {
    fn begin_turn(&self) {
        self.retries.set(0);
    }

    fn review(&self, context: &Context, answer: &mut String) -> Review {
        let Some(error) = context.host().violation(self.compiled, unfenced(answer)) else {
            return Review::Pass;
        };
        if self.retries.get() == self.max_retries {
            return Review::Block(format!(
                "the answer does not fit the schema after {} retries: {error}",
                self.max_retries
            ));
        }
        self.retries.update(|retries| retries + 1);
        let values = [
            ("{schema}", &self.schema),
            ("{error}", &Text::ours(error)),
            ("{content}", &Text::given(&*answer)),
        ];
        Review::Redo(Text::fill(&self.prompt, &values))
    }
}
