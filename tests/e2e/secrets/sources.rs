//! Where a secret's value comes from.

use super::{BEARER, CURL, Server, TOKEN, gate, unredacted, world};

fn from(source: &str, server: &Server) -> String {
    format!(
        "net \"{0}\"\nsecret \"KEY\" from \"{source}\" for \"{0}\"",
        server.host
    )
}

#[test]
fn a_value_comes_from_an_env_file_as_it_is_at_each_call() {
    let mut world = world();
    let server = Server::start(&mut world, "https");
    let mut gate = gate(&world, &from("./.env", &server));
    for value in [TOKEN, "made-up-rotated-9Xw4Bn6"] {
        world.write(".env", format!("export KEY=\"{value}\"\r\n"));
        unredacted(
            &mut gate,
            &format!("echo $KEY; {CURL} -H \"X-Key: $KEY\" {}", server.url),
        );
        assert_eq!(server.field("x-key").last().unwrap(), value);
    }
}

#[test]
fn a_denied_file_or_a_planted_link_is_no_source() {
    for (source, denial) in [
        ("./.env", "}\ndeny read \"./.env\"\nsandbox t from s {"),
        ("./link", ""),
    ] {
        let mut world = world();
        let server = Server::start(&mut world, "https");
        world.sh("ln -s .env link");
        let reply = gate(&world, &format!("{}\n{denial}", from(source, &server)))
            .bash(&format!("{CURL} -H \"X-Key: $KEY\" {}", server.url));
        assert!(
            reply.text.contains("cannot read") && server.seen().is_empty(),
            "{reply:?}"
        );
    }
}

#[test]
fn a_link_that_came_with_the_workspace_leads_to_no_source_outside_it() {
    for (link, target, is_source) in [
        (".env", "../../outside/keys", false),
        (".env", ".env.local", true),
        ("../.env", "../outside/keys", true),
    ] {
        let mut world = world();
        let server = Server::start(&mut world, "http");
        world.sh(&format!(
            "echo KEY={TOKEN} | tee .env.local >../../outside/keys; ln -sf {target} {link}"
        ));
        let source = if link == ".env" { "./.env" } else { "~/.env" };
        let reply = gate(&world, &from(source, &server))
            .bash(&format!("{CURL} -H \"X-Key: $KEY\" {}", server.url));
        assert_eq!(server.field("x-key") == [TOKEN], is_source, "{reply:?}");
    }
}

#[test]
fn a_login_that_git_gave_is_replaced_in_output() {
    let mut world = world();
    let server = Server::start(&mut world, "http");
    let login = "made-up-Md5Fj0Gy7Lq9Xw4";
    world.sh(&format!(
        "git config --global credential.helper store; echo https://me:{login}@{} >~/.git-credentials",
        server.host
    ));
    world.write("notes.txt", login);
    let mut gate = gate(&world, &from("git", &server));
    for line in [&format!("{CURL} -o /dev/null {}", server.url), "true"] {
        let reply = gate.bash(&format!("{line}; cat notes.txt"));
        assert!(reply.text.starts_with("toolgate"), "{reply:?}");
    }
}

#[test]
fn the_dummy_of_an_env_file_with_no_grant_is_recognised() {
    let mut world = world();
    let server = Server::start(&mut world, "http");
    world.write(".env", format!("KEY={TOKEN}\n"));
    let dummy =
        String::from_utf8(toolgate_sandboxes::secrets::dummy("KEY", TOKEN.as_bytes())).unwrap();
    let reply = gate(&world, &format!("net \"{}\"", server.host))
        .bash(&format!("{CURL} -u me:{dummy} {}", server.url));
    assert!(
        reply
            .text
            .contains(from("./.env", &server).lines().last().unwrap()),
        "{reply:?}"
    );
}

#[test]
fn a_value_is_replaced_in_the_output_of_any_call() {
    let world = world();
    world.write("notes.txt", TOKEN);
    let policy =
        "default allow\nsandbox unused from workspace { secret \"API_TOKEN\" for \"a.test\" }";
    assert!(
        world
            .gate(policy)
            .bash("cat notes.txt")
            .text
            .starts_with("toolgate")
    );
}

#[test]
fn a_login_in_an_npmrc_is_added_to_requests_that_have_none() {
    let mut world = world();
    let server = Server::start(&mut world, "https");
    world.write(
        "../.npmrc",
        format!(
            "//a.test/:_authToken=other\n//{}/:_authToken={TOKEN}\n",
            server.host
        ),
    );
    let line = format!(
        "cat ~/.npmrc; env; {CURL} {0}/echo; {CURL} {BEARER}own {0}",
        server.url
    );
    unredacted(&mut gate(&world, &from("~/.npmrc", &server)), &line);
    assert_eq!(
        server.field("authorization"),
        [&format!("Bearer {TOKEN}"), "Bearer own"]
    );
}

#[test]
fn an_npmrc_expands_only_the_variables_that_its_writer_may_choose() {
    for (source, variable, denial, is_sent) in [
        ("./.npmrc", "KEY", "", true),
        ("./.npmrc", "API_TOKEN", "", false),
        ("~/.npmrc", "API_TOKEN", "", true),
        ("~/.npmrc", "API_TOKEN", "deny env \"API_*\"", false),
    ] {
        let mut world = world();
        world.env.insert("KEY".into(), TOKEN.into());
        let server = Server::start(&mut world, "http");
        let line = format!("//{}/:_authToken=${{{variable}}}\n", server.host);
        world.write(source.replace('~', ".."), line);
        let policy = super::policy(&from(source, &server)) + denial;
        let reply = world.gate(&policy).bash(&format!("{CURL} {}", server.url));
        let sent = server.field("authorization") == [format!("Bearer {TOKEN}")];
        assert_eq!(sent, is_sent, "{source} {variable}: {reply:?}");
    }
}

#[test]
fn git_pushes_with_a_variable_a_remotes_login_or_a_credential_helper() {
    for (setup, user) in [
        ("", "x-access-token"),
        (
            "git remote set-url origin https://me:$API_TOKEN@$HOST/r.git",
            "me",
        ),
        (
            "git config --global credential.helper store; echo https://me:$API_TOKEN@$HOST >~/.git-credentials",
            "me",
        ),
    ] {
        let mut world = world();
        let server = Server::start(&mut world, "https");
        let (host, folder) = (&server.host, server.folder.display());
        world.sh(&format!("HOST={host}; git init -q --bare {folder}/r.git; git remote add origin https://$HOST/r.git\n{setup}"));
        let grants = if setup.is_empty() {
            server.grants("")
        } else {
            from("git", &server)
        };
        let line = "git remote -v; git push -q origin main && git fetch -q && echo done";
        let reply = unredacted(&mut gate(&world, &grants), line);
        assert!(reply.text.trim().ends_with("done"), "{setup}: {reply:?}");
        let expected = world.sh(&format!("printf {user}:{TOKEN} | base64 -w0"));
        assert_eq!(
            *server.field("authorization").last().unwrap(),
            format!("Basic {expected}")
        );
    }
}

#[test]
fn over_tls_it_is_the_key_in_the_command_that_shows_a_dummy_was_sent() {
    let mut world = world();
    let server = Server::start(&mut world, "https");
    world.write(".env", format!("KEY={TOKEN}\n"));
    let reply = gate(&world, &format!("net \"{}\"", server.host))
        .bash(&format!("{CURL} -u me:$KEY {}", server.url));
    assert!(
        reply
            .text
            .contains(from("./.env", &server).lines().last().unwrap()),
        "{reply:?}"
    );
}

#[test]
fn a_login_goes_to_no_other_host_of_its_secret() {
    let mut world = world();
    let [ours, other] = ["http"; 2].map(|scheme| Server::start(&mut world, scheme));
    world.write(
        "../.git-credentials",
        format!("\u{feff}https://me:{TOKEN}@{}\n", ours.host),
    );
    let grants = format!(
        "net \"localhost\"\n{}, \"{}\"",
        from("~/.git-credentials", &ours),
        other.host
    );
    let reply = gate(&world, &grants).bash(&format!("{CURL} {} {}", ours.url, other.url));
    assert!(ours.field("authorization")[0].starts_with("Basic"));
    assert_eq!(other.field("authorization"), [""]);
    assert!(reply.text.contains("has no login for"), "{reply:?}");
}
