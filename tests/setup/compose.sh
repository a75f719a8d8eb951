# Exports TEST_COMPOSE, the command that reads compose.yaml, and puts the health checks' curl on PATH.
# No Docker engine is needed.

COMPOSE_ADVICE="install curl, and Docker Compose 2 or later (conda-forge: docker-compose)"

# Debian 12's is version 1, which cannot read the file. conda-forge's calls itself "dev".
find_compose() {
    local path version
    for path in "$(command -v docker-compose)" "$1/docker-compose" \
        {~/.docker,/usr/local/lib/docker,/usr/libexec/docker,/usr/lib/docker}/cli-plugins/docker-compose; do
        if version=$("$path" version --short 2>/dev/null) && [[ $version != 1.* ]]; then
            export TEST_COMPOSE=$path
            return
        fi
    done
    return 1
}

find_curl() {
    has curl || { [[ -x $1/curl ]] && PATH=$PATH:$1; }
}

provide_compose() {
    local folder=$tools/compose
    provide find_curl curl curl "$tools/curl" || return
    find_compose "$folder/bin" || { conda_install "$folder" docker-compose && find_compose "$folder/bin"; }
}
