//! The top level of a config. Plugin blocks stay untyped until their plugin is known.

use std::collections::BTreeMap;

use serde_json::{Map, Value};

use super::Span;

settings! {
    pub struct Config {
        pub core: Core,
        /// Pins the plugin that provides a capability, such as `memory.history`.
        pub capabilities: BTreeMap<String, String>,
        pub journal: JournalSettings,
        pub plugins: Map<String, Value>,
    }
    no_effect {
        engine: Engine,
        eval: Map<String, Value>,
    }
}

settings! {
    pub struct Core {
        /// Roles by name, each a model or a fallback chain. `default` names the default role.
        pub models: Map<String, Value>,
        /// The most that a model sees of one tool's result: its head and its tail. At least 1024.
        pub max_result_bytes: u64 = 32 << 10,
    }
    no_effect {
        log_level: LogLevel,
        logging: Logging,
        tick_interval: Span,
        max_concurrent_events: u64,
        agent_id: String,
        sessions: Sessions,
        storage: Storage,
    }
}

settings! {
    pub struct JournalSettings {
        /// Ignored, with a warning: the response is computed from the journal.
        pub exclude_events: Option<Vec<String>>,
    }
    no_effect {
        fsync: Fsync,
        retain_days: u64,
        rotate_size_mb: u64,
    }
}

keywords! { enum LogLevel { Debug, Info, Warn, Error } }
keywords! { enum Fsync { TurnBoundary = "turn-boundary", EveryEvent = "every-event", None } }

settings! { struct Logging {} no_effect { bootstrap_stderr: bool, buffer_size: u64, } }
settings! { struct Sessions {} no_effect { root: Value, retention: Value, id_format: Value, } }
settings! { struct Engine {} no_effect { shutdown: Shutdown, config_watch: ConfigWatch, } }
settings! { struct Shutdown {} no_effect { drain_timeout: Span, } }
settings! { struct ConfigWatch {} no_effect { enabled: bool, debounce: Span, } }
settings! {
    struct Storage {}
    no_effect { root: String, busy_timeout_ms: u64, cache_size_kb: u64, pool_max_idle: u64, pool_max_open: u64, }
}
