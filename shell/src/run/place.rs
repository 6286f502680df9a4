//! The image and the working folder, which a flag or a request may name.

use std::path::{Path, PathBuf};
use std::sync::Arc;

use super::Settings;
use crate::failure::Failure;
use crate::image::{self, Cache};
use crate::paths;
use crate::sandbox::{self, Isolation};

pub enum Misplaced {
    /// What was asked for cannot work, for this reason.
    Asked(String),
    Host(Failure),
}

impl Settings {
    /// Refuses what cannot work on any machine, and loads the image. `dashes` goes before the
    /// names in a message, which are flags or a request's fields.
    pub fn place(
        &mut self,
        image: Option<&Path>,
        cache: &Cache,
        dashes: &str,
    ) -> Result<(), Misplaced> {
        let (policy, refuse) = (&self.policy, |cause| Err(Misplaced::Asked(cause)));
        let has_image = image.is_some() || policy.image.is_some();
        if let Some(flag) = image
            .map(|_| "--image")
            .or(policy.flag_that_needs_namespaces())
        {
            let name = flag.replacen("--", dashes, 1);
            if policy.isolation == Isolation::Landlock {
                return refuse(format!(
                    "{name} needs namespaces; use --isolation namespaces, or leave it out"
                ));
            }
            if policy.allow_all && !has_image {
                return refuse(format!(
                    "{name} cannot hold under --allow-all, which runs commands unconfined; add {dashes}image, or give narrower grants"
                ));
            }
        }
        if policy.workdir.as_deref() == Some(Path::new("/"))
            && (!has_image || self.workspace.is_some())
        {
            return refuse(format!(
                "{dashes}workdir: a workspace cannot cover /; give a folder, such as /app"
            ));
        }
        let Some(name) = image else { return Ok(()) };
        let image = image::load(name, cache, sandbox::image_owners())
            .map_err(|error| unloadable(name, &error, dashes))?;
        Arc::make_mut(&mut self.policy).image = Some(Arc::new(image));
        self.image_name = Some(name.to_owned());
        self.hide([cache.path()]);
        Ok(())
    }
}

fn unloadable(name: &Path, error: &anyhow::Error, dashes: &str) -> Misplaced {
    let what = format!("cannot unpack {} into the image cache", name.display());
    let cause = error.root_cause().downcast_ref();
    match cause.map(|cause| Failure::check_host(what, cause)) {
        Some(Err(fault)) => Misplaced::Host(fault),
        _ => Misplaced::Asked(format!("{dashes}image {}: {error:#}", name.display())),
    }
}

pub fn workdir(text: &str) -> Result<PathBuf, String> {
    let folder = paths::normalise(Path::new(text));
    if !folder.is_absolute()
        || ["/proc", "/dev", "/sys"]
            .iter()
            .any(|own| folder.starts_with(own))
    {
        return Err(
            "give an absolute path in the environment, such as /app, outside /proc, /dev and /sys"
                .to_owned(),
        );
    }
    Ok(folder)
}
