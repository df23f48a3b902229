package main

import (
	"crypto/tls"
	"fmt"
	"io"
	"net"
	"net/http"
	"os"
	"strconv"
	"strings"
	"time"
)

const chat = "/v1/chat/completions"

func prompt(text string) string {
	return fmt.Sprintf(`{"model":"m","stream":true,"messages":[{"role":"user","content":%q}]}`, text)
}

func client(http2 bool) *http.Client {
	return &http.Client{Transport: &http.Transport{TLSClientConfig: trusting(), ForceAttemptHTTP2: http2}}
}

func start(client *http.Client, port, text, script string) io.ReadCloser {
	url := "https://127.0.0.1:" + port + chat
	request := must(http.NewRequest("POST", url, strings.NewReader(prompt(text))))
	request.Header.Set("Content-Type", "application/json")
	request.Header.Set("X-Script", script)
	return must(client.Do(request)).Body
}

func call(client *http.Client, port, text, script string) map[string]any {
	facts := answer(string(must(io.ReadAll(start(client, port, text, script)))))
	facts["prompt"] = text
	return facts
}

// calls makes two calls over HTTP/1.1, and over HTTP/2 one, then four at once, then one that it
// gives up on.
func calls() {
	first, second := client(false), client(true)
	report(call(first, "8443", "first", "{}"))
	report(call(first, "8443", strings.Repeat("large ", 20000), "{}"))
	report(call(second, "9443", "alone", "{}"))
	together(4, func(index int) {
		report(call(second, "9443", fmt.Sprint("beside ", index), `{"pause_ms": 40}`))
	})
	if len(os.Args) > 2 {
		body := start(second, "9443", "cancelled", `{"words": 1000, "pause_ms": 20}`)
		must(io.ReadFull(body, make([]byte, 1500)))
		body.Close()
		report(call(second, "9443", "after", "{}"))
	}
}

// late makes three calls over HTTP/2 before it is recorded, and then two at once.
func late() {
	client := client(true)
	for index := 0; index < 3; index++ {
		call(client, "9443", fmt.Sprint("before ", index), "{}")
	}
	waitForTest()
	together(2, func(index int) {
		report(call(client, "9443", fmt.Sprint("after ", index), `{"pause_ms": 40}`))
	})
}

// pair is the two ends of a TLS connection on loopback.
func pair(config *tls.Config, listener net.Listener) (*tls.Conn, *tls.Conn) {
	near := tls.Client(must(net.Dial("tcp", listener.Addr().String())), config)
	far := tls.Server(must(listener.Accept()), config)
	go far.Handshake()
	must(0, near.Handshake())
	must(0, far.Handshake())
	return near, far
}

func loopback() (*tls.Config, net.Listener) {
	config := trusting()
	config.ServerName = "127.0.0.1"
	return config, must(net.Listen("tcp", "127.0.0.1:0"))
}

// readOnStack reads into a buffer on a new goroutine's stack, which has to grow during the read.
//
//go:noinline
func readOnStack(from *tls.Conn) string {
	var buffer [700]byte
	count := must(from.Read(buffer[:]))
	return string(buffer[:count])
}

// grow has 1,000 goroutines read at once, round after round, and checks every byte. Each nudge is
// answered after one more whole round.
func grow() {
	config, listener := loopback()
	var nears, fars [1000]*tls.Conn
	for index := range nears {
		nears[index], fars[index] = pair(config, listener)
	}
	nudges := make(chan bool)
	go func() {
		for waitForTest() {
			nudges <- true
			<-nudges
		}
		close(nudges)
	}()
	for round := 0; ; round++ {
		isAsked := false
		select {
		case isAsked = <-nudges:
			if !isAsked {
				return
			}
		case <-time.After(50 * time.Millisecond):
		}
		together(len(nears), func(index int) {
			request := fmt.Sprintf("GET /%d/%d HTTP/1.1\r\n\r\n", round, index)
			must(nears[index].Write([]byte(request)))
			read := make(chan string)
			go func() { read <- readOnStack(fars[index]) }()
			if found := <-read; found != request {
				panic(found)
			}
			must(fars[index].Write([]byte("HTTP/1.1 204 No Content\r\n\r\n")))
			readOnStack(nears[index])
		})
		if isAsked {
			report(map[string]any{"round": round})
			nudges <- true
		}
	}
}

// tokens is the benchmark: one goroutine streams a chat answer to itself, a write and a read each.
func tokens() {
	count := must(strconv.Atoi(os.Args[2]))
	near, far := pair(loopback())
	waitForTest()
	buffer := make([]byte, 4096)
	pass := func(from, to *tls.Conn, data []byte) {
		must(from.Write(data))
		must(to.Read(buffer))
	}
	chunk := func(data string) []byte { return []byte(fmt.Sprintf("%x\r\n%s\r\n", len(data), data)) }
	body := prompt("stream")
	pass(near, far, []byte(fmt.Sprintf("POST %s HTTP/1.1\r\nContent-Length: %d\r\n\r\n%s", chat, len(body), body)))
	pass(far, near, []byte("HTTP/1.1 200 OK\r\nContent-Type: text/event-stream\r\nTransfer-Encoding: chunked\r\n\r\n"))
	token := chunk(os.Args[3] + "\n\n")
	began := time.Now()
	for index := 0; index < count; index++ {
		pass(far, near, token)
	}
	wall := time.Since(began)
	pass(far, near, append(chunk("data: [DONE]\n\n"), chunk("")...))
	report(map[string]any{"wall_us": wall.Seconds() / float64(count) * 1e6})
	input.ReadString('\n')
}
