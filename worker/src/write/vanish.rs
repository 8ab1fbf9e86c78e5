//! The end of a complete pass: removing the rows that the provider no longer lists.

use sqlx::{AssertSqlSafe, PgConnection};
use syncfleet_shared::{
    config::AtMost,
    store::postgres::listings::{Counts, Listing},
    user_sql::{SqlError, wrong},
};

use super::{
    WriteError,
    table::{Table, children_of},
};

/// Whether `stored` is as it was in the snapshot `$1`. A row keeps only the low half of its writer's id.
/// One so old that its age has wrapped round seems to come from the far future.
const IS_UNTOUCHED: &str = "(age(stored.xmin) < -1000000 or pg_visible_in_snapshot(greatest(3,
    (select id::text::bigint + age(id::xid) from pg_current_xact_id() id) - age(stored.xmin))::text::xid8,
    $1::pg_snapshot))";

pub struct Sweep<'a> {
    pub scope: &'a str,
    /// The run's start, in Unix milliseconds.
    pub pass: i64,
    /// From before its first call.
    pub snapshot: String,
    pub allows_any: bool,
}

impl Sweep<'_> {
    /// Later tables go first, since they may refer to earlier ones.
    pub(super) async fn run(
        &self,
        conn: &mut PgConnection,
        tables: &[&Table],
    ) -> Result<(), WriteError> {
        let mut listings = Vec::new();
        for (at, table) in tables.iter().enumerate().rev().filter(|(_, it)| it.upsert.is_tracked) {
            let listing = Listing::open(conn, self.scope, &table.target(), self.pass).await;
            let listing = listing.map_err(SqlError::from)?;
            let counts = listing.count(conn).await.map_err(SqlError::from)?;
            if let Some(at_most) = table.upsert.vanished.filter(|_| counts.unlisted > 0) {
                self.check(conn, table, listing, &counts, at_most).await?;
            }
            listings.push((at, listing, counts.unlisted > 0));
        }
        for (at, listing, has_unlisted) in listings {
            if has_unlisted {
                self.remove(conn, tables, at, listing).await.map_err(SqlError::from)?;
            }
            listing.complete(conn).await.map_err(SqlError::from)?;
        }
        Ok(())
    }

    async fn check(
        &self,
        conn: &mut PgConnection,
        table: &Table,
        listing: Listing,
        counts: &Counts,
        at_most: AtMost,
    ) -> Result<(), WriteError> {
        let vanishing =
            self.count(conn, vanishing(table, listing)).await.map_err(SqlError::from)?;
        let (known, is_empty) = (counts.known.max(vanishing), counts.listed == 0);
        if self.allows_any || at_most.allows(vanishing, known, is_empty) {
            return Ok(());
        }
        let (why, setting) = match is_empty {
            true => (
                "since the pass listed none".into(),
                format!("set `vanished.at_most` to \"{}\"", AtMost::Percent(100.0)),
            ),
            false => (format!("which is more than {at_most}"), "raise `vanished.at_most`".into()),
        };
        Err(WriteError::TooManyVanish(wrong(format!(
            "{vanishing} of {known} rows of `{}` would vanish, {why}, so none was removed; \
             if they are really gone, use `syncfleet run` with --allow-vanishing, or {setting}",
            table.name()
        ))))
    }

    async fn remove(
        &self,
        conn: &mut PgConnection,
        tables: &[&Table],
        at: usize,
        listing: Listing,
    ) -> sqlx::Result<()> {
        let table = tables[at];
        if table.upsert.vanished.is_some() {
            // Another scope that is writing one of them notes it in the same transaction, which this waits for.
            self.count(conn, vanishing(table, listing) + " for update of stored").await?;
            let (source, condition) = unlisted(table, listing);
            let removal = table.removal(&children_of(tables, at), &source, &condition);
            sqlx::query(AssertSqlSafe(removal))
                .bind(&self.snapshot)
                .persistent(false)
                .execute(&mut *conn)
                .await?;
        }
        // A row that was spared is looked at again, in case whoever has it now drops it.
        let is_watched =
            |other: &&Table| other.upsert.vanished.is_some() && other.target() == table.target();
        let stays = tables.iter().copied().find(is_watched).map_or("false".into(), |table| {
            let (name, has_key, is_marked) =
                (table.name(), table.has_key("own.key"), table.is_marked());
            format!("exists (select from {name} stored where {has_key} and not {is_marked})")
        });
        sqlx::query(AssertSqlSafe(listing.forgetting(&stays)))
            .persistent(false)
            .execute(conn)
            .await
            .map(drop)
    }

    async fn count(&self, conn: &mut PgConnection, rows: String) -> sqlx::Result<i64> {
        let query =
            sqlx::query_scalar(AssertSqlSafe(format!("select count(*) from ({rows}) counted")));
        query.bind(&self.snapshot).persistent(false).fetch_one(conn).await
    }
}

/// A source, and the condition by which the rows that have vanished join it.
fn unlisted(table: &Table, listing: Listing) -> (String, String) {
    let condition = format!("{} and {IS_UNTOUCHED}", table.has_key("unlisted.key"));
    (format!("({}) unlisted", listing.unlisted()), condition)
}

fn vanishing(table: &Table, listing: Listing) -> String {
    let ((source, condition), is_marked) = (unlisted(table, listing), table.is_marked());
    format!("select from {} stored, {source} where {condition} and not {is_marked}", table.name())
}

/// A statement that needs all that a sweep needs of the user's table, and none of ours.
pub(super) fn rehearsal(tables: &[&Table], at: usize) -> String {
    let condition = format!("{} and stored.xmin is not null", tables[at].has_key("unlisted.key"));
    tables[at].removal(&children_of(tables, at), "(select null::text as key) unlisted", &condition)
}
