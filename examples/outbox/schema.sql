-- A reading list. The application inserts bookmarks and shares; triggers enqueue the work.

create table if not exists bookmarks (
    id bigint generated always as identity primary key,
    reader text not null,
    url text not null,
    title text,
    words integer,
    parse_error text
);

create table if not exists shares (
    id bigint generated always as identity primary key,
    bookmark_id bigint not null references bookmarks,
    recipient text not null,
    -- Null means at once.
    send_at timestamptz,
    sent_at timestamptz,
    -- `unknown` when the push may have arrived although no answer did.
    state text not null default 'pending' check (state in ('pending', 'sent', 'failed', 'unknown'))
);

create or replace function enqueue_parse() returns trigger language plpgsql as $$
begin
    perform syncfleet.enqueue('parse', jsonb_build_object('id', new.id, 'url', new.url));
    return null;
end $$;

create or replace trigger enqueue_parse after insert on bookmarks
for each row execute function enqueue_parse();

create or replace function enqueue_push() returns trigger language plpgsql as $$
begin
    perform syncfleet.enqueue(
        'push',
        jsonb_build_object('id', new.id, 'recipient', new.recipient, 'sender', reader, 'url', url),
        run_at => new.send_at)
    from bookmarks where id = new.bookmark_id;
    return null;
end $$;

create or replace trigger enqueue_push after insert on shares
for each row execute function enqueue_push();
