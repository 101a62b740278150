//! Takes JSON values apart, and builds columns of them.
//!
//! Values are kept as their text for as long as can be, so that no digit is lost on the way.

mod document;

use std::borrow::Cow;
use std::collections::HashMap;
use std::sync::Arc;

use arrow_array::{ArrayRef, LargeStringArray, ListArray, MapArray, StructArray};
use arrow_buffer::{NullBuffer, OffsetBuffer};
use arrow_schema::{DataType, FieldRef, Fields};
use serde::Deserialize;
use serde::de::{Deserializer, MapAccess, Visitor};
use serde_json::value::RawValue;

pub use self::document::{AsLines, is_document};
use super::column::{Style, misfit, parse_column};

/// Python writes these words, which JSON does not have. Numbers that no program spells stand in
/// for them while a line is parsed.
const WORDS: [&str; 2] = ["NaN", "Infinity"];
const STAND_INS: [&str; 2] = ["0E+00099999", "1E+00099999"];

pub fn with_stand_ins(line: &str) -> Cow<'_, str> {
    replace_outside_strings(line, WORDS, STAND_INS)
}

fn replace_outside_strings<'a>(json: &'a str, from: [&str; 2], to: [&str; 2]) -> Cow<'a, str> {
    if !from.iter().any(|word| json.contains(word)) {
        return json.into();
    }
    let (mut out, mut rest, mut in_string, mut escaped) = (String::new(), json, false, false);
    while let Some(letter) = rest.chars().next() {
        if !in_string && let Some(found) = from.iter().position(|word| rest.starts_with(word)) {
            out.push_str(to[found]);
            rest = &rest[from[found].len()..];
            continue;
        }
        in_string ^= letter == '"' && !escaped;
        escaped = letter == '\\' && !escaped;
        out.push(letter);
        rest = &rest[letter.len_utf8()..];
    }
    out.into()
}

/// What serde_json found, in terms of one line.
fn explained(error: &serde_json::Error) -> String {
    let found = error.to_string().replace("line 1 column", "character");
    if found.contains("surrogate") || found.contains("end of hex escape") {
        return "a string has half of a surrogate pair, such as \\ud83d, which is no character; the text was probably cut in the middle of an emoji".to_owned();
    }
    format!("{found}; each row must be one JSON object")
}

#[derive(Deserialize)]
struct Text<'a>(#[serde(borrow)] Cow<'a, str>);

/// An object's members in order, with any that repeat.
struct Members<'a>(Vec<(Cow<'a, str>, &'a str)>);

impl<'a> Visitor<'a> for Members<'a> {
    type Value = Self;

    fn expecting(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        f.write_str("an object")
    }

    fn visit_map<A: MapAccess<'a>>(mut self, mut map: A) -> Result<Self, A::Error> {
        while let Some((Text(name), value)) = map.next_entry::<_, &RawValue>()? {
            self.0.push((name, value.get()));
        }
        Ok(self)
    }
}

pub fn members(object: &str) -> Result<Vec<(Cow<'_, str>, &str)>, String> {
    let mut reader = serde_json::Deserializer::from_str(object);
    let read = reader
        .deserialize_map(Members(Vec::new()))
        .and_then(|members| reader.end().map(|()| members.0));
    read.map_err(|error| explained(&error))
}

pub fn items(list: &str) -> Result<impl Iterator<Item = &str>, String> {
    let items: Vec<&RawValue> = serde_json::from_str(list).map_err(|error| error.to_string())?;
    Ok(items.into_iter().map(RawValue::get))
}

/// A string's content, or any other value's JSON.
pub fn text(value: &str) -> Result<Cow<'_, str>, String> {
    if value.starts_with('"') {
        return serde_json::from_str(value)
            .map(|Text(text)| text)
            .map_err(|error| explained(&error));
    }
    Ok(replace_outside_strings(value, STAND_INS, WORDS))
}

/// The first row that does not fit, and why.
type Misfit = (usize, String);

/// A column for each of `fields`, from objects. A failure also gives its column.
pub fn columns(
    objects: &[Option<&str>],
    fields: &Fields,
    style: &dyn Fn(&String) -> Style,
) -> Result<Vec<ArrayRef>, (Misfit, Option<String>)> {
    let places = HashMap::<&str, usize>::from_iter(
        fields.iter().map(|field| field.name().as_str()).zip(0..),
    );
    let mut values = vec![vec![None; objects.len()]; fields.len()];
    for (row, object) in objects.iter().enumerate() {
        let members = object.map(members).transpose().map_err(|what| ((row, what), None))?;
        for (place, (name, value)) in
            members.into_iter().flatten().enumerate().filter(|(_, (_, value))| *value != "null")
        {
            let in_place = fields.get(place).filter(|field| *field.name() == name).map(|_| place);
            if let Some(place) = in_place.or_else(|| places.get(&*name).copied()) {
                values[place][row] = Some(value);
            }
        }
    }
    let built = fields.iter().zip(values).map(|(field, values)| {
        column(&values, field.data_type(), style(field.name()))
            .map_err(|misfit| (misfit, Some(field.name().clone())))
    });
    built.collect()
}

fn column(values: &[Option<&str>], to: &DataType, style: Style) -> Result<ArrayRef, Misfit> {
    let nulls = || Some(NullBuffer::from_iter(values.iter().map(Option::is_some)));
    let broken = |error: arrow_schema::ArrowError| (0, error.to_string());
    match to {
        DataType::Struct(fields) => {
            let columns = columns(values, fields, &|_| style).map_err(|(misfit, _)| misfit)?;
            Ok(Arc::new(StructArray::try_new(fields.clone(), columns, nulls()).map_err(broken)?))
        }
        DataType::List(item) | DataType::LargeList(item) => {
            let (mut all, mut ends) = (Vec::new(), vec![0]);
            for (row, list) in values.iter().enumerate() {
                let list = list.map(items).transpose().map_err(|what| (row, what))?;
                all.extend(
                    list.into_iter()
                        .flatten()
                        .map(|item| Some(item).filter(|item| *item != "null")),
                );
                ends.push(all.len() as i32);
            }
            let all = column(&all, item.data_type(), style).map_err(|item| in_row(item, &ends))?;
            let lists =
                ListArray::try_new(item.clone(), OffsetBuffer::new(ends.into()), all, nulls())
                    .map_err(broken)?;
            arrow_cast::cast(&lists, to).map_err(broken)
        }
        DataType::Map(entries, _) => map_column(values, entries, style),
        _ => {
            let texts = values
                .iter()
                .enumerate()
                .map(|(row, value)| value.map(text).transpose().map_err(|what| (row, what)));
            let texts = texts.collect::<Result<Vec<_>, _>>()?;
            parse_column(texts.iter().map(Option::as_deref), to, style)
                .map_err(|row| (row, misfit(texts.get(row).and_then(Option::as_deref), to)))
        }
    }
}

fn map_column(
    objects: &[Option<&str>],
    entries: &FieldRef,
    style: Style,
) -> Result<ArrayRef, Misfit> {
    let broken = |error: arrow_schema::ArrowError| (0, error.to_string());
    let DataType::Struct(pair) = entries.data_type() else {
        return Err((0, "it is no map".to_owned()));
    };
    let (mut keys, mut values, mut ends) = (Vec::new(), Vec::new(), vec![0]);
    for (row, object) in objects.iter().enumerate() {
        let members = object.map(members).transpose().map_err(|what| (row, what))?;
        for (key, value) in members.into_iter().flatten() {
            keys.push(key);
            values.push(Some(value).filter(|value| *value != "null"));
        }
        ends.push(keys.len() as i32);
    }
    let keys = Arc::new(LargeStringArray::from_iter_values(keys));
    let values = column(&values, pair[1].data_type(), style).map_err(|item| in_row(item, &ends))?;
    let pairs = StructArray::try_new(pair.clone(), vec![keys, values], None).map_err(broken)?;
    let nulls = Some(NullBuffer::from_iter(objects.iter().map(Option::is_some)));
    let maps =
        MapArray::try_new(entries.clone(), OffsetBuffer::new(ends.into()), pairs, nulls, false);
    Ok(Arc::new(maps.map_err(broken)?))
}

/// Gives an item's misfit to the row whose list or map holds the item.
fn in_row((item, what): Misfit, ends: &[i32]) -> Misfit {
    (ends.partition_point(|end| *end as usize <= item).saturating_sub(1), what)
}
