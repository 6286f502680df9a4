//! What a folder of a task defines: the images of its containers, and its Compose file.

use std::collections::BTreeMap;
use std::time::Duration;

use anyhow::{Context, Result};
use nexus_base::{Folder, Listing, fingerprint};
use nexus_contract::json;
use nexus_environment::MAIN_SERVICE;
use nexus_image::Build;

use super::compose::{Compose, MAIN_IMAGE, Service};
use super::layout::ENVIRONMENT_FOLDER;
use super::manifest::EnvironmentTable;
use crate::health_check::Seconds;

#[derive(Clone)]
pub struct Definition {
    /// That of `main`.
    pub image: ImageSource,
    pub sidecar_images: BTreeMap<String, ImageSource>,
    pub compose: Option<Compose>,
    /// A folder of the task whose files are put in the working folder.
    pub upload: Option<String>,
    /// Whether it is a separate verifier's own.
    pub holds_tests: bool,
}

/// Where an image comes from: a name to pull, a build, or both.
#[derive(Clone, PartialEq)]
pub struct ImageSource {
    pub name: Option<String>,
    pub build: Option<Build>,
    pub timeout: Duration,
}

impl Definition {
    /// `None` if it gives `main` neither a name nor a Dockerfile.
    pub(super) fn find(
        task: &Folder,
        folder: &str,
        table: Option<&EnvironmentTable>,
    ) -> Result<Option<Self>> {
        let variables = table.map(EnvironmentTable::compose_variables).transpose()?;
        let compose = Compose::read(task, folder, variables.unwrap_or_default())?;
        let timeout = table.and_then(|table| table.build_timeout_sec);
        let timeout = timeout.unwrap_or(Seconds::of::<600>()).0;
        let services = compose.as_ref().map_or(&[][..], |it| &it.services);
        let main = services.first();

        let build = main.and_then(|it| it.build.clone());
        let build = build.or(Some(Build::of(folder)).filter(|it| task.has(&it.dockerfile)));
        let prebuilt = table
            .and_then(|table| table.docker_image.clone())
            .filter(|it| !it.is_empty());
        // Beside a build, and with nothing prebuilt, `image` only names what is built.
        let is_pulled =
            |name: &String| name != MAIN_IMAGE && (prebuilt.is_some() || build.is_none());
        let name = main
            .and_then(|it| it.image.clone())
            .filter(is_pulled)
            .or(prebuilt);
        if name.is_none() && build.is_none() {
            return Ok(None);
        }
        let image = ImageSource {
            name,
            build,
            timeout,
        };

        let source = |service: &Service| {
            let name = service.image.as_ref();
            let builder = services
                .iter()
                .find(|it| it.build.is_some() && it.image.as_ref() == name);
            let is_mains = name.is_some_and(|it| it == MAIN_IMAGE)
                || name.is_some() && name == main?.image.as_ref();
            Some(
                match service
                    .build
                    .as_ref()
                    .or(name.and(builder).and_then(|it| it.build.as_ref()))
                {
                    Some(build) => ImageSource {
                        name: None,
                        build: Some(build.clone()),
                        timeout,
                    },
                    None if is_mains => image.clone(),
                    None => ImageSource {
                        name: Some(name?.clone()),
                        build: None,
                        timeout,
                    },
                },
            )
        };
        let sidecars = services.iter().skip(1).map(|service| {
            let lacking = || format!("service {} has neither `image` nor `build`", service.name);
            Ok((service.name.clone(), source(service).with_context(lacking)?))
        });
        let holds_tests = folder != ENVIRONMENT_FOLDER;
        let uploads =
            !holds_tests && image.build.is_none() && compose.is_none() && task.has(folder);
        Ok(Some(Self {
            sidecar_images: sidecars.collect::<Result<_>>()?,
            upload: uploads.then(|| folder.to_owned()),
            image,
            compose,
            holds_tests,
        }))
    }

    /// Each service's image, with that of `main` first.
    pub fn images(&self) -> impl Iterator<Item = (&str, &ImageSource)> {
        let sidecars = self
            .sidecar_images
            .iter()
            .map(|(name, image)| (name.as_str(), image));
        [(MAIN_SERVICE, &self.image)].into_iter().chain(sidecars)
    }
}

impl ImageSource {
    /// Changes with anything of the task's that goes into the image.
    pub fn key(&self, files: &Listing) -> String {
        let paths = self
            .build
            .iter()
            .flat_map(|it| [it.context.as_str(), &it.dockerfile]);
        let files = files.within(&Vec::from_iter(paths)).digest();
        let mut text = json::to_text(&(&self.name, files, std::env::consts::ARCH));
        if let Some(build) = self
            .build
            .as_ref()
            .filter(|it| **it != Build::of(&it.context))
        {
            text += &json::to_text(&(
                &build.context,
                &build.dockerfile,
                &build.arguments,
                &build.target,
            ));
        }
        fingerprint::<16>(&text)
    }
}
