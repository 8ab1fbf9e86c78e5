-- The site's tables, and the functions that fill them from API-Football's replies.
-- `syncfleet migrate` applies this file every time, so each statement can be repeated.
--
-- Lists whose items have no reliable key (events, line-ups, tables, injuries) are numbered by
-- position and replaced whole, so that what the provider retracts disappears here too.

create schema if not exists football;

create table if not exists football.seasons (
    league      int not null,
    season      int not null,
    league_name text,
    league_type text,
    country     text,
    logo        text,
    starts_on   date,
    ends_on     date,
    is_current  boolean not null,
    coverage    jsonb,
    primary key (league, season)
);

create or replace view football.followed as
select league, coalesce(listed.season::int, latest.season) as season
from (values
    -- The leagues to follow, as (league, season). A null season means the current one.
    (39, 2022)
) as listed (league, season)
left join (
    select league, max(season) as season from football.seasons where is_current group by league
) as latest using (league);

create table if not exists football.teams (
    league         int not null,
    season         int not null,
    id             int not null,
    name           text,
    code           text,
    country        text,
    founded        int,
    national       boolean,
    logo           text,
    venue_id       int,
    venue_name     text,
    venue_city     text,
    venue_capacity int,
    primary key (league, season, id)
);

-- A cup has many tables, and a team can be in two of them.
create table if not exists football.standings (
    league          int not null,
    season          int not null,
    table_number    int not null,
    ordinal         int not null,
    group_name      text,
    rank            int,
    team_id         int,
    team_name       text,
    played          int,
    won             int,
    drawn           int,
    lost            int,
    goals_for       int,
    goals_against   int,
    goal_difference int,
    points          int,
    form            text,
    description     text,
    primary key (league, season, table_number, ordinal)
);

create table if not exists football.fixtures (
    id             int primary key,
    league         int not null,
    season         int not null,
    round          text,
    kickoff        timestamptz,
    status         text, -- in upper case; codes that we do not know are kept
    elapsed        int,
    referee        text,
    venue_id       int,
    venue_name     text,
    home_id        int,
    home_name      text,
    away_id        int,
    away_name      text,
    home_goals     int,
    away_goals     int,
    home_halftime  int,
    away_halftime  int,
    home_penalties int,
    away_penalties int,
    has_details    boolean not null default false,
    -- A suspended match may resume days later, so it is not polled as live.
    live boolean not null generated always as (
        coalesce(status in ('1H', 'HT', '2H', 'ET', 'BT', 'P', 'LIVE', 'INT'), false)
    ) stored,
    kicked_off boolean not null generated always as (
        coalesce(status not in ('TBD', 'NS', 'PST', 'CANC', 'WO'), false)
    ) stored
);
create index if not exists fixtures_by_season on football.fixtures (league, season);
create index if not exists fixtures_by_kickoff on football.fixtures (kickoff);
create index if not exists fixtures_live on football.fixtures (id) where live;

-- Two identical events can both be real, and a player's id can be null.
create table if not exists football.fixture_events (
    fixture_id  int not null references football.fixtures on delete cascade,
    ordinal     int not null,
    minute      int,
    extra       int,
    team_id     int,
    player_id   int,
    player_name text,
    assist_id   int,
    assist_name text,
    type        text,
    detail      text,
    comments    text,
    primary key (fixture_id, ordinal)
);

create table if not exists football.fixture_lineups (
    fixture_id  int not null references football.fixtures on delete cascade,
    ordinal     int not null,
    team_id     int,
    formation   text,
    coach_name  text,
    starter     boolean not null,
    player_id   int,
    player_name text,
    shirt       int,
    position    text,
    grid        text,
    primary key (fixture_id, ordinal)
);

create table if not exists football.fixture_team_stats (
    fixture_id      int not null references football.fixtures on delete cascade,
    ordinal         int not null,
    team_id         int,
    shots           int,
    shots_on_goal   int,
    possession      numeric, -- per cent
    passes          int,
    passes_accurate int,
    corners         int,
    offsides        int,
    fouls           int,
    yellow_cards    int,
    red_cards       int,
    saves           int,
    expected_goals  numeric,
    all_stats       jsonb,
    primary key (fixture_id, ordinal)
);

create table if not exists football.fixture_player_stats (
    fixture_id    int not null references football.fixtures on delete cascade,
    ordinal       int not null,
    team_id       int,
    player_id     int,
    player_name   text,
    position      text,
    minutes       int,
    rating        numeric,
    captain       boolean,
    substitute    boolean,
    goals         int,
    assists       int,
    saves         int,
    shots         int,
    shots_on_goal int,
    passes        int,
    tackles       int,
    yellow_cards  int,
    red_cards     int,
    primary key (fixture_id, ordinal)
);

create table if not exists football.players (
    id          int primary key,
    name        text,
    first_name  text,
    last_name   text,
    born_on     date,
    nationality text,
    height_cm   int,
    weight_kg   int,
    photo       text
);

-- A player can be in two teams in one season, and can have two entries for one team.
create table if not exists football.player_stats (
    league        int not null,
    season        int not null,
    team_id       int not null,
    player_id     int not null references football.players on delete cascade,
    ordinal       int not null,
    position      text,
    appearances   int,
    starts        int,
    minutes       int,
    rating        numeric,
    goals         int,
    assists       int,
    saves         int,
    shots         int,
    shots_on_goal int,
    passes        int,
    tackles       int,
    yellow_cards  int,
    red_cards     int,
    primary key (league, season, team_id, player_id, ordinal)
);
create index if not exists player_stats_by_player on football.player_stats (player_id);

-- No foreign keys: an injured player may be on no team's list.
create table if not exists football.injuries (
    league      int not null,
    season      int not null,
    ordinal     int not null,
    fixture_id  int,
    team_id     int,
    player_id   int,
    player_name text,
    type        text,
    reason      text,
    primary key (league, season, ordinal)
);
create index if not exists injuries_by_fixture on football.injuries (fixture_id);

create materialized view if not exists football.top_scorers as
select league, season, player_id, name, sum(goals) as goals, sum(assists) as assists
from football.player_stats
join football.players on id = player_id
group by league, season, player_id, name
having sum(goals) > 0;
create unique index if not exists top_scorers_key on football.top_scorers (league, season, player_id);

-- Reading replies

-- The number in 58, "58%", "7.2" or "193 cm"; null in anything else.
create or replace function football.number(value jsonb) returns numeric
language sql immutable as $$
    select substring(value #>> '{}' from '^-?[0-9]+(?:\.[0-9]+)?')::numeric
$$;

-- An impossible date is unknown, rather than a reason to lose its page.
create or replace function football.date_or_null(value text) returns date
language plpgsql stable as $$
begin
    return value::date;
exception when data_exception then
    return null;
end
$$;

-- A list's items, numbered from 1. A missing or null list has none.
create or replace function football.items(list jsonb) returns table (item jsonb, ordinal bigint)
language sql immutable as $$
    select * from jsonb_array_elements(nullif(list, 'null')) with ordinality
$$;

-- Saving replies

create or replace function football.save_seasons(leagues jsonb) returns void
language sql as $$
    insert into football.seasons
    select distinct on (1, 2)
        football.number(l #> '{league,id}'), football.number(s -> 'year'),
        l #>> '{league,name}', l #>> '{league,type}', l #>> '{country,name}', l #>> '{league,logo}',
        football.date_or_null(s ->> 'start'), football.date_or_null(s ->> 'end'),
        (s ->> 'current')::boolean is true, s -> 'coverage'
    from football.items(leagues) as league (l), football.items(l -> 'seasons') as season (s)
    on conflict (league, season) do update set
        league_name = excluded.league_name, league_type = excluded.league_type,
        country = excluded.country, logo = excluded.logo, starts_on = excluded.starts_on,
        ends_on = excluded.ends_on, is_current = excluded.is_current, coverage = excluded.coverage
$$;

create or replace function football.save_standings(league int, season int, leagues jsonb)
returns void language sql as $$
    delete from football.standings where league = $1 and season = $2;

    insert into football.standings
    select $1, $2, dense_rank() over (order by league.ordinal, tables.ordinal), line.ordinal,
        r ->> 'group', football.number(r -> 'rank'),
        football.number(r #> '{team,id}'), r #>> '{team,name}',
        football.number(r #> '{all,played}'), football.number(r #> '{all,win}'),
        football.number(r #> '{all,draw}'), football.number(r #> '{all,lose}'),
        football.number(r #> '{all,goals,for}'), football.number(r #> '{all,goals,against}'),
        football.number(r -> 'goalsDiff'), football.number(r -> 'points'),
        r ->> 'form', r ->> 'description'
    from football.items(leagues) as league (l),
        football.items(l #> '{league,standings}') as tables (t),
        football.items(t) as line (r);
$$;

create or replace function football.save_events(fixture int, events jsonb) returns void
language sql as $$
    delete from football.fixture_events where fixture_id = fixture;

    insert into football.fixture_events
    select fixture, ordinal,
        football.number(e #> '{time,elapsed}'), football.number(e #> '{time,extra}'),
        football.number(e #> '{team,id}'),
        football.number(e #> '{player,id}'), e #>> '{player,name}',
        football.number(e #> '{assist,id}'), e #>> '{assist,name}',
        e ->> 'type', e ->> 'detail', e ->> 'comments'
    from football.items(events) as event (e);
$$;

create or replace function football.save_lineups(fixture int, lineups jsonb) returns void
language sql as $$
    delete from football.fixture_lineups where fixture_id = fixture;

    insert into football.fixture_lineups
    select fixture, row_number() over (order by team.ordinal, starter desc, player.ordinal),
        football.number(t #> '{team,id}'), t ->> 'formation', t #>> '{coach,name}', starter,
        football.number(p #> '{player,id}'), p #>> '{player,name}',
        football.number(p #> '{player,number}'), p #>> '{player,pos}', p #>> '{player,grid}'
    from football.items(lineups) as team (t),
        (values ('startXI', true), ('substitutes', false)) as lists (list, starter),
        football.items(t -> list) as player (p);
$$;

create or replace function football.save_team_stats(fixture int, teams jsonb) returns void
language sql as $$
    delete from football.fixture_team_stats where fixture_id = fixture;

    insert into football.fixture_team_stats
    select fixture, ordinal, football.number(t #> '{team,id}'),
        football.number(s -> 'Total Shots'), football.number(s -> 'Shots on Goal'),
        football.number(s -> 'Ball Possession'),
        football.number(s -> 'Total passes'), football.number(s -> 'Passes accurate'),
        football.number(s -> 'Corner Kicks'), football.number(s -> 'Offsides'),
        football.number(s -> 'Fouls'),
        football.number(s -> 'Yellow Cards'), football.number(s -> 'Red Cards'),
        football.number(s -> 'Goalkeeper Saves'), football.number(s -> 'expected_goals'), s
    from football.items(teams) as team (t), lateral (
        select jsonb_object_agg(item ->> 'type', item -> 'value') as s
        from football.items(t -> 'statistics') where item ->> 'type' is not null
    ) as by_type;
$$;

create or replace function football.save_match_players(fixture int, teams jsonb) returns void
language sql as $$
    delete from football.fixture_player_stats where fixture_id = fixture;

    insert into football.fixture_player_stats
    select fixture, row_number() over (order by team.ordinal, player.ordinal, entry.ordinal),
        football.number(t #> '{team,id}'),
        football.number(p #> '{player,id}'), p #>> '{player,name}', s #>> '{games,position}',
        football.number(s #> '{games,minutes}'), football.number(s #> '{games,rating}'),
        (s #>> '{games,captain}')::boolean, (s #>> '{games,substitute}')::boolean,
        football.number(s #> '{goals,total}'), football.number(s #> '{goals,assists}'),
        football.number(s #> '{goals,saves}'),
        football.number(s #> '{shots,total}'), football.number(s #> '{shots,on}'),
        football.number(s #> '{passes,total}'), football.number(s #> '{tackles,total}'),
        football.number(s #> '{cards,yellow}'), football.number(s #> '{cards,red}')
    from football.items(teams) as team (t),
        football.items(t -> 'players') as player (p),
        football.items(p -> 'statistics') as entry (s);
$$;

-- Saves fixtures with whatever lists they embed: none in a season's list, events in the live list,
-- all four when asked for by id. A list that is not embedded is left as it is.
create or replace function football.save_fixtures(fixtures jsonb) returns void
language plpgsql as $$
declare
    f jsonb;
    fixture int;
begin
    -- In order of id, so that two syncs lock their rows in the same order. A fixture's row lock
    -- also makes them take turns at replacing its lists.
    for fixture, f in
        select football.number(item #> '{fixture,id}'), item
        from football.items(fixtures) order by 1, ordinal
    loop
        insert into football.fixtures as saved values (
            fixture, football.number(f #> '{league,id}'), football.number(f #> '{league,season}'),
            f #>> '{league,round}', to_timestamp(football.number(f #> '{fixture,timestamp}')),
            upper(f #>> '{fixture,status,short}'), football.number(f #> '{fixture,status,elapsed}'),
            f #>> '{fixture,referee}',
            football.number(f #> '{fixture,venue,id}'), f #>> '{fixture,venue,name}',
            football.number(f #> '{teams,home,id}'), f #>> '{teams,home,name}',
            football.number(f #> '{teams,away,id}'), f #>> '{teams,away,name}',
            football.number(f #> '{goals,home}'), football.number(f #> '{goals,away}'),
            football.number(f #> '{score,halftime,home}'), football.number(f #> '{score,halftime,away}'),
            football.number(f #> '{score,penalty,home}'), football.number(f #> '{score,penalty,away}'),
            f ? 'events'
        )
        on conflict (id) do update set
            league = excluded.league, season = excluded.season, round = excluded.round,
            kickoff = excluded.kickoff, status = excluded.status, elapsed = excluded.elapsed,
            referee = excluded.referee, venue_id = excluded.venue_id, venue_name = excluded.venue_name,
            home_id = excluded.home_id, home_name = excluded.home_name,
            away_id = excluded.away_id, away_name = excluded.away_name,
            home_goals = excluded.home_goals, away_goals = excluded.away_goals,
            home_halftime = excluded.home_halftime, away_halftime = excluded.away_halftime,
            home_penalties = excluded.home_penalties, away_penalties = excluded.away_penalties,
            has_details = saved.has_details or excluded.has_details;

        perform football.save_events(fixture, f -> 'events') where f ? 'events';
        perform football.save_lineups(fixture, f -> 'lineups') where f ? 'lineups';
        perform football.save_team_stats(fixture, f -> 'statistics') where f ? 'statistics';
        perform football.save_match_players(fixture, f -> 'players') where f ? 'players';
    end loop;
end
$$;

-- The live list covers the whole world. Keep the seasons that are followed or were loaded by hand.
create or replace function football.save_live_fixtures(fixtures jsonb) returns void
language sql as $$
    select football.save_fixtures(jsonb_agg(f))
    from football.items(fixtures) as fixture (f)
    where (football.number(f #> '{league,id}'), football.number(f #> '{league,season}')) in (
        select league, season from football.followed
        union select league, season from football.fixtures
    )
$$;

create or replace function football.save_players(league int, season int, team int, players jsonb)
returns void language sql as $$
    -- In order of id, since two teams that share players are saved at the same time.
    insert into football.players
    select distinct on (1)
        football.number(p #> '{player,id}'), p #>> '{player,name}',
        p #>> '{player,firstname}', p #>> '{player,lastname}',
        football.date_or_null(p #>> '{player,birth,date}'), p #>> '{player,nationality}',
        football.number(p #> '{player,height}'), football.number(p #> '{player,weight}'),
        p #>> '{player,photo}'
    from football.items(players) as player (p)
    where p #>> '{player,id}' is not null
    order by 1, ordinal desc
    on conflict (id) do update set
        name = excluded.name, first_name = excluded.first_name, last_name = excluded.last_name,
        born_on = excluded.born_on, nationality = excluded.nationality,
        height_cm = excluded.height_cm, weight_kg = excluded.weight_kg, photo = excluded.photo;

    delete from football.player_stats
    where league = $1 and season = $2 and team_id = team and player_id in (
        select football.number(item #> '{player,id}')::int from football.items(players)
    );

    insert into football.player_stats
    select $1, $2, team, id, entry.ordinal, s #>> '{games,position}',
        football.number(s #> '{games,appearences}'), -- the provider's spelling
        football.number(s #> '{games,lineups}'),
        football.number(s #> '{games,minutes}'), football.number(s #> '{games,rating}'),
        football.number(s #> '{goals,total}'), football.number(s #> '{goals,assists}'),
        football.number(s #> '{goals,saves}'),
        football.number(s #> '{shots,total}'), football.number(s #> '{shots,on}'),
        football.number(s #> '{passes,total}'), football.number(s #> '{tackles,total}'),
        football.number(s #> '{cards,yellow}'), football.number(s #> '{cards,red}')
    from (
        select distinct on (1) football.number(item #> '{player,id}') as id, item as p
        from football.items(players) order by 1, ordinal desc
    ) as player, football.items(p -> 'statistics') as entry (s)
    -- An entry for the player's other team is saved with that team.
    where id is not null and coalesce(football.number(s #> '{team,id}'), team) = team;
$$;

create or replace function football.save_injuries(league int, season int, injuries jsonb)
returns void language sql as $$
    delete from football.injuries where league = $1 and season = $2;

    insert into football.injuries
    select $1, $2, ordinal, football.number(i #> '{fixture,id}'), football.number(i #> '{team,id}'),
        football.number(i #> '{player,id}'), i #>> '{player,name}',
        i #>> '{player,type}', i #>> '{player,reason}'
    from football.items(injuries) as injury (i);
$$;
