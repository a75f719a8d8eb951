#!/bin/sh
# Makes a tenant, publishes a message, receives it and acknowledges it, with curl alone.
set -eu

broker=http://127.0.0.1:8080
topic=$broker/api/v1/topics/persistent/bakery/shop/orders

call() {
    curl --silent --show-error --fail-with-body --write-out '\n' "$@"
}

# A second run finds the tenant there.
if ! call "$broker/admin/v2/tenants" | grep -q '"bakery"'; then
    call -X PUT "$broker/admin/v2/tenants/bakery" -d "{\"allowedClusters\": $(call "$broker/admin/v2/clusters")}"
    call -X PUT "$broker/admin/v2/namespaces/bakery/shop"
fi

# The answer comes once the message is on disk.
call "$topic/messages?key=table-4&property.size=large" -d 'two croissants'

# Waits up to 20 s for a message, and hides it from other workers for 30 s.
answer=$(call -X POST "$topic/subscriptions/kitchen/receive?payloadEncoding=text")
echo "$answer"

id=$(echo "$answer" | sed 's/.*"messageId":"\([^"]*\)".*/\1/')
call "$topic/subscriptions/kitchen/ack" -d "{\"messageId\": \"$id\"}"
echo acknowledged
