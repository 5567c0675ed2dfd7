//! `overhand connectors`: what the registry can read and write.

use std::collections::HashSet;

use overhand_sdk::{DataSource, Registry, Result};

use crate::terminal::{self, text};

const LABEL_WIDTH: usize = 13;
const DEFAULT_WIDTH: usize = 100;

pub(crate) fn list(registry: &Registry, name: Option<&str>) -> Result<()> {
    let sources = match name {
        Some(name) => vec![registry.source(name)?],
        None => registry.sources().collect(),
    };
    let of_stores = registry.folder_options();
    let mut blocks = Vec::from_iter(sources.iter().map(|source| describe(&***source, &of_stores)));
    if sources.iter().any(|source| is_on_stores(&***source, &of_stores)) {
        blocks.push(format!(
            "object stores\n{}",
            labelled("options", of_stores.iter().map(|own| (*own).to_owned()))
        ));
    }
    text(&blocks.join("\n"))
}

fn is_on_stores(source: &dyn DataSource, of_stores: &[&str]) -> bool {
    !of_stores.is_empty() && of_stores.iter().all(|own| source.read_options().contains(own))
}

/// The stores' many options are listed once, and not for each format.
fn describe(source: &dyn DataSource, of_stores: &[&str]) -> String {
    let shared: HashSet<_> = of_stores.iter().filter(|_| is_on_stores(source, of_stores)).collect();
    let options = |label, names: &[&str]| {
        let own = names.iter().filter(|name| !shared.contains(name)).map(|name| (*name).to_owned());
        labelled(
            label,
            own.chain(
                names
                    .iter()
                    .any(|name| shared.contains(name))
                    .then(|| "and those of object stores".to_owned()),
            ),
        )
    };
    let schemes = source.schemes().iter().map(|scheme| format!("{scheme}://"));
    let lines = [
        labelled(
            "found by",
            schemes.chain(source.extensions().iter().map(|extension| format!(".{extension}"))),
        ),
        options("values", source.value_formats()),
        options("--option", source.read_options()),
        options("as a stream", source.stream_options()),
        options("--to-option", source.write_options()),
    ];
    format!("{}\n{}", source.name(), lines.concat())
}

/// As many lines as `words` need, or none.
fn labelled(label: &str, words: impl Iterator<Item = String>) -> String {
    let (width, mut lines) = (terminal::width().unwrap_or(DEFAULT_WIDTH), Vec::<String>::new());
    for word in words {
        match lines.last_mut() {
            Some(line) if line.len() + word.len() + ", ,".len() <= width => *line += &format!(", {word}"),
            Some(_) => lines.push(format!("  {:LABEL_WIDTH$}{word}", "")),
            None => lines.push(format!("  {label:LABEL_WIDTH$}{word}")),
        }
    }
    if lines.is_empty() { String::new() } else { lines.join(",\n") + "\n" }
}
