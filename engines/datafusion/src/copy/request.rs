//! Reading a `COPY`: where its rows go, in which mode, and who encodes them.

use std::collections::HashMap;

use datafusion::catalog::Session;
use datafusion::common::config_datafusion_err;
use datafusion::datasource::file_format::file_type_to_format;
use datafusion::datasource::listing::ListingTableUrl;
use datafusion::error::Result;
use datafusion::logical_expr::dml::CopyTo;
use overhand_sdk::{DataSource, Location, Options, Output, Registry, SaveMode};

use super::StoredAs;
use crate::error::to_engine;
use crate::stock_formats::{CopyFormat, CopyLayout, Encoding, is_plain_disk, registered_store};
use crate::table::option_name;
use crate::types::check_names;
use crate::write::options::{apply_copy_options, take};

const KEEP_COLUMNS: &str = "execution.keep_partition_by_columns";
const SINGLE_FILE: &str = "single_file_output";
const WRITE_OPTIONS: [&str; 3] = ["mode", "key", "write_id"];

/// With no [`CopyFormat`], the registry's sink encodes. `None` if only DataFusion's own sink can.
pub(super) fn output_of(
    copy: &CopyTo,
    state: &dyn Session,
    registry: &Registry,
) -> Result<Option<(Output, Option<CopyFormat>)>> {
    let Ok(factory) = file_type_to_format(&copy.file_type) else { return Ok(None) };
    if let Some(ours) = factory.downcast_ref::<StoredAs>() {
        let source = registry.source(&ours.source).map_err(to_engine)?;
        return Ok(Some((in_our_format(copy, &**source)?, None)));
    }
    if Encoding::of(&*factory).is_none() {
        return Ok(None);
    }
    let url = ListingTableUrl::parse(&copy.output_url)?;
    let store = registered_store(state.runtime_env(), &Location::from(url.object_store().as_str()));
    let is_on_disk = store.as_ref().is_some_and(|store| is_plain_disk(&**store));
    // The file layer's options are those of a format that has none. A store that is set up takes none.
    let (files, for_store) = (CopyFormat::file_source(), registry.folder_options());
    let is_for_files =
        |name: &str| files.write_options().contains(&name) && (store.is_none() || !for_store.contains(&name));
    let is_for_sink = |key: &String| {
        let name = option_name(key);
        WRITE_OPTIONS.contains(&name) || is_for_files(name) || name == SINGLE_FILE || name == KEEP_COLUMNS
    };
    let (for_sink, for_format): (HashMap<_, _>, _) =
        copy.options.clone().into_iter().partition(|(key, _)| is_for_sink(key));
    let encoding = match Encoding::resolve(&*factory, state, &for_format) {
        Ok(Some(encoding)) => encoding,
        Ok(None) => return Ok(None),
        // Options that DataFusion refuses may be those of our format of that name.
        Err(error) => {
            let source = registry.source(&factory.get_ext()).ok().filter(|source| {
                (is_on_disk || store.is_none())
                    && !for_format.is_empty()
                    && named(&for_format).allow_only(source.write_options()).is_ok()
            });
            return Ok(Some((in_our_format(copy, &**source.ok_or(error)?)?, None)));
        }
    };

    let (mut options, settings) = (named(&for_sink), &state.config_options().execution);
    let is_one_file = flag(&mut options, SINGLE_FILE)?
        .unwrap_or_else(|| !url.is_collection() && url.file_extension().is_some())
        && copy.partition_by.is_empty();
    let is_flat_folder = !is_one_file && copy.partition_by.is_empty();
    let layout = CopyLayout {
        is_one_file,
        has_one_writer: is_one_file || (is_flat_folder && settings.minimum_parallel_output_files.get() == 1),
        max_rows_per_file: is_flat_folder.then(|| settings.soft_max_rows_per_output_file.get()),
        keeps_partition_columns: flag(&mut options, KEEP_COLUMNS)?
            .unwrap_or(settings.keep_partition_by_columns),
    };
    let mut location = match &store {
        Some(_) if is_on_disk => format!("/{}", url.prefix()),
        Some(_) => format!("{}{}", url.object_store().as_str(), url.prefix()),
        None => copy.output_url.clone(),
    };
    if !is_one_file && !location.ends_with('/') {
        location.push('/');
    }
    let output = with_options(Output::new(location), copy, is_one_file, options, &[])?;
    Ok(Some((output, Some(CopyFormat { encoding, layout }))))
}

fn in_our_format(copy: &CopyTo, source: &dyn DataSource) -> Result<Output> {
    check_names(copy.input.schema().as_arrow())?;
    let output = Output::new(&copy.output_url).format(source.name());
    let is_own = |extension: &str| source.extensions().iter().any(|own| own.eq_ignore_ascii_case(extension));
    let is_one_file = output.location.extension().is_some_and(is_own);
    with_options(output, copy, is_one_file, named(&copy.options), source.write_options())
}

/// Unless a mode is given, a file is replaced and all else is added to.
fn with_options(
    output: Output,
    copy: &CopyTo,
    is_one_file: bool,
    options: Options,
    own: &[&str],
) -> Result<Output> {
    let mode = if is_one_file { SaveMode::Overwrite } else { SaveMode::Append };
    let mut output = output.mode(mode).partition_by(&copy.partition_by);
    output.options = options;
    apply_copy_options(&mut output, own).map_err(to_engine)?;
    Ok(output)
}

fn named(options: &HashMap<String, String>) -> Options {
    options.iter().map(|(key, value)| (option_name(key), value)).collect()
}

fn flag(options: &mut Options, name: &str) -> Result<Option<bool>> {
    let parse = |value: String| {
        let refusal =
            |_| config_datafusion_err!("provided value for '{name}' was not recognized: \"{value}\"");
        value.trim().parse().map_err(refusal)
    };
    take(options, name, &[]).map(parse).transpose()
}
