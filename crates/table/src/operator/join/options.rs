//! What a user can choose in a merge.

use std::str::FromStr;

use serde::{Deserialize, Serialize};

use crate::{Error, ErrorKind, Result};

pub const SIDES: [&str; 2] = ["left", "right"];

/// Which rows a merge gives.
#[derive(Debug, Clone, Copy, Default, PartialEq, Eq, Serialize, Deserialize)]
#[non_exhaustive]
pub enum How {
    /// Each pair of rows with equal keys.
    #[default]
    Inner,
    /// Those, and the left side's rows with no partner.
    Left,
    /// Those, and the right side's rows with no partner.
    Right,
    /// Those, and both sides' rows with no partner.
    Outer,
    /// The left side's rows that have a partner, once each and as they are.
    Semi,
    /// The left side's rows that have none, as they are.
    Anti,
}

impl How {
    /// Whether a side's rows with no partner are kept.
    pub(crate) fn keeps(self, side: usize) -> bool {
        self == Self::Outer || self == [Self::Left, Self::Right][side]
    }

    /// Whether the right side only says which left rows to keep.
    pub(crate) fn only_filters(self) -> bool {
        matches!(self, Self::Semi | Self::Anti)
    }
}

impl FromStr for How {
    type Err = Error;

    fn from_str(name: &str) -> Result<Self> {
        match name {
            "inner" => Ok(Self::Inner),
            "left" => Ok(Self::Left),
            "right" => Ok(Self::Right),
            "outer" => Ok(Self::Outer),
            "semi" => Ok(Self::Semi),
            "anti" => Ok(Self::Anti),
            _ => Err(ErrorKind::Unsupported
                .says("the kinds of merge are inner, left, right, outer, semi and anti")),
        }
    }
}

/// How two tables are merged.
#[derive(Debug, Clone, Serialize, Deserialize)]
#[non_exhaustive]
pub struct MergeOptions {
    /// Each key's column on the left, and on the right. One that has the same name appears once.
    pub on: Vec<(String, String)>,
    /// Inner by default.
    pub how: How,
    /// What is added to other names that both sides have. By default `_left` and `_right`.
    pub suffixes: [String; 2],
    /// Gives up the partitioning by key and the order of rows, so that a small side can be
    /// broadcast.
    pub any_layout: bool,
}

impl MergeOptions {
    /// An inner merge on columns that both sides have.
    pub fn on(keys: &[impl AsRef<str>]) -> Self {
        let on =
            keys.iter().map(|key| (key.as_ref().to_owned(), key.as_ref().to_owned())).collect();
        Self {
            on,
            how: How::Inner,
            suffixes: SIDES.map(|side| format!("_{side}")),
            any_layout: false,
        }
    }
}
