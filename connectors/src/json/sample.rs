//! Looking at the first rows, to find a schema or to check a given one.

use std::collections::{HashMap, HashSet};
use std::sync::Arc;

use jiter::{Jiter, Peek};
use overhand_sdk::arrow::array::timezone::Tz;
use overhand_sdk::arrow::datatypes::{DataType, Field, Schema, SchemaRef};
use overhand_sdk::csv::MAX_COLUMNS;
use overhand_sdk::types::{MAX_NESTING, check_nesting, children, too_deep};
use overhand_sdk::{Error, ErrorKind, Result};

use super::fault::{Fault, Outcome};
use super::infer::{Findings, Node, Object};
use super::reader::{Reader, RowSink};
use super::rows::{Decoding, Hints, path_of_items, path_of_key};
use super::settings::Settings;
use crate::columns::convert::decoded_schema;
use crate::files::rejects::Rejected;
use crate::text::digits::Digits;
use crate::text::infer::Evidence;

pub(super) struct Sample {
    root: Node,
    looking: Looking,
    /// Whether a row is parsed before it counts, so that a bad one leaves no trace.
    skips_bad_rows: bool,
    /// The rows that have been taken of the current file, and how many are wanted.
    rows: usize,
    wanted: usize,
    /// The formats of the dates in some file, where they are not the usual one.
    pub(super) date_formats: HashMap<String, String>,
    /// The rows and bytes of text that were read.
    pub(super) size: (u64, u64),
}

struct Looking {
    settings: Settings,
    utc: Tz,
    is_type_given: bool,
    /// The paths of objects whose keys are data.
    maps: HashSet<String>,
    /// The paths of values that a given schema takes as they are.
    opaque: HashSet<String>,
    keys: usize,
}

impl Looking {
    /// `path` is only worked out for an object, and once. `levels` is how many the value may have.
    fn at(&mut self, node: &mut Node, json: &mut Jiter, path: &dyn Fn() -> String, levels: usize) -> Outcome {
        let peek = json.peek()?;
        let inner = || levels.checked_sub(1).ok_or_else(|| Fault::new(too_deep(), 0));
        match peek {
            Peek::Object | Peek::Array
                if self.is_type_given && (levels <= 1 || self.opaque.contains(&path())) =>
            {
                json.known_skip(peek)?
            }
            Peek::Object => {
                let values = || self.maps.contains(&path()).then(Node::default);
                let object = node
                    .object
                    .get_or_insert_with(|| Box::new(Object { values: values(), ..Object::default() }));
                object.objects += 1;
                let mut next = json.known_object()?.map(String::from);
                while let Some(key) = next {
                    self.at_key(object, &key, json, path, inner()?).map_err(|fault| fault.in_key(&key))?;
                    next = json.next_key()?.map(String::from);
                }
            }
            Peek::Array => {
                let (items, mut next, mut count) =
                    (node.items.get_or_insert_default(), json.known_array()?, 0);
                while next.is_some() {
                    self.at(items, json, &|| path_of_items(&path()), inner()?)
                        .map_err(|fault| fault.in_item(count))?;
                    (next, count) = (json.array_step()?, count + 1);
                }
            }
            _ if levels == 0 => return Err(Fault::new(too_deep(), json.current_index())),
            Peek::Null => json.known_null()?,
            Peek::True | Peek::False => node.has_booleans = json.known_bool(peek).map(|_| true)?,
            Peek::String => {
                let evidence = node
                    .strings
                    .get_or_insert_default()
                    .evidence
                    .get_or_insert_with(|| Evidence::new(self.is_type_given));
                evidence.add_string(json.known_str()?, &self.settings.text, &self.utc);
            }
            _ => {
                let digits = Digits::of_number(&String::from_utf8_lossy(json.known_number_bytes(peek)?));
                node.numbers = Some(node.numbers.unwrap_or(Digits::NONE).and(digits));
            }
        }
        Ok(())
    }

    fn at_key(
        &mut self,
        object: &mut Object,
        key: &str,
        json: &mut Jiter,
        path: &dyn Fn() -> String,
        levels: usize,
    ) -> Outcome {
        object.entries += 1;
        if let Some(values) = &mut object.values {
            return self.at(values, json, &|| path_of_items(&path()), levels.saturating_sub(1));
        }
        let at = match object.positions.get(key) {
            Some(at) => *at,
            None => {
                self.keys += 1;
                if self.keys > MAX_COLUMNS {
                    return Ok(json.next_skip()?);
                }
                object.positions.insert(key.to_owned(), object.keys.len());
                object.keys.push((key.to_owned(), Node::default()));
                object.keys.len() - 1
            }
        };
        self.at(&mut object.keys[at].1, json, &|| path_of_key(&path(), key), levels)
    }
}

impl RowSink for Sample {
    fn push(&mut self, json: &mut Jiter) -> Outcome {
        if self.skips_bad_rows {
            json.clone().next_skip()?;
        }
        self.looking.at(&mut self.root, json, &String::new, MAX_NESTING + 1)?;
        self.rows += 1;
        // A file's share of the sample may be too small to show which is the day.
        let most = self.looking.settings.text.infer_rows;
        if self.rows == self.wanted && self.wanted < most && self.root.is_undecided(&self.looking.settings) {
            self.wanted = most.min(2 * self.wanted);
        }
        Ok(())
    }

    fn len(&self) -> usize {
        self.rows
    }

    fn truncate(&mut self, len: usize) {
        self.rows = len;
    }

    fn is_full(&self) -> bool {
        self.rows >= self.wanted
    }
}

/// The paths within `field` whose keys say nothing of the schema.
fn opaque_paths(field: &Field, path: String, paths: &mut HashSet<String>) {
    match field.data_type() {
        DataType::Struct(fields) => {
            fields.iter().for_each(|own| opaque_paths(own, path_of_key(&path, own.name()), paths))
        }
        own if own.is_string() || matches!(own, DataType::Map(..)) => _ = paths.insert(path),
        own => children(own).iter().for_each(|item| opaque_paths(item, path_of_items(&path), paths)),
    }
}

impl Sample {
    pub(super) fn new(settings: &Settings, given: Option<&Schema>, skips_bad_rows: bool) -> Result<Self> {
        let mut opaque = HashSet::new();
        for field in given.iter().flat_map(|given| given.fields()) {
            opaque_paths(field, field.name().clone(), &mut opaque);
        }
        let (settings, utc) = (settings.clone(), "+00:00".parse()?);
        let looking =
            Looking { settings, utc, is_type_given: given.is_some(), maps: HashSet::new(), opaque, keys: 0 };
        Ok(Self {
            root: Node::default(),
            looking,
            skips_bad_rows,
            rows: 0,
            wanted: 0,
            date_formats: HashMap::new(),
            size: (0, 0),
        })
    }

    /// Starts a file, of which at least `rows` are wanted.
    pub(super) fn start_file(&mut self, rows: usize) {
        (self.rows, self.wanted) = (0, rows);
    }

    pub(super) fn end_file(&mut self, name: &str) {
        self.date_formats.extend(self.root.end_file(name, &self.looking.settings));
    }

    /// Takes the first `rows` of a file.
    pub(super) async fn add(&mut self, name: &str, mut reader: Reader, rows: usize) -> Result<()> {
        let (mut bad, most_bad) = (0, rows.max(self.looking.settings.text.infer_rows));
        // Bad rows must not draw the sample out to the end of a large file.
        let mut skip = |row: Rejected| {
            bad += 1;
            if bad <= most_bad { Ok(()) } else { Err(hopeless(&row)) }
        };
        self.start_file(rows);
        let skips = self.skips_bad_rows;
        match reader.fill(self, skips.then_some(&mut skip)).await {
            // With a given schema, the scan finds a bad row itself, unless a limit or a filter on folders spares it that.
            Err(error)
                if !(self.looking.is_type_given && !skips && error.kind() == ErrorKind::InvalidData) =>
            {
                return Err(error);
            }
            _ => self.end_file(name),
        }
        self.size = (self.size.0 + self.rows as u64, self.size.1 + reader.text.bytes_used());
        Ok(())
    }

    /// Whether some objects have turned out to be maps. If so it is empty again, and the rows must be added anew.
    pub(super) fn starts_over(&mut self) -> bool {
        let maps = if self.looking.is_type_given { Vec::new() } else { self.root.maps() };
        let before = self.looking.maps.len();
        self.looking.maps.extend(maps);
        let has_more = self.looking.maps.len() > before;
        if has_more {
            (self.root, self.looking.keys, self.date_formats, self.size) = Default::default();
        }
        has_more
    }

    /// How to read the rows, and the warnings about that.
    pub(super) fn finish(
        &self,
        given: Option<SchemaRef>,
        first_file: &str,
    ) -> Result<(Decoding, Vec<String>)> {
        let (settings, is_inferred) = (&self.looking.settings, given.is_none());
        let hints = Hints { date_formats: self.date_formats.clone(), ..Hints::default() };
        let mut findings = Findings { settings, first_file, hints, warnings: Vec::new(), paths: Vec::new() };
        let schema = match given {
            Some(given) => {
                check_nesting(&given)?;
                self.root.check_given(
                    &DataType::Struct(decoded_schema(&given).fields().clone()),
                    "",
                    &mut findings,
                )?;
                given
            }
            None if self.looking.keys > MAX_COLUMNS => {
                let error = Error::unsupported(format!("its objects have over {MAX_COLUMNS} different keys"));
                return Err(error
                    .at(first_file)
                    .with_hint("give a schema, with MAP or JSON where the keys are data"));
            }
            None => Arc::new(Schema::new(self.root.fields("", &mut findings))),
        };
        if is_inferred && self.root.is_sparse() {
            findings.warnings.push(format!(
                "{first_file}: its rows have {} different keys, and each has few of them, which is slow; give a schema with the keys that you need",
                schema.fields().len()
            ));
        }
        if is_inferred {
            settings.text.check_text_columns(findings.paths.iter().map(String::as_str))?;
        }
        Ok((
            Decoding { schema, is_inferred, settings: settings.clone(), hints: findings.hints },
            findings.warnings,
        ))
    }
}

fn hopeless(row: &Rejected) -> Error {
    Error::invalid_data(format!("line {}: {}, and most rows before it are bad too", row.line, row.reason))
        .with_hint("check the file's format, or set the option layout")
}
