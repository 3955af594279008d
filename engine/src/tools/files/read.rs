//! `Read`: a file's lines, numbered, or an image.

use std::fs::{File, Metadata};
use std::io::{self, BufReader, Read as _, Seek};
use std::sync::Arc;

use schemars::JsonSchema;
use serde::Deserialize;
use tokio_util::sync::CancellationToken;

use super::lines::{Excerpt, Window};
use super::{Found, decoded, find, missing};
use crate::image::{ImageError, media_type};
use crate::message::Image;
use crate::pipeline::Permit;
use crate::redact::Redactor;
use crate::session::Version;
use crate::text::{count, shown_path};
use crate::tool::{About, Output, ToolError, bail, ensure};
use crate::toolbox::Tool;
use crate::tools::blocking::{Stoppable, off_thread};

/// The most bytes in one result: about 25,000 tokens.
const MAX_RESULT_BYTES: usize = 100_000;
/// A larger file is read only in parts, and on another thread.
const SMALL_BYTES: u64 = 256 << 10;
const LINE_CHARS: usize = 2000;
/// The line limit with `allow_large`. One such line fits in a result, even at four bytes a character.
const LONG_LINE_CHARS: usize = MAX_RESULT_BYTES / 4 - 100;
/// How much of a file's start tells what it is.
const SNIFFED_BYTES: u64 = 8192;

const DESCRIPTION: &str = "\
Reads a file. Each line comes as its number, a tab and its text; PNG, JPEG, GIF and WebP files come as images.

Prefer it to cat, head and sed. To find files use Glob, and to search in them use Grep.
- The number and the tab are not part of the file: leave them out of what you give to Edit.
- A result holds about 25,000 tokens, and says where to go on. For a file over 256 KB give `offset` or `limit`.
- Lines are cut at 2000 characters.
- An env file reads as a stand-in: real keys, dummy secrets.
- It does not read directories, PDFs or other binary files.";

pub(crate) struct Read;

#[derive(Deserialize, JsonSchema)]
#[serde(deny_unknown_fields)]
pub(crate) struct Input {
    /// The file: an absolute path, or one relative to the working directory.
    file_path: String,
    /// The number of the first line to read, counting from 1.
    offset: Option<usize>,
    /// How many lines to read.
    limit: Option<usize>,
    /// Read a file over 256 KB from its start, and cut lines at 24,900 characters instead of 2000.
    allow_large: Option<bool>,
    // Claude Code's Read has this field, for PDFs, so models send it. It is accepted and ignored.
    #[serde(rename = "pages")]
    #[schemars(skip)]
    _pages: Option<String>,
}

impl Tool for Read {
    type Input = Input;

    fn about(&self) -> About {
        About {
            max_chars: MAX_RESULT_BYTES,
            ..About::new("Read", DESCRIPTION)
        }
    }

    fn validate(&self, input: &Input) -> Result<(), ToolError> {
        ensure!(!input.file_path.is_empty(), "`file_path` is empty");
        ensure!(input.limit != Some(0), "`limit` must be at least 1");
        Ok(())
    }

    async fn run(&self, input: &Input, permit: &Permit) -> Result<Output, ToolError> {
        let (sandbox, path) = (permit.walls(), permit.path());
        let (file, metadata) = match find(sandbox, path)? {
            Found::File(file, metadata) => (file, metadata),
            Found::Nothing => return Err(missing(sandbox, path, permit.cwd())),
            Found::Directory => {
                bail!(
                    "{} is a directory. List it with Glob, or with `ls` in Bash.",
                    path.display()
                );
            }
        };
        let allow_large = input.allow_large == Some(true);
        let reading = OpenRead {
            name: shown_path(path, permit.cwd()),
            window: Window {
                first: input.offset.unwrap_or(1).max(1),
                lines: input.limit.unwrap_or(usize::MAX),
                line_chars: match allow_large {
                    true => LONG_LINE_CHARS,
                    false => LINE_CHARS,
                },
                bytes: MAX_RESULT_BYTES,
            },
            may_be_large: allow_large || input.offset.is_some() || input.limit.is_some(),
            redactor: Arc::clone(permit.redactor()),
            file,
            metadata,
        };
        // Files in `/proc` report a size of 0 whatever they hold, so those are read on another thread too.
        let (output, version) = match reading.metadata.len() {
            1..=SMALL_BYTES => reading.run(permit.cancellation())?,
            _ => off_thread(move |stop| reading.run(stop)).await?,
        };
        permit.session().file_versions.note(path, version);
        Ok(output)
    }
}

/// One call, with its file open.
struct OpenRead {
    name: String,
    file: File,
    metadata: Metadata,
    window: Window,
    may_be_large: bool,
    redactor: Arc<Redactor>,
}

impl OpenRead {
    fn run(mut self, stop: &CancellationToken) -> Result<(Output, Version), ToolError> {
        // The version is taken first, so that a change during the read makes a later `Edit` fail.
        let version = Version::of_file(Stoppable(&self.file, stop), &self.metadata)?;
        self.file.rewind()?;
        let mut content = decoded(Stoppable(&self.file, stop));
        let mut start = Vec::with_capacity(SNIFFED_BYTES as usize);
        (&mut content).take(SNIFFED_BYTES).read_to_end(&mut start)?;
        let whole = start.as_slice().chain(content);

        let output = if media_type(&start).is_some() {
            self.image(whole)?
        } else if start.is_empty() {
            Output::text(format!("{} is empty.", self.name))
        } else {
            self.check_text(&start)?;
            let redact = |line: &mut [u8]| _ = self.redactor.piece(line, true);
            self.describe(
                self.window
                    .read(BufReader::with_capacity(1 << 16, whole), redact)?,
            )?
        };
        Ok((output, version))
    }

    fn check_text(&self, start: &[u8]) -> Result<(), ToolError> {
        let (name, size) = (&self.name, self.metadata.len());
        if start.starts_with(b"%PDF-") {
            bail!("{name} is a PDF. Get its text in Bash: `pdftotext -f FIRST -l LAST FILE -`.");
        } else if start.contains(&0) {
            bail!(
                "{name} is a binary file of {size} bytes. Look at it in Bash, with `file` or `od`."
            );
        } else if size > SMALL_BYTES && !self.may_be_large {
            bail!(
                "{name} has {size} bytes, too many to read whole. Give `offset` and `limit`, or search it with Grep."
            );
        }
        Ok(())
    }

    fn image(&self, content: impl io::Read) -> Result<Output, ToolError> {
        let (mut bytes, name) = (Vec::new(), &self.name);
        content
            .take(Image::MAX_BYTES as u64 + 1)
            .read_to_end(&mut bytes)?;
        let image = match Image::new(&bytes) {
            Ok(image) => image,
            Err(error @ ImageError::Damaged) => bail!("{name} is {error}."),
            Err(error) => bail!("{name} is {error}. Make a smaller copy, and read that."),
        };
        Ok(Output {
            images: vec![image],
            ..Output::text("")
        })
    }

    fn describe(&self, excerpt: Excerpt) -> Result<Output, ToolError> {
        if excerpt.text.is_empty() {
            let lines = count(excerpt.last, "line");
            bail!("`offset` is past the end: {} has {lines}.", self.name);
        }
        let mut output = Output::text(excerpt.text);
        if excerpt.is_full {
            let next = excerpt.last + 1;
            let note = format!("The file goes on. For more, call again with `offset` {next}.");
            output.note(note);
        }
        if excerpt.has_cut_lines {
            output.note(format!(
                "Lines were cut at {} characters. Grep with `-o` can pick parts out of them.",
                self.window.line_chars
            ));
        }
        if excerpt.has_stray_bytes {
            let note = "The file is not all UTF-8: `\u{fffd}` stands for other bytes, and Edit cannot match it.";
            output.note(note.to_owned());
        }
        Ok(output)
    }
}
