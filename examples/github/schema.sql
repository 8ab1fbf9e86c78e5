create table if not exists repositories (
    owner text,
    repo text,
    primary key (owner, repo)
);

create table if not exists issues (
    id bigint primary key,
    owner text not null,
    repo text not null,
    number integer not null,
    title text not null,
    state text not null,
    labels text[] not null,
    is_pull_request boolean not null,
    updated_at timestamptz not null
);
