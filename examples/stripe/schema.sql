create table if not exists charges (
    id text primary key,
    amount bigint not null,
    currency text not null,
    status text not null,
    refunded boolean not null,
    created timestamptz not null
);

create table if not exists refunds (
    id text primary key,
    charge text not null
);
