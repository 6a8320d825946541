use std::collections::BTreeSet;
use std::fs;
use std::path::{Path, PathBuf};

/// From the top down.
const LAYERS: [&str; 14] = [
    "cli", "server", "protocol", "offline", "broker", "cluster", "shard", "state", "storage", "runtime", "timer",
    "client", "wire", "model",
];

fn src() -> PathBuf {
    Path::new(env!("CARGO_MANIFEST_DIR")).join("src")
}

fn entries(folder: &Path) -> impl Iterator<Item = PathBuf> + use<> {
    fs::read_dir(folder).unwrap().map(|entry| entry.unwrap().path())
}

fn module_name(path: &Path) -> String {
    path.file_stem().unwrap().to_str().unwrap().to_owned()
}

fn sources(path: &Path) -> Vec<PathBuf> {
    match path.extension() {
        _ if path.is_dir() => entries(path).flat_map(|entry| sources(&entry)).collect(),
        Some(extension) if extension != "rs" => Vec::new(),
        _ => vec![path.with_extension("rs")],
    }
}

fn assert_never_says(module: &Path, forbidden: &[String]) {
    for path in sources(module) {
        let text = fs::read_to_string(&path).unwrap();
        for words in forbidden {
            assert!(!text.contains(words), "{} says {words}", path.display());
        }
    }
}

#[test]
fn every_module_is_a_layer_and_names_the_others_plainly() {
    let modules: BTreeSet<_> = entries(&src()).map(|path| module_name(&path)).collect();
    assert_eq!(modules, LAYERS.into_iter().chain(["lib", "main"]).map(String::from).collect());
    assert_never_says(&src(), &["crate::{".into(), "super::super".into()]);
}

#[test]
fn imports_point_down_only() {
    for (depth, layer) in LAYERS.into_iter().enumerate() {
        let skipped: &[_] = match layer {
            "cli" | "client" => &[],
            "protocol" => &["offline", "cluster", "shard", "state", "storage", "client"],
            "state" => &["runtime", "client"],
            _ => &["client"],
        };
        let mut forbidden: Vec<_> = LAYERS[..depth].iter().chain(skipped).map(|it| format!("crate::{it}")).collect();
        forbidden.extend((layer != "runtime").then(|| "glommio::".into()));
        assert_never_says(&src().join(layer), &forbidden);
    }
}

#[test]
fn no_protocol_imports_another() {
    let protocols: Vec<_> = entries(&src().join("protocol")).filter(|path| path.is_dir()).collect();
    for own in &protocols {
        let others = protocols.iter().filter(|other| *other != own).map(|other| module_name(other));
        let forbidden = others.flat_map(|other| [format!("protocol::{other}"), format!("super::{other}")]);
        assert_never_says(own, &Vec::from_iter(forbidden));
    }
}
