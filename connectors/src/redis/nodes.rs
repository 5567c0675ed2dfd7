//! Which node has which keys. A server that is in no cluster has them all.

use std::collections::HashMap;
use std::sync::Arc;

use overhand_sdk::{Error, ErrorKind, Result};
use redis::cluster_routing::Slot;
use redis::{Value, cmd};
use serde::{Deserialize, Serialize};

use super::connection::{Address, Connection, Server};

/// A primary.
#[derive(Clone, PartialEq, Serialize, Deserialize)]
pub(super) struct Node {
    /// `None` for the server of the URL, which another process may reach by another route.
    address: Option<Address>,
    /// The first and the last of each range.
    slots: Vec<(u16, u16)>,
}

pub(super) struct Nodes {
    pub(super) all: Vec<Node>,
    owners: HashMap<Slot, usize>,
}

impl Nodes {
    pub(super) async fn find(server: &Arc<Server>) -> Result<Self> {
        Self::known_to(&server.connect(&server.address).await?).await
    }

    async fn known_to(connection: &Connection) -> Result<Self> {
        // Every user may say this, unlike `INFO`.
        let greeting: HashMap<String, Value> = connection.ask(cmd("HELLO").arg(2)).await?;
        if greeting.get("mode") != Some(&Value::BulkString("cluster".into())) {
            return Ok(Self { all: vec![Node { address: None, slots: Vec::new() }], owners: HashMap::new() });
        }
        let (mut nodes, server) = (Self { all: Vec::new(), owners: HashMap::new() }, &connection.server);
        let mut ranges: Vec<Vec<Value>> = connection.ask(cmd("CLUSTER").arg("SLOTS")).await?;
        ranges.sort_by_key(|range| if let Some(Value::Int(first)) = range.first() { *first } else { 0 });
        for range in &ranges {
            let [Value::Int(first), Value::Int(last), Value::Array(primary), ..] = &range[..] else {
                continue;
            };
            let [host, Value::Int(port), ..] = &primary[..] else { continue };
            let host = match host {
                Value::BulkString(own) if !own.is_empty() => String::from_utf8_lossy(own).into_owned(),
                _ => server.address.0.clone(),
            };
            let address = Some((host, *port as u16));
            let at = nodes.all.iter().position(|node| node.address == address).unwrap_or(nodes.all.len());
            nodes.all.extend((at == nodes.all.len()).then_some(Node { address, slots: Vec::new() }));
            nodes.all[at].slots.push((*first as u16, *last as u16));
            nodes.owners.extend((*first as u16..=*last as u16).filter_map(Slot::new).map(|slot| (slot, at)));
        }
        match nodes.owners.len() {
            16_384 => Ok(nodes),
            _ => Err(Error::new(ErrorKind::Io, "some of the cluster's slots have no node")
                .at(&server.name)
                .with_retryable(true)),
        }
    }

    /// Which of them has `key`.
    pub(super) fn owner(&self, key: &[u8]) -> usize {
        if self.owners.is_empty() { 0 } else { self.owners.get(&Slot::for_key(key)).copied().unwrap_or(0) }
    }
}

impl Node {
    pub(super) async fn connect(&self, server: &Arc<Server>) -> Result<Connection> {
        server.connect(self.address.as_ref().unwrap_or(&server.address)).await
    }

    /// An error unless it has the slots that it had, and none is on its way. A scan would miss keys that move.
    pub(super) async fn check_settled(&self, connection: &Connection) -> Result<()> {
        if self.address.is_none() {
            return Ok(());
        }
        let listing: String = connection.ask(cmd("CLUSTER").arg("NODES")).await?;
        let is_moving = listing.lines().any(|line| line.contains("myself") && line.contains(" ["));
        match !is_moving && Nodes::known_to(connection).await?.all.iter().any(|node| node.slots == self.slots)
        {
            true => Ok(()),
            false => Err(Error::new(ErrorKind::Io, "the cluster is moving keys between its nodes")
                .at(&connection.server.name)
                .with_hint("run the job again once that has ended")),
        }
    }
}
