//! API-Football reply bodies, each filed under the request that it says it answers.

use std::{
    collections::{BTreeMap, BTreeSet},
    fs,
    path::Path,
};

use serde::Deserialize;
use serde_json::Value;
use syncfleet_shared::value::json::to_text;

pub type Parameters = BTreeMap<String, String>;

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub struct Season {
    pub league: i32,
    pub year: i32,
}

impl Season {
    fn of(parameters: &Parameters) -> Option<Self> {
        let number = |name| parameters.get(name)?.parse().ok();
        Some(Self { league: number("league")?, year: number("season")? })
    }

    fn parameters(self) -> Parameters {
        [("league", self.league), ("season", self.year)]
            .map(|(name, value)| (name.to_owned(), value.to_string()))
            .into()
    }
}

/// One reply's rows, and how many pages its request has.
#[derive(Clone, Debug)]
pub struct Page {
    pub rows: Vec<Value>,
    pub total: u64,
}

#[derive(Default)]
pub struct Archive {
    pages: BTreeMap<(String, Parameters), Page>,
    /// The fullest record of each fixture, from whichever body had it.
    fixtures: BTreeMap<u64, Value>,
}

#[derive(Deserialize)]
struct Envelope {
    get: String,
    #[serde(default)]
    parameters: Value,
    #[serde(default)]
    errors: Value,
    #[serde(default)]
    paging: Value,
    response: Value,
}

impl Archive {
    /// Reads every `.json` file in `folder`. Recorded errors are left out: the simulator makes its own.
    pub fn read(folder: &Path) -> Result<Self, String> {
        let mut paths = fs::read_dir(folder)
            .and_then(|files| files.map(|file| Ok(file?.path())).collect::<Result<Vec<_>, _>>())
            .map_err(|error| format!("cannot read {}: {error}", folder.display()))?;
        paths.retain(|path| path.extension().is_some_and(|extension| extension == "json"));
        paths.sort();

        let mut archive = Self::default();
        for path in paths {
            let text = fs::read_to_string(&path)
                .map_err(|error| format!("cannot read {}: {error}", path.display()))?;
            let body: Envelope = serde_json::from_str(text.trim_start_matches('\u{feff}'))
                .map_err(|error| format!("{} is no API-Football reply: {error}", path.display()))?;
            let failed = body.errors.as_object().is_some_and(|errors| !errors.is_empty());
            if let (Value::Array(rows), false) = (body.response, failed) {
                let given = body.parameters.as_object().into_iter().flatten();
                let parameters = given.map(|(name, value)| (name.clone(), to_text(value)));
                let total = body.paging["total"].as_u64().unwrap_or(1);
                archive.add(&body.get, parameters.collect(), Page { rows, total });
            }
        }
        Ok(archive)
    }

    pub fn add(&mut self, endpoint: &str, parameters: Parameters, page: Page) {
        if endpoint == "fixtures" {
            page.rows.iter().for_each(|record| self.add_fixture(record.clone()));
        }
        self.pages.insert(request(endpoint, parameters), page);
    }

    /// Files a whole season's reply from an endpoint that has no pages.
    pub fn add_whole(&mut self, endpoint: &str, season: Season, rows: Vec<Value>) {
        self.add(endpoint, season.parameters(), Page { rows, total: 1 });
    }

    pub fn add_squad_page(&mut self, season: Season, team: u64, number: usize, page: Page) {
        let mut parameters = season.parameters();
        parameters.insert("team".into(), team.to_string());
        parameters.insert("page".into(), number.to_string());
        self.add("players", parameters, page);
    }

    pub fn add_fixture(&mut self, record: Value) {
        let Some(id) = record["fixture"]["id"].as_u64() else { return };
        let known = self.fixtures.entry(id).or_default();
        if fullness(&record) > fullness(known) {
            *known = record;
        }
    }

    pub fn page(&self, endpoint: &str, parameters: Parameters) -> Option<&Page> {
        self.pages.get(&request(endpoint, parameters))
    }

    pub fn fixture(&self, id: u64) -> Option<&Value> {
        self.fixtures.get(&id)
    }

    /// Of the seasons whose teams are here, the one with the most bodies.
    pub fn fullest_season(&self) -> Option<Season> {
        let seasons = || self.pages.keys().filter_map(|(_, parameters)| Season::of(parameters));
        seasons()
            .filter(|season| !self.whole("teams", *season).is_empty())
            .max_by_key(|season| seasons().filter(|other| other == season).count())
    }

    /// How many rows each of the example's tables should have once `season` is loaded.
    pub fn expected_rows(&self, season: Season) -> [(&'static str, usize); 11] {
        let fixtures = self.whole("fixtures", season);
        let details = || fixtures.iter().filter_map(|f| self.fixture(f["fixture"]["id"].as_u64()?));
        let embedded = |list| details().flat_map(move |fixture| items(&fixture[list]));
        let lined_up =
            |team: &Value| items(&team["startXI"]).len() + items(&team["substitutes"]).len();

        let tables = self.whole("standings", season).iter();
        let tables = tables.flat_map(|row| items(&row["league"]["standings"]));

        let squads = self.squads(season);
        let players: BTreeSet<_> = squads.keys().map(|(_, player)| player).collect();
        let player_stats = squads.iter().flat_map(|((team, _), player)| {
            let entries = items(&player["statistics"]).iter();
            entries.filter(move |entry| entry["team"]["id"].as_u64().is_none_or(|id| id == *team))
        });

        let league = self.page("leagues", [("id".into(), season.league.to_string())].into());
        let leagues = league.iter().flat_map(|page| &page.rows);
        [
            ("seasons", leagues.map(|league| items(&league["seasons"]).len()).sum()),
            ("teams", self.whole("teams", season).len()),
            ("standings", tables.map(|table| items(table).len()).sum()),
            ("fixtures", fixtures.len()),
            ("fixture_events", embedded("events").count()),
            ("fixture_lineups", embedded("lineups").map(lined_up).sum()),
            ("fixture_team_stats", embedded("statistics").count()),
            ("fixture_player_stats", embedded("players").map(|t| items(&t["players"]).len()).sum()),
            ("players", players.len()),
            ("player_stats", player_stats.count()),
            ("injuries", self.whole("injuries", season).len()),
        ]
    }

    fn whole(&self, endpoint: &str, season: Season) -> &[Value] {
        self.page(endpoint, season.parameters()).map_or(&[], |page| &page.rows)
    }

    /// Every listed player's record, by team and player.
    fn squads(&self, season: Season) -> BTreeMap<(u64, u64), &Value> {
        let pages = self.pages.iter().filter(|((endpoint, parameters), _)| {
            endpoint == "players" && Season::of(parameters) == Some(season)
        });
        pages
            .flat_map(|((_, parameters), page)| {
                page.rows.iter().filter_map(|row| {
                    let team = parameters.get("team")?.parse().ok()?;
                    Some(((team, row["player"]["id"].as_u64()?), row))
                })
            })
            .collect()
    }
}

/// A request as it is filed: asking for page 1 is asking for no page.
fn request(endpoint: &str, mut parameters: Parameters) -> (String, Parameters) {
    parameters.retain(|name, value| name != "page" || value != "1");
    (endpoint.to_owned(), parameters)
}

/// Ranks a fixture's records by how many lists they embed, then by how much those hold.
fn fullness(record: &Value) -> (usize, usize) {
    let fields = || record.as_object().into_iter().flat_map(|fields| fields.values());
    (fields().count(), fields().map(|field| items(field).len()).sum())
}

fn items(list: &Value) -> &[Value] {
    list.as_array().map_or(&[], Vec::as_slice)
}
