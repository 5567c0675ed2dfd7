//! A store in memory, each of whose calls waits for the simulation to decide its fate.

use std::collections::{BTreeMap, BTreeSet};
use std::fmt;
use std::sync::{Arc, Mutex};
use std::time::{Duration, UNIX_EPOCH};

use overhand_connectors::bytes::Bytes;
use overhand_connectors::object_store::path::Path;
use overhand_connectors::object_store::*;
use overhand_sdk::async_trait;
use overhand_sdk::futures::channel::oneshot;
use overhand_sdk::futures::stream::{self, BoxStream};
use overhand_sdk::futures::{StreamExt, TryStreamExt};

use super::model::Model;

pub(super) const INJECTED: &str = "an injected fault";

#[derive(Debug, Clone, Copy, PartialEq)]
pub(super) enum Fate {
    Succeed,
    Fail,
    /// It is done, and the answer is lost.
    FailAfter,
    /// The caller gives up, and it is done some time later.
    LandLate,
    /// The answer is a success, and nothing is done.
    DoNothing,
}

pub(super) type Effect = Box<dyn FnOnce(&mut Disk) -> Result<()> + Send>;

pub(super) struct Call {
    pub(super) actor: usize,
    pub(super) what: String,
    /// The second half of a listing, which has met its fate already.
    pub(super) is_under_way: bool,
    pub(super) answer: oneshot::Sender<Fate>,
}

#[derive(Default)]
pub(super) struct Disk {
    pub(super) files: BTreeMap<Path, (Bytes, u64)>,
    pub(super) seconds: u64,
    pub(super) model: Model,
    changes: u64,
}

impl Disk {
    fn meta(&self, path: &Path) -> Result<ObjectMeta> {
        let missing = || Error::NotFound { path: path.to_string(), source: "no such key".into() };
        let (bytes, seconds) = self.files.get(path).ok_or_else(missing)?;
        let last_modified = (UNIX_EPOCH + Duration::from_secs(*seconds)).into();
        Ok(ObjectMeta {
            location: path.clone(),
            last_modified,
            size: bytes.len() as u64,
            e_tag: None,
            version: None,
        })
    }

    fn put(&mut self, path: Path, bytes: Bytes) {
        self.model.note_put(&path, &bytes);
        self.changes += 1;
        self.files.insert(path, (bytes, self.seconds));
    }
}

pub(super) struct World {
    pub(super) disk: Disk,
    pub(super) calls: Vec<Call>,
    pub(super) late: Vec<(String, Effect)>,
    pub(super) random: fastrand::Rng,
}

/// One process's way to the store. With no `actor`, calls are answered at once.
#[derive(Clone)]
pub(super) struct Client {
    pub(super) world: Arc<Mutex<World>>,
    pub(super) actor: Option<usize>,
}

fn injected() -> Error {
    Error::Generic { store: "simulation", source: INJECTED.into() }
}

impl Client {
    async fn turn(&self, what: String, is_under_way: bool) -> Fate {
        let (Some(actor), (answer, fate)) = (self.actor, oneshot::channel()) else { return Fate::Succeed };
        self.world.lock().unwrap().calls.push(Call { actor, what, is_under_way, answer });
        fate.await.unwrap_or(Fate::Fail)
    }

    async fn may_read(&self, what: String) -> Result<()> {
        match self.turn(what, false).await {
            Fate::Succeed | Fate::DoNothing => Ok(()),
            _ => Err(injected()),
        }
    }

    async fn change(
        &self,
        what: String,
        effect: impl FnOnce(&mut Disk) -> Result<()> + Send + 'static,
    ) -> Result<()> {
        let fate = self.turn(what.clone(), false).await;
        let world = &mut *self.world.lock().unwrap();
        match fate {
            Fate::Succeed => return effect(&mut world.disk),
            Fate::DoNothing => return Ok(()),
            Fate::Fail => {}
            Fate::FailAfter => _ = effect(&mut world.disk),
            Fate::LandLate => world.late.push((what, Box::new(effect))),
        }
        Err(injected())
    }

    /// A listing takes time. What comes or goes meanwhile may be in it or not.
    async fn listing(&self, prefix: Path) -> Result<Vec<ObjectMeta>> {
        let folder = format!("{prefix}/");
        let look = || -> BTreeMap<Path, ObjectMeta> {
            let disk = &self.world.lock().unwrap().disk;
            let within = disk.files.keys().filter(|path| path.as_ref().starts_with(&folder));
            within.map(|path| (path.clone(), disk.meta(path).unwrap())).collect()
        };
        self.may_read(format!("list {prefix}")).await?;
        let (start, changes) = (look(), self.world.lock().unwrap().disk.changes);
        self.turn(format!("end the list of {prefix}"), true).await;
        if changes == self.world.lock().unwrap().disk.changes {
            return Ok(start.into_values().collect());
        }
        let (end, mut both) = (look(), start.clone());
        both.extend(end.clone());
        let random = &mut self.world.lock().unwrap().random;
        both.retain(|path, _| (start.contains_key(path) && end.contains_key(path)) || random.bool());
        Ok(both.into_values().collect())
    }
}

impl fmt::Debug for Client {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{self}")
    }
}

impl fmt::Display for Client {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "actor {:?}", self.actor)
    }
}

#[async_trait]
impl ObjectStore for Client {
    async fn put_opts(&self, at: &Path, payload: PutPayload, options: PutOptions) -> Result<PutResult> {
        let path = at.clone();
        let put = self.change(format!("put {at}"), move |disk| {
            if options.mode == PutMode::Create && disk.files.contains_key(&path) {
                return Err(Error::AlreadyExists { path: path.to_string(), source: "taken".into() });
            }
            disk.put(path, payload.into());
            Ok(())
        });
        put.await.map(|()| PutResult { e_tag: None, version: None })
    }

    async fn put_multipart_opts(
        &self,
        at: &Path,
        _: PutMultipartOptions,
    ) -> Result<Box<dyn MultipartUpload>> {
        panic!("{at} is too small to come in parts")
    }

    async fn get_opts(&self, at: &Path, options: GetOptions) -> Result<GetResult> {
        self.may_read(format!("get {at}")).await?;
        let disk = &self.world.lock().unwrap().disk;
        let meta = disk.meta(at)?;
        let range = options.range.map_or(0..meta.size, |range| range.as_range(meta.size).unwrap());
        let bytes = disk.files[at].0.slice(range.start as usize..range.end as usize);
        let payload = GetResultPayload::Stream(stream::iter([Ok(bytes)]).boxed());
        Ok(GetResult { payload, meta, range, attributes: Attributes::default() })
    }

    fn delete_stream(&self, paths: BoxStream<'static, Result<Path>>) -> BoxStream<'static, Result<Path>> {
        let own = self.clone();
        let delete = move |at: Path| {
            let (own, path) = (own.clone(), at.clone());
            let effect = move |disk: &mut Disk| {
                disk.model.note_delete(&path);
                disk.changes += 1;
                disk.files.remove(&path);
                Ok(())
            };
            async move { own.change(format!("delete {at}"), effect).await.map(|()| at) }
        };
        paths.and_then(delete).boxed()
    }

    fn list(&self, prefix: Option<&Path>) -> BoxStream<'static, Result<ObjectMeta>> {
        let (own, prefix) = (self.clone(), prefix.cloned().unwrap_or_default());
        let found = stream::once(async move { own.listing(prefix).await });
        found.map_ok(|files| stream::iter(files).map(Ok)).try_flatten().boxed()
    }

    async fn list_with_delimiter(&self, prefix: Option<&Path>) -> Result<ListResult> {
        let (prefix, mut folders, mut objects) =
            (prefix.cloned().unwrap_or_default(), BTreeSet::new(), Vec::new());
        for file in self.listing(prefix.clone()).await? {
            match file.location.as_ref()[prefix.as_ref().len() + 1..].split_once('/') {
                Some((folder, _)) => _ = folders.insert(folder.to_owned()),
                None => objects.push(file),
            }
        }
        Ok(ListResult {
            common_prefixes: folders
                .into_iter()
                .map(|name| Path::parse(format!("{prefix}/{name}")).unwrap())
                .collect(),
            objects,
        })
    }

    async fn copy_opts(&self, from: &Path, to: &Path, _: CopyOptions) -> Result<()> {
        let (source, target) = (from.clone(), to.clone());
        let copy = move |disk: &mut Disk| {
            disk.meta(&source)?;
            disk.put(target, disk.files[&source].0.clone());
            Ok(())
        };
        self.change(format!("copy to {to}"), copy).await
    }
}
