//! What developers wait for, in real projects, under `toolgate run` and under bubblewrap.
//!
//! The projects are made from the registries once, and kept in Cargo's folder for temporary files.

use std::path::{Path, PathBuf};
use std::process::{Command, Stdio};

use crate::harness::{BUBBLEWRAP, bare, command, medians, running, show, toolgate};
use crate::support::{ALLOW, SECRET, World};

const ROUNDS: usize = 3;

/// Each project's folder, and the script that makes it. `repository` needs `node` to come first.
const PROJECTS: [(&str, &str); 4] = [
    (
        "node",
        r#"echo '{"private": true, "type": "module"}' >package.json
        npm install --silent --no-audit --cache .npm vue@3 ramda@0.30 zod@3 core-js@3 d3@7 @types/d3@7 typescript@5 vite@6 vitest@3
        npm ci --silent --no-audit --cache .npm
        echo 'import {z} from "zod"; import {sum} from "d3"; import {ref} from "vue"
              export const total = ref(sum(z.number().array().parse([1, 2])))' >main.ts
        echo 'import {it, assert} from "vitest"; import {total} from "./main"
              it("adds", () => assert.equal(total.value, 3))' >main.test.ts
        echo '<script type="module" src="./main.ts"></script>' >index.html"#,
    ),
    (
        "python",
        r#"python3 -m venv venv
        venv/bin/pip download -q -d wheels sphinx sympy pytest
        venv/bin/pip install -q --no-index -f wheels sympy pytest
        echo 'def test_root(): assert __import__("sympy").sqrt(9) == 3' >test_root.py"#,
    ),
    (
        "rust",
        r#"printf '[package]\nname = "sample"\nedition = "2021"\n[workspace]\n[dependencies]\nregex = "1"\nthiserror = "2"\n' >Cargo.toml
        mkdir src .cargo; echo 'fn main() {}' >src/main.rs
        cargo vendor 2>/dev/null >vendored.toml; mv vendored.toml .cargo/config.toml"#,
    ),
    (
        "repository",
        r#"mkdir files; tar c -C ../node/node_modules --exclude '.*' --exclude node_modules -f files.tar $(ls ../node/node_modules)
        tar xf files.tar -C files; printf '%s\n' .env files.tar again >.gitignore
        git init -q; git add .; git -c user.name=Test -c user.email=test@example.com commit -qm files"#,
    ),
];

/// What is timed, in which project, what is run before it, and its command.
#[rustfmt::skip]
const JOBS: &[(&str, &str, &str, &str)] = &[
    ("`cargo check`", "rust", "rm -rf target", "cargo check --offline"),
    ("`tsc`", "node", "", "node_modules/.bin/tsc --noEmit --skipLibCheck -t es2022 -m preserve main.ts"),
    ("`vitest`", "node", "", "node_modules/.bin/vitest run"),
    ("`vite build`", "node", "rm -rf dist", "node_modules/.bin/vite build"),
    ("Importing in Node", "node", "", "node -e 'import(\"d3\"); import(\"ramda\")'"),
    ("`pytest`", "python", "", "venv/bin/pytest test_root.py"),
    ("`npm ci`", "node", "rm -rf node_modules", "npm ci --offline --no-audit --ignore-scripts --cache .npm"),
    ("`pip install`", "python", "rm -rf site", "venv/bin/pip install --no-index --no-compile -f wheels -t site sphinx"),
    ("`git status`", "repository", "", "git status --short"),
    ("`find`", "repository", "", "find files -name '*.md'"),
    ("`git checkout`", "repository", "rm -rf files/core-js", "git checkout -- files"),
    ("`cp -r`", "repository", "rm -rf again", "cp -r files again"),
    ("`tar x`", "repository", "rm -rf again; mkdir again", "tar xf files.tar -C again"),
    ("`git grep`", "repository", "", "git grep -c Symbol.iterator"),
    ("ripgrep", "repository", "", "rg -c Symbol.iterator ."),
];

pub fn projects() {
    let (mut world, root) = (World::new(), make_projects());
    // The toolchains are the user's own.
    let rustup = std::env::home_dir().unwrap().join(".rustup");
    let rustup = std::env::var_os("RUSTUP_HOME").unwrap_or(rustup.into());
    let path = std::env::var_os("PATH").unwrap();
    world
        .env
        .extend([("PATH".into(), path), ("RUSTUP_HOME".into(), rustup)]);
    println!("\n| Work | No sandbox | toolgate | On the `seccomp` tier | bubblewrap |");
    println!("|---|--:|--:|--:|--:|");
    let mut logarithms = [0.0; 3];
    for (work, project, prepare, line) in JOBS {
        world.work = root.join(project);
        let [native, sandboxed @ ..] = time(&world, prepare, line);
        print!("| {work} | {} |", show(native));
        for (time, sum) in sandboxed.iter().zip(&mut logarithms) {
            let ratio = time.div_duration_f64(native);
            *sum += ratio.ln();
            print!(" {ratio:.2} |");
        }
        println!();
    }
    let [ours, seccomp, theirs] = logarithms.map(|sum| (sum / JOBS.len() as f64).exp());
    println!("| Geometric mean | | {ours:.2} | {seccomp:.2} | {theirs:.2} |");
}

/// With no sandbox, on each tier, and in bubblewrap.
fn time(world: &World, prepare: &str, line: &str) -> [std::time::Duration; 4] {
    let mut ours = [(); 2].map(|()| toolgate(world, "run", Some(ALLOW)));
    ours[1].args(["--tier", "seccomp"]);
    let mut theirs = command(world, &BUBBLEWRAP);
    for folder in [&world.root, &world.work] {
        theirs.arg("--bind").args([folder, folder]);
    }
    theirs.arg("bash");
    let [landlock, seccomp] = ours;
    let mut ways = [command(world, &["bash"]), landlock, seccomp, theirs].map(|mut way| {
        way.args(["-c", line]).stderr(Stdio::null());
        running(way)
    });
    let ways = ways.each_mut().map(|way| way as &mut dyn FnMut());
    medians(ROUNDS, bare(world, prepare), ways)
}

fn make_projects() -> PathBuf {
    let root = Path::new(env!("CARGO_TARGET_TMPDIR")).join("projects");
    for (name, script) in PROJECTS {
        // The env file is written last, so it also marks a project that is whole.
        let script = format!(
            "[ -e {name}/.env ] && exit; rm -rf {name}; mkdir {name}; cd {name}
            {script}
            echo KEY={SECRET} >.env; mkdir -p .toolgate"
        );
        std::fs::create_dir_all(&root).unwrap();
        let mut bash = Command::new("bash");
        let status = bash.args(["-ec", &script]).current_dir(&root).status();
        assert!(status.unwrap().success(), "the {name} project was not made");
    }
    root
}
