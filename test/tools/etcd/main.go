// Command etcd is the upstream etcd server, which has no main package that `go tool` can name.
package main

import (
	"os"

	"go.etcd.io/etcd/server/v3/etcdmain"
)

func main() { etcdmain.Main(os.Args) }
