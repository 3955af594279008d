//! No two modules import each other in a cycle.
//!
//! An import counts against the module that defines the item, however many re-exports lie between.
//! A module may use its ancestors' items and they its own, so only siblings can form a cycle; an
//! import from anywhere inside one sibling counts as that sibling's.

use std::collections::{BTreeMap, BTreeSet};
use std::fs;
use std::path::Path;

/// The crates that are checked.
const CRATES: [&str; 6] = [
    "sandboxes",
    "agent",
    "remote",
    "cli",
    "engine",
    "policy-lang",
];

/// A path from the crate's root, such as `["pipeline", "permit", "Permit"]`.
type ItemPath = Vec<String>;

/// Each module, and the absolute paths that its source mentions.
#[derive(Default)]
struct Crate(BTreeMap<ItemPath, Vec<ItemPath>>);

impl Crate {
    fn read(root: &Path) -> Self {
        let mut sources = BTreeMap::new();
        collect(root, &[], &mut sources);
        Self::of(&sources)
    }

    fn of(sources: &BTreeMap<ItemPath, String>) -> Self {
        let absolute = |module: &ItemPath, path: ItemPath| {
            let is_child = sources.contains_key(&[module, &path[..1]].concat());
            if !is_child && !["crate", "self", "super"].contains(&path[0].as_str()) {
                return None;
            }
            let mut full = module.clone();
            for name in path {
                match name.as_str() {
                    "crate" => full.clear(),
                    "super" => _ = full.pop(),
                    "self" => {}
                    _ => full.push(name),
                }
            }
            Some(full)
        };
        let modules = sources.iter().map(|(module, text)| {
            let paths = paths_in(text).into_iter();
            (
                module.clone(),
                paths.filter_map(|path| absolute(module, path)).collect(),
            )
        });
        Self(modules.collect())
    }

    /// The module that defines `path`.
    fn owner(&self, path: &[String]) -> ItemPath {
        let (mut path, mut followed) = (path, Vec::new());
        loop {
            let is_module = |length: &usize| self.0.contains_key(&path[..*length]);
            let (module, rest) = path.split_at((0..=path.len()).rfind(is_module).unwrap());
            // Only a module with children re-exports.
            let has_children = self
                .0
                .keys()
                .any(|other| other.len() > module.len() && other.starts_with(module));
            let is_source = |other: &&ItemPath| {
                other.last() == rest.first()
                    && other[..other.len() - 1] != *module
                    && !followed.contains(other)
            };
            match self.0[module]
                .iter()
                .find(is_source)
                .filter(|_| has_children)
            {
                Some(source) => followed.push(source),
                None => return module.to_vec(),
            }
            path = followed[followed.len() - 1];
        }
    }

    /// Each import between siblings that lies on a cycle, with an item that causes it.
    fn cycles(&self) -> Vec<String> {
        let mut edges = BTreeMap::new();
        for (module, paths) in &self.0 {
            for path in paths {
                let owner = self.owner(path);
                if let Some(fork) = module.iter().zip(&owner).position(|(a, b)| a != b) {
                    let edge = (module[..=fork].join("::"), owner[..=fork].join("::"));
                    edges.insert(
                        edge,
                        format!("{} uses {}", module.join("::"), path.join("::")),
                    );
                }
            }
        }
        let leads_back = |(from, to): &(String, String)| {
            let (mut seen, mut next) = (BTreeSet::new(), vec![to]);
            while let Some(at) = next.pop() {
                let onward = edges.keys().filter(|(a, b)| a == at && seen.insert(b));
                next.extend(onward.map(|(_, b)| b));
            }
            seen.contains(from)
        };
        let cyclic = edges.iter().filter(|(edge, _)| leads_back(edge));
        cyclic
            .map(|((from, to), why)| format!("{from} → {to}: {why}"))
            .collect()
    }
}

/// Reads the modules under `folder`, leaving out tests.
fn collect(folder: &Path, module: &[String], sources: &mut BTreeMap<ItemPath, String>) {
    for entry in fs::read_dir(folder).unwrap() {
        let path = entry.unwrap().path();
        let name = path.file_stem().unwrap().to_str().unwrap();
        let inner = match name {
            "tests" => continue,
            "mod" | "lib" | "main" => module.to_vec(),
            _ => [module, &[name.to_owned()]].concat(),
        };
        if path.is_dir() {
            collect(&path, &inner, sources);
        } else if path.extension().is_some_and(|ending| ending == "rs") {
            sources.insert(inner, fs::read_to_string(path).unwrap());
        }
    }
}

/// Every `a::b` in formatted source, with `a::{b, c}` spelled out. Comments and tests are left out.
fn paths_in(source: &str) -> Vec<ItemPath> {
    let code = source.split("#[cfg(test)]\nmod tests {").next().unwrap();
    let lines = code
        .lines()
        .filter(|line| !line.trim_start().starts_with("//"));
    let code = lines.collect::<Vec<_>>().join("\n").replace("::", "∷");
    let (mut paths, mut groups, mut word) = (Vec::new(), Vec::<String>::new(), String::new());
    for next in code.chars() {
        if next.is_alphanumeric() || matches!(next, '_' | '∷') {
            word.push(next);
            continue;
        }
        let path = groups.concat() + &word;
        match next {
            '{' if word.ends_with('∷') => groups.push(word.clone()),
            _ if !word.is_empty() && path.contains('∷') => {
                paths.push(path.split('∷').map(String::from).collect());
            }
            _ => {}
        }
        if next == '}' {
            groups.pop();
        }
        word.clear();
    }
    paths
}

#[test]
fn no_sibling_modules_import_each_other_in_a_cycle() {
    let in_crate = |name: &str| {
        let root = Path::new(env!("CARGO_MANIFEST_DIR")).join(name).join("src");
        let found = Crate::read(&root);
        assert!(
            found.0.values().flatten().count() > 20,
            "{name} was not read"
        );
        found
            .cycles()
            .iter()
            .map(|edge| format!("{name}: {edge}\n"))
            .collect::<String>()
    };
    let cycles = CRATES.map(in_crate).concat();
    assert!(cycles.is_empty(), "these imports lie on a cycle:\n{cycles}");
}

#[test]
fn a_cycle_is_found_through_re_exports_and_at_any_depth() {
    let cycles = |last: &str| {
        let sources = [
            ("", "pub use outer::{A, b::B};\n"),
            ("outer", "pub use self::a::A;\n"),
            ("outer/a", "use crate::{B, Other};\n"),
            ("outer/b", "// super::a::A\n"),
            ("outer/b/deep", last),
        ];
        let module = |name: &str| name.split_terminator('/').map(String::from).collect();
        let sources = sources.map(|(name, text)| (module(name), text.to_owned()));
        Crate::of(&sources.into()).cycles()
    };
    assert_eq!(cycles("use super::B;\n"), [""; 0]);
    assert_eq!(
        cycles("fn f() { crate::A::new() }\n"),
        [
            "outer::a → outer::b: outer::a uses B",
            "outer::b → outer::a: outer::b::deep uses A::new"
        ]
    );
}
