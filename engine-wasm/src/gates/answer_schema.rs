use nexus_contract::json::unfenced;
use serde_json::{Map, Value};

use super::{Gate, Review};
use crate::context::Context;
use crate::host::Schema;
use crate::plugins::{Boot, Invalid, Plugin};
use crate::text::Text;

const RETRY_PROMPT: &str = "Your answer must be JSON that satisfies this schema:\n{schema}\n\n\
                            It does not: {error}\n\nReply with the corrected JSON and nothing else.";

settings! {
    /// Requires the answer to be JSON that fits a schema, and blocks it once the retries are spent.
    pub struct AnswerSchema {
        /// A mapping, or JSON in a string. A `$ref` cannot point outside it.
        schema: Option<Source>,
        /// Wins over `schema`. Needs `--allow-read`.
        schema_file: String,
        max_retries: u64 = 3,
        /// May use `{schema}`, `{error}` and `{content}`.
        retry_prompt: String,
    }
}

shapes! { enum Source { Text(String), Map(Map<String, Value>) } }

struct SchemaGate {
    schema: Text,
    compiled: Schema,
    prompt: Text,
    max_retries: u64,
    retries: u64,
}

impl Plugin for AnswerSchema {
    fn install(self, boot: &mut Boot) -> Result<(), Invalid> {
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
            ("schema_file", Source::Text(text))
        };
        let schema = match source {
            Source::Map(map) => Value::Object(map).to_string(),
            Source::Text(text) => text,
        };
        let compiled = boot
            .host
            .compile_schema(&schema)
            .map_err(|cause| Invalid::new(key, cause))?;
        let prompt = Text::given_or(self.retry_prompt, RETRY_PROMPT);
        boot.add_gate(SchemaGate {
            schema: Text::given(schema),
            compiled,
            prompt,
            max_retries: self.max_retries,
            retries: 0,
        });
        Ok(())
    }
}

impl Gate for SchemaGate {
    fn begin_turn(&mut self) {
        self.retries = 0;
    }

    fn review(&mut self, context: &Context, answer: &mut String) -> Review {
        let Some(error) = context.host.violation(self.compiled, unfenced(answer)) else {
            return Review::Pass;
        };
        if self.retries == self.max_retries {
            return Review::Block(format!(
                "the answer does not fit the schema after {} retries: {error}",
                self.retries
            ));
        }
        self.retries += 1;
        let values = [
            ("{schema}", &self.schema),
            ("{error}", &Text::ours(error)),
            ("{content}", &Text::given(&*answer)),
        ];
        Review::Redo(Text::fill(&self.prompt, &values))
    }
}
