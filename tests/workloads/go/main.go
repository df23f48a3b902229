// Go programs for the tests and the benchmark, on the standard library alone. The first argument
// names the scenario.
package main

import (
	"bufio"
	"crypto/tls"
	"crypto/x509"
	"encoding/json"
	"os"
	"strings"
	"sync"
)

var (
	input     = bufio.NewReader(os.Stdin)
	reporting sync.Mutex
)

func main() {
	map[string]func(){
		"calls":       calls,
		"gateway":     gateway,
		"grow":        grow,
		"late":        late,
		"soak":        soak,
		"soak-server": soakServer,
		"tokens":      tokens,
	}[os.Args[1]]()
}

func must[T any](value T, err error) T {
	if err != nil {
		panic(err)
	}
	return value
}

func report(facts map[string]any) {
	reporting.Lock()
	defer reporting.Unlock()
	must(os.Stdout.Write(append(must(json.Marshal(facts)), '\n')))
}

// waitForTest returns false once the test has closed our input.
func waitForTest() bool {
	report(map[string]any{"waiting": true})
	_, err := input.ReadString('\n')
	return err == nil
}

// trusting has the sandbox's certificate for both ends.
func trusting() *tls.Config {
	roots := x509.NewCertPool()
	roots.AppendCertsFromPEM(must(os.ReadFile("cert.pem")))
	own := must(tls.LoadX509KeyPair("cert.pem", "key.pem"))
	return &tls.Config{RootCAs: roots, Certificates: []tls.Certificate{own}}
}

// answer gives the id and the text of a streamed chat answer.
func answer(body string) map[string]any {
	var id, text string
	for _, line := range strings.Split(body, "\n") {
		var chunk struct {
			Id      string
			Choices []struct{ Delta struct{ Content string } }
		}
		if strings.HasPrefix(line, "data: {") && json.Unmarshal([]byte(line[6:]), &chunk) == nil {
			id = chunk.Id
			for _, choice := range chunk.Choices {
				text += choice.Delta.Content
			}
		}
	}
	return map[string]any{"id": id, "text": text}
}

func together(count int, work func(int)) {
	var group sync.WaitGroup
	for index := 0; index < count; index++ {
		group.Add(1)
		go func(index int) {
			defer group.Done()
			work(index)
		}(index)
	}
	group.Wait()
}
