#!/bin/sh
# Holds the includes under lib/ to the order of the rooms in doc/architecture.md, and keeps each
# backend's headers from all but itself and the registry. A folder that the table does not list is
# part of the room around it. Run it at the top of the sources.
# shellcheck disable=SC2016
find lib tools -name '*.[ch]' | sort | xargs awk -F'[`"]' '
function room_of(path) {
    while (sub(/\/[^\/]*$/, "", path))
        if (path in rank)
            return path
    return ""
}
function backend_of(path) {
    return match(path, /^lib\/backends\/[^\/]*\//) ? substr(path, 1, RLENGTH) : ""
}
function refuse(why) {
    print FILENAME ":" FNR ": " why
    failed = 1
}
FILENAME ~ /\.md$/ {
    if (/^#/)
        in_rooms = $0 == "## Rooms"
    else if (in_rooms && /^\| `lib\//)
        rank[$2] = ++n_rooms
    next
}
FNR == 1 {
    room = room_of(FILENAME)
    in_library = FILENAME ~ /^lib\/.*\//
    if (in_library && room == "")
        refuse("it lies in no room of doc/architecture.md")
}
/^ *# *include *".*\.h"/ {
    header = "lib/" $2
    if ($2 ~ /\.\.\//)
        refuse("name " $2 " by its path under lib/")
    else if (backend_of(header) != "" && backend_of(header) != backend_of(FILENAME) &&
             room != "lib/backends")
        refuse($2 " is private to its backend; ask go_backend, or backends/registry.h")
    else if (room != "" && room_of(header) != "" && rank[room_of(header)] > rank[room])
        refuse(room " may not include " $2 ", which comes after it in doc/architecture.md")
}
END { exit failed }
' doc/architecture.md
