-- `migrations` also gets a row for each file of functions/, where the current functions and views are.
alter table syncfleet.migrations
    -- SHA-256 of the file. Null in a row that release 0.1.0 wrote, until the next `migrate`.
    add column checksum text,
    -- Null for a numbered migration.
    add column revision integer,
    -- A process must know the migration of this number to work on the database.
    add column minimum integer;
