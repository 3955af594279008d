//! Images in results. One unacceptable image makes the Messages API refuse the whole conversation, so
//! each is checked where it enters.

use base64::Engine as _;
use base64::prelude::BASE64_STANDARD;

use crate::message::Image;

const MAX_PIXELS: usize = 8000;

/// Why a model cannot be shown an image. Each message completes the sentence "This is …".
#[derive(Debug, thiserror::Error)]
#[non_exhaustive]
pub enum ImageError {
    /// It has another format, or is no image.
    #[error("not a PNG, JPEG, GIF or WebP image")]
    Format,
    /// Its header gives no size.
    #[error("a damaged image")]
    Damaged,
    /// It has too many bytes.
    #[error("an image of more than {} bytes", Image::MAX_BYTES)]
    Bytes,
    /// Its width and its height, of which one is too large.
    #[error("an image of {0} by {1} pixels, where a side may have {MAX_PIXELS}")]
    Pixels(usize, usize),
}

impl Image {
    /// In Base64 this is the 5 MB that every provider takes.
    pub const MAX_BYTES: usize = 3_750_000;

    /// The image that a file holds, with the type that its content shows.
    pub fn new(bytes: &[u8]) -> Result<Self, ImageError> {
        let media_type = media_type(bytes).ok_or(ImageError::Format)?;
        if bytes.len() > Self::MAX_BYTES {
            return Err(ImageError::Bytes);
        }
        let size = imagesize::blob_size(bytes).map_err(|_| ImageError::Damaged)?;
        match (size.width, size.height) {
            (0, _) | (_, 0) => Err(ImageError::Damaged),
            (..=MAX_PIXELS, ..=MAX_PIXELS) => Ok(Self {
                media_type: media_type.to_owned(),
                data: BASE64_STANDARD.encode(bytes),
            }),
            (width, height) => Err(ImageError::Pixels(width, height)),
        }
    }

    /// As [`Image::new`], from Base64 that may be wrapped in lines.
    pub fn from_base64(text: &str) -> Result<Self, ImageError> {
        let bytes = BASE64_STANDARD.decode(text.replace(char::is_whitespace, ""));
        Self::new(&bytes.map_err(|_| ImageError::Damaged)?)
    }

    /// Its width or its height in pixels, whichever is more.
    pub fn longest_side(&self) -> Option<usize> {
        let size = imagesize::blob_size(&BASE64_STANDARD.decode(&self.data).ok()?).ok()?;
        Some(size.width.max(size.height))
    }
}

/// Detects the type from a file's first bytes, since the API rejects an image whose declared type is wrong.
pub(crate) fn media_type(start: &[u8]) -> Option<&'static str> {
    let is_webp = start.starts_with(b"RIFF") && start.get(8..12) == Some(b"WEBP");
    let is_gif = start.starts_with(b"GIF87a") || start.starts_with(b"GIF89a");
    match start {
        [0x89, b'P', b'N', b'G', b'\r', b'\n', 0x1a, b'\n', ..] => Some("image/png"),
        [0xff, 0xd8, 0xff, ..] => Some("image/jpeg"),
        // Text can start with these signatures too, but has no NUL.
        _ if is_gif && start.contains(&0) => Some("image/gif"),
        _ if is_webp && start.contains(&0) => Some("image/webp"),
        _ => None,
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    /// The header of an image in each format, one pixel high.
    fn headers(width: u16) -> [Vec<u8>; 4] {
        let (big, little) = (width.to_be_bytes(), width.to_le_bytes());
        let less_one = width.wrapping_sub(1).to_le_bytes();
        [
            [
                &b"\x89PNG\r\n\x1a\n\0\0\0\rIHDR\0\0"[..],
                &big,
                b"\0\0\0\x01",
            ],
            [b"\xff\xd8\xff\xc0\0\x11\x08\0\x01", &big, b"\x03\0\0\0"],
            [b"GIF89a", &little, b"\x01\0\0\0\0\0"],
            [
                b"RIFF\0\0\0\0WEBPVP8X\n\0\0\0\0\0\0\0",
                &less_one,
                b"\0\0\0\0",
            ],
        ]
        .map(|parts| parts.concat())
    }

    #[test]
    fn every_format_is_held_to_the_most_pixels() {
        for header in headers(8000) {
            assert_eq!(Image::new(&header).unwrap().longest_side(), Some(8000));
        }
        for header in headers(8001) {
            assert!(matches!(
                Image::new(&header),
                Err(ImageError::Pixels(8001, 1))
            ));
            assert!(Image::new(&header[..9]).is_err());
        }
    }
}
