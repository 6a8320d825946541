use std::fs;
use std::path::{Path, PathBuf};

/// From the top down.
const LAYERS: [&str; 14] = [
    "cli", "server", "protocol", "offline", "broker", "cluster", "shard", "state", "storage", "runtime", "timer",
    "client", "wire", "model",
];

fn sources(path: &Path) -> Vec<PathBuf> {
    match fs::read_dir(path) {
        Ok(entries) => entries.flat_map(|entry| sources(&entry.unwrap().path())).collect(),
        Err(_) if path.extension().is_some_and(|extension| extension != "rs") => Vec::new(),
        Err(_) => vec![path.with_extension("rs")],
    }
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
        for path in sources(&Path::new(env!("CARGO_MANIFEST_DIR")).join("src").join(layer)) {
            let text = fs::read_to_string(&path).unwrap();
            for forbidden in LAYERS[..depth].iter().chain(skipped) {
                assert!(!text.contains(&format!("crate::{forbidden}")), "{} imports {forbidden}", path.display());
            }
            assert!(layer == "runtime" || !text.contains("glommio::"), "{} names glommio", path.display());
        }
    }
}
