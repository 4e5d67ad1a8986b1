-- What the Case Processor does with the events in $1, of which no two are about one case.
with message as (
    select (event #>> '{header,messageId}')::uuid as id, kind, body, (body ->> 'caseId')::uuid as case_id
    from (select convert_from(bytes, 'UTF8')::jsonb as event from unnest($1) bytes offset 0) events,
        jsonb_each(event -> 'payload') payload (kind, body)),
created as (
    insert into cases (id, collection_exercise_id, sample, sample_sensitive, created_at)
    select case_id, (body ->> 'collectionExerciseId')::uuid, body -> 'sample', body -> 'sampleSensitive', now()
    from message where kind = 'newCase'
    on conflict do nothing),
changed as (
    update cases set sample = coalesce(sample, '{}') || coalesce(body -> 'sample', '{}'),
        sample_sensitive = coalesce(sample_sensitive, '{}') || coalesce(body -> 'sampleSensitive', '{}'),
        refusal_received = coalesce(body ->> 'type', refusal_received),
        invalid = invalid or kind = 'invalidCase'
    from message where cases.id = case_id and kind <> 'newCase')
insert into event select gen_random_uuid(), case_id, id from message where kind <> 'newCase'
