//! Reading the keys that match a pattern, with a split for each node.

use std::sync::{Arc, Mutex};

use overhand_sdk::arrow::datatypes::SchemaRef;
use overhand_sdk::futures::stream::{self, BoxStream};
use overhand_sdk::futures::{StreamExt, TryStreamExt, future};
use overhand_sdk::{
    BatchStream, Error, ErrorKind, Estimate, Expr, Result, ScanPlan, ScanPlanner, ScanRequest, Split,
    Statistics, Support, async_trait,
};
use redis::cmd;

use super::connection::{Connection, Server};
use super::fetch::{Entry, Extent, Fetcher, KEY_TYPES, KeyType};
use super::keys::{KeyFilter, Keys, SCAN_COUNT};
use super::nodes::{Node, Nodes};
use super::pattern::Pattern;
use super::rows::RowFormat;
use crate::database::PageSize;
use crate::database::address::choice;
use crate::database::network::prefetched;
use crate::sync::lock;

/// The server works on one page while another is on its way.
const PAGES_AT_ONCE: usize = 3;
/// The answers to a pipeline pile up in the server's memory.
const MAX_PAGE_KEYS: usize = 2048;

pub(super) struct KeysTable {
    server: Arc<Server>,
    pattern: Pattern,
    key_type: KeyType,
    skips_other_types: bool,
    format: Arc<RowFormat>,
}

fn pages(keys: Keys, fetcher: Fetcher) -> BoxStream<'static, Result<Vec<Entry>>> {
    let (fetcher, size) = (Arc::new(fetcher), Arc::new(Mutex::new(PageSize::FIRST)));
    let fetches = stream::try_unfold(keys, move |mut keys| {
        let (fetcher, size) = (fetcher.clone(), size.clone());
        async move {
            let count = lock(&size).0.min(MAX_PAGE_KEYS);
            let page = keys.next(count).await?;
            let is_end = page.is_empty();
            let fetch = async move {
                let entries = fetcher.fetch(page).await?;
                let size = &mut *lock(&size);
                *size = size.after(entries.len(), entries.iter().map(Entry::bytes).sum());
                Ok(entries)
            };
            Ok::<_, Error>((!is_end).then_some((fetch, keys)))
        }
    });
    prefetched(fetches.try_buffered(PAGES_AT_ONCE))
}

/// That of most of the first keys, if there are any.
async fn usual_type(
    server: &Server,
    connections: &[Connection],
    pattern: &Pattern,
) -> Result<Option<KeyType>> {
    let mut names = Vec::<String>::new();
    for connection in connections {
        for key in
            Keys::scanned(connection.clone(), vec![pattern.clone()], None).next(PageSize::FIRST.0).await?
        {
            names.push(connection.ask(cmd("TYPE").arg(key)).await?);
        }
    }
    names.retain(|name| name != "none");
    let count = |(name, _): &&(&str, KeyType)| names.iter().filter(|own| own == name).count();
    match (KEY_TYPES.iter().rev().filter(|own| count(own) > 0).max_by_key(count), names.first()) {
        (None, Some(other)) => {
            Err(Error::unsupported(format!("the keys are of the type {other}")).at(&server.name).with_hint(
                "hashes, strings, lists and sets can be read by their keys, and a stream as ?stream=name",
            ))
        }
        (found, _) => Ok(found.map(|(_, key_type)| *key_type)),
    }
}

impl KeysTable {
    pub(super) async fn open(
        server: Arc<Server>,
        pattern: Pattern,
        given: Option<SchemaRef>,
    ) -> Result<Self> {
        let (nodes, options) = (Nodes::find(&server).await?, &server.options);
        let connections = future::try_join_all(nodes.all.iter().map(|node| node.connect(&server))).await?;
        let skips_other_types = choice(options, "other_types", &[("fail", false), ("skip", true)])?;
        let key_type = match (options.get("type"), options.get("value_format")) {
            (Some(_), _) => choice(options, "type", &KEY_TYPES)?,
            (None, Some(_)) => KeyType::String,
            (None, None) => usual_type(&server, &connections, &pattern).await?.unwrap_or(KeyType::Hash),
        };
        let sample = stream::iter(connections).flat_map(|connection| {
            let keys = Keys::scanned(connection.clone(), vec![pattern.clone()], Some(key_type.name()));
            pages(keys, Fetcher { connection, key_type, extent: Extent::Whole, skips_other_types: true })
        });
        let format = RowFormat::new(&server, key_type, given, sample.boxed()).await?.ok_or_else(|| {
            let error = Error::new(ErrorKind::NotFound, format!("no {} has such a key", key_type.name()));
            error
                .at(&server.name)
                .with_hint("check the pattern and the number of the database, or give a schema")
        })?;
        Ok(Self { server, pattern, key_type, skips_other_types, format })
    }

    /// The keys that the filters name, if they do, and else the patterns that a key must match.
    fn narrowed(&self, request: &ScanRequest) -> (Option<Vec<Vec<u8>>>, Vec<Pattern>) {
        let (mut named, mut patterns) = (None, vec![self.pattern.clone()]);
        for filter in request.filters.iter().filter_map(KeyFilter::of) {
            match filter {
                KeyFilter::Among(keys) => named = Some(keys),
                KeyFilter::Like(pattern) => patterns.push(pattern),
            }
        }
        (named.map(|keys| keys.into_iter().filter(|key| self.pattern.matches(key)).collect()), patterns)
    }

    /// The node's keys, by the share of one page of them that matches.
    async fn estimate(&self, node: &Node, patterns: &[Pattern]) -> Result<u64> {
        let connection = node.connect(&self.server).await?;
        let (_, keys): (u64, Vec<Vec<u8>>) =
            connection.ask(cmd("SCAN").arg(0).arg("COUNT").arg(SCAN_COUNT)).await?;
        let matching =
            keys.iter().filter(|key| patterns.iter().all(|pattern| pattern.matches(key))).count() as u64;
        // A user who may not ask gets a worse guess.
        let all = connection.ask(&cmd("DBSIZE")).await.unwrap_or(keys.len() as u64);
        Ok((all.saturating_mul(matching) / keys.len().max(1) as u64).max(1))
    }
}

#[async_trait]
impl ScanPlanner for KeysTable {
    fn schema(&self) -> SchemaRef {
        self.format.schema.clone()
    }

    fn live_place(&self) -> Option<String> {
        self.server.live_place()
    }

    fn warnings(&self) -> Vec<String> {
        self.format.warnings()
    }

    fn support(&self, filter: &Expr) -> Support {
        KeyFilter::of(filter).map_or(Support::Unsupported, |_| Support::Inexact)
    }

    async fn plan(&self, request: &ScanRequest) -> Result<ScanPlan> {
        let (nodes, (named, patterns), mut splits) =
            (Nodes::find(&self.server).await?, self.narrowed(request), Vec::new());
        for (at, node) in nodes.all.iter().enumerate() {
            // By their positions, since each process has the filters.
            let own = named
                .as_ref()
                .map(|keys| Vec::from_iter((0..keys.len()).filter(|key| nodes.owner(&keys[*key]) == at)));
            let mut figures = Statistics::default();
            figures.rows = Estimate::Estimated(match &own {
                Some(keys) => keys.len() as u64,
                None => self.estimate(node, &patterns).await?,
            });
            splits.push(Split::new(&(node, own))?.with_statistics(figures));
        }
        let mut plan = ScanPlan::new(splits);
        plan.is_repeatable = false;
        Ok(plan)
    }

    async fn read(&self, split: &Split, request: &ScanRequest) -> Result<BatchStream> {
        let ((node, own), (named, patterns)) =
            (split.content::<(Node, Option<Vec<usize>>)>()?, self.narrowed(request));
        let (connection, decoder) =
            (node.connect(&self.server).await?, self.format.decoder(&request.columns, false)?);
        node.check_settled(&connection).await?;
        let keys = match own.zip(named) {
            Some((own, named)) => {
                Keys::listed(own.into_iter().filter_map(|at| named.get(at).cloned()).collect())
            }
            None => Keys::scanned(
                connection.clone(),
                patterns,
                self.skips_other_types.then_some(self.key_type.name()),
            ),
        };
        let (key_type, skips_other_types, request) = (self.key_type, self.skips_other_types, request.clone());
        let fetcher = Fetcher {
            connection: connection.clone(),
            key_type,
            extent: decoder.extent.clone(),
            skips_other_types,
        };
        let settled = stream::once(async move { node.check_settled(&connection).await })
            .try_filter_map(|()| future::ok(None));
        Ok(pages(keys, fetcher).map(move |page| decoder.batch(&page?, &request)).chain(settled).boxed())
    }
}
