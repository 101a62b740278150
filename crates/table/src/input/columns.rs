//! Settles an input's columns from what its files declare, what its text allows, and what the user says.

use std::collections::{BTreeMap, BTreeSet, HashMap, HashSet};
use std::path::Path;
use std::sync::Arc;

use arrow_schema::{DataType, Field, Schema, SchemaRef};
use indexmap::{IndexMap, IndexSet};

use super::folder_types::{FolderColumn, FolderTypes};
use super::table::readings;
use super::text::{Shape, Spelling, TextLayout};
use super::{Table, parse_type};
use crate::limits::MAX_COLUMNS;
use crate::schema::{
    Aliases, Categories, Unifier, counted, find_name, folded, notes, pandas, plain_type, storable,
    warn_of_twins,
};
use crate::{ErrorKind, Format, Result, TableSchema};

enum Declared {
    Typed(SchemaRef),
    Text(Arc<TextLayout>),
}

struct File<'a> {
    path: &'a Path,
    declared: Declared,
    /// The keys of its folders, apart from those that it has as columns.
    folders: Vec<String>,
}

impl File<'_> {
    fn names(&self) -> impl Iterator<Item = &String> {
        let (typed, text) = match &self.declared {
            Declared::Typed(schema) => (&schema.fields()[..], None),
            Declared::Text(layout) => (&[][..], Some(layout.columns())),
        };
        typed.iter().map(|field| field.name()).chain(text.into_iter().flatten())
    }
}

pub struct Columns<'a> {
    table: &'a Table,
    /// Those that the user chose, and whether each may be meant for the other side of a merge.
    types: Vec<(&'a String, DataType, bool)>,
    files: Vec<File<'a>>,
    /// Of text files and of folders.
    shapes: IndexMap<String, Shape>,
    folder_types: FolderTypes,
    categories: HashMap<String, Categories>,
}

pub struct Settled {
    pub schema: TableSchema,
    pub spelling: Spelling,
    pub retyped: BTreeSet<String>,
    /// For each file, how many of the columns it does not hold.
    pub absent: Vec<usize>,
}

impl<'a> Columns<'a> {
    pub fn new(table: &'a Table) -> Result<Self> {
        let types = table
            .types
            .iter()
            .map(|given| Ok((&given.0, parse_type(&given.1)?, table.shared_types.contains(given))))
            .collect::<Result<_>>()?;
        Ok(Self {
            table,
            types,
            files: Vec::new(),
            shapes: IndexMap::new(),
            folder_types: FolderTypes::default(),
            categories: HashMap::new(),
        })
    }

    pub fn add_typed(
        &mut self,
        path: &'a Path,
        schema: SchemaRef,
        categories: Vec<(String, Categories)>,
    ) {
        categories
            .into_iter()
            .for_each(|(name, more)| self.categories.entry(name).or_default().merge(more));
        self.files.push(File { path, declared: Declared::Typed(schema), folders: Vec::new() });
    }

    pub fn add_text(&mut self, path: &'a Path, layout: Arc<TextLayout>, shapes: Vec<Shape>) {
        for (name, shape) in layout.names.iter().zip(shapes) {
            self.folder_types.add(name, None, &[]);
            let known = self.shapes.entry(name.clone()).or_default();
            known.merge(shape);
            known.find_maps();
        }
        self.files.push(File { path, declared: Declared::Text(layout), folders: Vec::new() });
    }

    /// Those of the latest file, with the columns that it has `stated` for them.
    pub fn add_folders(&mut self, values: Vec<(String, Option<String>)>, stated: &[FolderColumn]) {
        let Some(file) = self.files.last_mut().filter(|file| file.names().next().is_some()) else {
            return;
        };
        for (key, value) in values.into_iter().rev() {
            let loose = folded(&key);
            if !file.names().chain(&file.folders).any(|name| folded(name) == loose) {
                let value = value.filter(|value| !self.table.nulls.contains(value));
                self.folder_types.add(&key, value.as_deref(), stated);
                self.shapes
                    .entry(key.clone())
                    .or_default()
                    .merge(Shape::of_folder(value.as_deref(), file.path));
                file.folders.insert(0, key);
            }
        }
    }

    /// Makes one column of those whose names differ from file to file only in case.
    fn join_spellings(&mut self) -> Aliases {
        let names = || self.files.iter().map(|file| file.names().chain(&file.folders));
        let (spellings, mut seen) =
            (HashSet::<&String>::from_iter(names().flatten()), HashSet::new());
        if spellings.iter().all(|name| seen.insert(folded(name))) {
            return Aliases::default();
        }
        let aliases = Aliases::new(names());
        for (own, name) in aliases.iter() {
            if let Some(shape) = self.shapes.swap_remove(own) {
                self.folder_types.add(name, None, &[]);
                let known = self.shapes.entry(name.clone()).or_default();
                known.merge(shape);
                known.find_maps();
            }
            if let Some(categories) = self.categories.remove(own) {
                self.categories.entry(name.clone()).or_default().merge(categories);
            }
        }
        if let Some((own, name)) = aliases.iter().next() {
            tracing::warn!(
                "names that differ between files only in case are one column: {own:?} is read as {name:?}"
            );
        }
        aliases
    }

    pub fn settle(mut self, keys: &[String], output: Format) -> Result<Settled> {
        let aliases = self.join_spellings();
        let names = self.files.iter().flat_map(|file| file.names().chain(&file.folders));
        let all = IndexSet::<&String>::from_iter(names.map(|own| aliases.resolve(own)));
        let first = self.files.first().map_or(Path::new(""), |file| file.path);
        if all.is_empty() {
            return Err(
                ErrorKind::Schema.at(first, "is empty, and no other file of the input has columns")
            );
        }
        let find = |name: &str, flag: &str| {
            find_name(&all, name)
                .map(|index| all[index])
                .map_err(|what| ErrorKind::Key.says(format!("{flag}{what}")))
        };
        let chosen: IndexSet<&String> = match &self.table.columns {
            Some(names) => {
                // A member comes with its whole struct.
                let of_member = |key| readings(key).find_map(|(outer, _)| find(outer, "").ok());
                let keys = keys
                    .iter()
                    .map(|key| find(key, "").or_else(|error| of_member(key).ok_or(error)));
                names
                    .iter()
                    .map(|name| find(name, "in --columns, "))
                    .chain(keys)
                    .collect::<Result<_>>()?
            }
            None => all.clone(),
        };
        if chosen.len() > MAX_COLUMNS {
            let what = format!(
                "starts an input of {} columns, past the limit of {MAX_COLUMNS}; use --columns",
                chosen.len()
            );
            return Err(ErrorKind::Unsupported.at(first, what));
        }
        let mut retyped = HashMap::new();
        for (name, to, is_shared) in &self.types {
            match find(name, "in --types, ") {
                Ok(name) => _ = retyped.insert(name, to),
                Err(_) if *is_shared => {}
                Err(error) => return Err(error),
            }
        }

        let mut day_first = BTreeMap::new();
        let typed = self.files.iter().filter_map(|file| {
            if let Declared::Typed(schema) = &file.declared { Some(schema.fields()) } else { None }
        });
        let strings =
            typed.flatten().filter(|field| plain_type(field.data_type()) == DataType::LargeUtf8);
        let strings =
            HashSet::<&String>::from_iter(strings.map(|field| aliases.resolve(field.name())));
        let mut of_text = IndexMap::new();
        for (name, shape) in chosen.iter().filter_map(|name| Some((*name, self.shapes.get(*name)?)))
        {
            let asked =
                retyped.get(name).copied().or(strings.contains(name).then_some(&DataType::Utf8));
            let data_type = match self.folder_types.get(name).filter(|_| asked.is_none()) {
                Some(stated) => stated.clone(),
                None => self.text_type(name, shape, asked)?,
            };
            of_text.insert(name, Arc::new(Field::new(name, data_type, true)));
            day_first.extend(
                self.table.day_first.or(shape.cells.day_first()).map(|order| (name.clone(), order)),
            );
        }

        let (mut unifier, mut absent) = (Unifier::default(), Vec::new());
        for file in &self.files {
            let from_text = |own: &String| of_text.get(aliases.resolve(own)).cloned();
            let mut schema = match &file.declared {
                Declared::Text(_) => {
                    Schema::new(Vec::from_iter(file.names().filter_map(from_text)))
                }
                Declared::Typed(schema) => {
                    let fields = schema
                        .fields()
                        .iter()
                        .filter(|field| chosen.contains(aliases.resolve(field.name())))
                        .map(|field| {
                            let name = aliases.resolve(field.name());
                            let field = match retyped.get(name) {
                                Some(to) => retyped_field(field, to, file.path)?,
                                None => Field::clone(field),
                            };
                            let field = field.with_name(name);
                            storable(field, output).map_err(|what| {
                                ErrorKind::Unsupported
                                    .at(file.path, format!("{what}; leave it out with --columns"))
                            })
                        });
                    Schema::new_with_metadata(
                        fields.collect::<Result<Vec<_>>>()?,
                        schema.metadata().clone(),
                    )
                }
            };
            absent.push(chosen.len() - schema.fields().len().min(chosen.len()));
            if !file.folders.is_empty() {
                schema.fields = schema
                    .fields
                    .iter()
                    .cloned()
                    .chain(file.folders.iter().filter_map(from_text))
                    .collect();
            }
            // Spark writes a file of no bytes for an empty partition.
            if file.names().next().is_some() {
                unifier.add(file.path, &schema)?;
            }
        }
        self.doubt_lost_index()?;
        let order = self.table.columns.is_some().then_some(&chosen);
        let schema = unifier.finish(order, &self.categories, |name| {
            !chosen.contains(&name.to_owned()) || retyped.contains_key(&name.to_owned())
        });
        warn_of_twins(schema.declared().fields());
        let retyped = retyped.into_keys().cloned().collect();
        let (nulls, spark_zone) = (self.table.nulls.clone(), self.table.spark_zone.clone());
        let spelling = Spelling { nulls, day_first, aliases, spark_zone };
        Ok(Settled { schema, spelling, retyped, absent })
    }

    /// Each file of a table that pandas has partitioned states the whole table's range index, and
    /// not which of those rows it has.
    fn doubt_lost_index(&self) -> Result<()> {
        for file in self.files.iter().filter(|_| self.table.columns.is_none()) {
            if let Declared::Typed(schema) = &file.declared
                && let Some(index) = pandas::named_range(schema)
            {
                return self.table.doubts().raise(format!(
                    "{} has pandas' index {:?} only as a range that does not fit its rows, so the index is left out; write the table with index=True, or name the other --columns",
                    file.path.display(),
                    index.name
                ));
            }
        }
        Ok(())
    }

    fn text_type(&self, name: &str, shape: &Shape, asked: Option<&DataType>) -> Result<DataType> {
        let (found, doubt) = (shape.data_type(self.table.day_first), shape.cells.doubt(self.table));
        let doubt = match (asked, doubt) {
            (Some(to), Some(doubt)) if *to != DataType::Utf8 => {
                return Err(ErrorKind::Ambiguous
                    .says(format!("the column {name:?} cannot be read as {to}: {doubt}")));
            }
            (Some(to), _) => return Ok(to.clone()),
            (None, Some(doubt)) => Some(format!("stays text: {doubt}")),
            (None, None) if found == DataType::Utf8 => {
                shape.cells.remark().map(|why| format!("stays text: {why}"))
            }
            (None, None) => shape.cells.other_reading(&found, self.table).map(|reading| {
                format!("is read {reading}, make it a string with --types (see also --decimal)")
            }),
        };
        if let Some(doubt) = doubt {
            self.table.doubts().raise(format!("the column {name:?} {doubt}"))?;
        }
        Ok(found)
    }
}

/// A typed file's column, with the type that the user has chosen for it.
fn retyped_field(field: &Field, to: &DataType, path: &Path) -> Result<Field> {
    let chosen = Field::new(field.name(), to.clone(), field.is_nullable());
    match counted(field) {
        None => Ok(notes::inherit(chosen, &[field])),
        Some(_) if to.is_integer() => Ok(chosen),
        Some(counted) => {
            let what = format!(
                "has {counted} in the column {:?}, which --types cannot make {to}; convert them with their writer, or read the stored counts as int64",
                field.name()
            );
            Err(ErrorKind::Unsupported.at(path, what))
        }
    }
}
