//! Takes secrets back out of what a server sends, in constant memory.

use std::time::Duration;

use bytes::Bytes;
use futures_util::{Stream, StreamExt, stream};
use hyper::body::Frame;
use hyper::header::{HeaderMap, HeaderValue};
use memchr::memmem;
use tokio::time::timeout;

/// Replaces values with dummies of the same length, so that no framing changes.
#[derive(Default)]
pub(super) struct Mask {
    pairs: Vec<(Vec<u8>, Vec<u8>)>,
    /// The end of the stream so far, in which a value may have started.
    window: Vec<u8>,
    /// How much of the window has been passed on.
    sent: usize,
}

impl Mask {
    /// Adds a value, in each of its [`spellings`].
    pub fn add(&mut self, real: &[u8], dummy: &[u8]) {
        for (real, dummy) in spellings(real).into_iter().zip(spellings(dummy)) {
            self.add_exactly(real, dummy);
        }
    }

    fn add_exactly(&mut self, real: Vec<u8>, mut dummy: Vec<u8>) {
        dummy.resize(real.len(), b'x');
        if !real.is_empty() && self.pairs.iter().all(|(known, _)| *known != real) {
            self.pairs.push((real, dummy));
            // One value may be part of another.
            self.pairs
                .sort_by_key(|(real, _)| std::cmp::Reverse(real.len()));
        }
    }

    pub fn is_empty(&self) -> bool {
        self.pairs.is_empty()
    }

    pub fn headers(&self, headers: &mut HeaderMap) {
        for value in headers.values_mut() {
            let mut text = value.as_bytes().to_vec();
            if replace(&self.pairs, &mut text) {
                *value = HeaderValue::from_bytes(&text).unwrap_or(HeaderValue::from_static(""));
            }
        }
    }

    /// Masks a body. The last word of a chunk is held back until the next, but no longer than `patience`.
    pub fn frames<E>(
        self,
        frames: impl Stream<Item = Result<Frame<Bytes>, E>> + Unpin,
        patience: Duration,
    ) -> impl Stream<Item = Result<Frame<Bytes>, E>> {
        let step = move |(mut mask, mut frames): (Self, stream::Fuse<_>)| async move {
            let is_holding = mask.sent < mask.window.len();
            let next: Option<Result<Frame<Bytes>, E>> = match is_holding {
                true => timeout(patience, frames.next()).await.ok().flatten(),
                false => Some(frames.next().await?),
            };
            let (data, after) = match next.map(|frame| frame.map(Frame::into_data)) {
                Some(Ok(Ok(data))) => (mask.push(&data), None),
                Some(Ok(Err(mut trailers))) => {
                    if let Some(headers) = trailers.trailers_mut() {
                        mask.headers(headers);
                    }
                    (mask.release(0), Some(Ok(trailers)))
                }
                Some(Err(error)) => (Bytes::new(), Some(Err(error))),
                None => (mask.release(0), None),
            };
            let data = (!data.is_empty()).then(|| Ok(Frame::data(data)));
            Some((stream::iter(data.into_iter().chain(after)), (mask, frames)))
        };
        stream::unfold((self, frames.fuse()), step).flatten()
    }

    /// Masks a chunk, and holds back its last word, which may be the start of a value. Any word is
    /// held, whether or not it matches: otherwise a command that has its own text sent back could
    /// tell from the delay, and guess the value a letter at a time.
    fn push(&mut self, data: &[u8]) -> Bytes {
        self.window.extend_from_slice(data);
        replace(&self.pairs, &mut self.window);
        let is_in_word = |byte: &&u8| {
            byte.is_ascii_alphanumeric() || self.pairs.iter().any(|(real, _)| real.contains(byte))
        };
        let last = self.window.iter().rev().take(self.reach());
        self.release(last.take_while(is_in_word).count())
    }

    /// Passes on all but the last `held` bytes.
    fn release(&mut self, held: usize) -> Bytes {
        let end = (self.window.len() - held).max(self.sent);
        let start_of_tail = self.window.len().saturating_sub(self.reach());
        let tail = self.window.split_at(start_of_tail).1.to_vec();
        let passed = Bytes::from(std::mem::replace(&mut self.window, tail)).slice(self.sent..end);
        self.sent = end - start_of_tail;
        passed
    }

    /// The most of a value that can be at the end without the whole of it.
    fn reach(&self) -> usize {
        self.pairs.first().map_or(0, |(real, _)| real.len() - 1)
    }
}

/// The ways in which servers quote a header: as it came, trimmed, in JSON, in a form, in a query and
/// in a path. For most tokens they are all the same, and so cost one scan.
fn spellings(value: &[u8]) -> [Vec<u8>; 6] {
    let trimmed = value.trim_ascii();
    let in_json = trimmed.iter().flat_map(|byte| {
        let escape = br#""\/"#.contains(byte).then_some(b'\\');
        escape.into_iter().chain([*byte])
    });
    let in_form: String = url::form_urlencoded::byte_serialize(trimmed).collect();
    let in_query = in_form
        .replace('+', "%20")
        .replace('*', "%2A")
        .replace("%7E", "~");
    let in_path = in_query.replace("%2F", "/");
    [
        value.into(),
        trimmed.into(),
        in_json.collect(),
        in_form.into(),
        in_query.into(),
        in_path.into(),
    ]
}

/// Says whether it replaced anything.
fn replace(pairs: &[(Vec<u8>, Vec<u8>)], text: &mut [u8]) -> bool {
    let mut any = false;
    for (real, dummy) in pairs {
        for start in memmem::find_iter(text, real).collect::<Vec<_>>() {
            text.iter_mut()
                .skip(start)
                .zip(dummy)
                .for_each(|(byte, new)| *byte = *new);
            any = true;
        }
    }
    any
}

#[cfg(test)]
mod tests {
    use super::*;

    fn mask() -> Mask {
        let mut mask = Mask::default();
        mask.add(b"real-value", b"DUMMYDUMMY");
        mask
    }

    #[test]
    fn a_value_is_replaced_however_the_stream_is_cut() {
        let text = b"real-value, real-real-value and real-val";
        for size in 1..=text.len() {
            let mut mask = mask();
            let mut passed: Vec<_> = text.chunks(size).map(|chunk| mask.push(chunk)).collect();
            passed.push(mask.release(0));
            assert_eq!(passed.concat(), b"DUMMYDUMMY, real-DUMMYDUMMY and real-val");
        }
    }

    #[test]
    fn a_right_guess_waits_just_as_a_wrong_one_does_and_a_whole_line_does_not() {
        assert_eq!(
            [mask().push(b"a real-v"), mask().push(b"a real-x")],
            ["a ", "a "]
        );
        assert_eq!(mask().push(b"data: real\n"), "data: real\n");
    }

    #[test]
    fn the_rest_of_a_value_is_replaced_after_its_start_was_let_go() {
        let mut mask = mask();
        assert_eq!(
            [mask.push(b"real"), mask.release(0), mask.push(b"-value\n")].concat(),
            b"realYDUMMY\n"
        );
    }
}
