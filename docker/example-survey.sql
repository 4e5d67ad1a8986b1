-- For psql, in the project's root: the example survey, and one collection exercise of it.
\set rules `cat examples/households.rules.json`

insert into casev3.survey (id, name, sample_validation_rules, sample_with_header_row, sample_separator,
    sample_definition_url)
values ('00000000-0000-4000-8000-000000000001', 'Households', :'rules', true, ',', '')
on conflict do nothing;

insert into casev3.collection_exercise (id, survey_id, name, reference, start_date, end_date,
    collection_instrument_selection_rules)
values ('00000000-0000-4000-8000-000000000002', '00000000-0000-4000-8000-000000000001', 'Wave 1', 'W1', now(),
    now() + interval '1 year', '[]')
on conflict do nothing;
