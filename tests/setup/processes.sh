# Runs commands and servers so that none of them, and none of their files, outlives the run.

STOP_TENTHS_MAX=100

# The signal that ends each running process group, by the group's id.
declare -A running=()

# Sets `scratch` to a folder that goes on any exit. Servers that run as another user can enter it.
open_scratch() {
    scratch=$(mktemp -d "${TMPDIR:-/tmp}/geminga-tests.XXXXXX")
    trap "trap '' HUP INT TERM PIPE; close_scratch" EXIT
    trap 'exit 129' HUP
    trap 'exit 130' INT
    trap 'exit 143' TERM
    chmod 711 "$scratch"
    mkdir -m 1777 "$scratch/tmp"
    export TMPDIR=$scratch/tmp
}

# spawn SIGNAL COMMAND...
# Sets `spawned` to its id. A group of its own lets us end whatever it starts, and nothing else.
spawn() {
    set -m
    "${@:2}" </dev/null &
    spawned=$!
    set +m
    running[$spawned]=$1
}

stop() {
    local tenths=0
    if kill -s "${running[$1]}" -- "-$1" 2>/dev/null; then
        while kill -0 "$1" 2>/dev/null && ((tenths++ < STOP_TENTHS_MAX)); do sleep 0.1; done
        kill -s KILL -- "-$1" 2>/dev/null || true
    fi
    wait "$1" 2>/dev/null || true
    unset "running[$1]"
}

# Bash puts off its traps during a foreground command, but not during `wait`.
supervise() {
    local status=0
    spawn TERM "$@"
    wait "$spawned" || status=$?
    stop "$spawned"
    return "$status"
}

# serve LOG SIGNAL START IS_READY
# Calls START with a port, and sets `port` once IS_READY holds. Only binding proves a port free, so a server that
# exits is tried on another. The range lies below the one that the system hands out.
serve() {
    local deadline=$((SECONDS + 60))
    for _ in 1 2 3 4 5; do
        port=$((20000 + RANDOM % 12000))
        spawn "$2" "$3" "$port" >"$1" 2>&1
        while kill -0 "$spawned" 2>/dev/null && ((SECONDS < deadline)); do
            "$4" && return
            sleep 0.1
        done
        stop "$spawned"
    done
    cat "$1" >&2
    return 1
}

# Without one, any user of this machine could run commands through a server.
new_password() {
    od -An -N16 -tx1 /dev/urandom | tr -d ' \n'
}

close_scratch() {
    local group
    for group in "${!running[@]}"; do stop "$group"; done
    rm -rf "$scratch"
    TMPDIR=${scratch%/*}
}
