//! Signing commits and tags.

use super::{Started, gate, policy, world};
use crate::support::{ALLOW, World};

const SIGN_BOTH: &str = "git commit -q --allow-empty -m signed && git tag -s -m signed v1";
const VERIFY_BOTH: &str = "git verify-commit HEAD; git verify-tag v1";

fn signing_with_ssh() -> World {
    let world = world();
    world.sh("rm ~/.ssh/*; ssh-keygen -q -N '' -t ed25519 -f ~/.ssh/key; echo \"* $(cat ~/.ssh/key.pub)\" >~/signers
        git config --global gpg.format ssh; git config --global user.signingkey '~/.ssh/key.pub'
        git config --global commit.gpgsign true; git config --global gpg.ssh.allowedSignersFile ~/signers");
    world
}

#[test]
fn commits_and_tags_are_signed_with_an_ssh_key_in_a_file_or_an_agent() {
    for setup in [
        "",
        "ssh-add -q ~/.ssh/key; git config --global user.signingkey \"key::$(cat ~/.ssh/key.pub)\"; rm ~/.ssh/key",
        "ssh-add -q ~/.ssh/key; git config --global --unset user.signingkey; git config --global gpg.ssh.defaultKeyCommand 'ssh-add -L'",
    ] {
        let mut world = signing_with_ssh();
        let socket = world.root.join("run/agent");
        let _agent = Started::until_it_prints(world.command("ssh-agent").arg("-Da").arg(&socket));
        world.env.insert("SSH_AUTH_SOCK".into(), socket.into());
        world.sh(setup);
        let reply = gate(&world, "sign").bash(SIGN_BOTH);
        assert!(
            !reply.is_error && reply.meta["refused"] == serde_json::json!([]),
            "{setup}: {reply:?}"
        );
        world.sh(VERIFY_BOTH);
    }
}

#[test]
fn commits_and_tags_are_signed_with_gpg_which_does_nothing_else() {
    struct Keyring(World);
    impl Drop for Keyring {
        fn drop(&mut self) {
            let _ = self
                .0
                .command("gpgconf")
                .args(["--kill", "gpg-agent"])
                .status();
        }
    }
    let Keyring(world) = &Keyring(world());
    world.sh("gpg -q --batch --passphrase '' --quick-gen-key 'Test <test@example.com>' future-default
        echo plaintext | gpg -q -e -r test@example.com >message; git config --global commit.gpgsign true");
    let mut gate = gate(world, "sign");
    let reply = gate.bash(SIGN_BOTH);
    assert!(!reply.is_error, "{reply:?}");
    world.sh(VERIFY_BOTH);

    let reply = gate.bash("gpg=$(git config gpg.program); $gpg -d message; $gpg --status-fd=2 -bsau '<test@example.com>' <a.txt");
    assert!(
        reply.refused("sign", "key")
            && !reply.text.contains("plaintext")
            && !reply.text.contains("BEGIN PGP"),
        "{reply:?}"
    );
}

#[test]
fn the_signer_signs_nothing_else_and_with_no_other_key() {
    let world = signing_with_ssh();
    world.sh("ssh-keygen -q -N '' -t ed25519 -f ~/.ssh/other; git cat-file commit HEAD >commit");
    let mut gate = gate(&world, "sign");
    for (arguments, signs) in [
        ("-n git -f ~/.ssh/key.pub a.txt", false),
        ("-n file -f ~/.ssh/key.pub commit", false),
        ("-n git -f ~/.ssh/other commit", false),
        ("-n git -f ~/.ssh/key.pub commit", true),
    ] {
        let reply = gate.bash(&format!(
            "$(git config gpg.ssh.program) -Y sign {arguments}"
        ));
        assert_eq!(
            world.has("a.txt.sig") || world.has("commit.sig"),
            signs,
            "{arguments}: {reply:?}"
        );
    }
}

#[test]
fn a_command_still_signs_with_a_key_of_its_own() {
    let line = "ssh-keygen -q -N '' -t ed25519 -f own && git -c user.signingkey=$PWD/own commit -q --allow-empty -m own";
    let reply = signing_with_ssh().gate(ALLOW).bash(line);
    assert!(!reply.is_error, "{reply:?}");
}

#[test]
fn without_the_grant_the_first_signature_of_a_call_asks() {
    for (denial, approved, questions) in [("", true, 1), ("", false, 1), ("deny grant", true, 0)] {
        let world = signing_with_ssh();
        let mut gate = world.gate_answering(Some(&(policy("") + denial)), approved);
        let reply = gate.bash(SIGN_BOTH);
        let signs = approved && questions == 1;
        assert_eq!(
            (world.has(".git/refs/tags/v1"), reply.refused("sign", "key")),
            (signs, !signs),
            "{reply:?}"
        );
        assert_eq!(gate.asked.len(), questions);
        assert!(
            gate.asked
                .iter()
                .all(|asked| asked["wanted"]["sign"] == true)
        );
    }
    assert!(
        signing_with_ssh()
            .gate(ALLOW)
            .bash(SIGN_BOTH)
            .refused("sign", "key")
    );
}
