-- The Case Processor's tables, as far as the daemon reads them, and the sign that it has run.
create table event (
    id         uuid primary key,
    caze_id    uuid references cases,
    message_id uuid not null
);
create index on event (caze_id);

create table cluster_leader (
    id                      uuid        primary key,
    host_last_seen_alive_at timestamptz not null
);
insert into cluster_leader values (gen_random_uuid(), now());
