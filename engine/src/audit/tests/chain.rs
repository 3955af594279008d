//! Reading: what verification finds, and following a log that grows.

use super::*;

#[test]
fn the_first_bad_line_is_named_with_its_cause() {
    type Change = fn(&mut Vec<String>);
    let skipped = |expected, found| Damage::OutOfOrder { expected, found };
    let cases: [(Change, u64, Damage); 11] = [
        (
            |lines| lines[1] = lines[1].replace("two", "too"),
            2,
            Damage::Edited(2),
        ),
        (
            |lines| lines[3] = lines[3].replace("four", "five"),
            4,
            Damage::Edited(4),
        ),
        (|lines| drop(lines.remove(1)), 2, skipped(2, 3)),
        (|lines| lines.swap(1, 2), 2, skipped(2, 3)),
        (|lines| lines.insert(2, lines[1].clone()), 3, skipped(3, 2)),
        (|lines| drop(lines.remove(0)), 1, Damage::LostBeginning(2)),
        (
            |lines| lines.insert(2, "hello\n".into()),
            3,
            Damage::Foreign,
        ),
        (|lines| lines.push("hello".into()), 5, Damage::Foreign),
        (
            |lines| lines[1] = format!("{}\n", &lines[1][..40]),
            2,
            Damage::Unmarked,
        ),
        (
            |lines| lines[3] = lines[3].replace(":{", ":{\"a\":{"),
            4,
            Damage::Edited(4),
        ),
        (Vec::clear, 1, Damage::Empty),
    ];
    for (change, line, cause) in cases {
        let scratch = Scratch::with(&["one", "two", "three", "four"]);
        scratch.edit(change);
        assert_eq!(scratch.verify(), Err((line, cause)));
    }
}

#[test]
fn a_record_from_another_log_is_found() {
    let (scratch, other) = (Scratch::with(&["a", "b"]), Scratch::with(&["x", "b"]));
    scratch.edit(|lines| lines[1] = other.text().lines().nth(1).unwrap().to_owned());
    assert_eq!(scratch.verify(), Err((2, Damage::Unlinked(2))));
}

#[test]
fn a_change_to_any_byte_is_found() {
    let mut scratch = Scratch::new();
    scratch.seal("key");
    scratch.record(&["one"]);
    scratch.add_bytes(b"{\"torn\":");
    scratch.record(&["two"]);
    let whole = scratch.text().into_bytes();
    let expected = Expected {
        head: Some(head(&scratch.path).unwrap()),
        ..Expected::default()
    };
    for at in 0..whole.len() {
        let mut bytes = whole.clone();
        bytes[at] ^= 1;
        let mut reader = Reader::from_stream("log", std::io::Cursor::new(bytes));
        assert!(verify(&mut reader, &expected, |_| ()).is_err(), "byte {at}");
    }
}

#[test]
fn a_marked_torn_line_cannot_be_removed() {
    let scratch = Scratch::with(&["one"]);
    scratch.add_bytes(b"{\"torn\":");
    scratch.record(&["two"]);
    scratch.edit(|lines| drop(lines.remove(1)));
    assert_eq!(scratch.verify(), Err((2, Damage::TornLineRemoved(2))));
}

#[test]
fn windows_line_endings_a_byte_order_mark_and_blank_lines_change_nothing() {
    let scratch = Scratch::with(&["one"]);
    scratch.add_bytes(b"{\"torn\":");
    scratch.record(&["two"]);
    let clean = scratch.verify().unwrap();
    fs::write(
        &scratch.path,
        format!("\u{feff}{}", scratch.text().replace('\n', "\r\n \r\n")),
    )
    .unwrap();
    assert_eq!(
        (scratch.verify(), head(&scratch.path).unwrap()),
        (Ok(clean), clean.head)
    );
}

#[test]
fn a_saved_head_allows_growth_and_exposes_a_lost_or_rewritten_end() {
    let scratch = Scratch::with(&["one", "two"]);
    let saved = head(&scratch.path).unwrap().to_string().parse().unwrap();
    let expected = Expected {
        head: Some(saved),
        ..Expected::default()
    };
    scratch.record(&["three"]);
    assert!(scratch.verify_against(expected).is_ok());
    scratch.edit(|lines| lines.truncate(1));
    assert_eq!(
        scratch.verify_against(expected),
        Err((1, Damage::LostEnd { last: 1, saved: 2 }))
    );
    scratch.record(&["forged", "three"]);
    assert_eq!(
        scratch.verify_against(expected),
        Err((2, Damage::Rewritten(2)))
    );
}

#[test]
fn rotated_files_may_be_absent_only_up_to_a_trusted_head() {
    let mut scratch = Scratch::new();
    scratch.settings.rotate_bytes = Some(1);
    scratch.record(&["one", "two", "three", "four"]);
    let file = |seq| files::rotated_name(&scratch.path, seq);
    let (first, second) = (head(&file(1)).unwrap(), head(&file(2)).unwrap());
    let from = |head| Expected {
        from: Some(head),
        ..Expected::default()
    };
    fs::remove_file(file(2)).unwrap();
    assert_eq!(
        scratch.verify(),
        Err((
            1,
            Damage::OutOfOrder {
                expected: 2,
                found: 3
            }
        ))
    );
    fs::remove_file(file(1)).unwrap();
    assert_eq!(
        scratch.verify_against(from(first)),
        Err((1, Damage::LostBeginning(3)))
    );
    assert_eq!(scratch.verify_against(from(second)).unwrap().records, 2);
    let uncheckable = Expected {
        head: Some(first),
        ..from(second)
    };
    assert_eq!(
        scratch.verify_against(uncheckable),
        Err((1, Damage::LostBeginning(3)))
    );
}

#[test]
fn seals_expose_records_written_without_the_key() {
    let mut scratch = Scratch::with(&["before the key"]);
    let from = Some(head(&scratch.path).unwrap());
    let key = Some(scratch.seal("key").to_string().parse().unwrap());
    scratch.record(&["one"]);
    let expected = Expected {
        key,
        from,
        head: None,
    };
    assert!(scratch.verify_against(expected).is_ok());
    let whole_log = Expected {
        from: None,
        ..expected
    };
    assert_eq!(
        scratch.verify_against(whole_log),
        Err((1, Damage::Unsealed(1)))
    );

    let honest = scratch.settings.clone();
    scratch.seal("another key");
    scratch.record(&["forged"]);
    scratch.settings = honest;
    scratch.record(&["two"]);
    assert_eq!(
        scratch.verify_against(expected),
        Err((3, Damage::BadSeal(3)))
    );
}

#[test]
fn a_key_is_never_overwritten() {
    let mut scratch = Scratch::new();
    scratch.seal("key");
    assert!(generate_key(scratch.settings.seal_key.as_ref().unwrap()).is_err());
}

#[test]
fn a_reader_follows_through_slow_writes_torn_lines_and_rotations() {
    let mut scratch = Scratch::with(&["one", "two"]);
    let whole = scratch.text().into_bytes();
    fs::write(&scratch.path, "").unwrap();
    let mut reader = Reader::open(&scratch.path).unwrap();
    let mut seen = Vec::new();
    for byte in whole {
        scratch.add_bytes(&[byte]);
        seen.extend(commands(&mut reader));
    }
    assert_eq!(seen, ["one", "two"]);

    scratch.add_bytes(b"{\"v\":1");
    assert!(commands(&mut reader).is_empty());
    assert_eq!(reader.torn_end().unwrap().1, 3);
    scratch.settings.rotate_bytes = Some(1);
    scratch.record(&["three", "four", "five"]);
    assert_eq!(commands(&mut reader), ["three", "four", "five"]);
    scratch.record(&["six"]);
    assert_eq!(commands(&mut reader), ["six"]);
}

#[test]
fn reading_goes_on_after_damage() {
    let scratch = Scratch::with(&["one", "two", "three"]);
    scratch.edit(|lines| lines[1] = lines[1].replace("two", "too"));
    assert_eq!(inspect(scratch.text().as_bytes()), (2, 1));
}

#[test]
fn a_line_past_the_limit_is_refused_and_skipped() {
    let scratch = Scratch::with(&["one", "two"]);
    scratch.edit(|lines| lines.insert(1, "x".repeat(line::MAX_LINE + 9) + "\n"));
    let mut reader = Reader::open(&scratch.path).unwrap();
    assert!(reader.next_entry().is_ok());
    assert!(matches!(
        reader.next_entry(),
        Err(ReadError::Damaged {
            line: 2,
            cause: Damage::TooLong,
            ..
        })
    ));
    assert_eq!(commands(&mut reader), ["two"]);
}

#[test]
fn no_mangling_makes_the_reader_panic_or_invent_a_record() {
    let whole = Scratch::with(&["one", "two", "three"]).text().into_bytes();
    let mut random = fastrand::Rng::with_seed(7);
    for _ in 0..500 {
        let mut bytes = whole.clone();
        for _ in 0..random.usize(1..5) {
            let at = random.usize(..=bytes.len());
            let end = bytes.len().min(at + random.usize(..200));
            let filler =
                random.choice([&b""[..], b"\n", b"\r", b"\0", b"\xff", b"\"}", b"{\"v\":"]);
            bytes.splice(at..end, filler.unwrap().iter().copied());
        }
        assert!(inspect(&bytes).0 <= 3);
    }
}
