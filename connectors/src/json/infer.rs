//! What the values at one path have been, and the type that keeps them all.

use std::collections::HashMap;

use overhand_sdk::arrow::datatypes::{DataType, Field, Fields};
use overhand_sdk::types::{JSON, with_extension};
use overhand_sdk::{Error, Result, is_slip_for};

use super::rows::{Hints, path_of_items, path_of_key};
use super::settings::Settings;
use crate::text::digits::Digits;
use crate::text::infer::{Evidence, Surroundings};
use crate::text::verdict::Verdicts;

/// Objects are maps if they would be more fields than this, and each has under this share of their keys.
const SPARSE: [(usize, usize); 2] = [(1000, 10), (100, 50)];

#[derive(Default)]
pub(super) struct Node {
    pub(super) has_booleans: bool,
    pub(super) numbers: Option<Digits>,
    pub(super) strings: Option<Box<Strings>>,
    pub(super) object: Option<Box<Object>>,
    /// The items of arrays.
    pub(super) items: Option<Box<Node>>,
}

#[derive(Default)]
pub(super) struct Strings {
    /// Of the file that is being sampled.
    pub(super) evidence: Option<Evidence>,
    verdicts: Verdicts,
}

#[derive(Default)]
pub(super) struct Object {
    /// In the order first seen.
    pub(super) keys: Vec<(String, Node)>,
    pub(super) positions: HashMap<String, usize>,
    /// Where its keys are data, all their values.
    pub(super) values: Option<Node>,
    pub(super) objects: usize,
    pub(super) entries: usize,
}

/// What describing a sample gives beside its types.
pub(super) struct Findings<'a> {
    pub(super) settings: &'a Settings,
    /// Stands in a warning that is about no one file.
    pub(super) first_file: &'a str,
    pub(super) hints: Hints,
    pub(super) warnings: Vec<String>,
    pub(super) paths: Vec<String>,
}

impl Findings<'_> {
    fn warn(&mut self, file: Option<&str>, path: &str, words: &str) {
        self.warnings.push(format!("{}: key `{path}` {words}", file.unwrap_or(self.first_file)));
    }
}

impl Node {
    /// Visits it and all within it.
    fn walk(&mut self, path: &str, visit: &mut impl FnMut(&str, &mut Self)) {
        visit(path, self);
        for (key, node) in self.object.iter_mut().flat_map(|object| &mut object.keys) {
            node.walk(&path_of_key(path, key), visit);
        }
        let values = self.object.iter_mut().flat_map(|object| &mut object.values);
        values.chain(self.items.as_deref_mut()).for_each(|node| node.walk(&path_of_items(path), visit));
    }

    /// Ends one file's evidence, and gives the formats of its dates that are not the usual one.
    pub(super) fn end_file(&mut self, file: &str, settings: &Settings) -> HashMap<String, String> {
        let (usual, mut formats) = (settings.usual_reading(true), HashMap::new());
        self.walk("", &mut |path, node| {
            let Some(strings) = &mut node.strings else { return };
            let Some(evidence) = strings.evidence.take() else { return };
            strings.verdicts.add(file, evidence.verdict(&settings.text, Surroundings::default()));
            let own = evidence.reading(&settings.text, Surroundings::default(), &usual).date_format;
            formats.extend((own != usual.date_format).then(|| (path.to_owned(), own)));
        });
        formats
    }

    /// Whether more rows of this file could show which is the day.
    pub(super) fn is_undecided(&mut self, settings: &Settings) -> bool {
        let mut is_undecided = false;
        self.walk("", &mut |_, node| {
            is_undecided |=
                node.strings.iter().flat_map(|own| &own.evidence).any(|own| own.is_undecided(&settings.text));
        });
        is_undecided
    }

    fn count_fields(&self) -> usize {
        let keys =
            self.object.iter().flat_map(|object| &object.keys).map(|(_, node)| node.count_fields().max(1));
        let values = self.object.iter().flat_map(|object| &object.values);
        keys.chain(values.chain(self.items.as_deref()).map(Self::count_fields)).sum()
    }

    pub(super) fn is_sparse(&self) -> bool {
        self.object.as_deref().is_some_and(|own| {
            let is_under = |one_in: usize| one_in * own.entries < own.keys.len() * own.objects;
            SPARSE.iter().any(|(fields, one_in)| is_under(*one_in) && self.count_fields() > *fields)
        })
    }

    /// The paths of the objects whose keys have turned out to be data.
    pub(super) fn maps(&mut self) -> Vec<String> {
        let mut paths = Vec::new();
        self.walk("", &mut |path, node| {
            paths.extend((!path.is_empty() && node.is_sparse()).then(|| path.to_owned()));
        });
        paths
    }

    /// The fields of the objects that were seen here.
    pub(super) fn fields(&self, path: &str, findings: &mut Findings) -> Fields {
        let keys = || self.object.iter().flat_map(|object| &object.keys);
        let mut spellings = HashMap::new();
        for (key, _) in keys()
            .filter(|_| self.object.as_ref().is_some_and(|own| own.entries < own.objects * own.keys.len()))
        {
            if let Some(other) = spellings.insert(key.to_lowercase(), key) {
                let words = format!(
                    "and `{other}` differ only in letter case, and are two columns; if they are one, join them in SQL with coalesce"
                );
                findings.warn(None, &path_of_key(path, key), &words);
            }
        }
        keys().map(|(key, node)| node.field(key, &path_of_key(path, key), findings)).collect()
    }

    fn field(&self, name: &str, path: &str, findings: &mut Findings) -> Field {
        let of = |data_type| Field::new(name, data_type, true);
        let kinds = [
            (self.strings.is_some(), "text"),
            (self.numbers.is_some(), "numbers"),
            (self.has_booleans, "true or false"),
            (self.object.is_some(), "objects"),
            (self.items.is_some(), "arrays"),
        ];
        let kinds = Vec::from_iter(kinds.iter().filter(|(is_seen, _)| *is_seen).map(|(_, kind)| *kind));
        let is_nested = self.object.is_some() || self.items.is_some();
        findings.paths.push(path.to_owned());
        let is_text = findings.settings.text.is_text_column(path);
        if kinds.len() > 1 || (is_text && !(is_nested && findings.settings.text.is_text_column("*"))) {
            let field = if is_nested { with_extension(of(DataType::Utf8), JSON) } else { of(DataType::Utf8) };
            if !is_text {
                let (kinds, name) = (kinds.join(" and "), overhand_sdk::types::type_name_of(&field));
                let words = format!(
                    "holds {kinds}, and is read as {name}; for another type, give a schema and the option rejects"
                );
                findings.warn(None, path, &words);
            }
            return field;
        }
        let (items, entries) =
            (path_of_items(path), self.object.as_ref().and_then(|object| object.values.as_ref()));
        match self {
            Self { items: Some(own), .. } => of(DataType::List(own.field(Field::LIST_FIELD_DEFAULT_NAME, &items, findings).into())),
            _ if let Some(values) = entries => {
                Field::new_map(name, "entries", Field::new("key", DataType::Utf8, false), values.field("value", &items, findings), false, true)
            }
            // Parquet has no struct without fields, and later objects will have some.
            Self { object: Some(object), .. } if object.keys.is_empty() => with_extension(of(DataType::Utf8), JSON),
            Self { object: Some(_), .. } => of(DataType::Struct(self.fields(path, findings))),
            Self { has_booleans: true, .. } => of(DataType::Boolean),
            Self { numbers: Some(digits), .. } => of(digits.data_type().unwrap_or_else(|| {
                findings.warn(None, path, "is read as text, since no type holds all of its numbers exactly; give a schema with DOUBLE to round them");
                DataType::Utf8
            })),
            Self { strings: Some(strings), .. } => {
                strings.verdicts.warning(false).into_iter().for_each(|(file, words)| findings.warn(Some(&file), path, &words));
                of(strings.verdicts.data_type().unwrap_or(DataType::Utf8))
            }
            _ => {
                findings.hints.nulls.insert(path.to_owned());
                of(DataType::Utf8)
            }
        }
    }

    /// Holds a given type to what was seen here. A key that no row has may be rare, or misspelt.
    pub(super) fn check_given(
        &self,
        data_type: &DataType,
        path: &str,
        findings: &mut Findings,
    ) -> Result<()> {
        match (
            data_type,
            self.object.as_deref().filter(|object| object.entries > 0 && object.values.is_none()),
            &self.items,
        ) {
            (DataType::Struct(fields), Some(object), _) => {
                for field in fields {
                    let own = path_of_key(path, field.name());
                    match object.positions.get(field.name()) {
                        Some(at) => object.keys[*at].1.check_given(field.data_type(), &own, findings)?,
                        None if findings.settings.allows_missing_keys => {}
                        None => object.report_missing(field.name(), fields, &own, findings)?,
                    }
                }
            }
            (DataType::List(item) | DataType::LargeList(item), _, Some(items)) => {
                items.check_given(item.data_type(), &path_of_items(path), findings)?
            }
            (DataType::Timestamp(..) | DataType::Date32, ..)
                if self.numbers.is_some() && findings.settings.epoch_unit.is_none() =>
            {
                let unit = if let DataType::Timestamp(unit, _) = data_type {
                    format!("{unit:?}s").to_lowercase()
                } else {
                    "days".into()
                };
                findings.warn(None, path, &format!("holds numbers, which are read as {unit} since 1970; set the option epoch_unit to s, ms, us or ns"));
            }
            _ => {}
        }
        Ok(())
    }
}

impl Object {
    fn report_missing(&self, name: &str, given: &Fields, path: &str, findings: &mut Findings) -> Result<()> {
        const CURE: &str = "if it may be absent, set the option missing_keys=null";
        let mut others = self.keys.iter().map(|(key, _)| key).filter(|key| given.find(key).is_none());
        match others.find(|key| is_slip_for(name, key)) {
            Some(meant) => Err(Error::invalid_argument(format!("none of the first rows has a key `{path}`"))
                .at(findings.first_file)
                .with_hint(format!("did you mean `{meant}`? Or, {CURE}"))),
            None => {
                findings.warn(
                    None,
                    path,
                    &format!(
                        "is in none of the first rows, and is null there; check its spelling, or {CURE}"
                    ),
                );
                Ok(())
            }
        }
    }
}
