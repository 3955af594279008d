//! Each row is a grant, the facts about an object, an effect and the answer. No file exists.

use std::path::Path;
use std::sync::Arc;

use toolgate_policy::grant::{Base, PathPattern};
use toolgate_policy::{Access, Grant, Places, Policy, Sources};

use super::change::step;
use super::*;
use crate::content::{Vetting, Writing};
use crate::fault::Cause;
use crate::fs::facts::{Alias, ChildMove, Effect, Inode, Object, Operation, Place, Plan, Step};
use crate::observer::Fate;
use crate::protection::{Extent, Protection};
use crate::scratch::shared::Owner;
use crate::sys::Kind;

fn grant(base: Base) -> Grant {
    let places = Places {
        workspace: "/h/w".into(),
        home: "/h".into(),
    };
    let policy = Policy::load(&Sources::single(r#"deny read "./certs""#, places.clone())).unwrap();
    let mut grant = Grant::builtin(
        base,
        Arc::new(places),
        Arc::clone(&policy.readonly().denials),
    );
    grant
        .write
        .push(PathPattern::exact(Path::new("/h/w/.env.test")));
    grant
}

fn at(path: &str, place: Place) -> Object {
    Object::plain(Path::new(path), Kind::File, place)
}

/// A file that exists in the workspace.
fn file(name: &str) -> Object {
    let inode = Inode {
        kind: Kind::File,
        is_empty: false,
        is_public: true,
        protected_link: None,
    };
    Object {
        inode: Some(inode),
        ..at(&format!("/h/w/{name}"), Place::Project)
    }
}

fn protected(object: Object, extent: Extent) -> Object {
    let protection = Protection {
        path: object.path.clone(),
        extent,
        why: "a reason",
    };
    Object {
        protections: vec![protection],
        ..object
    }
}

fn aliased(object: Object, path: &str, applies_deny_rules: bool) -> Object {
    Object {
        aliases: vec![Alias {
            path: path.into(),
            applies_deny_rules,
        }],
        ..object
    }
}

fn vetted(object: Object, writing: Writing, is_inert: bool) -> Object {
    Object {
        vetting: Some(Vetting {
            why: "a reason",
            writing,
        }),
        is_inert,
        ..object
    }
}

fn moved_to(to: Object) -> Effect {
    Effect::MoveWithParent(Box::new(ChildMove {
        to,
        is_in_whole_repository: false,
        dir_leads_to_protected: false,
        keeps_filter: false,
    }))
}

fn answer(base: Base, object: Object, effect: Effect) -> &'static str {
    match step(&grant(base), &Step { object, effect }).map_err(|refused| refused.cause) {
        Ok(_) => "go",
        Err(Cause::Rule(_)) => "denied",
        Err(Cause::Protected(_)) => "protected",
        Err(Cause::Never(_)) => "never",
        Err(Cause::Ungranted(_)) => "ungranted",
    }
}

#[test]
#[rustfmt::skip]
fn each_place_gives_what_its_base_allows() {
    let system = Object { is_system: true, ..at("/usr/a", Place::Elsewhere) };
    // Reading, then writing in `readonly` and in `workspace`.
    for (object, expected) in [
        (file("a"), ["go", "ungranted", "go"]),
        (file(".env"), ["protected"; 3]),
        (file(".env.test"), ["go"; 3]),
        (file(".envrc"), ["go", "protected", "protected"]),
        (file("certs/a"), ["denied"; 3]),
        (file(".toolgate/policy"), ["go", "never", "never"]),
        (file(".toolgate-undo-0-1/a"), ["never"; 3]),
        (file("node_modules/a/.envrc"), ["go", "ungranted", "go"]),
        (system, ["go", "ungranted", "ungranted"]),
        (at("/h/notes", Place::Elsewhere), ["ungranted"; 3]),
        (at("/tmp/t/.env", Place::Temp), ["go"; 3]),
        (at("/tmp/o/a", Place::Output), ["go", "never", "never"]),
        (at("/h/.cache/toolgate/w/a", Place::Cache), ["go", "ungranted", "go"]),
        (at("/h/.local/state/toolgate/a", Place::Private), ["never"; 3]),
        (at("/tmp/a", Place::Shared(Owner::OtherProgram)), ["ungranted"; 3]),
        (at("/tmp/a/.envrc", Place::Shared(Owner::Workspace)), ["go", "ungranted", "go"]),
        (at("/tmp/.envrc", Place::Shared(Owner::Nobody)), ["go", "protected", "protected"]),
    ] {
        let asked = [(Base::Readonly, Effect::Read), (Base::Readonly, Effect::Open), (Base::Workspace, Effect::Open)];
        assert_eq!(asked.map(|(base, effect)| answer(base, object.clone(), effect)), expected, "{:?}", object.path);
    }
}

#[test]
#[rustfmt::skip]
fn each_fact_stops_the_effects_that_it_bears_on() {
    use Effect::*;
    let link = |object| Object { kind: Kind::Symlink, inode: None, ..object };
    let unreadable_above = |name| Object { unreadable: Some("/h/w/d".into()), ..file(name) };
    for (row, (object, effect, expected)) in [
        (aliased(file("values"), "/h/w/.env", false), Read, "protected"),
        (aliased(file("a"), "/h/w/certs/a", true), Read, "denied"),
        (aliased(at("/tmp/t/.envrc", Place::Temp), "/h/w/link/.envrc", false), Open, "protected"),
        (aliased(at("/tmp/t/.envrc", Place::Temp), "/h/w/link/.envrc", false), Expose, "protected"),
        (aliased(at("/tmp/t/a", Place::Temp), "/h/w/link/a", false), Expose, "go"),
        (protected(file("a"), Extent::Tree(Access::Write)), Read, "go"),
        (protected(file("a"), Extent::Tree(Access::Write)), SetMetadata, "protected"),
        (protected(file("a"), Extent::Name), SetMetadata, "go"),
        (protected(file("a"), Extent::Name), Remove, "protected"),
        (protected(file("a"), Extent::Name), Create, "protected"),
        (protected(file("a"), Extent::Name), moved_to(file("b")), "protected"),
        (link(Object { leads_to_protected: true, ..file(".vscode") }), Create, "protected"),
        (Object { holds_sandbox_root: true, ..file("a") }, MoveAway, "never"),
        (Object { has_credentials: true, ..file(".npmrc") }, Link, "protected"),
        (Object { has_credentials: true, ..file("d/.npmrc") }, moved_to(file("e/.npmrc")), "protected"),
        (unreadable_above("a"), Open, "never"),
        (unreadable_above("d"), SetMetadata, "go"),
        (vetted(file(".git/config"), Writing::ByRename, false), Open, "protected"),
        (vetted(file(".git/config"), Writing::ByRename, false), Store(Ok(())), "go"),
        (vetted(file(".git/config"), Writing::ByRename, false), Store(Err(Cause::protected(""))), "protected"),
        (vetted(file(".git/config"), Writing::ByRename, false), Remove, "protected"),
        (vetted(file("d/.git/config"), Writing::ByRename, true), Remove, "go"),
        (vetted(file("d/.git/config"), Writing::ByRename, true), Rewrite, "protected"),
        (vetted(file(".git/config.lock"), Writing::Lock, true), Open, "protected"),
        (file("d/config"), moved_to(vetted(file("e/config"), Writing::ByRename, false)), "protected"),
        (file("d/.env"), moved_to(file("e/.env")), "go"),
        (file("d/.env"), moved_to(at("/tmp/t/.env", Place::Temp)), "protected"),
        (file("d/tasks.json"), moved_to(file(".vscode/tasks.json")), "protected"),
        (at("/dev/null", Place::Device), Remove, "ungranted"),
    ].into_iter().enumerate() {
        assert_eq!(answer(Base::Workspace, object, effect), expected, "row {row}");
    }
}

#[test]
fn what_leaves_for_scratch_space_counts_as_overwritten() {
    let fates = |to: Object| {
        let mut plan = Plan::new(&to.path, Operation::StoreOnly);
        plan.add(file("a"), Effect::MoveAway);
        plan.add(to, Effect::Create);
        let (_, touches) = change(&grant(Base::Workspace), plan).unwrap().into_parts();
        touches
            .into_iter()
            .map(|touch| touch.fate)
            .collect::<Vec<_>>()
    };
    assert_eq!(fates(file("b")), [Fate::Kept, Fate::Unlinked]);
    assert_eq!(
        fates(at("/h/w/b", Place::Project)),
        [Fate::Kept, Fate::Absent]
    );
    assert_eq!(fates(at("/tmp/t/b", Place::Temp)), [Fate::Overwritten]);
}
