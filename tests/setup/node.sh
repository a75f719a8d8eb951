# Node.js, and folders of locked npm packages.

NODE_ADVICE="install Node.js 20.19, 22.13 or later with npm, and let npm reach its registry"

# The versions that ESLint runs on.
node_is_usable() {
    has npm && node -e '
        const [major, minor] = process.versions.node.split(".").map(Number);
        process.exit(major >= 24 || (major === 22 && minor >= 13) || (major === 20 && minor >= 19) ? 0 : 1);
    ' 2>/dev/null
}

find_node() {
    node_is_usable || { PATH=$1:$PATH node_is_usable && PATH=$1:$PATH; }
}

# make_node_modules FOLDER SOURCE, which holds a package.json and its lock file
make_node_modules() {
    provide find_node "nodejs npm" nodejs=22 "$tools/node" || return
    cmp -s "$2/package-lock.json" "$1/installed.json" && return
    say "Installing $2/package.json in $1"
    mkdir -p "$1" && cp "$2/package.json" "$2/package-lock.json" "$1" &&
        supervise npm ci --prefix "$1" --ignore-scripts --no-audit --no-fund --loglevel error &&
        cp "$2/package-lock.json" "$1/installed.json"
}

# Exports TEST_SDK_PACKAGES, the folder of what the SDK needs to run and to be packed.
provide_sdk_packages() {
    make_node_modules "$tools/sdk" "$root/sdk" && export TEST_SDK_PACKAGES=$tools/sdk/node_modules
}
