# Python, and virtual environments of pinned packages.

PYTHON_ADVICE="install Python 3.11 or later with venv (Debian: apt install python3-venv), and let pip reach its index"

find_python() {
    for python in python3 "$1/python3"; do
        "$python" -c 'import ensurepip, sys; sys.exit(sys.version_info < (3, 11))' 2>/dev/null && return
    done
    return 1
}

# make_venv FOLDER REQUIREMENTS
make_venv() {
    cmp -s "$2" "$1/installed.txt" && "$1/bin/python" -c '' 2>/dev/null && return
    provide find_python python3-venv python=3.12 "$tools/python" || return
    say "Installing $2 in $1"
    supervise "$python" -m venv --clear "$1" &&
        supervise "$1/bin/python" -m pip install --quiet --disable-pip-version-check --requirement "$2" &&
        cp "$2" "$1/installed.txt"
}
