#!/bin/sh
# Usage: publish-token TOKEN_FILE ACCOUNT_FOLDER SECRET_PATH
#
# Keeps the coordinator's token for workers in a Secret. It is sent when it changes, and each
# minute in case the Secret was replaced. Neither token goes on a command line.
trap exit TERM
host=$KUBERNETES_SERVICE_HOST
case $host in *:*) host="[$host]" ;; esac

publish() {
    curl --silent --show-error --fail --globoff --max-time 10 --output /dev/null --noproxy '*' \
        --cacert "$2/ca.crt" --request PATCH --config - "https://$host:$KUBERNETES_SERVICE_PORT$3" <<END
header = "Authorization: Bearer $(cat "$2/token")"
header = "Content-Type: application/merge-patch+json"
data = {"stringData":{"token":"$token"}}
END
}

sent='' age=0
while :; do
    if token=$(cat "$1" 2>/dev/null) && { [ "$token" != "$sent" ] || [ $age -ge 60 ]; }; then
        publish "$@" && sent=$token age=0
    fi
    sleep 1
    age=$((age + 1))
done
