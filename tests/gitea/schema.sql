create table if not exists repositories (
    id bigint primary key,
    owner text not null,
    name text not null,
    description text not null
);

create table if not exists issues (
    id bigint primary key,
    repository bigint not null references repositories on delete cascade,
    number integer not null,
    title text not null,
    state text not null,
    updated_at timestamptz not null
);

-- No reference to issues: a comment may be on one that was opened after they were read.
create table if not exists comments (
    id bigint primary key,
    repository bigint not null references repositories on delete cascade,
    issue_number integer not null,
    body text not null,
    updated_at timestamptz not null
);
