# Keeps what failed and what was skipped, so that one run reports all of it.

failed=()
skipped=()
# The name and the id of the check that runs beside the others.
meanwhile=()

say() {
    printf '==> %s\n' "$*" >&2
}

die() {
    say "$@"
    exit 1
}

# check NAME COMMAND...
check() {
    say "Running $1"
    supervise "${@:2}" || failed+=("$1")
}

# check_meanwhile NAME COMMAND...
# Runs it beside the checks that follow, since one that waits leaves its core to the other. One at a time.
check_meanwhile() {
    say "Starting $1"
    spawn TERM "${@:2}" >"$scratch/meanwhile.log" 2>&1
    meanwhile=("$1" "$spawned")
}

finish_meanwhile() {
    ((${#meanwhile[@]} > 0)) || return 0
    say "Waiting for ${meanwhile[0]}"
    wait "${meanwhile[1]}" || failed+=("${meanwhile[0]}")
    stop "${meanwhile[1]}"
    cat "$scratch/meanwhile.log"
    meanwhile=()
}

has_failed() {
    [[ " ${failed[*]} " == *" $1 "* ]]
}

# skip NAME ADVICE
skip() {
    say "Skipping $1: $2"
    skipped+=("$1: $2")
}

conclude() {
    local item
    finish_meanwhile
    for item in "${skipped[@]}"; do say "SKIPPED $item"; done
    for item in "${failed[@]}"; do say "FAILED $item"; done
    ((${#failed[@]} == 0)) || exit 1
    if ((${#skipped[@]} == 0)); then
        say "Passed"
    elif [[ ${CI:-} == true ]]; then
        die "With CI=true, a skip is a failure"
    else
        say "Nothing failed, but not everything was run"
    fi
}
