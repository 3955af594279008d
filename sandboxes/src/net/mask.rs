//! Takes secrets back out of what a server sends, in constant memory.

use std::time::Duration;

use bytes::Bytes;
use futures_util::{Stream, StreamExt, stream};
use hyper::body::Frame;
use hyper::header::{HeaderMap, HeaderValue};
use tokio::time::timeout;

use super::echo::Echo;

/// Replaces values with dummies of the same length, so that no framing changes.
#[derive(Default)]
pub(super) struct Mask {
    echoes: Vec<Echo>,
    /// The end of the stream so far, in which a value may have started.
    window: Vec<u8>,
    /// How much of the window has been passed on.
    sent: usize,
}

impl Mask {
    /// Adds a value, as it is and as a server would trim it.
    pub fn add(&mut self, real: &[u8], dummy: &[u8]) {
        for real in [real, real.trim_ascii()] {
            if !real.is_empty() && self.echoes.iter().all(|known| known.real != real) {
                self.echoes.push(Echo::new(real, dummy));
            }
        }
        // One value may be part of another.
        self.echoes
            .sort_by_key(|it| std::cmp::Reverse(it.real.len()));
    }

    pub fn is_empty(&self) -> bool {
        self.echoes.is_empty()
    }

    pub fn headers(&self, headers: &mut HeaderMap) {
        for value in headers.values_mut() {
            let mut text = value.as_bytes().to_vec();
            self.echoes.iter().for_each(|it| it.replace(&mut text));
            if text != value.as_bytes() {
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
        self.echoes
            .iter()
            .for_each(|it| it.replace(&mut self.window));
        let is_in_word = |byte: &&u8| self.echoes.iter().any(|it| it.may_hold(**byte));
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
        self.echoes
            .iter()
            .map(|it| it.longest - 1)
            .max()
            .unwrap_or(0)
    }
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
    fn a_value_is_replaced_in_any_mix_of_escapes() {
        for echoed in [
            r"/p\u00c3\u00a4&+R7 \u00f0\u009f\u0094\u0091z",
            r"\/p\u00e4\u0026\u002BR7 \ud83d\udd11z",
            r"/p\xc3\xa4&+R7 \xf0\x9f\x94\x91z",
            "/pÃ¤&+R7 🔑z",
            "%2Fp%C3%A4%26%2bR7+%F0%9F%94%91z",
            "/p%C3%83%C2%A4&%2BR7%20🔑z",
            "&#x2F;p&#228;&amp;&#043;R7 &#x1f511;z",
            r"\\\/p\\u00e4\\u0026+R7 \\ud83d\\udd11z",
            "%252Fp%25C3%25A4%2526%252BR7%2B%25F0%259F%2594%2591z",
            "%5C%2Fp%5Cu00e4%26%2BR7%20%5Cud83d%5Cudd11z",
            r"\u0026#x2F;pä\u0026amp;+R7 🔑z",
            "&amp;#47;pä&amp;amp;+R7 🔑z",
        ] {
            let text = format!("p/p {echoed}\n");
            for size in 1..=text.len() {
                let mut mask = Mask::default();
                mask.add("/pä&+R7 🔑z".as_bytes(), b"DUMMY");
                let chunks = text.as_bytes().chunks(size);
                let passed: Vec<_> = chunks.map(|chunk| mask.push(chunk)).collect();
                let expected = format!("p/p {:x<1$}\n", "DUMMY", echoed.len());
                assert_eq!(String::from_utf8_lossy(&passed.concat()), expected);
            }
        }
    }

    #[test]
    fn a_value_is_found_wherever_its_longest_word_is() {
        for (real, text, expected) in [
            (
                "a/long/b",
                "long a%252Flong%252Fb long/b\n",
                "long xxxxxxxxxxxxxxxx long/b\n",
            ),
            (
                "ab-ab-abc",
                "ab-ab-ab-abcab-ab-abc\n",
                "ab-xxxxxxxxxxxxxxxxxx\n",
            ),
            ("$%^", "$ %2524%2525^ $%^\n", "$ xxxxxxxxxxx xxx\n"),
        ] {
            let mut mask = Mask::default();
            mask.add(real.as_bytes(), b"");
            assert_eq!(mask.push(text.as_bytes()), expected);
        }
    }

    #[test]
    fn a_part_of_a_value_or_a_near_miss_is_left_alone() {
        let text = "real value, real%2Evalue, REAL-value\n";
        assert_eq!(mask().push(text.as_bytes()), text);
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
