//! Finds the delimiter and the header of delimited text, from its start.

use std::collections::HashSet;

use super::dialect::{Cells, Dialect};
use super::evidence::{is_null_word, is_typed};
use super::lines::{is_blank, line_len, lines_of};
use crate::{Quotes, Table};

const DELIMITERS: [u8; 4] = *b",;\t|";
const YEARS: std::ops::Range<usize> = 1900..2200;
const SAMPLE_ROWS: usize = 200;

struct Row<'a> {
    start: usize,
    cells: Cells<'a>,
    follows_a_gap: bool,
}

impl Row<'_> {
    fn filled(&self) -> usize {
        self.cells.iter().filter(|cell| !is_blank(cell)).count()
    }

    /// Its values up to the last that is not empty.
    fn used(&self) -> usize {
        self.cells.iter().rposition(|cell| !is_blank(cell)).map_or(0, |last| last + 1)
    }

    fn could_be_names(&self) -> bool {
        self.cells.iter().all(|cell| {
            !is_typed(cell) || cell.trim().parse().is_ok_and(|year| YEARS.contains(&year))
        })
    }

    fn is_all_text(&self) -> bool {
        !self.cells.iter().any(|cell| is_typed(cell))
    }
}

/// The start of a file, as one dialect reads it.
struct Reading<'a> {
    dialect: Dialect,
    rows: Vec<Row<'a>>,
    faults: usize,
    /// The usual number of values, away from any titles.
    width: usize,
}

impl<'a> Reading<'a> {
    fn new(text: &'a str, dialect: Dialect) -> Self {
        let (mut rows, mut faults, mut at, mut follows_a_gap) = (Vec::new(), 0, 0, false);
        while at < text.len() && rows.len() + faults < SAMPLE_ROWS {
            if dialect.comment == Some(text.as_bytes()[at]) {
                at += line_len(&text.as_bytes()[at..]);
                continue;
            }
            let mut row = Row { start: at, cells: Vec::new(), follows_a_gap };
            match dialect.row(text, at, &mut row.cells) {
                Ok(end) => at = end,
                Err(_) => {
                    // The sample may end in the middle of a quoted value.
                    (at, faults) = (at + line_len(&text.as_bytes()[at..]), faults + 1);
                    continue;
                }
            }
            follows_a_gap = row.filled() == 0;
            rows.extend((!follows_a_gap).then_some(row));
        }
        let later = &rows[rows.len() / 2..];
        let count =
            |width: &usize| (later.iter().filter(|row| row.cells.len() == *width).count(), *width);
        let width = later.iter().map(|row| row.cells.len()).max_by_key(count).unwrap_or(0);
        Self { dialect, rows, faults, width }
    }

    /// More is better. A delimiter that divides nothing, or only the last row, has none.
    fn merit(&self) -> isize {
        let fitting = self.rows.iter().filter(|row| row.cells.len() == self.width).count();
        let first_is_wide = self.rows.first().is_some_and(|row| row.cells.len() > 1);
        match (self.width > 1 && fitting > 1, first_is_wide) {
            (false, false) => 0,
            (false, true) => 1,
            (true, _) => (2 * fitting as isize - self.faults as isize).max(1),
        }
    }

    /// The first row that is no title, and whether the rows above it are surely titles.
    fn header(&self) -> (usize, bool) {
        let body =
            self.rows[self.rows.len() / 2..].iter().filter(|row| row.cells.len() == self.width);
        let used = body.map(Row::used).max().unwrap_or(0);
        let has_types =
            self.rows.iter().any(|row| row.cells.len() == self.width && !row.is_all_text());
        let gaps_are_rare =
            2 * self.rows.iter().skip(1).filter(|row| row.follows_a_gap).count() < self.rows.len();
        let is_title = |index: usize| {
            let (row, below) = (&self.rows[index], &self.rows[index + 1..]);
            let Some(next) =
                below.iter().find(|next| next.cells.len() == self.width && next.used() >= used)
            else {
                return false;
            };
            // Spreadsheets fill a title's row with empty values.
            let is_sparse = row.used() < used && 2 * row.filled() <= used && next.could_be_names();
            let is_long = row.used() > self.width
                && below[0].follows_a_gap
                && gaps_are_rare
                && has_types
                && next.is_all_text();
            row.cells.len() < used || is_sparse || is_long
        };
        let index =
            (0..self.rows.len()).find(|index| self.width < 2 || !is_title(*index)).unwrap_or(0);
        let is_short = |row: &Row<'_>| 2 * row.filled() <= used && (has_types || used > 2);
        (
            index,
            self.rows[index].follows_a_gap && gaps_are_rare
                || self.rows[..index].iter().all(is_short),
        )
    }

    /// A row's values in the columns that have only numbers or dates below it.
    fn above_typed_columns(&self, index: usize) -> Vec<&str> {
        let (row, below) = (&self.rows[index], &self.rows[index + 1..]);
        let is_typed_below = |column: &usize| {
            let mut cells = below
                .iter()
                .filter_map(|row| row.cells.get(*column))
                .filter(|cell| !is_blank(cell))
                .peekable();
            cells.peek().is_some() && cells.all(|cell| is_typed(cell))
        };
        Vec::from_iter(
            (0..row.cells.len())
                .filter(is_typed_below)
                .map(|column| row.cells[column].trim())
                .filter(|cell| !cell.is_empty()),
        )
    }

    /// Whether a row has words wherever the rows below it have numbers or dates.
    fn looks_like_header(&self, index: usize) -> bool {
        let cells = self.above_typed_columns(index);
        self.rows[index].is_all_text()
            && !cells.is_empty()
            && !cells.iter().any(|cell| is_null_word(cell))
    }

    /// Whether a row only names groups of columns, whose own names are in the next row.
    fn names_groups(&self, index: usize) -> bool {
        let (row, mut seen) = (&self.rows[index], HashSet::new());
        self.rows.get(index + 1).is_some_and(|next| {
            let mut above_names = row.cells.iter().take(next.used());
            above_names.any(|cell| is_blank(cell) || !seen.insert(cell))
                && next.filled() >= row.filled()
                && self.looks_like_header(index + 1)
        })
    }

    /// Whether each row starts with a name of its own that the header has no place for, as R's
    /// `write.table` leaves it. Unquoted, only tabs make that sure: a comma may be a decimal one.
    fn has_row_names(&self, text: &str) -> bool {
        let [header, body @ ..] = &self.rows[..] else { return false };
        let (width, mut seen) = (header.cells.len() + 1, HashSet::new());
        let is_quoted = self.rows.iter().all(|row| text[row.start..].starts_with('"'));
        (is_quoted || self.dialect.delimiter == b'\t' && width > 2)
            && header.filled() == width - 1
            && header.could_be_names()
            && body.iter().all(|row| row.cells.len() == width && seen.insert(&row.cells[0]))
            && body.iter().any(|row| row.used() == width)
            && !body[0].could_be_names()
    }

    /// Whether a row has a number or a date wherever the rows below it do. Years and 0, 1, 2 are names.
    fn looks_like_data(&self, index: usize) -> bool {
        let cells = self.above_typed_columns(index);
        let numbers = Vec::from_iter(cells.iter().map_while(|cell| cell.parse::<usize>().ok()));
        let are_years =
            numbers.is_sorted_by(|a, b| a < b) && numbers.iter().all(|year| YEARS.contains(year));
        let are_names = numbers.len() == cells.len()
            && numbers.len() > 1
            && (are_years || numbers.iter().copied().eq(0..numbers.len()));
        !cells.is_empty() && cells.iter().all(|cell| is_typed(cell)) && !are_names
    }
}

/// What the start of a file shows.
pub struct Sniffed {
    pub dialect: Dialect,
    /// The lines that come before the first row.
    pub titles: u64,
    /// Each row starts with a value that the header has no name for.
    pub row_names: bool,
    /// A guess that may be wrong: its kind, and words that follow the file's name.
    pub doubt: Option<(&'static str, String)>,
    width: usize,
    /// The first row is surely a header.
    is_evident: bool,
}

/// Looks at the start of a file. `skipped` lines came before it, which may have `named` the delimiter.
pub fn sniff(
    text: &str,
    table: &Table,
    named: Option<u8>,
    skipped: u64,
) -> Result<Sniffed, String> {
    let comments =
        Vec::from_iter(lines_of(text.as_bytes()).take_while(|line| line.starts_with(b"#")));
    let len = comments.iter().map(|line| line.len()).sum();
    // The last line that starts with `#` may be the header itself.
    if let Some(last) = comments.last().filter(|_| len < text.len())
        && table.skip_rows.is_none()
        && !table.no_header
        && let Ok(mut below) =
            sniff_table(&text[len..], table, named, skipped + comments.len() as u64)
    {
        let mut cells = Vec::new();
        let is_row = below.dialect.row(&text[len - last.len()..len], 0, &mut cells).is_ok();
        if below.is_evident || !is_row || cells.len() < below.width {
            below.titles += comments.len() as u64;
            return Ok(below);
        }
    }
    sniff_table(text, table, named, skipped)
}

fn sniff_table(
    text: &str,
    table: &Table,
    named: Option<u8>,
    skipped: u64,
) -> Result<Sniffed, String> {
    let mut delimiters = DELIMITERS.to_vec();
    // R divides quoted names by spaces.
    if text.starts_with('"') && text[..line_len(text.as_bytes())].contains("\" \"") {
        delimiters.push(b' ');
    }
    if let Some(delimiter) = table.delimiter.or(named) {
        delimiters = vec![delimiter];
    }
    let readings = delimiters.into_iter().map(|delimiter| {
        let dialect = |quotes| Dialect { delimiter, quotes, spaced: false, comment: table.comment };
        let read = |quotes| Reading::new(text, dialect(quotes));
        let usual = read(table.quotes.unwrap_or(Quotes::Double));
        let other = (usual.faults > 0 && table.quotes.is_none() && text.contains("\\\""))
            .then(|| read(Quotes::Backslash));
        other.filter(|other| other.faults < usual.faults).unwrap_or(usual)
    });
    let mut readings = Vec::from_iter(readings);
    readings.sort_by_key(|reading| {
        std::cmp::Reverse((reading.merit(), if reading.merit() > 0 { reading.width } else { 0 }))
    });
    let best = &readings[0];
    if let Some(other) = readings.get(1).filter(|other| {
        other.merit() > 0 && (other.merit(), other.width) == (best.merit(), best.width)
    }) {
        let [a, b] = [best, other].map(|reading| reading.dialect.delimiter as char);
        return Err(format!("can be divided at {a:?} or at {b:?}; name its --delimiter"));
    }
    let row_names = !table.no_header && (table.row_names || best.has_row_names(text));
    let is_told = table.skip_rows.is_some() || table.no_header || row_names;
    let (index, is_sure) = if is_told || best.merit() < 2 { (0, true) } else { best.header() };
    if index > 0 && (!is_sure || best.looks_like_data(index)) {
        return Err(format!(
            "starts with a row that has fewer values than those below it, at the delimiter {:?}; if that is a title, give the rows above the header in --skip-rows; if each row starts with its own name, as in R, use --row-names; and otherwise look at --delimiter",
            best.dialect.delimiter as char
        ));
    }
    let mut sniffed = Sniffed {
        dialect: best.dialect,
        titles: 0,
        row_names,
        doubt: None,
        width: 0,
        is_evident: false,
    };
    let Some(header) = best.rows.get(index) else {
        // There are only comments and empty rows, or the first row cannot be read.
        sniffed.titles =
            if best.faults == 0 { lines_of(text.as_bytes()).count() as u64 } else { 0 };
        return Ok(sniffed);
    };
    // A first row that cannot be read is a fault, unless a header follows it.
    let start =
        if index == 0 && (table.skip_rows.is_some() || !header.is_all_text()) && best.faults > 0 {
            0
        } else {
            header.start
        };
    let lines = lines_of(&text.as_bytes()[..start]).count() as u64;
    if !is_told && best.names_groups(index) {
        let above = lines_of(&text.as_bytes()[..best.rows[index + 1].start]).count() as u64;
        return Err(format!(
            "seems to have a header of two rows; use --skip-rows {} to take the names from the second, or --skip-rows {} for the first",
            skipped + above,
            skipped + lines
        ));
    }
    if !is_told && best.looks_like_data(index) {
        return Err(format!(
            "has data in row {}, where its header should be; use --no-header, or --header-in-first-file, or --skip-rows with the number of rows above the header",
            skipped + lines + 1
        ));
    }
    let mut later = best.rows[index..].iter().flat_map(|row| {
        let line = &text[row.start..];
        // A quoted value has lost its space already.
        row.cells.iter().skip(1).filter(move |cell| {
            line.as_bytes().as_ptr_range().contains(&cell.as_ptr()) && !is_quoted(line, cell)
        })
    });
    let spaced = best.rows.len() > index + 1
        && later.clone().any(|cell| !cell.is_empty())
        && later.all(|cell| cell.is_empty() || cell.starts_with(' '));
    sniffed.dialect.spaced = spaced;
    sniffed.titles = lines;
    sniffed.width = header.cells.len();
    sniffed.is_evident = best.looks_like_header(index);
    let above = index.checked_sub(1).map(|above| &best.rows[above]);
    if row_names && !table.row_names && !text[header.start..].starts_with('"') {
        let what = "has one name too few, so its first values are taken for R's row names; say so with --row-names, or give the last column a name";
        sniffed.doubt = Some(("row names", what.to_owned()));
    } else if above.is_some_and(|above| above.cells.len() == best.width)
        && !header.follows_a_gap
        && !sniffed.is_evident
    {
        let what = format!(
            "has a title or a header in row {title}, which is taken for a title; say which with --skip-rows {title} or {}",
            skipped + lines - 1,
            title = skipped + lines
        );
        sniffed.doubt = Some(("title", what));
    }
    Ok(sniffed)
}

/// Whether a value that lies in `line` has a quote before it.
fn is_quoted(line: &str, cell: &str) -> bool {
    line[..cell.as_ptr().addr() - line.as_ptr().addr()].ends_with('"')
}

/// A name for each of a header's values. Those that repeat get a number, and empty ones stay empty.
pub fn distinct(header: &[String]) -> Vec<String> {
    let (given, mut taken) = (HashSet::<&String>::from_iter(header), HashSet::new());
    let names =
        (1..).zip(header).map(|(place, name)| match name.is_empty() || taken.insert(name) {
            true => name.clone(),
            false => unused(format!("{name}_{place}"), &given),
        });
    names.collect()
}

pub fn unused(mut name: String, given: &HashSet<&String>) -> String {
    while given.contains(&name) {
        name.push('_');
    }
    name
}
