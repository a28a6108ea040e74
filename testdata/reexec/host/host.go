// Command host calls Try in the plugin that its argument names.
package main

import (
	"log"
	"os"
	"plugin"
)

func main() {
	if len(os.Args) != 2 {
		log.Fatal("main ran again")
	}
	p, err := plugin.Open(os.Args[1])
	if err != nil {
		log.Fatal(err)
	}
	try, err := p.Lookup("Try")
	if err != nil {
		log.Fatal(err)
	}
	try.(func())()
}
