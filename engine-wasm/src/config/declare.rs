//! Each key is declared once, with its type, default and description. The parser, the JSON
//! Schema and the reference page all come from that declaration.

/// Declares a block of settings. Keys under `no_effect` are type-checked and then ignored; any
/// other key that nothing reads trips the dead-code lint.
macro_rules! settings {
    (
        $(#[$meta:meta])*
        $visibility:vis struct $name:ident {
            $($(#[$doc:meta])* $access:vis $key:ident: $type:ty $(= $default:expr)?,)*
        }
        $(no_effect { $($idle:ident: $idle_type:ty,)* })?
    ) => {
        $(#[$meta])*
        #[derive(serde::Deserialize)]
        #[serde(default)]
        #[cfg_attr(test, derive(schemars::JsonSchema), schemars(deny_unknown_fields))]
        $visibility struct $name {
            $($(#[$doc])* $access $key: $type,)*
            $($(
                /// No effect.
                #[allow(dead_code)]
                $idle: Option<$idle_type>,
            )*)?
        }

        #[allow(clippy::derivable_impls)]
        impl Default for $name {
            fn default() -> Self {
                Self { $($key: settings!(@default $($default)?),)* $($($idle: None,)*)? }
            }
        }
    };
    (@default) => { Default::default() };
    (@default $default:expr) => { $default };
}

/// Declares a setting that is one word from a list.
macro_rules! keywords {
    ($visibility:vis enum $name:ident { $($variant:ident $(= $spelling:literal)?),* $(,)? }) => {
        #[derive(Clone, Copy, Debug, PartialEq, serde::Deserialize, serde::Serialize)]
        #[serde(rename_all = "snake_case")]
        #[cfg_attr(test, derive(schemars::JsonSchema))]
        $visibility enum $name {
            $($(#[serde(rename = $spelling)])? $variant),*
        }
    };
}

/// Declares a setting with several forms. The value's shape picks the variant, which must be
/// named `Text`, `List` or `Map`.
macro_rules! shapes {
    ($(#[$meta:meta])* $visibility:vis enum $name:ident { $($variant:ident($type:ty)),* $(,)? }) => {
        $(#[$meta])*
        #[derive(serde::Deserialize)]
        #[cfg_attr(test, derive(schemars::JsonSchema), schemars(untagged))]
        $visibility enum $name {
            $($variant($type)),*
        }
    };
}
