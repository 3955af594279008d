//! Where a call runs: unions, borrowed privileges, other tools, grants and escapes.

use std::time::Duration;

use toolgate_policy::grant::Ruling;
use toolgate_policy::{Access, Call, Decision, Permissions, Policy, Target, Verdict};

use crate::support::{Scratch, bash, holds, passes_its_tests};

fn request(policy: &Policy, read: &str, write: &str, net: &str) -> Verdict {
    let list = |text: &str| text.split_whitespace().map(String::from).collect();
    let wanted = Permissions {
        read: list(read),
        write: list(write),
        net: list(net),
        sign: false,
    };
    policy.decide_grant(&policy.readonly(), &wanted, &policy.places().workspace)
}

#[test]
fn a_sandbox_has_its_base_its_lists_and_its_limits() {
    let policy = Scratch::new().load(
        r#"sandbox big from small { net hosts, "c.example"; limit time 10m, memory 4GiB
            env "BUILD_*" }
        sandbox small from readonly { read "~/sdk" limit time 1s, processes 9, output 1MB, disk 2GiB }
        let hosts = ["a.example",
            "b.example:80",  # a comment
        ]"#,
    );
    let big = policy.sandbox("big").unwrap();
    assert_eq!((big.net.len(), big.read.len(), big.env.len()), (3, 1, 1));
    assert_eq!(
        (big.limits.time, big.limits.memory),
        (Some(Duration::from_secs(600)), Some(4 << 30))
    );
    assert_eq!(
        (big.limits.processes, big.limits.output),
        (Some(9), Some(1_000_000))
    );
    assert_eq!(big.limits.disk, Some(2 << 30));
}

#[test]
fn a_line_gets_the_union_unless_a_command_would_borrow_a_privilege() {
    holds(
        r#"use readonly
        sandbox prod from workspace { read "./.env"; env "TOKEN" }
        sandbox cache from workspace { write "~/.cache/a" }
        allow Bash "deploy *" in prod
        allow Bash "make *" in cache
        allow Bash "make install"
        test "sharing" {
            allow Bash "make install | sort" in cache, workspace
            allow Bash "cd a && timeout 9 deploy | grep -v x | sed -n 1,5p | jq -r .a | tail -5" in prod
            allow Bash "deploy | jq '.env, .a.environment' | fold -w 80 | paste -sd,"
            ask Bash "deploy | jq '.a+env.TOKEN'", "deploy | jq '[$ENV.TOKEN]'", "deploy | od .env"
            ask Bash "deploy; cat .env", "deploy | tail .env", "deploy | tail <.env", "deploy | jq env", "deploy; make"
            ask Bash "deploy | grep -f .env", "deploy | grep -r a", "deploy | sed -e p .env", "deploy | head -$TOKEN"
            ask Bash "deploy $(<.env)", "deploy; tail", "deploy | awk '{ print ENVIRON[\"TOKEN\"] }'", "TOKEN=a; deploy"
        }"#,
    );
}

#[test]
fn a_redirection_may_connect_where_the_sandbox_does() {
    holds(
        r#"sandbox db from readonly { net "10.0.0.7:5432" }
        allow Bash "echo *" in db
        test "tcp" { allow Bash "echo >/dev/tcp/10.0.0.7/5432" in db; ask Bash "echo >/dev/tcp/10.0.0.7/22" }"#,
    );
}

#[test]
fn an_ask_gives_its_sandbox_only_to_the_real_program() {
    holds(
        r#"sandbox prod from workspace { env "TOKEN" }
        ask Bash "deploy *" in prod
        test "ask" { ask Bash "deploy now" in prod; ask Bash "./deploy now", "PATH=. deploy" in workspace }"#,
    );
}

#[test]
fn other_tools_match_by_name_path_and_host() {
    holds(
        r#"default try
        allow Edit, Write "./src/**" except "./src/gen"
        allow WebFetch "*.example.com", mcp_hosts
        let mcp_hosts = "example.org:8080"
        allow mcp__tracker, plugin__count, Task
        deny mcp__tracker__delete_*
        deny Read "./notes"
        deny Edit "./src/lock"
        deny WebFetch "bad.example.com"
        deny read "**/*.pem" except "./fixtures"
        test "tools" {
            allow Edit "./src/a.rs"; ask Write "./src/gen/a.rs", "./a.rs"; deny Write "./src/lock", "./src/.env"
            allow WebFetch "https://A.example.com./x", "example.org:8080"; ask WebFetch "example.com", "example.org"
            allow mcp__tracker__list, plugin__count, Agent; deny mcp__tracker__delete_issue; ask mcp__tracker2__list
            deny Grep "./notes/a"; deny read "./notes", "./a/b.pem"; deny write "./notes", "./src/lock"
            allow read "./fixtures/b.pem", "./src/lock"; deny net "bad.example.com"; allow net "example.net"
        }"#,
    );
}

#[test]
fn a_fetch_gets_the_hosts_that_its_rule_names() {
    let policy =
        Scratch::new().load("allow WebFetch \"127.0.0.1:81\", \"a.example\"\ndefault allow");
    let net = |port| {
        policy
            .decide(&Call {
                tool: "WebFetch",
                target: Target::Host {
                    host: "127.0.0.1",
                    port,
                },
            })
            .grant
            .net
            .clone()
    };
    assert_eq!(
        net(81).iter().map(ToString::to_string).collect::<Vec<_>>(),
        ["127.0.0.1:81"]
    );
    assert!(net(82).is_empty());
}

#[test]
fn read_only_confines_everything_and_denies_what_needs_more() {
    let policy = Scratch::new().load(
        r#"use readonly
        default allow
        allow unsandboxed
        allow mcp__a__look in readonly
        test "read-only" {
            allow Bash "make" in readonly; allow Read "./a"; allow mcp__a__look, plugin__a, TaskList in readonly
            deny Bash "ls >a"; deny Edit "./a"; deny WebFetch "a.example"; deny unsandboxed "ls"; deny mcp__a__set, WebSearch
        }"#,
    );
    passes_its_tests(&policy.read_only());
    assert_eq!(
        request(&policy.read_only(), "/srv", "", "").decision,
        Decision::Deny
    );
    assert_eq!(bash(&policy, "make").grant.name, "workspace");
}

#[test]
fn only_an_unsandboxed_rule_allows_an_escape() {
    holds(
        r#"default allow
        allow Bash
        allow unsandboxed "docker *"
        deny unsandboxed "docker run *" with "--privileged"
        deny Bash "rm *"
        ask Bash "docker push *"
        test "escapes" {
            allow unsandboxed "docker ps && docker info 2>&1"
            ask unsandboxed "ls", "docker ps; ls", "CI=1 docker ps", "a=1; docker ps", "docker ps >a", "docker ps <\"$a\""
            ask unsandboxed "timeout 1 docker ps", "./docker ps", "docker push a", "docker run $X", "docker ps $(ls)", ""
            deny unsandboxed "docker run a --privileged", "docker ps; rm a"
        }"#,
    );
}

#[test]
fn a_grant_adds_exactly_what_it_names() {
    let scratch = Scratch::new();
    std::os::unix::fs::symlink("/srv/real", scratch.path("link")).unwrap();
    let verdict = request(
        &scratch.load("default allow"),
        "~/sdk/** .env",
        "link",
        "a.example:443",
    );
    assert_eq!(verdict.decision, Decision::Ask);
    assert!(
        verdict.reason.contains("write /srv/real") && verdict.reason.contains("protected"),
        "{}",
        verdict.reason
    );
    let ruling = |path: &str, access| verdict.grant.path(&scratch.places.home.join(path), access);
    assert_eq!(
        [
            ruling("sdk/a", Access::Read),
            ruling("/srv/real/a", Access::Write)
        ],
        [Ruling::Granted, Ruling::Granted]
    );
    assert_eq!(ruling("sdk/a", Access::Write), Ruling::Unmentioned);
}

#[test]
fn a_wildcard_in_a_grant_matches_but_lifts_no_protection() {
    let scratch = Scratch::new();
    let policy = scratch.load("default allow");
    let grant = request(&policy, "/srv/*.log .env*", "", "").grant;
    let ruling = |path: &str| grant.path(&scratch.path(path), Access::Read);
    assert_eq!(ruling("/srv/a.log"), Ruling::Granted);
    assert_eq!(ruling("/srv/a.key"), Ruling::Unmentioned);
    assert!(matches!(ruling(".env"), Ruling::Protected(_)));
    let keys = request(&policy, "~/.ssh/**", "", "");
    assert_eq!(keys.decision, Decision::Deny, "{}", keys.reason);
}

#[test]
fn a_line_may_redirect_to_what_it_asks_for() {
    let policy = Scratch::new().load("use readonly\ndefault deny\ndeny write \"./conf\"");
    let decide = |line, path: &str| {
        let wanted = Permissions {
            write: vec![path.to_owned()],
            ..Permissions::default()
        };
        let verdict = policy.decide_wanting(line, &policy.places().workspace, &wanted);
        assert!(verdict.grant.write.is_empty(), "nobody has said yes yet");
        verdict.decision
    };
    assert_eq!(decide("echo A=1 >>.env", ".env"), Decision::Allow);
    assert_eq!(decide("echo >/srv/a/b", "/srv/a"), Decision::Allow);
    assert_eq!(decide("echo >>~/.bashrc", "~/.bashrc"), Decision::Allow);
    assert_eq!(decide("echo >>~/.bashrc", "."), Decision::Deny);
    assert_eq!(decide("echo >conf/a", "conf/a"), Decision::Deny);
}

#[test]
fn a_grant_stops_at_denials() {
    let scratch = Scratch::new();
    let policy = scratch.load("deny read \"/srv/a\"\ndeny net \"bad.example\"\ndeny unsandboxed");
    for (read, write, net) in [
        ("/srv/a/b", "", ""),
        ("", ".toolgate/policy", ""),
        ("", "", "bad.example:22"),
        ("", "", "https://a.example"),
        ("/", "", ""),
        ("", "~", ""),
        ("~/.ssh", "", ""),
        ("/*", "", ""),
        ("~/**", "", ""),
        ("", "", "*"),
    ] {
        assert_eq!(
            request(&policy, read, write, net).decision,
            Decision::Deny,
            "{read}{write}{net}"
        );
    }
    assert_eq!(
        request(&policy, "/srv/b", "~/a", "a.example").decision,
        Decision::Ask
    );
    assert_eq!(
        request(&scratch.load("deny grant"), "/srv/b", "", "").decision,
        Decision::Deny
    );
}
