//go:build unix

package main

import "os"

func Example() {
	_ = os.Unsetenv("SANDBOX_PROVIDER")
	main()
	// Output:
	// $ sort -u fruit.txt > unique.txt; cat unique.txt
	// apple
	// pear
	// $ grep plum unique.txt
	// [exit code 1, reason: exit]
	// $ rm unique.txt && git push
	// Refused, and nothing was run:
	// - `git push` is denied by this policy: a person publishes the work
	// The agent's work: "apple\npear\n"
}
