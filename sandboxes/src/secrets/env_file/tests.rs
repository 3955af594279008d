use fastrand::Rng;

use super::*;

const TOKEN: &str = concat!("sk_live_", "4hT9wQ2zLx7Rb5Nc8Vk3Jd6F");

fn text(bytes: impl AsRef<[u8]>) -> String {
    String::from_utf8(bytes.as_ref().to_vec()).unwrap()
}

/// What the file holds after an edit, which may have been refused.
fn stored(edited: &[u8], shown: &[u8], real: &[u8]) -> Vec<u8> {
    restore(edited, shown, real).map_or(real.to_vec(), |it| it.text)
}

fn keys(file: &[u8]) -> Vec<&str> {
    entries(file).map(|entry| entry.key).collect()
}

/// A file in many spellings, its keys, and the secrets in it.
fn random_file(rng: &mut Rng) -> (String, Vec<String>, Vec<String>) {
    #[rustfmt::skip]
    const FORMS: &[&str] = &[
        "<K>=<S>", "export <K>=\"<S>\" # <S>", "  <K> = '<S> <S>'", "<K>=`<S>\n<S>=<S>`", "<K>=\"<S>\n<S>=\n#<S>\\\"\n<S>=1\"",
        "<K>=<S>#<S> <S>", "<K>=postgres://<S>:<S>@localhost:5432/<S>?a=<S>", "<K>=<S>://<S>/<S>@<S>", "<K>=<S>\\\n<S>=<S>",
        "<K>=-----BEGIN PRIVATE KEY-----\n<S>\n<S>=\n-----END PRIVATE KEY-----", "<K>=<S>\n<S>\n<S>=", "<K>=<S>\n<S>==",
        "<K>='{\"<S>\": \"<S>\"}'", "<K>={\n<S>=<S>\n}", "<K>=${OTHER:-<S>}", "<K>=${OTHER}<S>", "<K>=$<S>", "<K>=<S>@<S>.com",
        "<K>='<S>'\\''<S>\n<S>=1'", "<K>=$(cat <<E\n<S>=<S>\nE\n)", "<K>=true", "<K>= # <S>", "# <S>=<S>", "<S> <S>\n", "",
        "a.b=\"<S>\n<S>=<S>\"\n",
    ];
    let (mut file, mut keys, mut secrets) = (String::new(), Vec::new(), Vec::new());
    for index in 0..rng.usize(1..8) {
        let form = FORMS[rng.usize(..FORMS.len())];
        // An empty value straight after a stray line could be the end of base64, and is blanked.
        let mut line = format!("\n{form}\n").replace("<K>", &format!("NAME_{index}"));
        keys.extend(form.contains("<K>").then(|| format!("NAME_{index}")));
        while line.contains("<S>") {
            let noise: String = (0..rng.usize(9..40)).map(|_| rng.alphanumeric()).collect();
            secrets.push(format!("{noise}Zq7"));
            line = line.replacen("<S>", secrets.last().unwrap(), 1);
        }
        file += &line;
    }
    let file = if rng.bool() {
        file.trim().to_owned()
    } else {
        file
    };
    (file, keys, secrets)
}

fn assert_hidden(secrets: &[String], shown: &[u8], real: &str) {
    for part in secrets.iter().flat_map(|it| it.as_bytes().windows(6)) {
        assert!(
            memchr::memmem::find(shown, part).is_none(),
            "{real}\n=>\n{}",
            text(shown)
        );
    }
}

#[test]
fn a_stand_in_keeps_the_length_and_the_keys_and_no_part_of_a_secret() {
    for seed in 0..400 {
        let (clean, expected, secrets) = random_file(&mut Rng::with_seed(seed));
        for real in [
            clean.replace('\n', "\r\n"),
            format!("\u{feff}{clean}"),
            clean,
        ] {
            let shown = stand_in(real.as_bytes());
            assert_eq!(shown.len(), real.len());
            assert_eq!(keys(&shown), expected, "{real}");
            assert_hidden(&secrets, &shown, &real);
            for shown in [shown, tracked(real.as_bytes(), b"NAME_0=old\n")] {
                assert_hidden(&secrets, &shown, &real);
                assert_eq!(
                    text(restore(&shown, &shown, real.as_bytes()).unwrap().text),
                    real
                );
            }
        }
    }
}

#[test]
fn no_edit_moves_a_secret_to_another_key_or_into_view() {
    let pieces = [
        "\"", "'", "`", "\n", "\\", "=", "=1\n", "#", "X=", "X=a'", "X=\"", "$(", " ", "\0",
    ];
    for seed in 0..1500 {
        let rng = &mut Rng::with_seed(seed);
        let (first, _, secrets) = random_file(rng);
        let mut real = first.clone().into_bytes();
        for _ in 0..3 {
            let shown = stand_in(&real);
            let mut edited = shown.clone();
            for _ in 0..rng.usize(1..3) {
                let at = rng.usize(..=edited.len());
                let end = if rng.bool() {
                    at
                } else {
                    edited.len().min(at + rng.usize(..60))
                };
                edited.splice(at..end, pieces[rng.usize(..pieces.len())].bytes());
            }
            real = stored(&edited, &shown, &real);
            assert_hidden(&secrets, &stand_in(&real), &text(&real));
            for entry in entries(&real) {
                if secrets
                    .iter()
                    .any(|secret| text(entry.value).contains(secret))
                {
                    assert_eq!(value(first.as_bytes(), entry.key).unwrap(), entry.value);
                }
            }
        }
    }
}

#[test]
fn a_shell_loads_every_stand_in() {
    let files = (0..60).map(|seed| {
        random_file(&mut Rng::with_seed(seed))
            .0
            .replace('\n', "\r\n")
    });
    let script: String = files
        .map(|file| text(stand_in(file.as_bytes())) + "\n")
        .collect();
    let mut bash = std::process::Command::new("/bin/bash");
    let output = bash
        .env_clear()
        .env("PATH", "/nonexistent")
        .args(["--norc", "-ec", &script])
        .output()
        .unwrap();
    assert!(
        output.status.success() && output.stderr.is_empty(),
        "{output:?}"
    );
}

#[test]
fn what_cannot_be_parsed_is_blank() {
    let utf16: Vec<_> = "A=secret\n"
        .encode_utf16()
        .flat_map(u16::to_le_bytes)
        .collect();
    for real in [
        &utf16[..],
        b"A=1\nB=\"open\nC=2\n",
        b"A=\"open\nB=\"x\"\n",
        b"A=1\n\x01",
    ] {
        let shown = stand_in(real);
        assert_eq!(shown, vec![b' '; real.len()]);
        assert_eq!(stored(&shown, &shown, real), real);
    }
}

#[test]
fn apostrophes_hide_no_key_and_an_open_quote_is_named() {
    let shown = text(stand_in(b"GREETING=it's fine\nB=2\nNAME=O'Brien\n"));
    assert!(
        shown.contains("\nB=2\nNAME=") && !shown.contains("Brien"),
        "{shown}"
    );
    assert!(!text(stand_in(b"K=ab'cd\nhunterpass=efg'\n")).contains("hunter"));
    assert_eq!(
        unreadable(b"A=1\n\nB=\"open\n"),
        Some(Unreadable::OpenQuote(3))
    );
}

#[test]
fn only_harmless_values_under_ordinary_keys_stay_real() {
    let kept = "PORT=3000\nDEBUG=true\nMODE=development\nEMPTY=\nAPI=http://localhost:3000/api\nTOKEN_TTL=15m\nPASSWORD=${OTHER}\n\
                USE_AUTH=false\nSIGNUP_OPEN=true\nMAX_TOKENS=4096\nREDIS_PASSWORD=null\n";
    assert_eq!(text(stand_in(kept.as_bytes())), kept);
    for line in [
        "PIN=1234",
        "MAX_PIN=4821",
        "ALLOW_PASSWORD=postgres",
        "DB_PASSWORD=postgres",
        "apiKey=true",
        "ID=123456",
        "A=http://localhost/hidden",
        "PW=$ECRET",
    ] {
        assert_ne!(text(stand_in(line.as_bytes())), line);
    }
}

#[test]
fn a_dummy_has_its_values_kind_and_depends_on_nothing_else_of_it() {
    let pem = |body: &str| {
        format!(
            "-----BEGIN EC PRIVATE KEY-----\n{}\n-----END EC PRIVATE KEY-----\n",
            body.repeat(16)
        )
    };
    #[rustfmt::skip]
    let cases = [
        (TOKEN, concat!("sk_live_", "ZZZZZZZZ-----ZZZZZZZZ000"), "sk_live_toolgate", ""),
        ("postgres://app:long-password-here@localhost:5432/app", "postgres://someone:x@localhost:5432/another?ssl=true", "postgres://user:toolgate", "@localhost:5432/0"),
        ("https://hooks.example.com/a/b/c", "https://example.org:8443/?q=123", "https://host.toolgate.invalid/", ""),
        ("-122.41942000001", "-0.0002501000002", "-0.", ""),
        ("0123456789abcdef", "ffffffffffffFFFF", "70016a7e", ""),
        ("c2VjcmV0IHZhbHVlIQ==", "+/+/+/+/+/+/+/+/+w==", "toolgate", "A=="),
        ("123e4567-e89b-12d3-a456-426614174000", "00000000-0000-0000-0000-000000000000", "70016a7e-", ""),
        ("someone.or.other@corp.example", "a@a-much-longer-host.name.org", "toolgate", "@example.com"),
        (r#"{"type": "service_account"}"#, r#"{"a":[1,2,3],"b":{"c":"d"}}"#, "{\"toolgate\":\"", "\"}"),
        (&pem("abcd"), &pem("0+/Z"), "-----BEGIN EC PRIVATE KEY-----\ntoolgate", "\n-----END EC PRIVATE KEY-----\n"),
    ];
    for (one, other, start, end) in cases {
        let shown = text(dummy("A", one.as_bytes()));
        assert!(
            shown.starts_with(start) && shown.ends_with(end) && shown.len() == one.len(),
            "{shown}"
        );
        assert!(is_dummy(shown.as_bytes()) && !is_dummy(one.as_bytes()));
        assert_eq!(shown, text(dummy("A", other.as_bytes())));
        assert_ne!(shown, text(dummy("B", one.as_bytes())));
    }
}

#[test]
fn an_edit_keeps_the_real_values_and_comments_that_it_left_alone() {
    let real = format!("\u{feff}# one\r\nPORT=3000 # two\r\nKEY='{TOKEN}'\r\n");
    let shown = text(stand_in(real.as_bytes()));
    let after = |edited: String| text(stored(edited.as_bytes(), shown.as_bytes(), real.as_bytes()));
    assert_eq!(
        after(shown.clone() + "FEATURE=on\n"),
        real.clone() + "FEATURE=on\n"
    );
    assert_eq!(
        after(shown.replace("3000", "80")),
        real.replace("3000", "80")
    );
    assert_eq!(after(shown.replace('\'', "")), real);
    assert_eq!(after(shown.replace("KEY", "OTHER")), real);
    assert_eq!(after(format!("X=\"\n{shown}\"\n")), real);
}

#[test]
fn a_tracked_file_reads_as_committed_and_confirms_no_guess() {
    let real = b"# mine\nA=right\nB=1\n";
    for guess in ["A=right\nB=1\n# theirs\n", "A=wrong\nB=1\n# theirs\n"] {
        assert_eq!(text(tracked(real, guess.as_bytes())), guess);
    }
    let shown = tracked(real, b"A=wrong");
    assert_eq!(text(&shown), "A=wrong\nB=1\n      \n");
    let edited = text(&shown).replace("B=1", "B=2");
    assert_eq!(
        text(stored(edited.as_bytes(), &shown, real)),
        "# mine\nA=right\nB=2\n"
    );
}

#[test]
fn credentials_are_the_values_that_cannot_be_guessed_or_met_in_prose() {
    let real = format!(
        "A={TOKEN}\nB=postgres://u:p7Kq2mX9vL4z@db/x\nPASSWORD=hunter2\nC=postgres://app:hunter2@localhost:5432/app\n\
         SECRET=ModuleNotFoundError\nE=x86_64-unknown-linux-gnu\nF=2024-01-01T00:00:00Z\nD=getElementsByTagName\nPW='correct horse 1'\n\
         DB_PASSWORD=sunshine2024\nG=postgres://app:sunshine2024@db/app\n"
    );
    let found = credentials(real.as_bytes());
    let values: Vec<_> = found.iter().map(|it| text(&it.real)).collect();
    assert_eq!(
        values,
        [TOKEN, "postgres://u:p7Kq2mX9vL4z@db/x", "p7Kq2mX9vL4z"]
    );
    assert_eq!(
        value(&stand_in(real.as_bytes()), "A").unwrap(),
        found[0].dummy
    );
}

/// What is stored and what is lost when `edit` is made to the stand-in for `real`.
fn outcome(real: &str, edit: impl Fn(&str) -> String) -> Result<(String, String), Unmergeable> {
    let shown = stand_in(real.as_bytes());
    let restored = restore(edit(&text(&shown)).as_bytes(), &shown, real.as_bytes())?;
    assert!(!text(&restored.preview).contains(TOKEN));
    Ok((text(restored.text), restored.lost.join("; ")))
}

fn without_first_line(text: &str) -> String {
    text.split_once('\n').unwrap().1.to_owned()
}

#[test]
fn an_edit_says_what_it_loses() {
    let key = format!("KEY={TOKEN}\n");
    for (first, lost) in [
        (format!("KEY=old{TOKEN}"), "the real value of KEY"),
        (format!("# {TOKEN}"), "the hidden text of line 1"),
        ("A=1 # why".to_owned(), "the comment after A"),
        ("A=1".to_owned(), ""),
    ] {
        assert_eq!(
            outcome(&format!("{first}\n{key}"), without_first_line),
            Ok((key.clone(), lost.to_owned()))
        );
    }
    assert_eq!(
        outcome(&key, |it| format!("export {it}")),
        Ok((format!("export {key}"), String::new()))
    );
    let (_, lost) = outcome(&format!("{key}B=\"x\n"), |_| "X=1\n".to_owned()).unwrap();
    assert!(lost.starts_with("all of its text"));
}

#[test]
fn an_edit_that_cannot_be_carried_over_is_refused() {
    let key = format!("KEY={TOKEN}\n");
    for real in [&key, "KEY=hunter2\n"] {
        for start in ["NEW_", "#"] {
            let outcome = outcome(real, |it| format!("{start}{it}"));
            assert_eq!(outcome, Err(Unmergeable::Dummy));
        }
    }
    assert_eq!(outcome(&key, |it| it.repeat(2)), Err(Unmergeable::Dummy));
    assert_eq!(
        outcome(&format!("KEY=a{TOKEN}\nKEY=b{TOKEN}\n"), without_first_line),
        Err(Unmergeable::Ambiguous)
    );
    assert_eq!(
        outcome(&key, |it| format!("{it}A='open\n")),
        Err(Unmergeable::Misread)
    );
    assert_eq!(
        outcome(&format!("{key}\x0c\n"), |it| format!("A=1\n{it}")),
        Err(Unmergeable::Unreadable)
    );
    assert_eq!(
        restore(b"A=1\nB=\"x\"\n", b"A=1\nB=\"x\n", key.as_bytes()).err(),
        Some(Unmergeable::Unreadable)
    );
}

#[test]
fn a_refusal_confirms_no_guess_at_a_comment() {
    let real = b"# right\nlower=1\n";
    let [right, wrong] = ["right", "wrong"].map(|guess| {
        let shown = tracked(real, format!("# {guess}\nlower=1\n").as_bytes());
        restore(b"a stray line\n\nlower=2\n", &shown, real).err()
    });
    assert_eq!(right, wrong);
}
