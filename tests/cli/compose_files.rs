//! How a Compose file is read: its variables, and all that it may not ask for.

use crate::compose::with_services;
use crate::prelude::*;
use crate::task::assert_errors;

#[test]
#[cfg_attr(lacks = "perl", ignore)]
fn it_gets_harbors_variables_and_the_tasks_and_only_granted_ones_of_the_host() {
    let lab = with_services(under_namespaces().next().unwrap());
    let lab = lab
        .env("FLAVOUR", "smoky")
        .env("SECRET", "mine")
        .env("OPENAI_API_KEY", KEY);
    let compose = "services:
  main:
    user: cook
    working_dir: /shelf
    env_file: [one.env, {path: absent.env, required: false}]
    environment:
      - OWN=$CPUS $MEMORY ${ENV_AGENT_LOGS_PATH} $CUP ${SIZE} $$5
      - HOST=${FLAVOUR}/${SECRET}/${OPENAI_API_KEY}/${SECRET:-none}
      - FLAVOUR
      - CUP=red
      - SECOND=2";
    let manifest = "[environment]\ncpus = 1\nmemory_mb = 512\nenv.CUP = 'blue'";
    lab.task(
        "tea",
        manifest,
        "echo $(id -un) $PWD $OWN $HOST $FLAVOUR $CUP $FIRST $SECOND",
        "true",
    )
    .compose("tea", compose)
    .write(
        "cases/tea/environment/.env",
        "\u{feff}SIZE=\"large\"\r\nFLAVOUR=plain\r\n",
    )
    .write("cases/tea/environment/one.env", "FIRST=$SIZE\nSECOND=1\n");
    let flags = ["--allow-env=FLAVOUR", "--allow-env=OPENAI_API_KEY"];
    assert_eq!(
        lab.printed_by_solution(&flags),
        "cook /shelf 1 512M /logs/agent blue large $5 smoky///none smoky blue large 2\n"
    );
    lab.solve(&flags).0.warns(&[
        "no value for SECRET",
        "--allow-env SECRET",
        "no value for OPENAI_API_KEY",
    ]);
}

#[test]
#[cfg_attr(lacks = "perl", ignore)]
fn it_gets_no_host_path_device_or_privilege_and_each_slip_is_named() {
    let lab = with_services(under_namespaces().next().unwrap());
    let flaws = [
        ("privileged: true", "no service gets a privilege"),
        ("cap_add: [SYS_ADMIN]", "`services.shop.cap_add`"),
        ("devices: [/dev/kvm]", "`services.shop.devices`"),
        (
            "deploy: {resources: {reservations: {devices: []}}}",
            "reservations.devices`",
        ),
        ("comand: serve", "`services.shop.comand`"),
        ("healthcheck: {tset: a}", "healthcheck.tset`"),
        ("network_mode: host", "not \"host\""),
        ("extra_hosts: ['a:host-gateway']", "needs an address"),
        (
            "networks: {default: {ipv4_address: 10.0.0.1}}",
            "ipv4_address",
        ),
        ("networks: [back]", "`networks` lacks \"back\""),
        ("volumes: ['/var/run/docker.sock:/a']", "outside the task"),
        ("volumes: ['../../tea:/a']", "outside the task"),
        ("volumes: ['~/.ssh:/a']", "outside the task"),
        ("volumes: ['./out:/a']", "leaves the task"),
        ("volumes: ['data:/a']", "a path begins with ./"),
        ("volumes: ['.:/proc/a']", "nothing can be mounted"),
        (
            "volumes: ['$HOST_VERIFIER_LOGS_PATH:/a']",
            "only the tests may write",
        ),
        ("env_file: /etc/passwd", "outside the task"),
        ("env_file: out/passwd", "behind a link"),
        ("build: /etc", "outside the task"),
        ("build: {context: ., ssh: [a]}", "`ssh`"),
        ("hostname: \"a\\n1.1.1.1 b\"", "cannot be a host's name"),
        ("depends_on: [ghost]", "no such service"),
        ("network_mode: 'service:shop'", "wait for each other: shop"),
        ("mem_limit: lots", "services.shop.mem_limit: give a size"),
        ("restart: often", "restart may be"),
        ("command: echo ${TEA", "closing brace"),
        ("command: echo ${TEA:?}", "--allow-env TEA"),
        ("user: ghost", "service shop: the image's /etc/passwd lacks"),
        ("image: ''", "neither `image` nor `build`"),
    ];
    let ids = Vec::from_iter((0..flaws.len()).map(|it| it.to_string()));
    for (id, (setting, _)) in ids.iter().zip(flaws) {
        lab.task(id, "", "", "true").compose(
            id,
            &format!("services:\n  shop:\n    <<: *tea\n    {setting}"),
        );
        std::os::unix::fs::symlink("/etc", lab.path(format!("cases/{id}/environment/out")))
            .unwrap();
    }
    lab.task(
        "hook",
        "verifier.collect = [{ service = 'shop', command = 'true' }]",
        "",
        "true",
    );
    lab.task("void", "", "", "true")
        .write("cases/void/environment/docker-compose.yaml", "");
    let mut expected = Vec::from_iter(
        ids.iter()
            .zip(flaws)
            .map(|(id, (_, cause))| (id.as_str(), cause)),
    );
    expected.push(("hook", "names the service \"shop\""));
    expected.push(("void", "it is empty"));
    assert_errors(&lab.solve(&[]).1, &expected);
}

#[test]
#[cfg_attr(lacks = "perl", ignore)]
fn the_keys_that_have_no_effect_are_accepted_and_a_misnamed_file_is_pointed_out() {
    let compose = "version: 3.8
name: tea
services:
  shop:
    <<: *tea
    x-note: a
    environment: [JAM=fig]
    init: true
    labels: {a: b}
    logging: {driver: json-file, options: {max-size: 1m}}
    platform: linux/amd64
    pull_policy: never
    shm_size: 1gb
    stop_signal: SIGINT
    stop_grace_period: 1s
    mem_reservation: 1g
    memswap_limit: -1
    deploy: {resources: {reservations: {cpus: 1, memory: 1G}}}
    healthcheck: {test: 'true', start_interval: 1s}
    volumes: [{type: tmpfs, target: /a, tmpfs: {size: 1m}}, {type: bind, source: ., target: /b, bind: {create_host_path: true}, consistency: cached}]
  main: {depends_on: {shop: {condition: service_healthy, restart: true}}}
networks: {default: {driver: bridge, name: net, attachable: true, labels: [a]}}
volumes: {data: {driver: local, name: data, labels: [a]}}";
    let lab = with_services(under_namespaces().next().unwrap());
    lab.task("tea", "", "ask shop", "true")
        .compose("tea", compose);
    assert_eq!(lab.printed_by_solution(&[]), "fig,");
    lab.sh("cd cases/tea/environment; mv docker-compose.yaml docker-compose.yml");
    lab.solve(&[]).0.warns(&["docker-compose.yml is ignored"]);
}
