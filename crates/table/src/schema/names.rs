//! Matches names that may differ in case: those that users type, and those of different files.

use std::collections::{BTreeMap, HashMap, HashSet};

use arrow_schema::{DataType, Fields};
use indexmap::IndexSet;
use serde::{Deserialize, Serialize};

/// A name without its case and its outer spaces.
pub fn folded(name: &str) -> String {
    name.trim().to_lowercase()
}

/// The place of the name, or of the only one that differs from it in case or outer spaces.
pub fn find_name(names: &IndexSet<&String>, name: &str) -> Result<usize, String> {
    const SHOWN: usize = 5;
    if let Some(index) = names.get_index_of(&name.to_owned()) {
        return Ok(index);
    }
    let (loose, list) = (folded(name), |names: &[&&String]| {
        Vec::from_iter(names.iter().take(SHOWN).map(|name| format!("{name:?}"))).join(", ")
    });
    let alike = Vec::from_iter(names.iter().filter(|other| folded(other) == loose));
    match alike[..] {
        [only] => return Ok(names.get_index_of(only).unwrap_or(0)),
        [_, ..] => {
            return Err(format!("there is no column {name:?}, and it could mean {}", list(&alike)));
        }
        [] => {}
    }
    let mut closest = Vec::from_iter(names);
    let start = |name: &str| String::from_iter(name.chars().take(100));
    closest.sort_by_cached_key(|other| strsim::levenshtein(&start(&loose), &start(&folded(other))));
    Err(format!(
        "there is no column {name:?}; the {} are {}",
        if names.len() <= SHOWN { "columns" } else { "closest" },
        list(&closest)
    ))
}

/// The spellings of columns that differ from the first file's only in case or outer spaces.
#[derive(Default, Serialize, Deserialize)]
pub struct Aliases(BTreeMap<String, String>);

impl Aliases {
    /// Takes the names of each file. Spellings that one file has side by side stay apart in all.
    pub fn new<'a>(files: impl Iterator<Item: Iterator<Item = &'a String>>) -> Self {
        let mut first = HashMap::<String, &String>::new();
        let (mut aliases, mut apart) = (BTreeMap::new(), HashSet::new());
        for names in files {
            let mut own = HashSet::new();
            for name in names {
                let loose = folded(name);
                let model = *first.entry(loose.clone()).or_insert(name);
                if model != name {
                    aliases.insert(name.clone(), model.clone());
                }
                apart.extend(own.replace(loose));
            }
        }
        aliases.retain(|name, _| !apart.contains(&folded(name)));
        Self(aliases)
    }

    /// The input's name for a column that a file calls `own`.
    pub fn resolve<'a>(&'a self, own: &'a String) -> &'a String {
        self.0.get(own).unwrap_or(own)
    }

    /// Each other spelling, with the name that it stands for.
    pub fn iter(&self) -> impl Iterator<Item = (&String, &String)> {
        self.0.iter()
    }
}

/// Finds the members of a struct by the names that another struct has for them.
pub struct Members<'a> {
    exact: HashMap<&'a str, usize>,
    /// Those whose own spelling the other struct lacks.
    loose: HashMap<String, usize>,
}

impl<'a> Members<'a> {
    pub fn new(own: &'a Fields, other: &Fields) -> Self {
        let exact = HashMap::from_iter(own.iter().map(|field| field.name().as_str()).zip(0..));
        let spelled = HashSet::<&String>::from_iter(other.iter().map(|field| field.name()));
        let mut spellings = HashMap::<String, usize>::new();
        for name in &spelled {
            *spellings.entry(folded(name)).or_default() += 1;
        }
        let mut loose = HashMap::new();
        for (place, field) in own.iter().enumerate() {
            let name = folded(field.name());
            if !spelled.contains(field.name()) && spellings.get(&name) == Some(&1) {
                loose.entry(name).or_insert(place);
            }
        }
        Self { exact, loose }
    }

    pub fn find(&self, name: &str) -> Option<usize> {
        self.exact.get(name).or_else(|| self.loose.get(&folded(name))).copied()
    }
}

/// Warns of the first two columns, or members of a struct, whose names differ only in case.
pub fn warn_of_twins(fields: &Fields) {
    fn twins(data_type: &DataType) -> Option<(&String, &String)> {
        if let DataType::Struct(fields) = data_type {
            let mut seen = HashMap::new();
            for name in fields.iter().map(|field| field.name()) {
                if let Some(first) = seen.insert(folded(name), name) {
                    return Some((first, name));
                }
            }
        }
        super::children(data_type).into_iter().find_map(twins)
    }
    if let Some((a, b)) = twins(&DataType::Struct(fields.clone())) {
        tracing::warn!(
            "the names {a:?} and {b:?} differ only in case, and both are kept; Spark and DuckDB take them for one"
        );
    }
}
