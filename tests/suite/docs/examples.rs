//! Every example, and every TOML block in the docs, is a config that loads.

use std::fs;
use std::path::{Path, PathBuf};

use regex::Regex;
use tempfile::TempDir;

use crate::support::{root, run, tidegate};

pub fn files(folder: &str, extension: &str) -> Vec<PathBuf> {
    let paths = fs::read_dir(root().join(folder)).unwrap().map(|entry| entry.unwrap().path());
    let paths: Vec<_> =
        paths.filter(|path| path.extension().is_some_and(|own| own == extension)).collect();
    assert!(!paths.is_empty(), "no .{extension} in {folder}");
    paths
}

fn assert_loads(path: &Path) {
    let text = fs::read_to_string(path).unwrap();
    let mut command = tidegate();
    for variable in Regex::new(r"\$\{(\w+)\}").unwrap().captures_iter(&text) {
        command.env(&variable[1], format!("a-long-enough-value-for-{}", &variable[1]));
    }
    let output = run(command.args(["check", "-c"]).arg(path), "");
    assert!(output.status.success(), "{text}\n{}", String::from_utf8_lossy(&output.stderr));
}

#[test]
fn the_examples_load() {
    let examples = [
        files("config", "toml"),
        files("config/policies", "toml"),
        files("docker", "toml"),
        files("docker/kubernetes/proxy", "toml"),
        files("docker/kubernetes/decision-service", "toml"),
    ]
    .concat();
    // The tenants file is loaded by the example that names it.
    for path in examples.iter().filter(|path| !path.ends_with("tenants.toml")) {
        assert_loads(path);
    }
}

#[test]
fn the_toml_in_the_docs_loads() {
    let folder = TempDir::new().unwrap();
    for name in ["tenants.toml", "429.html", "429.json"] {
        fs::copy(root().join("config").join(name), folder.path().join(name)).unwrap();
    }
    let path = folder.path().join("block.toml");
    let pages = [files("docs", "md"), files(".", "md")].concat();
    let text: String = pages.iter().map(|page| fs::read_to_string(page).unwrap()).collect();
    let blocks: Vec<_> =
        text.split("```toml\n").skip(1).map(|rest| rest.split("```").next().unwrap()).collect();
    assert!(!blocks.is_empty());
    for block in blocks {
        if block.contains("[[test]]") {
            let tests = folder.path().join("tests.toml");
            fs::write(&tests, block).unwrap();
            fs::write(&path, "limits.login = { rate = '5/min', match.path = '/login' }").unwrap();
            let output = run(tidegate().arg("test").arg(tests).arg("-c").arg(&path), "");
            assert!(output.status.success(), "{block}\n{output:?}");
            continue;
        }
        let has_upstream = block.lines().any(|line| line.starts_with("upstream"));
        let upstream = if has_upstream { "" } else { "upstream = 'http://127.0.0.1:3000'\n" };
        fs::write(&path, [upstream, block].concat()).unwrap();
        assert_loads(&path);
    }
}
