-- The tables that the job processor touches, for use without the rest of the RM database.
-- Names, types and column order are production's, which has no indexes but the primary keys.

create table survey (
    id                      uuid         primary key,
    name                    varchar(255) not null,
    sample_validation_rules jsonb        not null,
    sample_with_header_row  boolean      not null,
    sample_separator        char(1)      not null,
    sample_definition_url   varchar(255) not null,
    sample_validation_name  varchar(25),
    survey_abbreviation     varchar(10),
    metadata                jsonb
);

create table collection_exercise (
    id                                    uuid         primary key,
    survey_id                             uuid         not null references survey,
    name                                  varchar(255) not null,
    reference                             varchar(255) not null,
    start_date                            timestamptz  not null,
    end_date                              timestamptz  not null,
    collection_instrument_selection_rules jsonb        not null,
    template_id                           uuid,
    metadata                              jsonb
);

create table cases (
    id                     uuid    primary key,
    collection_exercise_id uuid    not null references collection_exercise,
    case_ref               bigint,
    secret_sequence_number serial,
    sample                 jsonb,
    sample_sensitive       jsonb,
    invalid                boolean not null default false,
    refusal_received       varchar(255),
    created_at             timestamptz,
    last_updated_at        timestamptz
);

create table job (
    id                      uuid         primary key,
    collection_exercise_id  uuid         not null references collection_exercise,
    job_type                varchar(255) not null,
    job_status              varchar(255) not null,
    file_id                 uuid         not null,
    file_name               varchar(255) not null,
    file_row_count          integer      not null,
    staging_row_number      integer      not null,
    validating_row_number   integer      not null,
    processing_row_number   integer      not null,
    error_row_count         integer      not null,
    fatal_error_description varchar(255),
    created_at              timestamptz,
    created_by              varchar(255) not null,
    last_updated_at         timestamptz,
    processed_at            timestamptz,
    processed_by            varchar(255),
    cancelled_at            timestamptz,
    cancelled_by            varchar(255),
    check (job_type in (
        'SAMPLE', 'BULK_REFUSAL', 'BULK_INVALID', 'BULK_UPDATE_SAMPLE', 'BULK_UPDATE_SAMPLE_SENSITIVE')),
    check (job_status in (
        'FILE_UPLOADED', 'STAGING_IN_PROGRESS', 'VALIDATION_IN_PROGRESS', 'VALIDATED_OK',
        'VALIDATED_WITH_ERRORS', 'VALIDATED_TOTAL_FAILURE', 'PROCESSING_IN_PROGRESS', 'PROCESSED', 'CANCELLED'))
);

create table job_row (
    id                            uuid         primary key,
    job_row_status                varchar(255) not null,
    original_row_data             bytea        not null,
    original_row_line_number      integer      not null,
    row_data                      jsonb,
    validation_error_descriptions bytea,
    job_id                        uuid         not null references job,
    check (job_row_status in ('STAGED', 'VALIDATED_OK', 'VALIDATED_ERROR', 'PROCESSED'))
);
