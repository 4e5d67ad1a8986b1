#!/bin/sh
# Passes if the health file was written within the last minute.
file=${JOB_PROCESSOR_HEALTH_FILE:-${HEALTHCHECK_FILENAME:-/tmp/job-processor-healthy}}
[ -n "$(find "$file" -mmin -1)" ]
