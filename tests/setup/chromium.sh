# Exports TEST_CHROMIUM, the browser for the tests. If it is empty, those that need one are skipped.

CHROMIUM_ADVICE="install Chromium (Debian: apt install chromium), or set TEST_CHROMIUM to its path"

find_chromium() {
    local name path
    for name in ${TEST_CHROMIUM:+"$TEST_CHROMIUM"} chromium chromium-browser google-chrome; do
        if path=$(command -v "$name") && "$path" --version &>/dev/null; then
            export TEST_CHROMIUM=$path
            return
        fi
    done
    return 1
}

# conda-forge has no Chromium.
provide_chromium() {
    find_chromium || { apt_install chromium && find_chromium; } || { export TEST_CHROMIUM= && false; }
}
