//! What a service runs, from its image and what its Compose file says over that.

use anyhow::{Result, ensure};
use nexus_environment::MAIN_SERVICE;
use nexus_image::{HealthTest, Image};

use super::compose::{Condition, Service};
use crate::health_check::Probe;
use crate::services::{Entry, Program, Stage};

/// Commands that only keep a container alive. Harbor gives `main` the first.
const IDLE_COMMANDS: [&[&str]; 3] = [
    &["sh", "-c", "sleep infinity"],
    &["sleep", "infinity"],
    &["tail", "-f", "/dev/null"],
];

pub fn program(service: &Service, image: &Image) -> Result<Program> {
    let (facts, is_main) = (&image.facts, service.name == MAIN_SERVICE);
    let entrypoint = service.entrypoint.as_ref().unwrap_or(&facts.entrypoint);
    let command = service.command.as_deref();
    let is_idle = command.map(|it| IDLE_COMMANDS.iter().any(|idle| it == *idle));
    let entry = if is_main && is_idle != Some(false) {
        Entry::Idle(entrypoint.clone())
    } else {
        // The image's command was meant for the image's entry point.
        let usual = service
            .entrypoint
            .as_ref()
            .map_or(&facts.command[..], |_| &[]);
        let words = [entrypoint, command.unwrap_or(usual)].concat();
        ensure!(
            !words.is_empty(),
            "service {} has no command, nor has its image",
            service.name
        );
        Entry::Words {
            words,
            restart: service.restart,
            has_open_input: service.has_open_input,
        }
    };
    let stage = |(name, condition): &(String, Condition)| {
        let stage = match condition {
            Condition::Started => Stage::Started,
            Condition::Healthy => Stage::Ready,
            Condition::Completed => Stage::Completed,
        };
        (name.clone(), stage)
    };
    let folder = service.workdir.as_ref().or(facts.workdir.as_ref());
    Ok(Program {
        service: service.name.clone(),
        entry,
        folder: folder.map_or("/".into(), Clone::clone),
        health: Probe::of(&merged(service.health.clone(), facts.health_test.clone())),
        needs: service.needs.iter().map(stage).collect(),
        has_ports: service.has_ports || facts.exposes_ports && is_idle != Some(true),
    })
}

fn merged(own: Option<HealthTest>, of_image: Option<HealthTest>) -> HealthTest {
    let (own, of_image) = (own.unwrap_or_default(), of_image.unwrap_or_default());
    let or = |own, of_image| if own == 0 { of_image } else { own };
    HealthTest {
        test: own.test.or(of_image.test),
        interval: or(own.interval, of_image.interval),
        timeout: or(own.timeout, of_image.timeout),
        start_period: or(own.start_period, of_image.start_period),
        retries: if own.retries == 0 {
            of_image.retries
        } else {
            own.retries
        },
    }
}
