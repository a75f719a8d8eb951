# Gets a program: from this machine, else from apt, else from conda-forge.

apt_is_updated=false

has() {
    command -v "$1" >/dev/null
}

require_cargo() {
    has cargo || die "cargo is not on PATH; install Rust with rustup"
}

# Sets `apt` to the command, once its lists are current.
prepare_apt() {
    apt=(env DEBIAN_FRONTEND=noninteractive apt-get -qq -y -o DPkg::Lock::Timeout=120)
    has apt-get || return
    if ((EUID != 0)); then
        sudo -n true 2>/dev/null || return
        apt=(sudo -n "${apt[@]}")
    fi
    # One source that cannot be reached fails the update, though the others may have the package.
    $apt_is_updated || "${apt[@]}" update >/dev/null || true
    apt_is_updated=true
}

apt_install() {
    prepare_apt || return
    say "Installing $* with apt"
    "${apt[@]}" install --no-install-recommends "$@" </dev/null >/dev/null
}

# conda_install FOLDER PACKAGE
conda_install() {
    has micromamba || return
    say "Installing $2 from conda-forge in $1"
    rm -rf "$1"
    supervise micromamba create --quiet --yes --root-prefix "$tools/micromamba" --prefix "$1" \
        --override-channels --channel conda-forge "$2"
}

# provide FIND APT_PACKAGES CONDA_PACKAGE CONDA_FOLDER
# FIND is given the folder that conda-forge's programs would be in, and looks there and in the usual places.
provide() {
    local packages
    read -ra packages <<<"$2"
    "$1" "$4/bin" && return
    apt_install "${packages[@]}" && "$1" "$4/bin" && return
    conda_install "$4" "$3" && "$1" "$4/bin"
}

provide_curl() {
    has curl || { apt_install curl && has curl; }
}
