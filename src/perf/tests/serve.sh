#!/bin/sh
# Stands in for `keelmq serve --data-dir DIR ...` and `keelmq cluster init --data-dir DIR`. Beside
# DIR it notes its process id and its arguments, and finds the address of the mock that it then
# claims to listen on.
if [ "$1" = cluster ]; then
    echo "$$ $*" >>"$4/../started"
    exit
fi
echo "$$ $*" >>"$3/../started"
touch "$3/data"
echo "peers connect to 127.0.0.1:0" >&2
echo "listening on $(cat "$3/../address")" >&2
exec sleep 60
