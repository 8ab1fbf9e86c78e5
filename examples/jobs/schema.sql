create table if not exists reports (
    id bigint generated always as identity primary key,
    title text not null,
    url text,
    error text
);
