// moby/sys and Kubernetes' mounter, chosen by the argument. lib/peers.js describes the protocol.
package main

import (
	"bufio"
	"fmt"
	"log"
	"os"
	"strings"
	"time"

	mobymount "github.com/moby/sys/mount"
	"github.com/moby/sys/mountinfo"
	kubemount "k8s.io/utils/mount"
)

type operation func(path string) int

func must(err error) int {
	if err != nil {
		log.Fatal(err)
	}
	return 0
}

func count[T any](items []T, err error) int {
	must(err)
	return len(items)
}

func oneIf(condition bool, err error) int {
	must(err)
	if condition {
		return 1
	}
	return 0
}

func moby() map[string]operation {
	return map[string]operation{
		"check": func(path string) int { return oneIf(mountinfo.Mounted(path)) },
		"list":  func(string) int { return count(mountinfo.GetMounts(nil)) },
		"under": func(path string) int { return count(mountinfo.GetMounts(mountinfo.PrefixFilter(path))) },
		"mount": func(path string) int {
			must(os.Mkdir(path, 0o750))
			return must(mobymount.Mount("tmpfs", path, "tmpfs", ""))
		},
		"cleanup": func(path string) int {
			must(mobymount.Unmount(path))
			return must(os.Remove(path))
		},
	}
}

func kubernetes() map[string]operation {
	mounter := kubemount.New("")
	return map[string]operation{
		// IsLikelyNotMountPoint is faster, but takes a bind for a plain directory.
		"check": func(path string) int {
			isPlain, err := kubemount.IsNotMountPoint(mounter, path)
			return oneIf(!isPlain, err)
		},
		"list": func(string) int { return count(kubemount.ParseMountInfo("/proc/self/mountinfo")) },
		"refs": func(path string) int { return count(mounter.GetMountRefs(path)) },
		"mount": func(path string) int {
			must(os.Mkdir(path, 0o750))
			return must(mounter.Mount("tmpfs", path, "tmpfs", nil))
		},
		// The extensive check reads the table, and only a bind needs it.
		"cleanup": func(path string) int { return must(kubemount.CleanupMountPoint(path, mounter, false)) },
	}
}

func main() {
	operations := map[string]func() map[string]operation{"moby": moby, "kubernetes": kubernetes}[os.Args[1]]()
	input := bufio.NewScanner(os.Stdin)
	input.Buffer(nil, 1<<28)
	output := bufio.NewWriterSize(os.Stdout, 1<<22)
	for input.Scan() {
		fields := strings.Split(input.Text(), "\t")
		names := strings.Split(fields[0], ",")
		for _, path := range fields[1:] {
			for _, name := range names {
				run := operations[name]
				start := time.Now()
				answer := run(path)
				fmt.Fprintf(output, "%d %d ", time.Since(start).Nanoseconds(), answer)
			}
		}
		fmt.Fprintln(output)
		must(output.Flush())
	}
}
