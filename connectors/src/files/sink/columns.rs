//! Rows that join a table must leave it readable, and read as they were written.

use std::slice::from_ref;

use overhand_sdk::arrow::datatypes::SchemaRef;
use overhand_sdk::{Error, ErrorKind, JobId, Options, Result, Table};

use super::FileSink;
use crate::files::StoredFile;
use crate::files::hive::{Keys, folders_of_file, pairs};
use crate::files::listing::{Listing, Root};
use crate::files::table::FileTable;

const NOT_ADDED: &str = "nothing was appended";

/// Tells a verdict on some files, which is the inner result, from a call that failed.
fn verdict<T>(outcome: Result<T>) -> Result<Result<T>> {
    match outcome {
        Err(error) if matches!(error.kind(), ErrorKind::Io | ErrorKind::NotFound) => Err(error),
        verdict => Ok(verdict),
    }
}

impl FileSink {
    /// It is only compared, and where it differs the files themselves are.
    pub(super) fn digest_columns(&self, schema: &SchemaRef) -> Result<u64> {
        let (settings, (_, stored)) = (&self.settings, self.settings.divide(schema)?);
        let columns =
            stored.fields().iter().flat_map(|field| [field.name().clone(), field.data_type().to_string()]);
        let described = (settings.format.name(), &settings.partition_by, Vec::from_iter(columns));
        Ok(JobId::named(&serde_json::to_string(&described).map_err(Error::external)?).0)
    }

    async fn columns_of(&self, files: &[StoredFile], options: &Options) -> Result<Result<SchemaRef>> {
        verdict(self.settings.format.decoder(files, options, None).await.map(|decoder| decoder.schema()))
    }

    /// Refuses a `new` file whose columns clash with those of the old `files`. Gives the columns of both.
    pub(super) async fn check_columns(
        &self,
        mut files: Vec<StoredFile>,
        new: StoredFile,
    ) -> Result<Option<SchemaRef>> {
        let (count, options, name) = (files.len(), &self.settings.options, new.name().to_owned());
        if count == 0 {
            return Ok(None);
        }
        files.push(new);
        match self.columns_of(&files, options).await? {
            Err(clash)
                if self.columns_of(&files[..count], options).await?.is_ok()
                    && self.columns_of(&files[count..], options).await?.is_ok() =>
            {
                let clash = Error::new(clash.kind(), clash.message().replace(&name, "the new rows"));
                Err(clash.at(NOT_ADDED).with_hint("give the new rows the table's types"))
            }
            both => Ok(both.ok()),
        }
    }

    /// Where only some files have a header, a reader takes a row for one, or one for a row.
    pub(super) async fn check_header(
        &self,
        schema: &SchemaRef,
        old: &[StoredFile],
        new: &StoredFile,
    ) -> Result<()> {
        let old = old.iter().find(|file| file.size() > 0);
        let Some(old) = old.filter(|_| self.settings.format.read_options().contains(&"header")) else {
            return Ok(());
        };
        let (as_header, mut have_names) = (Options::from_iter([("header", true)]), Vec::new());
        for file in [old, new] {
            let Ok(found) = self.columns_of(from_ref(file), &as_header).await? else {
                return Ok(());
            };
            have_names.push(found.fields().iter().any(|field| schema.index_of(field.name()).is_ok()));
        }
        let (why, hint) = match have_names[..] {
            [true, false] => ("starts with a header, and the new rows have none", "append with header=true"),
            [false, true] => (
                "has no header with any of the new rows' columns",
                "append with header=false, or use its names",
            ),
            _ => return Ok(()),
        };
        Err(Error::invalid_data(format!("{} {why}", old.name())).at(NOT_ADDED).with_hint(hint))
    }

    /// A partition column has the type that the files give it, and else the one that all its values have.
    pub(super) fn check_partition_values<'a>(
        &self,
        old: impl Iterator<Item = &'a str> + Clone,
        new: impl Iterator<Item = &'a str> + Clone,
        in_files: Option<SchemaRef>,
    ) -> Result<()> {
        let has_values = |folder: &&str| pairs(folder).all(|(_, value)| value.is_some());
        let (mut before, mut after) =
            (Keys::infer(old.clone().filter(has_values)), Keys::infer(old.chain(new.clone())));
        if let Some(in_files) = in_files {
            before.retype(&in_files);
            after.retype(&in_files);
        }
        for folder in new {
            let misfit = |error: Error| error.at(NOT_ADDED).with_hint("give the new rows the table's types");
            after.row_of(folder).map_err(misfit)?;
        }
        for (was, is) in
            before.fields().zip(after.fields()).filter(|(was, is)| was.data_type() != is.data_type())
        {
            let (table, name) = (&self.target.name, is.name());
            let kind = if was.data_type().is_integer() {
                "numbers"
            } else if was.data_type().is_temporal() {
                "dates"
            } else {
                "booleans"
            };
            self.warn(format!(
                "{table}: the partition column `{name}` held only {kind}, and now reads as text"
            ));
        }
        Ok(())
    }

    /// The file that a first write with no rows left to keep the columns, whose types it could only guess.
    pub(super) async fn placeholder_in(&self, found: &Listing) -> Result<Option<String>> {
        let has_only_nulls = |folder: &str| pairs(folder).all(|(_, value)| value.is_none());
        let [(path, version)] = &found.files[..] else { return Ok(None) };
        if !has_only_nulls(folders_of_file(path)) || !found.unlisted.is_empty() {
            return Ok(None);
        }
        let (files, settings) = ([Root::from(self.target.clone()).file(path, version)?], &self.settings);
        let first_row = async {
            let decoder = settings.format.decoder(&files, &settings.options, None).await?;
            Table::new(FileTable::of_files(&files, decoder)).scan().limit(1).build()?.collect().await
        };
        let is_empty =
            verdict(first_row.await)?.is_ok_and(|batches| batches.iter().all(|batch| batch.num_rows() == 0));
        Ok(is_empty.then(|| path.clone()))
    }
}
