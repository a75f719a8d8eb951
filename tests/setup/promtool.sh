# Exports TEST_PROMTOOL, Prometheus's checker of rules and metrics.

PROMTOOL_ADVICE="put promtool on PATH (Debian: apt install promtool, or prometheus before Debian 13)"

find_promtool() {
    local path
    path=$(PATH=$PATH:$1 command -v promtool) && "$path" --version &>/dev/null && export TEST_PROMTOOL=$path
}

# unpack_promtool FOLDER
# Installing Debian 12's package would start a server, and conda-forge's has no promtool.
unpack_promtool() (
    cd "$TMPDIR" && { apt-get -qq download promtool || apt-get -qq download prometheus; } 2>/dev/null &&
        mkdir -p "$1" && dpkg-deb --fsys-tarfile prom*.deb | tar -x -C "$1" ./usr/bin/promtool
)

provide_promtool() {
    local folder=$tools/promtool
    unset TEST_PROMTOOL
    find_promtool "$folder/usr/bin" && return
    say "Unpacking Debian's promtool in $folder"
    prepare_apt || has apt-get || return
    supervise unpack_promtool "$folder" && find_promtool "$folder/usr/bin"
}
