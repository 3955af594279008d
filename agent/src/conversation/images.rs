//! The API's limits on all the images of a request together.

use std::ops::Add;

use toolgate_engine::{Block, Content};

const MAX_IMAGES: usize = 100;
/// With more images than this, none may have a side of more than `MAX_PIXELS_OF_MANY`.
const MANY: usize = 20;
const MAX_PIXELS_OF_MANY: usize = 2000;
/// A request may have 32 MB, and its text needs some of them.
const MAX_BYTES: usize = 24_000_000;

/// The totals, over a set of images, that the limits apply to.
#[derive(Clone, Copy, Default)]
pub(super) struct Images {
    pub(super) count: usize,
    bytes: usize,
    longest_side: usize,
}

impl Images {
    pub(super) fn of(content: &Content) -> Self {
        let Content::Blocks(blocks) = content else {
            return Self::default();
        };
        let measure = |block: &Block| match block {
            Block::Text { .. } => Self::default(),
            Block::Image { source } => Self {
                count: 1,
                bytes: source.data.len(),
                longest_side: source.longest_side().unwrap_or(0),
            },
        };
        blocks.iter().map(measure).fold(Self::default(), Add::add)
    }

    pub(super) fn fit(self) -> bool {
        let most = match self.longest_side {
            ..=MAX_PIXELS_OF_MANY => MAX_IMAGES,
            _ => MANY,
        };
        self.count <= most && self.bytes <= MAX_BYTES
    }
}

impl Add for Images {
    type Output = Self;

    fn add(self, other: Self) -> Self {
        Self {
            count: self.count + other.count,
            bytes: self.bytes + other.bytes,
            longest_side: self.longest_side.max(other.longest_side),
        }
    }
}
