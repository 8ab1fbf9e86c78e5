//! What the demo reads back from PostgreSQL.

use sqlx::{AssertSqlSafe, PgConnection};
use syncfleet_shared::observe::reports::{Totals, totals};

use super::{archive::Season, error::Error};

/// How many rows a table has, and how many the provider had for it.
pub struct Count {
    table: &'static str,
    loaded: i64,
    expected: i64,
}

pub async fn count_rows(
    database: &mut PgConnection,
    expected: &[(&'static str, usize)],
) -> sqlx::Result<Vec<Count>> {
    let mut counts = Vec::new();
    for &(table, expected) in expected {
        let sql = AssertSqlSafe(format!("select count(*) from football.{table}"));
        let loaded = sqlx::query_scalar(sql).fetch_one(&mut *database).await?;
        counts.push(Count { table, loaded, expected: expected as i64 });
    }
    Ok(counts)
}

pub fn summary(counts: &[Count]) -> String {
    let line = |table, loaded, expected| format!("{table:<22}{loaded:>8}{expected:>10}");
    let rows = counts.iter().map(|c| line(c.table, c.loaded.to_string(), c.expected.to_string()));
    let head = line("Table", "Rows".into(), "Expected".into());
    [head].into_iter().chain(rows).collect::<Vec<_>>().join("\n")
}

pub fn verify(counts: &[Count]) -> Result<(), Error> {
    let wrong: Vec<_> = counts
        .iter()
        .filter(|count| count.loaded != count.expected)
        .map(|count| format!("{} has {} rows, not {}", count.table, count.loaded, count.expected))
        .collect();
    if wrong.is_empty() { Ok(()) } else { Err(Error::Incomplete(wrong.join("; "))) }
}

pub async fn league_table(database: &mut PgConnection, season: Season) -> sqlx::Result<String> {
    // Names are the provider's text, so no control character may reach the terminal.
    let sql = r"
        select concat_ws(E'\n',
            format($3, '#', 'Team', 'P', 'W', 'D', 'L', 'GD', 'Pts'),
            string_agg(
                format($3, rank, regexp_replace(team_name, '[\x01-\x1f\x7f-\x9f]', ' ', 'g'),
                    played, won, drawn, lost, goal_difference, points),
                E'\n' order by table_number, ordinal))
        from football.standings where league = $1 and season = $2";
    let layout = "%2s  %-24s %3s %3s %3s %3s %4s %4s";
    let query = sqlx::query_scalar(sql).bind(season.league).bind(season.year).bind(layout);
    query.fetch_one(database).await
}

pub async fn runs(database: &mut PgConnection) -> sqlx::Result<String> {
    let Totals { runs, succeeded, parts } = totals(database).await?;
    Ok(format!("{succeeded} of {runs} runs succeeded, fanning out into {parts} parts."))
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn one_missing_row_fails_the_demo() {
        let count = |table, loaded, expected| Count { table, loaded, expected };

        assert!(verify(&[count("teams", 20, 20)]).is_ok());
        let error = verify(&[count("teams", 20, 20), count("players", 868, 869)]).unwrap_err();
        assert_eq!(error.to_string(), "the data is INCOMPLETE: players has 868 rows, not 869");
    }
}
