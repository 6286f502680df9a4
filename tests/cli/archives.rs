//! What real tools put in an archive, beside one plain image.

use crate::image::{Image, Layer, digest};
use crate::prelude::*;

fn architecture() -> Value {
    Image::of([]).config["architecture"].clone()
}

fn with(mut entry: Value, more: Value) -> Value {
    for (key, value) in more.as_object().unwrap() {
        entry[key] = value.clone();
    }
    entry
}

fn blob(lab: &Lab, kind: &str, content: Value) -> Value {
    let bytes = content.to_string().into_bytes();
    lab.write(
        &format!("image/blobs/{}", digest(&bytes).replace(':', "/")),
        &bytes,
    );
    json!({ "mediaType": kind, "digest": digest(&bytes), "size": bytes.len() })
}

fn image(lab: &Lab, jam: &str, variant: Option<&str>) -> Value {
    let entry = Image::of([Layer::default().file("jam", jam)]).write_blobs(lab, "image");
    let platform = json!({ "os": "linux", "architecture": architecture(), "variant": variant });
    with(entry, json!({ "platform": platform }))
}

fn jam_in(lab: &Lab, name: &str, entries: Value) -> String {
    lab.write(
        "image/index.json",
        json!({ "manifests": entries }).to_string(),
    );
    lab.commands(&["--image", name], &["cat /jam"]).remove(0)
}

#[test]
fn signatures_and_attestations_are_no_images() {
    let lab = under_namespaces().next().unwrap();
    let plum = image(&lab, "plum", None);
    let artifact = |config: &str, layer: &str, more: Value| {
        let parts = json!({ "config": blob(&lab, config, json!({})), "layers": [blob(&lab, layer, json!(1))] });
        blob(
            &lab,
            "application/vnd.oci.image.manifest.v1+json",
            with(parts, more),
        )
    };
    let usual = "application/vnd.oci.image.config.v1+json";
    let entries = json!([
        artifact(usual, "application/vnd.dev.cosign.simplesigning.v1+json", json!({})),
        artifact("application/vnd.oci.empty.v1+json", "application/x-tar", json!({})),
        artifact(usual, "application/x-tar", json!({ "subject": plum })),
        { "digest": digest(b"absent"), "size": 1, "annotations": { "io.containerd.manifest.subject": plum["digest"] } },
        plum,
    ]);
    assert_eq!(jam_in(&lab, "image", entries), "plum");
}

#[test]
fn the_oldest_variant_that_is_there_is_taken() {
    let lab = under_namespaces().next().unwrap();
    let [plain, second, third] =
        [None, Some("v2"), Some("v3")].map(|it| image(&lab, it.unwrap_or("v1"), it));
    let nested = |entries: Value| {
        json!([blob(
            &lab,
            "application/vnd.oci.image.index.v1+json",
            json!({ "manifests": entries })
        )])
    };
    assert_eq!(jam_in(&lab, "image", json!([third, plain, second])), "v1");
    assert_eq!(jam_in(&lab, "image", nested(json!([third, plain]))), "v1");
    let unsaved = with(plain, json!({ "digest": digest(b"absent") }));
    assert_eq!(
        jam_in(&lab, "image", nested(json!([unsaved, third, second]))),
        "v2"
    );
}

#[test]
fn a_save_by_digest_has_no_name_or_no_index() {
    let lab = under_namespaces().next().unwrap();
    let [plum, fig] = ["plum", "fig"].map(|jam| image(&lab, jam, None));
    let (name, both) = (
        format!("image@{}", fig["digest"].as_str().unwrap()),
        json!([plum, fig]),
    );
    assert_eq!(jam_in(&lab, &name, both), "fig");
    lab.run(&["--image=image"], &Agent::react()).fails(
        "INVALID_REQUEST",
        &["several images", fig["digest"].as_str().unwrap()],
    );

    let path = |entry: &Value| {
        format!(
            "blobs/{}",
            entry["digest"].as_str().unwrap().replace(':', "/")
        )
    };
    let manifest: Value =
        serde_json::from_str(&lab.read(format!("image/{}", path(&plum)))).unwrap();
    let layers = Vec::from_iter(manifest["layers"].as_array().unwrap().iter().map(path));
    let saved =
        json!([{ "Config": path(&manifest["config"]), "RepoTags": null, "Layers": layers }]);
    lab.write("image/manifest.json", saved.to_string());
    assert_eq!(jam_in(&lab, "image", Value::Null), "plum");
}

/// GNU tar's four forms of a file with holes, and one in which they are zeros.
pub fn sparse_layers(lab: &Lab) -> [Layer; 5] {
    let forms = [
        "gnu -S",
        "pax --sparse-version=0.0",
        "pax --sparse-version=0.1",
        "pax -S",
        "pax",
    ];
    let mut numbers = 0..;
    forms.map(|form| {
        let name = format!("disk-{}", numbers.next().unwrap());
        lab.sh(&format!(
            "truncate -s 4M {name}; echo plum >> {name}; truncate -s 9M {name}; tar --owner=1000 --format={form} -cf layer.tar {name}"
        ));
        Layer(std::fs::read(lab.path("layer.tar")).unwrap())
    })
}

#[test]
fn a_sparse_file_keeps_its_name_its_contents_and_its_holes() {
    let lab = under_namespaces().next().unwrap();
    Image::of(
        sparse_layers(&lab)
            .into_iter()
            .chain([Layer::default().programs(&["cmp"])]),
    )
    .write(&lab, "image");
    let original = lab.path("disk-0").display().to_string();
    let line = format!(
        "for it in /disk-*; do cmp $it {original} && test $(stat -c %b $it) -lt 999 && echo $it; done; ls -d /GNU* 2>&- || true"
    );
    assert_eq!(
        lab.commands(&["--image=image", "--allow-read=disk-0"], &[&line]),
        ["/disk-0\n/disk-1\n/disk-2\n/disk-3\n/disk-4\n"]
    );
}
