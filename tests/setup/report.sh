# Keeps what failed and what was skipped, so that one run reports all of it.

failed=()
skipped=()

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
