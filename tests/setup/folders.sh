# Where things are. Source it before changing folder, since CARGO_TARGET_DIR may be relative.

absolute() {
    if [[ $1 == /* ]]; then echo "$1"; else echo "$PWD/$1"; fi
}

root=$(cd "$(dirname "${BASH_SOURCE[0]}")/../.." && pwd)
target=$(absolute "${CARGO_TARGET_DIR:-$root/target}")
[[ -z ${CARGO_TARGET_DIR:-} ]] || export CARGO_TARGET_DIR=$target
tools=$target/test-tools

# A target folder of another name inside the checkout would show the tools to git, and so to the linters.
mkdir -p "$tools"
echo '*' >"$tools/.gitignore"
