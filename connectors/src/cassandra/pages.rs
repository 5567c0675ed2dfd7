//! A statement's rows, a page at a time.

use std::sync::Arc;

use overhand_sdk::futures::TryStreamExt;
use overhand_sdk::futures::stream::{self, BoxStream};
use overhand_sdk::{Error, Result};
use scylla::response::PagingState;
use scylla::response::query_result::QueryRowsResult;
use scylla::statement::prepared::PreparedStatement;

use super::connection::{Cluster, Values};
use super::decode::Raw;
use crate::database::PageSize;
use crate::database::network::prefetched;
use crate::files::background;

pub(super) async fn first_page(
    cluster: &Arc<Cluster>,
    statement: String,
    values: Values,
) -> Result<QueryRowsResult> {
    let cluster = cluster.clone();
    let ask = async move {
        Ok(cluster.page(&cluster.prepare(&statement).await?, &values, PagingState::start()).await?.0)
    };
    background::start(ask).await
}

/// The pages of `select`, with each of `values` in turn, up to `limit` rows.
///
/// The statement must have no `LIMIT`. Asked for a page that is larger than that, the server starts from the first
/// row again.
pub(super) fn pages(
    cluster: Arc<Cluster>,
    select: String,
    values: Vec<Values>,
    limit: usize,
) -> BoxStream<'static, Result<QueryRowsResult>> {
    let pages = async move {
        let (statement, position) = (cluster.prepare(&select).await?, PagingState::start());
        let cursor = Cursor { cluster, statement, values, position, size: PageSize::FIRST, left: limit };
        Ok::<_, Error>(stream::try_unfold(cursor, Cursor::next))
    };
    prefetched(stream::once(pages).try_flatten())
}

struct Cursor {
    cluster: Arc<Cluster>,
    statement: PreparedStatement,
    values: Vec<Values>,
    position: PagingState,
    size: PageSize,
    left: usize,
}

impl Cursor {
    async fn next(mut self) -> Result<Option<(QueryRowsResult, Self)>> {
        let Some(values) = self.values.last().filter(|_| self.left > 0) else { return Ok(None) };
        self.statement.set_page_size(self.size.0.min(self.left) as i32);
        let (page, next) = self.cluster.page(&self.statement, values, self.position).await?;
        self.values.pop_if(|_| next.is_none());
        self.position = next.unwrap_or_else(PagingState::start);
        self.size = self.size.after(page.rows_num(), page.rows_bytes_size());
        self.left = self.left.saturating_sub(page.rows_num());
        Ok(Some((page, self)))
    }
}

/// A page's values, row after row.
pub(super) fn cells_of(page: &QueryRowsResult) -> Result<Vec<Raw<'_>>> {
    let mut cells = Vec::with_capacity(page.rows_num() * page.column_specs().len());
    for row in page.rows::<scylla::deserialize::row::ColumnIterator>().map_err(Error::external)? {
        for cell in row.map_err(Error::external)? {
            cells.push(cell.map_err(Error::external)?.slice.map(|own| own.as_slice()));
        }
    }
    Ok(cells)
}
