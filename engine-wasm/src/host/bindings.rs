//! The WIT interface as Rust types and functions.

wit_bindgen::generate!({ path: "../wit", world: "engine" });

impl Default for nexus::engine::files::Layers {
    fn default() -> Self {
        Self {
            top: super::WORKSPACE,
            beneath: None,
        }
    }
}

#[expect(clippy::derivable_impls, reason = "the type is generated")]
impl Default for Setup {
    fn default() -> Self {
        Self {
            id: String::new(),
            config_file: None,
            follow_ups: Vec::new(),
            overlay: false,
            default_role: None,
            script: None,
            judge: None,
            is_session: false,
            mcp_servers: Vec::new(),
        }
    }
}

#[expect(clippy::derivable_impls, reason = "the type is generated")]
impl Default for Request {
    fn default() -> Self {
        Self {
            schema: 0,
            config_path: None,
            config_inline: None,
            user_input: String::new(),
            max_turns: 0,
            metadata: None,
            messages: Vec::new(),
            model: None,
            sampling: None,
            workspace: None,
            image: None,
            workdir: None,
            files: None,
            checks: None,
            tests: None,
            tools: Vec::new(),
        }
    }
}
