//! What holds for the text in all the files of an input.

use std::collections::BTreeMap;

use serde::{Deserialize, Serialize};

use super::column::Style;
use crate::schema::Aliases;

/// How the names and the values in all the files of an input are read.
#[derive(Default, Serialize, Deserialize)]
pub struct Spelling {
    pub nulls: Vec<String>,
    /// By column.
    pub day_first: BTreeMap<String, bool>,
    pub aliases: Aliases,
    pub spark_zone: Option<String>,
}

impl Spelling {
    pub fn style(&self, column: &String) -> Style {
        Style { comma: false, day_first: self.day_first.get(self.aliases.resolve(column)).copied() }
    }
}
