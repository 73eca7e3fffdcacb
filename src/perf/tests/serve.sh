#!/bin/sh
# Stands in for `keelmq serve --data-dir DIR ...`. Beside DIR it notes its process id and its
# arguments, and finds the address of the mock that it then claims to listen on.
echo "$$ $*" >"$3/../started"
touch "$3/data"
echo "listening on $(cat "$3/../address")" >&2
exec sleep 60
