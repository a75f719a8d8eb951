# Puts redis-server on PATH, starts one for this run alone, and exports TEST_REDIS_URL, with its password.

REDIS_ADVICE="install the Redis server (Debian: apt install redis-server), or put its redis-server on PATH"

find_redis() {
    redis-server --version &>/dev/null || { "$1/redis-server" --version &>/dev/null && PATH=$PATH:$1; }
}

run_redis() {
    cd "$scratch/redis" && exec redis-server ./redis.conf --port "$1" --bind 127.0.0.1 --save ''
}

# Asks its own log, since whatever answers on the port might be another server.
redis_is_ready() {
    grep -qs 'Ready to accept connections' "$scratch/redis.log"
}

start_redis() {
    local password
    unset TEST_REDIS_URL
    if ! provide find_redis redis-server redis-server "$tools/redis"; then
        skip "the Redis tests" "$REDIS_ADVICE"
        return
    fi

    password=$(new_password)
    mkdir -m 700 "$scratch/redis"
    echo "requirepass $password" >"$scratch/redis/redis.conf"
    if ! serve "$scratch/redis.log" TERM run_redis redis_is_ready; then
        skip "the Redis tests" "$(command -v redis-server) did not start; its output says why"
        return
    fi

    say "Redis is on 127.0.0.1:$port"
    export TEST_REDIS_URL=redis://:$password@127.0.0.1:$port
}
