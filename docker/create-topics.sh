#!/bin/sh
# Creates each topic in the emulator, with a subscription of the same name.
set -eu

project=projects/$PUBSUB_PROJECT
# The emulator answers 409 for what is already there.
put() {
    status=$(curl --silent --show-error --output /dev/null --write-out '%{http_code}' --request PUT \
        --header 'Content-Type: application/json' --data "$2" "http://$PUBSUB_EMULATOR_HOST/v1/$project/$1")
    [ "$status" = 200 ] || [ "$status" = 409 ]
}

for name in new-case refusal invalid-case update-sample update-sample-sensitive; do
    put "topics/event_$name" '{}'
    put "subscriptions/event_$name" "{\"topic\": \"$project/topics/event_$name\"}"
done
