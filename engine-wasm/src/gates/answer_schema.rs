use jsonschema::Validator;
use nexus_contract::json::unfenced;
use serde_json::{Map, Value};

use super::{Gate, Review};
use crate::context::Context;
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
    validator: Validator,
    prompt: Text,
    max_retries: u64,
    retries: u64,
}

impl Plugin for AnswerSchema {
    fn install(self, boot: &mut Boot) -> Result<(), Invalid> {
        let (key, source) = if self.schema_file.is_empty() {
            ("schema", self.schema.ok_or_else(|| Invalid::new("", "needs `schema` or `schema_file`"))?)
        } else {
            let Some(text) = boot.read_text("schema_file", &self.schema_file)? else { return Ok(()) };
            ("schema_file", Source::Text(text))
        };
        let schema = match source {
            Source::Map(map) => Value::Object(map),
            Source::Text(text) => serde_json::from_str(&text)
                .map_err(|error| Invalid::new(key, format!("is not JSON: {error}")))?,
        };
        let validator = jsonschema::options().offline().build(&schema);
        let validator =
            validator.map_err(|error| Invalid::new(key, format!("is not a usable JSON Schema: {error}")))?;
        let prompt = Text::given_or(self.retry_prompt, RETRY_PROMPT);
        boot.add_gate(SchemaGate {
            schema: Text::given(schema.to_string()),
            validator,
            prompt,
            max_retries: self.max_retries,
            retries: 0,
        });
        Ok(())
    }
}

impl SchemaGate {
    fn check(&self, answer: &str) -> Result<(), String> {
        let value =
            serde_json::from_str(unfenced(answer)).map_err(|error| format!("it is not JSON ({error})"))?;
        self.validator
            .validate(&value)
            .map_err(|error| format!("at \"{}\": {}", error.instance_path(), error.masked()))
    }
}

impl Gate for SchemaGate {
    fn begin_turn(&mut self) {
        self.retries = 0;
    }

    fn review(&mut self, _: &Context, answer: &mut String) -> Review {
        let Err(error) = self.check(answer) else { return Review::Pass };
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
