use std::fs;

use serde_json::json;
use tempfile::TempDir;

use super::*;
use crate::Tool;

const MANIFEST: &str = r#"name = "count"
description = """
Compte les mots
d'un fichier, déjà"""
module = "m.wasm"

[input_schema]
type = "object"
required = ["file"]
properties.file.type = "string"
"#;

/// `(module (memory (export "memory") 1) (func (export "_start")))`
const MODULE: &[u8] = b"\0asm\x01\0\0\0\x01\x04\x01\x60\0\0\x03\x02\x01\0\x05\x03\x01\0\x01\
    \x07\x13\x02\x06memory\x02\0\x06_start\0\0\x0a\x04\x01\x02\0\x0b";

fn source(manifest: &str, module: &[u8]) -> TempDir {
    let folder = TempDir::new().unwrap();
    fs::write(folder.path().join(Manifest::FILE), manifest).unwrap();
    fs::write(folder.path().join("m.wasm"), module).unwrap();
    folder
}

fn installed() -> (TempDir, Store, Plugin) {
    let data = TempDir::new().unwrap();
    let store = Store::new(data.path());
    let plugin = store.add(source(MANIFEST, MODULE).path()).unwrap();
    (data, store, plugin)
}

#[test]
fn a_manifest_saved_on_windows_reads_the_same() {
    let saved = format!("\u{feff}{}", MANIFEST.replace('\n', "\r\n"));
    let clean = Manifest::parse(MANIFEST.as_bytes()).unwrap();
    assert_eq!(Manifest::parse(saved.as_bytes()), Ok(clean));
}

#[test]
fn a_broken_manifest_is_refused_with_its_cause() {
    let needs = |text| format!("[needs]\n{text}\n[input_schema]");
    for (from, to, cause) in [
        ("name =", "nme =", "unknown field `nme`"),
        ("\"count\"", "count", "line 1"),
        ("\"count\"", "\"../count\"", "cannot be a plugin's name"),
        ("m.wasm", "../m.wasm", "inside the plugin's folder"),
        ("m.wasm", "/m.wasm", "inside the plugin's folder"),
        ("\"object\"", "\"array\"", "type = \"object\""),
        (
            "\"string\"",
            "\"text\"",
            "input_schema.properties.file.type",
        ),
        (
            "type = \"string\"",
            "\"$ref\" = \"other.json\"",
            "other.json",
        ),
        (
            "[input_schema]",
            &needs("net = ['https://a.test/']"),
            "is a URL",
        ),
        (
            "[input_schema]",
            &needs("env = ['A\" } allow Bash #']"),
            "a quote",
        ),
        (
            "[input_schema]",
            &needs("read = [\"./a\\n\"]"),
            "hidden character",
        ),
    ] {
        let error = Manifest::parse(MANIFEST.replace(from, to).as_bytes()).unwrap_err();
        assert!(error.contains(cause), "{to}: {error}");
    }
}

#[test]
fn needs_become_a_rule() {
    let rule = |needs| {
        let manifest = Manifest::parse(format!("{MANIFEST}[needs]\n{needs}").as_bytes());
        manifest.unwrap().suggested_rule()
    };
    assert_eq!(rule(""), "allow plugin__count in readonly\n");
    assert_eq!(
        rule("from = 'workspace'\nnet = ['a.test', 'b.test:443']"),
        "sandbox plugin_count from workspace {\n    net \"a.test\", \"b.test:443\"\n}\n\
         allow plugin__count in plugin_count\n"
    );
}

#[test]
fn a_failed_add_leaves_the_old_plugin_and_a_good_one_replaces_it() {
    let (data, store, old) = installed();
    let error = store
        .add(source(MANIFEST, &MODULE[..20]).path())
        .unwrap_err();
    assert!(error.to_string().contains("m.wasm: not valid"), "{error}");
    assert_eq!(old.module().unwrap(), MODULE);

    let changed = [MODULE, b"\0\x02\x01x"].concat();
    let new = store.add(source(MANIFEST, &changed).path()).unwrap();
    assert_ne!(new.digest, old.digest);
    assert_eq!(store.list()[0].as_ref().unwrap().digest, new.digest);
    assert_eq!(
        fs::read_dir(data.path().join("plugins")).unwrap().count(),
        1
    );
}

#[test]
fn a_changed_module_is_refused_though_its_compiled_code_is_at_hand() {
    let (_data, _, plugin) = installed();
    plugin.load().unwrap();
    fs::write(plugin.module_path(), [MODULE, b"\0\x02\x01x"].concat()).unwrap();
    let problem = plugin.load().unwrap_err().problem;
    assert!(matches!(problem, Problem::Changed(_)), "{problem}");
}

#[test]
fn a_broken_record_is_named_and_can_be_removed() {
    let (data, store, _) = installed();
    fs::write(data.path().join("plugins/count/plugin.json"), "{").unwrap();
    let error = store.list().remove(0).unwrap_err().to_string();
    assert!(error.contains("count/plugin.json"), "{error}");
    assert!(!store.remove(".").unwrap() && !store.remove("other").unwrap());
    assert!(store.remove("count").unwrap());
    assert_eq!(
        fs::read_dir(data.path().join("plugins")).unwrap().count(),
        0
    );
}

#[test]
fn input_is_held_to_the_schema() {
    let tool = PluginTool::new(installed().2);
    let check = |input| tool.validate(&input).map_err(|error| error.to_string());
    assert_eq!(check(json!({"file": "a"})), Ok(()));
    assert_eq!(
        check(json!({})).unwrap_err(),
        r#""file" is a required property"#
    );
    assert_eq!(
        check(json!({"file": 1})).unwrap_err(),
        r#"file: value is not of type "string""#
    );
}
