//! The WIT interface as Rust types and functions.

wit_bindgen::generate!({ path: "../wit", world: "engine" });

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
        }
    }
}
