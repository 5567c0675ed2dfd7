//! Reading a table in ranges of its tokens, or partition by partition where a filter names them.

use std::num::NonZero;
use std::sync::Arc;

use overhand_sdk::arrow::datatypes::{Field, Schema, SchemaRef};
use overhand_sdk::futures::StreamExt;
use overhand_sdk::{
    BatchStream, Error, ErrorKind, Estimate, Expr, Filter, Result, ScanAggregate, ScanPlan, ScanPlanner,
    ScanRequest, Split, Statistics, Support, Value, async_trait, mark_numeric_text,
};
use scylla::cluster::metadata::{ColumnType, NativeType};
use scylla::response::query_result::QueryRowsResult;
use serde::{Deserialize, Serialize};

use super::aggregates::{Figure, totals};
use super::catalog::Layout;
use super::connection::{Bound, Cluster, Values};
use super::decode;
use super::pages::{cells_of, first_page, pages};
use super::restrictions::{Restrictions, Term};
use super::rows::RowDecoder;
use crate::database::bad_rows::BadRows;
use crate::database::joined;

const SPLIT_BYTES: u64 = 64 << 20;
/// The server's estimates are minutes old, and a new table has none.
const MIN_SPLITS_PER_NODE: u64 = 8;
const LOOKUPS_PER_SPLIT: usize = 256;

pub(super) struct CassandraTable {
    cluster: Arc<Cluster>,
    layout: Arc<Layout>,
    schema: SchemaRef,
    bad_rows: Arc<BadRows>,
    allows_filtering: bool,
    splits: Option<NonZero<u64>>,
    /// Whether tokens are Murmur3's, which are the 64-bit numbers.
    has_token_ranges: bool,
}

#[derive(Serialize, Deserialize)]
enum Share {
    All,
    /// With both ends, so that none wraps around the ring.
    Tokens(i64, i64),
    /// The partitions that the filters name, from this one on.
    Lookups(usize),
}

impl CassandraTable {
    pub(super) async fn open(cluster: Arc<Cluster>) -> Result<Self> {
        let (options, name) = (&cluster.options, &cluster.name);
        let numeric_scale = options.parse::<u8>("numeric_scale")?;
        if numeric_scale.is_some_and(|scale| scale > 38) {
            return Err(Error::invalid_argument("option `numeric_scale`: a decimal has at most 38 places"));
        }
        let layout = Layout::find(&cluster)?.ok_or_else(|| {
            let error = Error::new(ErrorKind::NotFound, "there is no such table").at(name);
            error.with_hint("a name that was not quoted when it was created is in lower case")
        })?;
        let field = |column: &super::catalog::Column| {
            let field = Field::new(&column.name, decode::arrow_type(&column.cql_type, numeric_scale), true);
            if is_numeric_text(&column.cql_type, &field) { mark_numeric_text(field) } else { field }
        };
        let partitioner =
            first_page(&cluster, "SELECT partitioner FROM system.local".into(), Values::default()).await?;
        Ok(Self {
            schema: Arc::new(Schema::new(Vec::from_iter(layout.columns.iter().map(field)))),
            layout: Arc::new(layout),
            bad_rows: Arc::new(BadRows::new(name, options)?),
            allows_filtering: options.parse("allow_filtering")?.unwrap_or(false),
            splits: options.parse("splits")?,
            has_token_ranges: partitioner
                .first_row::<(&str,)>()
                .is_ok_and(|(own,)| own.ends_with("Murmur3Partitioner")),
            cluster,
        })
    }

    fn restrictions(&self, request: &ScanRequest) -> Restrictions {
        Restrictions::new(&request.filters, &self.layout, self.allows_filtering)
    }

    /// About how many partitions there are, and their bytes. One node knows only of its own ranges.
    async fn size(&self) -> Result<Option<(u64, u64)>> {
        let ask = "SELECT range_start, range_end, partitions_count, mean_partition_size FROM system.size_estimates \
            WHERE keyspace_name = ? AND table_name = ?";
        let names =
            [&self.cluster.keyspace, &self.cluster.table].map(|name| Bound::Value(name.as_bytes().into()));
        let page = match first_page(&self.cluster, ask.into(), Values(names.into())).await {
            Err(error) if !error.is_retryable() => return Ok(None),
            page => page?,
        };
        let (mut ring, mut partitions, mut bytes) = (0.0, 0.0, 0.0);
        for (start, end, count, size) in page.rows::<(&str, &str, i64, i64)>().into_iter().flatten().flatten()
        {
            let width = start
                .parse()
                .ok()
                .zip(end.parse().ok())
                .map_or(0, |(start, end): (i64, i64)| end.wrapping_sub(start));
            ring += width.cast_unsigned().wrapping_sub(1) as f64 / u64::MAX as f64;
            (partitions, bytes) = (partitions + count as f64, bytes + count as f64 * size as f64);
        }
        Ok((partitions > 0.0).then(|| ((partitions / ring) as u64, (bytes / ring) as u64)))
    }

    /// The splits, and the figures of each.
    async fn shares(&self, request: &ScanRequest) -> Result<(Vec<Share>, Statistics)> {
        let mut figures = Statistics::default();
        if let Some(partitions) = self.restrictions(request).partitions {
            figures.rows = Estimate::Estimated(partitions.len().min(LOOKUPS_PER_SPLIT) as u64);
            return Ok((
                (0..partitions.len()).step_by(LOOKUPS_PER_SPLIT).map(Share::Lookups).collect(),
                figures,
            ));
        }
        let (size, nodes) =
            (self.size().await?, self.cluster.session.get_cluster_state().get_nodes_info().len() as u64);
        let by_size =
            size.map_or(0, |(_, bytes)| bytes / SPLIT_BYTES).max(MIN_SPLITS_PER_NODE * nodes.max(1));
        let count = if self.has_token_ranges && request.limit.is_none() {
            self.splits.map_or(by_size, NonZero::get)
        } else {
            1
        };
        if let Some((partitions, bytes)) = size {
            [figures.rows, figures.bytes] =
                [partitions, bytes].map(|all| Estimate::Estimated(all.div_ceil(count)));
        }
        let start = |at: u64| i128::from(i64::MIN) + ((u128::from(at) << 64) / u128::from(count)) as i128;
        let tokens = |at: u64| {
            if count == 1 { Share::All } else { Share::Tokens(start(at) as i64, (start(at + 1) - 1) as i64) }
        };
        Ok(((0..count).map(tokens).collect(), figures))
    }

    /// The statement for `selection` of one split, and the values for each time that it is made.
    fn select(&self, selection: &str, share: &Share, request: &ScanRequest) -> (String, Vec<Values>) {
        let Restrictions { partitions, tests, values, needs_filtering, .. } = self.restrictions(request);
        let partition_key = 0..self.layout.partition_columns;
        let (own_tests, own_values) = match share {
            Share::All => (Vec::new(), vec![Vec::new()]),
            Share::Tokens(first, last) => {
                let token = format!("token({})", self.layout.names(partition_key));
                let ends = [first, last].map(|end| Bound::Value(end.to_be_bytes().into()));
                (vec![format!("{token} >= ?"), format!("{token} <= ?")], vec![ends.into()])
            }
            Share::Lookups(first) => (
                partition_key.map(|at| format!("{} = ?", self.layout.names([at]))).collect(),
                partitions.into_iter().flatten().skip(*first).take(LOOKUPS_PER_SPLIT).collect(),
            ),
        };
        let mut select = format!("SELECT {selection} FROM {}", self.cluster.relation());
        if let tests @ [_, ..] = &[own_tests, tests].concat()[..] {
            select += &format!(" WHERE {}", tests.join(" AND "));
        }
        select += if needs_filtering { " ALLOW FILTERING" } else { "" };
        (
            select,
            own_values.into_iter().map(|own: Vec<Bound>| Values([own, values.clone()].concat())).collect(),
        )
    }
}

fn is_numeric_text(cql_type: &ColumnType, field: &Field) -> bool {
    *cql_type == ColumnType::Native(NativeType::Decimal) && field.data_type().is_string()
}

#[async_trait]
impl ScanPlanner for CassandraTable {
    fn schema(&self) -> SchemaRef {
        self.schema.clone()
    }

    fn live_place(&self) -> Option<String> {
        Some(format!("{}\0", self.cluster.name))
    }

    fn warnings(&self) -> Vec<String> {
        let columns = self.layout.columns.iter().zip(self.schema.fields());
        let as_text = columns.filter(|(column, field)| is_numeric_text(&column.cql_type, field));
        let cure = "is read as text, since a `decimal` has no fixed places; set the option numeric_scale to read numbers";
        as_text.map(|(column, _)| format!("{}: column `{}` {cure}", self.cluster.name, column.name)).collect()
    }

    /// Whether a filter reaches the server depends on the others, so none is exact.
    fn support(&self, filter: &Expr) -> Support {
        let term = Filter::from_expr(filter).and_then(|own| Term::of(&own, &self.layout));
        term.filter(|own| self.allows_filtering || own.is_on_key(&self.layout))
            .map_or(Support::Unsupported, |_| Support::Inexact)
    }

    async fn plan(&self, request: &ScanRequest) -> Result<ScanPlan> {
        let (shares, figures) = self.shares(request).await?;
        let split = |share| Ok(Split::new(share)?.with_statistics(figures.clone()));
        let mut plan = ScanPlan::new(shares.iter().map(split).collect::<Result<_>>()?);
        plan.is_repeatable = false;
        Ok(plan)
    }

    async fn read(&self, split: &Split, request: &ScanRequest) -> Result<BatchStream> {
        // The key names a bad row. With it too, a partition that has only static columns is one row, whatever is asked.
        let more = 0..if self.bad_rows.are_set_aside() {
            self.layout.columns.len()
        } else {
            self.layout.key_columns
        };
        let fetched = Vec::from_iter(
            request.columns.iter().copied().chain(more.filter(|at| !request.columns.contains(at))),
        );
        let (select, values) =
            self.select(&self.layout.names(fetched.iter().copied()), &split.content()?, request);
        let decoded = if self.bad_rows.are_set_aside() { &fetched } else { &request.columns };
        let (schema, table) = (self.schema.project(decoded)?.into(), self.schema.clone());
        let decoder = RowDecoder { layout: self.layout.clone(), fetched, schema, table };
        let (bad_rows, metrics, asked) =
            (self.bad_rows.clone(), request.metrics.clone(), Vec::from_iter(0..request.columns.len()));
        let batch = move |page: QueryRowsResult| {
            metrics.add_bytes_read(page.rows_bytes_size() as u64);
            let cells = cells_of(&page)?;
            let rows = Vec::from_iter(cells.chunks_exact(decoder.fetched.len()));
            decoder
                .check_types(&page)
                .and_then(|()| Ok(bad_rows.decode(&decoder, &rows, &metrics)?.project(&asked)?))
        };
        let limit = request.limit.filter(|_| !self.bad_rows.are_set_aside()).unwrap_or(usize::MAX);
        Ok(pages(self.cluster.clone(), select, values, limit).map(move |page| batch(page?)).boxed())
    }

    async fn aggregate(
        &self,
        aggregates: &[ScanAggregate],
        request: &ScanRequest,
    ) -> Result<Option<Vec<Value>>> {
        let is_exact = !self.bad_rows.are_set_aside() && self.restrictions(request).is_complete;
        let figures = aggregates.iter().map(|aggregate| Figure::of(aggregate, &self.layout));
        let Some(figures) = figures.collect::<Option<Vec<_>>>().filter(|_| is_exact) else { return Ok(None) };
        let (selection, mut asked) = (joined(&figures, ", ", |figure| figure.call.clone()), Vec::new());
        for share in self.shares(request).await?.0 {
            let (select, values) = self.select(&selection, &share, request);
            asked.extend(values.into_iter().map(|values| (select.clone(), values)));
        }
        totals(&self.cluster, &figures, asked).await
    }
}
