-- Applied by every `syncfleet migrate`, so each statement must be safe to repeat.
create table if not exists posts (
    id bigint primary key,
    title text,
    raw jsonb not null
);
