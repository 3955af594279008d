//! The home, the shared directories, the caches and the environment.

use std::collections::HashMap;

use super::*;

fn environment(sandbox: &Sandbox) -> HashMap<String, String> {
    let text = |os: std::ffi::OsString| os.into_string().unwrap();
    sandbox
        .environment()
        .unwrap()
        .into_iter()
        .map(|(name, value)| (text(name), text(value)))
        .collect()
}

#[test]
fn readonly_writes_only_its_temporary_folder() {
    let world = World::new();
    let sandbox = world.sandbox_for(world.grant(Base::Readonly));
    let temp_dir = PathBuf::from(&environment(&sandbox)["TMPDIR"]);
    write(&sandbox, temp_dir.join(".env"), "mine").unwrap();
    assert_eq!(read(&sandbox, temp_dir.join(".env")).unwrap(), "mine");
    write(&sandbox, "/dev/null", "").unwrap();
    assert!(
        is_refused(write(&sandbox, "a.txt", ""))
            && is_refused(make_dir(&sandbox, temp_dir.with_extension("other")))
    );
    assert!(sandbox.journal().finish(&[]).paths.is_empty());
    drop(sandbox);
    assert!(!temp_dir.exists());
}

#[test]
fn entries_in_tmp_belong_to_the_workspace_that_made_them() {
    let world = World::new();
    let theirs = tempfile::NamedTempFile::new_in("/tmp").unwrap();
    let ours = tempfile::TempPath::try_from_path(theirs.path().with_extension("ours")).unwrap();
    let sandbox = world.sandbox();
    assert!(is_refused(read(&sandbox, &theirs)) && is_refused(write(&sandbox, &theirs, "")));
    write(&sandbox, &ours, "ours").unwrap();
    assert!(is_refused(rename(&sandbox, &ours, &theirs)));

    assert_eq!(read(&world.sandbox(), &ours).unwrap(), "ours");
    assert!(is_refused(read(&World::new().sandbox(), &ours)));
    fs::rename(&theirs, &ours).unwrap();
    assert!(is_refused(read(&sandbox, &ours)));
}

#[test]
fn toolchains_are_read_without_their_credentials() {
    let mut world = World::new();
    world.sh("cd ~; mkdir -p ../cargo/bin tool/{bin,lib} .local/{bin,lib,share} notes; ln -s ../cargo .cargo
        touch .cargo/bin/cargo tool/lib/a .local/share/a notes/a; echo $SECRET >.cargo/credentials.toml
        printf '[registry]\\ntoken = \"%s\"\\n[net]\\nretry = 9\\n' $SECRET >.cargo/config.toml
        printf 'registry=https://me:%s@example.com/\\r\\n//example.com/:_authToken=%s\\n%s\\n' $SECRET $SECRET $SECRET >.npmrc");
    let home = world.places.home.display();
    world.env.push((
        "PATH".into(),
        format!("{home}:{home}/tool/bin:{home}/.local/bin:{home}/work/bin"),
    ));
    world.sh("ln -s ../notes bin");
    let sandbox = world.sandbox();
    for path in ["../.cargo/bin/cargo", "../tool/lib/a"] {
        assert!(
            read(&sandbox, path).is_ok() && is_refused(write(&sandbox, path, "")),
            "{path}"
        );
    }
    for path in [
        "../../cargo/credentials.toml",
        "../.local/share/a",
        "../notes/a",
        "bin/a",
    ] {
        assert!(is_refused(read(&sandbox, path)), "{path}");
    }
    for (path, kept) in [
        ("../.cargo/config.toml", "retry = 9"),
        ("../.npmrc", "registry=https://example.com/"),
    ] {
        let text = read(&sandbox, path).unwrap();
        assert!(text.contains(kept) && !text.contains(SECRET), "{text}");
    }
}

#[test]
fn a_file_with_credentials_cannot_be_taken_past_its_filter() {
    let world = World::new();
    world.sh("echo _authToken=$SECRET >.npmrc");
    let sandbox = world.sandbox();
    assert!(!read(&sandbox, ".npmrc").unwrap().contains(SECRET));
    assert!(
        sandbox.recorder().report().refused[0]
            .why
            .contains("blanked")
    );
    assert!(
        is_refused(rename(&sandbox, ".npmrc", "b"))
            && is_refused(sandbox.link(at(".npmrc"), false, at("b")))
    );
    assert!(is_refused(sandbox.open(
        at(".npmrc"),
        OFlag::O_RDWR,
        Mode::empty()
    )));
    let named = Grant {
        read: world.patterns(&["./.npmrc"]),
        ..world.grant(Base::Readonly)
    };
    assert!(
        read(&world.sandbox_for(named), ".npmrc")
            .unwrap()
            .contains(SECRET)
    );
}

#[test]
fn caches_reuse_the_hosts_downloads_and_never_change_them() {
    let world = World::new();
    world
        .sh("mkdir -p ~/.npm/_cacache/a/b; cd ~/.npm/_cacache/a/b; echo host >one; echo host >two");
    let sandbox = world.sandbox();
    let dir = Path::new(&environment(&sandbox)["npm_config_cache"]).join("_cacache/a/b");
    assert_eq!(read(&sandbox, dir.join("one")).unwrap(), "host\n");

    let appending = sandbox.open(
        at(&dir.join("one")),
        OFlag::O_WRONLY | OFlag::O_APPEND,
        Mode::empty(),
    );
    File::from(appending.unwrap()).write_all(b"ours\n").unwrap();
    write(&sandbox, dir.join("new"), "ours").unwrap();
    assert_eq!(read(&sandbox, dir.join("one")).unwrap(), "host\nours\n");
    assert_eq!(read(&sandbox, dir.join("two")).unwrap(), "host\n");
    assert_eq!(
        world.sh("cd ~/.npm/_cacache/a/b; cat *; echo later >three"),
        "host\nhost\n"
    );
    assert_eq!(read(&sandbox, dir.join("three")).unwrap(), "later\n");
    assert!(is_refused(write(&sandbox, "../.npm/_cacache/a/b/one", "")));
}

#[test]
fn variables_pass_only_if_listed_or_granted() {
    let mut world = World::new();
    let set = [
        ("LANG", "C"),
        ("API_TOKEN", SECRET),
        ("CARGO_BUILD_TOKEN", SECRET),
        ("BUILD_MODE", "fast"),
        ("GOPROXY", "https://a:b@example.com,direct"),
    ];
    world.env = set.map(|(name, value)| (name.into(), value.into())).into();
    let passed = environment(&world.sandbox_for(Grant {
        env: vec!["BUILD_*".into()],
        ..world.grant(Base::Workspace)
    }));
    assert_eq!(
        [&passed["LANG"], &passed["BUILD_MODE"], &passed["GOPROXY"]],
        ["C", "fast", "https://example.com,direct"]
    );
    assert!(passed.values().all(|value| value != SECRET));
}

#[test]
fn a_granted_tree_can_be_made_but_not_turned_into_a_symlink() {
    let world = World::new();
    let sandbox = world.sandbox_for(Grant {
        write: world.patterns(&["~/.cache/build/**"]),
        ..world.grant(Base::Workspace)
    });
    make_dir(&sandbox, "../.cache").unwrap();
    assert!(is_refused(
        sandbox.symlink(Path::new("/"), at("../.cache/build"))
    ));
    make_dir(&sandbox, "../.cache/build").unwrap();
    assert!(is_refused(make_dir(&sandbox, "../.cache/other")));
}

#[test]
fn no_grant_reaches_toolgates_state_or_moves_the_workspace() {
    let world = World::new();
    let everything = world.patterns(&[world.root.to_str().unwrap()]);
    let sandbox = world.sandbox_for(Grant {
        write: everything,
        ..world.grant(Base::Workspace)
    });
    sandbox.roots().unwrap();
    assert!(
        is_refused(write(&sandbox, "../../state/new", ""))
            && is_refused(make_dir(&sandbox, "../../cache/other"))
    );
    assert!(is_refused(rename(&sandbox, "../work", "../moved")));
}

#[test]
fn dotfiles_that_are_symlinks_behave_as_if_they_were_not() {
    let world = World::new();
    world.sh("mkdir ssh; touch ssh/known_hosts ssh/key; printf 'fund=no\\n_auth=%s' $SECRET >rc; ln -s work/ssh ~/.ssh; ln -s work/rc ~/.npmrc");
    let sandbox = world.sandbox_for(Grant {
        read: world.patterns(&["~/.ssh/known_hosts"]),
        ..world.grant(Base::Workspace)
    });
    assert!(
        read(&sandbox, world.places.home.join(".ssh/known_hosts")).is_ok()
            && is_refused(read(&sandbox, "ssh/key"))
    );
    assert_eq!(
        read(&sandbox, world.places.home.join(".npmrc"))
            .unwrap()
            .trim(),
        "fund=no"
    );
}
