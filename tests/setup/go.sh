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

# The client is large, and compiles in far less time without optimisation. With the same flags, `vet`, the driver and the
# example share that work.
provide_go() {
    unset TEST_GO_DRIVER
    export CGO_ENABLED=0 GOFLAGS="${GOFLAGS:-} -buildvcs=false -ldflags=-s '-gcflags=all=-N -l -dwarf=false'"
    provide find_go golang-go go-nocgo "$tools/go" && supervise go -C "$go_driver" list -deps . >/dev/null
}

build_go_driver() {
    check "the Go driver's build" go -C "$go_driver" build -o "$tools/go-driver" .
    has_failed "the Go driver's build" || export TEST_GO_DRIVER=$tools/go-driver
}
