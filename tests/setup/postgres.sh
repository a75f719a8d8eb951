# Starts a Postgres for this run alone, and exports:
#   TEST_POSTGRES_URL   a superuser's URL
#   TEST_POSTGRES_BIN   the folder of initdb, pg_ctl and postgres
#   TEST_POSTGRES_USER  for root only, whom Postgres refuses: the user to run them as

POSTGRES_ADVICE="install the Postgres server (Debian: apt install postgresql), or put its initdb on PATH"

as_postgres=()

find_postgres() {
    local initdb
    for initdb in "$(command -v initdb)" /usr/lib/postgresql/*/bin/initdb /usr/pgsql-*/bin/initdb "$1/initdb"; do
        [[ -x $initdb ]] || continue
        postgres_bin=$(dirname "$(readlink -f "$initdb")")
        (cd / && "${as_postgres[@]}" "$postgres_bin/postgres" --version &>/dev/null) && return
    done
    return 1
}

create_postgres_data() {
    cd "$scratch/postgres" &&
        exec "${as_postgres[@]}" "$postgres_bin/initdb" --pgdata data --username postgres --pwfile password \
            --auth password --encoding UTF8 --no-locale --no-sync >/dev/null
}

run_postgres() {
    cd "$scratch/postgres" &&
        exec "${as_postgres[@]}" "$postgres_bin/postgres" -D data -p "$1" -c listen_addresses=127.0.0.1 \
            -c unix_socket_directories= -c fsync=off -c max_connections=500 -c wal_level=logical
}

# Asks its own file, since whatever answers on the port might be another server.
postgres_is_ready() {
    grep -qs '^ready' "$scratch/postgres/data/postmaster.pid"
}

start_postgres() {
    local user=nobody programs=$tools/postgres password
    unset TEST_POSTGRES_URL TEST_POSTGRES_BIN TEST_POSTGRES_USER
    if ((EUID == 0)); then
        id postgres &>/dev/null && user=postgres
        as_postgres=(setpriv --reuid "$user" --regid "$(id -g "$user")" --clear-groups)
        # That user may be unable to enter root's checkout.
        programs=$scratch/postgres-programs
    fi
    if ! provide find_postgres postgresql postgresql "$programs"; then
        skip "the Postgres tests" "$POSTGRES_ADVICE"
        return
    fi

    password=$(new_password)
    mkdir -m 700 "$scratch/postgres"
    echo "$password" >"$scratch/postgres/password"
    ((EUID != 0)) || chown -R "$user" "$scratch/postgres"
    if ! { supervise create_postgres_data && serve "$scratch/postgres.log" INT run_postgres postgres_is_ready; }; then
        skip "the Postgres tests" "the server in $postgres_bin did not start; its output says why"
        return
    fi

    say "Postgres is on 127.0.0.1:$port"
    export TEST_POSTGRES_URL=postgres://postgres:$password@127.0.0.1:$port/postgres TEST_POSTGRES_BIN=$postgres_bin
    ((EUID != 0)) || export TEST_POSTGRES_USER=$user
}
