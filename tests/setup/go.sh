# Go, and the driver of Pulsar's Go client. Exports TEST_GO_DRIVER, the program.

GO_ADVICE="install Go 1.24 or later, and let it reach its module proxy"

go_driver=$root/tests/clients/drivers/go

# An older Go cannot read the driver's go.mod.
go_is_usable() {
    go -C "$go_driver" list -m &>/dev/null
}

find_go() {
    go_is_usable || { PATH=$1:$PATH go_is_usable && PATH=$1:$PATH; }
}

# go_in_driver COMMAND ARGUMENT...
# The client is large, and compiles in far less time without optimisation. With the same flags, `vet` and `build` share
# that work.
go_in_driver() {
    CGO_ENABLED=0 go -C "$go_driver" "$1" -buildvcs=false -gcflags 'all=-N -l -dwarf=false' "${@:2}"
}

provide_go() {
    unset TEST_GO_DRIVER
    provide find_go golang-go go-nocgo "$tools/go" && supervise go_in_driver list -deps . >/dev/null
}

build_go_driver() {
    check "the Go driver's build" go_in_driver build -ldflags -s -o "$tools/go-driver" .
    has_failed "the Go driver's build" || export TEST_GO_DRIVER=$tools/go-driver
}
