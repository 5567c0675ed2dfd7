//! Applying the save mode to what is already there.

use overhand_sdk::{Error, ErrorKind, Result, SaveMode};

use super::{FileSink, PART_PREFIX};
use crate::files::hive::{folders_of_file, is_partition_folder, pairs};
use crate::files::listing::{Listing, Root, everything, file_at};
use crate::files::place::{folders_of, last_name};
use crate::files::{StoredFile, has_extension};

impl FileSink {
    fn taken<T>(&self, why: &str, hint: &str) -> Result<T> {
        Err(Error::new(ErrorKind::AlreadyExists, why).at(&self.target.name).with_hint(hint))
    }

    /// What is there now, or `None` if the mode says to leave it. An append sees only a sample.
    pub(super) async fn survey(&self, mode: SaveMode) -> Result<Option<Listing>> {
        let (file, root) = (file_at(&self.target).await?, Root::from(self.target.clone()));
        let found = match &file {
            Some(file) => Listing::of_file(file),
            None if mode == SaveMode::Overwrite => root.walk(&everything).await?,
            None => root.sample(1).await?,
        };
        let (exists, is_file) = (!found.files.is_empty(), file.is_some());
        let is_folder = !is_file && (exists || self.target.local().is_some_and(|path| path.is_dir()));
        match mode {
            SaveMode::Ignore if exists => return Ok(None),
            _ if self.is_one_file && is_folder => {
                self.taken("this is a folder", "end the name with / to write parts into it")?
            }
            _ if !self.is_one_file && is_file => {
                self.taken("this is a file, where a folder is needed", "choose another name")?
            }
            SaveMode::Error if exists => {
                self.taken("the output exists", "choose the mode overwrite, append or ignore")?
            }
            SaveMode::Append if is_file => {
                self.taken("a single file cannot be appended to", "write to a folder, which can")?
            }
            SaveMode::Append => found.files.iter().try_for_each(|(path, _)| self.check_neighbour(path))?,
            _ if is_file => {}
            _ => found.files.iter().try_for_each(|(path, _)| self.check_removable(path))?,
        }
        Ok(Some(found))
    }

    fn check_removable(&self, path: &str) -> Result<()> {
        if folders_of(path).all(is_partition_folder) && last_name(path).starts_with(PART_PREFIX) {
            return Ok(());
        }
        let why = format!("overwriting would remove `{path}`, which is not a part of a table");
        self.taken(&why, "move it away, or choose another folder")
    }

    /// Appending another format or other folders would leave a table that cannot be read.
    fn check_neighbour(&self, path: &str) -> Result<()> {
        let keys: Vec<_> = pairs(folders_of_file(path)).map(|(key, _)| key).collect();
        if !has_extension(&*self.settings.format, path) {
            let why = format!("it holds `{path}`, which is not {}", self.settings.format.name());
            return self.taken(&why, "append in the format that it has, or choose another folder");
        }
        match keys.as_slice() {
            _ if keys == self.settings.partition_by => Ok(()),
            [] => self.taken("it has no partition folders", "append without partitioning"),
            _ => self.taken("it is partitioned otherwise", &format!("partition by {}", keys.join(","))),
        }
    }

    /// Refuses a `new` file whose columns clash with those of an `old` one.
    pub(super) async fn check_columns(&self, old: StoredFile, new: StoredFile) -> Result<()> {
        let (files, settings) = ([old, new], &self.settings);
        let opens = async |files| settings.format.decoder(files, &settings.options, None).await.map(drop);
        match opens(&files).await {
            Err(clash) if opens(&files[..1]).await.is_ok() && opens(&files[1..]).await.is_ok() => {
                Err(clash.at("nothing was appended").with_hint("give the new rows the table's types"))
            }
            _ => Ok(()),
        }
    }
}
