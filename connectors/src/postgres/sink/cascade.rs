//! Refusing an overwrite whose `DELETE` would reach into other tables.

use overhand_sdk::{ErrorKind, Result};

use super::target::Target;
use crate::postgres::connection::Connection;

/// Each table that the `DELETE` may change: why, whether this role sees all its rows, and those at stake.
///
/// `own` is the target with its partitions and child tables. `emptied` adds, for a view, the tables that it reads.
/// A foreign key of a partitioned table is repeated in each partition, and those copies are left out.
const REACHED: &str = "WITH RECURSIVE edge(parent, child) AS ( \
        SELECT inhparent, inhrelid FROM pg_inherits \
        UNION ALL SELECT ev_class, refobjid FROM pg_rewrite r JOIN pg_depend ON objid = r.oid \
        WHERE classid = 'pg_rewrite'::regclass AND refclassid = 'pg_class'::regclass AND ev_type = '1'), \
    emptied(oid) AS (SELECT $1::oid UNION SELECT child FROM edge JOIN emptied ON parent = emptied.oid), \
    own(oid) AS (SELECT $1::oid UNION SELECT inhrelid FROM pg_inherits JOIN own ON inhparent = own.oid), \
    reached(why, tables, rows) AS ( \
        SELECT format('%s of %s, by its foreign key %I', \
                CASE confdeltype WHEN 'c' THEN 'delete rows' ELSE 'change rows' END, conrelid::regclass, conname), \
            ARRAY[conrelid, confrelid], \
            format('%s AS child JOIN %s AS parent ON %s', conrelid::regclass, confrelid::regclass, ( \
                SELECT string_agg(format('child.%I = parent.%I', c.attname, p.attname), ' AND ') \
                FROM unnest(conkey, confkey) AS pair(child, parent) \
                JOIN pg_attribute c ON (c.attrelid, c.attnum) = (conrelid, pair.child) \
                JOIN pg_attribute p ON (p.attrelid, p.attnum) = (confrelid, pair.parent))) \
        FROM pg_constraint k WHERE contype = 'f' AND confdeltype IN ('c', 'n', 'd') \
            AND confrelid IN (TABLE emptied) AND conrelid NOT IN (TABLE own) \
            AND NOT EXISTS (SELECT FROM pg_constraint whole WHERE whole.oid = k.conparentid AND whole.confrelid IN (TABLE emptied)) \
        UNION ALL SELECT format('delete the rows of %s, which inherits from it', inhrelid::regclass), \
            ARRAY[inhrelid], inhrelid::regclass::text \
        FROM pg_inherits JOIN pg_class ON pg_class.oid = inhrelid WHERE inhparent IN (TABLE emptied) AND NOT relispartition) \
    SELECT why, (SELECT bool_and(has_table_privilege(oid, 'SELECT') AND has_schema_privilege(relnamespace, 'USAGE') \
        AND NOT row_security_active(oid)) FROM pg_class WHERE oid = ANY (tables)), rows FROM reached ORDER BY why";

pub(super) async fn refuse(connection: &Connection, target: &Target) -> Result<()> {
    for row in connection.rows(REACHED, &[&target.oid]).await? {
        let (why, is_visible, rows): (String, bool, String) =
            (connection.get(&row, 0)?, connection.get(&row, 1)?, connection.get(&row, 2)?);
        if !is_visible || connection.value(&format!("SELECT EXISTS (SELECT FROM {rows})"), &[]).await? {
            return Err(connection.server.error(
                ErrorKind::InvalidArgument,
                format!("an overwrite {} also {why}", if is_visible { "would" } else { "might" }),
                "choose the mode upsert, or set the option cascade=true if that is meant",
            ));
        }
    }
    Ok(())
}
