//! Brace expansion: `a{b,c}` and `{1..3}`.

use super::piece::Piece;

/// Longer words are not expanded, which bounds the copying and the recursion.
const MAX_PIECES: usize = 128;
const MAX_BYTES: usize = 4096;

type Pieces<'a> = Vec<Piece<'a>>;

/// The words that `pieces` expands to. `None` if they are too many, or Bash may pair the braces differently.
pub(super) fn expand<'a>(pieces: &[Piece<'a>], budget: &mut usize) -> Option<Vec<Pieces<'a>>> {
    if pieces.len() > MAX_PIECES || pieces.iter().map(length).sum::<usize>() > MAX_BYTES {
        return None;
    }
    let mut done = Vec::new();
    let mut todo = vec![pieces.to_vec()];
    while let Some(word) = todo.pop() {
        let Some(group) = first_group(&word, *budget)? else {
            done.push(word);
            continue;
        };
        *budget = budget.checked_sub(group.choices.len())?;
        let (before, after) = (word.get(..group.open)?, word.get(group.close + 1..)?);
        for choice in group.choices.iter().rev() {
            todo.push([before, choice, after].concat());
        }
    }
    Some(done)
}

/// Whether a word has a sequence such as `{Z..a}`, whose range of characters includes a backquote.
pub(super) fn spans_punctuation(pieces: &[Piece<'_>]) -> bool {
    pieces.iter().any(|piece| match piece {
        Piece::Bare(text) => matches!(text.as_bytes(), [from, b'.', b'.', to, ..]
            if from.is_ascii_alphabetic() && to.is_ascii_alphabetic() && from.is_ascii_lowercase() != to.is_ascii_lowercase()),
        _ => false,
    })
}

struct Group<'a> {
    open: usize,
    close: usize,
    choices: Vec<Pieces<'a>>,
}

/// The first pair of braces that expands: `Some(None)` if there is none, and `None` if that is unknown.
fn first_group<'a>(word: &[Piece<'a>], budget: usize) -> Option<Option<Group<'a>>> {
    for (open, piece) in word.iter().enumerate() {
        if !matches!(piece, Piece::Brace('{')) {
            continue;
        }
        let rest = word.get(open + 1..)?;
        let (length, choices) = match (split(rest), rest) {
            (Some((length, choices)), _) if choices.len() > 1 => (length, choices),
            (Some((1, _)), [Piece::Bare(text), ..]) if text.contains("..") => {
                (1, sequence(text, budget)?)
            }
            _ if may_pair_later(rest) => return None,
            _ => continue,
        };
        return Some(Some(Group {
            open,
            close: open + 1 + length,
            choices,
        }));
    }
    Some(None)
}

/// Splits at commas up to the closing brace, and says how many pieces that took.
fn split<'a>(pieces: &[Piece<'a>]) -> Option<(usize, Vec<Pieces<'a>>)> {
    let mut choices = vec![Vec::new()];
    let mut depth = 0_usize;
    for (at, piece) in pieces.iter().enumerate() {
        match piece {
            Piece::Brace('}') if depth == 0 => return Some((at, choices)),
            Piece::Brace(',') if depth == 0 => {
                choices.push(Vec::new());
                continue;
            }
            Piece::Brace('{') => depth += 1,
            Piece::Brace('}') => depth -= 1,
            _ => {}
        }
        choices.last_mut()?.push(piece.clone());
    }
    None
}

/// Bash passes over a `}` until it has seen a comma: `{a}b,c}` is `a}b` and `c`.
fn may_pair_later(pieces: &[Piece<'_>]) -> bool {
    let has_dots = |piece: &Piece<'_>| matches!(piece, Piece::Bare(text) if text.contains('.'));
    let is_split = pieces
        .windows(2)
        .any(|pair| matches!(pair, [Piece::Bare(_), Piece::Bare(_)]));
    let has_quoted_comma = pieces.iter().any(|piece| match piece {
        Piece::Quoted(text) => text.contains(','),
        Piece::Expansion(text, ..) => text.contains(','),
        _ => false,
    });
    let mut from_comma = pieces
        .iter()
        .skip_while(|piece| !matches!(piece, Piece::Brace(',')));
    from_comma.any(|piece| matches!(piece, Piece::Brace('}')))
        || ((is_split || has_quoted_comma) && pieces.iter().any(has_dots))
}

/// Expands `1..5` or `a..e`. Steps and padding are left unknown.
fn sequence<'a>(text: &str, budget: usize) -> Option<Vec<Pieces<'a>>> {
    let (from, to) = text.split_once("..")?;
    let number = |text: &str| {
        text.parse::<u32>()
            .ok()
            .filter(|number| number.to_string() == text)
    };
    let (from, to, is_letter) = match (from.as_bytes(), to.as_bytes()) {
        (&[from @ b'a'..=b'z'], &[to @ b'a'..=b'z'])
        | (&[from @ b'A'..=b'Z'], &[to @ b'A'..=b'Z']) => (from.into(), to.into(), true),
        _ => (number(from)?, number(to)?, false),
    };
    if from.abs_diff(to) as usize >= budget {
        return None;
    }
    let spell = |value: u32| match char::from_u32(value) {
        Some(letter) if is_letter => letter.to_string(),
        _ => value.to_string(),
    };
    let mut choices: Vec<_> = (from.min(to)..=from.max(to))
        .map(|value| vec![Piece::Quoted(spell(value).into())])
        .collect();
    if from > to {
        choices.reverse();
    }
    Some(choices)
}

fn length(piece: &Piece<'_>) -> usize {
    match piece {
        Piece::Bare(text) | Piece::Expansion(text, ..) => text.len(),
        Piece::Quoted(text) => text.len(),
        Piece::Brace(_) => 1,
    }
}
