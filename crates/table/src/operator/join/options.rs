//! What a user can choose in a merge.

use std::str::FromStr;

use serde::{Deserialize, Serialize};

use crate::{Error, ErrorKind, Result};

pub const SIDES: [&str; 2] = ["left", "right"];

/// Which rows with no partner a merge keeps.
#[derive(Debug, Clone, Copy, Default, PartialEq, Eq, Serialize, Deserialize)]
#[non_exhaustive]
pub enum How {
    /// None.
    #[default]
    Inner,
    /// The left side's.
    Left,
    /// The right side's.
    Right,
    /// Both sides'.
    Outer,
}

impl How {
    /// Whether a side's rows with no partner are kept.
    pub(crate) fn keeps(self, side: usize) -> bool {
        self == Self::Outer || self == [Self::Left, Self::Right][side]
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
            _ => {
                Err(ErrorKind::Unsupported
                    .says("the kinds of merge are inner, left, right and outer"))
            }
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
