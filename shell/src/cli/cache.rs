//! `nexus cache`: the images and layers that runs share.

use std::fmt::Write;
use std::path::PathBuf;
use std::time::Duration;

use anyhow::{Context, Result, ensure};
use clap::Subcommand;
use indicatif::HumanBytes;
use nexus_base::{one_line, output, paths, signals, stderr};
use nexus_contract::json;
use nexus_eval::NamePattern;
use nexus_image::{Inventory, Pruned, Unwanted};

use super::environment::{CacheFlag, MirrorFlag};
use super::values::age;

#[derive(Subcommand)]
pub enum CacheCommand {
    /// Show the images, and the room that they take
    #[command(after_help = "Example:\n  nexus cache list")]
    List {
        /// Print JSON
        #[arg(long)]
        json: bool,
        #[command(flatten)]
        cache: CacheFlag,
    },
    /// Fetch images from their registries, for --image NAME
    #[command(after_help = "Example:\n  nexus cache pull python:3.13-slim")]
    Pull {
        /// As Docker spells them
        #[arg(required = true, value_name = "NAME")]
        names: Vec<String>,
        #[command(flatten)]
        mirror: MirrorFlag,
        #[command(flatten)]
        cache: CacheFlag,
    },
    /// Remove the images whose task or file has changed or gone, and all that no image needs
    #[command(after_help = "Example:\n  nexus cache prune --unused-for 30d")]
    Prune {
        /// Also remove any image that has not been used for so long, such as 30d or 12h
        #[arg(long, value_name = "AGE", value_parser = age)]
        unused_for: Option<Duration>,
        #[command(flatten)]
        cache: CacheFlag,
    },
    /// Remove every image that no run is using
    #[command(after_help = "Example:\n  nexus cache clear")]
    Clear(CacheFlag),
    /// Write prepared and pulled images to a folder, for another machine or user
    #[command(after_help = "Example:\n  nexus cache export images 'git-*'")]
    Export {
        /// A new folder
        #[arg(value_name = "DIR")]
        folder: PathBuf,
        /// Only those that `cache list` shows under such a name [default: all]
        #[arg(value_name = "PATTERN")]
        names: Vec<NamePattern>,
        #[command(flatten)]
        cache: CacheFlag,
    },
    /// Take in what `cache export` wrote, or a tar archive of that
    #[command(after_help = "Example:\n  nexus cache import images")]
    Import {
        /// That folder, or the archive
        path: PathBuf,
        #[command(flatten)]
        cache: CacheFlag,
    },
}

pub fn run(command: CacheCommand) -> Result<()> {
    signals::catch()?;
    match command {
        CacheCommand::List { json, cache } => {
            let inventory = cache.resolve()?.inventory()?;
            let text = if json {
                json::to_text(&inventory) + "\n"
            } else {
                table(&inventory)
            };
            output::stdout(text.as_bytes())?;
        }
        CacheCommand::Pull {
            names,
            mirror,
            cache,
        } => {
            let (cache, mirror) = (cache.resolve()?, mirror.resolve()?);
            for name in names {
                let pulled_as = nexus_image::pull(&name, &cache, mirror.as_ref())?;
                output::stdout(format!("{pulled_as}\n").as_bytes())?;
            }
        }
        CacheCommand::Prune { unused_for, cache } => {
            tell(&cache, |it| nexus_eval::prune(it, unused_for))?
        }
        CacheCommand::Clear(cache) => tell(&cache, |it| it.prune(&Unwanted::All))?,
        CacheCommand::Export {
            folder,
            names,
            cache,
        } => {
            let cache = cache.resolve()?;
            let images = cache.inventory()?.images;
            for pattern in &names {
                let mut labels = images.iter().flat_map(|it| &it.names);
                ensure!(
                    labels.any(|it| pattern.matches_image(it)),
                    "no image is listed as {}; see `nexus cache list`",
                    pattern.text
                );
            }
            let is_wanted =
                |label: &str| names.is_empty() || names.iter().any(|it| it.matches_image(label));
            let count = cache.export(&paths::expand_home(&folder), is_wanted)?;
            stderr::say(format_args!(
                "images exported to {}: {count}",
                folder.display()
            ));
        }
        CacheCommand::Import { path, cache } => {
            let count = cache.resolve()?.import(&paths::expand_home(&path));
            let count = count.with_context(|| format!("cannot import {}", path.display()))?;
            stderr::say(format_args!("images imported: {count}"));
        }
    }
    Ok(())
}

fn tell(flag: &CacheFlag, prune: impl FnOnce(&nexus_image::Cache) -> Result<Pruned>) -> Result<()> {
    let cache = flag.resolve()?;
    let folder = cache.path().display();
    let Pruned {
        removed,
        in_use,
        freed_bytes,
    } = prune(&cache).with_context(|| format!("cannot clean {folder}"))?;
    stderr::say(format_args!(
        "images in {folder}: {removed} removed, {in_use} in use and kept; {} freed",
        HumanBytes(freed_bytes)
    ));
    Ok(())
}

fn table(
    Inventory {
        images,
        layers,
        bytes,
    }: &Inventory,
) -> String {
    let mut text = String::new();
    let mut row = |[id, size, own, unused, name]: [&str; 5]| {
        let _ = writeln!(text, "{id:12}  {size:>10}  {own:>10}  {unused:>6}  {name}");
    };
    row(["ID", "SIZE", "UNSHARED", "UNUSED", "NAME"]);
    for image in images {
        let [size, own] = [image.bytes, image.own_bytes].map(|it| HumanBytes(it).to_string());
        let unused = match image.unused_seconds / 3600 {
            hours @ ..48 => format!("{hours}h"),
            hours => format!("{}d", hours / 24),
        };
        let mut name = image
            .names
            .first()
            .map(|it| one_line(it))
            .unwrap_or_default();
        if let more @ 1.. = image.names.len().saturating_sub(1) {
            name += &format!(" and {more} more");
        }
        row([&image.digest.hex()[..12], &size, &own, &unused, &name]);
    }
    text + &format!(
        "images: {}, layers: {layers}, in all: {}\n",
        images.len(),
        HumanBytes(*bytes)
    )
}
