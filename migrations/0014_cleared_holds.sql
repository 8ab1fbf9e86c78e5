-- The hold that was cleared last, so that asking again still finds the jobs that met it.
alter table syncfleet.budgets
    add column cleared_until_ms bigint not null default 0,
    add column cleared_reason text not null default '';
