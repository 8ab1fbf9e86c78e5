//! An invented league's whole season, in API-Football's shapes and with its oddities: players
//! listed under two teams, events without a player id, a status in lower case, a postponed match.

use std::{cmp::Reverse, collections::BTreeMap};

use rand::{RngExt, SeedableRng, rngs::StdRng};
use serde_json::{Value, json};

use super::archive::{Archive, Page, Season};

const SEASON: Season = Season { league: 9000, year: 2024 };
const NAME: &str = "Demo League";
const FIRST_KICKOFF: u64 = 1_723_302_000;
const WEEK: u64 = 7 * 24 * 3600;
const SQUAD: u64 = 26;
const PLAYERS_A_PAGE: usize = 20;
const POSTPONED: u64 = 500_377;

#[rustfmt::skip]
const CLUBS: [&str; 20] = [
    "Alder Vale", "Brackwater Town", "Cinder Hill", "Dunmarrow", "Eastmere Rovers", "Fallow Park",
    "Gorsey Athletic", "Harrowgate Quay", "Inkpen United", "Juniper Cross", "Kestrel Bay",
    "Larkfield City", "Marl Wanderers", "Nettle Green", "O'Dale Harriers", "Pennywick",
    "Quarry Albion", "Rookhaven", "São Telmo", "Thistledown",
];
#[rustfmt::skip]
const SURNAMES: [&str; 23] = [
    "Abara", "Bergström", "Costa", "Dvořák", "Eze", "Fontaine", "García", "Haddad", "Ito", "Jansen",
    "Kovač", "Lindqvist", "Mensah", "Novak", "O'Neill", "Park", "Quinn", "Rossi", "Silva", "Traoré",
    "Ueda", "Varga", "Yılmaz",
];

pub fn generate() -> Archive {
    let mut rng = StdRng::seed_from_u64(SEASON.year.cast_unsigned().into());
    let matches = play_season(&mut rng);

    let mut archive = Archive::default();
    let league = Page { rows: vec![league()], total: 1 };
    archive.add("leagues", [("id".into(), SEASON.league.to_string())].into(), league);
    archive.add_whole("teams", SEASON, Team::all().map(Team::record).collect());
    archive.add_whole("standings", SEASON, vec![standings(&matches)]);
    archive.add_whole("fixtures", SEASON, matches.iter().map(Match::summary).collect());
    archive.add_whole("injuries", SEASON, injuries(&matches, &mut rng));
    for game in &matches {
        archive.add_fixture(game.details(&mut rng));
    }
    for team in Team::all() {
        let squad = team.squad(&matches);
        let pages = squad.chunks(PLAYERS_A_PAGE);
        let total = pages.len() as u64;
        for (number, rows) in (1..).zip(pages) {
            archive.add_squad_page(SEASON, team.id(), number, Page { rows: rows.to_vec(), total });
        }
    }
    archive
}

/// An index into `CLUBS`.
#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
struct Team(usize);

impl Team {
    fn all() -> impl Iterator<Item = Self> {
        (0..CLUBS.len()).map(Self)
    }

    fn id(self) -> u64 {
        101 + self.0 as u64
    }

    fn brief(self) -> Value {
        json!({ "id": self.id(), "name": CLUBS[self.0] })
    }

    fn record(self) -> Value {
        json!({
            "team": { "id": self.id(), "name": CLUBS[self.0], "founded": 1870 + 3 * self.0, "national": false },
            "venue": { "id": null, "name": format!("{} Ground", CLUBS[self.0]), "capacity": 9000 + 1700 * self.0 },
        })
    }

    fn player(self, shirt: u64) -> Player {
        Player { team: self, shirt }
    }

    /// The chance that one of its attacks ends in a goal.
    fn finishing(self) -> f64 {
        0.09 + (self.0 * 7 % CLUBS.len()) as f64 * 0.009
    }

    /// Its own players, and one on loan from the next club.
    fn squad(self, matches: &[Match]) -> Vec<Value> {
        let ours = || matches.iter().filter(|game| game.played() && game.teams.contains(&self));
        let loan = Self((self.0 + 1) % CLUBS.len()).player(SQUAD);
        let players = (1..=SQUAD).map(|shirt| self.player(shirt)).chain([loan]);
        players
            .map(|player| {
                let games = if player.shirt <= 11 { ours().count() } else { 0 };
                let goals: usize = ours().map(|game| game.goals_by(player)).sum();
                json!({
                    "player": {
                        "id": player.id(), "name": player.name(),
                        "birth": { "date": format!("{}-03-{:02}", 1990 + player.id() % 15, player.shirt) },
                        "height": format!("{} cm", 170 + player.id() % 25), "weight": null,
                    },
                    "statistics": [{
                        "team": self.brief(),
                        "games": { "appearences": games, "lineups": games, "minutes": games * 90, "position": player.position() },
                        "goals": { "total": goals },
                    }],
                })
            })
            .collect()
    }
}

#[derive(Clone, Copy, PartialEq)]
struct Player {
    team: Team,
    shirt: u64,
}

impl Player {
    fn id(self) -> u64 {
        self.team.id() * 100 + self.shirt
    }

    fn name(self) -> String {
        let initial = char::from(b'A' + (self.id() % 26) as u8);
        format!("{initial}. {}", SURNAMES[self.id() as usize % SURNAMES.len()])
    }

    fn position(self) -> &'static str {
        match self.shirt % 11 {
            1 => "Goalkeeper",
            2..=5 => "Defender",
            6..=8 => "Midfielder",
            _ => "Attacker",
        }
    }

    fn brief(self) -> Value {
        json!({ "id": self.id(), "name": self.name(), "number": self.shirt, "pos": self.position()[..1] })
    }
}

struct Match {
    id: u64,
    round: u64,
    /// Home, then away.
    teams: [Team; 2],
    /// Each goal's minute and scorer.
    goals: Vec<(u32, Player)>,
}

/// A double round robin by the circle method: one team stays put while the others rotate.
fn play_season(rng: &mut StdRng) -> Vec<Match> {
    let rotating = CLUBS.len() - 1;
    let pairings =
        (0..2 * rotating).flat_map(|round| (0..CLUBS.len() / 2).map(move |n| (round, n)));
    (500_001..)
        .zip(pairings)
        .map(|(id, (round, n))| {
            let opponent = if n == 0 { rotating } else { (round + rotating - n) % rotating };
            let mut teams = [Team((round + n) % rotating), Team(opponent)];
            teams.rotate_left(round % 2);
            let mut game = Match { id, round: round as u64 + 1, teams, goals: Vec::new() };
            if game.played() {
                game.play(rng);
            }
            game
        })
        .collect()
}

impl Match {
    fn played(&self) -> bool {
        self.id != POSTPONED
    }

    fn play(&mut self, rng: &mut StdRng) {
        for (attack, team) in (0..16).zip(self.teams.into_iter().cycle()) {
            if rng.random_bool(team.finishing()) {
                let minute = attack * 5 + rng.random_range(5..10);
                self.goals.push((minute, team.player(rng.random_range(6..=11))));
            }
        }
    }

    fn goals_of(&self, team: Team) -> usize {
        self.goals.iter().filter(|(_, scorer)| scorer.team == team).count()
    }

    fn goals_by(&self, player: Player) -> usize {
        self.goals.iter().filter(|(_, scorer)| *scorer == player).count()
    }

    fn summary(&self) -> Value {
        let status = match (self.played(), self.id % 50) {
            (false, _) => "PST",
            (true, 0) => "ft",
            (true, _) => "FT",
        };
        let [home, away] = self.teams;
        let goals = |team| self.played().then(|| self.goals_of(team));
        json!({
            "fixture": {
                "id": self.id, "timestamp": FIRST_KICKOFF + (self.round - 1) * WEEK,
                "status": { "short": status, "elapsed": self.played().then_some(90) },
            },
            "league": { "id": SEASON.league, "season": SEASON.year, "round": format!("Regular Season - {}", self.round) },
            "teams": { "home": home.brief(), "away": away.brief() },
            "goals": { "home": goals(home), "away": goals(away) },
        })
    }

    fn details(&self, rng: &mut StdRng) -> Value {
        let teams = if self.played() { &self.teams[..] } else { &[] };
        let possession = rng.random_range(35..=65);
        let stats = teams.iter().zip([possession, 100 - possession]).map(|(team, possession)| {
            json!({ "team": team.brief(), "statistics": [
                { "type": "Total Shots", "value": self.goals_of(*team) + rng.random_range(3..12) },
                { "type": "Ball Possession", "value": format!("{possession}%") },
                { "type": "Red Cards", "value": null },
            ] })
        });

        let mut record = self.summary();
        record["statistics"] = stats.collect();
        record["events"] = self.events().collect();
        record["lineups"] = teams.iter().map(|team| lineup(*team)).collect();
        record["players"] = teams.iter().map(|team| self.performances(*team)).collect();
        record
    }

    fn events(&self) -> impl Iterator<Item = Value> {
        let event = |minute, team: Team, player, kind, detail| json!({ "time": { "elapsed": minute }, "team": team.brief(), "player": player, "type": kind, "detail": detail });
        let goals = self.goals.iter().map(move |(minute, scorer)| {
            event(*minute, scorer.team, scorer.brief(), "Goal", "Normal Goal")
        });
        // Two people on the bench are booked at once: identical events, with no player id.
        let booked = if self.played() && self.id.is_multiple_of(20) { 2 } else { 0 };
        let card = event(90, self.teams[1], json!({ "id": null }), "Card", "Yellow Card");
        goals.chain(std::iter::repeat_n(card, booked))
    }

    fn performances(&self, team: Team) -> Value {
        let players = (1..=11).map(|shirt| {
            let goals = self.goals_by(team.player(shirt));
            json!({
                "player": team.player(shirt).brief(),
                "statistics": [{
                    "games": { "minutes": 90, "rating": format!("{}.5", (6 + goals).min(9)) },
                    "goals": { "total": goals },
                }],
            })
        });
        json!({ "team": team.brief(), "players": players.collect::<Value>() })
    }
}

fn lineup(team: Team) -> Value {
    let listed = |shirt| json!({ "player": team.player(shirt).brief() });
    json!({
        "team": team.brief(), "formation": "4-3-3",
        "startXI": (1..=11).map(listed).collect::<Value>(),
        "substitutes": (12..=14).map(listed).collect::<Value>(),
    })
}

fn league() -> Value {
    json!({
        "league": { "id": SEASON.league, "name": NAME, "type": "League" },
        "country": { "name": "Nowhere" },
        "seasons": [{ "year": SEASON.year, "start": "2024-08-10", "end": "2025-04-26", "current": true }],
    })
}

#[derive(Default)]
struct Tally {
    won: i64,
    drawn: i64,
    lost: i64,
    scored: i64,
    conceded: i64,
}

impl Tally {
    fn add(&mut self, scored: i64, conceded: i64) {
        self.won += i64::from(scored > conceded);
        self.drawn += i64::from(scored == conceded);
        self.lost += i64::from(scored < conceded);
        self.scored += scored;
        self.conceded += conceded;
    }

    fn points(&self) -> i64 {
        3 * self.won + self.drawn
    }
}

fn standings(matches: &[Match]) -> Value {
    let mut tallies = BTreeMap::<Team, Tally>::new();
    for game in matches.iter().filter(|game| game.played()) {
        let [home, away] = game.teams.map(|team| game.goals_of(team) as i64);
        tallies.entry(game.teams[0]).or_default().add(home, away);
        tallies.entry(game.teams[1]).or_default().add(away, home);
    }
    let mut ranked = Vec::from_iter(tallies);
    ranked.sort_by_key(|(_, tally)| Reverse((tally.points(), tally.scored - tally.conceded)));

    let table = (1..).zip(ranked).map(|(rank, (team, tally))| {
        json!({
            "rank": rank, "team": team.brief(), "group": NAME,
            "points": tally.points(), "goalsDiff": tally.scored - tally.conceded,
            "all": {
                "played": tally.won + tally.drawn + tally.lost,
                "win": tally.won, "draw": tally.drawn, "lose": tally.lost,
                "goals": { "for": tally.scored, "against": tally.conceded },
            },
        })
    });
    json!({ "league": { "id": SEASON.league, "standings": [table.collect::<Value>()] } })
}

fn injuries(matches: &[Match], rng: &mut StdRng) -> Vec<Value> {
    let sides = matches.iter().flat_map(|game| game.teams.map(|team| (game.id, team)));
    sides
        .filter_map(|(fixture, team)| {
            let player = rng.random_bool(0.6).then(|| team.player(rng.random_range(15..=SQUAD)))?;
            Some(json!({
                "player": { "id": player.id(), "name": player.name(), "type": "Missing Fixture", "reason": "Knock" },
                "team": team.brief(),
                "fixture": { "id": fixture },
            }))
        })
        .collect()
}
